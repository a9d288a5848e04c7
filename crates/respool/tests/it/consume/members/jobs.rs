//! The members of a queue lease its messages one by one.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use respool::{Batch, Delivery, Effects, Failure, Ordering, Position, StreamKind};
use tokio::sync::oneshot;
use tokio::task::block_in_place;

use super::*;
use crate::support::proxy::{Fault, Proxy};
use crate::support::tools::{numbers, run};
use crate::support::{files, id};

/// With one share, so that two members are already more than there are shares.
async fn queue(config: GroupConfig) -> (Db, Stream<u64>, Group<u64>) {
    let db = Db::new().await;
    let jobs = db.orders(StreamConfig::default().kind(StreamKind::Queue).shares(1)).await;
    let group = indexer(&jobs, config.start(Position::Earliest).lease(HOUR)).await;
    (db, jobs, group)
}

/// Makes any other member one of several, and takes nothing itself.
async fn add_bystander(db: &Db) {
    run(&db.sql().await, "CALL respool.lease_batch('orders', 'indexer', 'bystander')").await;
}

async fn expire_others(db: &Db) {
    let expire = "UPDATE respool.members SET expires_at = '-infinity' WHERE name <> 'bystander'";
    run(&db.sql().await, expire).await;
}

/// Notes each start, and then waits for `gate`.
fn waiting(group: &Group<u64>, seen: &Seen, gate: &Gate) -> Consume<'static> {
    let (seen, gate) = (seen.clone(), gate.clone());
    group.consume(move |n| {
        seen.note(**n);
        let gate = gate.clone();
        async move {
            gate.opened().await;
            Ok(())
        }
    })
}

#[tokio::test]
async fn more_members_than_shares_all_work_and_a_join_ends_nobodys_job() {
    let (_db, jobs, group) = queue(quick()).await;
    produce(&jobs, 1..=20).await;
    let (seen, gate, mut members) = (Seen::default(), Gate::default(), Vec::new());
    for count in 1..=12 {
        members.push(Running::start(waiting(&group, &seen, &gate)));
        seen.reaches(count).await;
    }
    let status = group.status().await.unwrap();
    assert!(status.members.iter().all(|member| member.jobs == 1));
    assert_eq!((seen.all(), status.unread, status.waiting), (up_to(12), 20, 0));

    gate.open();
    group.verify(HOUR).await.unwrap();
    for member in members {
        assert!(member.stop().await.handled > 0);
    }
    assert_eq!(sorted(seen.all()), up_to(20));
}

#[tokio::test]
async fn keys_keep_their_order_through_failures_batches_joins_and_leaves() {
    let seeds = std::env::var("RESPOOL_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..2 * seeds {
        let ordering = if seed % 2 == 0 { Ordering::Key } else { Ordering::None };
        let db = Db::new().await;
        let jobs = db.orders(StreamConfig::default().kind(StreamKind::Queue).shares(2)).await;
        let config = quick().ordering(ordering).max_attempts(1000).outage_after(0).lease(HOUR);
        let group = indexer(&jobs, config).await;
        let (seen, mut random) = (Seen::default(), fastrand::Rng::with_seed(seed));
        let running = Arc::new(Mutex::new(HashSet::new()));
        let mut join = || {
            let (seen, running) = (seen.clone(), Arc::clone(&running));
            let chance = Mutex::new(random.fork());
            let member = group.consume_batches(random.usize(1..5), move |batch: Batch<u64>| {
                let (seen, running) = (seen.clone(), Arc::clone(&running));
                let mut chance = chance.lock().unwrap().fork();
                async move {
                    let keys = HashSet::<_>::from_iter(batch.iter().map(|n| ***n % 32));
                    let is_alone = keys.iter().all(|&key| running.lock().unwrap().insert(key));
                    let pause = if chance.u8(..40) == 0 { 120 } else { chance.u32(..3) };
                    tokio::time::sleep(MILLISECOND * pause).await;
                    running.lock().unwrap().retain(|key| !keys.contains(key));
                    match chance.u8(..20) {
                        _ if !is_alone => return Err(Failure::give_up("a key ran twice at once")),
                        0 => return Err("the whole batch".into()),
                        1 => batch.fail(&batch[0], "only this one"),
                        _ => batch.iter().take(1).for_each(|n| seen.note(***n)),
                    }
                    let rest = batch[1..].iter().filter(|n| !batch.is_held_back(n));
                    rest.for_each(|n| seen.note(***n));
                    Ok(())
                }
            });
            Running::start(member.concurrency(random.usize(1..4)))
        };

        let mut members = Vec::new();
        for (step, count) in [1, 3, 2, 4, 1, 2].into_iter().enumerate() {
            let first = step as u64 * 150;
            produce(&jobs, first + 1..=first + 150).await;
            members.resize_with(count.max(members.len()), &mut join);
            while members.len() > count {
                members.remove(0).stop().await;
            }
            seen.reaches(first as usize + 75).await;
        }
        assert_eq!(status_when(&group, GroupStatus::is_idle).await.dead, 0);
        assert_eq!(sorted(seen.all()), up_to(900));
        if ordering == Ordering::Key {
            assert_key_order(&seen.all(), 32);
        }
    }
}

