//! A message comes back as it was produced, or is refused with the reason.

use std::collections::BTreeMap;

use respool::{
    Code, DeadFilter, Delivery, Draft, Failure, GroupConfig, Position, Raw, StreamConfig,
};
use serde_json::json;

use crate::support::tools::{blobs, noise, read_all, refusal, run};
use crate::support::{Db, indexer, soon};

const EXACT: &str = r#"{"id": 9007199254740993, "sum": 0.123456789012345678901234567890}"#;

#[tokio::test]
async fn every_part_of_a_message_comes_back_whichever_way_it_went_in_and_out() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default()).await;
    let mut sql = db.sql().await;
    let payload = Raw::new(Vec::from_iter(0..=255));
    let (key, name, value) = ("k'\\é", "a \"name\"", "line\nbreak 🙂 \u{1}");
    let draft = |once| Draft::new(&payload).key(key).idempotency_key(once).header(name, value);

    stream.produce_batch([draft("1")]).await.unwrap();
    let mut transaction = sql.transaction().await.unwrap();
    stream.produce_batch([draft("2")]).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();
    let produce = "SELECT respool.produce_bytes('blobs', $1, $2, $3, '3')";
    sql.query(produce, &[&&payload[..], &key, &json!({ name: value })]).await.unwrap();

    let messages = read_all(&stream).await;
    let rows = sql.query("SELECT * FROM respool.read('blobs')", &[]).await.unwrap();
    assert_eq!((messages.len(), rows.len()), (3, 3));
    for ((message, row), once) in messages.iter().zip(rows).zip(["1", "2", "3"]) {
        assert_eq!(message.payload(), &payload);
        assert_eq!((message.key(), message.idempotency_key()), (Some(key), Some(once)));
        assert_eq!(message.headers(), BTreeMap::from([(name.into(), value.into())]));

        assert_eq!(row.get::<_, &[u8]>("payload_bytes"), &payload[..]);
        assert_eq!(row.get::<_, Option<serde_json::Value>>("payload"), None);
        assert_eq!((row.get("key"), row.get("idempotency_key")), (key, once));
        assert_eq!(row.get::<_, serde_json::Value>("headers"), json!({ name: value }));
        assert_eq!(row.get::<_, jiff::Timestamp>("time"), message.time());
        assert_eq!(row.get::<_, i32>("share"), i32::from(message.share().get()));
    }
}

#[tokio::test]
async fn an_empty_key_or_payload_is_not_a_missing_one() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default()).await;
    let (sql, empty) = (db.sql().await, Raw::default());
    stream.produce_batch([Draft::new(&empty), Draft::new(&empty).key("")]).await.unwrap();
    run(
        &sql,
        "SELECT respool.produce_bytes('blobs', '', key) FROM unnest('{NULL,\"\"}'::text[]) key",
    )
    .await;

    let messages = read_all(&stream).await;
    let keys = [None, Some(""), None, Some("")];
    assert_eq!(Vec::from_iter(messages.iter().map(|message| message.key())), keys);
    assert!(messages.iter().all(|message| message.is_empty() && message.headers().is_empty()));
    let rows = sql.query("SELECT key FROM respool.read('blobs')", &[]).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<_, Option<&str>>(0))), keys);
}

#[tokio::test]
async fn long_numbers_and_an_escaped_nul_in_a_payload_are_kept_exactly() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default()).await;
    let sql = db.sql().await;
    stream.produce(&Raw::new(EXACT)).await.unwrap();
    run(&sql, &format!("SELECT respool.produce('blobs', '{EXACT}')")).await;
    db.client.stream::<u64>("blobs").produce(&((1 << 53) + 1)).await.unwrap();
    db.client.stream::<&str>("blobs").produce(&"a\0b").await.unwrap();

    let expected = [EXACT, EXACT, "9007199254740993", r#""a\u0000b""#];
    let messages = read_all(&stream).await;
    assert_eq!(Vec::from_iter(messages.iter().map(|m| str::from_utf8(m).unwrap())), expected);
    let rows = sql.query("SELECT payload::text FROM respool.read('blobs')", &[]).await.unwrap();
    assert_eq!(Vec::from_iter(rows.iter().map(|row| row.get::<_, &str>(0))), expected);
}

