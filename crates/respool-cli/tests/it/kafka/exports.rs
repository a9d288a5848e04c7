//! Copying a stream into a topic.

use serde_json::{Value, json};

use super::{BROKER, EXPORT, Scene, assert_each_once, in_key_order};
use crate::standby::await_state;
use crate::support::{Shell, sql};

#[test]
#[ignore = "needs Kafka"]
fn each_message_lands_where_the_java_producer_would_put_it_with_its_labels() {
    let mut scene = Scene::new(7);
    scene.produce(1..=500);
    assert_eq!(scene.once(EXPORT)["copied"], 500);
    assert_eq!(scene.once(EXPORT)["copied"], 0);
    let exported = scene.ask("read", json!({}));
    assert_each_once(&exported, 1..=500);

    let twin = format!("{}-java", scene.topic);
    scene.ask("create", json!({ "topic": twin, "partitions": 7 }));
    let keys: Vec<_> =
        exported.iter().map(|record| json!({ "key": record["key"], "value": "" })).collect();
    let by_java = scene.ask("produce", json!({ "topic": twin, "records": keys }));
    assert!(exported.iter().map(|record| &record["partition"]).eq(&by_java));

    scene.ok(r#"echo '{"id": "a"}' | respool produce orders --key k --subject order.paid --payload-version 2 \
                --header x=y --idempotency-field id && respool produce orders --key k --tombstone"#);
    scene.once(EXPORT);
    scene.ok(
        "respool stream create copy && respool kafka import $TOPIC copy --brokers $BROKERS --once",
    );
    let content = |stream| {
        let mut messages = scene.json_lines(&format!("respool read {stream} --key k"));
        for message in &mut messages {
            message
                .as_object_mut()
                .unwrap()
                .retain(|name, _| !["id", "share", "time"].contains(&name.as_str()));
        }
        messages
    };
    assert_eq!((content("copy"), content("copy").len()), (content("orders"), 2));
    scene.fails(3, "respool kafka import $TOPIC orders --brokers $BROKERS --once", "link_refused");
}

#[test]
#[ignore = "needs Kafka"]
fn it_creates_its_topic_holds_retention_and_shows_its_lag() {
    let mut scene = Scene::on(&BROKER, Shell::new());
    scene.ok("respool stream create orders --shares 3");
    scene.produce(1..=50);
    assert_eq!(scene.once(&format!("{EXPORT} --start id:21"))["copied"], 30);
    scene.produce(51..=70);
    scene.ok("respool stream set orders --retention 1ms --yes && respool upkeep --once && respool upkeep --once");
    let shown = scene.json("respool stream show orders");
    assert_eq!((&shown["earliest"], &shown["kafka"][0]["lag"]), (&json!(51), &json!(20)));
    assert_eq!(shown["held_back_by"]["topic"], scene.topic);
    assert_eq!(
        sql(&scene, "SELECT count(*) FROM respool.kafka_pages"),
        "0",
        "the map expires with its messages"
    );
    scene.fails(3, "respool kafka unlink orders --yes", "link_refused");
    scene.ok("respool stream create other");
    scene.fails(3, "respool cutover open orders other", "window_refused");

    scene
        .ok("respool stream set orders --allow-drop-past-committed --yes && respool upkeep --once");
    assert!(
        scene.fails(1, &format!("{EXPORT} --once"), "link_overtaken").contains("messages 51 to 70")
    );
    scene.ok("respool stream set orders --retention forever");
    scene.produce(71..=80);
    assert_eq!(scene.once(&format!("{EXPORT} --accept-gap"))["lost"], 20);
    let mut numbers = in_key_order(&scene.ask("read", json!({})));
    numbers.sort_unstable();
    assert_eq!(numbers, Vec::from_iter((21..=50).chain(71..=80)));

    // A link that is begun again knows from Kafka how far the earlier one was.
    scene.ok("respool kafka unlink orders --yes");
    scene.produce(81..=85);
    assert_eq!(scene.once(EXPORT)["copied"], 5);
}

#[test]
#[ignore = "needs Kafka"]
fn a_message_that_kafka_refuses_halts_it_by_name_after_all_before_it() {
    for (settings, refused) in [
        (
            json!({ "max.message.bytes": "3000" }),
            "head -c 6000 /dev/urandom | base64 -w0 | respool produce orders --raw",
        ),
        (json!({ "cleanup.policy": "compact" }), "echo 0 | respool produce orders"),
    ] {
        let mut scene = Scene::on(&BROKER, Shell::new());
        scene.ask("create", json!({ "partitions": 2, "settings": settings }));
        scene.ok("respool stream create orders");
        scene.produce(1..=300);
        scene.ok(refused);
        scene.produce(301..=400);
        assert!(scene.fails(1, &format!("{EXPORT} --once"), "not_copied").contains("message 301 "));
        assert_each_once(&scene.ask("read", json!({})), 1..=300);
        assert!(scene.link()["halted"].as_str().unwrap().contains("message 301 "));

        let passed = scene.once(&format!("{EXPORT} --skip 301"));
        assert_eq!(
            (&passed["lost"], &passed["lag"], &passed["halted"]),
            (&json!(1), &json!(0), &Value::Null)
        );
        assert_each_once(&scene.ask("read", json!({})), 1..=400);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_second_export_takes_over_and_a_forgotten_position_is_taken_from_the_database() {
    let mut scene = Scene::new(2);
    let mut first = scene.start(&format!("sh -c '{EXPORT} 2>&1'"));
    scene.produce(1..=100);
    await_state("the export", || scene.json("respool stream show orders")["kafka"][0]["lag"] == 0);
    scene.once(EXPORT);
    scene.produce(101..=200);
    assert!(
        std::iter::repeat_with(|| first.line())
            .find(|line| line.starts_with("error"))
            .unwrap()
            .contains("link_taken_over")
    );

    scene.ask("forget", json!({ "group": format!("-{}", scene.topic) }));
    assert_eq!(scene.once(EXPORT)["copied"], 100);
    assert_each_once(&scene.ask("read", json!({})), 1..=200);
}

#[test]
#[ignore = "needs Kafka"]
fn a_process_that_ends_between_the_two_commits_repeats_and_loses_nothing() {
    let mut scene = Scene::new(3);
    scene.once(EXPORT);
    let fail =
        "CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''planted''; END'";
    sql(&scene, fail);
    for (round, step) in (0..).zip([
        "INSERT ON respool.kafka_pages FOR EACH ROW",
        "UPDATE ON respool.kafka_links FOR EACH ROW WHEN (NEW.end_id > OLD.end_id)",
    ]) {
        scene.produce(round * 200 + 1..=round * 200 + 200);
        sql(&scene, &format!("CREATE TRIGGER planted BEFORE {step} EXECUTE FUNCTION fail()"));
        assert!(scene.exits(1, &format!("{EXPORT} --once")).err.contains("planted"));
        sql(&scene, &format!("DROP TRIGGER planted ON {}", step.split(' ').nth(2).unwrap()));
        assert_eq!(scene.once(EXPORT)["copied"], [200, 0][round as usize]);
    }
    assert_each_once(&scene.ask("read", json!({})), 1..=400);

    // The map is whole too.
    scene.ok(
        "respool consume orders $GROUP --until id:301 && respool kafka move orders $GROUP --yes",
    );
    assert_each_once(&scene.ask("consume", json!({})), 301..=400);
}
