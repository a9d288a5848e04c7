//! Where each verb and each kind of position puts a group.

use jiff::tz::Offset;
use respool::{Code, Draft, GroupConfig, MessageId, Position, Share, StreamConfig, StreamKind};

use super::fixture::*;
use crate::support::{consume_all, id, payloads, produce};

#[tokio::test]
async fn a_rewind_previews_its_span_and_exactly_that_arrives_again() {
    let scene = Scene::caught_up(100).await;
    let before = scene.positions().await;

    let plan = scene.group.rewind(id(41)).await.unwrap();
    let (impact, text) = (plan.preview().impact.clone(), plan.to_string());
    assert_eq!((counts(&impact), span(&impact)), ((60, 0, 0), Some((41, 100))));
    assert!(text.contains("41 to 100") && text.contains(&scene.db.client.database()), "{text}");
    assert_eq!((scene.positions().await, scene.history().await.len()), (before, 0));

    plan.apply().await.unwrap();
    let again = consume_all(&scene.group).await;
    assert_eq!(those(&again, |d| d.is_repeat()), all(41..=100));
    assert_eq!(again.len(), 60);
    assert_eq!(
        (impact.first_time, impact.last_time),
        (Some(again[0].time()), Some(again[59].time()))
    );
    for share in impact.shares {
        assert_eq!(share.repeat, again.iter().filter(|d| d.share() == share.share).count() as u64);
    }
}

#[tokio::test]
async fn a_misspelt_group_gets_the_nearest_name_and_is_not_created() {
    let scene = Scene::new(1).await;
    let error = scene.orders.group("indexr").rewind(Position::Earliest).await.unwrap_err();
    assert_eq!(error.code(), Code::UnknownGroup);
    assert!(error.next_step().contains("\"indexer\""), "{error}");
    assert_eq!(scene.orders.group_names().await.unwrap(), ["indexer"]);
}

#[tokio::test]
async fn a_rewind_leaves_a_share_that_has_not_reached_the_time() {
    let scene = Scene::new(50).await;
    let time = scene.now().await;
    produce(&scene.orders, 51..=100).await;
    let lagging = consume_all(&scene.group).await[0].share();
    apply(scene.group.rewind(Position::Earliest).shares([lagging])).await;

    let rewind = || scene.group.rewind(Position::AtTime(time));
    assert!(notes(rewind()).await.contains(&format!("none forward: {lagging}.")));
    let impact = apply(rewind()).await.impact;
    assert_eq!(impact.skip, 0);
    for share in &impact.shares {
        assert_eq!(
            share.to.get(),
            if share.share == lagging { 1 } else { 51.min(share.from.get()) }
        );
    }
    assert_eq!(scene.rest().await[0], 1);
}

#[tokio::test]
async fn a_skip_moves_no_share_back_and_a_move_goes_either_way() {
    let scene = Scene::new(100).await;
    scene.handle(50).await;
    assert_eq!(counts(&preview(scene.group.skip(id(11))).await), (0, 0, 0));
    assert_eq!(counts(&preview(scene.group.rewind(id(71))).await), (0, 0, 0));
    assert_eq!(counts(&preview(scene.group.move_to(id(11))).await), (40, 0, 0));
    assert_eq!(counts(&apply(scene.group.move_to(id(71))).await.impact), (0, 20, 0));
    assert_eq!(scene.rest().await, all(71..=100));
}

#[tokio::test]
async fn a_future_time_rewinds_nothing_and_skips_to_the_head() {
    let scene = Scene::new(100).await;
    scene.handle(30).await;
    let future = scene.now().await + HOUR;

    for position in [Position::AtTime(future), Position::AsOf(future)] {
        let plan = scene.group.rewind(position).await.unwrap();
        assert!(!plan.preview().changes_anything);
        assert!(plan.to_string().contains("is in the future"), "{plan}");
        scene.handle(5).await;
        assert_eq!(counts(&plan.apply().await.unwrap().record().impact), (0, 0, 0));
    }
    let future = Position::AtTime(future);
    for propose in [scene.group.skip(future), scene.group.move_to(future)] {
        let impact = preview(propose).await;
        assert_eq!(counts(&impact), (0, 60, 0));
        assert!(impact.shares.iter().all(|share| share.to.get() == 101));
    }
}

#[tokio::test]
async fn busy_idle_and_never_written_shares_all_have_a_row() {
    let scene = Scene::new(0).await;
    assert_eq!(apply(scene.group.rewind(Position::Earliest)).await.impact.shares.len(), 8);

    let keys = ["idle", "busy", "busy", "busy"];
    scene.orders.produce_batch(keys.map(|key| Draft::new(&0).key(key))).await.unwrap();
    let handled = consume_all(&scene.group).await;
    let (idle, busy) = (handled[0].share(), handled[1].share());
    assert_ne!(idle, busy);

    let shares = preview(scene.group.rewind(id(2))).await.shares;
    let rows: Vec<_> = shares.iter().map(|row| (row.share, row.repeat)).collect();
    let expected = (0..8).map(Share::new).map(|share| (share, if share == busy { 3 } else { 0 }));
    assert_eq!(rows, Vec::from_iter(expected));
}

