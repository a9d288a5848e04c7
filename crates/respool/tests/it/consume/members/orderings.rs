//! What waits behind a message that fails.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use respool::{Code, Failure, Ordering};

use super::*;

/// Message 1 fails until `end` is opened, and then ends as told.
fn stumbling<'a>(group: &Group<u64>, seen: &'a Seen, end: &'a Gate, dies: bool) -> Consume<'a> {
    group.consume(move |n| async move {
        match **n {
            1 if !end.is_open() => return Err("not yet".into()),
            1 if dies => return Err(Failure::give_up("never")),
            n => seen.note(n),
        }
        Ok(())
    })
}

fn patient(ordering: Ordering) -> GroupConfig {
    quick().max_attempts(1_000_000).ordering(ordering)
}

#[tokio::test]
async fn by_key_only_that_key_waits_until_the_message_succeeds_or_dies() {
    for (dies, concurrency, last) in [(false, 1, &[1, 33, 65][..]), (true, 8, &[33, 65])] {
        let (_db, _, group) = backlog(96, patient(Ordering::Key)).await;
        let (seen, end) = (Seen::default(), Gate::default());
        let script = async {
            let status = status_when(&group, |status| status.unread == 0).await;
            assert_eq!((status.retrying, status.waiting, seen.all().len()), (1, 2, 93));
            end.open();
            status_when(&group, GroupStatus::is_idle).await;
        };
        beside(stumbling(&group, &seen, &end, dies).concurrency(concurrency), script).await;
        assert_eq!(seen.all()[93..], *last);
    }
}

#[tokio::test]
async fn with_no_ordering_nothing_waits() {
    let (_db, _, group) = backlog(96, patient(Ordering::None)).await;
    let (seen, end) = (Seen::default(), Gate::default());
    let script = async {
        let status = status_when(&group, |status| status.unread == 0).await;
        assert_eq!((status.retrying, status.waiting, seen.all().len()), (1, 0, 95));
        end.open();
        seen.reaches(96).await;
    };
    beside(stumbling(&group, &seen, &end, false), script).await;
    assert_eq!(seen.all()[95], 1);
}

#[tokio::test]
async fn with_no_ordering_a_retry_still_does_not_overlap_its_key() {
    let (_db, orders, group) = backlog(0, quick().ordering(Ordering::None).outage_after(0)).await;
    produce_keyed(&orders, "one", 1..=20).await;
    let (is_busy, overlaps) = (AtomicBool::new(false), Seen::default());
    let member = group.consume(async |n| {
        if is_busy.swap(true, SeqCst) {
            overlaps.note(**n);
        }
        tokio::time::sleep(3 * MILLISECOND).await;
        is_busy.store(false, SeqCst);
        if n.attempt() == 1 { Err("once".into()) } else { Ok(()) }
    });
    assert_eq!(soon(member.concurrency(4).until_idle()).await.unwrap().handled, 20);
    assert_eq!(overlaps.all(), [0; 0]);
}

#[tokio::test]
async fn a_strict_share_waits_for_a_retry_while_the_others_flow() {
    // More than a member takes in at once, so that it has to read on without that share.
    let (_db, _, group) = backlog(30_000, patient(Ordering::Strict)).await;
    let (seen, end) = (Seen::default(), Gate::default());
    let before = group.status().await.unwrap();
    let script = async {
        let is_blocked = |status: &GroupStatus| {
            let mut shares = status.shares.iter();
            status.retrying == 1 && shares.all(|share| share.unread == 0 || share.retrying == 1)
        };
        let status = status_when(&group, is_blocked).await;
        let share = status.shares.iter().position(|share| share.retrying == 1).unwrap();
        assert_eq!(status.unread, before.shares[share].unread - 1);
        let flowed = seen.all().len();
        end.open();
        seen.reaches(30_000).await;
        flowed
    };
    let (_, flowed) = beside(stumbling(&group, &seen, &end, false).concurrency(8), script).await;
    assert!(seen.all()[flowed..].is_sorted());
    assert_eq!(sorted(seen.all()), up_to(30_000));
}

#[tokio::test]
async fn a_strict_share_halts_at_a_dead_letter_until_somebody_acts() {
    for redrives in [true, false] {
        let (_db, _, group) = backlog(200, patient(Ordering::Strict)).await;
        let (seen, end) = (Seen::default(), Gate::default());
        end.open();
        // The second member finds the halt in the database.
        for _ in 0..2 {
            let error = soon(stumbling(&group, &seen, &end, true).until_idle()).await.unwrap_err();
            assert_eq!(error.code(), Code::ShareHalted);
        }
        let status = group.status().await.unwrap();
        let halts = status.shares.iter().filter_map(|share| share.halted_at);
        assert_eq!(Vec::from_iter(halts.map(|id| id.get())), [1]);
        let flowed = seen.all().len();
        assert!(status.unread >= 6 && flowed as u64 + status.unread == 199);

        let script = async {
            status_when(&group, |status| status.members.len() == 1).await;
            let letters = group.dead_letters(DeadFilter::default());
            let plan = if redrives { letters.redrive().await } else { letters.discard().await };
            plan.unwrap().apply().await.unwrap();
            group.verify(HOUR).await.unwrap();
        };
        beside(seen.member(&group), script).await;
        assert!(seen.all()[flowed..].is_sorted());
        assert_eq!(sorted(seen.all()), up_to(200)[usize::from(!redrives)..]);
    }
}
