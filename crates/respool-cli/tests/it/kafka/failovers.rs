//! Links whose stream fails over.

use serde_json::{Value, json};

use super::{BROKER, CONSUME, EXPORT, IMPORT, MOVE, Scene, assert_each_once};
use crate::standby::{await_state, pair_on};
use crate::support::{SERVER, sql};

pub(super) const MIRROR: &str = r#"respool mirror --url "$PRIMARY" --to "$STANDBY" --once"#;
pub(super) const RECOVER: &str =
    r#"respool reconcile --url "$STANDBY" --primary "$PRIMARY" --recover --yes"#;

pub(super) fn mirrored(partitions: u16) -> Scene {
    let mut scene = Scene::on(&BROKER, pair_on(&SERVER, 0));
    scene.ask("create", json!({ "partitions": partitions }));
    scene.ok("respool policy set orders --restart early --margin 0s --owner shop");
    scene
}

pub(super) fn fail_over(scene: &mut Scene) {
    scene.ok(r#"respool failover --url "$STANDBY" --force --yes"#);
    scene.shell.url = scene.ok(r#"printf %s "$STANDBY""#);
}

fn numbers(arrived: &[Value]) -> Vec<u64> {
    let mut numbers: Vec<_> =
        arrived.iter().flat_map(|one| super::in_key_order(std::slice::from_ref(one))).collect();
    numbers.sort_unstable();
    numbers
}

#[test]
#[ignore = "needs Kafka"]
fn an_export_goes_on_and_stranded_messages_reach_kafka_once() {
    for recovers_first in [false, true] {
        let mut scene = mirrored(3);
        scene.produce(1..=100);
        scene.once(EXPORT);
        scene.ok(&format!("respool group create orders $GROUP && {MIRROR}"));
        scene.produce(101..=150);
        scene.ok(MIRROR);
        // Stranded: 50 that are exported, one of them with an idempotency key, and 30 that are not.
        let retried = r#"echo '{"n":151}' | respool produce orders --idempotency-field n"#;
        scene.ok(retried);
        scene.produce(152..=200);
        scene.once(EXPORT);
        scene.produce(201..=230);

        fail_over(&mut scene);
        scene.ok(retried);
        scene.produce(231..=300);
        if !recovers_first {
            assert_eq!(scene.once(EXPORT)["copied"], 70);
            scene.fails(1, &format!(r#"{EXPORT} --once --url "$PRIMARY""#), "forked");
            scene.fails(3, &format!("{MOVE} --yes"), "link_refused");
        }
        scene.ok(RECOVER);
        scene.once(EXPORT);
        assert_eq!(numbers(&scene.ask("read", json!({}))), Vec::from_iter(1..=300));

        // The map lacks what only the old primary had noted, so the group has to pass that first.
        scene.fails(3, &format!("{MOVE} --yes"), "group_not_in_window");
        scene.ok(CONSUME);
        scene.produce(301..=320);
        scene.once(EXPORT);
        scene.ok(&format!("{MOVE} --yes"));
        assert_each_once(&scene.ask("consume", json!({})), 301..=320);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn an_export_with_no_position_goes_on_after_a_failover_only_if_the_topic_has_not_grown() {
    for has_exported in [false, true] {
        let mut scene = mirrored(2);
        scene.once(EXPORT);
        scene.produce(1..=10);
        scene.ok(MIRROR);
        if has_exported {
            scene.once(EXPORT);
        }
        scene.ask("forget", json!({ "group": scene.topic }));
        fail_over(&mut scene);
        if has_exported {
            scene.fails(1, &format!("{EXPORT} --once"), "link_overtaken");
        } else {
            scene.once(EXPORT);
        }
        assert_eq!(numbers(&scene.ask("read", json!({}))), Vec::from_iter(1..=10));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn running_links_follow_a_planned_failover() {
    let mut scene = mirrored(3);
    let out = format!("{}-out", scene.topic);
    scene.send(1..=200);
    let mut arrived = scene.ask("consume", json!({ "max": 70 }));
    scene.ok(MIRROR);
    let _links = [IMPORT, "respool kafka export orders $TOPIC-out --brokers $BROKERS"]
        .map(|link| scene.start(&format!(r#"{link} --standby-url "$STANDBY""#)));
    let is_through = |scene: &Scene, count: u64| {
        let shown = scene.json(r#"respool stream show orders --standby-url "$STANDBY""#);
        shown["messages"] == count && shown["kafka"][1]["lag"] == 0
    };
    await_state("the first records", || is_through(&scene, 200));
    scene.send(201..=3000);
    scene.ok(r#"respool failover --url "$STANDBY" --primary "$PRIMARY" --yes"#);
    scene.send(3001..=3200);
    await_state("the rest", || is_through(&scene, 3200));
    assert_each_once(&scene.ask("read", json!({ "topic": out })), 1..=3200);

    scene.shell.url = scene.ok(r#"printf %s "$STANDBY""#);
    scene.ok(&format!("{MOVE} --topic $TOPIC --yes"));
    arrived.extend(scene.json_lines(CONSUME));
    assert_each_once(&arrived, 1..=3200);
}

#[test]
#[ignore = "needs Kafka"]
fn an_import_goes_on_and_what_the_old_primary_may_have_run_has_no_second_effect() {
    for recovers_first in [false, true] {
        let mut scene = mirrored(3);
        scene.ok("respool group create orders mailer --effects one-way --start earliest");
        scene.ok("respool policy set orders --group mailer --restart suppress-effects --margin 0s --owner shop");
        let mail = |scene: &Scene| -> Vec<_> {
            let delivered = scene.json_lines("respool consume orders mailer --until-idle");
            delivered.into_iter().filter(|message| message["effects"] == true).collect()
        };
        scene.send(1..=100);
        scene.once(IMPORT);
        let mut mailed = mail(&scene);
        scene.ok(MIRROR);
        scene.send(101..=130);
        scene.once(IMPORT);
        mailed.extend(mail(&scene));
        scene.send(131..=200);

        fail_over(&mut scene);
        if !recovers_first {
            assert_eq!(scene.once(IMPORT)["copied"], 100);
            assert_eq!(mail(&scene), [] as [Value; 0]);
        }
        scene.ok(RECOVER);
        scene.send(201..=220);
        scene.once(IMPORT);
        mailed.extend(mail(&scene));
        assert_each_once(&scene.json_lines("respool read orders"), 1..=220);
        assert_eq!(numbers(&mailed), Vec::from_iter(1..=220));
        assert_eq!(scene.json("respool group show orders mailer")["held"], 30);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_standby_whose_map_is_ahead_of_its_messages_imports_the_rest() {
    let mut scene = mirrored(2);
    scene.send(1..=40);
    scene.once(IMPORT);
    scene.ok(MIRROR);
    scene.send(41..=90);
    scene.once(IMPORT);
    let standby = crate::support::Shell::at(scene.ok(r#"printf %s "$STANDBY""#));
    let planted =
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''planted''; END';
                   CREATE TRIGGER planted BEFORE INSERT ON respool.chunks EXECUTE FUNCTION fail()";
    sql(&standby, planted);
    assert!(scene.exits(1, MIRROR).err.contains("planted"));
    assert_eq!(
        sql(&standby, "DROP FUNCTION fail CASCADE; SELECT end_id FROM respool.kafka_links"),
        "91"
    );

    fail_over(&mut scene);
    assert_eq!(scene.once(IMPORT)["copied"], 50);
    assert_each_once(&scene.json_lines("respool read orders"), 1..=90);
}

/// Dumps the database, lets it go on with `meanwhile`, and turns to a restore of the dump.
fn restore_after(scene: &mut Scene, meanwhile: impl FnOnce(&mut Scene)) {
    let dump = scene.folder.path().join("dump.sql");
    let run = |program: &str, options: &[&str], url: &str| {
        let ran = SERVER.command(program).args(options).arg(&dump).arg(url).output().unwrap();
        assert!(ran.status.success(), "{ran:?}");
    };
    run("pg_dump", &["--file"], &scene.url);
    meanwhile(scene);
    scene.shell.url = SERVER.create_database().unwrap();
    run("psql", &["-Xq", "--file"], &scene.url);
}

/// Leaves these orders in the inbox, where they have no ids yet.
fn produce_in_sql(scene: &Scene, numbers: &[u64]) {
    let each = format!("FROM unnest(ARRAY{numbers:?}) n");
    sql(
        scene,
        &format!("SELECT respool.produce('orders', jsonb_build_object('n', n), 'c') {each}"),
    );
}

#[test]
#[ignore = "needs Kafka"]
fn an_export_from_a_restored_dump_sends_the_messages_that_get_the_same_ids() {
    let mut scene = Scene::new(2);
    scene.produce(1..=50);
    scene.once(EXPORT);
    restore_after(&mut scene, |scene| {
        scene.produce(51..=80);
        scene.once(EXPORT);
    });
    scene.produce(81..=100);
    assert_eq!(scene.once(EXPORT)["copied"], 20);
    scene.ok("respool failover --restored --lossless --yes");
    scene.produce(101..=110);
    assert_eq!(scene.once(EXPORT)["copied"], 10);
    assert_each_once(&scene.ask("read", json!({})), 1..=110);
}

#[test]
#[ignore = "needs Kafka"]
fn an_export_from_a_restored_dump_leaves_out_what_both_took_from_the_inbox() {
    for is_exported in [false, true] {
        let mut scene = Scene::new(2);
        scene.ok("respool group create orders reader");
        scene.once(EXPORT);
        // Equal messages, which only their number tells apart.
        produce_in_sql(&scene, &[1, 1]);
        sql(&scene, "CALL respool.drain()");
        produce_in_sql(&scene, &[1, 2, 1]);
        restore_after(&mut scene, |scene| {
            if !is_exported {
                sql(scene, "DELETE FROM respool.inbox");
            }
            scene.once(EXPORT);
        });
        sql(&scene, "CALL respool.drain()");
        produce_in_sql(&scene, &[2, 3]);
        scene.once(EXPORT);
        assert_eq!(numbers(&scene.ask("read", json!({}))), [1, 1, 1, 1, 2, 2, 3]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_that_comes_into_a_restored_dump_holds_what_was_in_its_inbox() {
    let mut scene = Scene::new(1);
    scene.send(1..=2);
    scene.ask("consume", json!({ "max": 1 }));
    scene.once(IMPORT);
    scene.ok("respool group create orders $GROUP --effects one-way --start earliest");
    scene.ok("respool group create orders reader");
    produce_in_sql(&scene, &[3, 4, 5]);
    restore_after(&mut scene, |_| {});
    assert_eq!(scene.json(&format!("{MOVE} --yes"))["held"], 4);
}
