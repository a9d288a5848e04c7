//! Two members that fail, roll back and lose their leases at random.

use std::collections::HashMap;

use respool::{Ordering, Position, StreamConfig};

use super::{Scene, all, patient};
use crate::support::produce;
use crate::support::tools::run;

#[tokio::test]
async fn each_message_is_committed_once_in_its_keys_order() {
    for (seed, ordering) in [(1, Ordering::Key), (2, Ordering::Strict), (3, Ordering::None)] {
        let mut rng = fastrand::Rng::with_seed(seed);
        let stream = StreamConfig::default().shares(3);
        let scene = Scene::with(stream, 0, patient().ordering(ordering).max_attempts(99)).await;
        let members = [scene.member("a").await, scene.member("b").await];
        for first in [1, 51, 101] {
            produce(&scene.orders, first..first + 50).await;
        }

        let mut handled = Vec::new();
        while handled.len() < 150 {
            let member = &members[rng.usize(..2)];
            let Some(batch) = member.lease(rng.usize(1..70)).await else {
                scene.wake().await;
                continue;
            };
            run(&member.sql, "BEGIN").await;
            let (mut done, mut held_back) = (Vec::new(), Vec::new());
            for got in member.messages(&batch).await {
                assert!(!got.repeat, "seed {seed}: {got:?}");
                match rng.u8(..8) {
                    _ if held_back.contains(&got.number) => {}
                    0 => held_back.extend(member.fail(&batch, got.number, "'no'").await),
                    _ => done.push(got.number),
                }
            }
            match rng.u8(..20) {
                0 => run(&member.sql, "ROLLBACK").await,
                1 => {
                    scene.expire_leases().await;
                    scene.counts().await;
                    let commit = format!("SELECT respool.commit_batch('{batch}')");
                    member.refused(&commit, "lease_lost").await;
                }
                _ => {
                    member.commit(&batch).await;
                    handled.extend(done);
                }
            }
        }

        let mut latest = HashMap::new();
        for &number in handled.iter().filter(|_| ordering != Ordering::None) {
            assert!(latest.insert(number % 32, number) < Some(number), "seed {seed}: {handled:?}");
        }
        handled.sort_unstable();
        assert_eq!((handled, scene.counts().await), (all(1..=150), [0; 4]), "seed {seed}");
        let plan = scene.group.rewind(Position::Earliest).await.unwrap();
        assert_eq!(plan.preview().impact.repeat, 150, "seed {seed}");
    }
}
