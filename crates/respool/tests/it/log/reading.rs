//! Reading without a group, in Rust and in SQL.

use jiff::ToSpan;
use respool::{Client, Code, Draft, Position, Read, StreamConfig};
use tokio_postgres::Client as Sql;

use crate::support::tools::{
    blobs, ids, next_number, noise, produce_in_sql, read_all, refusal, rest, run,
};
use crate::support::{Db, id, produce, soon};

async fn ids_in_rust(read: Read<u64>) -> Vec<u64> {
    ids(&rest(soon(read).await.unwrap()).await)
}

async fn ids_in_sql(sql: &Sql, arguments: &str) -> Vec<u64> {
    let rows = soon(sql.query(&format!("SELECT id FROM respool.read({arguments})"), &[])).await;
    rows.unwrap().iter().map(|row| row.get::<_, i64>(0).unsigned_abs()).collect()
}

#[tokio::test]
async fn rust_and_sql_begin_at_the_same_message_for_every_position() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    assert!(read_all(&orders).await.is_empty() && ids_in_sql(&sql, "'orders'").await.is_empty());
    produce(&orders, 1..=20).await;
    produce(&orders, 21..=40).await;
    for n in 41..=50 {
        produce_in_sql(&sql, n).await;
    }
    let messages = read_all(&orders).await;
    let time_of = |id: usize| messages[id - 1].time();

    let paris = time_of(45).in_tz("Europe/Paris").unwrap();
    for (position, first) in [
        ("earliest".to_owned(), 1),
        ("head".into(), 51),
        ("id:1".into(), 1),
        ("id:33".into(), 33),
        ("id:51".into(), 51),
        ("back:0".into(), 51),
        ("back:15".into(), 36),
        ("back:500".into(), 1),
        ("1h 30m ago".into(), 1),
        ("0s ago".into(), 51),
        ("2001-02-03T04:05:06+01:00".into(), 1),
        ("2999-01-01 00:00Z".into(), 51),
        (time_of(30).to_string(), 21),
        ((time_of(30) + 1.microsecond()).to_string(), 41),
        (format!("{} Europe/Paris", paris.datetime()), 45),
    ] {
        let expected = Vec::from_iter(first..=50);
        let read = orders.read(position.parse().unwrap());
        assert_eq!(ids_in_rust(read).await, expected, "{position}");
        let arguments = format!("'orders', '{position}'");
        assert_eq!(ids_in_sql(&sql, &arguments).await, expected, "{position}");
    }
}

#[tokio::test]
async fn a_position_that_names_no_message_is_refused() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    produce(&orders, 1..=5).await;
    let time = jiff::Timestamp::UNIX_EPOCH;
    for position in [id(0), id(7), id(u64::MAX), Position::Forward(1), Position::AsOf(time)] {
        let error = orders.read(position).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidPosition, "{position}: {error}");
    }
    for position in [
        "'id:0'",
        "'id:7'",
        "'5'",
        "'forward:1'",
        "'2026-03-03 09:14'",
        "'2026-13-03 09:14Z'",
        "'2026-03-03 09:14 Europe/Nowhere'",
        "'3 moons ago'",
        "NULL",
    ] {
        let error = refusal(&sql, &format!("SELECT respool.read('orders', {position})")).await;
        assert_eq!(error.detail(), Some("invalid_position"), "{position}: {error}");
    }
}

#[tokio::test]
async fn a_read_ends_just_before_until_or_at_the_head_as_it_stood() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    produce(&orders, 1..=3).await;
    produce(&orders, 4..=6).await;
    let time = Position::AtTime(read_all(&orders).await[3].time());
    for (until, end) in [
        (id(5), 5),
        (id(1), 2),
        (id(99), 7),
        (time, 4),
        (Position::Back(1), 6),
        (Position::Head, 7),
    ] {
        assert_eq!(ids_in_rust(orders.read(id(2)).until(until)).await, Vec::from_iter(2..end));
    }

    let reader = orders.read(id(5)).await.unwrap();
    produce(&orders, 7..=9).await;
    assert_eq!(ids(&rest(reader).await), [5, 6]);
}

#[tokio::test]
async fn a_follower_gets_new_messages_with_or_without_listen_and_ends_at_until() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    for (listen, end) in [(true, 3), (false, 5)] {
        let builder = Client::builder().upkeep_every(None).listen(listen);
        let stream = builder.connect(&db.url).await.unwrap().stream("orders");
        let mut reader = stream.read(Position::Head).follow().until(id(end)).await.unwrap();
        // The reader alone keeps what it needs of its client.
        drop(stream);
        orders.produce(&1).await.unwrap();
        assert_eq!(next_number(&mut reader).await, 1);
        produce_in_sql(&sql, 2).await;
        assert_eq!(next_number(&mut reader).await, 2);
        assert!(rest(reader).await.is_empty());
    }
}

#[tokio::test]
async fn a_follower_is_told_when_its_stream_is_deleted() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&1).await.unwrap();
    let mut reader = orders.read(Position::Earliest).follow().await.unwrap();
    assert_eq!(next_number(&mut reader).await, 1);
    orders.delete().await.unwrap();
    orders.register(StreamConfig::default()).await.unwrap();
    assert_eq!(soon(reader.next()).await.unwrap_err().code(), Code::UnknownStream);
}

#[tokio::test]
async fn interleaved_shares_merge_by_id_across_pages() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default().shares(64)).await;
    let sql = db.sql().await;
    let mut rng = fastrand::Rng::with_seed(1);
    let payloads = Vec::from_iter((0..3000).map(|seed| noise(seed, rng.usize(..8000))));
    for batch in payloads.chunks(1300) {
        let drafts = batch.iter().map(|raw| Draft::new(raw).key(rng.u8(..).to_string()));
        stream.produce_batch(drafts).await.unwrap();
    }

    for first in [1, 1200, 1301, 2999] {
        let messages = rest(stream.read(id(first)).await.unwrap()).await;
        assert_eq!(ids(&messages), Vec::from_iter(first..=3000));
        assert!(messages.iter().map(|m| m.payload()).eq(&payloads[first as usize - 1..]));
        for max in [0, 1, 700] {
            let expected = Vec::from_iter((first..=3000).take(max));
            assert_eq!(ids_in_sql(&sql, &format!("'blobs', 'id:{first}', {max}")).await, expected);
        }
    }
    assert_eq!(ids_in_sql(&sql, "'blobs'").await, Vec::from_iter(1..=3000));
}

#[tokio::test]
async fn what_lies_before_a_damaged_chunk_can_still_be_read() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(1)).await;
    let sql = db.sql().await;
    produce(&orders, 1..=3).await;
    produce(&orders, 4..=6).await;
    run(&sql, "UPDATE respool.chunks SET body = '' WHERE first_id = 4").await;

    let mut reader = orders.read(Position::Earliest).await.unwrap();
    for n in 1..=3 {
        assert_eq!(next_number(&mut reader).await, n);
    }
    assert_eq!(soon(reader.next()).await.unwrap_err().code(), Code::Damaged);
}
