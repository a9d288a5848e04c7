//! One name is one stream, wherever it has moved and whichever database is down.

use respool::{
    Client, Code, FindingKind, GroupConfig, PolicyEntry, Position, Restart, Severity, StreamConfig,
    StreamRole,
};
use respool_embedded::Server;

use super::fixture::{
    AT_ONCE, Pair, apply, policy, reaches, refused, run_mirror, stored, until_idle,
};
use crate::db::roles::granted;
use crate::support::tools::refusal;
use crate::support::{Db, consume_all, eventually, produce};

/// `orders` has moved to the standby with messages 1 to 3, and `stays` has not.
async fn spread(pair: Pair) -> Pair {
    pair.primary.client.stream::<u64>("stays").register(StreamConfig::default()).await.unwrap();
    pair.orders.group("indexer").register(GroupConfig::default()).await.unwrap();
    produce(&pair.orders, 1..=3).await;
    pair.primary.client.mirror(&pair.standby.client).streams(["orders"]).once().await.unwrap();
    apply(pair.planned()).await;
    pair
}

async fn register(client: &Client, name: &str) -> respool::Result<bool> {
    Ok(client.stream::<u64>(name).register(StreamConfig::default()).await?.created)
}

#[tokio::test]
async fn a_service_with_the_old_url_is_told_where_a_deleted_copy_went() {
    let pair = spread(Pair::new().await).await;
    pair.orders.delete().await.unwrap();
    let there = pair.standby.client.database();
    let producer = granted(&pair.primary, &["producer"]).await;
    for db in [&pair.primary, &producer] {
        let error = refused(register(&db.client, "orders").await, Code::StreamMoved);
        assert!(error.cause().contains(&there), "{error}");
        refused(db.client.stream("orders").produce(&4).await, Code::StreamMoved);
        let error = refusal(&db.sql().await, "SELECT respool.produce('orders', '4')").await;
        assert_eq!(error.detail(), Some("stream_moved"));
    }
    refused(pair.orders.group("indexer").consume(async |_| Ok(())).await, Code::StreamMoved);
    assert!(!register(&pair.service().await, "orders").await.unwrap());

    assert_eq!(pair.orders.moved_to().await.unwrap(), Some(there));
    assert!(pair.orders.forget().await.unwrap());
    assert!(register(&pair.primary.client, "orders").await.unwrap());
}

#[tokio::test]
async fn a_deleted_copy_is_brought_back_while_its_old_mirror_waits() {
    let pair = spread(Pair::new().await).await;
    let forth = run_mirror(&pair.primary, &pair.standby);
    reaches(&pair.standby.client.stream("stays"), 0).await;
    pair.orders.delete().await.unwrap();
    assert_eq!(pair.mirror().await, 0);

    let back = pair.reversed();
    assert_eq!(back.mirror().await, 3);
    apply(back.planned().streams(["orders"])).await;
    produce(&back.copy, [4]).await;
    reaches(&back.orders, 4).await;
    forth.stop().await.unwrap();
    assert_eq!(stored(&back.copy).await, [1, 2, 3, 4]);
}

#[tokio::test]
async fn a_deleted_standby_names_its_primary_until_a_mirror_makes_it_afresh() {
    let pair = Pair::new().await;
    produce(&pair.orders, [1]).await;
    pair.mirror().await;
    pair.copy.delete().await.unwrap();
    let error = refused(register(&pair.standby.client, "orders").await, Code::StreamMoved);
    assert!(error.cause().contains(&pair.primary.client.database()), "{error}");

    let mirror = run_mirror(&pair.primary, &pair.standby);
    reaches(&pair.copy, 1).await;
    pair.copy.delete().await.unwrap();
    reaches(&pair.copy, 1).await;
    mirror.stop().await.unwrap();
}

#[tokio::test]
async fn an_outdated_primary_does_not_take_a_name_back() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let third = Db::new().await;
    pair.standby.client.mirror(&third.client).once().await.unwrap();
    apply(third.client.planned_failover(&pair.standby.client)).await;
    pair.copy.delete().await.unwrap();

    refused(pair.try_mirror().await, Code::StreamMoved);
    assert_eq!(pair.orders.status().await.unwrap().role, StreamRole::Former);
}

