//! What a member in SQL has read ahead is only a copy, and an idle member writes nothing.

use respool::Position;
use tokio_postgres::NoTls;

use super::*;
use crate::support::eventually;
use crate::support::tools::{number, upkeep};

const PIECES: &str = "SELECT count(*) FROM respool.read_ahead";

#[tokio::test]
async fn nothing_is_missed_if_the_copy_goes_at_any_point() {
    let scene = Scene::new(600, patient()).await;
    let (member, sql) = (scene.member("a").await, scene.db.sql().await);
    let mut seen = numbers(&member.handle(70).await);
    while let Some(batch) = member.lease(70).await {
        assert!(number(&sql, PIECES).await > 0);
        run(&sql, "DELETE FROM respool.read_ahead").await;
        seen.extend(numbers(&member.messages(&batch).await));
        run(&member.sql, &format!("SELECT respool.commit_batch('{batch}')")).await;
    }
    assert_eq!(seen, all(1..=600));
}

#[tokio::test]
async fn a_rewind_and_an_erasure_are_not_hidden_by_it() {
    let scene = Scene::new(600, patient()).await;
    let member = scene.member("a").await;
    for _ in 0..3 {
        member.handle(100).await;
    }
    scene.group.rewind(Position::Earliest).await.unwrap().apply().await.unwrap();
    let batch = member.begin(100).await;
    scene.orders.erase("key-0").await.unwrap().apply().await.unwrap();
    let mut seen = member.messages(&batch).await;
    member.commit(&batch).await;
    seen.extend(member.rest().await);
    assert_eq!(numbers(&seen), all((1..=600).filter(|n| n % 32 != 0)));
    assert!(seen.iter().all(|got| got.repeat == (got.number <= 300)));
}

#[tokio::test]
async fn it_goes_once_its_member_has_caught_up_or_fallen_silent() {
    let scene = Scene::new(600, patient()).await;
    let (member, sql) = (scene.member("a").await, scene.db.sql().await);
    member.handle(100).await;
    upkeep(&scene.db).await;
    assert!(number(&sql, PIECES).await > 0);
    scene.expire_leases().await;
    upkeep(&scene.db).await;
    assert_eq!(number(&sql, PIECES).await, 0);

    assert_eq!(member.rest().await.len(), 500);
    assert_eq!(number(&sql, PIECES).await, 0);
}

#[tokio::test]
async fn an_idle_member_writes_nothing_and_is_woken() {
    let scene = Scene::new(50, patient()).await;
    let member = scene.member("a").await;
    member.rest().await;
    let sql = scene.db.sql().await;
    run(&sql, "UPDATE respool.upkeep_lease SET expires_at = 'infinity', steps_left = NULL").await;
    let (listener, mut connection) = tokio_postgres::connect(&scene.db.url, NoTls).await.unwrap();
    let (woken, mut wake_ups) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(_)) = std::future::poll_fn(|cx| connection.poll_message(cx)).await {
            woken.send(()).ok();
        }
    });
    run(&listener, "SET default_transaction_read_only = on").await;
    run(&listener, "SELECT respool.listen('orders')").await;
    run(&listener, &member.call(10)).await;

    run(&sql, r#"CALL respool.produce_now('orders', '[{"payload": 51}]')"#).await;
    soon(wake_ups.recv()).await.unwrap();
    assert_eq!(numbers(&member.rest().await), [51]);
}

#[tokio::test]
async fn a_call_leaves_the_rest_of_a_long_pass_of_upkeep_to_the_next() {
    let scene = Scene::new(1, patient()).await;
    let (member, sql) = (scene.member("a").await, scene.db.sql().await);
    let slow_drains = "
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.11); RETURN NULL; END';
        CREATE TRIGGER slow AFTER DELETE ON respool.inbox EXECUTE FUNCTION slow();
        SELECT respool.create_stream('other-' || n), respool.produce('other-' || n, '1') FROM generate_series(1, 3) n";
    run(&sql, slow_drains).await;
    for left in [2, 1, 0] {
        member.lease(1).await;
        assert_eq!(number(&sql, "SELECT count(*) FROM respool.inbox").await, left);
    }
    eventually(async || {
        member.lease(1).await;
        number(&sql, "SELECT count(passed_at) FROM respool.upkeep_lease").await == 1
    })
    .await;
}
