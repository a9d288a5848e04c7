//! Logical replication of all tables, as a blue/green upgrade uses it.

use std::time::Duration;

use respool::{GroupConfig, StreamConfig};
use respool_embedded::Server;

use crate::links::standby::fixture::{apply, numbers, one_way, sorted, stored};
use crate::support::files::restore;
use crate::support::tools::{number, produce_in_sql, run};
use crate::support::{Db, SERVER, connect, consume_all, eventually, indexer, payloads, produce};

#[tokio::test]
async fn a_subscription_goes_on_through_new_streams_and_expiry_and_can_take_over() {
    let server = Server::builder().setting("wal_level", "logical").start().unwrap();
    let blue = Db::at(server.url()).await;
    let (orders, at_blue) = (blue.orders(StreamConfig::default()).await, blue.sql().await);
    let mailer = indexer(&orders, one_way()).await;
    produce(&orders, 1..=3).await;
    run(&at_blue, "CREATE TABLE app (n int PRIMARY KEY); CREATE PUBLICATION every FOR ALL TABLES")
        .await;

    let schema = server.command("pg_dump").args(["--schema-only", "--no-publications"]).output();
    let green = restore(&SERVER, &schema.unwrap().stdout);
    let at_green = connect(&green).await;
    run(
        &at_green,
        &format!("CREATE SUBSCRIPTION every CONNECTION '{}' PUBLICATION every", blue.url),
    )
    .await;
    let copying = "SELECT count(*) FROM pg_subscription_rel WHERE srsubstate <> 'r'";
    eventually(async || number(&at_green, copying).await == 0).await;

    let clicks = blue.client.stream("clicks");
    clicks.register(StreamConfig::default().retention(Duration::from_millis(1))).await.unwrap();
    produce(&clicks, 1..=10).await;
    eventually(async || blue.client.upkeep().await.unwrap().erased > 0).await;
    consume_all(&mailer).await;
    produce(&orders, 4..=5).await;
    produce_in_sql(&at_blue, 6).await;
    run(&at_blue, "INSERT INTO app VALUES (1)").await;
    eventually(async || number(&at_green, "SELECT count(*) FROM app").await == 1).await;
    run(&at_green, "DROP SUBSCRIPTION every").await;

    let green = Db::at(green).await;
    assert!(apply(green.client.replica_failover().lossless()).await.applied);
    let (orders, third) = (green.client.stream("orders"), green.client.stream("third"));
    produce_in_sql(&at_green, 7).await;
    assert_eq!(stored(&orders).await, numbers(1..=7));
    let seen = consume_all(&orders.group("indexer")).await;
    assert_eq!(sorted(payloads(&seen)), numbers(4..=7));
    assert!(seen.iter().all(|delivery| delivery.effects_allowed()));
    third.register(StreamConfig::default()).await.unwrap();
    let group = indexer(&third, GroupConfig::default()).await;
    produce(&third, [1]).await;
    assert_eq!(payloads(&consume_all(&group).await), [1]);
}
