//! Prepared statements, on each transport.

use super::fixture::Fixture;
use crate::db::pool::Access;
use crate::db::schema::Schema;
use crate::db::{Store, column};

const COUNT: &str = "SELECT count(*) FROM pg_prepared_statements";

async fn ask<T: for<'a> tokio_postgres::types::FromSql<'a>>(store: &Store, sql: &str) -> T {
    column(store.query(sql, &[], Access::Reads).await.unwrap().first(), 0).unwrap()
}

#[tokio::test]
async fn a_repeated_statement_is_prepared_with_and_without_tls() {
    let fixture = Fixture::with_tls().await;
    for mode in ["disable", "prefer", "require"] {
        let endpoint = fixture.endpoint(&format!("sslmode={mode}"), &[]);
        let store = Store::new(endpoint, Schema::default(), 1).unwrap();
        let mut counts = Vec::new();
        for _ in 0..5 {
            counts.push(ask::<i64>(&store, COUNT).await);
        }
        assert_eq!(counts, [0, 0, 0, 1, 1], "{mode}");
    }
}

#[tokio::test]
async fn a_statement_that_is_gone_or_has_another_result_runs_once_all_the_same() {
    let fixture = Fixture::without_tls().await;
    let store = Store::new(fixture.endpoint("", &[]), Schema::default(), 1).unwrap();
    let set_up =
        "CREATE TEMPORARY SEQUENCE runs; CREATE TEMPORARY VIEW next AS SELECT nextval('runs')";
    store.pool.run_script(set_up).await.unwrap();
    let widen = "CREATE OR REPLACE TEMPORARY VIEW next AS SELECT nextval('runs'), 1 AS more";
    let mut runs = Vec::new();
    for change in ["", "DEALLOCATE ALL", widen] {
        store.pool.run_script(change).await.unwrap();
        for _ in 0..5 {
            runs.push(ask::<i64>(&store, "SELECT * FROM next").await);
        }
    }
    assert_eq!(runs, Vec::from_iter(1..=15));
    assert_eq!(ask::<i64>(&store, COUNT).await, 1);
}
