//! Members come and go, and so does the server.

use respool_embedded::Server;
use tokio::task::spawn_blocking;

use super::*;

#[tokio::test]
async fn members_divide_the_shares_and_hand_them_over_with_no_repeat() {
    let (_db, orders, group) = backlog(0, quick().lease(HOUR)).await;
    let (seen, done) = (Seen::default(), Gate::default());
    let join = || {
        let seen = seen.clone();
        let member = group.consume(move |n| {
            let seen = seen.clone();
            async move {
                tokio::time::sleep(MILLISECOND * (**n % 3) as u32).await;
                seen.note(**n);
                Ok(())
            }
        });
        Running::start(member.concurrency(8))
    };
    let traffic = async {
        let mut count = 0;
        while !done.is_open() {
            produce(&orders, count + 1..=count + 100).await;
            count += 100;
            seen.reaches(count as usize - 50).await;
        }
        count
    };
    let changes = async {
        let mut members = Vec::new();
        for expected in [&[8][..], &[4, 4], &[3, 3, 2]] {
            members.push(join());
            divided(&group, expected).await;
            seen.reaches(seen.all().len() + 300).await;
        }
        for expected in [&[4, 4][..], &[8]] {
            assert!(members.remove(0).stop().await.handled > 0);
            divided(&group, expected).await;
        }
        done.open();
        members.remove(0)
    };
    let (count, last) = tokio::join!(traffic, changes);
    group.verify(HOUR).await.unwrap();
    last.stop().await;
    assert_key_order(&seen.all(), 32);
    assert_eq!(sorted(seen.all()), up_to(count));
}

#[tokio::test]
async fn a_member_with_no_share_stands_by() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1)).await;
    let group = indexer(&orders, quick()).await;
    let seen = Seen::default();
    let first = Running::start(seen.member(&group).name("first").version("1.2"));
    divided(&group, &[1]).await;
    let second = Running::start(seen.member(&group));
    divided(&group, &[1, 0]).await;
    let listed = group.status().await.unwrap().members.remove(0);
    assert_eq!((listed.name.as_str(), listed.version.as_deref()), ("first", Some("1.2")));

    first.stop().await;
    produce(&orders, 1..=5).await;
    seen.reaches(5).await;
    assert_eq!(second.stop().await.handled, 5);
}

#[tokio::test]
async fn the_shares_of_a_dropped_member_pass_on_when_its_lease_runs_out() {
    let (_db, _, group) = backlog(50, quick().lease(300 * MILLISECOND)).await;
    let reached = Gate::default();
    let doomed = group.consume(async |_| {
        reached.open();
        std::future::pending().await
    });
    tokio::select! {
        result = doomed.into_future() => panic!("ended with {result:?}"),
        () = reached.opened() => {}
    }
    let seen = Seen::default();
    soon(seen.member(&group).until_idle()).await.unwrap();
    assert_eq!(sorted(seen.all()), up_to(50));
}

#[tokio::test]
#[ignore = "long"]
async fn a_handler_that_runs_ten_times_longer_than_the_lease_runs_once() {
    const LEASE: Duration = Duration::from_millis(700);
    let (_db, orders, group) = backlog(0, quick().lease(LEASE)).await;
    let started = Seen::default();
    let slow = async |n: respool::Delivery<u64>| {
        started.note(**n);
        tokio::time::sleep(10 * LEASE).await;
        Ok(())
    };
    let script = async {
        divided(&group, &[4, 4]).await;
        produce(&orders, [1]).await;
        group.verify(HOUR).await.unwrap();
    };
    beside(group.consume(slow), Box::pin(beside(group.consume(slow), script))).await;
    assert_eq!(started.all(), [1]);
}

#[tokio::test]
async fn a_member_carries_on_after_the_server_restarts_or_crashes() {
    let server = std::sync::Arc::new(Server::temporary().unwrap());
    let db = Db::at(server.url()).await;
    let orders = db.orders(StreamConfig::default()).await;
    let group = indexer(&orders, quick().lease(HOUR)).await;
    let (seen, gates) = (Seen::default(), [Gate::default(), Gate::default()]);
    let member = group.consume(async |n| {
        seen.note(**n);
        if **n % 100 == 50 {
            gates[**n as usize / 100].opened().await;
        }
        Ok(())
    });
    let script = async {
        for (gate, first) in gates.iter().zip([1, 101]) {
            produce(&orders, first..first + 100).await;
            seen.reaches(first as usize + 49).await;
            let (stopping, starting) = (server.clone(), server.clone());
            let stop = if first == 1 { Server::stop } else { Server::crash };
            spawn_blocking(move || stop(&stopping)).await.unwrap().unwrap();
            // What it handles now has to be committed later.
            gate.open();
            seen.reaches(first as usize + 99).await;
            spawn_blocking(move || starting.restart()).await.unwrap().unwrap();
            eventually(async || group.verify(Duration::ZERO).await.is_ok()).await;
        }
        produce(&orders, [201]).await;
        seen.reaches(201).await;
    };
    beside(member, script).await;
    assert_eq!(seen.all(), up_to(201));
}
