//! A mailer that is a shell command, on a bad day.

use serde_json::json;

use crate::doctor::findings;
use crate::standby::{pair_on, produce};
use crate::support::{SERVER, Shell};

fn mail(shell: &Shell, stream: &str, flags: &str) {
    shell
        .ok(&format!("respool consume {stream} mailer {flags} --exec '{{ cat; echo; }} >> mails'"));
}

/// The numbers in the mailer's log, sorted.
fn mails(shell: &Shell) -> Vec<u64> {
    let numbers = shell.ok("tr -dc '0-9\n' < mails | sort -n");
    numbers.split_whitespace().map(|n| n.parse().unwrap()).collect()
}

/// A shell on the new primary, whose mailer holds 11 to 30. The old primary has mailed 1 to 20.
pub(crate) fn holding() -> Shell {
    let mut shell = pair_on(&SERVER, 30);
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    shell.ok("respool policy set orders --group mailer --restart suppress-effects --owner ops");
    mail(&shell, "orders", "--max 10");
    shell.ok(r#"respool mirror --to "$STANDBY" --once"#);
    mail(&shell, "orders", "--max 10");
    shell.ok(r#"respool failover --url "$STANDBY" --yes"#);
    shell.url.clone_from(&shell.variables[1].1);
    mail(&shell, "orders", "--until-idle");
    shell
}

#[test]
fn each_mail_goes_out_once_through_a_lost_primary_a_recovery_a_rewind_and_a_cut_over() {
    let shell = holding();
    produce(&shell, "$PRIMARY", 31..=40);
    shell.exits(3, "respool reconcile --recover --yes");
    shell.ok(r#"respool reconcile --primary "$PRIMARY" --recover --yes"#);
    mail(&shell, "orders", "--max 15");
    shell.ok("respool rewind orders mailer --to earliest --suppress-effects --yes");
    shell.ok("respool stream create orders-v2 --shares 3");
    shell.ok("respool cutover open orders orders-v2 --backfill");
    shell.ok("respool cutover move orders mailer --yes");
    mail(&shell, "orders-v2", "--until-idle");

    assert_eq!(mails(&shell), Vec::from_iter(1..=40));
    shell.ok("respool group verify orders-v2 mailer");
}

#[test]
fn held_messages_are_reported_until_somebody_has_decided_on_each() {
    let shell = holding();
    assert_eq!(shell.json("respool group show orders mailer")["held"], 20);
    assert!(shell.exits(1, "respool group verify orders mailer").err.contains("20 held"));
    let found = findings(&shell, "");
    let held = found.iter().find(|finding| finding["kind"] == "held_messages").unwrap();
    assert!(shell.ok(held["command"].as_str().unwrap()).contains(r#"{"n":11}"#));
    let listed = shell.json("respool effects list orders mailer 12 99");
    assert_eq!((listed.as_array().unwrap().len(), &listed[0]["payload"]), (1, &json!({"n": 12})));

    shell.exits(3, "respool effects release orders mailer");
    let preview = shell.json("respool effects release orders mailer --dry-run");
    assert_eq!((&preview["applied"], &preview["count"]), (&json!(false), &json!(20)));
    shell.ok("respool effects dismiss orders mailer $(seq 11 20) --reason 'in the log' --yes");
    assert_eq!(shell.json("respool effects release orders mailer --yes")["count"], 10);
    mail(&shell, "orders", "--until-idle");

    assert_eq!(mails(&shell), Vec::from_iter(1..=30));
    assert!(shell.ok("respool history orders mailer").contains("in the log"));
    assert_eq!(shell.json("respool effects list orders mailer"), json!([]));
    shell.ok("respool group verify orders mailer");
}

#[test]
fn what_only_a_missing_primary_knows_is_printed_as_unknown() {
    let shell = holding();
    let report = shell.ok("respool reconcile");
    let row = report.lines().find(|line| line.contains("mailer")).unwrap();
    assert!(row.contains("unknown"), "{report}");
}

#[test]
fn a_command_that_was_killed_is_told_so_when_it_runs_again() {
    for (end, is_uncertain) in [("exit 1", "false"), ("kill -9 $$", "true")] {
        let shell = Shell::with_orders(1);
        shell.ok(
            "respool group create orders mailer --effects one-way --start earliest --backoff 1ms",
        );
        let command =
            format!("echo $RESPOOL_UNCERTAIN >> flags; [ $RESPOOL_ATTEMPT = 2 ] || {end}");
        shell.ok(&format!("respool consume orders mailer --max 1 --exec '{command}'"));
        assert_eq!(shell.ok("cat flags"), format!("false\n{is_uncertain}\n"));
    }
}

fn switch_to_a_restored_dump(shell: &mut Shell) {
    let dump = SERVER.command("pg_dump").arg(&shell.url).output().unwrap();
    shell.write("dump.sql", dump.stdout);
    shell.url = SERVER.create_database().unwrap();
    let mut psql = SERVER.command("psql");
    let restored = psql.args(["-Xq", &shell.url, "-f"]).arg(shell.folder.path().join("dump.sql"));
    assert!(restored.output().unwrap().status.success());
}

#[test]
fn a_recovery_reports_what_it_did_though_a_later_fork_has_no_old_primary() {
    let mut shell = holding();
    produce(&shell, "$PRIMARY", 31..=40);
    switch_to_a_restored_dump(&mut shell);
    shell.ok("respool failover --restored --yes");
    let report = shell.ok(r#"respool reconcile --primary "$PRIMARY" --recover --yes"#);
    assert!(report.contains("deliver up to 20 ") && report.contains("Appended 10"), "{report}");
}

#[test]
fn a_restored_dump_is_critical_until_somebody_says_that_it_lost_nothing() {
    let mut shell = Shell::with_orders(5);
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    shell.exits(3, "respool failover --restored --yes");
    switch_to_a_restored_dump(&mut shell);

    let found = findings(&shell, "");
    let fork = found.iter().find(|finding| finding["kind"] == "fork_undecided").unwrap();
    assert_eq!(fork["severity"], "critical");
    shell.ok("respool failover --restored --lossless --yes");
    assert_eq!(shell.json_lines("respool consume orders mailer --until-idle")[4]["effects"], true);
    shell.ok("respool doctor");
}
