//! Producing directly: batches, shares and limits.

use std::collections::BTreeSet;

use futures_util::future::{join_all, try_join_all};
use respool::{Code, Draft, Raw, StreamConfig};

use crate::support::tools::{blobs, ids, number, numbers, read_all, refusal, run};
use crate::support::{Db, soon};

const APPENDS: &str = "SELECT max(seq) FROM respool.heads";

#[tokio::test]
async fn concurrent_calls_share_commits_and_each_learns_its_own_id() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce(&0).await.unwrap();
    let payloads = Vec::from_iter(1..=1000);
    let calls = payloads.iter().map(|n| orders.produce(n).key(n.to_string()).into_future());
    let receipts = soon(try_join_all(calls)).await.unwrap();

    let appends = number(&db.sql().await, APPENDS).await;
    assert!(appends < 50, "{appends} appends");
    let stored = numbers(&orders).await;
    assert_eq!(stored.len(), 1001);
    for (payload, receipt) in payloads.iter().zip(receipts) {
        assert_eq!(stored[receipt.first_id.unwrap().get() as usize - 1], *payload);
    }
}

#[tokio::test]
async fn an_oversized_message_fails_alone_and_the_rest_still_share_a_commit() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().max_message_bytes(2)).await;
    orders.produce(&0).await.unwrap();
    let payloads = [1, 2, 100, 3, 4, 5, 6];
    let results = soon(join_all(payloads.iter().map(|n| orders.produce(n).into_future()))).await;

    for (payload, result) in payloads.into_iter().zip(results) {
        assert_eq!(result.err().map(|e| e.code()), (payload == 100).then_some(Code::TooLarge));
    }
    assert_eq!(numbers(&orders).await, [0, 1, 2, 3, 4, 5, 6]);
    assert_eq!(number(&db.sql().await, APPENDS).await, 2);
}

#[tokio::test]
async fn a_batch_is_stored_whole_with_consecutive_ids_or_not_at_all() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().max_message_bytes(5)).await;
    let error = orders.produce_batch(&[1, 100_000, 2]).await.unwrap_err();
    assert_eq!(error.code(), Code::TooLarge);
    let nothing = orders.produce_batch(&[]).await.unwrap();
    assert_eq!((nothing.produced, nothing.first_id), (0, None));

    let batches = Vec::from_iter((0..4).map(|n| Vec::from_iter(n * 5000..(n + 1) * 5000)));
    let calls = batches.iter().map(|batch| {
        let drafts = batch.iter().map(|n| Draft::new(n).key((n % 3).to_string()));
        orders.produce_batch(drafts).into_future()
    });
    let receipts = soon(try_join_all(calls)).await.unwrap();
    let stored = numbers(&orders).await;
    assert_eq!(stored.len(), 20_000);
    for (batch, receipt) in batches.iter().zip(receipts) {
        assert!(stored[receipt.first_id.unwrap().get() as usize - 1..].starts_with(batch));
    }
}

#[tokio::test]
async fn a_key_has_the_same_share_from_rust_and_from_sql() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(251)).await;
    let sql = db.sql().await;
    let odd = ["abc", "", "é", "顧客", "🙂", "a'b\\c"].map(String::from);
    let keys = Vec::from_iter(odd.into_iter().chain((0..200).map(|n| format!("c-{n}"))));
    orders.produce_batch(keys.iter().map(|key| Draft::new(&0).key(key))).await.unwrap();
    let query = "SELECT respool.share_of(key, 251), respool.produce('orders', '0', key)
                 FROM unnest($1::text[]) key";
    let computed = sql.query(query, &[&keys]).await.unwrap();

    let shares = Vec::from_iter(read_all(&orders).await.iter().map(|m| i32::from(m.share().get())));
    let (from_rust, from_sql) = shares.split_at(keys.len());
    assert_eq!(from_rust, from_sql);
    assert_eq!(from_rust, Vec::from_iter(computed.iter().map(|row| row.get::<_, i32>(0))));
    // The hash is frozen: SHA-256 of "abc" begins with these bytes.
    assert_eq!(i64::from(from_rust[0]), 0xba78_16bf_i64 % 251);
}

