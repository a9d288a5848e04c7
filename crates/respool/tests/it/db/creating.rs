//! Creating and changing streams and groups, and producing many messages, in SQL.

use std::time::Duration;

use respool::{Client, Effects, GroupConfig, Ordering, Raw, StreamConfig, StreamKind};

use super::roles::granted;
use crate::support::tools::{column, numbers, read_all, refusal, run};
use crate::support::{Db, consume_all, payloads};

const DAY: Duration = Duration::from_secs(86_400);

#[tokio::test]
async fn the_defaults_are_those_of_rust_and_so_are_the_settings() {
    let db = Db::new().await;
    let (producer, consumer) =
        (granted(&db, &["producer"]).await, granted(&db, &["consumer"]).await);
    run(&producer.sql().await, "SELECT respool.create_stream('orders')").await;
    run(&consumer.sql().await, "SELECT respool.create_group('orders', 'indexer')").await;
    let orders = db.client.stream::<u64>("orders");
    assert_eq!(orders.config().await.unwrap(), StreamConfig::default());
    assert_eq!(orders.group("indexer").config().await.unwrap(), GroupConfig::default());

    let changes = r#"
        SELECT respool.create_stream('jobs', '{"queue": true, "shares": 3, "retention": "1w 1.5d"}');
        SELECT respool.set_stream('jobs', '{"retention_size": "2 GB", "max_message_size": "1KiB", "undo_window": 0}');
        SELECT respool.create_group('orders', 'mailer',
            '{"start": "head", "effects": "one-way", "subject": "a.>", "rate_limit": 5}');
        SELECT respool.set_group('orders', 'mailer', '{"ordering": "strict", "lease": "1m30s", "rate_limit": "none"}')"#;
    run(&db.sql().await, changes).await;
    let queue = StreamConfig::default().kind(StreamKind::Queue).shares(3).retention(DAY * 17 / 2);
    let queue =
        queue.retention_bytes(2_000_000_000).max_message_bytes(1024).undo_window(Duration::ZERO);
    assert_eq!(db.client.stream::<u64>("jobs").config().await.unwrap(), queue);
    let mailer = GroupConfig::default().effects(Effects::OneWay).subjects(["a.>"]);
    let mailer = mailer.ordering(Ordering::Strict).lease(Duration::from_secs(90));
    assert_eq!(orders.group("mailer").config().await.unwrap(), mailer);
}

