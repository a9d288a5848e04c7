//! The commands that the pages on Kafka show are run as they stand.

use serde_json::json;

use super::{BROKER, Scene, assert_each_once};
use crate::docs::outputs;
use crate::support::Shell;

/// With the names that a page uses. No two pages may use the same.
fn scene_of(topic: &str, group: &str) -> Scene {
    let mut scene = Scene::on(&BROKER, Shell::new());
    (scene.topic, scene.group) = (topic.to_owned(), group.to_owned());
    scene
}

#[test]
#[ignore = "needs Kafka"]
fn the_page_on_links_works() {
    let mut scene = scene_of("payments", "nobody");
    scene.ask("create", json!({ "partitions": 2 }));
    scene.send(1..=30);
    scene.ok("respool stream create orders");
    outputs(&scene, include_str!("../../../../../docs/kafka.md"));
    assert_each_once(&scene.ask("consume", json!({ "topic": "orders-copy" })), 1..=30);
}

#[test]
#[ignore = "needs Kafka"]
fn the_page_on_kafka_s_groups_works() {
    let mut scene = scene_of("clicks", "indexer");
    scene.ask("create", json!({ "partitions": 2 }));
    scene.send(1..=30);
    scene.ask("consume", json!({}));
    let before = scene.offsets();
    let printed = outputs(&scene, include_str!("../../../../../docs/kafka-groups.md"));
    assert!(printed[3].contains("bad deploy"), "{printed:?}");
    assert_eq!(scene.offsets(), before);
}

#[test]
#[ignore = "needs Kafka"]
fn the_runbook_for_leaving_kafka_works() {
    let mut scene = scene_of("orders", "billing");
    scene.ask("create", json!({ "partitions": 3 }));
    scene.send(1..=90);
    let mut arrived = scene.ask("consume", json!({ "max": 40 }));
    outputs(&scene, include_str!("../../../../../docs/runbooks/leave-kafka.md"));
    arrived.extend(scene.json_lines("respool consume orders billing --until-idle"));
    assert_each_once(&arrived, 1..=90);
}

#[test]
#[ignore = "needs Kafka"]
fn the_runbook_for_outgrowing_postgresql_works() {
    let mut scene = scene_of("orders-events", "shipping");
    scene.ok("respool stream create orders");
    scene.ok("respool group create orders shipping --effects one-way --start earliest");
    scene.produce(1..=90);
    let mut arrived = scene.json_lines("respool consume orders shipping --until id:41");
    outputs(&scene, include_str!("../../../../../docs/runbooks/outgrow-postgres.md"));
    arrived.extend(scene.ask("consume", json!({})));
    assert_each_once(&arrived, 1..=90);
}