#[tokio::test]
async fn a_retry_makes_its_key_wait_and_a_dead_letter_frees_it() {
    let (db, jobs, group) = queue(GroupConfig::default().backoff(HOUR).max_backoff(HOUR)).await;
    add_bystander(&db).await;
    produce_keyed(&jobs, "retried", [1, 2]).await;
    produce_keyed(&jobs, "dead", [3, 4]).await;
    let seen = Seen::default();
    let member = group.consume(async |n| {
        seen.note(**n);
        match (**n, n.attempt()) {
            (1, 1) => Err("later".into()),
            (3, _) => Err(Failure::give_up("never")),
            (1, _) if Delivery::last_error(&n) != Some("later") => Err(Failure::give_up("unknown")),
            _ => Ok(()),
        }
    });
    let counts = |s: &GroupStatus| [s.unread, s.retrying, s.waiting, s.dead];
    let script = async {
        status_when(&group, |status| counts(status) == [0, 1, 1, 1]).await;
        produce_keyed(&jobs, "retried", [5]).await;
        let status = status_when(&group, |status| counts(status) == [0, 1, 2, 1]).await;
        assert_eq!((seen.all(), status.shares[0].position.get()), (vec![1, 3, 4], 6));

        run(&db.sql().await, "UPDATE respool.deliveries SET due_at = NULL").await;
        group.configure(|config| config.max_attempts(3)).await.unwrap();
        status_when(&group, |status| counts(status) == [0, 0, 0, 1]).await;
    };
    beside(member, script).await;
    assert_eq!(seen.all(), [1, 3, 4, 1, 2, 5]);
}

#[tokio::test]
async fn a_crash_makes_only_the_job_in_hand_uncertain() {
    let (db, jobs, group) = queue(quick().effects(Effects::OneWay)).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=5).await;
    let started = Seen::default();
    let doomed = Running::start(waiting(&group, &started, &Gate::default()));
    started.reaches(1).await;
    doomed.task.abort();
    expire_others(&db).await;

    let deliveries = crate::support::consume_all(&group).await;
    let flags = Vec::from_iter(deliveries.iter().map(|n| (***n, n.is_uncertain(), n.attempt())));
    assert_eq!(flags, Vec::from_iter((1..=5).map(|n| (n, n == 1, 1))));
}

#[tokio::test]
async fn a_job_that_kills_its_members_runs_alone_and_ends_dead() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=2).await;
    for in_hand in [2, 2, 1, 1, 1] {
        let started = Seen::default();
        let doomed = Running::start(waiting(&group, &started, &Gate::default()).concurrency(4));
        started.reaches(in_hand).await;
        assert_eq!(group.status().await.unwrap().members[1].jobs, in_hand as u64);
        doomed.task.abort();
        expire_others(&db).await;
    }
    let seen = Seen::default();
    soon(seen.member(&group).until_idle()).await.unwrap();
    assert_eq!((seen.all(), dead_ids(&group).await), (vec![2], vec![1]));
}