#[tokio::test]
async fn a_bad_setting_is_refused_by_name() {
    let db = Db::new().await;
    let sql = db.sql().await;
    run(&sql, "SELECT respool.create_stream('orders'), respool.create_group('orders', 'indexer')")
        .await;
    let (stream, group) = ("create_stream('new'", "create_group('orders', 'new'");
    for (call, settings, code, word) in [
        (stream, r#"{"retension": "30d"}"#, "invalid_setting", "retension"),
        (stream, r#"{"retention": 30}"#, "invalid_setting", "retention"),
        (stream, r#"{"retention": "1mo"}"#, "invalid_setting", "retention"),
        (stream, r#"{"retention": "9999999999999999999d"}"#, "invalid_setting", "retention"),
        (stream, r#"{"shares": 257}"#, "invalid_setting", "shares"),
        (stream, r#"{"shares": null}"#, "invalid_setting", "shares"),
        (stream, r#"{"max_message_size": "65MiB"}"#, "invalid_setting", "max_message_size"),
        (stream, r#"{"compact": "yes"}"#, "invalid_setting", "compact"),
        (stream, r#"{"compact": true, "queue": true}"#, "invalid_setting", "compacted"),
        (stream, "[]", "invalid_setting", "object"),
        ("create_stream('a b'", "{}", "invalid_name", "stream"),
        ("create_stream(NULL", "{}", "invalid_name", "stream"),
        ("create_stream('orders'", r#"{"shares": 2}"#, "stream_mismatch", "8 shares"),
        ("set_stream('orders'", r#"{"queue": true}"#, "stream_mismatch", "log"),
        (group, r#"{"effects": "oneway"}"#, "invalid_setting", "effects"),
        (group, r#"{"effects": "one-way"}"#, "start_required", "start"),
        (group, r#"{"start": "now"}"#, "invalid_position", "now"),
        (group, r#"{"lease": "299ms"}"#, "invalid_setting", "lease"),
        (group, r#"{"subject": [1]}"#, "invalid_setting", "subject"),
        (group, r#"{"subject": "a..b"}"#, "invalid_setting", "pattern"),
        ("create_group('ordres', 'new'", "{}", "unknown_stream", "ordres"),
        ("set_group('orders', 'indexer'", r#"{"start": "head"}"#, "invalid_setting", "start"),
        ("set_group('orders', 'indexer'", r#"{"subject": "a"}"#, "invalid_setting", "subjects"),
    ] {
        let error = refusal(&sql, &format!("SELECT respool.{call}, '{settings}')")).await;
        assert!(
            error.detail() == Some(code) && error.message().contains(word),
            "{settings}: {error}"
        );
    }
    assert_eq!(db.client.stream_names().await.unwrap(), ["orders"]);
}

#[tokio::test]
async fn one_migration_installs_creates_and_produces() {
    let db = Db::empty().await;
    let (sql, install) = (db.sql().await, Client::builder().migration_sql().unwrap());
    // Flyway would take that for a placeholder.
    assert!(!install.contains("${"));
    run(&sql, &format!("BEGIN; {install} SELECT respool.create_stream('orders')")).await;
    run(&sql, "SELECT respool.produce('orders', '1')").await;
    // Another transaction ends meanwhile, so that this one is older than its own snapshots.
    run(&db.sql().await, "SELECT pg_current_xact_id()").await;
    let rest = r#"
        SELECT respool.create_group('orders', 'mailer', '{"start": "head"}');
        SELECT respool.produce('orders', '2');
        COMMIT"#;
    run(&sql, rest).await;
    let mailer = db.client.stream("orders").group("mailer");
    assert_eq!(payloads(&consume_all(&mailer).await), [2]);
    let status =
        "SELECT unnest(ARRAY[unread, dead, members]) FROM respool.group_status('orders', 'mailer')";
    assert_eq!(column(&sql, status).await, [0, 0, 0]);
}

#[tokio::test]
async fn many_messages_are_produced_in_order_or_not_at_all() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let sql = granted(&db, &["producer"]).await.sql().await;
    let produce =
        |messages: &str| format!("SELECT respool.produce_batch('orders', '[{messages}]')");
    for (bad, code) in [
        (r#"{"paylod": 1}"#, "invalid_setting"),
        ("1", "invalid_setting"),
        (r#"{"key": "a"}"#, "invalid_message"),
        (r#"{"payload": 1, "payload_base64": "MQ=="}"#, "invalid_message"),
        (r#"{"payload": 1, "headers": {"respool-x": "1"}}"#, "invalid_message"),
        (r#"{"payload": 1, "delay": "11 years"}"#, "invalid_message"),
    ] {
        let error = refusal(&sql, &produce(&format!(r#"{{"payload": 0}}, {bad}"#))).await;
        assert_eq!(error.detail(), Some(code), "{bad}: {error}");
    }
    let many = "SELECT respool.produce_batch('orders', jsonb_agg(jsonb_build_object('payload', n, 'key', n % 7) ORDER BY n))
                FROM generate_series(1, 500) n";
    run(&sql, many).await;
    assert!(numbers(&orders).await.into_iter().eq(1..=500));

    run(
        &sql,
        &produce(r#"{"payload": null, "subject": "a"}, {"payload_base64": "AP8=", "version": 2}"#),
    )
    .await;
    let raw = read_all(&db.client.stream::<Raw>("orders")).await;
    assert_eq!(
        (raw[500].payload(), respool::Message::subject(&raw[500])),
        (&Raw::new("null"), Some("a"))
    );
    assert_eq!(
        (raw[501].payload(), respool::Message::version(&raw[501])),
        (&Raw::new(vec![0, 255]), Some(2))
    );
}
