//! A handler that never waits is called by a short cut, which every other kind of call must leave.

use std::sync::Mutex;

use respool::{Code, Delivery, Failure};

use super::*;

const COUNT: u64 = 3000;

#[tokio::test]
async fn what_breaks_a_long_run_of_successes_is_treated_as_anywhere_else() {
    for concurrency in [1, 8] {
        let (db, orders, group) = backlog(COUNT, quick()).await;
        orders.produce(&0).version(2).await.unwrap();
        let (seen, kept) = (Seen::default(), Mutex::new(None));
        let handler = async |n: Delivery<u64>| {
            match (**n, n.attempt()) {
                (500, 1) => return Err("once".into()),
                (1000, 1) => panic!("once"),
                (1500, _) => return Err(Failure::give_up("for good")),
                (2000, _) => tokio::task::yield_now().await,
                (2500, _) => *kept.lock().unwrap() = Some(n.clone()),
                _ => {}
            }
            seen.note(**n);
            Ok(())
        };
        let member = group.consume(handler).concurrency(concurrency);
        let script = async {
            seen.reaches(COUNT as usize - 1).await;
            status_when(&group, |status| status.awaits_version == Some(2)).await;
            let late = kept.lock().unwrap().take().unwrap();
            let mut sql = db.sql().await;
            let mut transaction = sql.transaction().await.unwrap();
            late.commit_within(&mut transaction).await.unwrap_err().code()
        };
        let (consumed, late) = beside(member, script).await;

        assert_eq!((consumed.handled, consumed.failed, late), (COUNT - 1, 3, Code::LeaseLost));
        assert_key_order(&seen.all(), 32);
        assert_eq!(sorted(seen.all()), Vec::from_iter((1..=COUNT).filter(|&n| n != 1500)));
        assert_eq!(dead_ids(&group).await, [1500]);
    }
}

#[tokio::test]
async fn a_long_run_of_successes_ends_exactly_at_the_quota_or_a_stop() {
    let (_db, _, group) = backlog(COUNT, quick()).await;
    let seen = Seen::default();
    assert_eq!(soon(seen.member(&group).max_messages(777)).await.unwrap().handled, 777);
    let until_2000 = async |n: Delivery<u64>| {
        if **n == 2000 {
            return Err(Failure::stop());
        }
        seen.note(**n);
        Ok(())
    };
    assert_eq!(soon(group.consume(until_2000)).await.unwrap().handled, 1999 - 777);
    assert_eq!(seen.all(), up_to(1999));
    assert_eq!(group.status().await.unwrap().unread, COUNT - 1999);
}
