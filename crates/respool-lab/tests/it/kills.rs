//! SIGKILL loses nothing.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;

use respool::{DeadFilter, GroupConfig, GroupStatus};

use crate::stage::{Event, KEYS, SHORT_LEASE, Stage};

#[tokio::test]
async fn three_members_of_which_one_is_killed_lose_nothing_and_keep_each_keys_order() {
    let stage = Stage::new(GroupConfig::default().lease(SHORT_LEASE)).await;
    let [a, b, c] = ["a", "b", "c"].map(|name| stage.actor(name, "--concurrency 4 --work-ms 2"));
    stage.is_divided_among(3).await;
    stage.produce(3000).await;
    stage
        .under_traffic(20, async {
            stage.has_started(&b, 200).await;
            drop(b);
            stage.status_is(|status| status.members.iter().all(|member| member.name != "b")).await;
        })
        .await;
    stage.verify().await;
    a.stop().await;
    c.stop().await;

    // What was in flight arrives again, so a key may go back, but it never jumps ahead.
    let mut done = BTreeSet::new();
    for entry in stage.entries(Event::Succeeded) {
        assert!(entry.id <= KEYS || done.contains(&(entry.id - KEYS)), "{entry:?} came early");
        assert!(!entry.repeat, "{entry:?} had been committed");
        done.insert(entry.id);
    }
    assert_eq!(done, BTreeSet::from_iter(1..=stage.produced()));
}

#[tokio::test]
async fn a_message_that_kills_its_process_ends_dead_and_the_rest_of_its_batch_completes() {
    let stage = Stage::new(GroupConfig::default().lease(SHORT_LEASE)).await;
    stage.produce(100).await;
    for restarts in 0.. {
        let exit = stage.actor("a", "--batch 100 --die-on 42 --until-idle").exit().await;
        if exit.success() {
            break;
        }
        assert_eq!(exit.signal(), Some(9));
        assert!(restarts < 20, "the message is never found");
    }

    let letters = stage.group.dead_letters(DeadFilter::default()).page(None).await.unwrap();
    let [letter] = &letters[..] else { panic!("{letters:?}") };
    assert_eq!(letter.message.id().get(), 42);
    assert!(letter.attempts[0].error.contains("the process died"));
    let done = BTreeSet::from_iter(stage.entries(Event::Succeeded).iter().map(|entry| entry.id));
    assert_eq!(done, BTreeSet::from_iter((1..=100).filter(|&id| id != 42)));
}

#[tokio::test]
#[ignore = "long"]
async fn a_transactional_handler_takes_effect_exactly_once_through_50_kills() {
    let stage = Stage::new(GroupConfig::default().lease(SHORT_LEASE).backoff(SHORT_LEASE)).await;
    let sql = stage.sql().await;
    sql.batch_execute("CREATE TABLE effects (payload bigint, repeat boolean)").await.unwrap();

    // The work comes after the commit, so that kills strike on both sides of it.
    let actor = |n: usize| stage.actor(&format!("a{n}"), "--batch 10 --transactional --work-ms 5");
    let (mut actors, mut rng) = (Vec::from_iter((0..2).map(actor)), fastrand::Rng::with_seed(50));
    stage
        .under_traffic(3, async {
            for kills in 0..50 {
                let victim = actors.remove(0);
                // It gets past a message first, or that one would be taken to kill its process.
                stage.has_started(&victim, stage.started_by(&victim) + rng.usize(2..8)).await;
                drop(victim);
                actors.push(actor(kills + 2));
            }
        })
        .await;
    // On a slow machine, kills and lapsed leases can still fall on one message and have it blamed.
    stage.status_is(GroupStatus::is_idle).await;
    let blamed = stage.group.dead_letters(DeadFilter::default().error("the process died"));
    blamed.redrive().await.unwrap().apply().await.unwrap();
    stage.verify().await;

    let rows = sql.query("SELECT payload FROM effects ORDER BY payload", &[]).await.unwrap();
    let effects = Vec::from_iter(rows.iter().map(|row| row.get::<_, i64>(0).unsigned_abs()));
    assert_eq!(effects, Vec::from_iter(1..=stage.produced()));
}
