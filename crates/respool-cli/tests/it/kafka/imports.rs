//! Copying a topic into a stream.

use respool_broker::Broker;
use serde_json::{Value, json};

use super::{IMPORT, Scene, assert_each_once, epoch, records, time_of};
use crate::doctor::findings;
use crate::standby::await_state;
use crate::support::{Shell, sql};

fn count(scene: &Scene) -> u64 {
    scene.json("respool stream show orders")["messages"].as_u64().unwrap()
}

#[test]
#[ignore = "needs Kafka"]
fn committed_records_arrive_once_with_their_times_in_every_compression() {
    let mut scene = Scene::new(6);
    for (round, compression) in (0..).zip(["none", "gzip", "snappy", "lz4", "zstd"]) {
        let records = records(round * 200 + 1..=round * 200 + 200);
        scene.ask("produce", json!({ "records": records, "transaction": "abort" }));
        scene.ask(
            "produce",
            json!({ "records": records, "transaction": "commit", "compression": compression }),
        );
    }
    // The transaction's markers are written after its commit has been answered.
    await_state("the last transaction", || scene.once(IMPORT)["lag"] == 0 && count(&scene) == 1000);
    assert_eq!(scene.once(IMPORT)["copied"], 0);

    let messages = scene.json_lines("respool read orders");
    assert_each_once(&messages, 1..=1000);
    for message in &messages[..800] {
        let n = message["payload"]["n"].as_u64().unwrap();
        assert_eq!(
            (&message["id"], &message["time"], &message["headers"]),
            (&json!(n), &json!(time_of(n)), &Value::Null)
        );
    }
}

