//! A mirrored stream is cut over, and a failover in mid-window keeps the window.

use std::time::Duration;

use respool::{
    Code, GroupConfig, Placement, PolicyEntry, Position, Restart, Share, Stream, StreamConfig,
    StreamRole, WindowState,
};

use super::fixture::{
    Pair, apply, decide, exact, handle, numbers, one_way, reaches, refused, run_mirror, sorted,
    stored, those,
};
use crate::support::{Db, consume_all, eventually, payloads, produce};

const NEW: &str = "orders-v2";

fn new_in(db: &Db) -> Stream<u64> {
    db.client.stream(NEW)
}

/// 100 messages in 4 shares, an empty stream of 16, and groups that restart where they were copied.
async fn scene() -> Pair {
    let pair = Pair::with(StreamConfig::default().shares(4)).await;
    new_in(&pair.primary).register(StreamConfig::default().shares(16)).await.unwrap();
    decide(&pair.primary, None, exact(Restart::Early)).await;
    produce(&pair.orders, 1..=50).await;
    produce(&pair.orders, 51..=100).await;
    pair
}

async fn cross(old: &Stream<u64>, group: &str) {
    old.cutover().move_group(group, Placement::Exact).await.unwrap().apply().await.unwrap();
}

async fn arrivals(stream: &Stream<u64>, group: &str) -> Vec<u64> {
    sorted(payloads(&consume_all(&stream.group(group)).await))
}

/// Copies one stream of a window and not the other, as a mirror that dies in between does.
async fn mirror_all_but(pair: &Pair, left_out: &str) {
    let sql = pair.primary.sql().await;
    let set_role =
        "UPDATE respool.roles SET role = $2 WHERE stream_id = (respool.find_stream($1)).id";
    sql.execute(set_role, &[&left_out, &"standby"]).await.unwrap();
    pair.mirror().await;
    sql.execute(set_role, &[&left_out, &"primary"]).await.unwrap();
}

/// Opens the window, and mirrors until the standby has it.
async fn open_mirrored(pair: &Pair) {
    pair.orders.cutover().open(NEW).backfill().await.unwrap();
    pair.mirror().await;
    pair.mirror().await;
}

#[tokio::test]
async fn a_failover_does_not_bring_back_what_was_skipped_before_a_cut_over() {
    let pair = Pair::with(StreamConfig::default().shares(4)).await;
    // Each new share takes messages of every old one.
    new_in(&pair.primary).register(StreamConfig::default().shares(3)).await.unwrap();
    produce(&pair.orders, 1..=100).await;
    let mailer = pair.group("mailer", one_way(), exact(Restart::Early)).await;
    open_mirrored(&pair).await;
    let skip = mailer.skip(Position::Head).shares([Share::new(0)]).await.unwrap();
    let skipped = skip.apply().await.unwrap().record().impact.skip;
    assert!(skipped > 0);
    cross(&pair.orders, "mailer").await;
    pair.mirror().await;

    let report = apply(pair.unplanned()).await;
    assert_eq!(report.groups.iter().map(|group| group.plan.impact.recovered).sum::<u64>(), 0);
    assert_eq!(arrivals(&new_in(&pair.standby), "mailer").await.len() as u64, 100 - skipped);
}

#[tokio::test]
async fn a_mirror_of_the_old_stream_follows_the_whole_cut_over() {
    let pair = scene().await;
    let mirror = pair.primary.client.mirror(&pair.standby.client);
    let mirror =
        tokio::spawn(mirror.streams(["orders"]).every(Duration::from_millis(50)).into_future());
    reaches(&pair.copy, 100).await;

    let cutover = pair.orders.cutover();
    cutover.open(NEW).await.unwrap();
    produce(&pair.orders, 101..=120).await;
    reaches(&new_in(&pair.standby), 120).await;
    assert_eq!(stored(&new_in(&pair.standby)).await, numbers(101..=120));

    cutover.open(NEW).backfill().await.unwrap();
    eventually(async || stored(&new_in(&pair.standby)).await == numbers(1..=120)).await;

    cutover.close().force().quiet(Duration::ZERO).await.unwrap();
    cutover.retire().await.unwrap();
    produce(&new_in(&pair.primary), 121..=130).await;
    reaches(&new_in(&pair.standby), 130).await;
    eventually(async || pair.copy.status().await.is_err()).await;
    refused(pair.copy.status().await, Code::StreamReplaced);
    assert!(!mirror.is_finished());
    mirror.abort();
}

#[tokio::test]
async fn a_replacement_that_was_mirrored_while_empty_takes_the_old_ids() {
    let pair = scene().await;
    let mirror = run_mirror(&pair.primary, &pair.standby);
    reaches(&new_in(&pair.standby), 0).await;

    pair.orders.cutover().open(NEW).backfill().await.unwrap();
    produce(&pair.orders, 101..=110).await;
    eventually(async || stored(&new_in(&pair.standby)).await == numbers(1..=110)).await;
    mirror.stop().await.unwrap();
}

