//! Erasing a key, judged as an auditor would: by searching a dump.

use std::time::Duration;

use respool::{
    Code, Delivery, Draft, Erasure, Failure, FindingKind, Group, GroupConfig, MoveKind, Position,
    Stream, StreamConfig, StreamKind,
};
use respool_embedded::Server;
use tokio::sync::Notify;

use crate::db::roles::granted;
use crate::links::standby::fixture::{HOUR, Pair, apply, decide, exact, refused};
use crate::support::files::dump;
use crate::support::tools::{AT_ONCE, findings, ids, let_pass, read_all, run, until_due, upkeep};
use crate::support::{Db, OTHER_SERVER, SERVER, indexer, soon};

/// The key, which is also in each of its payloads, headers, idempotency keys and errors.
const SECRET: &str = "ada@example.com";

fn secret(n: u64) -> Draft<'static, String> {
    let text = format!("{SECRET} {n}");
    Draft::owned(text.clone()).key(SECRET).idempotency_key(text).header("to", SECRET)
}

/// Ten messages, of which the even ones are the secret's.
async fn produce_ten(stream: &Stream<String>) {
    let draft = |n| if n % 2 == 0 { secret(n) } else { Draft::owned(n.to_string()).key("other") };
    stream.produce_batch((1..=10).map(draft)).await.unwrap();
}

fn holds_secret(server: &Server, db: &Db) -> bool {
    let dump = String::from_utf8(dump(server, &db.url)).unwrap();
    let in_hex = String::from_iter(SECRET.bytes().map(|byte| format!("{byte:02x}")));
    dump.contains(SECRET) || dump.contains(&in_hex)
}

async fn erase(stream: &Stream<String>) -> Vec<Erasure> {
    let plan = stream.erase(SECRET).await.unwrap();
    let previewed = plan.preview().clone();
    let records = soon(plan.apply().reason("a request").wait(Duration::ZERO)).await.unwrap();
    assert!(records.iter().all(|record| record.is_finished));
    assert_eq!(
        previewed,
        records.iter().map(|one| (one.stream.clone(), one.counts.clone())).collect()
    );
    records
}

/// Handles `count` others, and gives up on the secret's messages among them.
async fn give_up_on_secrets(group: &Group<String>, count: u64) {
    let handler = async |one: Delivery<String>| match one.key() {
        Some(SECRET) => Err(Failure::give_up(one.payload().clone())),
        _ => Ok(()),
    };
    soon(group.consume(handler).max_messages(count)).await.unwrap();
}

async fn texts(db: &Db, config: StreamConfig) -> Stream<String> {
    db.orders(config).await;
    db.client.stream("orders")
}

#[tokio::test]
async fn it_leaves_nothing_counts_what_each_group_loses_and_keeps_the_other_ids() {
    let db = Db::new().await;
    let orders = texts(&db, StreamConfig::default().compact(true)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    orders.group("late").register(GroupConfig::default()).await.unwrap();
    produce_ten(&orders).await;
    upkeep(&db).await;
    give_up_on_secrets(&group, 3).await;
    orders.produce_batch([secret(11).delay(HOUR)]).await.unwrap();
    orders.schedule("s", "@yearly", Draft::owned(String::new()).key(SECRET)).await.unwrap();
    run(&db.sql().await, &format!("SELECT respool.produce('orders', '\"12\"', '{SECRET}')")).await;
    assert!(holds_secret(&SERVER, &db));
    let consumer = granted(&db, &["consumer"]).await;
    refused(consumer.client.stream::<String>("orders").erase(SECRET).await, Code::PermissionDenied);

    let counts =
        erase(&granted(&db, &["operator"]).await.client.stream("orders")).await.remove(0).counts;
    assert!(!holds_secret(&SERVER, &db));
    let lost = Vec::from_iter(counts.groups.iter().map(|one| (&*one.group, one.unread, one.dead)));
    assert_eq!(
        (counts.erased, counts.delayed, lost),
        (6, 2, vec![("indexer", 4, 2), ("late", 6, 0)])
    );
    assert_eq!(ids(&read_all(&orders).await), [1, 3, 5, 7, 9]);
    let (status, record) =
        (group.status().await.unwrap(), group.history(1).await.unwrap().remove(0));
    assert_eq!(
        (status.unread, status.dead, record.kind, record.impact.skip),
        (2, 0, MoveKind::Erasure, 6)
    );
    assert_eq!(orders.erasures(9).await.unwrap()[0].reason.as_deref(), Some("a request"));

    orders.produce_batch([secret(2)]).await.unwrap();
    give_up_on_secrets(&group, 2).await;
    soon(group.consume(async |_| Err(Failure::give_up("no"))).until_idle()).await.unwrap();
    assert_eq!(
        (
            orders.latest(SECRET).await.unwrap().unwrap().id().get(),
            group.status().await.unwrap().dead
        ),
        (12, 1)
    );
}

#[tokio::test]
async fn it_reaches_a_dead_letter_that_has_outlived_the_log() {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let db = Db::new().await;
        let orders = texts(&db, StreamConfig::default().kind(kind).retention(AT_ONCE)).await;
        let group = indexer(&orders, GroupConfig::default()).await;
        orders.produce_batch([secret(1)]).await.unwrap();
        soon(group.consume(async |_| Err(Failure::give_up(SECRET))).until_idle()).await.unwrap();
        until_due(&db).await;
        assert_eq!(upkeep(&db).await.expired, 1);
        assert_eq!(erase(&orders).await[0].counts.groups[0].dead, 1);
        assert!(!holds_secret(&SERVER, &db));
    }
}

