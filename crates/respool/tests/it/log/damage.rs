//! A damaged chunk is an error that names it, whoever reads it.

use respool::{Code, Delivery, GroupConfig, Position, Raw, Stream, StreamConfig};
use tokio_postgres::Client as Sql;

use crate::support::samples::samples;
use crate::support::tools::{AT_ONCE, number, refusal, run, until_due};
use crate::support::{Db, id, indexer, produce, soon};

const NAMED: &str = "the chunk at id 4 of stream \"orders\"";
/// How a batch for a member in SQL is read.
const PICK: &str = "SELECT respool.records(s, u._ids, u._id_shares, NULL)
    FROM respool.find_stream('orders') s, respool.upcoming(s.id, '{0}', '{4}', '{NULL}', NULL, 9) u";

/// Three chunks of three messages. The one in the middle gets the damage.
struct Scene {
    db: Db,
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
        run(&sql, "CREATE TABLE sound AS TABLE respool.chunks").await;
        Self { orders: db.client.stream("orders"), sql, db }
    }

    async fn damage(&self, change: &str) {
        let restore = "DELETE FROM respool.chunks; INSERT INTO respool.chunks TABLE sound";
        let update = format!("UPDATE respool.chunks SET {change} WHERE first_id = 4");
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
        "time = time + interval '1 microsecond'",
        "checksum = ''",
        "body = ''",
        "body = body || body",
        "body = overlay(body PLACING '9' FROM length(body))",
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

    run(&scene.sql, "DELETE FROM respool.chunks WHERE first_id = 4").await;
    let error = scene.read().await.unwrap_err();
    assert!(error.cause().starts_with("the chunk at id 7"), "{error}");
    run(&scene.sql, "DELETE FROM respool.chunks WHERE first_id = 7").await;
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

#[tokio::test]
async fn any_change_of_a_body_is_named() {
    let scene = Scene::new().await;
    for (at, flipped) in samples(20, (0..48, 1..=255)) {
        let change = format!("body = set_byte(body, {at}, get_byte(body, {at}) # {flipped})");
        scene.damage(&change).await;
        assert!(scene.read().await.unwrap_err().cause().starts_with(NAMED), "{change}");
        scene.is_named_by("SELECT respool.read('orders')", &change).await;
        scene.is_named_by(PICK, &change).await;
    }
}

#[tokio::test]
async fn no_copy_or_rewrite_gives_a_damaged_chunk_a_new_checksum() {
    let scene = Scene::new().await;
    scene.damage("body = overlay(body PLACING '9' FROM length(body))").await;
    let is_named = |error: respool::Error| assert!(error.cause().starts_with(NAMED), "{error}");

    let orders = scene.db.client.stream::<u64>("orders");
    for first in (10..100).step_by(3) {
        produce(&orders, first..first + 3).await;
    }
    assert_eq!(scene.db.client.upkeep().await.unwrap().chunks_repacked, 31);
    is_named(scene.read().await.unwrap_err());

    let standby = Db::new().await;
    is_named(soon(scene.db.client.mirror(&standby.client).once()).await.unwrap_err());
    let replacement = scene.db.client.stream::<u64>("orders-v2");
    replacement.register(StreamConfig::default().shares(1)).await.unwrap();
    is_named(soon(orders.cutover().open("orders-v2").backfill()).await.unwrap_err());
    let trim = "SELECT respool.remove_span(respool.lock_storage(1), 1, 5)";
    scene.is_named_by(trim, "expiry within it").await;
}