#[tokio::test]
async fn a_planned_failover_and_a_failback_keep_the_window_and_each_group_s_side() {
    let pair = scene().await;
    for name in ["moved", "stayed"] {
        handle(&pair.group(name, GroupConfig::default(), None).await, 30).await;
    }
    open_mirrored(&pair).await;
    cross(&pair.orders, "moved").await;
    apply(pair.planned().streams(["orders"])).await;

    assert_eq!(new_in(&pair.primary).status().await.unwrap().role, StreamRole::Former);
    assert_eq!(pair.copy.cutover().status().await.unwrap().state, WindowState::Open);
    produce(&pair.copy, 101..=110).await;
    produce(&new_in(&pair.standby), 111..=120).await;
    assert_eq!(arrivals(&new_in(&pair.standby), "moved").await, numbers(31..=120));

    let pair = pair.reversed();
    pair.mirror().await;
    pair.mirror().await;
    apply(pair.planned()).await;
    produce(&pair.copy, 121..=125).await;
    cross(&pair.copy, "stayed").await;
    assert_eq!(arrivals(&new_in(&pair.standby), "stayed").await, numbers(31..=125));
    assert_eq!(arrivals(&new_in(&pair.standby), "moved").await, numbers(121..=125));
}

#[tokio::test]
async fn a_failover_levels_the_stream_that_the_mirror_had_not_reached() {
    for behind in ["orders", NEW] {
        let pair = scene().await;
        open_mirrored(&pair).await;
        produce(&pair.orders, 101..=110).await;
        mirror_all_but(&pair, behind).await;
        apply(pair.unplanned()).await;
        produce(&pair.copy, 111..=115).await;

        let pair = pair.reversed();
        pair.mirror().await;
        for db in [&pair.primary, &pair.standby] {
            for name in ["orders", NEW] {
                assert_eq!(stored(&db.client.stream(name)).await, numbers(1..=115), "{name}");
            }
        }
    }
}

#[tokio::test]
async fn a_group_whose_move_was_half_copied_is_live_on_exactly_one_stream() {
    for (behind, home, away) in [("orders", NEW, "orders"), (NEW, "orders", NEW)] {
        let pair = scene().await;
        handle(&pair.group("indexer", GroupConfig::default(), None).await, 30).await;
        new_in(&pair.primary).group("indexer").register(GroupConfig::default()).await.unwrap();
        open_mirrored(&pair).await;
        cross(&pair.orders, "indexer").await;
        mirror_all_but(&pair, behind).await;
        apply(pair.unplanned()).await;

        let away = pair.standby.client.stream::<u64>(away).group("indexer").status().await.unwrap();
        assert_eq!(away.lives_in.as_deref(), Some(home));
        assert_eq!(arrivals(&pair.standby.client.stream(home), "indexer").await, numbers(31..=100));
    }
}

#[tokio::test]
async fn stranded_messages_are_recovered_once_into_both_streams() {
    let pair = scene().await;
    for name in ["moved", "stayed"] {
        handle(&pair.group(name, one_way(), exact(Restart::Early)).await, 100).await;
    }
    open_mirrored(&pair).await;
    cross(&pair.orders, "moved").await;
    pair.mirror().await;
    produce(&pair.orders, 101..=120).await;
    handle(&pair.orders.group("stayed"), 5).await;
    handle(&new_in(&pair.primary).group("moved"), 12).await;
    apply(pair.unplanned()).await;
    produce(&pair.copy, 121..=123).await;

    let both = pair.standby.client.reconcile(Some(&pair.primary.client)).streams(["orders"]).await;
    assert_eq!(both.unwrap().recover().await.unwrap().appended, 20);
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 0);
    refused(new_in(&pair.primary).produce(&0).await, Code::StreamMoved);

    for (stream, group, done) in
        [(&pair.copy, "stayed", 105), (&new_in(&pair.standby), "moved", 112)]
    {
        assert_eq!(sorted(stored(stream).await), numbers(1..=123));
        let seen = consume_all(&stream.group(group)).await;
        assert_eq!(those(&seen, |one| !one.effects_allowed()), numbers(101..=done));
        assert_eq!(those(&seen, |one| one.effects_allowed()), numbers(done + 1..=123));
    }
}

/// A window that the standby has, 20 messages that it lacks, and an unplanned failover.
async fn lost_in_mid_window(pair: &Pair, before_the_loss: impl AsyncFnOnce()) {
    open_mirrored(pair).await;
    produce(&pair.orders, 101..=120).await;
    before_the_loss().await;
    apply(pair.unplanned()).await;
}