#[tokio::test]
async fn a_member_that_has_the_message_in_hand_does_not_store_it_again() {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let db = Db::new().await;
        let orders = texts(&db, StreamConfig::default().kind(kind)).await;
        let group = indexer(&orders, GroupConfig::default()).await;
        produce_ten(&orders).await;
        let (has_it, is_erased) = (Notify::new(), Notify::new());
        let handler = async |one: Delivery<String>| {
            if one.id().get() == 2 {
                has_it.notify_one();
                is_erased.notified().await;
            }
            if one.key() == Some(SECRET) { Err(one.into_payload().into()) } else { Ok(()) }
        };
        let operator = async {
            has_it.notified().await;
            soon(orders.erase(SECRET).await.unwrap().apply()).await.unwrap();
            is_erased.notify_one();
        };
        let (consumed, ()) = tokio::join!(soon(group.consume(handler).until_idle()), operator);
        assert_eq!(consumed.unwrap().handled, 5);
        assert!(!holds_secret(&SERVER, &db), "{kind:?}");
        group.verify(Duration::ZERO).await.unwrap();
    }
}

#[tokio::test]
async fn upkeep_finishes_one_that_was_interrupted() {
    let db = Db::new().await;
    let orders = texts(&db, StreamConfig::default()).await;
    produce_ten(&orders).await;
    let begin = format!(
        "SELECT respool.begin_erasure('orders', '{SECRET}', gen_random_uuid(), 'me', NULL)"
    );
    run(&db.sql().await, &begin).await;
    assert!(findings(&db).await.contains(&FindingKind::ErasureUnfinished));
    upkeep(&granted(&db, &["consumer"]).await).await;
    assert!(
        !holds_secret(&SERVER, &db)
            && !findings(&db).await.contains(&FindingKind::ErasureUnfinished)
    );
    assert_eq!(orders.erasures(1).await.unwrap()[0].counts.erased, 5);
}

#[tokio::test]
async fn it_reaches_the_twin_and_the_standby() {
    let pair = Pair::new().await;
    let (orders, new) =
        (pair.primary.client.stream("orders"), pair.primary.client.stream::<String>("new"));
    new.register(StreamConfig::default().shares(3)).await.unwrap();
    let group = indexer(&orders, GroupConfig::default()).await;
    produce_ten(&orders).await;
    orders.produce_batch([secret(11).delay(HOUR)]).await.unwrap();
    give_up_on_secrets(&group, 3).await;
    let picky = "CREATE FUNCTION picky(text) RETURNS text LANGUAGE plpgsql
                 AS $$ BEGIN IF $1 LIKE '% 4\"' THEN RAISE '%', $1; END IF; RETURN $1; END $$";
    run(&pair.primary.sql().await, picky).await;
    soon(orders.cutover().open("new").convert("picky").backfill()).await.unwrap();
    pair.mirror().await;
    assert!(holds_secret(&OTHER_SERVER, &pair.standby));

    let records = erase(&new).await;
    assert_eq!(
        Vec::from_iter(records.iter().map(|one| (one.counts.erased, one.awaited_standbys.len()))),
        [(5, 1); 2]
    );
    assert!(!holds_secret(&SERVER, &pair.primary));
    assert!(findings(&pair.primary).await.contains(&FindingKind::ErasureUnfinished));
    pair.mirror().await;
    assert!(!holds_secret(&OTHER_SERVER, &pair.standby));
    assert!(new.erasures(1).await.unwrap()[0].awaited_standbys.is_empty());
    refused(pair.copy.erase(SECRET).await, Code::StreamIsStandby);
}

