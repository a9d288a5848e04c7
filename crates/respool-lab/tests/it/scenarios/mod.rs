//! One table of scenarios, for the members of Rust, Python and TypeScript alike.

mod scene;

use std::time::Duration;

use nix::sys::signal::Signal;
use respool::{
    Client, Effects, GroupConfig, GroupStatus, Ordering, Policy, PolicyEntry, Position, Raw,
    Restart, StreamConfig, StreamKind, StreamRole,
};
use serde_json::json;

use self::scene::{Language, Line, Scene, draft};
use crate::stage::{SERVER, eventually};

macro_rules! table {
    ($($scenario:ident,)*) => {
        mod rust {$(
            #[tokio::test]
            async fn $scenario() {
                super::$scenario(None).await;
            }
        )*}
        mod python {$(
            #[tokio::test]
            #[ignore = "needs the Python package: see .ci/clients"]
            async fn $scenario() {
                super::$scenario(Some("python")).await;
            }
        )*}
        mod typescript {$(
            #[tokio::test]
            #[ignore = "needs the TypeScript package: see .ci/clients"]
            async fn $scenario() {
                super::$scenario(Some("typescript")).await;
            }
        )*}
    };
}

table! {
    one_at_a_time_keeps_id_order,
    keys_keep_their_order_among_concurrent_members_and_retries,
    a_failure_holds_back_its_key_until_it_is_dead,
    what_is_given_up_or_does_not_decode_is_dead_at_once,
    a_dead_letter_halts_a_strict_share,
    a_delay_is_no_attempt,
    an_uncertain_failure_and_a_timeout_are_flagged,
    a_stop_leaves_the_message_as_it_was,
    it_ends_after_exactly_so_many,
    a_slow_call_holds_up_only_its_key_even_as_a_member_joins,
    a_queue_has_work_for_more_members_than_shares,
    a_handler_that_blocks_for_longer_than_the_lease_runs_once,
    a_rewind_brings_exactly_its_recorded_span,
    what_was_in_hand_at_a_crash_is_flagged,
    a_member_that_froze_past_its_lease_commits_nothing,
    a_message_is_handled_if_and_only_if_its_transaction_commits,
    sigterm_and_a_pause_wind_the_calls_in_hand_down,
    a_version_that_is_too_new_waits_with_its_key,
    an_outage_uses_up_no_attempts,
    a_batch_fails_one_message_or_is_halved,
    a_batch_that_delays_or_stops_partway_is_flagged,
    a_handler_that_ran_to_its_end_and_rolled_back_is_flagged,
    it_goes_on_when_its_connections_are_cut,
    it_follows_a_failover,
}

const MILLISECOND: Duration = Duration::from_millis(1);

/// Retries come at once.
fn quick() -> GroupConfig {
    GroupConfig::default().backoff(MILLISECOND).max_backoff(5 * MILLISECOND)
}

fn one_way() -> GroupConfig {
    quick().effects(Effects::OneWay).start(Position::Earliest)
}

fn ids(range: impl IntoIterator<Item = u64>) -> Vec<u64> {
    range.into_iter().collect()
}

fn sorted(mut ids: Vec<u64>) -> Vec<u64> {
    ids.sort_unstable();
    ids
}

async fn one_at_a_time_keeps_id_order(language: Language) {
    let scene = Scene::new(language, quick()).await;
    scene.produce_many(3000, "ok").await;
    assert_eq!(scene.work_off(json!({})).await.handled, 3000);
    assert_eq!(scene.ids("start"), ids(1..=3000));
    let is_plain = |it: &Line| it.attempt == 1 && it.effects && !it.repeat && !it.uncertain;
    assert!(scene.starts().iter().all(is_plain));
    assert!(scene.group.status().await.unwrap().members.is_empty());
}

