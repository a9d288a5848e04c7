//! The benchmark runs and reports. No time is asserted.

use std::process::Command;

use serde_json::Value;

fn bench(arguments: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
    let output = command.arg("bench").args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_workload_reports_a_sample_for_each_run() {
    let report = bench("--messages 2500 --history 1501 --runs 2 --json");
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!((190..=210).contains(&report["mean_payload_bytes"].as_u64().unwrap()), "{report}");

    let mut workloads = Vec::new();
    for figure in report["figures"].as_array().unwrap() {
        assert_eq!(figure["samples"].as_array().unwrap().len(), 2, "{figure}");
        let spread = ["min", "median", "max"].map(|name| figure[name].as_f64().unwrap());
        assert!(spread[0] > 0.0 && spread.is_sorted(), "{figure}");
        workloads.push(figure["workload"].as_str().unwrap());
    }
    workloads.dedup();
    assert_eq!(workloads, ["throughput", "mirror", "rewind"]);
}

#[test]
fn one_workload_runs_alone_and_prints_a_table() {
    let table = bench("rewind --messages 1 --history 1 --runs 1");
    let (_, rows) = table.split_once("UNIT\n").unwrap();
    assert_eq!(rows.lines().filter(|row| row.starts_with("rewind")).count(), 2, "{table}");
    assert_eq!(rows.lines().count(), 2, "{table}");
}