#[tokio::test]
async fn neither_side_of_a_fork_brings_a_key_back() {
    for is_erased_on_old in [false, true] {
        let pair = Pair::new().await;
        let [old, new] =
            [&pair.primary, &pair.standby].map(|db| db.client.stream::<String>("orders"));
        decide(&pair.primary, None, exact(respool::Restart::Early)).await;
        let group = indexer(&old, GroupConfig::default()).await;
        produce_ten(&old).await;
        give_up_on_secrets(&group, 3).await;
        pair.mirror().await;
        old.produce_batch([secret(11), secret(12).delay(HOUR), Draft::owned("13".to_owned())])
            .await
            .unwrap();
        if is_erased_on_old {
            erase(&old).await;
        }
        apply(pair.unplanned().force()).await;
        if !is_erased_on_old {
            erase(&new).await;
        }

        let recovered = soon(pair.reconcile().await.recover()).await.unwrap();
        assert_eq!((recovered.appended, recovered.duplicates, recovered.delayed), (1, 0, 0));
        assert_eq!(recovered.gone, 1);
        let back = pair.reversed();
        back.mirror().await;
        apply(back.planned()).await;
        assert!(
            !holds_secret(&OTHER_SERVER, &back.primary) && !holds_secret(&SERVER, &back.standby)
        );
        assert_eq!(read_all(&old).await.len(), 6);
        let plan = group.rewind(Position::Earliest).await.unwrap();
        assert_eq!(plan.preview().impact.repeat, 3);
    }
}

#[tokio::test]
async fn what_was_waiting_at_an_erasure_goes_even_if_the_new_primary_has_fired_it_since() {
    let pair = Pair::new().await;
    let [old, new] = [&pair.primary, &pair.standby].map(|db| db.client.stream::<String>("orders"));
    decide(&pair.primary, None, exact(respool::Restart::Early)).await;
    old.produce_batch([secret(1).delay(HOUR)]).await.unwrap();
    old.schedule("yearly", "@yearly", Draft::owned(SECRET.to_owned()).key(SECRET)).await.unwrap();
    pair.mirror().await;
    erase(&old).await;
    apply(pair.unplanned().force()).await;
    pair.standby.client.schedule("yearly").run().await.unwrap();
    let_pass(&pair.standby, "2 hours").await;
    upkeep(&pair.standby).await;
    new.produce(&"back again".to_owned()).key(SECRET).await.unwrap();
    assert_eq!(read_all(&new).await.len(), 3);

    soon(pair.reconcile().await.recover()).await.unwrap();
    let back = pair.reversed();
    back.mirror().await;
    for stream in [&old, &new] {
        let left = read_all(stream).await.into_iter().map(|message| message.into_payload());
        assert!(left.eq(["back again"]));
    }
    assert!(back.primary.client.schedules().await.unwrap().is_empty());
}

#[tokio::test]
async fn it_reaches_a_twin_of_which_the_other_side_of_a_fork_has_never_heard() {
    for is_erased_on_old in [false, true] {
        let pair = Pair::new().await;
        let [old, new] =
            [&pair.primary, &pair.standby].map(|db| db.client.stream::<String>("orders"));
        decide(&pair.primary, None, exact(respool::Restart::Early)).await;
        let open_window = async |db: &Db| {
            let twin = db.client.stream::<String>("twin");
            twin.register(StreamConfig::default().shares(3)).await.unwrap();
            soon(db.client.stream::<String>("orders").cutover().open("twin").backfill())
                .await
                .unwrap();
        };
        produce_ten(&old).await;
        pair.mirror().await;
        if is_erased_on_old {
            erase(&old).await;
            apply(pair.unplanned().force()).await;
            open_window(&pair.standby).await;
        } else {
            open_window(&pair.primary).await;
            old.produce_batch([secret(11)]).await.unwrap();
            apply(pair.unplanned().force()).await;
            erase(&new).await;
        }
        soon(pair.reconcile().await.recover()).await.unwrap();
        assert!(!holds_secret(&SERVER, &pair.primary), "{is_erased_on_old}");
        assert!(!holds_secret(&OTHER_SERVER, &pair.standby), "{is_erased_on_old}");
    }
}

#[tokio::test]
async fn a_member_in_sql_can_still_fail_a_message_that_was_erased_in_its_hands() {
    let db = Db::new().await;
    let orders = texts(&db, StreamConfig::default()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce_ten(&orders).await;
    let sql = db.sql().await;
    run(&sql, "CALL respool.lease_batch('orders', 'indexer', 'one')").await;
    erase(&orders).await;
    let fail = format!(
        "SELECT respool.fail_message(id, 2, '{SECRET}', give_up => true), respool.commit_batch(id)
         FROM respool.batches"
    );
    run(&sql, &fail).await;
    assert!(group.status().await.unwrap().is_idle() && !holds_secret(&SERVER, &db));
}

#[tokio::test]
async fn an_erasure_that_the_database_loses_before_it_is_read_back_is_made_again() {
    let db = Db::new().await;
    let stream = db.client.stream("orders");
    stream.register(StreamConfig::default()).await.unwrap();
    produce_ten(&stream).await;
    let lose_the_first = "
        CREATE SEQUENCE tries;
        CREATE FUNCTION lose() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RETURN CASE WHEN nextval('public.tries') > 1 THEN NEW END;
        END $$;
        CREATE TRIGGER lose BEFORE INSERT ON respool.erasures FOR EACH ROW EXECUTE FUNCTION lose()";
    run(&db.sql().await, lose_the_first).await;
    erase(&stream).await;
    assert!(!holds_secret(&SERVER, &db));
}
