//! Nobody waits for somebody else's call.

use respool::{Delivery, Effects, Failure, Ordering, Position};
use tokio::time::Instant;
use tokio_postgres::IsolationLevel;

use super::*;
use crate::support::id;
use crate::support::proxy::Proxy;

/// A member that notes each start, and whose first call for message 1 waits for `gate`.
fn stuck_at_one(
    group: &Group<u64>,
    seen: &Seen,
    gate: &Gate,
    then: Result<(), Failure>,
) -> Consume<'static> {
    let (seen, gate) = (seen.clone(), gate.clone());
    group.consume(move |n| {
        seen.note(**n);
        let (is_slow, gate, then) = (**n == 1 && seen.times(1) == 1, gate.clone(), then.clone());
        async move {
            if !is_slow {
                return Ok(());
            }
            gate.opened().await;
            then
        }
    })
}

/// One share, whose first two messages have the same key.
async fn one_share(config: GroupConfig) -> (Db, Stream<u64>, Group<u64>) {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1)).await;
    produce_keyed(&orders, "slow", [1, 2]).await;
    let group = indexer(&orders, config.start(Position::Earliest).lease(HOUR)).await;
    (db, orders, group)
}

#[tokio::test]
async fn a_leaving_members_share_passes_on_with_only_the_slow_key_held_back() {
    let cases = [
        (Ok(()), vec![2], 0),
        (Err("no".into()), vec![1, 2], 0),
        (Err(Failure::give_up("no")), vec![2], 1),
        (Err(Failure::stop()), vec![1, 2], 0),
    ];
    for (then, afterwards, dead) in cases {
        let (_db, orders, group) = one_share(quick().effects(Effects::OneWay)).await;
        let (old, new, gate) = (Seen::default(), Seen::default(), Gate::default());
        let leaving = Running::start(stuck_at_one(&group, &old, &gate, then));
        old.reaches(1).await;
        let staying = Running::start(group.consume({
            let new = new.clone();
            move |n| {
                assert!(!n.is_uncertain() && n.effects_allowed());
                new.note(**n);
                async { Ok(()) }
            }
        }));
        leaving.stop.cancel();
        produce_keyed(&orders, "quick", [3, 4]).await;
        status_when(&group, |status| status.unread + status.waiting == 2).await;
        assert_eq!(new.all(), [3, 4]);
        assert_eq!(group.status().await.unwrap().members[0].jobs, 1);

        gate.open();
        leaving.stop().await;
        assert_eq!(status_when(&group, GroupStatus::is_idle).await.dead, dead);
        assert_eq!(staying.stop().await.failed, 0);
        assert_eq!((old.all(), &new.all()[2..]), (vec![1], &afterwards[..]));
    }
}

#[tokio::test]
async fn a_join_and_a_new_setting_wait_for_no_call() {
    let (_db, orders, group) = backlog(1, quick().lease(HOUR)).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let first = Running::start(stuck_at_one(&group, &seen, &gate, Ok(())).concurrency(2));
    seen.reaches(1).await;
    let second = Running::start(seen.member(&group));
    divided(&group, &[4, 4]).await;
    produce(&orders, 2..=33).await;
    seen.reaches(32).await;
    group.configure(|config| config.max_attempts(3)).await.unwrap();
    produce(&orders, 34..=64).await;
    seen.reaches(63).await;
    assert_eq!(seen.times(33), 0, "it has the key of message 1");

    gate.open();
    group.verify(HOUR).await.unwrap();
    assert_eq!(first.stop().await.handled + second.stop().await.handled, 64);
    assert_eq!(sorted(seen.all()), up_to(64));
}

#[tokio::test]
async fn a_strict_share_halts_at_a_call_that_gives_up_after_the_share_has_passed_on() {
    let (_db, orders, group) = one_share(quick().ordering(Ordering::Strict)).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let leaving = Running::start(stuck_at_one(&group, &seen, &gate, Err(Failure::give_up("no"))));
    seen.reaches(1).await;
    produce_keyed(&orders, "other", [3]).await;
    let staying = Running::start(seen.member(&group));
    leaving.stop.cancel();
    divided(&group, &[0, 1]).await;
    gate.open();
    leaving.stop().await;
    status_when(&group, |status| status.shares[0].halted_at.is_some()).await;
    assert_eq!(seen.all(), [1]);

    group.dead_letters(DeadFilter::default()).redrive().await.unwrap().apply().await.unwrap();
    group.verify(HOUR).await.unwrap();
    staying.stop().await;
    assert_eq!(seen.all(), [1, 1, 2, 3]);
}

