//! The fault run finds nothing in the product, and finds what is planted in it.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};

use serde_json::Value;

/// Runs it, and returns whether it passed and its report.
fn run(options: &str) -> (bool, Value) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_respool-lab"));
    command.args(["faults", "--json"]).args(options.split(' ')).stderr(Stdio::inherit());
    let output = command.output().unwrap();
    (output.status.success(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
#[ignore = "takes a minute and both cores"]
fn a_short_run_through_a_cut_over_and_failovers_breaks_no_promise() {
    let (passed, report) = run("--faults 30");
    assert!(passed, "{report:#}");
    for what in
        ["messages acknowledged", "transactional effects", "moves: cutover", "moves: failover"]
    {
        assert!(report["checked"][what].as_u64() > Some(0), "no {what} in {report:#}");
    }
}

#[test]
#[ignore = "takes a minute and both cores"]
fn the_checker_finds_every_planted_bug() {
    let mut unfound = BTreeSet::from(["effects-once", "nothing-lost", "key-order", "true-counts"]);
    // A bug shows only once the schedule hits it, so rounds go on until each has been hit.
    for seed in 1..=10 {
        let plants = "--plant no-fence,lossy-inbox,reordering,miscount";
        let (passed, report) = run(&format!(
            "--seed {seed} --faults 12 --only freeze-before-commit --moves-only {plants}"
        ));
        assert!(!passed);
        for folder in report["kept"].as_array().unwrap() {
            std::fs::remove_dir_all(folder.as_str().unwrap()).unwrap();
        }
        for violation in report["violations"].as_array().unwrap() {
            unfound.remove(violation["promise"].as_str().unwrap());
        }
        if unfound.is_empty() {
            return;
        }
    }
    panic!("no violation of {unfound:?}");
}
