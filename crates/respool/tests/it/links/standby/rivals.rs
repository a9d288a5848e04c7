//! A stream never has two primaries that respool could have known of.

use respool::{Client, Code, ErrorKind, StreamConfig, StreamRole};
use respool_embedded::Server;

use super::fixture::{HOUR, Pair, Running, apply, reaches, refused, run_mirror, try_apply};
use crate::support::{eventually, produce};

async fn roles(pair: &Pair) -> [StreamRole; 2] {
    [pair.orders.status().await.unwrap().role, pair.copy.status().await.unwrap().role]
}

/// A client of the standby that knows the primary too.
async fn operator(pair: &Pair) -> Client {
    let builder = Client::builder().upkeep_every(None).standby(&pair.primary.url);
    builder.connect(&pair.standby.url).await.unwrap()
}

async fn mirrored(pair: Pair) -> Pair {
    pair.indexer().await;
    pair.mirror().await;
    pair
}

#[tokio::test]
async fn a_failover_beside_a_live_mirror_is_refused_however_slow_its_pace() {
    let pair = mirrored(Pair::new().await).await;
    produce(&pair.orders, [1]).await;
    let mirror = pair.primary.client.mirror(&pair.standby.client).every(HOUR);
    let mirror = Running::start(|stop| mirror.until(stop.cancelled_owned()).into_future());
    reaches(&pair.copy, 1).await;

    let drill = pair.unplanned().await.unwrap();
    assert!(drill.refusal().is_none());
    assert_eq!(refused(drill.apply().await, Code::PrimaryAlive).kind(), ErrorKind::Refused);
    assert_eq!(roles(&pair).await, [StreamRole::Primary, StreamRole::Standby]);
    mirror.stop().await.unwrap();
}

#[tokio::test]
#[ignore = "long"]
async fn a_primary_that_has_just_died_under_a_running_mirror_is_replaced_and_later_fenced() {
    let server = Server::temporary().unwrap();
    let pair = mirrored(Pair::on(&server, StreamConfig::default()).await).await;
    produce(&pair.orders, [1]).await;
    let mirror = run_mirror(&pair.primary, &pair.standby);
    reaches(&pair.copy, 1).await;
    server.crash().unwrap();
    assert!(apply(operator(&pair).await.failover()).await.applied);

    server.restart().unwrap();
    refused(mirror.end().await, Code::StreamMoved);
    eventually(async || pair.orders.status().await.is_ok()).await;
    assert_eq!(roles(&pair).await, [StreamRole::Former, StreamRole::Primary]);
}

#[tokio::test]
async fn a_client_that_reaches_the_primary_must_force_the_failover_and_then_fences_it() {
    let pair = mirrored(Pair::new().await).await;
    let operator = operator(&pair).await;
    refused(try_apply(operator.failover()).await, Code::PrimaryAlive);
    apply(operator.failover().force()).await;
    assert_eq!(roles(&pair).await, [StreamRole::Former, StreamRole::Primary]);
}

#[tokio::test]
async fn whatever_reaches_both_databases_fences_the_old_primary() {
    for way in ["mirror", "handover", "reversed handover", "abort", "client", "checkup"] {
        let pair = mirrored(Pair::new().await).await;
        apply(pair.unplanned()).await;
        let (old, new) = (&pair.primary.client, &pair.standby.client);
        let both = Client::builder().standby(&pair.standby.url);
        match way {
            "mirror" => drop(refused(pair.try_mirror().await, Code::StreamMoved)),
            "handover" => assert!(!apply(pair.planned()).await.applied),
            "reversed handover" => {
                drop(refused(old.planned_failover(new).await, Code::NotAStandby))
            }
            "abort" => assert!(pair.planned().abort().await.unwrap().is_empty()),
            "client" => drop(both.connect(&pair.primary.url).await.unwrap()),
            _ => drop(both.checkup(&pair.primary.url).unwrap().await.unwrap()),
        }
        assert_eq!(roles(&pair).await, [StreamRole::Former, StreamRole::Primary], "{way}");
    }
}