#[tokio::test]
async fn levelling_can_begin_inside_an_append_that_a_reopening_merged() {
    let pair = scene().await;
    open_mirrored(&pair).await;
    pair.orders.cutover().close().force().await.unwrap();
    produce(&new_in(&pair.primary), 101..=150).await;
    pair.mirror().await;
    produce(&new_in(&pair.primary), 151..=160).await;
    pair.orders.cutover().reopen().await.unwrap();
    mirror_all_but(&pair, NEW).await;

    apply(pair.unplanned()).await;
    assert_eq!(stored(&new_in(&pair.standby)).await, numbers(1..=160));
}

#[tokio::test]
async fn a_backfill_that_the_standby_never_heard_of_is_not_stranded() {
    let pair = scene().await;
    pair.mirror().await;
    pair.orders.cutover().open(NEW).backfill().await.unwrap();
    produce(&pair.orders, 101..=120).await;
    let policy = PolicyEntry::new(NEW, None, exact(Restart::Early));
    pair.standby.client.set_policies([policy]).await.unwrap();
    apply(pair.unplanned()).await;
    pair.copy.cutover().open(NEW).backfill().await.unwrap();

    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 20);
    assert_eq!(stored(&new_in(&pair.standby)).await, numbers(1..=120));
}

#[tokio::test]
async fn a_group_that_crosses_after_the_failover_gets_what_it_had_handled_with_effects_off() {
    let pair = scene().await;
    let mailer = pair.group("mailer", one_way(), exact(Restart::Early)).await;
    handle(&mailer, 100).await;
    lost_in_mid_window(&pair, async || handle(&mailer, 20).await).await;
    cross(&pair.copy, "mailer").await;

    let both = pair.reconcile().await;
    assert_eq!((both.report().stranded, both.report().unrecovered), (Some(20), Some(20)));
    both.recover().await.unwrap();
    let seen = consume_all(&new_in(&pair.standby).group("mailer")).await;
    assert_eq!(those(&seen, |one| !one.effects_allowed()), numbers(101..=120));
}

#[tokio::test]
async fn its_old_stream_is_neither_retired_nor_left_out_of_the_recovery() {
    let pair = scene().await;
    let mailer = pair.group("mailer", one_way(), exact(Restart::Early)).await;
    handle(&mailer, 100).await;
    lost_in_mid_window(&pair, async || handle(&mailer, 20).await).await;
    cross(&pair.copy, "mailer").await;
    let cutover = pair.copy.cutover();
    cutover.close().force().quiet(Duration::ZERO).await.unwrap();

    assert!(refused(cutover.retire().await, Code::WindowRefused).cause().contains("stranded"));
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 20);
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 0);
    let seen = consume_all(&new_in(&pair.standby).group("mailer")).await;
    assert_eq!(those(&seen, |one| !one.effects_allowed()), numbers(101..=120));
    assert_eq!(seen.len(), 20);
    cutover.retire().await.unwrap();
}

#[tokio::test]
async fn a_member_whose_crossing_was_not_copied_is_told_where_its_group_is() {
    let pair = scene().await;
    pair.indexer().await;
    lost_in_mid_window(&pair, async || cross(&pair.orders, "indexer").await).await;
    let member = new_in(&pair.standby).group("indexer").consume(async |_| Ok(()));
    let error = refused(member.until_idle().await, Code::GroupMoved);
    assert!(error.cause().contains(r#"reads stream "orders""#), "{error}");
}

#[tokio::test]
async fn what_a_group_did_after_a_crossing_that_was_not_copied_counts() {
    let pair = scene().await;
    handle(&pair.indexer().await, 100).await;
    lost_in_mid_window(&pair, async || {
        cross(&pair.orders, "indexer").await;
        handle(&new_in(&pair.primary).group("indexer"), 20).await;
    })
    .await;
    let both = pair.reconcile().await;
    let figures = &both.report().groups[0];
    assert_eq!((figures.missed, figures.uncertain.max), (0, 0));
    both.recover().await.unwrap();
    let seen = consume_all(&pair.copy.group("indexer")).await;
    assert_eq!(those(&seen, |one| one.is_repeat()), numbers(101..=120));
}

#[tokio::test]
async fn what_is_recovered_while_the_window_is_closed_is_not_recovered_again_once_it_reopens() {
    let pair = scene().await;
    lost_in_mid_window(&pair, async || {}).await;
    pair.copy.cutover().close().force().await.unwrap();
    let of_old = pair.standby.client.reconcile(Some(&pair.primary.client)).streams(["orders"]);
    let both = of_old.await.unwrap();
    assert_eq!(both.report().stranded, Some(20));
    assert_eq!(both.recover().await.unwrap().appended, 20);
    assert_eq!(pair.reconcile().await.report().unrecovered, Some(0));
    assert!(!pair.copy.cutover().status().await.unwrap().awaits_recovery);
    pair.copy.cutover().reopen().await.unwrap();
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 0);
    assert_eq!(stored(&pair.copy).await, numbers(1..=120));
}

#[tokio::test]
async fn a_window_that_was_closed_after_the_failover_must_reopen_for_a_recovery() {
    let pair = scene().await;
    let policy = PolicyEntry::new(NEW, None, exact(Restart::Early));
    pair.primary.client.set_policies([policy]).await.unwrap();
    pair.mirror().await;
    produce(&pair.orders, 101..=120).await;
    apply(pair.unplanned()).await;
    pair.copy.cutover().open(NEW).await.unwrap();
    pair.copy.cutover().close().await.unwrap();

    refused(pair.reconcile().await.recover().await, Code::WindowRefused);
    pair.copy.cutover().reopen().await.unwrap();
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 20);
    assert_eq!(stored(&new_in(&pair.standby)).await, numbers(101..=120));
}

