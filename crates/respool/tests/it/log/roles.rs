//! No superuser is needed, and a missing grant is named.

use respool::{Code, GroupConfig, Position, StreamConfig};
use tokio_postgres::error::SqlState;

use super::tools::{AT_ONCE, number, numbers, produce_in_sql, refusal, run, until_due};
use crate::support::{Db, consume_all, indexer, payloads, produce};

/// A new role with no rights, and the database as that role.
async fn new_role(db: &Db) -> (String, Db) {
    let role = format!("role_{}", fastrand::u64(..));
    run(&db.sql().await, &format!("CREATE ROLE {role} LOGIN")).await;
    let url = db.url.replace("user=postgres", &format!("user={role}"));
    (role, Db::at(url).await)
}

/// Produces, consumes, rewinds and expires.
async fn use_everything(db: &Db) {
    let config = StreamConfig::default().retention(AT_ONCE).undo_window(Default::default());
    let orders = db.orders(config).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce(&orders, 1..=2).await;
    produce_in_sql(&db.sql().await, 3).await;
    consume_all(&group).await;
    group.rewind(Position::Earliest).await.unwrap().apply().await.unwrap();
    assert_eq!(payloads(&consume_all(&group).await), [1, 2, 3]);
    until_due(db).await;
    let report = db.client.upkeep().await.unwrap();
    assert_eq!((report.expired, report.segments_dropped), (3, 1), "{report:?}");
    orders.delete().await.unwrap();
}

#[tokio::test]
async fn the_owner_of_one_ready_made_schema_needs_nothing_else() {
    let db = Db::new().await;
    let (role, owner) = new_role(&db).await;
    let setup = format!(
        "DROP SCHEMA public; CREATE SCHEMA respool AUTHORIZATION {role};
         DO $$ BEGIN
             EXECUTE format('REVOKE TEMPORARY ON DATABASE %I FROM PUBLIC', current_database());
         END $$"
    );
    run(&db.sql().await, &setup).await;
    use_everything(&owner).await;
}

#[tokio::test]
async fn a_grant_that_installing_needs_is_named_as_the_statement_to_run() {
    let db = Db::new().await;
    let (role, limited) = new_role(&db).await;
    let sql = db.sql().await;
    let orders = limited.client.stream::<u64>("orders");
    let error = orders.register(StreamConfig::default()).await.unwrap_err();
    assert_eq!(error.code(), Code::PermissionDenied);
    assert!(error.next_step().contains("GRANT CREATE ON DATABASE db_"), "{error}");

    run(&sql, "CREATE SCHEMA respool").await;
    let error = orders.register(StreamConfig::default()).await.unwrap_err();
    let grant = format!("GRANT USAGE, CREATE ON SCHEMA respool TO {role}");
    assert!(error.next_step().contains(&grant), "{error}");
    run(&sql, &grant).await;
    orders.register(StreamConfig::default()).await.unwrap();
}

#[tokio::test]
async fn a_role_that_does_not_own_the_schema_works_with_grants() {
    let db = Db::new().await;
    let (role, service) = new_role(&db).await;
    respool::Client::builder().migrate(&db.url).await.unwrap();
    let error = service.client.stream_names().await.unwrap_err();
    assert_eq!(error.code(), Code::PermissionDenied);
    assert!(error.cause().contains("schema respool"), "{error}");

    let grants = format!(
        "GRANT USAGE ON SCHEMA respool TO {role};
         GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA respool TO {role};
         GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA respool TO {role};
         ALTER DEFAULT PRIVILEGES IN SCHEMA respool GRANT SELECT, INSERT ON TABLES TO {role}"
    );
    run(&db.sql().await, &grants).await;
    use_everything(&service).await;
}

#[tokio::test]
async fn a_role_that_may_only_produce_can_do_nothing_else() {
    let db = Db::new().await;
    let (role, producer) = new_role(&db).await;
    let orders = db.orders(StreamConfig::default()).await;
    let (admin, sql) = (db.sql().await, producer.sql().await);
    let grants = format!(
        "GRANT USAGE ON SCHEMA respool TO {role}; GRANT SELECT ON respool.streams TO {role}"
    );
    run(&admin, &grants).await;
    let error = refusal(&sql, "SELECT respool.produce('orders', '1')").await;
    assert!(error.message().contains("table inbox"), "{error}");
    run(&admin, &format!("GRANT INSERT ON respool.inbox TO {role}")).await;
    produce_in_sql(&sql, 1).await;
    assert_eq!(numbers(&orders).await, [1]);

    // The last two run with the owner's rights.
    for call in ["read('orders')", "open_segment(NULL, NULL)", "drop_segments()"] {
        let error = refusal(&sql, &format!("SELECT respool.{call}")).await;
        assert_eq!(error.code(), &SqlState::INSUFFICIENT_PRIVILEGE, "{call}");
    }
    assert_eq!(number(&admin, "SELECT count(*) FROM respool.segments").await, 1);
}
