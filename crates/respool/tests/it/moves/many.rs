//! One plan for several groups.

use std::time::Duration;

use respool::{Code, Effects, Group, GroupConfig, Groups, Position, StreamConfig};

use super::fixture::{Live, all, becomes_idle, one_way, those};
use crate::support::tools::{number, run};
use crate::support::{Db, consume_all, id, payloads, produce, soon};

const STREAMS: [&str; 2] = ["orders", "payments"];

/// On each stream, `indexer` and the one-way `mailer` have handled 1 to 20.
async fn estate() -> Db {
    let db = Db::new().await;
    for name in STREAMS {
        let stream = db.client.stream(name);
        stream.register(StreamConfig::default()).await.unwrap();
        produce(&stream, 1..=20).await;
        for (name, config) in [("indexer", GroupConfig::default()), ("mailer", one_way())] {
            stream.group(name).register(config).await.unwrap();
            consume_all(&stream.group(name)).await;
        }
    }
    db
}

fn group(db: &Db, stream: &str, name: &str) -> Group<u64> {
    db.client.stream(stream).group(name)
}

async fn everyone(db: &Db) -> Groups {
    db.client.all_groups(STREAMS).await.unwrap()
}

/// Of each group in order, once none is stopped.
async fn unread(db: &Db) -> Vec<u64> {
    let mut counts = Vec::new();
    for group in everyone(db).await.each() {
        let status = group.status().await.unwrap();
        assert!(!status.stopped, "{status:?}");
        counts.push(status.unread);
    }
    counts
}

#[tokio::test]
async fn effects_are_suppressed_in_the_one_way_groups_and_the_rest_are_left_alone() {
    let db = estate().await;
    let undecided = everyone(&db).await.rewind(Position::Earliest).await.unwrap();
    assert_eq!(undecided.apply().await.unwrap_err().code(), Code::EffectsUndecided);
    assert_eq!(unread(&db).await, [0; 4]);

    let plan = everyone(&db).await.rewind(Position::Earliest).suppress_effects().await.unwrap();
    let previewed = plan.preview().totals.clone();
    assert_eq!((previewed.repeat, previewed.effects_off), (80, 40));
    assert_eq!(plan.apply().await.unwrap().totals, previewed);
    for each in everyone(&db).await.each() {
        let again = consume_all(&group(&db, each.stream_name(), each.name())).await;
        assert_eq!(payloads(&again), all(1..=20));
        let is_one_way = each.config().await.unwrap().effects == Effects::OneWay;
        assert_eq!(
            those(&again, |one| one.effects_allowed()).len(),
            if is_one_way { 0 } else { 20 }
        );
    }
}

#[tokio::test]
async fn with_one_member_holding_on_none_moves_and_all_go_on() {
    let db = estate().await;
    produce(&db.client.stream("payments"), [21]).await;
    let member = Live::stuck_at(&group(&db, "payments", "mailer"), "slow", 21);
    member.has_seen(1).await;

    let plan = everyone(&db).await.rewind(Position::Earliest).suppress_effects().await.unwrap();
    let error = soon(plan.apply().wait(Duration::from_millis(50))).await.unwrap_err();
    assert_eq!(error.code(), Code::MembersHoldOn);
    assert!(
        error.to_string().contains("slow") && error.to_string().contains("payments"),
        "{error}"
    );
    assert_eq!(unread(&db).await[..3], [0, 0, 1]);
    assert!(group(&db, "payments", "mailer").history(1).await.unwrap().is_empty());
    assert_eq!(payloads(&member.finish().await), [21]);
}

#[tokio::test]
async fn a_failure_in_the_last_group_takes_the_earlier_ones_back() {
    let db = estate().await;
    let sql = db.sql().await;
    let records = number(&sql, "SELECT count(*) FROM respool.moves").await;
    let trap = "ALTER TABLE respool.moves ADD CHECK (group_id <> 4) NOT VALID";
    run(&sql, trap).await;
    let plan = everyone(&db).await.rewind(Position::Earliest).suppress_effects().await.unwrap();
    plan.apply().await.unwrap_err();
    assert_eq!(unread(&db).await, [0; 4]);
    assert_eq!(number(&sql, "SELECT count(*) FROM respool.moves").await, records);
}

#[tokio::test]
async fn a_saved_plan_spans_streams_and_is_stale_if_one_group_has_moved() {
    let db = estate().await;
    let indexers = everyone(&db).await.except("mailer").unwrap();
    let saved = indexers.rewind(Position::Earliest).await.unwrap().save();
    assert!(db.client.load_plan(&saved).await.is_err());

    db.client.load_groups_plan(&saved).await.unwrap().apply().await.unwrap();
    assert_eq!(unread(&db).await, [20, 0, 20, 0]);

    let skip = indexers.skip(Position::Head).await.unwrap();
    group(&db, "payments", "indexer").skip(id(6)).await.unwrap().apply().await.unwrap();
    assert_eq!(skip.apply().await.unwrap_err().code(), Code::PlanStale);
    assert_eq!(unread(&db).await, [20, 0, 15, 0]);
}

#[tokio::test]
async fn an_undo_takes_back_the_latest_plan_and_no_older_move() {
    let db = estate().await;
    let older = group(&db, "orders", "mailer").rewind(id(16)).suppress_effects().await.unwrap();
    older.apply().await.unwrap();
    let indexers = everyone(&db).await.except("mailer").unwrap();
    indexers.rewind(Position::Earliest).await.unwrap().apply().await.unwrap();

    let undo = everyone(&db).await.undo().await.unwrap();
    assert!(undo.to_string().contains("did not move group \"mailer\""), "{undo}");
    assert_eq!(undo.apply().await.unwrap().totals.cancelled, 40);
    assert_eq!(unread(&db).await, [0, 5, 0, 0]);
}

#[tokio::test]
async fn a_slip_in_an_exception_and_an_id_across_streams_are_refused() {
    let db = estate().await;
    let slip = everyone(&db).await.except("mailr").unwrap_err();
    assert!(slip.to_string().contains("Did you mean \"mailer\""), "{slip}");
    let across = everyone(&db).await.rewind(id(5)).await.unwrap_err();
    assert_eq!(across.code(), Code::InvalidPosition);
    assert_eq!(everyone(&db).await.except("orders/mailer").unwrap().each().len(), 3);
}

#[tokio::test]
async fn they_pause_resume_and_replay_together() {
    let db = estate().await;
    let groups = everyone(&db).await;
    groups.pause().await.unwrap();
    let replay = groups.replay(Position::Earliest).key("key-5").suppress_effects();
    assert_eq!(replay.await.unwrap().apply().await.unwrap().totals.repeat, 4);
    for each in groups.each() {
        assert!(each.status().await.unwrap().paused);
    }
    groups.resume().await.unwrap();
    for each in groups.each() {
        let each = group(&db, each.stream_name(), each.name());
        assert_eq!(payloads(&consume_all(&each).await), [5]);
        becomes_idle(&each).await;
    }
}
