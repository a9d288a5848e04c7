//! What programs written against a release rely on, apart from behaviour.

use std::collections::BTreeSet;
use std::error::Error;
use std::time::Duration;

use futures_util::TryStreamExt;
use respool::{
    Client, Code, DeadFilter, Draft, Effects, GroupConfig, Message, Plan, Policy, PolicyEntry,
    Position, Reader, Reconciliation, Restart, StreamConfig,
};
use serde_json::json;

use crate::links::standby::fixture::{Pair, decide};
use crate::support::{Db, consume_all, indexer};

/// It only has to compile: a web framework's handlers can await nothing else.
#[expect(dead_code)]
fn futures_are_send(client: &Client, plan: Plan, both: &Reconciliation, reader: &mut Reader<u64>) {
    fn send(_: impl IntoFuture<IntoFuture: Send>) {}
    let orders = client.stream::<u64>("orders");
    let (group, cutover) = (orders.group("indexer"), orders.cutover());
    send(Client::connect(""));
    send(Client::builder().migrate(""));
    send(client.load_plan(""));
    send(client.upkeep());
    send(client.set_policies([]));
    send(client.failover().abort());
    send(orders.register(StreamConfig::default()));
    send(orders.configure(|config| config));
    send(orders.delete());
    send(group.register(GroupConfig::default()));
    send(group.configure(|config| config));
    send(group.verify(Duration::ZERO));
    send(group.observe());
    send(async { group.dead_letters(DeadFilter::default()).redrive().await?.apply().await });
    send(cutover.reopen());
    send(cutover.retire().check());
    send(reader.next());
    send(plan.export_skipped(|_| Ok::<_, respool::Error>(())));
    send(both.overtaken_keys());
}

#[test]
fn settings_are_read_from_a_file_with_defaults_for_the_rest() {
    let group = json!({ "start": "head", "effects": "one-way" });
    let expected = GroupConfig::default().start(Position::Head).effects(Effects::OneWay);
    assert_eq!(serde_json::from_value::<GroupConfig>(group).unwrap(), expected);
    let stream = serde_json::from_value::<StreamConfig>(json!({ "shares": 2 }));
    assert_eq!(stream.unwrap(), StreamConfig::default().shares(2));
}

#[tokio::test]
async fn the_database_marks_as_public_exactly_the_sql_that_the_manual_names() {
    let db = Db::new().await;
    db.orders(StreamConfig::default()).await;
    let marked = "SELECT (pg_identify_object_as_address(classoid, objoid, 0)).object_names[2]
                  FROM pg_description WHERE description LIKE 'Public. %'";
    let rows = db.sql().await.query(marked, &[]).await.unwrap();
    let marked = BTreeSet::from_iter(rows.iter().map(|row| row.get::<_, &str>(0)));

    let pages = [
        include_str!("../../../../docs/sql.md"),
        include_str!("../../../../docs/sql-consumers.md"),
        include_str!("../../../../docs/grants.md"),
    ];
    let mentions = pages.iter().flat_map(|page| page.split("respool.").skip(1));
    let names = mentions.filter_map(|rest| rest.split(|c| !matches!(c, 'a'..='z' | '_')).next());
    assert_eq!(marked, names.filter(|name| !name.is_empty()).collect());
}

#[test]
fn an_unknown_setting_is_an_error_that_names_it() {
    let error = serde_json::from_value::<StreamConfig>(json!({ "retention": "30d" })).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `retention`"), "{error}");
    let error = serde_json::from_value::<GroupConfig>(json!({ "effect": "one-way" })).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `effect`"), "{error}");
    // Read leniently, this would set the policy of the whole stream.
    let policy = Policy::new(Restart::Newest, "the search team");
    let entry = json!({ "stream": "orders", "grop": "indexer", "policy": policy });
    let error = serde_json::from_value::<PolicyEntry>(entry).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `grop`"), "{error}");
    let mut policy = json!(policy);
    policy["margin"] = json!("1h");
    let error = serde_json::from_value::<Policy>(policy).unwrap_err();
    assert!(error.to_string().starts_with("unknown field `margin`"), "{error}");
}

