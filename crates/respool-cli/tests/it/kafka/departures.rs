//! Groups that go to Kafka.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use respool_broker::Broker;
use serde_json::{Value, json};

use super::{CONSUME, EXPORT, MOVE, Scene, assert_each_once};
use crate::standby::await_state;
use crate::support::{Shell, sql};

fn lines_of(scene: &Scene, file: &str) -> Vec<Value> {
    scene
        .ok(&format!("cat {file}"))
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// Leaves the group with one share far ahead of the others.
fn handle_unevenly(scene: &Scene) -> Vec<Value> {
    let mut handled = scene.json_lines("respool consume orders $GROUP --until id:101");
    scene.ok("respool move orders $GROUP --to head --share 1,2,3,4,5,6,7 --yes");
    handled.extend(scene.json_lines("respool consume orders $GROUP --until id:301"));
    scene.ok("respool move orders $GROUP --to id:101 --share 1,2,3,4,5,6,7 --yes");
    assert!(handled.len() > 110);
    handled
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_crosses_under_traffic_though_the_export_is_killed_twenty_times_and_the_broker_too() {
    let mut broker = Broker::start().unwrap();
    let mut scene = Scene::on(&broker, Shell::new());
    scene.ask("create", json!({ "partitions": 6 }));
    scene.ok("respool stream create orders --shares 8");
    scene.ok(
        "respool group create orders $GROUP --effects one-way --start earliest --rate-limit 400",
    );
    let (produced, is_over) = (AtomicU64::new(0), AtomicBool::new(false));
    let exported = || sql(&scene, "SELECT coalesce(max(end_id), 0) FROM respool.kafka_links");

    thread::scope(|threads| {
        threads.spawn(|| {
            while !is_over.load(Ordering::Relaxed) {
                let before = produced.fetch_add(200, Ordering::Relaxed);
                scene.produce(before + 1..=before + 200);
            }
        });
        let crossing = threads.spawn(|| {
            let _members = ["a", "b"].map(|name| {
                scene.start(&format!("respool consume orders $GROUP --json >> {name}.ndjson"))
            });
            for kill in 0..22 {
                let (before, _export) = (exported(), scene.start(EXPORT));
                await_state("a commit", || exported() != before);
                if kill == 8 {
                    broker.kill();
                    broker.resume().unwrap();
                    let before = exported();
                    await_state("a commit to the restarted broker", || exported() != before);
                } else if kill == 15 {
                    let moved = scene.json(&format!("{MOVE} --yes --wait 2m"));
                    assert_eq!((&moved["repeat"], &moved["skip"]), (&json!(0), &json!(0)));
                }
            }
        });
        let crossed = crossing.join();
        is_over.store(true, Ordering::Relaxed);
        crossed.unwrap();
    });

    scene.once(EXPORT);
    let mut arrived = [lines_of(&scene, "a.ndjson"), lines_of(&scene, "b.ndjson")].concat();
    arrived.sort_by_key(|message| message["id"].as_u64());
    let (here, rest) = (arrived.len(), scene.ask("consume", json!({})));
    assert!(here > 100 && rest.len() > 100, "{here} here and {} in Kafka", rest.len());
    println!("{here} were handled here, and {} in Kafka", rest.len());
    arrived.extend(rest);
    assert_each_once(&arrived, 1..=produced.into_inner());
    assert!(scene.fails(3, CONSUME, "group_moved").contains(&scene.topic));
}

#[test]
#[ignore = "needs Kafka"]
fn away_from_a_barrier_the_overlap_is_counted_and_a_one_way_group_is_refused() {
    let mut scene = Scene::new(3);
    scene.produce(1..=400);
    scene.once(EXPORT);
    let handled = handle_unevenly(&scene);
    scene.ok("respool group set orders $GROUP --effects one-way");
    scene.fails(3, &format!("{MOVE} --yes"), "effects_undecided");

    let moved = scene.json(&format!("{MOVE} --allow-effects --yes"));
    assert_eq!(moved["kafka"]["offsets"], json!(scene.offsets()));
    assert!(moved["repeat"].as_u64().unwrap() > 0 && moved["effects_repeated"] == moved["repeat"]);
    // Straight back, it is where it was.
    assert_eq!(scene.json(&format!("{MOVE} --back --yes"))["cancelled"], moved["repeat"]);
    assert_eq!(scene.json("respool group show orders $GROUP")["unread"], 400 - handled.len());

    scene.ok(&format!("{MOVE} --allow-effects --yes"));
    let in_kafka = scene.ask("consume", json!({}));
    assert_eq!(json!(handled.len() + in_kafka.len() - 400), moved["repeat"]);
    scene.fails(
        3,
        "respool rewind $TOPIC $GROUP --kafka $BROKERS --to earliest --yes",
        "effects_undecided",
    );
    scene.produce(401..=410);
    scene.once(EXPORT);
    scene.ok(&format!("{MOVE} --back --yes"));
    assert_each_once(&scene.json_lines(CONSUME), 401..=410);
}

#[test]
#[ignore = "needs Kafka"]
fn a_member_in_sql_is_brought_to_a_barrier_too() {
    let mut scene = Scene::new(3);
    scene.produce(1..=5000);
    scene.once(EXPORT);
    handle_unevenly(&scene);
    sql(&scene, "CREATE TABLE handled (id bigint PRIMARY KEY)");
    let member = format!(
        "DO $$ DECLARE batch uuid; BEGIN LOOP
             CALL respool.lease_batch('orders', '{}', 'sql', 7, batch);
             INSERT INTO handled SELECT id FROM respool.batch_messages(batch) WHERE batch IS NOT NULL;
             IF batch IS NOT NULL THEN PERFORM respool.commit_batch(batch); END IF;
             COMMIT;
             -- It works only while a move lets it, so that it cannot reach the barrier by chance.
             WHILE NOT EXISTS (SELECT FROM respool.groups WHERE barrier IS NOT NULL OR lives_in IS NOT NULL) LOOP
                 COMMIT;
                 PERFORM pg_sleep(0.01);
             END LOOP;
         END LOOP; END $$",
        scene.group
    );
    thread::scope(|threads| {
        let member = threads.spawn(|| {
            crate::support::SERVER
                .command("psql")
                .args(["-XqAt", "-c", &member, &scene.url])
                .output()
        });
        await_state("the member", || sql(&scene, "SELECT count(*) FROM handled") != "0");
        assert_eq!(scene.json(&format!("{MOVE} --yes"))["repeat"], 0);
        assert!(
            String::from_utf8(member.join().unwrap().unwrap().stderr)
                .unwrap()
                .contains("group_moved")
        );
    });
    let last: u64 = sql(&scene, "SELECT max(id) FROM handled").parse().unwrap();
    let rest = scene.ask("consume", json!({}));
    let first = 5001 - rest.len() as u64;
    assert!(last < first && first <= 301, "{last}, {first}");
    assert_each_once(&rest, first..=5000);
}

#[test]
#[ignore = "needs Kafka"]
fn dead_letters_need_a_decision() {
    for (choice, expected) in [("reset", 7..=20), ("keep", 11..=20)] {
        let mut scene = Scene::new(1);
        scene.produce(1..=20);
        scene.once(EXPORT);
        scene.run(r#"respool consume orders $GROUP --max-attempts 1 --until id:11 --exec 'grep -qv "\"n\":7,"'"#);
        scene.fails(3, &format!("{MOVE} --yes"), "deliveries_block");
        let moved = scene.json(&format!("{MOVE} --deliveries {choice} --yes"));
        let counts = if choice == "reset" { [3, 0] } else { [0, 1] };
        assert_eq!(json!([moved["repeat"], moved["skip"]]), json!(counts));
        assert_each_once(&scene.ask("consume", json!({})), expected);
        if choice == "keep" {
            scene.fails(3, "respool dead redrive orders $GROUP --yes", "group_moved");
        }

        scene.ok(&format!("{MOVE} --back --yes"));
        let status = scene.json("respool group show orders $GROUP");
        assert_eq!(json!([status["unread"], status["dead"]]), json!([0, counts[1]]));
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_group_is_refused_ahead_of_the_export_before_its_start_and_behind_its_namesake() {
    let mut scene = Scene::new(2);
    let apply = format!("{MOVE} --yes");
    scene.produce(1..=20);
    scene.once(&format!("{EXPORT} --start id:11"));
    scene.fails(2, &apply, "unknown_group");
    scene.ok("respool group create orders $GROUP");
    assert!(scene.fails(3, &apply, "group_not_in_window").contains("10 messages to go"));

    scene.produce(21..=30);
    scene.ok(CONSUME);
    sql(&scene, "UPDATE respool.kafka_links SET seen_at = now() - interval '1 minute'");
    assert!(scene.fails(3, &apply, "group_not_in_window").contains("passed 10 messages"));

    scene.produce(31..=40);
    scene.once(EXPORT);
    scene.ask("consume", json!({}));
    assert!(scene.fails(3, &apply, "link_refused").contains("has read further"));
    assert_eq!(scene.link()["groups"][0]["reads"], "both");
    scene.ok(&format!("{MOVE} --back --yes && {apply}"));
    assert_eq!(scene.ask("consume", json!({})), [] as [Value; 0]);
}
