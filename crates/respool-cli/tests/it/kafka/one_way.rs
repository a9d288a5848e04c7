//! No second mail and no lost one, whatever happens to a group while it is on the other side.

use serde_json::{Value, json};

use super::failovers::{MIRROR, RECOVER, fail_over, mirrored};
use super::{CONSUME, EXPORT, IMPORT, MOVE, Scene, assert_each_once};

const CREATE: &str = "respool group create orders $GROUP --effects one-way --start earliest";
const OF_GROUP: &str = "$TOPIC $GROUP --kafka $BROKERS";

/// Ten exported orders, none of them handled.
fn exported() -> Scene {
    let scene = Scene::new(1);
    scene.produce(1..=10);
    scene.ok(CREATE);
    scene.once(EXPORT);
    scene
}

fn mail(scene: &Scene) -> Vec<Value> {
    scene.json_lines(CONSUME).into_iter().filter(|message| message["effects"] == true).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_that_came_in_on_a_lost_primary_holds_what_it_may_have_run_there() {
    for recovers_first in [false, true] {
        let mut scene = mirrored(2);
        scene.send(1..=10);
        scene.ask("consume", json!({ "max": 4 }));
        scene.once(IMPORT);
        scene.ok(CREATE);
        scene.ok("respool policy set orders --group $GROUP --restart early --owner shop");
        scene.ok(MIRROR);
        scene.send(11..=13);
        scene.once(IMPORT);
        scene.ok(&format!("{MOVE} --yes"));
        assert_eq!(mail(&scene).len(), 9);

        fail_over(&mut scene);
        if recovers_first {
            scene.ok(RECOVER);
        }
        scene.once(IMPORT);
        scene.send(14..=15);
        scene.once(IMPORT);
        let planned = scene.json(&format!("{MOVE} --yes"))["held"].take();
        assert_each_once(&mail(&scene), 14..=15);
        assert_eq!([&planned, &scene.json("respool group show orders $GROUP")["held"]], [9, 9]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_does_not_go_to_records_that_kafka_has_removed() {
    let mut scene = exported();
    scene.ask("expire", json!({ "offset": 3 }));
    assert!(scene.fails(3, &format!("{MOVE} --yes"), "target_expired").contains("3 messages"));
    scene.ok("respool consume orders $GROUP --until id:4");
    scene.ok(&format!("{MOVE} --yes"));
    assert_each_once(&scene.ask("consume", json!({})), 4..=10);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_import_goes_on_where_the_last_ended_and_a_group_comes_into_one_stream() {
    let mut scene = mirrored(2);
    scene.send(1..=10);
    let mut mailed = scene.ask("consume", json!({ "max": 4 }));
    scene.once(IMPORT);
    scene.ok(&format!("{CREATE} && {MOVE} --yes && respool kafka unlink orders --yes"));
    mailed.extend(mail(&scene));

    scene.ok("respool stream create other && respool kafka import $TOPIC other --brokers $BROKERS --once");
    scene.fails(3, "respool kafka move other $GROUP --yes", "link_refused");
    scene.ok("respool stream delete other --yes");

    scene.ok("respool policy set orders --group $GROUP --restart early --owner shop");
    scene.ok(MIRROR);
    scene.ok(r#"respool failover --url "$STANDBY" --primary "$PRIMARY" --yes"#);
    scene.shell.url = scene.ok(r#"printf %s "$STANDBY""#);
    scene.send(11..=12);
    assert_eq!(scene.once(IMPORT)["copied"], 2);
    mailed.extend(mail(&scene));
    assert_each_once(&mailed, 1..=12);
}

#[test]
#[ignore = "needs Kafka"]
fn what_was_skipped_in_kafka_is_not_done_and_the_guard_outlasts_the_skip_and_the_stream() {
    let scene = exported();
    let rewind = format!("respool rewind {OF_GROUP} --to earliest");
    scene.ok(&format!("{MOVE} --yes && respool skip {OF_GROUP} --to head --yes"));
    scene.fails(3, &format!("{rewind} --yes"), "effects_undecided");
    scene.ok(&format!("{MOVE} --back --yes"));
    assert_eq!(mail(&scene), [] as [Value; 0]);
    scene.ok("respool rewind orders $GROUP --to earliest --suppress-effects --yes");
    assert_each_once(&mail(&scene), 1..=10);

    scene.ok(&format!("{MOVE} --yes"));
    assert_eq!(scene.json(&format!("{rewind} --allow-effects --dry-run"))["repeat"], 10);
    scene.ok("respool kafka unlink orders --yes && respool stream delete orders --yes");
    scene.fails(3, &format!("{rewind} --yes"), "effects_undecided");
}

#[test]
#[ignore = "needs Kafka"]
fn what_was_consumed_in_kafka_is_done_though_it_was_rewound_there() {
    let mut scene = exported();
    scene.ok(&format!("{MOVE} --yes"));
    scene.ask("consume", json!({ "max": 6 }));
    scene.ok(&format!("respool rewind {OF_GROUP} --to earliest --allow-effects --yes"));
    let back = scene.json(&format!("{MOVE} --back --yes"));
    assert_eq!([&back["repeat"], &back["effects_off"]], [6, 6]);
    assert_each_once(&mail(&scene), 7..=10);
}

#[test]
#[ignore = "needs Kafka"]
fn a_dead_letter_that_stayed_behind_is_closed_if_kafka_s_group_has_read_it_after_all() {
    let mut scene = exported();
    scene.ok(r#"respool consume orders $GROUP --until-idle --exec '! grep -q ":3," || exit 65'"#);
    scene.ok(&format!("{MOVE} --deliveries keep --yes"));
    scene.ok(&format!("respool rewind {OF_GROUP} --to earliest --allow-effects --yes"));
    scene.ask("consume", json!({}));
    assert_eq!(scene.json("respool group show orders $GROUP")["dead"], 1);
    scene.ok(&format!("{MOVE} --back --yes"));
    assert_eq!(scene.json("respool group show orders $GROUP")["dead"], 0);
}

#[test]
#[ignore = "needs Kafka"]
fn an_export_is_not_ended_before_its_delayed_messages_and_a_group_in_kafka_is_not_made_anew() {
    let scene = exported();
    scene.ok(&format!("{MOVE} --yes && echo 1 | respool produce orders --delay 1h"));
    assert!(
        scene.fails(3, "respool kafka unlink orders --yes", "link_refused").contains("delayed")
    );
    scene.ok(&format!("respool group delete orders $GROUP --yes && {CREATE}"));
    scene.fails(3, CONSUME, "group_moved");
}

#[test]
#[ignore = "needs Kafka"]
fn a_move_of_all_groups_does_not_pass_over_one_that_is_in_kafka() {
    let scene = exported();
    scene.ok("respool group create orders reader --start earliest");
    scene.ok(&format!("{MOVE} --yes"));
    let skip = "respool skip orders --all-groups --to head --yes";
    assert!(scene.fails(3, skip, "group_moved").contains(&scene.group));
    scene.fails(3, "respool group pause orders --all-groups", "group_moved");
    assert_eq!(scene.json(&format!("{skip} --except $GROUP"))["skip"], 10);
}
