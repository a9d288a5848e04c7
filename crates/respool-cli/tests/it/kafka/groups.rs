//! Moves on Kafka's own groups.

use serde_json::{Value, json};

use super::{BROKER, Scene, assert_each_once, records, time_of};
use crate::support::{Shell, sql};

const OF_GROUP: &str = "$TOPIC $GROUP --kafka $BROKERS";

fn planned(plan: &Value, field: &str) -> Vec<u64> {
    plan["shares"].as_array().unwrap().iter().map(|share| share[field].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "needs Kafka"]
fn a_rewind_by_time_and_its_undo_land_as_planned_with_both_group_protocols() {
    for protocol in ["classic", "consumer"] {
        // Its database has nothing of respool's yet.
        let mut scene = Scene::on(&BROKER, Shell::new());
        scene.ask("create", json!({ "partitions": 3 }));
        scene.send(1..=300);
        scene.ask("consume", json!({ "protocol": protocol }));
        scene.send(301..=320);
        let before = scene.offsets();
        let rewind = format!("respool rewind {OF_GROUP} --to {}", time_of(181));

        scene.ask("join", json!({ "protocol": protocol }));
        let plan = scene.json(&format!("{rewind} --dry-run"));
        assert_eq!(
            (&plan["repeat"], &plan["kafka_members"]),
            (&json!(120), &json!(["witness at 127.0.0.1"]))
        );
        assert_eq!(
            json!([plan["first_time"], plan["last_time"]]),
            json!([time_of(181), time_of(300)])
        );
        assert!(scene.ok(&format!("{rewind} --dry-run")).contains("Kafka has no fence"));
        assert!(scene.fails(3, &format!("{rewind} --yes"), "group_is_live").contains("witness at"));
        let mut waiting =
            scene.start(&format!("sh -c '{rewind} --yes --wait 2m --reason deploy 2>&1'"));
        while !waiting.line().contains("waiting for witness") {}
        scene.ask("leave", json!({}));
        while !waiting.line().contains("Applied as move 1") {}
        assert_eq!(
            (planned(&plan, "from"), planned(&plan, "to")),
            (before.clone(), scene.offsets())
        );
        scene.fails(1, &format!("respool watch {OF_GROUP} --timeout 1ms"), "not_resumed");

        let undone = scene.json(&format!("respool undo {OF_GROUP} --yes"));
        assert_eq!((&undone["cancelled"], &undone["skip"]), (&json!(120), &json!(0)));
        assert_eq!((planned(&undone, "to"), scene.offsets()), (before.clone(), before));

        scene.ok(&format!("{rewind} --save plan.json && respool apply plan.json --yes"));
        scene.fails(3, "respool apply plan.json --yes", "plan_stale");
        assert_each_once(&scene.ask("consume", json!({ "protocol": protocol })), 181..=320);
        assert_eq!(scene.json(&format!("respool watch {OF_GROUP}"))["verdict"], "resumed");
        let history = scene.json(&format!("respool history {OF_GROUP}"));
        let outline =
            |record: &Value| json!([record["kind"], record["repeated"], record["reason"]]);
        assert_eq!(
            history.as_array().unwrap().iter().map(outline).collect::<Value>(),
            json!([["rewind", 120, null], ["undo", 0, null], ["rewind", 0, "deploy"]])
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn counts_are_of_records_unless_the_plan_says_that_they_are_bounds() {
    let mut scene = Scene::new(1);
    scene.ask("produce", json!({ "records": records(1..=10), "transaction": "commit" }));
    scene.ask("produce", json!({ "records": records(1..=30), "transaction": "abort" }));
    scene.send(11..=20);
    scene.ask("commit", json!({ "offset": 4 }));
    let skipped = scene.json(&format!("respool skip {OF_GROUP} --to head --yes"));
    assert_eq!((&skipped["skip"], &skipped["kafka"]["is_bound"]), (&json!(16), &json!(false)));
    let back = scene.json(&format!("respool rewind {OF_GROUP} --to earliest --dry-run"));
    assert_eq!((&back["repeat"], &back["recovered"]), (&json!(4), &json!(16)));

    scene.ok("seq 200001 | respool produce orders && respool kafka export orders $TOPIC --brokers $BROKERS --once");
    scene.ok("respool group create orders $GROUP --effects repeatable");
    let long = scene.ok(&format!("respool skip {OF_GROUP} --to head --dry-run"));
    assert!(
        long.contains("skip        at most 2000")
            && long.contains("only bounds")
            && long.contains("times"),
        "{long}"
    );
}

#[test]
#[ignore = "needs Kafka"]
fn an_unknown_group_an_expired_target_and_what_kafka_cannot_do_are_refused() {
    let mut scene = Scene::new(1);
    scene.send(1..=50);
    for command in ["rewind --to earliest --yes", "history", "watch", "undo --yes"] {
        scene.fails(2, &format!("respool {command} {OF_GROUP}"), "unknown_group");
    }
    scene.ask("commit", json!({ "offset": 40 }));
    scene.ok(&format!(
        "respool rewind {OF_GROUP} --to back:35 --yes && respool skip {OF_GROUP} --to id:40 --yes"
    ));
    scene.ask("expire", json!({ "offset": 20 }));
    for expired in [
        format!("rewind --to {}", time_of(10)),
        "move --to id:19".into(),
        "rewind --to back:21".into(),
        "undo".into(),
    ] {
        scene.fails(3, &format!("respool {expired} {OF_GROUP} --yes"), "target_expired");
    }
    for (flags, name) in [
        ("--to id:51", "invalid_position"),
        ("--to 'as-of:1h ago'", "invalid_position"),
        ("--to earliest --share 1", "invalid_position"),
        ("--to earliest --suppress-effects", "bad_usage"),
        ("--to earliest --fence", "invalid_setting"),
    ] {
        scene.fails(2, &format!("respool move {OF_GROUP} {flags} --yes"), name);
    }
    assert_eq!(scene.offsets(), [40]);

    // A consumer that is no member writes its old offset again.
    assert_eq!(
        scene.json(&format!("respool rewind {OF_GROUP} --to earliest --yes"))["shares"][0]["to"],
        20
    );
    scene.ask("commit", json!({ "offset": 40 }));
    assert!(
        scene.fails(1, &format!("respool watch {OF_GROUP}"), "not_resumed").contains("overwritten")
    );
}

#[test]
#[ignore = "needs Kafka"]
fn positions_files_go_both_ways_with_kafka_s_tool() {
    let mut scene = Scene::new(3);
    scene.send(1..=90);
    scene.ask("consume", json!({}));
    let ends = scene.offsets();
    scene.ok(&format!("respool group export {OF_GROUP} > ours.csv"));
    scene.write("described.txt", scene.tool("--describe"));
    let reset = format!("--reset-offsets --topic {}", scene.topic);
    scene.write("theirs.csv", scene.tool(&format!("{reset} --shift-by -5 --export --dry-run")));

    assert_eq!(
        scene.json(&format!("respool move {OF_GROUP} --from-file theirs.csv --yes"))["repeat"],
        15
    );
    assert_eq!(scene.offsets(), Vec::from_iter(ends.iter().map(|end| end - 5)));
    assert_eq!(
        planned(
            &scene.json(&format!("respool move {OF_GROUP} --from-file described.txt --dry-run")),
            "to"
        ),
        ends
    );
    scene.tool(&format!("{reset} --from-file ours.csv --execute"));
    assert_eq!(scene.offsets(), ends);
}

#[test]
#[ignore = "needs Kafka"]
fn a_move_whose_operator_died_is_in_the_record_only_if_kafka_took_it() {
    let mut scene = Scene::new(1);
    scene.send(1..=50);
    scene.ask("commit", json!({ "offset": 40 }));
    let (rewind, history) = (
        format!("respool rewind {OF_GROUP} --to back:10 --yes"),
        format!("respool history {OF_GROUP}"),
    );
    scene.ok(&rewind);
    sql(&scene, "UPDATE respool.kafka_moves SET is_applied = false");
    assert_eq!(scene.json(&history)[0]["id"], 1);

    scene.ask("commit", json!({ "offset": 40 }));
    sql(&scene, "UPDATE respool.kafka_moves SET is_applied = false");
    scene.fails(3, &rewind, "move_in_progress");
    sql(&scene, "UPDATE respool.kafka_moves SET at = at - interval '2 minutes'");
    assert_eq!(scene.json(&history), json!([]));
    assert_eq!(scene.json(&rewind)["id"], 1);
}