#[tokio::test]
async fn a_failback_goes_on_where_each_side_has_backfilled_by_itself() {
    let pair = scene().await;
    pair.orders.cutover().open(NEW).await.unwrap();
    pair.mirror().await;
    pair.orders.cutover().open(NEW).backfill().await.unwrap();
    produce(&pair.orders, 101..=105).await;
    apply(pair.unplanned()).await;
    pair.copy.cutover().open(NEW).backfill().await.unwrap();
    produce(&pair.copy, 101..=110).await;

    let pair = pair.reversed();
    pair.mirror().await;
    assert_eq!(stored(&new_in(&pair.standby)).await, numbers(1..=110));
}

#[tokio::test]
async fn a_moved_group_stays_on_the_old_stream_until_the_standby_has_the_window() {
    let pair = scene().await;
    let indexer = pair.indexer().await;
    pair.mirror().await;
    produce(&pair.orders, 101..=110).await;
    handle(&indexer, 110).await;
    pair.orders.cutover().open(NEW).await.unwrap();
    cross(&pair.orders, "indexer").await;
    mirror_all_but(&pair, "orders").await;

    let report = apply(pair.unplanned()).await;
    let placed: Vec<_> = report.groups.iter().map(|landing| landing.plan.stream.as_str()).collect();
    assert_eq!(placed, ["orders"]);
}

#[tokio::test]
async fn a_stream_is_not_retired_before_what_a_failover_stranded_is_recovered() {
    let pair = scene().await;
    pair.mirror().await;
    produce(&pair.orders, 101..=110).await;
    apply(pair.unplanned().streams(["orders"])).await;
    let next = pair.standby.client.stream::<u64>("orders-v3");
    next.register(StreamConfig::default()).await.unwrap();
    let cutover = pair.copy.cutover();
    cutover.open("orders-v3").backfill().await.unwrap();
    let close = || cutover.close().force().quiet(Duration::ZERO);

    close().await.unwrap();
    assert!(refused(cutover.retire().await, Code::WindowRefused).cause().contains("stranded"));
    assert!(cutover.status().await.unwrap().next_step.starts_with("Reconcile"));
    cutover.retire().accept_loss().check().await.unwrap();
    cutover.reopen().await.unwrap();
    assert_eq!(pair.reconcile().await.recover().await.unwrap().appended, 10);
    close().await.unwrap();
    cutover.retire().await.unwrap();
    assert_eq!(sorted(stored(&next).await), numbers(1..=110));
}

#[tokio::test]
async fn what_a_conversion_has_rejected_is_still_counted_after_a_failover() {
    for is_planned in [true, false] {
        let pair = scene().await;
        let halve = "CREATE FUNCTION halve(n jsonb) RETURNS jsonb
                     RETURN to_jsonb(n::bigint / (n::bigint % 2))";
        for db in [&pair.primary, &pair.standby] {
            db.sql().await.batch_execute(halve).await.unwrap();
        }
        pair.orders.cutover().open(NEW).convert("halve").backfill().await.unwrap();
        produce(&pair.orders, 101..=2400).await;
        pair.mirror().await;
        pair.mirror().await;
        if !is_planned {
            // As if the last messages had come after the last copy of the places.
            let forget = "DELETE FROM respool.rejects WHERE id > 2300;
                          UPDATE respool.standbys SET primary_head = 2301";
            pair.standby.sql().await.batch_execute(forget).await.unwrap();
        }

        apply(if is_planned { pair.planned() } else { pair.unplanned() }).await;
        let status = pair.copy.cutover().status().await.unwrap();
        assert_eq!((status.rejected, status.only_in_old), (1200, 1200));
    }
}
