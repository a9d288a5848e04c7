//! No superuser is needed, and a missing grant is named.

use respool::{Client, Code, GroupConfig, Position, StreamConfig};

use crate::support::tools::{AT_ONCE, number, produce_in_sql, run, until_due};
use crate::support::{Db, consume_all, indexer, payloads, produce};

/// A new role with no rights, and its URL.
pub(super) async fn new_login(db: &Db) -> (String, String) {
    let role = format!("role_{}", fastrand::u64(..));
    run(&db.sql().await, &format!("CREATE ROLE {role} LOGIN")).await;
    let url = db.url.replace("user=postgres", &format!("user={role}"));
    (role, url)
}

/// The same, with the database as that role.
async fn new_role(db: &Db) -> (String, Db) {
    let (role, url) = new_login(db).await;
    (role, Db::at(url).await)
}

/// The database as a new role with these grants.
pub(crate) async fn granted(db: &Db, kinds: &[&str]) -> Db {
    let ((role, url), sql) = (new_login(db).await, db.sql().await);
    for kind in kinds {
        run(&sql, &format!("SELECT respool.grant('{kind}', '{role}')")).await;
    }
    Db::at(url).await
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
    assert_eq!((report.expired, report.erased), (3, 3), "{report:?}");
    orders.delete().await.unwrap();
}

#[tokio::test]
async fn the_owner_of_one_ready_made_schema_needs_nothing_else() {
    let db = Db::empty().await;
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
    let db = Db::empty().await;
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
async fn an_owner_with_no_other_rights_makes_an_operator_that_outlasts_a_migration() {
    let db = Db::empty().await;
    let ((owner, as_owner), (role, operator)) = (new_role(&db).await, new_role(&db).await);
    let admin = db.sql().await;
    let hardened = format!(
        "CREATE SCHEMA respool AUTHORIZATION {owner};
         ALTER DEFAULT PRIVILEGES FOR ROLE {owner} REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC"
    );
    run(&admin, &hardened).await;
    Client::builder().migrate(&as_owner.url).await.unwrap();
    let error = operator.client.stream_names().await.unwrap_err();
    assert_eq!(error.code(), Code::PermissionDenied);
    assert!(error.next_step().contains("respool.grant("), "{error}");
    run(&as_owner.sql().await, &format!("SELECT respool.grant('operator', '{role}')")).await;

    // As if a later version added these, and a superuser installed it.
    let lacking = format!(
        "DROP FUNCTION respool.append_step, respool.drain_step; DROP VIEW respool.dead_letters;
         REVOKE ALL ON respool.leases FROM {role}"
    );
    run(&admin, &lacking).await;
    Client::builder().migrate(&db.url).await.unwrap();
    use_everything(&operator).await;
    run(&operator.sql().await, "TABLE respool.dead_letters").await;
    let owners = "SELECT count(DISTINCT proowner) FROM pg_proc \
                  WHERE pronamespace = 'respool'::regnamespace";
    assert_eq!(number(&admin, owners).await, 1);
}