#[tokio::test]
async fn a_nul_in_a_key_or_a_header_is_refused_by_name() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    for (draft, part) in [
        (Draft::new(&1).key("a\0"), "the key"),
        (Draft::new(&1).idempotency_key("\0"), "the idempotency key"),
        (Draft::new(&1).header("\0", "b"), "the name of a header"),
        (Draft::new(&1).header("a", "\0"), "the value of a header"),
    ] {
        let error = orders.produce_batch([Draft::new(&0), draft]).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidMessage);
        assert!(error.cause().starts_with(part) && error.cause().contains("NUL"), "{error}");
    }
    assert_eq!(orders.status().await.unwrap().messages, 0);
}

#[tokio::test]
async fn respool_s_own_headers_cannot_be_forged() {
    let db = Db::new().await;
    let (orders, sql) = (db.orders(StreamConfig::default()).await, db.sql().await);
    let error = orders.produce(&1).header("respool-unconverted", "x").await.unwrap_err();
    assert_eq!(error.code(), Code::InvalidMessage);
    let produce =
        |headers| format!("SELECT respool.produce('orders', '1', headers => '{headers}')");
    let error = refusal(&sql, &produce(r#"{"a": "b", "respool-next": "x"}"#)).await;
    assert_eq!(error.detail(), Some("invalid_message"));

    run(&sql, &produce(r#"{"via": "respool-relay"}"#)).await;
    run(&sql, "CALL respool.drain()").await;
    let copy = "SELECT respool.produce_bytes('orders', payload_bytes, key, headers)
                FROM respool.read('orders')";
    run(&sql, copy).await;
    let via =
        Vec::from_iter(read_all(&orders).await.iter().filter_map(|order| order.header("via")));
    assert_eq!(via, ["respool-relay"; 2]);
}

#[tokio::test]
async fn a_failure_is_recorded_with_a_nul_in_its_error_and_its_payload() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default()).await;
    let group = indexer(&stream, GroupConfig::default()).await;
    let payload = Raw::new(&b"\0\xff"[..]);
    stream.produce(&payload).await.unwrap();
    let handler = |_: Delivery<Raw>| async { Err(Failure::give_up("before\0after")) };
    soon(group.consume(handler).until_idle()).await.unwrap();

    let letters = group.dead_letters(DeadFilter::default()).page(None).await.unwrap();
    assert_eq!(letters[0].message.payload(), &payload);
    let error = &letters[0].attempts[0].error;
    assert!(error.starts_with("before") && error.ends_with("after"), "{error}");
    let query = "SELECT payload_bytes, error FROM respool.dead_letters";
    let row = db.sql().await.query_one(query, &[]).await.unwrap();
    assert_eq!((row.get(0), row.get(1)), (&payload[..], error.as_str()));
}

#[tokio::test]
async fn the_largest_messages_come_back_whole_and_in_order_among_small_ones() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default()).await;
    let mut sql = db.sql().await;
    let lengths = [10, 8 << 20, 10, 300 << 10, 10, 10];
    let payloads = Vec::from_iter((0..).zip(lengths).map(|(seed, length)| noise(seed, length)));
    let drafts = || (0..).zip(&payloads).map(|(n, raw)| Draft::new(raw).key((n % 4).to_string()));
    stream.produce_batch(drafts()).await.unwrap();
    let mut transaction = sql.transaction().await.unwrap();
    stream.produce_batch(drafts()).within(&mut transaction).await.unwrap();
    transaction.commit().await.unwrap();

    let expected = || payloads.iter().chain(&payloads).map(|raw| &raw[..]);
    assert!(read_all(&stream).await.iter().map(|message| &message[..]).eq(expected()));
    let rows = sql.query("SELECT payload_bytes FROM respool.read('blobs')", &[]).await.unwrap();
    assert!(rows.iter().map(|row| row.get::<_, &[u8]>(0)).eq(expected()));
}

#[tokio::test]
async fn a_payload_of_another_type_is_an_error_that_a_reader_can_pass() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    db.client.stream("orders").produce_batch(&[json!("one"), json!(2)]).await.unwrap();
    let mut reader = orders.read(Position::Earliest).await.unwrap();
    let error = reader.next().await.unwrap_err();
    assert_eq!(error.code(), Code::Undecodable);
    assert!(error.cause().contains("message 1"), "{error}");
    assert_eq!(reader.next().await.unwrap().unwrap().into_payload(), 2);
}
