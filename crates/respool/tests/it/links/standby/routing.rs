//! A client with both URLs follows each stream's latest promotion.

use respool::{Client, Code, Position, Reader, StreamConfig, StreamRole};
use respool_embedded::Server;

use super::fixture::{Pair, apply, refused, stored};
use crate::db::roles::granted;
use crate::support::tools::run;
use crate::support::{eventually, produce, soon};

async fn next(reader: &mut Reader<u64>) -> (u64, u64) {
    let message = soon(reader.next()).await.unwrap().unwrap();
    (message.id().get(), *message)
}

#[tokio::test]
async fn a_following_reader_goes_on_from_the_fork() {
    let pair = Pair::new().await;
    pair.indexer().await;
    produce(&pair.orders, [1]).await;
    pair.mirror().await;
    produce(&pair.orders, [2]).await;
    let orders = pair.service().await.stream("orders");
    let mut reader = orders.read(Position::Earliest).follow().await.unwrap();
    assert_eq!([next(&mut reader).await, next(&mut reader).await], [(1, 1), (2, 2)]);

    apply(pair.unplanned()).await;
    produce(&pair.copy, [20]).await;
    assert_eq!(next(&mut reader).await, (2, 20));
    let back = pair.reversed();
    back.mirror().await;
    apply(back.planned()).await;
    produce(&orders, [30]).await;
    assert_eq!(next(&mut reader).await, (3, 30));
}

#[tokio::test]
async fn a_producer_keeps_away_from_an_outdated_primary_that_it_may_not_fence() {
    let pair = Pair::new().await;
    pair.indexer().await;
    pair.mirror().await;
    apply(pair.unplanned()).await;
    let (old, new) =
        (granted(&pair.primary, &["producer"]).await, granted(&pair.standby, &["producer"]).await);
    let service = Client::builder().standby(&new.url).connect(&old.url).await.unwrap();
    produce(&service.stream("orders"), [1]).await;
    assert_eq!((stored(&pair.orders).await, stored(&pair.copy).await), (vec![], vec![1]));
}

#[tokio::test]
async fn an_old_primary_that_is_becoming_a_standby_does_not_deny_its_groups() {
    let pair = Pair::new().await;
    let group = pair.indexer().await;
    pair.mirror().await;
    apply(pair.planned()).await;
    // The mirror back gets as far as dropping the group, and cannot make it anew.
    let (sql, back) = (pair.primary.sql().await, pair.reversed());
    run(&sql, "ALTER TABLE respool.groups ADD CONSTRAINT halt CHECK (id = 1)").await;
    back.try_mirror().await.unwrap_err();
    refused(group.status().await, Code::Unavailable);

    run(&sql, "ALTER TABLE respool.groups DROP CONSTRAINT halt").await;
    back.mirror().await;
    assert_eq!(group.status().await.unwrap().role, StreamRole::Standby);
    refused(back.copy.group("misspelt").status().await, Code::UnknownGroup);
}

#[tokio::test]
async fn each_stream_is_followed_by_itself() {
    let pair = Pair::new().await;
    let stays = pair.primary.client.stream("stays");
    stays.register(StreamConfig::default()).await.unwrap();
    pair.mirror().await;
    let service = pair.service().await;
    apply(pair.planned().streams(["orders"])).await;

    produce(&service.stream("orders"), [1]).await;
    produce(&service.stream("stays"), [2]).await;
    assert_eq!((stored(&pair.copy).await, stored(&stays).await), (vec![1], vec![2]));
    let has_moved = |name| service.stream::<u64>(name).lives_at_standby_url();
    assert_eq!(["orders", "stays"].map(has_moved), [true, false]);
}

#[tokio::test]
async fn a_client_that_connects_while_the_old_primary_is_down_fences_it_when_it_returns() {
    let server = Server::temporary().unwrap();
    let pair = Pair::on(&server, StreamConfig::default()).await;
    pair.indexer().await;
    pair.mirror().await;
    server.crash().unwrap();
    apply(pair.unplanned()).await;
    let orders = pair.service().await.stream("orders");
    produce(&orders, [1]).await;

    server.restart().unwrap();
    eventually(async || pair.orders.status().await.is_ok_and(|old| old.role == StreamRole::Former))
        .await;
    produce(&orders, [2]).await;
    refused(pair.orders.produce(&3).await, Code::StreamMoved);
    refused(soon(pair.orders.group("indexer").consume(async |_| Ok(()))).await, Code::StreamMoved);
    assert_eq!(stored(&pair.copy).await, [1, 2]);
}
