//! Dropping superseded messages.

use std::time::Duration;

use respool::{Delivery, Failure, GroupConfig, Position, Restart, StreamConfig};

use super::{latest, produce_keyed};
use crate::links::standby::fixture::{Pair, decide, exact, handle, sorted};
use crate::moves::fixture::{apply, counts};
use crate::support::tools::{consume_in_sql, numbers, run, upkeep};
use crate::support::{Db, consume_all, indexer, payloads, soon};

fn compacted() -> StreamConfig {
    StreamConfig::default().compact(true).undo_window(Duration::ZERO)
}

#[tokio::test]
async fn a_message_goes_once_every_group_has_passed_it_and_a_rewind_says_how_many_have() {
    let db = Db::new().await;
    let orders = db.orders(compacted()).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce_keyed(&orders, 1..=100).await;
    orders.produce(&101).await.unwrap();
    assert_eq!(upkeep(&db).await.compacted, 0);
    handle(&group, 40).await;
    assert_eq!(upkeep(&db).await.compacted, 40);
    assert_eq!(payloads(&consume_all(&group).await), Vec::from_iter(41..=101));
    assert_eq!(upkeep(&db).await.compacted, 50);
    assert_eq!(
        (orders.status().await.unwrap().messages, latest(&orders, "1").await),
        (11, Some(91))
    );

    let rewind = apply(group.rewind(Position::Earliest)).await.impact;
    assert_eq!((counts(&rewind), rewind.gone), ((11, 0, 0), 90));
    assert_eq!(payloads(&consume_all(&group).await), Vec::from_iter(91..=101));
    orders.group("new").register(GroupConfig::default()).await.unwrap();
    assert_eq!(orders.group("new").status().await.unwrap().unread, 11);
    assert_eq!(sorted(consume_in_sql(&db, "new", None).await), Vec::from_iter(91..=101));
}

#[tokio::test]
async fn an_undo_and_a_dead_letter_keep_their_messages_and_a_tombstone_stays() {
    let db = Db::new().await;
    let orders = db.orders(StreamConfig::default().compact(true)).await;
    let group = indexer(&orders, GroupConfig::default()).await;
    produce_keyed(&orders, 1..=30).await;
    let picky = async |one: Delivery<u64>| match one.payload() {
        2 => Err(Failure::give_up("no")),
        _ => Ok(()),
    };
    soon(group.consume(picky).max_messages(9)).await.unwrap();
    orders.produce_tombstone("1").await.unwrap();
    apply(group.skip(Position::Head).deliveries(respool::DeliveryChoice::Keep)).await;
    let early = upkeep(&db).await.compacted;
    assert!(early <= 9, "{early}");
    assert_eq!(apply(group.undo(None)).await.impact.recovered, 21);

    apply(group.skip(Position::Head)).await;
    run(&db.sql().await, "UPDATE respool.moves SET hold_until = now()").await;
    assert_eq!(early + upkeep(&db).await.compacted, 20);
    let left = crate::support::tools::read_all(&db.client.stream::<Option<u64>>("orders")).await;
    let expected = [2].into_iter().chain(22..=30).map(Some).chain([None]);
    assert!(left.iter().map(|one| *one.payload()).eq(expected));
}

#[tokio::test]
async fn it_waits_for_a_mirror_and_the_standby_follows() {
    let pair = Pair::with(compacted()).await;
    produce_keyed(&pair.orders, 1..=10).await;
    pair.mirror().await;
    produce_keyed(&pair.orders, 11..=20).await;
    assert_eq!(upkeep(&pair.primary).await.compacted, 0);
    pair.mirror().await;
    assert_eq!(upkeep(&pair.standby).await.compacted, 0);
    assert_eq!(upkeep(&pair.primary).await.compacted, 10);
    pair.mirror().await;
    assert_eq!(upkeep(&pair.standby).await.compacted, 10);
    assert_eq!(numbers(&pair.copy).await, Vec::from_iter(11..=20));
}

#[tokio::test]
async fn a_compacted_stream_can_be_mirrored_afresh_and_cut_over() {
    let pair = Pair::with(compacted()).await;
    produce_keyed(&pair.orders, 1..=30).await;
    assert_eq!(upkeep(&pair.primary).await.compacted, 20);
    let new = pair.primary.client.stream::<u64>("new");
    new.register(StreamConfig::default().shares(3)).await.unwrap();
    soon(pair.orders.cutover().open("new").backfill()).await.unwrap();
    pair.mirror().await;
    assert!(new.config().await.unwrap().compact);
    for stream in [&new, &pair.copy, &pair.standby.client.stream("new")] {
        assert_eq!(numbers(stream).await, Vec::from_iter(21..=30));
        assert_eq!(
            (stream.status().await.unwrap().messages, latest(stream, "3").await),
            (10, Some(23))
        );
    }
}

#[tokio::test]
async fn a_stranded_value_does_not_take_the_place_of_a_newer_one() {
    let pair = Pair::with(compacted()).await;
    decide(&pair.primary, None, exact(Restart::Early)).await;
    produce_keyed(&pair.orders, 1..=10).await;
    pair.mirror().await;
    produce_keyed(&pair.orders, [11, 12, 21, 22]).await;
    soon(pair.unplanned().force()).await.unwrap().apply().await.unwrap();
    produce_keyed(&pair.copy, [31]).await;

    let recovered = soon(pair.reconcile().await.recover()).await.unwrap();
    assert_eq!((recovered.appended, recovered.superseded, recovered.duplicates), (2, 2, 0));
    assert_eq!([latest(&pair.copy, "1").await, latest(&pair.copy, "2").await], [31, 22].map(Some));
}
