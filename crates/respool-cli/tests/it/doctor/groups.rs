//! Findings about one group.

use serde_json::json;

use super::{assert_clean, findings, only};
use crate::standby::await_state;
use crate::support::{Shell, sql};

#[test]
fn a_backlog_with_no_member() {
    let mut shell = Shell::with_orders(5);
    shell.ok("respool group create orders idle --start head");
    assert!(shell.ok("respool doctor").contains("Nothing needs attention"));

    shell.ok("respool group create orders mailer");
    let found = only(&shell, "", "warning", "no_members").says("5 messages");
    assert_eq!((&found.0["stream"], &found.0["group"]), (&json!("orders"), &json!("mailer")));
    let text = shell.exits(1, "respool doctor").out;
    assert!(text.starts_with("warning[no_members]: group mailer of stream orders"), "{text}");
    assert!(text.contains(found.command()), "{text}");
    assert_clean(&shell, "--ignore no_members");
    shell.exits(2, "respool doctor --ignore no_member");

    assert_ne!(shell.run(&format!("{} --until-idle", found.command())).code, 0, "no handler");
    shell.variables.push(("HANDLER", "cat >> handled".to_owned()));
    found.mend(&shell, "--until-idle");
    assert_eq!(shell.ok("cat handled").matches("customer").count(), 5);
    assert_clean(&shell, "");
}

#[test]
fn a_member_that_has_died_counts_for_nothing_and_is_not_evicted_by_looking() {
    let shell = Shell::with_orders(1);
    let mut member = shell.start("respool consume orders mailer");
    member.line();
    drop(member);
    shell.ok("echo 1 | respool produce orders");
    await_state("the lease's end", || {
        sql(&shell, "UPDATE respool.members SET expires_at = now()");
        findings(&shell, "").iter().any(|finding| finding["kind"] == "no_members")
    });
    assert_eq!(sql(&shell, "SELECT count(*) FROM respool.members"), "1");
}

#[test]
fn a_share_that_stands_still_under_a_live_member() {
    let shell = Shell::with_orders(1);
    // The handler also ends with its folder, should the test fail.
    let hanging = "touch began; while [ -e began ]; do sleep 0.05; done";
    let _member = shell.start(&format!("respool consume orders mailer --exec '{hanging}'"));
    await_state("the handler", || shell.folder.path().join("began").exists());
    assert_clean(&shell, "");

    let share = shell.json("respool read orders")["share"].clone();
    let found = only(&shell, "--stalled-after 0", "critical", "stalled");
    found.says(&format!("Share {share} ")).mend(&shell, "");
    shell.ok("rm began && respool group verify orders mailer --wait");
    assert_clean(&shell, "--stalled-after 0");
}

#[test]
fn a_group_that_works_and_still_falls_behind() {
    let shell = Shell::with_orders(0);
    shell.ok("respool stream create clicks --shares 1 && respool group create clicks counter");
    shell.ok("seq 50 | respool produce clicks && respool consume clicks counter --max 5");
    // A trend needs some history.
    sql(&shell, "UPDATE respool.progress SET at = at - interval '1 minute'");
    shell.ok("respool group set clicks counter --rate-limit 1");
    let _member = shell.start("respool consume clicks counter > printed");
    await_state("the finding", || {
        shell.ok("seq 50 | respool produce clicks");
        findings(&shell, "--stalled-after 3s").iter().any(|found| found["kind"] == "falling_behind")
    });
    shell.ok("respool skip clicks counter --to head --yes");
    assert_clean(&shell, "");
}

#[test]
#[ignore = "long"]
fn members_that_take_a_dependency_to_be_down() {
    let shell = Shell::with_orders(20);
    shell.ok(
        "respool group create orders mailer --outage-after 3 --backoff 20ms --max-attempts 1000",
    );
    let _member = shell.start("respool consume orders mailer --exec 'test -e up'");
    await_state("the outage", || findings(&shell, "").iter().any(|f| f["kind"] == "backing_off"));
    only(&shell, "", "critical", "backing_off").mend(&shell, "");
    shell.ok("touch up && respool group verify orders mailer --wait");
    assert_clean(&shell, "");
}

#[test]
fn dead_letters_and_the_shares_that_they_halt() {
    for (ordering, severity, words) in
        [("key", "warning", "1 dead letter."), ("strict", "critical", "on 1 share.")]
    {
        let shell = Shell::with_orders(1);
        shell.ok(&format!("respool group create orders mailer --ordering {ordering}"));
        shell.run("respool consume orders mailer --exec false --max-attempts 1 --until-idle");
        only(&shell, "", severity, "dead_letters").says(words).mend(&shell, "--yes");
        only(&shell, "", "warning", "no_members").says("1 message ");
    }
}

#[test]
fn a_pause_is_a_notice_until_it_is_forgotten() {
    let shell = Shell::with_orders(0);
    shell.ok("respool group create orders mailer && respool group pause orders mailer");
    only(&shell, "", "notice", "paused");
    sql(
        &shell,
        "UPDATE respool.groups SET pause_turned_at = pause_turned_at - interval '50 hours'",
    );
    shell.ok("respool group pause orders mailer");
    only(&shell, "", "warning", "paused").says("for 2d").mend(&shell, "");
    assert_clean(&shell, "");

    shell.ok("respool group pause orders mailer");
    only(&shell, "", "notice", "paused");
}

#[test]
fn a_gap_is_news_until_retention_is_made_to_wait() {
    let shell = Shell::with_orders(5);
    shell.ok("respool group create orders mailer");
    shell.ok("respool stream set orders --retention 1ms --allow-drop-past-committed");
    shell.ok("respool upkeep --once");
    let found = only(&shell, "", "warning", "gap").says("5 messages");
    assert_clean(&shell, "--forgotten-after 0");
    found.mend(&shell, "");
    assert_clean(&shell, "");
}
