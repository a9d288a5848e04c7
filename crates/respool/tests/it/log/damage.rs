//! A damaged chunk is an error that names it, whoever reads it.

use proptest::prelude::*;
use respool::{Code, Delivery, GroupConfig, Position, Raw, Stream, StreamConfig};
use tokio_postgres::Client as Sql;

use crate::support::samples::samples;
use crate::support::tools::{AT_ONCE, number, refusal, run, until_due};
use crate::support::{Db, id, indexer, produce, soon};

const NAMED: &str = "the chunk at id 4 of stream \"orders\"";
/// How a batch for a member in SQL is read.
const PICK: &str = "SELECT respool.records(s, u._ids, u._id_shares, NULL)
    FROM respool.find_stream('orders') s, respool.upcoming(s.id, '{0}', '{4}', '{NULL}', 9) u";

/// Three chunks of three messages. The one in the middle gets the damage.
struct Scene {
    sql: Sql,
    orders: Stream<Raw>,
}

impl Scene {
    async fn new() -> Self {
        let db = Db::new().await;
        let orders = db.orders(StreamConfig::default().shares(1)).await;
        for first in [1, 4, 7] {
            produce(&orders, first..first + 3).await;
        }
        let sql = db.sql().await;
        run(&sql, "CREATE TABLE sound AS TABLE respool.segment_1").await;
        Self { orders: db.client.stream("orders"), sql }
    }

    async fn damage(&self, change: &str) {
        let restore = "DELETE FROM respool.segment_1; INSERT INTO respool.segment_1 TABLE sound";
        let update = format!("UPDATE respool.segment_1 SET {change} WHERE first_id = 4");
        run(&self.sql, &format!("{restore}; {update}")).await;
    }

    async fn read(&self) -> respool::Result<Vec<u64>> {
        let (mut reader, mut ids) = (self.orders.read(Position::Earliest).await?, Vec::new());
        while let Some(message) = soon(reader.next()).await? {
            ids.push(message.id().get());
        }
        Ok(ids)
    }

    async fn is_named_by(&self, query: &str, change: &str) {
        let error = refusal(&self.sql, query).await;
        assert!(error.message().starts_with(NAMED), "{change}: {query}: {error}");
        assert_eq!(error.detail(), Some("damaged"), "{change}");
    }
}

#[tokio::test]
async fn columns_that_disagree_stop_readers_and_members() {
    let scene = Scene::new().await;
    let group = indexer(&scene.orders, GroupConfig::default().start(id(4))).await;
    for change in [
        "offsets = '{}', body = ''",
        "offsets = '{0,1}'",
        "offsets = '{0,0,2}'",
        "offsets = '{0,2,1}'",
        "offsets = '{-1,1,2}'",
        "offsets = '{1,2,3}'",
        "offsets = '{0,NULL,2}'",
        "offsets = '{{0,1,2}}'",
        "times = '{}'",
        "times = ARRAY[time, time]",
        "times = ARRAY[time, time, time, time]",
        "times = ARRAY[time, NULL, time]",
        "times = ARRAY[time, time, 'infinity']",
        "time = '-infinity'",
        "format = 0",
        r"body = overlay(body PLACING '\xff' FROM 11)",
    ] {
        scene.damage(change).await;
        let member = group.consume(|_: Delivery<Raw>| async { Ok(()) }).until_idle();
        for error in [scene.read().await.unwrap_err(), soon(member).await.unwrap_err()] {
            assert_eq!(error.code(), Code::Damaged, "{change}: {error}");
            assert!(error.cause().starts_with(NAMED), "{change}: {error}");
        }
        scene.is_named_by("SELECT respool.read('orders')", change).await;
        scene.is_named_by(PICK, change).await;
    }
    assert_eq!(group.status().await.unwrap().shares[0].position.get(), 4);
}

#[tokio::test]
async fn a_chunk_that_its_index_hides_is_no_silent_gap() {
    let scene = Scene::new().await;
    for change in ["share = 1", "share = -1", "last_id = 0", "offsets = '{0,1,3}'"] {
        scene.damage(change).await;
        assert!(scene.read().await.unwrap_err().cause().starts_with(NAMED), "{change}");
        scene.is_named_by("SELECT respool.read('orders', 'id:4')", change).await;
        scene.is_named_by(PICK, change).await;
    }
    scene.damage("share = 1").await;
    let time: jiff::Timestamp =
        scene.sql.query_one("SELECT max(time) FROM sound", &[]).await.unwrap().get(0);
    scene.is_named_by(&format!("SELECT respool.read('orders', '{time}')"), "by time").await;

    run(&scene.sql, "DELETE FROM respool.segment_1 WHERE first_id = 4").await;
    let error = scene.read().await.unwrap_err();
    assert!(error.cause().starts_with("the chunk at id 7"), "{error}");
    run(&scene.sql, "DELETE FROM respool.segment_1 WHERE first_id = 7").await;
    assert_eq!(scene.read().await.unwrap_err().code(), Code::Damaged);
}

#[tokio::test]
async fn what_expires_between_two_fetches_is_no_damage() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1).retention(AT_ONCE)).await;
    produce(&orders, 1..=3).await;
    until_due(&db).await;
    assert_eq!(db.client.upkeep().await.unwrap().expired, 3);
    produce(&orders, 4..=6).await;
    // A reader whose cursor is at 4, and which had counted its way only as far as id 1.
    let fetch =
        "SELECT sum(first_id)::bigint FROM respool.fetch(1, '{4}', 999, NULL, NULL, 1, '{0}')";
    assert_eq!(number(&db.sql().await, fetch).await, 4);
}

/// Chunks have no checksum of their own, so a change inside a payload or a key passes.
#[tokio::test]
async fn a_changed_body_gives_every_id_or_names_the_chunk() {
    let scene = Scene::new().await;
    let mut refused = 0;
    for (at, dropped, bytes) in samples(30, (1..49, 0..3, prop::collection::vec(any::<u8>(), 0..3)))
    {
        let bytes = hex::encode(bytes);
        let change = format!(r"body = overlay(body PLACING '\x{bytes}' FROM {at} FOR {dropped})");
        scene.damage(&change).await;
        let query = "SELECT array_agg(id) FROM respool.read('orders')";
        match scene.read().await {
            Ok(ids) => assert_eq!(ids, Vec::from_iter(1..=9), "{change}"),
            Err(error) => {
                assert!(error.cause().starts_with(NAMED), "{change}: {error}");
                scene.is_named_by(query, &change).await;
                refused += 1;
            }
        }
    }
    assert!((10..30).contains(&refused), "both outcomes must occur: {refused}");
}