#[tokio::test]
async fn a_time_before_the_first_message_is_no_error_if_nothing_has_expired() {
    let scene = Scene::caught_up(20).await;
    apply(scene.group.rewind("1999-01-01T00:00Z".parse().unwrap())).await;
    assert_eq!(scene.rest().await, all(1..=20));
}

#[tokio::test]
async fn a_shared_timestamp_starts_at_its_first_message_however_it_is_written() {
    let scene = Scene::new(10).await;
    produce(&scene.orders, 11..=13).await;
    produce(&scene.orders, 14..=20).await;
    let handled = consume_all(&scene.group).await;
    let time = handled[12].time();
    assert_eq!(handled[10].time(), time);

    let expected = preview(scene.group.rewind(id(11))).await;
    let printed = scene.group.rewind(id(13)).await.unwrap().to_string();
    let pasted = printed.split("times").nth(1).unwrap().split_whitespace().next().unwrap();
    let india = time.display_with_offset(Offset::from_seconds(19_800).unwrap()).to_string();
    for text in [&time.to_string(), &india, pasted] {
        assert_eq!(preview(scene.group.rewind(text.parse().unwrap())).await, expected, "{text}");
    }
}

#[tokio::test]
async fn back_and_forward_count_the_groups_own_messages() {
    let scene = Scene::new(100).await;
    let handled = scene.handle(50).await;

    let back = preview(scene.group.rewind(Position::Back(7))).await;
    assert_eq!((counts(&back), span(&back)), ((7, 0, 0), Some((44, 50))));
    let forward = preview(scene.group.skip(Position::Forward(7))).await;
    assert_eq!((counts(&forward), span(&forward)), ((0, 7, 0), Some((51, 57))));
    assert_eq!(preview(scene.group.move_to(Position::Back(u64::MAX))).await.repeat, 50);
    assert_eq!(preview(scene.group.move_to(Position::Forward(u64::MAX))).await.skip, 50);
    assert!(!scene.group.move_to(Position::Back(0)).await.unwrap().preview().changes_anything);

    let share = handled[0].share();
    let own: Vec<_> = handled.into_iter().filter(|d| d.share() == share).collect();
    apply(scene.group.rewind(Position::Back(2)).shares([share])).await;
    assert_eq!(payloads(&scene.handle(2).await), payloads(&own[own.len() - 2..]));
}

#[tokio::test]
async fn each_share_can_be_given_an_id_of_its_own() {
    let scene = Scene::caught_up(100).await;
    let mut expected = scene.positions().await;
    (expected[2], expected[5]) = (10, 101);
    let given = [(2, 10), (5, 101)].map(|(share, id)| (Share::new(share), MessageId::new(id)));
    apply(scene.group.move_shares(given)).await;
    assert_eq!(scene.positions().await, expected);
}

#[tokio::test]
async fn a_share_or_an_id_that_the_stream_lacks_is_refused() {
    let scene = Scene::caught_up(10).await;
    let at = |share, id| (Share::new(share), MessageId::new(id));
    for (propose, cause) in [
        (scene.group.move_shares([at(8, 1)]), "no share 8"),
        (scene.group.move_shares([at(1, 1), at(1, 2)]), "share 1 is given twice"),
        (scene.group.move_shares([at(1, 0)]), "the id 0"),
        (scene.group.move_shares([at(1, 12)]), "the id 12"),
        (scene.group.rewind(id(1)).shares([Share::new(8)]), "no share 8"),
        (scene.group.skip(id(12)), "no id 12"),
        (scene.group.rewind(id(0)), "no id 0"),
    ] {
        let error = propose.await.unwrap_err();
        assert_eq!(error.code(), Code::InvalidPosition);
        assert!(error.cause().contains(cause), "{error}");
    }
}

#[tokio::test]
async fn a_queue_only_skips_and_says_that_this_discards() {
    let queue = StreamConfig::default().kind(StreamKind::Queue);
    let scene = Scene::with(30, queue, GroupConfig::default()).await;
    scene.handle(10).await;

    assert!(notes(scene.group.skip(id(21))).await.contains("10 messages are discarded"));
    let record = apply(scene.group.skip(id(21))).await;
    assert_eq!((record.impact.skip, record.undo_until), (10, None));
    for propose in [scene.group.rewind(id(11)), scene.group.move_to(id(25)), scene.group.undo(None)]
    {
        assert_eq!(propose.await.unwrap_err().code(), Code::QueueCannotRewind);
    }
    assert_eq!(scene.expire().await, 21);
    assert_eq!(scene.rest().await, all(21..=30));
}
