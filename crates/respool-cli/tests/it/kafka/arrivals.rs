//! Groups that come from Kafka.

use serde_json::{Value, json};

use super::{CONSUME, IMPORT, MOVE, Scene, assert_each_once, records};
use crate::doctor::findings;
use crate::standby::await_state;

#[test]
#[ignore = "needs Kafka"]
fn a_group_gets_exactly_the_rest_and_what_it_consumed_in_kafka_is_done() {
    let mut scene = Scene::new(6);
    scene.send(1..=900);
    scene.ask("produce", json!({ "records": records(901..=1700), "transaction": "commit" }));
    scene.send(1701..=1707);
    let mut arrived = scene.ask("consume", json!({ "max": 1000 }));
    scene.once(IMPORT);
    let plan = scene.json(&format!("{MOVE} --dry-run"));
    let unread =
        plan["shares"].as_array().unwrap().iter().map(|share| share["unread"].as_u64().unwrap());
    assert_eq!((unread.sum::<u64>(), &plan["repeat"], &plan["skip"]), (707, &json!(0), &json!(0)));
    assert_eq!(scene.json("respool group list orders"), json!([]), "a preview changes nothing");
    assert_eq!(scene.link()["groups"][0]["reads"], "kafka");
    scene.fails(3, "respool kafka unlink orders --yes", "link_refused");

    scene.ok(&format!("{MOVE} --reason leaving --save plan.json && respool apply plan.json --yes"));
    assert_eq!(scene.json(&format!("{MOVE} --yes"))["applied"], false);
    let recorded = scene.json("respool history orders $GROUP")[0]["kafka"]["offsets"].take();
    let begun = recorded.as_array().unwrap().iter().filter(|offset| **offset != 0);
    assert!(begun.eq(scene.offsets().iter().filter(|offset| **offset != 0)), "{recorded}");
    scene.ok("respool group set orders $GROUP --effects one-way");
    let rest = scene.json_lines(CONSUME);
    assert!(rest.iter().all(|message| message["repeat"] == false && message["effects"] == true));
    arrived.extend(rest);
    assert_each_once(&arrived, 1..=1707);

    let rewound =
        scene.json("respool rewind orders $GROUP --to earliest --suppress-effects --dry-run");
    assert_eq!((&rewound["repeat"], &rewound["effects_off"]), (&json!(1707), &json!(1707)));
    scene.fails(3, "respool undo orders $GROUP --yes", "window_refused");
    scene.fails(
        3,
        "respool rewind $TOPIC $GROUP --kafka $BROKERS --to earliest --yes",
        "group_moved",
    );
    assert_eq!(scene.link()["groups"][0]["reads"], "respool");
    scene.ok("respool kafka unlink orders --yes");
}

#[test]
#[ignore = "needs Kafka"]
fn members_that_start_early_wait_for_the_move_whenever_their_group_was_made() {
    for is_made_first in [true, false] {
        let mut scene = Scene::new(3);
        scene.send(1..=300);
        let mut arrived = scene.ask("consume", json!({ "max": 120 }));
        let create = "respool group create orders $GROUP --effects one-way --start head";
        let steps = if is_made_first { [create, "true"] } else { ["true", create] };
        scene.ok(&format!("{} && {IMPORT} --once && {}", steps[0], steps[1]));
        let mut member = scene.start("respool consume orders $GROUP --json");
        await_state("the member", || {
            scene.json("respool group show orders $GROUP")["members"] != json!([])
        });

        scene.ok(&format!("{MOVE} --yes"));
        let rest: Vec<Value> =
            (0..180).map(|_| serde_json::from_str(&member.line()).unwrap()).collect();
        assert!(rest.iter().all(|message| message["effects"] == true));
        assert_eq!(member.interrupt(), (0, String::new()));
        arrived.extend(rest);
        assert_each_once(&arrived, 1..=300);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_that_is_live_unknown_ahead_of_the_import_or_behind_retention_is_refused() {
    let mut scene = Scene::new(1);
    let apply = format!("{MOVE} --yes");
    scene.fails(2, &apply, "no_link");
    scene.send(1..=20);
    scene.once(IMPORT);
    scene.fails(2, &apply, "unknown_group");

    scene.send(21..=30);
    scene.ask("commit", json!({ "offset": 25 }));
    crate::support::sql(
        &scene,
        "UPDATE respool.kafka_links SET seen_at = now() - interval '1 minute'",
    );
    scene.fails(3, &apply, "group_not_in_window");
    scene.once(IMPORT);
    scene.ask("join", json!({}));
    assert!(scene.fails(3, &apply, "group_is_live").contains("witness at 127.0.0.1"));
    scene.ask("leave", json!({}));

    scene.ok("respool stream set orders --retention 1h --yes && respool upkeep --once");
    scene.fails(3, &apply, "target_expired");
    scene.ok("respool skip $TOPIC $GROUP --kafka $BROKERS --to head --yes");
    scene.ok(&apply);
    assert_eq!(scene.json_lines(CONSUME), [] as [Value; 0]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_goes_back_and_a_consumer_that_returns_in_kafka_is_noticed() {
    let mut scene = Scene::new(4);
    scene.send(1..=200);
    let mut arrived = scene.ask("consume", json!({ "max": 50 }));
    scene.once(IMPORT);
    scene.ok(&format!("{MOVE} --yes && respool group set orders $GROUP --effects one-way"));
    arrived.extend(scene.json_lines(CONSUME));
    scene.send(201..=300);
    scene.once(IMPORT);
    arrived.extend(scene.json_lines("respool consume orders $GROUP --until id:251"));
    scene.ok(&format!("{MOVE} --back --yes"));
    arrived.extend(scene.ask("consume", json!({ "max": 30 })));
    scene.ok(&format!("{MOVE} --yes"));
    assert_eq!(findings(&scene, "--ignore no_members"), [] as [Value; 0]);

    let import = scene.start(IMPORT);
    arrived.extend(scene.ask("consume", json!({ "max": 10 })));
    await_state("the notice", || scene.json("respool group show orders $GROUP")["paused"] == true);
    assert_eq!(import.interrupt().0, 0);
    assert_eq!(scene.link()["groups"][0]["reads"], "both");
    let finding = &findings(&scene, "--ignore no_members")[0];
    assert_eq!(
        (&finding["kind"], &finding["severity"]),
        (&json!("live_on_both_sides"), &json!("critical"))
    );

    scene.ok(&format!(
        "{} --yes && respool group resume orders $GROUP",
        finding["command"].as_str().unwrap()
    ));
    assert_eq!(findings(&scene, "--ignore no_members"), [] as [Value; 0]);
    arrived.extend(scene.json_lines(CONSUME));
    assert_each_once(&arrived, 1..=300);

    // What was produced here has no record, and so cannot be left to Kafka.
    scene.produce(301..=301);
    scene.fails(3, &format!("{MOVE} --back --yes"), "group_not_in_window");
}
