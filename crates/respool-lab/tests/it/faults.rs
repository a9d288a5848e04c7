//! The fault run finds nothing in the product, and finds what is planted in it.

use std::process::{Command, Stdio};

use serde_json::Value;

/// Runs it, and returns whether it passed and its report.
fn run(options: &str) -> (bool, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
    command.args(["faults", "--json"]).args(options.split(' ')).stderr(Stdio::inherit());
    let output = command.output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

fn passes_with(options: &str, counts: &[&str]) {
    let (passed, report) = run(options);
    assert!(passed, "{report:#}");
    for what in ["messages acknowledged", "one-way effects"].iter().chain(counts) {
        assert!(report["checked"][what].as_u64() > Some(0), "no {what} in {report:#}");
    }
}

/// Each of `unfound` is a promise, and a word in the detail of its violation.
fn finds(options: &str, mut unfound: Vec<(&str, &str)>) {
    // A bug shows only once the schedule hits it, so rounds go on until each has been hit.
    for seed in 1..=10 {
        let (_, report) = run(&format!("--seed {seed} {options}"));
        for folder in report["kept"].as_array().unwrap() {
            std::fs::remove_dir_all(folder.as_str().unwrap()).unwrap();
        }
        for violation in report["violations"].as_array().unwrap() {
            let detail = violation["detail"].as_str().unwrap();
            unfound.retain(|&(promise, word)| {
                !(violation["promise"] == promise && detail.contains(word))
            });
        }
        if unfound.is_empty() {
            return;
        }
    }
    panic!("no violation of {unfound:?}");
}

#[test]
#[cfg(feature = "kafka")]
#[ignore = "needs Kafka and the clients: see .ci/run"]
fn failovers_with_kafka_and_every_kind_of_member_break_no_promise() {
    // This seed opens no window, which would make the round much longer.
    passes_with(
        "--plot failovers --seed 2 --faults 10 --clients --kafka",
        &[
            "messages stranded and recovered",
            "messages delayed",
            "messages compacted",
            "keys erased",
            "Kafka brokers killed",
        ],
    );
}

/// One test, since rounds that run side by side starve each other.
#[test]
#[ignore = "takes some minutes and both cores: see .ci/run"]
fn short_rounds_break_no_promise_and_the_checker_finds_every_planted_bug() {
    passes_with(
        "--plot cutover --faults 20",
        &["transactional effects", "moves: cutover", "windows that convert"],
    );
    passes_with("--plot restores --faults 10", &["held messages dismissed"]);

    let freezes = "--faults 12 --only freeze-before-commit";
    finds(
        &format!("--plot moves {freezes} --plant no-fence,lossy-inbox,reordering,miscount"),
        ["effects-once", "nothing-lost", "key-order", "true-counts"].map(|it| (it, "")).into(),
    );
    finds(
        &format!(
            "--plot restores {freezes} --plant blind-failover,flagged-failover,no-flag,wide-flag,no-hold"
        ),
        vec![
            ("no-second-effect", "mailer"),
            ("no-second-effect", "worker"),
            ("no-second-effect", "texter"),
            ("few-uncertain", "pager"),
            ("no-effect-missing", "printer"),
        ],
    );
}