async fn keys_keep_their_order_among_concurrent_members_and_retries(language: Language) {
    for kind in [StreamKind::Log, StreamKind::Queue] {
        let config = StreamConfig::default().kind(kind);
        let scene = Scene::with(language, config, quick().outage_after(0)).await;
        let mut random = fastrand::Rng::with_seed(7);
        let steps = ["ok", "ok", "yield", "yield", "yield", "fail yield", "delay fail ok"];
        let message = |n: u64| ((n % 20).to_string(), random.choice(steps).unwrap());
        scene.produce(Vec::from_iter((1..=400).map(message))).await;
        let options = || json!({ "concurrency": 8 });
        let (one, other) = tokio::join!(scene.work_off(options()), scene.work_off(options()));
        assert_eq!(one.handled + other.handled, 400);
        assert_eq!(sorted(scene.ids("end")), ids(1..=400));
    }
    // One process, as the lines of two are in no common order.
    let scene = Scene::new(language, quick().outage_after(0)).await;
    let steps = |n| if n % 7 == 0 { "fail yield" } else { "yield" };
    scene.produce((1..=400).map(|n| ((n % 20).to_string(), steps(n)))).await;
    scene.work_off(json!({ "concurrency": 8 })).await;
    let mut ended = [0; 20];
    for line in scene.lines().iter().filter(|line| line.event != "done") {
        let last = &mut ended[line.id as usize % 20];
        assert_eq!(*last, line.id.saturating_sub(20), "{line:?}");
        *last = if line.event == "end" { line.id } else { *last };
    }
}

async fn a_failure_holds_back_its_key_until_it_is_dead(language: Language) {
    let scene = Scene::new(language, quick().max_attempts(3)).await;
    scene.produce([("a", "fail"), ("a", "ok"), ("b", "ok")]).await;
    assert_eq!(scene.work_off(json!({})).await.handled, 2);
    assert_eq!(
        scene.ids("start").into_iter().filter(|&id| id < 3).collect::<Vec<_>>(),
        [1, 1, 1, 2]
    );
    let tries = scene.starts_of(1);
    assert_eq!(Vec::from_iter(tries.iter().map(|it| it.attempt)), [1, 2, 3]);
    assert!(tries[2].last_error.as_ref().unwrap().contains("told to fail") && !tries[2].uncertain);
    assert_eq!(scene.dead().await, [(1, 3)]);
}

async fn what_is_given_up_or_does_not_decode_is_dead_at_once(language: Language) {
    let scene = Scene::new(language, quick()).await;
    scene.produce([("a", "give-up")]).await;
    scene.stream.produce(&Raw::new(&b"\xff not JSON"[..])).await.unwrap();
    scene.produce([("a", "ok")]).await;
    scene.work_off(json!({})).await;
    assert_eq!((scene.ids("start"), scene.dead().await), (vec![1, 3], vec![(1, 1), (2, 1)]));
}

async fn a_dead_letter_halts_a_strict_share(language: Language) {
    let config = StreamConfig::default().shares(1);
    let scene = Scene::with(language, config, quick().ordering(Ordering::Strict)).await;
    scene.produce([("a", "yield"), ("b", "give-up"), ("c", "ok")]).await;
    assert_eq!(scene.work_off(json!({ "concurrency": 4 })).await.code, "share_halted");
    assert_eq!(scene.ids("start"), [1, 2]);
}

async fn a_delay_is_no_attempt(language: Language) {
    let scene = Scene::new(language, quick().max_attempts(1)).await;
    scene.produce([("a", "delay delay ok"), ("a", "ok")]).await;
    scene.work_off(json!({})).await;
    assert_eq!(scene.ids("start"), [1, 1, 1, 2]);
    assert!(scene.starts().iter().all(|start| start.attempt == 1));
}

async fn an_uncertain_failure_and_a_timeout_are_flagged(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    scene.produce([("a", "uncertain fail ok"), ("b", "wait ok")]).await;
    assert_eq!(scene.work_off(json!({ "timeout_ms": 1000 })).await.handled, 2);
    let flags = |id| Vec::from_iter(scene.starts_of(id).iter().map(|start| start.uncertain));
    assert_eq!([flags(1), flags(2)], [vec![false, true, true], vec![false, true]]);
}