#[test]
#[ignore = "needs Kafka"]
fn odd_records_survive_a_round_trip() {
    let mut scene = Scene::new(1);
    let tomorrow = epoch() + 86_400_000 + 1_800_000;
    let odd = json!([
        { "key": "plain", "value": "1", "time": epoch() + 9, "headers": [["z", "last"], ["a", "first"]] },
        { "key": "\u{ff}\u{0}\u{80}", "value": "\u{0}\u{fe}", "time": epoch(), "headers": [] },
        { "key": "k".repeat(3000), "value": "", "time": epoch() + 10, "headers": [["h", "1"], ["h", "2"], ["none", null], ["raw", "\u{ff}"]] },
        { "key": "plain", "value": null, "time": epoch() + 11, "headers": [["kafka-key", "00"], ["respool-unconverted", "x"]] },
        { "key": null, "value": null, "time": epoch() + 12, "headers": [["a\0b", "1"], ["a\0", null]] },
        { "key": "", "value": "2", "time": tomorrow, "headers": [] },
    ]);
    scene.ask("produce", json!({ "records": odd }));
    scene.once(IMPORT);
    let messages = scene.json_lines("respool read orders");
    assert_eq!(messages[0]["headers"], json!({ "a": "first", "z": "last" }));
    assert_eq!(messages[1]["key"], "0xff0080");
    assert_eq!(messages[1]["headers"]["kafka-timestamp"], epoch().to_string());
    assert_eq!(
        (&messages[2]["headers"]["h"], &messages[3]["tombstone"]),
        (&json!("2"), &json!(true))
    );
    assert!(
        messages[5]["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap()
            < jiff::Timestamp::now()
    );

    scene.once("respool kafka export orders $TOPIC-back --brokers $BROKERS --partitions 1");
    let back = scene.ask("read", json!({ "topic": format!("{}-back", scene.topic) }));
    assert_eq!(back, scene.ask("read", json!({})));
    scene.fails(2, "respool kafka move orders $GROUP", "invalid_setting");
}

#[test]
#[ignore = "needs Kafka"]
fn a_time_of_zero_comes_out_as_the_nearest_that_can_be_sent() {
    let mut scene = Scene::new(1);
    scene.ok(r#"echo 1 | respool produce orders --header kafka-timestamp=0"#);
    scene.once(super::EXPORT);
    assert_eq!(scene.ask("read", json!({}))[0]["time"], 1);
}

#[test]
#[ignore = "needs Kafka"]
fn a_killed_import_and_its_rivals_copy_each_record_once_beside_other_producers() {
    let mut scene = Scene::new(3);
    let mut running = Vec::new();
    for round in 0..8 {
        running.push(scene.start(IMPORT));
        scene.send(round * 2000 + 1..=round * 2000 + 2000);
        scene.ok("echo '{}' | respool produce orders --subject own");
        await_state("some progress", || count(&scene) > round * 2001 + 1);
        if round % 2 == 1 {
            running.clear();
        }
    }
    let last = scene.start(IMPORT);
    scene.ask("grow", json!({ "partitions": 4 }));
    scene.ask("produce", json!({ "records": [{ "partition": 3, "value": "{\"n\":16001}" }] }));
    await_state("the new partition", || count(&scene) == 16_009);
    assert_eq!(last.interrupt().0, 0);

    let mut messages = scene.json_lines("respool read orders");
    messages.retain(|message| message["subject"].is_null());
    assert_each_once(&messages, 1..=16_001);
    for message in &messages[..16_000] {
        let noted =
            message["headers"]["kafka-timestamp"].as_str().map(|time| time.parse().unwrap());
        let own =
            message["time"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_millisecond();
        assert_eq!(
            noted.unwrap_or(own),
            time_of(message["payload"]["n"].as_u64().unwrap()).as_millisecond()
        );
    }
    assert_eq!(sql(&scene, "SELECT sum(length(places)) FROM respool.kafka_pages"), "160010");
}

#[test]
#[ignore = "needs Kafka"]
fn records_that_expire_or_do_not_fit_and_a_topic_that_is_made_again_halt_it_by_name() {
    let mut scene = Scene::new(1);
    let once = format!("{IMPORT} --once");
    scene.fails(
        2,
        "respool kafka import nothing orders --brokers $BROKERS --once",
        "unknown_topic",
    );
    scene.send(1..=10);
    scene.once(IMPORT);
    scene.send(11..=20);
    scene.ask("expire", json!({ "offset": 15 }));
    assert!(scene.fails(1, &once, "link_overtaken").contains("offsets 10 to 14 of partition 0"));
    assert_eq!(findings(&scene, "")[0]["kind"], "kafka_link_stopped");
    let accepted = scene.once(&format!("{IMPORT} --accept-gap"));
    assert_eq!(
        (&accepted["copied"], &accepted["lost"], &accepted["halted"]),
        (&json!(5), &json!(5), &Value::Null)
    );

    scene.ok("respool stream set orders --max-message-size 100B");
    scene.ask(
        "produce",
        json!({ "records": [{ "value": "1" }, { "value": "2".repeat(101) }, { "value": "3" }] }),
    );
    assert!(scene.fails(1, &once, "not_copied").contains("record 0:21 "));
    assert_eq!(count(&scene), 16);
    assert_eq!(scene.once(&format!("{IMPORT} --skip 0:21"))["lost"], 6);

    scene.ask("delete", json!({}));
    scene.ask("create", json!({ "partitions": 1 }));
    scene.send(1..=40);
    assert!(scene.fails(1, &once, "topic_replaced").contains(&scene.topic));
    assert_eq!(count(&scene), 17);
    scene.ok("respool kafka unlink orders --force --yes");
    assert_eq!(scene.once(IMPORT)["copied"], 40);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_made_again_under_a_running_import_gives_it_nothing() {
    let mut scene = Scene::new(1);
    scene.send(1..=10);
    let mut import = scene.start(&format!("sh -c '{IMPORT} 2>&1'"));
    await_state("the import", || count(&scene) == 10);
    scene.ask("delete", json!({}));
    scene.ask("create", json!({ "partitions": 1 }));
    scene.send(1..=40);
    let error =
        std::iter::repeat_with(|| import.line()).find(|line| line.starts_with("error")).unwrap();
    assert!(error.contains("topic_replaced") || error.contains("unknown_topic"), "{error}");
    assert_eq!(count(&scene), 10);
}

#[test]
#[ignore = "needs Kafka"]
fn a_running_import_outlasts_a_crash_of_the_broker() {
    let mut broker = Broker::start().unwrap();
    let mut scene = Scene::on(&broker, Shell::new());
    scene.ask("create", json!({ "partitions": 3 }));
    scene.ok("respool stream create orders");
    let _import = scene.start(IMPORT);
    scene.send(1..=500);
    await_state("the first records", || count(&scene) == 500);
    broker.kill();
    broker.resume().unwrap();
    scene.send(501..=900);
    scene.ask("commit", json!({ "offset": 1 }));
    await_state("the rest, and a look at the groups", || {
        count(&scene) == 900
            && scene.json("respool stream show orders")["kafka"][0]["groups"] != json!([])
    });
    assert_each_once(&scene.json_lines("respool read orders"), 1..=900);
}
