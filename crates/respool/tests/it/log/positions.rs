//! The `start` of `respool.read` means what the same text means to the library.

use proptest::prelude::*;
use respool::{Position, StreamConfig};
use tokio_postgres::Client as Sql;

use crate::support::samples::samples;
use crate::support::tools::run;
use crate::support::{Db, produce, soon};

/// `None` if the text is refused, which has to be with a cause and a next step.
async fn first_id(sql: &Sql, start: &str) -> Option<i64> {
    let query = "SELECT coalesce(min(id), 0) FROM respool.read('orders', $1, 1)";
    let error = match soon(sql.query_one(query, &[&start])).await {
        Ok(row) => return Some(row.get(0)),
        Err(error) => error,
    };
    let refusal = error.as_db_error().unwrap();
    assert_eq!(refusal.detail(), Some("invalid_position"), "{start}: {refusal}");
    assert!(refusal.message().len() < 400 && refusal.hint().is_some(), "{start}: {refusal}");
    None
}

#[tokio::test]
async fn any_start_is_read_or_refused_and_a_doubtful_one_is_refused() {
    let db = Db::new().await;
    produce(&db.orders(StreamConfig::default().shares(1)).await, 1..=3).await;
    let sql = db.sql().await;
    let starts = prop_oneof![
        "(id|back|forward|as-of): ?-?[0-9]{0,21}",
        "([0-9]{1,12} ?(s|m|h|d|w|y|ago|x) ?){1,3} ago",
        "[0-9]{4}-[01][0-9]-[0-3][0-9][T ][0-2][0-9]:[0-6]0[:.0-9]{0,4} ?(Z|[-+][:0-9]{1,6}|A/b)?",
        "\\PC{0,12}",
    ];
    for start in samples(100, starts) {
        assert!(first_id(&sql, &start).await.is_none_or(|id| id <= 3), "{start}");
    }
    for start in [" id:1\n", "back:9223372036854775807", "1h 30m ago", "52w ago"] {
        assert_eq!(first_id(&sql, start).await, Some(1), "{start}");
    }
    for start in [
        "2026-10-25 02:30 Europe/Paris",
        "2026-03-29 02:30 Europe/Paris",
        "2026-03-03 09:14 Europe/Paris5",
        "2 months ago",
        &"1s ".repeat(100_000),
    ] {
        assert!(start.parse::<Position>().is_err());
        assert_eq!(first_id(&sql, start).await, None, "{start}");
    }
}

#[tokio::test]
async fn a_time_is_the_same_instant_in_rust_and_sql_whatever_the_session_prefers() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let sql = db.sql().await;
    run(&sql, "SET TimeZone = 'Pacific/Auckland'; SET DateStyle = 'SQL, DMY'").await;
    let times = "2026-(03|10)-(08|2[59])[T ]0[1-3]:[03]0(:59(\\.[0-9]{1,6})?)?\
        (Z| UTC| ?[-+]0[0-9](:30)?| Europe/Paris| America/New_York| Etc/GMT\\+5)";
    for text in samples(150, times) {
        let row = sql.query_one("SELECT respool.parse_time($1)", &[&text]).await;
        let in_sql = row.ok().and_then(|row| row.get::<_, Option<_>>(0)).map(Position::AtTime);
        assert_eq!(in_sql, text.parse().ok(), "{text}");
    }
}