async fn a_stop_leaves_the_message_as_it_was(language: Language) {
    let scene = Scene::new(language, quick()).await;
    scene.produce([("a", "ok"), ("a", "stop"), ("a", "ok")]).await;
    for handled in [1, 0] {
        assert_eq!(scene.member(json!({})).end().await.handled, handled);
    }
    assert_eq!(scene.ids("start"), [1, 2, 2]);
    assert!(scene.starts().iter().all(|start| start.attempt == 1 && !start.uncertain));
}

async fn it_ends_after_exactly_so_many(language: Language) {
    let scene = Scene::new(language, quick()).await;
    scene.produce_many(200, "ok").await;
    let options = json!({ "max_messages": 77, "concurrency": 8 });
    assert_eq!(scene.member(options).end().await.handled, 77);
    assert_eq!(scene.work_off(json!({})).await.handled, 123);
    assert_eq!(sorted(scene.ids("start")), ids(1..=200));
}

async fn a_slow_call_holds_up_only_its_key_even_as_a_member_joins(language: Language) {
    let scene = Scene::new(language, quick()).await;
    scene.produce([("slow", "wait"), ("slow", "ok")]).await;
    scene.produce_many(300, "ok").await;
    let mut first = scene.member(json!({ "concurrency": 2 }));
    scene.has(300, "end").await;
    let second = scene.member(json!({}));
    scene.status_is(|it| it.members.iter().filter(|it| it.shares.len() == 4).count() == 2).await;
    scene.produce_many(300, "ok").await;
    scene.has(600, "end").await;
    assert!(scene.starts_of(2).is_empty());

    first.open_gate().await;
    scene.has(602, "end").await;
    assert_eq!(first.stop().await + second.stop().await, 602);
    assert_eq!(sorted(scene.ids("start")), ids(1..=602));
}

async fn a_queue_has_work_for_more_members_than_shares(language: Language) {
    let config = StreamConfig::default().kind(StreamKind::Queue).shares(1);
    let scene = Scene::with(language, config, quick()).await;
    scene.produce_many(6, "wait").await;
    let mut members = [0; 3].map(|_| scene.member(json!({ "concurrency": 2 })));
    scene.has(6, "start").await;
    for member in &mut members {
        member.open_gate().await;
    }
    scene.has(6, "end").await;
    for member in members {
        assert_eq!(member.stop().await, 2);
    }
}

async fn a_handler_that_blocks_for_longer_than_the_lease_runs_once(language: Language) {
    let scene = Scene::new(language, one_way().lease(Duration::from_secs(3))).await;
    let members = [0; 2].map(|_| scene.member(json!({})));
    scene.status_is(|status| status.members.len() == 2).await;
    scene.produce([("a", "block")]).await;
    scene.status_is(GroupStatus::is_idle).await;
    for member in members {
        member.stop().await;
    }
    assert_eq!(scene.ids("start"), [1]);
}

async fn a_rewind_brings_exactly_its_recorded_span(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    scene.produce_many(2000, "yield").await;
    let member = scene.member(json!({ "concurrency": 2 }));
    scene.has(300, "end").await;
    let plan = scene.group.rewind("id:101".parse().unwrap()).suppress_effects().await.unwrap();
    let repeats = plan.apply().await.unwrap().record().impact.repeat;
    scene.status_is(GroupStatus::is_idle).await;
    assert_eq!(member.stop().await, 2000 + repeats);

    let (again, first): (Vec<_>, Vec<_>) = scene.starts().into_iter().partition(|it| it.repeat);
    assert!(again.len() as u64 == repeats && repeats >= 150);
    assert!(again.iter().all(|it| it.id > 100 && !it.effects) && first.iter().all(|it| it.effects));
    assert_eq!(sorted(first.iter().map(|start| start.id).collect()), ids(1..=2000));
}

