//! Groups whose positions the application keeps in a table of its own.

use respool::{
    Code, ExternalTable, GroupConfig, Move, Position, Propose, Share, StreamConfig, Verdict,
};

use crate::moves::fixture::*;
use crate::support::{Db, id, indexer, produce};

const ONE_ROW: &str = "CREATE TABLE cursors AS SELECT 1::bigint AS next";

/// 100 messages, and a group on the table that `setup` makes.
async fn external(setup: &str, table: ExternalTable) -> Scene {
    let db = Db::new().await;
    let (sql, orders) = (db.sql().await, db.orders(StreamConfig::default()).await);
    produce(&orders, 1..=100).await;
    sql.batch_execute(setup).await.unwrap();
    let group = indexer(&orders, GroupConfig::default().external(table)).await;
    Scene { db, sql, orders, group }
}

/// One row, whose reader has handled 1 to 60.
async fn reader() -> Scene {
    let scene = external(ONE_ROW, ExternalTable::new("cursors", "next")).await;
    scene.execute("UPDATE cursors SET next = 61").await;
    scene
}

async fn apply_stopped(propose: Propose) -> Move {
    propose.await.unwrap().apply().readers_stopped().await.unwrap().record().clone()
}

async fn values(scene: &Scene, query: &str) -> Vec<i64> {
    scene.sql.query(query, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
}

async fn verdict_at(scene: &Scene, next: u64) -> Verdict {
    scene.execute(&format!("UPDATE cursors SET next = {next}")).await;
    scene.group.observe().await.unwrap().verdict
}

#[tokio::test]
async fn one_row_gets_a_preview_a_record_and_an_undo() {
    let scene = reader().await;
    let impact = apply_stopped(scene.group.rewind(id(41))).await.impact;
    assert_eq!((counts(&impact), span(&impact)), ((20, 0, 0), Some((41, 60))));
    assert_eq!(values(&scene, "TABLE cursors").await, [41]);

    assert_eq!(verdict_at(&scene, 41).await, Verdict::NotResumed);
    assert_eq!(verdict_at(&scene, 51).await, Verdict::Resumed);
    assert_eq!(verdict_at(&scene, 71).await, Verdict::Resumed);
    assert_eq!(scene.history().await[0].repeated, 20);

    assert_eq!(counts(&apply_stopped(scene.group.undo(None)).await.impact), (10, 0, 0));
    assert_eq!(values(&scene, "TABLE cursors").await, [61]);
}

#[tokio::test]
async fn one_row_cannot_move_some_shares_only_and_has_no_members_or_suppression() {
    let scene = reader().await;
    let narrowed = scene.group.rewind(id(1)).shares([Share::new(0)]).await;
    assert_eq!(narrowed.unwrap_err().code(), Code::InvalidPosition);
    let suppressed = scene.group.rewind(id(1)).suppress_effects().await.unwrap();
    assert_eq!(suppressed.refusal().unwrap().code(), Code::EffectsUnchecked);
    let member = scene.group.consume(async |_| Ok(())).await;
    assert_eq!(member.unwrap_err().code(), Code::GroupIsExternal);
}

#[tokio::test]
async fn a_row_for_each_share_may_hold_the_last_handled_id_among_other_readers_rows() {
    let setup = "CREATE TABLE cursors AS SELECT reader, part, 0 AS done
                 FROM unnest(ARRAY['ours', 'theirs']) reader, generate_series(0, 7) part";
    let table = ExternalTable::new("cursors", "done").share_column("part");
    let scene = external(setup, table.rows_named("reader", "ours").holds_last_handled(true)).await;
    assert_eq!(scene.positions().await, [1; 8]);
    scene.execute("UPDATE cursors SET done = 100").await;

    let moved = apply_stopped(scene.group.rewind(id(1)).shares([Share::new(2)])).await.impact;
    assert!(moved.repeat > 0 && moved.repeat == moved.shares[2].repeat);
    let mut expected = [100; 16];
    expected[2] = 0;
    assert_eq!(
        values(&scene, "SELECT done::bigint FROM cursors ORDER BY reader, part").await,
        expected
    );
}

#[tokio::test]
async fn names_are_never_taken_for_sql() {
    let setup = r#"CREATE SCHEMA "my app";
        CREATE TABLE "my app"."a""; DROP TABLE b; --%s" AS
        SELECT 61::bigint AS "next = 0; --%I", E'it''s \\ $1' AS "who's""#;
    let name = r#""my app"."a""; DROP TABLE b; --%s""#;
    let table = ExternalTable::new(name, "next = 0; --%I").rows_named("who's", r"it's \ $1");
    let scene = external(setup, table).await;

    apply_stopped(scene.group.skip(Position::Forward(9))).await;
    assert_eq!(values(&scene, &format!("TABLE {name}")).await, [70]);
}

#[tokio::test]
async fn a_table_that_does_not_hold_the_positions_makes_no_group() {
    let scene = reader().await;
    scene
        .execute(
            "CREATE TABLE twice AS SELECT 1 AS next FROM generate_series(1, 2);
        CREATE TABLE odd AS SELECT 102 AS beyond, NULL::int AS unset, 'x' AS word, 0 AS part",
        )
        .await;
    for table in [
        ExternalTable::new("missing", "next"),
        ExternalTable::new("", ""),
        ExternalTable::new("a.b.c", "next"),
        ExternalTable::new("cursors; DROP TABLE cursors", "next"),
        ExternalTable::new("cursors", "next FROM cursors; --"),
        ExternalTable::new("twice", "next"),
        ExternalTable::new("odd", "beyond"),
        ExternalTable::new("odd", "unset"),
        ExternalTable::new("odd", "word"),
        ExternalTable::new("odd", "part").share_column("part"),
        ExternalTable::new("odd", "part").rows_named("word", "' OR true --"),
    ] {
        let config = GroupConfig::default().external(table.clone());
        let error = scene.orders.group("other").register(config).await.unwrap_err();
        assert_eq!(error.code(), Code::ExternalUnreadable, "{table:?}: {error}");
    }
    assert_eq!(scene.orders.group_names().await.unwrap(), ["indexer"]);
    assert_eq!(values(&scene, "TABLE cursors").await, [61]);
}

#[tokio::test]
async fn a_move_needs_the_readers_to_be_stopped_and_checks_that() {
    let scene = reader().await;
    let unconfirmed = scene.group.rewind(id(1)).await.unwrap().apply().await.unwrap_err();
    assert_eq!(unconfirmed.code(), Code::ReadersNotStopped);

    // A reader that has gone on whenever anybody looks.
    let setup =
        "CREATE SEQUENCE reading; CREATE VIEW cursors AS SELECT nextval('reading') / 8 + 1 AS next";
    let scene = external(setup, ExternalTable::new("cursors", "next")).await;
    let plan = scene.group.rewind(id(1)).await.unwrap();
    let error = plan.apply().readers_stopped().await.unwrap_err();
    assert!(error.cause().contains("still changing"), "{error}");
    assert!(scene.history().await.is_empty());
}

#[tokio::test]
async fn a_reader_that_missed_a_rewind_is_seen_and_its_replay_is_not_counted() {
    let scene = reader().await;
    apply_stopped(scene.group.rewind(id(41))).await;
    assert_eq!(verdict_at(&scene, 62).await, Verdict::Overwritten);
    assert_eq!(scene.history().await[0].repeated, 0);
}

#[tokio::test]
async fn a_reader_that_missed_a_skip_is_seen_even_after_one_that_did_not() {
    let scene = reader().await;
    apply_stopped(scene.group.skip(id(81))).await;
    assert_eq!(verdict_at(&scene, 85).await, Verdict::Resumed);
    assert_eq!(verdict_at(&scene, 62).await, Verdict::Overwritten);
}

#[tokio::test]
async fn a_verdict_outlasts_the_merging_of_history() {
    let scene = reader().await;
    apply_stopped(scene.group.rewind(id(41))).await;
    verdict_at(&scene, 51).await;
    verdict_at(&scene, 101).await;
    scene.execute("UPDATE respool.progress SET at = '2020-01-01'").await;
    assert!(scene.db.client.upkeep().await.unwrap().history_merged > 0);
    assert_eq!(verdict_at(&scene, 101).await, Verdict::Resumed);
}

#[tokio::test]
async fn a_table_that_does_not_take_the_move_fails_the_read_back() {
    let scene = reader().await;
    scene
        .execute(
            "CREATE FUNCTION only_forward() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN NEW.next := greatest(OLD.next, NEW.next); RETURN NEW; END';
        CREATE TRIGGER guard BEFORE UPDATE ON cursors FOR EACH ROW EXECUTE FUNCTION only_forward()",
        )
        .await;
    let plan = scene.group.rewind(id(1)).await.unwrap();
    assert_eq!(plan.apply().readers_stopped().await.unwrap_err().code(), Code::ReadBackFailed);
}

#[tokio::test]
async fn as_of_goes_by_the_samples_and_errs_early() {
    let scene = reader().await;
    scene.db.client.upkeep().await.unwrap();
    let deploy = scene.now().await;
    scene.execute("UPDATE cursors SET next = 91").await;
    apply_stopped(scene.group.rewind(Position::AsOf(deploy))).await;
    assert_eq!(values(&scene, "TABLE cursors").await, [61]);
}

#[tokio::test]
async fn it_holds_retention_back_also_while_its_table_cannot_be_read() {
    let scene = reader().await;
    assert_eq!(scene.expire().await, 61);
    scene.execute("DROP TABLE cursors").await;
    let report = scene.db.client.upkeep().await.unwrap();
    assert_eq!((report.expired, report.problems[0].code()), (0, Code::ExternalUnreadable));

    scene.group.delete().await.unwrap();
    assert_eq!(scene.expire().await, 101);
}

#[tokio::test]
async fn a_reader_that_retention_has_overtaken_can_be_moved_to_the_earliest_message() {
    let scene = reader().await;
    let _ = scene.orders.configure(|config| config.allow_drop_past_committed(true)).await.unwrap();
    assert_eq!(scene.expire().await, 101);
    assert_eq!(scene.group.status().await.unwrap().lost, 40);

    apply_stopped(scene.group.skip(Position::Earliest)).await;
    assert_eq!(values(&scene, "TABLE cursors").await, [101]);
}
