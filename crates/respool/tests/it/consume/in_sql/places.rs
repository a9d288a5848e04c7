//! Moves, gaps, cut-overs and failovers.

use respool::{
    DeliveryChoice, Effects, GroupConfig, Placement, Position, Step, StreamConfig, StreamKind,
    Verdict,
};
use tokio::sync::mpsc;

use super::{Member, Scene, all, numbers, patient};
use crate::support::tools::{AT_ONCE, run, until_due};
use crate::support::{Db, id, produce, soon};

#[tokio::test]
async fn a_move_waits_for_an_open_batch_only_and_its_counts_and_flags_are_exact() {
    let config = patient().effects(Effects::OneWay).start(Position::Earliest);
    let scene = Scene::new(60, config).await;
    let member = scene.member("one").await;
    member.handle(10).await;
    // Between two batches, with an hour of its lease left.
    soon(scene.group.skip(id(21)).await.unwrap().apply()).await.unwrap();

    let batch = member.begin(10).await;
    let (steps, mut told) = mpsc::unbounded_channel();
    let plan = scene.group.rewind(id(6)).suppress_effects().await.unwrap();
    let commit = async {
        while !matches!(told.recv().await.unwrap(), Step::WaitingFor(_)) {}
        member.commit(&batch).await;
    };
    let (applied, ()) =
        tokio::join!(soon(plan.apply().on_step(move |step| drop(steps.send(step)))), commit);
    let impact = applied.unwrap().record().impact.clone();
    assert_eq!((impact.repeat, impact.recovered, impact.effects_off), (15, 10, 15));

    let again = member.rest().await;
    assert_eq!(numbers(&again), all(6..=60));
    for got in again {
        let was_handled = matches!(got.number, 1..=10 | 21..=30);
        assert_eq!((got.repeat, got.effects), (was_handled, !was_handled), "{got:?}");
    }
    let observed = scene.group.observe().await.unwrap();
    assert_eq!((observed.verdict, observed.latest_move.unwrap().repeated), (Verdict::Resumed, 15));
}

#[tokio::test]
async fn delivery_rows_that_a_rewind_keeps_stand_in_for_their_messages() {
    let scene = Scene::new(40, patient()).await;
    let member = scene.member("one").await;
    let batch = member.begin(40).await;
    member.fail(&batch, 2, "'later'").await;
    member.fail(&batch, 3, "'never', true").await;
    member.commit(&batch).await;

    let plan =
        scene.group.rewind(Position::Earliest).deliveries(DeliveryChoice::Keep).await.unwrap();
    assert_eq!(plan.apply().await.unwrap().record().impact.repeat, 37);
    assert_eq!(numbers(&member.rest().await), all((1..=40).filter(|n| ![2, 3, 34].contains(n))));
    assert_eq!(scene.counts().await, [0, 1, 1, 1]);
    scene.wake().await;
    let rest = member.rest().await;
    assert_eq!((numbers(&rest), rest[0].attempt, rest[0].repeat), (vec![2, 34], 2, false));
}

#[tokio::test]
async fn what_retention_takes_from_it_is_recorded_as_a_gap() {
    let stream = StreamConfig::default().retention(AT_ONCE).allow_drop_past_committed(true);
    let scene = Scene::with(stream, 20, patient()).await;
    let admin = scene.db.sql().await;
    run(&admin, "INSERT INTO respool.upkeep_lease VALUES (true, 0, 'infinity')").await;
    let member = scene.member("one").await;
    let batch = member.begin(5).await;
    until_due(&scene.db).await;
    assert_eq!(scene.db.client.upkeep().await.unwrap().expired, 20);
    assert_eq!(numbers(&member.messages(&batch).await), all(1..=5));
    member.commit(&batch).await;

    produce(&scene.orders, [21]).await;
    assert_eq!(numbers(&member.rest().await), [21]);
    assert_eq!(scene.group.status().await.unwrap().lost, 15);
}

#[tokio::test]
async fn a_cut_over_passes_what_was_handled_and_makes_a_placeholder_a_dead_letter() {
    let scene = Scene::with(StreamConfig::default().shares(3), 0, patient()).await;
    let new = scene.db.client.stream::<u64>("new");
    new.register(StreamConfig::default().shares(5)).await.unwrap();
    let picky = "CREATE FUNCTION picky(jsonb) RETURNS jsonb RETURN nullif($1, '70')";
    run(&scene.db.sql().await, picky).await;
    scene.orders.cutover().open("new").convert("picky").await.unwrap();
    produce(&scene.orders, 1..=80).await;

    // With two members and only one at work, the old shares stand far apart.
    let (busy, idle) = (scene.member("busy").await, scene.member("idle").await);
    let mut seen = busy.handle(5).await;
    seen.extend(idle.handle(1).await);
    seen.extend(busy.handle(25).await);
    let plan = scene.orders.cutover().move_group("indexer", Placement::Exact).await.unwrap();
    soon(plan.apply()).await.unwrap();
    busy.refused(&busy.call(1), "group_moved").await;

    seen.extend(Member::of(&scene.db, "new", "next").await.rest().await);
    seen.sort_by_key(|got| got.number);
    assert_eq!(numbers(&seen), all((1..=80).filter(|&n| n != 70)));
    assert_eq!(new.group("indexer").status().await.unwrap().dead, 1);
}

#[tokio::test]
async fn it_gets_nothing_on_a_standby_and_goes_on_there_after_a_planned_failover() {
    let (scene, standby) = (Scene::new(20, patient()).await, Db::new().await);
    let old = scene.member("one").await;
    old.handle(8).await;
    soon(scene.db.client.mirror(&standby.client).once()).await.unwrap();
    let new = Member::of(&standby, "orders", "one").await;
    assert_eq!(new.lease(9).await, None);

    let plan = standby.client.planned_failover(&scene.db.client).await.unwrap();
    soon(plan.apply()).await.unwrap();
    old.refused(&old.call(1), "stream_moved").await;
    assert_eq!(numbers(&new.rest().await), all(9..=20));
}

#[tokio::test]
async fn it_empties_a_queue() {
    let scene =
        Scene::with(StreamConfig::default().kind(StreamKind::Queue), 50, GroupConfig::default())
            .await;
    assert_eq!(numbers(&scene.member("one").await.rest().await), all(1..=50));
    assert_eq!(scene.orders.status().await.unwrap().messages, 0);
}