async fn what_was_in_hand_at_a_crash_is_flagged(language: Language) {
    let scene = Scene::new(language, one_way().lease(Duration::from_secs(2))).await;
    scene.produce([("a", "ok"), ("a", "die"), ("a", "ok")]).await;
    scene.member(json!({})).end().await;
    scene.work_off(json!({})).await;
    for id in 1..=3 {
        assert!(scene.starts_of(id)[1..].iter().all(|start| start.uncertain));
    }
    assert_eq!((scene.starts_of(2).len(), scene.starts_of(3).len()), (2, 1));
}

async fn a_member_that_froze_past_its_lease_commits_nothing(language: Language) {
    let scene = Scene::new(language, one_way().lease(Duration::from_secs(2))).await;
    scene.produce([("a", "wait"), ("a", "ok")]).await;
    let mut frozen = scene.member(json!({}));
    scene.has(1, "start").await;
    frozen.signal(Signal::SIGSTOP);
    let mut successor = scene.member(json!({ "until_idle": true }));
    successor.open_gate().await;
    assert_eq!(successor.end().await.handled, 2);

    frozen.open_gate().await;
    frozen.signal(Signal::SIGCONT);
    scene.produce([("a", "ok")]).await;
    scene.has(4, "end").await;
    frozen.stop().await;
    assert_eq!(scene.ids("start"), [1, 1, 2, 3]);
}

async fn a_message_is_handled_if_and_only_if_its_transaction_commits(language: Language) {
    for isolation in ["read committed", "repeatable read"] {
        let scene = Scene::new(language, quick().outage_after(0)).await;
        let sql = scene.sql().await;
        let setup = format!(
            "CREATE TABLE effects (id bigint); DO $$ BEGIN EXECUTE format(
                 'ALTER DATABASE %I SET default_transaction_isolation = %L', current_database(), '{isolation}'
             ); END $$"
        );
        sql.batch_execute(&setup).await.unwrap();
        let steps = ["commit", "roll-back commit", "commit-and-fail"];
        scene.produce((0..60).map(|n| ((n % 5).to_string(), steps[n % 3]))).await;
        assert_eq!(scene.work_off(json!({ "concurrency": 4 })).await.handled, 60);
        let rows = sql.query("SELECT id FROM effects ORDER BY id", &[]).await.unwrap();
        assert!(rows.iter().map(|row| row.get::<_, i64>(0)).eq(1..=60));
        assert_eq!(scene.ids("start").len(), 80);
    }
}

async fn sigterm_and_a_pause_wind_the_calls_in_hand_down(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    scene.produce([("a", "wind-down"), ("b", "wait")]).await;
    let mut member = scene.member(json!({ "concurrency": 2 }));
    scene.has(2, "start").await;
    scene.group.pause().await.unwrap();
    scene.status_is(|status| status.retrying == 1).await;
    scene.group.resume().await.unwrap();
    scene.has(3, "start").await;

    member.signal(Signal::SIGTERM);
    scene.status_is(|status| status.members.iter().map(|it| it.jobs).sum::<u64>() == 1).await;
    member.open_gate().await;
    assert_eq!(member.end().await.handled, 1);
    assert!(scene.group.status().await.unwrap().members.is_empty());
    assert!(scene.starts().iter().all(|start| !start.uncertain));
}

async fn a_version_that_is_too_new_waits_with_its_key(language: Language) {
    let scene = Scene::new(language, quick()).await;
    let newer = scene.stream.clone().version(2);
    newer.produce_batch([draft("ok").key("a")]).await.unwrap();
    scene.produce([("a", "ok"), ("b", "ok")]).await;
    assert_eq!(scene.work_off(json!({})).await.code, "version_unknown");
    assert_eq!((scene.ids("start"), scene.dead().await), (vec![3], vec![]));
}

async fn an_outage_uses_up_no_attempts(language: Language) {
    let config = quick().backoff(500 * MILLISECOND).max_backoff(500 * MILLISECOND);
    let scene = Scene::new(language, config.outage_after(5).max_attempts(2)).await;
    scene.produce_many(8, "fail").await;
    let member = scene.member(json!({}));
    scene.status_is(|status| status.members.iter().any(|member| member.backing_off)).await;
    scene.has(10, "start").await;
    assert_eq!(scene.dead().await, []);

    // It gets through although all the retries are broken by themselves.
    scene.produce([("sound", "ok")]).await;
    scene.has(1, "end").await;
    member.stop().await;
}