#[tokio::test]
async fn one_slow_message_among_thousands_holds_up_only_its_key() {
    for ordering in [Ordering::Key, Ordering::None, Ordering::Strict] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().shares(2)).await;
        produce(&orders, 1..=9600).await;
        let group = indexer(&orders, quick().ordering(ordering)).await;
        let shares = group.status().await.unwrap().shares;
        let slow_share = orders.read(id(1)).await.unwrap().next().await.unwrap().unwrap().share();
        let held_back = match ordering {
            Ordering::Strict => shares[usize::from(slow_share.get())].unread,
            _ => 9600 / 32,
        };

        let (seen, gate) = (Seen::default(), Gate::default());
        let member = Running::start(stuck_at_one(&group, &seen, &gate, Ok(())).concurrency(4));
        status_when(&group, |status| status.unread + status.waiting == held_back).await;
        gate.open();
        group.verify(HOUR).await.unwrap();
        member.stop().await;
        assert_key_order(&seen.all(), 32);
        assert_eq!(sorted(seen.all()), up_to(9600));
    }
}

#[tokio::test]
async fn a_transaction_that_began_before_its_share_passed_on_commits() {
    for pledges_first in [false, true] {
        let (db, orders, group) = one_share(quick()).await;
        let (started, seen, gate) = (Gate::default(), Seen::default(), Gate::default());
        let slow = group.consume(async |n: Delivery<u64>| {
            let mut sql = db.sql().await;
            let level = IsolationLevel::Serializable;
            let mut transaction = sql.build_transaction().isolation_level(level).start().await?;
            transaction.execute("CREATE TABLE effect ()", &[]).await?;
            if pledges_first {
                n.commit_within(&mut transaction).await?;
            }
            started.open();
            gate.opened().await;
            if !pledges_first {
                n.commit_within(&mut transaction).await?;
            }
            Ok(transaction.commit().await?)
        });
        let script = async {
            started.opened().await;
            let other = Running::start(seen.member(&group));
            produce_keyed(&orders, "quick", [3]).await;
            seen.reaches(1).await;
            gate.open();
            group.verify(HOUR).await.unwrap();
            other.stop().await;
        };
        let (consumed, ()) = tokio::join!(slow.until(started.opened()).into_future(), script);
        assert_eq!((consumed.unwrap().handled, seen.all()), (1, vec![3, 2]));
    }
}

#[tokio::test]
async fn a_move_waits_for_a_call_whose_share_has_passed_on_and_a_fence_leaves_it_uncertain() {
    let (_db, orders, group) = one_share(quick().effects(Effects::OneWay)).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let stuck = Running::start(stuck_at_one(&group, &seen, &gate, Ok(())).concurrency(2));
    seen.reaches(1).await;
    group.configure(|config| config.max_attempts(3)).await.unwrap();
    status_when(&group, |status| status.members[0].jobs == 1).await;
    produce_keyed(&orders, "quick", [3]).await;
    status_when(&group, |status| status.unread + status.waiting == 2).await;

    group.pause().await.unwrap();
    divided(&group, &[0]).await;
    let error = group.wait_for_pause(Duration::ZERO).await.unwrap_err();
    assert_eq!(error.code(), respool::Code::StillWorking);
    let plan = group.rewind(id(1)).suppress_effects().await.unwrap();
    soon(plan.apply().wait(MILLISECOND).fence()).await.unwrap();
    gate.open();
    group.resume().await.unwrap();
    assert_eq!(status_when(&group, GroupStatus::is_idle).await.held, 1);
    stuck.stop().await;
}

#[tokio::test]
async fn the_rate_limit_holds_while_members_come_and_go() {
    for kind in [respool::StreamKind::Log, respool::StreamKind::Queue] {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().kind(kind)).await;
        produce(&orders, 1..=200).await;
        let group = indexer(&orders, quick().rate_limit(2)).await;
        let (seen, began, mut members) = (Seen::default(), Instant::now(), Vec::new());
        for count in 1..=4 {
            members.push(Running::start(seen.member(&group)));
            status_when(&group, |status| status.members.len() == count).await;
            group.pause().await.unwrap();
            group.resume().await.unwrap();
        }
        seen.reaches(5).await;
        let (starts, seconds) = (seen.all().len() as f64, began.elapsed().as_secs_f64());
        assert!(starts <= 1.5 + 2.0 * seconds, "{starts} starts in {seconds} s");
    }
}

/// Were the end of its own job to move the position, the member's next commit would look like a move back.
#[tokio::test]
async fn a_call_that_ends_just_after_its_member_has_claimed_again_repeats_nothing() {
    let (db, _, group) = one_share(quick().effects(Effects::OneWay)).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let proxy = Proxy::before(&db).await;
    let behind = Db::at(proxy.url.clone()).await.client.stream("orders").group("indexer");
    let member = Running::start(stuck_at_one(&behind, &seen, &gate, Ok(())));
    seen.reaches(1).await;

    // The member gets no further than its claim.
    let loading = proxy.catch("pending_rows");
    group.configure(|config| config.max_attempts(3)).await.unwrap();
    let loading = soon(loading).await.unwrap();
    gate.open();
    status_when(&group, |status| status.members[0].jobs == 0).await;
    assert_eq!(group.status().await.unwrap().shares[0].position.get(), 1);
    drop(loading);

    group.verify(HOUR).await.unwrap();
    assert_eq!((member.stop().await.handled, seen.all()), (2, vec![1, 2]));
}