#[tokio::test]
async fn both_urls_make_no_twin_of_a_stream_whose_primary_is_in_neither() {
    let pair = spread(Pair::new().await).await;
    let empty = Db::new().await;
    let service = Client::builder().standby(&empty.url).connect(&pair.primary.url).await.unwrap();
    refused(register(&service, "orders").await, Code::CopiesConflict);
    pair.orders.delete().await.unwrap();
    refused(register(&service, "orders").await, Code::StreamMoved);
    assert!(empty.client.stream_names().await.unwrap().is_empty());
}

#[tokio::test]
#[ignore = "long"]
async fn a_name_that_may_live_in_a_database_that_is_down_is_unavailable() {
    let server = Server::temporary().unwrap();
    let pair = spread(Pair::on(&server, StreamConfig::default()).await).await;
    let early = pair.service().await;
    server.crash().unwrap();
    let late = pair.service().await;
    for (service, severity) in [(&early, Severity::Critical), (&late, Severity::Warning)] {
        refused(register(service, "stays").await, Code::Unavailable);
        refused(register(service, "new").await, Code::Unavailable);
        refused(service.stream("stays").produce(&1).await, Code::Unavailable);
        assert!(!register(service, "orders").await.unwrap());
        let findings = service.checkup().await.unwrap().findings;
        let down = findings.iter().find(|found| found.kind == FindingKind::DatabaseDown);
        assert_eq!(down.unwrap().severity, severity);
    }
    refused(early.stream_names().await, Code::Unavailable);
    assert_eq!(pair.standby.client.stream_names().await.unwrap(), ["orders"]);

    server.restart().unwrap();
    eventually(async || register(&late, "stays").await.is_ok_and(|created| !created)).await;
    assert!(register(&late, "new").await.unwrap());
    assert!(!late.stream::<u64>("new").lives_at_standby_url());
}

#[tokio::test]
async fn a_name_that_is_used_anew_in_the_other_database_is_followed() {
    let pair = spread(Pair::new().await).await;
    let orders = pair.service().await.stream::<u64>("orders");
    pair.orders.delete().await.unwrap();
    pair.copy.delete().await.unwrap();
    pair.orders.forget().await.unwrap();
    register(&pair.primary.client, "orders").await.unwrap();
    eventually(async || !orders.lives_at_standby_url()).await;
}

#[tokio::test]
async fn lists_plans_policies_checkups_and_upkeep_take_each_stream_where_it_lives() {
    let pair = spread(Pair::new().await).await;
    let (service, names) = (pair.service().await, ["orders", "stays"]);
    assert_eq!(service.stream_names().await.unwrap(), names);

    let entry = |stream, group| PolicyEntry::new(stream, group, policy(Restart::Early));
    let half_wrong = [entry("stays", None), entry("orders", Some("nobody"))];
    refused(service.set_policies(half_wrong).await, Code::UnknownGroup);
    assert!(service.policies().await.unwrap().is_empty());
    service.set_policies(names.map(|name| entry(name, None))).await.unwrap();
    let decided = async |client: &Client| -> Vec<_> {
        client.policies().await.unwrap().into_iter().map(|entry| entry.stream).collect()
    };
    assert_eq!(decided(&service).await, names);
    assert_eq!(decided(&pair.primary.client).await, ["stays"]);

    let streams = service.checkup().await.unwrap().streams;
    let shown = Vec::from_iter(streams.iter().map(|vitals| (&*vitals.stream, vitals.role)));
    assert_eq!(shown, names.map(|name| (name, StreamRole::Primary)));

    for name in names {
        let stream = service.stream::<u64>(name);
        let group = stream.group("indexer");
        group.register(GroupConfig::default()).await.unwrap();
        produce(&stream, [9]).await;
        let count = consume_all(&group).await.len();
        let saved = group.rewind(Position::Earliest).await.unwrap().save();
        service.load_plan(&saved).await.unwrap().apply().await.unwrap();
        assert_eq!(consume_all(&group).await.len(), count);
        until_idle(&group).await;
        group.delete().await.unwrap();
        stream.configure(|config| config.retention(AT_ONCE)).await.unwrap();
    }
    let mut expired = 0;
    eventually(async || {
        expired += service.upkeep().await.unwrap().expired;
        expired == 5
    })
    .await;
}
