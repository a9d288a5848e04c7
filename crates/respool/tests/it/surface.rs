//! What programs written against a release rely on, apart from behaviour.

use std::collections::BTreeSet;
use std::time::Duration;

use respool::{
    Client, DeadFilter, Effects, GroupConfig, Plan, Position, Reader, Reconciliation, StreamConfig,
};
use serde_json::json;

use crate::support::Db;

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
