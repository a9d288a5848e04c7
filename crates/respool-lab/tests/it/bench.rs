//! The benchmark runs and reports. No time is asserted.

use std::process::Command;

use serde_json::Value;

/// Its standard output and error.
fn bench(arguments: &str) -> [String; 2] {
    let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
    let output = command.arg("bench").args(arguments.split(' ')).output().unwrap();
    let texts = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{}", texts[1]);
    texts
}

#[test]
#[ignore = "needs PgQ, pgmq's crate and the clients: see .ci/run"]
fn every_workload_runs_beside_its_peers_and_judges_its_targets() {
    let [report, _] = bench("--scale 0.005 --runs 1 --without redis,nats,kafka --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["missing"], serde_json::json!([]));

    let mut judged = Vec::new();
    for figure in report["figures"].as_array().unwrap() {
        if figure["holds"].is_boolean() {
            judged.push(figure["workload"].as_str().unwrap());
        }
    }
    judged.dedup();
    let workloads = "flow flow-large replay tasks connections latency sql-latency command-line mirror \
                     workers sql-member clients subjects delays lookup idle backlog steady pinned soak";
    assert_eq!(judged.join(" "), workloads);
}

#[test]
#[cfg(feature = "kafka")]
#[ignore = "needs Kafka: see .ci/kafka"]
fn kafka_runs_with_both_durabilities_and_its_links_are_judged() {
    let [table, _] = bench("flow kafka-links --scale 0.005 --runs 1 --without pgq,pgmq,redis,nats");
    for figure in [
        "respool / Kafka (default: no fsync)",
        "respool / Kafka (fsync each batch)",
        "export / producer",
        "import, resident",
    ] {
        assert!(table.contains(figure), "{table}");
    }
}

#[test]
#[ignore = "long"]
fn a_workload_prints_a_table_and_a_missing_peer_is_named() {
    let [table, notes] = bench("flow --scale 0.003 --runs 2 --without pgq,pgmq,redis,kafka");
    let (_, rows) = table.split_once("TARGET\n").unwrap();
    assert!(rows.lines().all(|row| row.starts_with("flow ")), "{table}");
    assert!(rows.contains("respool / bare blobs") && !rows.contains("PgQ"), "{table}");
    assert_ne!(rows.contains("NATS"), notes.contains("missing: NATS"), "{table}{notes}");
}

#[test]
#[ignore = "long"]
fn a_workload_that_fails_is_named_and_those_before_it_are_printed() {
    let broken = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&broken, "SELECT 1 / 0").unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
    command.args("bench lookup sql-member --scale 0.003 --runs 1 --pgmq-sql".split(' '));
    let output = command.arg(broken.path()).output().unwrap();
    let [table, error] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(!output.status.success() && error.contains("sql-member failed"), "{error}");
    assert!(table.contains("\nlookup ") && !table.contains("\nsql-member "), "{table}");
}
