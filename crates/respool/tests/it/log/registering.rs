//! Registering, naming and deleting streams.

use std::time::Duration;

use futures_util::future::try_join_all;
use respool::{Code, GroupConfig, Position, StreamConfig, StreamKind};

use crate::support::tools::{number, numbers, produce_in_sql, run, stored_messages};
use crate::support::warnings::Warnings;
use crate::support::{Db, indexer, produce, soon};

const HOUR: Duration = Duration::from_secs(3600);

#[tokio::test]
async fn of_many_who_register_a_stream_at_once_one_creates_it() {
    let db = Db::new().await;
    let orders = db.client.stream::<u64>("orders");
    let config = StreamConfig::default().shares(3).retention(HOUR).retention_bytes(1 << 60);
    let all = soon(try_join_all((0..8).map(|_| orders.register(config.clone())))).await.unwrap();
    assert_eq!(all.iter().filter(|registered| registered.created).count(), 1);
    assert!(all.iter().all(|one| one.config == config && one.differing.is_empty()));
    assert_eq!(db.client.stream_names().await.unwrap(), ["orders"]);
}

#[tokio::test]
async fn another_share_count_or_kind_is_an_error() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let default = StreamConfig::default;
    for config in [default().shares(4), default().kind(StreamKind::Queue)] {
        let error = orders.register(config.clone()).await.unwrap_err();
        assert_eq!(error.code(), Code::StreamMismatch);
        assert!(error.cause().contains("is a log of 8 shares"), "{error}");
        assert_eq!(orders.configure(|_| config).await.unwrap_err().code(), Code::StreamMismatch);
    }
    assert_eq!(orders.config().await.unwrap(), default());
}

#[tokio::test]
async fn an_operators_setting_wins_over_the_registered_one_with_a_warning() {
    let db = Db::new().await;
    let in_code = StreamConfig::default().retention(HOUR);
    let orders = db.orders(in_code.clone()).await;
    orders.configure(|config| config.retention(None)).await.unwrap();

    let warnings = Warnings::collect();
    let registered = orders.register(in_code).await.unwrap();
    assert_eq!((registered.created, registered.config.retention), (false, None));
    assert_eq!(registered.differing, ["retention_ms"]);
    assert!(warnings.text().contains("retention_ms"), "{}", warnings.text());
}

#[tokio::test]
async fn a_bad_name_or_setting_creates_nothing() {
    let db = Db::new().await;
    let default = StreamConfig::default;
    for name in ["", "two words", "-flag", "nul\0", &"é".repeat(65)] {
        let error = db.client.stream::<u64>(name).register(default()).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidName, "{name}");
    }
    for config in [
        default().shares(0),
        default().shares(257),
        default().retention(Duration::ZERO),
        default().retention(Duration::MAX),
        default().retention_bytes(0),
        default().max_message_bytes(usize::MAX),
    ] {
        let error = db.client.stream::<u64>("orders").register(config).await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidSetting);
    }
    assert!(db.client.stream_names().await.unwrap().is_empty());
}

#[tokio::test]
async fn an_unknown_name_gets_the_nearest_match_and_creates_nothing() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let mut sql = db.sql().await;
    let misspelt = db.client.stream::<u64>("ordres");
    for error in [
        misspelt.produce(&1).await.unwrap_err(),
        misspelt.produce(&1).within(&mut sql.transaction().await.unwrap()).await.unwrap_err(),
        misspelt.read(Position::Earliest).await.unwrap_err(),
        misspelt.status().await.unwrap_err(),
        misspelt.delete().await.unwrap_err(),
        misspelt.group("indexer").register(GroupConfig::default()).await.unwrap_err(),
    ] {
        assert_eq!(error.code(), Code::UnknownStream);
        assert!(error.next_step().starts_with("Did you mean \"orders\"?"), "{error}");
    }
    let error = db.client.stream::<u64>("xyz").status().await.unwrap_err();
    assert!(!error.next_step().contains("Did you mean"), "{error}");
    assert_eq!(db.client.stream_names().await.unwrap(), ["orders"]);
}

#[tokio::test]
async fn a_deleted_stream_leaves_nothing_for_its_namesake() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=10).await;
    orders.produce(&11).idempotency_key("a").await.unwrap();
    let (sql, late) = (db.sql().await, db.sql().await);
    run(&late, "BEGIN").await;
    produce_in_sql(&late, 12).await;

    soon(orders.delete()).await.unwrap();
    assert_eq!(stored_messages(&sql).await, 0);
    orders.register(StreamConfig::default()).await.unwrap();
    run(&late, "COMMIT").await;
    orders.produce(&13).idempotency_key("a").await.unwrap();
    assert_eq!(numbers(&orders).await, [13]);
    assert!(orders.group_names().await.unwrap().is_empty());
    db.client.upkeep().await.unwrap();
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.inbox").await, 0);
}