#[tokio::test]
async fn a_field_that_a_later_version_has_stored_in_a_policy_is_left_out() {
    let pair = Pair::new().await;
    pair.indexer().await;
    decide(&pair.primary, None, Policy::new(Restart::Newest, "the search team")).await;
    let client = &pair.primary.client;
    let (policies, config) =
        (client.policies().await.unwrap(), client.export_config().await.unwrap());
    let later = r#"UPDATE respool.policies SET policy = policy || '{"later": 1}'"#;
    pair.primary.sql().await.batch_execute(later).await.unwrap();

    assert_eq!(client.policies().await.unwrap(), policies);
    assert_eq!(client.export_config().await.unwrap(), config);
    client.checkup().await.unwrap();
    pair.mirror().await;
    assert_eq!(pair.unplanned().await.unwrap().preview().streams[0].policy, policies[0].policy);
}

#[tokio::test]
async fn a_setting_that_a_later_version_has_stored_is_left_out() {
    let db = Db::new().await;
    let group = indexer(&db.orders(StreamConfig::default()).await, GroupConfig::default()).await;
    let later = r#"UPDATE respool.groups SET settings = settings || '{"later": 1}'"#;
    db.sql().await.batch_execute(later).await.unwrap();
    assert_eq!(
        group.register(GroupConfig::default()).await.unwrap().config,
        GroupConfig::default()
    );
    assert_eq!(group.configure(|config| config.max_attempts(3)).await.unwrap().max_attempts, 3);
    assert_eq!(consume_all(&group).await.len(), 0);
}

#[tokio::test]
async fn a_reader_is_a_stream_and_a_draft_can_own_its_payload() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    orders.produce_batch((1..=3).map(|n| Draft::owned(n * 10).key(n.to_string()))).await.unwrap();
    let reader = orders.read(Position::Earliest).await.unwrap();
    let payloads: Vec<_> = reader.map_ok(Message::into_payload).try_collect().await.unwrap();
    assert_eq!(payloads, [10, 20, 30]);
}

#[tokio::test]
async fn an_error_has_the_drivers_as_its_source_and_a_sqlstate_unless_the_connection_is_lost() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default()).await;
    let conflict = "CREATE FUNCTION conflict() RETURNS trigger LANGUAGE plpgsql
                    AS 'BEGIN RAISE serialization_failure USING DETAIL = ''a payload''; END';
                    CREATE TRIGGER conflict BEFORE INSERT ON respool.inbox EXECUTE FUNCTION conflict()";
    let mut sql = db.sql().await;
    sql.batch_execute(conflict).await.unwrap();
    let mut transaction = sql.transaction().await.unwrap();
    let error = orders.produce(&1).within(&mut transaction).await.unwrap_err();
    assert_eq!(error.sqlstate(), Some("40001"));
    assert!(error.source().unwrap().is::<tokio_postgres::Error>());
    assert!(!format!("{error} {error:?}").contains("a payload"));

    let mut sql = db.sql().await;
    let mut transaction = sql.transaction().await.unwrap();
    transaction.batch_execute("SELECT pg_terminate_backend(pg_backend_pid())").await.unwrap_err();
    let error = orders.produce(&1).within(&mut transaction).await.unwrap_err();
    assert_eq!((error.code(), error.sqlstate()), (Code::Unavailable, None));
    assert!(error.source().is_some());
}

#[test]
fn the_front_page_names_everything_that_is_exported() {
    let (page, exports) = include_str!("../../src/lib.rs").split_once("pub use base::").unwrap();
    let exports = exports.lines();
    let names = exports.filter(|line| !line.starts_with("///"));
    let names = names.flat_map(|line| line.split(|c: char| !c.is_alphanumeric()));
    for name in names.filter(|name| name.starts_with(char::is_uppercase)) {
        assert!(page.contains(&format!("[`{name}`]")), "{name} is missing");
    }
}