#[tokio::test]
async fn batches_with_no_key_take_the_shares_in_turn() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().shares(4)).await;
    let sql = db.sql().await;
    for _ in 0..4 {
        orders.produce_batch(&[1, 2]).await.unwrap();
    }
    for _ in 0..4 {
        run(&sql, "SELECT respool.produce('orders', '1') FROM generate_series(1, 2)").await;
        run(&sql, "CALL respool.drain()").await;
    }
    for half in read_all(&orders).await.chunks(8) {
        assert!(half.chunks(2).all(|batch| batch[0].share() == batch[1].share()));
        assert_eq!(BTreeSet::from_iter(half.iter().map(|message| message.share())).len(), 4);
    }
}

#[tokio::test]
async fn rust_and_sql_draw_each_limit_at_the_same_byte() {
    let db = Db::new().await;
    let stream = blobs(&db, StreamConfig::default().max_message_bytes(100)).await;
    let sql = db.sql().await;
    // The text of each part at its limit; `{"h": ""}` takes 9 bytes.
    let limits = [("payload", 100), ("key", 1024), ("idempotency key", 1024), ("headers", 16375)];
    for (part, limit) in limits {
        for length in [limit, limit + 1] {
            let text = "é".repeat(length / 2) + &"x".repeat(length % 2);
            let (long, short) = (Raw::new(text.clone()), Raw::new("x"));
            let (draft, arguments) = match part {
                "payload" => (Draft::new(&long), format!("'{text}'")),
                "key" => (Draft::new(&short).key(&text), format!("'x', '{text}'")),
                "headers" => (
                    Draft::new(&short).header("h", &text),
                    format!(r#"'x', headers => '{{"h":"{text}"}}'"#),
                ),
                _ => (
                    Draft::new(&short).idempotency_key(&text),
                    format!("'x', idempotency_key => '{text}'"),
                ),
            };
            let from_rust = stream.produce_batch([draft]).await;
            let statement = format!("SELECT respool.produce_bytes('blobs', {arguments})");
            if length == limit {
                from_rust.unwrap();
                run(&sql, &statement).await;
                continue;
            }
            let (from_rust, from_sql) = (from_rust.unwrap_err(), refusal(&sql, &statement).await);
            assert_eq!((from_rust.code(), from_sql.detail()), (Code::TooLarge, Some("too_large")));
            assert_eq!(from_rust.cause(), from_sql.message());
            assert!(from_rust.cause().contains(part), "{from_rust}");
        }
    }
    let status = stream.status().await.unwrap();
    assert_eq!((status.messages, status.duplicates), (7, 1));
}

#[tokio::test]
async fn sql_refuses_what_is_not_a_message_with_a_code_and_a_next_step() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    for (arguments, code) in [
        ("'ordres', '1'", "unknown_stream"),
        ("NULL, '1'", "unknown_stream"),
        ("'orders', NULL", "invalid_message"),
        ("'orders', '1', headers => '[]'", "invalid_message"),
        (r#"'orders', '1', headers => '{"a": 1}'"#, "invalid_message"),
        (r#"'orders', '1', headers => '{"a": ["b"]}'"#, "invalid_message"),
    ] {
        let error = refusal(&sql, &format!("SELECT respool.produce({arguments})")).await;
        assert_eq!((error.code().code(), error.detail()), ("RS000", Some(code)), "{arguments}");
        assert!(error.hint().is_some());
    }
}

#[tokio::test]
async fn a_running_producer_follows_changed_limits_and_a_remade_stream() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let operator = Db::at(db.url.clone()).await.client.stream::<u64>("orders");
    orders.produce(&100).await.unwrap();

    operator.configure(|config| config.max_message_bytes(2)).await.unwrap();
    assert_eq!(orders.produce(&101).await.unwrap_err().code(), Code::TooLarge);
    operator.configure(|config| config.max_message_bytes(3)).await.unwrap();
    orders.produce(&102).await.unwrap();

    operator.delete().await.unwrap();
    assert_eq!(orders.produce(&103).await.unwrap_err().code(), Code::UnknownStream);
    operator.register(StreamConfig::default().shares(1)).await.unwrap();
    orders.produce(&104).key("abc").await.unwrap();
    let messages = read_all(&orders).await;
    assert_eq!((ids(&messages), messages[0].share().get()), (vec![1], 0));
}