#[tokio::test]
#[ignore = "long"]
async fn an_exchange_that_is_lost_or_late_neither_repeats_nor_strands_a_job() {
    for (function, case) in
        ["exchange_jobs", "swap_job"].into_iter().flat_map(|f| (0..3).map(move |n| (f, n)))
    {
        let (db, jobs, group) = queue(quick()).await;
        add_bystander(&db).await;
        produce(&jobs, 1..=3).await;
        let proxy = Proxy::before(&db).await;
        let behind = Db::at(proxy.url.clone()).await.client.stream("orders").group("indexer");
        let (seen, gate) = (Seen::default(), Gate::default());
        let member = Running::start(waiting(&behind, &seen, &gate));
        seen.reaches(1).await;

        let (deliver, late) = oneshot::channel();
        let faults = [Fault::LoseRequest, Fault::LoseAnswer, Fault::DeliverLate(late)];
        let fault = proxy.on(function, faults.into_iter().nth(case).unwrap());
        gate.open();
        group.verify(HOUR).await.unwrap();
        // The late one finds a job to take, which the member never hears of.
        let sql = db.sql().await;
        produce(&jobs, 4..=200).await;
        deliver.send(()).ok();
        soon(fault).await.unwrap();
        group.verify(HOUR).await.unwrap();
        member.stop().await;
        assert_eq!(sorted(seen.all()), up_to(200));
        assert_eq!(number(&sql, "SELECT sum(count)::bigint FROM respool.progress").await, 200);
    }
}

#[tokio::test]
async fn a_job_has_its_flags_and_attempts_also_between_plain_ones() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=12).await;
    let flag = "UPDATE respool.leases SET
        handled = '{[2,3)}', effects_off = '{[4,5)}', interrupted = '{[6,7)}', doubted = '{[8,9)}'";
    run(&db.sql().await, flag).await;
    let calls = Mutex::new(Vec::new());
    let member = group.consume(async |n: Delivery<u64>| {
        let facts = (n.is_repeat(), n.effects_allowed(), n.is_uncertain(), n.attempt());
        if facts != (false, true, false, 1) {
            calls.lock().unwrap().push((**n, facts));
        }
        if (**n, n.attempt()) == (10, 1) { Err(Failure::from("not yet")) } else { Ok(()) }
    });
    soon(member.until_idle()).await.unwrap();
    let flagged = [
        (2, (true, true, false, 1)),
        (4, (false, false, false, 1)),
        (6, (false, true, true, 1)),
        (8, (false, true, true, 1)),
        (10, (false, true, false, 2)),
    ];
    assert_eq!(calls.into_inner().unwrap(), flagged);
}

#[tokio::test]
async fn a_retry_that_is_due_does_not_wait_for_the_backlog() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=200).await;
    let seen = Seen::default();
    let member = group.consume(async |n: Delivery<u64>| {
        seen.note(**n);
        if (**n, n.attempt()) == (1, 1) { Err(Failure::from("not yet")) } else { Ok(()) }
    });
    soon(member.until_idle()).await.unwrap();
    assert_eq!(seen.all().last(), Some(&200));
    assert_eq!(seen.all().len(), 201);
}

#[tokio::test]
async fn a_damaged_message_ends_the_member_but_not_the_job_before_it() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, [1]).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let member = Running::start(waiting(&group, &seen, &gate));
    seen.reaches(1).await;
    produce(&jobs, [2]).await;
    let damage = "UPDATE respool.chunks SET checksum = '' WHERE first_id = 2";
    run(&db.sql().await, damage).await;

    gate.open();
    assert_eq!(soon(member.task).await.unwrap().unwrap_err().code(), respool::Code::Damaged);
    assert_eq!(group.status().await.unwrap().unread, 1);
}

