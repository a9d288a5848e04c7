//! `--all-groups`: twelve live groups on three streams.

use serde_json::Value;

use crate::standby::await_state;
use crate::support::{Running, Shell, orders};

const STREAMS: [&str; 3] = ["orders", "payments", "parcels"];
const GROUPS: [&str; 4] = ["audit", "mailer", "search", "totals"];
const ALL: &str = "orders,payments,parcels --all-groups";

fn each_group() -> impl Iterator<Item = (&'static str, &'static str)> {
    STREAMS.into_iter().flat_map(|stream| GROUPS.map(|group| (stream, group)))
}

/// Each member prints what it gets into a file of its own. The three `mailer`s are one-way.
fn estate() -> (Shell, Vec<Running>) {
    let shell = Shell::new();
    for stream in STREAMS {
        shell.ok(&format!("respool stream create {stream}"));
        shell.ok(&format!(
            "respool group create {stream} mailer --effects one-way --start earliest"
        ));
    }
    let start = |(stream, group)| {
        shell.ok(&format!("respool consume {stream} {group} --until-idle"));
        shell.start(&format!("respool consume {stream} {group} --json > {stream}-{group}"))
    };
    let members = each_group().map(start).collect();
    (shell, members)
}

fn order(shell: &Shell, count: u64) {
    shell.write("more.ndjson", orders(count));
    for stream in STREAMS {
        shell.ok(&format!("respool produce {stream} more.ndjson --key-field customer"));
    }
    shell.ok(&format!("respool group verify {ALL} --wait 1m"));
}

/// The ids of the deliveries that have `flag` set, sorted.
fn delivered(shell: &Shell, plan: &Value, flag: &str) -> Vec<u64> {
    let name = |field: &str| plan[field].as_str().unwrap();
    let lines = shell.ok(&format!("cat {}-{}", name("stream"), name("group")));
    let seen = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut ids: Vec<_> =
        seen.filter(|one| one[flag] == true).map(|one| one["id"].as_u64().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[test]
#[ignore = "long"]
fn one_plan_gives_each_its_previewed_span_and_no_effect_repeats() {
    let (shell, _members) = estate();
    order(&shell, 30);
    let deployed = shell.json("respool group show orders audit")["time"].take();
    order(&shell, 20);

    let rewind = format!("respool rewind {ALL} --to as-of:{deployed}");
    shell.exits(3, &format!("{rewind} --yes"));
    let preview = shell.json(&format!("{rewind} --suppress-effects --save plan.json"));
    let applied = shell.json("respool apply plan.json --yes");
    shell.ok(&format!("respool watch {ALL} --timeout 1m && respool group verify {ALL} --wait 1m"));

    assert_eq!(applied["repeat"], preview["repeat"]);
    let plans = preview["groups"].as_array().unwrap();
    assert_eq!(plans.len(), 12);
    for plan in plans {
        let again = delivered(&shell, plan, "repeat");
        assert_eq!(
            [&plan["repeat"], &plan["first_id"], &plan["last_id"]],
            [again.len() as u64, again[0], 50]
        );
        assert!(again.ends_with(&Vec::from_iter(31..=50)), "{again:?}");
        let with_effects = delivered(&shell, plan, "effects");
        assert_eq!(
            with_effects.len(),
            if plan["group"] == "mailer" { 50 } else { 50 + again.len() }
        );
    }
}

#[test]
#[ignore = "long"]
fn with_one_member_holding_on_none_moves() {
    let (shell, mut members) = estate();
    order(&shell, 5);
    members.pop().unwrap().interrupt();
    shell.ok("echo 1 | respool produce parcels");
    let hanging = "touch began; while [ -e began ]; do sleep 0.05; done";
    let _slow = shell.start(&format!("respool consume parcels totals --exec '{hanging}'"));
    await_state("the handler", || shell.folder.path().join("began").exists());

    let rewind = format!("respool rewind {ALL} --to earliest --suppress-effects --yes");
    let refused = shell.run(&format!("{rewind} --wait 3s"));
    assert!(
        refused.err.contains("members_hold_on") && refused.err.contains("parcels"),
        "{refused:?}"
    );
    for (stream, group) in each_group() {
        assert_eq!(shell.json(&format!("respool history {stream} {group}")), serde_json::json!([]));
    }

    shell.ok(&format!("respool group pause {ALL} --except parcels/totals"));
    assert_eq!(
        shell.json(&format!("{rewind} --except totals"))["groups"].as_array().unwrap().len(),
        9
    );
    let undone = shell.json(&format!("respool undo {ALL} --yes"));
    assert_eq!(undone["groups"].as_array().unwrap().len(), 9);
    shell.ok(&format!(
        "rm began && respool group resume {ALL} && respool group verify {ALL} --wait 1m"
    ));
    assert!(!shell.ok("cat orders-audit").contains(r#""repeat":true"#));
}
