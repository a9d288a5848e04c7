//! `rewind`, `skip`, `move`, `undo`, `apply`, `history` and `watch`.

use serde_json::{Value, json};

use crate::support::{Shell, ids};

fn caught_up(count: u64) -> Shell {
    let shell = Shell::with_orders(count);
    shell.ok("respool consume orders indexer --until-idle");
    shell
}

fn counts(plan: &Value) -> Value {
    json!([plan["applied"], plan["repeat"], plan["skip"], plan["recovered"]])
}

fn unread(shell: &Shell) -> Value {
    shell.json("respool group show orders indexer")["unread"].clone()
}

#[test]
fn a_rewind_changes_nothing_until_it_is_confirmed_and_then_repeats_what_it_said() {
    let shell = caught_up(1707);
    let rewind = "respool rewind orders indexer --to id:1001";

    let plan = shell.json(&format!("{rewind} --dry-run --yes"));
    assert_eq!(counts(&plan), json!([false, 707, 0, 0]));
    assert_eq!((&plan["first_id"], &plan["last_id"]), (&json!(1001), &json!(1707)));
    assert!(shell.exits(3, rewind).out.contains("707"));
    assert_eq!(unread(&shell), 0);

    assert_eq!(
        counts(&shell.json(&format!("{rewind} --yes --reason 'bad deploy'"))),
        json!([true, 707, 0, 0])
    );
    let again = shell.json_lines("respool consume orders indexer --until-idle");
    assert_eq!(ids(&again), Vec::from_iter(1001..=1707));
    assert!(again.iter().all(|message| message["repeat"] == true));
    let record = &shell.json("respool history orders indexer")[0];
    assert_eq!((&record["reason"], &record["repeated"]), (&json!("bad deploy"), &json!(707)));
}

#[test]
fn a_misspelt_group_is_bad_input_and_is_not_created() {
    let shell = caught_up(3);
    let ran = shell.exits(2, "respool rewind orders indxer --to earliest --yes");
    assert!(ran.err.contains("Did you mean \"indexer\"?"), "{}", ran.err);
    assert_eq!(shell.json("respool stream show orders")["groups"], json!(["indexer"]));
}

#[test]
fn a_time_in_the_future_rewinds_nothing_and_says_why() {
    let shell = caught_up(3);
    assert!(
        shell.ok("respool rewind orders indexer --to 2999-01-01T00:00Z --yes").contains("future")
    );
    assert_eq!(shell.json("respool history orders indexer"), json!([]));
}

#[test]
fn an_undone_skip_recovers_what_it_passed() {
    let shell = Shell::with_orders(100);
    shell.ok("respool consume orders indexer --max 19");
    assert_eq!(
        counts(&shell.json("respool skip orders indexer --to id:80 --yes")),
        json!([true, 0, 60, 0])
    );
    shell.ok("respool consume orders indexer --max 10");
    assert_eq!(counts(&shell.json("respool undo orders indexer --yes")), json!([true, 10, 0, 60]));
    assert_eq!(ids(&shell.json_lines("respool consume orders indexer --max 1")), [20]);
}

#[test]
fn exported_positions_move_a_group_however_a_spreadsheet_saved_them() {
    let shell = Shell::with_orders(100);
    shell.ok("respool consume orders indexer --max 30");
    let (csv, json) = (
        shell.ok("respool group export orders indexer"),
        shell.ok("respool group export orders indexer --json"),
    );
    shell.ok("respool consume orders indexer --until-idle");

    let saved =
        format!("\u{feff}Positions on Tuesday\r\n{}", csv.replace(',', ";").replace('\n', "\r\n"));
    for file in [&csv, &json, &saved] {
        shell.write("positions", file);
        let plan = shell.json("respool move orders indexer --from-file positions --dry-run");
        assert_eq!(counts(&plan), json!([false, 70, 0, 0]), "{file}");
    }
    for bad_row in ["orders,indexer,3,1,0", "orders,indexer,8,1,0"] {
        shell.write("positions", format!("{csv}{bad_row}\n"));
        let ran = shell.exits(2, "respool move orders indexer --from-file positions --yes");
        assert!(ran.err.contains("line 10"), "{}", ran.err);
    }
    shell.write("positions", csv.replace("orders", "refunds"));
    shell.exits(2, "respool move orders indexer --from-file positions --yes");
    assert_eq!(unread(&shell), 0);
}