async fn a_batch_fails_one_message_or_is_halved(language: Language) {
    let scene = Scene::new(language, quick().max_attempts(2)).await;
    scene.produce([("a", "fail-alone ok"), ("a", "ok")]).await;
    scene.produce_many(20, "ok").await;
    scene.produce([("b", "fail")]).await;
    scene.produce_many(20, "ok").await;
    assert_eq!(scene.work_off(json!({ "batch": 16, "concurrency": 2 })).await.handled, 42);
    assert_eq!(scene.dead().await, [(23, 2)]);
    assert_eq!(scene.ids("end").into_iter().rfind(|&id| id < 3), Some(2));
    for id in 3..=43 {
        assert!(scene.starts_of(id)[1..].iter().all(|start| start.uncertain), "{id}");
    }
}

async fn a_batch_that_delays_or_stops_partway_is_flagged(language: Language) {
    for (steps, members) in [("delay ok", 1), ("stop", 2)] {
        let scene = Scene::new(language, one_way()).await;
        scene.produce([("a", "ok"), ("a", steps)]).await;
        for _ in 0..members {
            scene.work_off(json!({ "batch": 2 })).await;
        }
        let flags = Vec::from_iter(scene.starts_of(1).iter().map(|start| start.uncertain));
        assert_eq!(flags, [false, true], "{steps}");
    }
}

async fn a_handler_that_ran_to_its_end_and_rolled_back_is_flagged(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    scene.sql().await.batch_execute("CREATE TABLE effects (id bigint)").await.unwrap();
    scene.produce([("a", "roll-back commit")]).await;
    assert_eq!(scene.work_off(json!({})).await.handled, 1);
    assert_eq!(Vec::from_iter(scene.starts().iter().map(|start| start.uncertain)), [false, true]);
}

async fn it_goes_on_when_its_connections_are_cut(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    scene.produce_many(1000, "yield").await;
    let (member, sql) = (scene.member(json!({ "concurrency": 2 })), scene.sql().await);
    for count in [100, 400, 700] {
        scene.has(count, "end").await;
        let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                   WHERE datname = current_database() AND pid <> pg_backend_pid()";
        sql.batch_execute(cut).await.unwrap();
    }
    scene.has(1000, "end").await;
    assert_eq!(member.stop().await, 1000);
    assert_eq!(sorted(scene.ids("start")), ids(1..=1000));
}

async fn it_follows_a_failover(language: Language) {
    let scene = Scene::new(language, one_way()).await;
    let standby_url = SERVER.create_database().unwrap();
    let standby = Client::connect(&standby_url).await.unwrap();
    let policy = Policy::new(Restart::SuppressEffects, "the test");
    scene.client.set_policies([PolicyEntry::new("orders", Some("indexer"), policy)]).await.unwrap();
    scene.produce_many(20, "ok").await;
    let member = scene.member(json!({ "standby": standby_url }));
    scene.status_is(GroupStatus::is_idle).await;
    scene.client.mirror(&standby).once().await.unwrap();

    // The old primary still answers, and only the member can fence it.
    standby.failover().force().await.unwrap().apply().await.unwrap();
    let orders = standby.stream::<Raw>("orders");
    orders.produce_batch([draft("ok")]).await.unwrap();
    eventually(async || scene.ids("end").contains(&21)).await;
    let outdated = scene.client.stream::<Raw>("orders");
    eventually(async || outdated.status().await.unwrap().role == StreamRole::Former).await;
    let refusal = outdated.produce_batch([draft("ok")]).await.unwrap_err();
    let successor = standby.database();
    assert!(refusal.cause().ends_with(&format!("has moved to {successor}")), "{refusal}");
    member.stop().await;
    let with_effects = scene.starts().into_iter().filter(|start| start.effects);
    assert_eq!(sorted(with_effects.map(|start| start.id).collect()), ids(1..=21));
}
