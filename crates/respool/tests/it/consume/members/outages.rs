//! A dependency that is down costs no dead letters, and broken messages are not taken for that.

use respool::Ordering;

use super::*;

/// Fails every message until `up` is opened. The short lease makes its state show soon.
fn dependent<'a>(group: &Group<u64>, up: &'a Gate, calls: &'a Seen) -> Consume<'a> {
    group.consume(move |n| async move {
        calls.note(**n);
        if up.is_open() { Ok(()) } else { Err("connection refused".into()) }
    })
}

fn config() -> GroupConfig {
    let backoff = 400 * MILLISECOND;
    quick().max_attempts(2).backoff(backoff).max_backoff(backoff).lease(3000 * MILLISECOND)
}

fn is_backing_off(status: &GroupStatus) -> bool {
    status.members.iter().any(|member| member.backing_off)
}

#[tokio::test]
async fn an_outage_leaves_few_rows_and_no_dead_letters_and_then_ends() {
    let run = async |ordering| {
        let (_db, _, group) = backlog(5000, config().ordering(ordering)).await;
        let (up, calls) = (Gate::default(), Seen::default());
        let script = async {
            status_when(&group, is_backing_off).await;
            calls.reaches(calls.all().len() + 1).await;
            let status = group.status().await.unwrap();
            assert!(status.retrying + status.waiting < 1000, "{status:?}");
            assert!(calls.all().len() < 60);
            up.open();
            group.verify(HOUR).await.unwrap();
            status_when(&group, |status| !is_backing_off(status)).await;
        };
        let (consumed, ()) = beside(dependent(&group, &up, &calls), script).await;
        assert_eq!((consumed.handled, consumed.dead), (5000, 0));
    };
    tokio::join!(run(Ordering::Key), run(Ordering::None));
}

#[tokio::test]
async fn a_member_that_starts_during_an_outage_goes_on_probing() {
    let (_db, _, group) = backlog(100, config()).await;
    let (up, calls) = (Gate::default(), Seen::default());
    beside(dependent(&group, &up, &calls), calls.reaches(33)).await;
    let script = async {
        calls.reaches(calls.all().len() + 2).await;
        up.open();
        status_when(&group, GroupStatus::is_idle).await;
    };
    let (consumed, ()) = beside(dependent(&group, &up, &calls), script).await;
    assert_eq!((consumed.handled, consumed.dead), (100, 0));
}

#[tokio::test]
async fn broken_messages_that_come_to_block_every_key_still_end_dead() {
    let (_db, _, group) = backlog(2000, config().max_attempts(4).lease(HOUR)).await;
    // One on each key, with successes in between.
    let is_broken = |n| n % 33 == 0 && n <= 32 * 33;
    let member =
        group.consume(async |n| if is_broken(**n) { Err("broken".into()) } else { Ok(()) });
    let consumed = soon(member.until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.dead), (2000 - 32, 32));
}

#[tokio::test]
async fn turning_the_back_off_off_lets_failing_messages_die() {
    let (_db, _, group) = backlog(60, config()).await;
    let (up, calls) = (Gate::default(), Seen::default());
    let script = async {
        status_when(&group, is_backing_off).await;
        group.configure(|config| config.outage_after(0)).await.unwrap();
        status_when(&group, |status| status.dead == 60).await;
    };
    assert_eq!(beside(dependent(&group, &up, &calls), script).await.0.dead, 60);
}

#[tokio::test]
async fn batches_back_off_and_recover_too() {
    let (_db, _, group) = backlog(2000, config().max_attempts(10)).await;
    let up = Gate::default();
    let member =
        group.consume_batches(64, async |_| if up.is_open() { Ok(()) } else { Err("down".into()) });
    let script = async {
        status_when(&group, is_backing_off).await;
        up.open();
        group.verify(HOUR).await.unwrap();
    };
    assert_eq!(beside(member.concurrency(4), script).await.0.handled, 2000);
}

#[tokio::test]
async fn what_does_not_decode_is_no_outage() {
    let (db, orders, group) = backlog(0, config()).await;
    let others = Vec::from_iter((0..200).map(|n| format!("of another type: {n}")));
    db.client.stream::<String>("orders").produce_batch(&others).await.unwrap();
    produce(&orders, [1]).await;
    let consumed = soon(Seen::default().member(&group).until_idle()).await.unwrap();
    assert_eq!((consumed.handled, consumed.dead), (1, 200));
}

#[tokio::test]
#[ignore = "long"]
async fn a_member_that_is_to_end_when_idle_fails_once_only_broken_messages_are_left() {
    let (_db, _, group) = backlog(60, quick().max_attempts(1)).await;
    let (up, calls) = (Gate::default(), Seen::default());
    let error = soon(dependent(&group, &up, &calls).until_idle()).await.unwrap_err();
    assert_eq!(error.code(), respool::Code::NothingSucceeds);
    let status = group.status().await.unwrap();
    assert_eq!((status.dead, status.unread + status.retrying + status.waiting), (50, 10));
}