#[test]
fn a_saved_plan_applies_once() {
    let shell = caught_up(50);
    shell.ok("respool rewind orders indexer --to back:20 --save plan.json");
    assert_eq!(unread(&shell), 0);
    assert_eq!(counts(&shell.json("respool apply plan.json --yes")), json!([true, 20, 0, 0]));
    assert!(shell.exits(3, "respool apply plan.json --yes").err.contains("plan_stale"));
    assert_eq!(unread(&shell), 20);
}

#[test]
fn one_way_effects_need_a_start_and_a_decision() {
    let shell = caught_up(5);
    shell.exits(3, "respool rewind orders indexer --to earliest --suppress-effects --yes");
    shell.exits(2, "respool group create orders mailer --effects one-way");
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    shell.ok("respool consume orders mailer --max 3");

    shell.exits(3, "respool rewind orders mailer --to earliest --yes");
    shell.ok("respool rewind orders mailer --to earliest --suppress-effects --yes");
    let messages = shell.json_lines("respool consume orders mailer --until-idle");
    let effects: Vec<_> = messages.iter().map(|message| message["effects"] == true).collect();
    assert_eq!(effects, [false, false, false, true, true]);
}

#[test]
fn watch_passes_only_once_members_have_resumed() {
    let shell = Shell::with_orders(200);
    let mut member = shell.start("respool consume orders indexer --version-label fixed-1.2");
    let first: Vec<_> = (0..200).map(|_| member.line()).collect();
    shell.ok("respool group verify orders indexer --wait");
    shell.exits(3, "respool rewind orders indexer --to id:101 --if-stopped --yes");

    assert!(
        shell
            .ok("respool rewind orders indexer --to id:101 --stay-paused --yes")
            .contains("fixed-1.2")
    );
    assert!(shell.exits(1, "respool watch orders indexer --timeout 0").err.contains("paused"));

    shell.ok("respool group resume orders indexer");
    assert_eq!(Vec::from_iter((0..100).map(|_| member.line())), first[100..]);
    assert_eq!(shell.json("respool watch orders indexer --timeout 1m")["resumed"], true);
    assert_eq!(member.interrupt(), (0, String::new()));
}

#[test]
fn a_move_that_changes_no_position_still_leaves_the_group_paused() {
    let shell = caught_up(1);
    shell.ok("respool rewind orders indexer --to head --stay-paused --yes");
    assert_eq!(shell.json("respool group show orders indexer")["paused"], true);
    assert_eq!(shell.json("respool history orders indexer"), json!([]));
}

#[test]
fn it_moves_a_group_after_all_that_commits_as_it_is_paused() {
    let shell = Shell::with_orders(1);
    shell.ok("mkfifo begun may_end");
    let _member = shell.start("respool consume orders indexer --exec 'echo > begun; cat may_end'");
    shell.ok("cat begun");
    let rewind = "respool rewind orders indexer --to earliest --stay-paused --yes";
    shell.exits(3, &format!("{rewind} --if-stopped"));
    let is_paused = r#"respool group show orders indexer --json | grep -q '"paused": *true'"#;
    shell.ok(&format!("{rewind} & until {is_paused}; do :; done; echo > may_end; wait $!"));
    assert_eq!(unread(&shell), 1);
}

#[test]
fn a_pause_waits_for_the_handler_in_hand() {
    let shell = Shell::with_orders(1);
    shell.ok("mkfifo begun may_end");
    let _member = shell.start("respool consume orders indexer --exec 'echo > begun; cat may_end'");
    shell.ok("cat begun");
    let refused = shell.exits(1, "respool group pause orders indexer --wait 0s");
    assert!(refused.err.contains("stays paused"), "{refused:?}");
    shell.ok("respool group pause orders indexer & echo > may_end; wait $!");
    assert_eq!(unread(&shell), 0);
}