#[tokio::test]
async fn what_has_finished_behind_a_slow_job_is_gone() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=20).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let slow = Running::start(waiting(&group, &seen, &gate));
    seen.reaches(1).await;
    soon(seen.member(&group).max_messages(18)).await.unwrap();

    assert_eq!(numbers(&jobs).await, [1, 20]);
    assert_eq!(jobs.status().await.unwrap().messages, 2);
    assert_eq!(number(&db.sql().await, "SELECT count(*) FROM respool.read('orders')").await, 2);
    gate.open();
    slow.stop().await;
}

#[tokio::test]
async fn a_skip_counts_the_jobs_that_were_staged_as_unread() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce(&jobs, 1..=100).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let member = Running::start(waiting(&group, &seen, &gate));
    seen.reaches(1).await;
    group.pause().await.unwrap();
    gate.open();
    group.wait_for_pause(HOUR).await.unwrap();

    let plan = group.skip(id(91)).await.unwrap();
    assert_eq!(plan.preview().impact.skip, 89);
    plan.apply().await.unwrap();
    group.resume().await.unwrap();
    group.verify(HOUR).await.unwrap();
    member.stop().await;
    assert_eq!(seen.all(), Vec::from_iter([1].into_iter().chain(91..=100)));
}

#[tokio::test]
async fn a_job_that_committed_in_its_own_transaction_does_not_run_again_after_a_crash() {
    let (db, jobs, group) = queue(quick()).await;
    add_bystander(&db).await;
    produce_keyed(&jobs, "key", [1, 2]).await;
    let committed = Gate::default();
    let doomed = group.consume(async |n| {
        let mut sql = db.sql().await;
        let mut transaction = sql.transaction().await?;
        n.commit_within(&mut transaction).await?;
        transaction.commit().await?;
        committed.open();
        std::future::pending().await
    });
    tokio::select! {
        result = doomed.into_future() => panic!("ended with {result:?}"),
        () = committed.opened() => {}
    }
    expire_others(&db).await;
    let seen = Seen::default();
    soon(seen.member(&group).until_idle()).await.unwrap();
    assert_eq!(seen.all(), [2]);
}

#[tokio::test]
async fn quick_members_hold_shares_until_a_call_is_slow() {
    let db = Db::new().await;
    let jobs = db.orders(StreamConfig::default().kind(StreamKind::Queue)).await;
    let group = indexer(&jobs, quick().lease(HOUR)).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let join = || {
        let (seen, gate) = (seen.clone(), gate.clone());
        Running::start(group.consume(move |n| {
            seen.note(**n);
            let gate = gate.clone();
            async move {
                if **n == 0 {
                    gate.opened().await;
                }
                Ok(())
            }
        }))
    };
    let members = [join(), join()];
    divided(&group, &[0, 0]).await;
    let mut count = 0;
    eventually(async || {
        produce(&jobs, count + 1..=count + 100).await;
        count += 100;
        group.status().await.unwrap().members.iter().all(|member| member.shares.len() == 4)
    })
    .await;

    // Whichever member gets the slow job, the other takes all the rest.
    produce_keyed(&jobs, "slow", [0]).await;
    produce(&jobs, count + 1..=count + 100).await;
    seen.reaches(count as usize + 101).await;
    gate.open();
    for member in members {
        member.stop().await;
    }
    assert_eq!(sorted(seen.all()), Vec::from_iter(0..=count + 100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_a_restored_snapshot_leases_again_does_not_stay_leased() {
    let (server, db) = Db::alone().await;
    let jobs = db.orders(StreamConfig::default().kind(StreamKind::Queue).shares(1)).await;
    let group = indexer(&jobs, quick().start(Position::Earliest).lease(HOUR)).await;
    add_bystander(&db).await;
    produce_keyed(&jobs, "customer", [1, 2]).await;
    let (seen, gate) = (Seen::default(), Gate::default());
    let member = Running::start(waiting(&group, &seen, &gate));
    seen.reaches(1).await;
    block_in_place(|| files::take_snapshot(&server));
    gate.open();
    status_when(&group, GroupStatus::is_idle).await;

    block_in_place(|| files::restore_snapshot(&server));
    seen.reaches(4).await;
    member.stop().await;
    assert_eq!(seen.all(), [1, 2, 1, 2]);
}
