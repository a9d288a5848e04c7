//! Findings about one stream.

use super::{assert_clean, only};
use crate::support::{Shell, sql};

#[test]
fn retention_that_a_group_holds_back() {
    const FLAGS: &str = "--ignore no_members";
    let shell = Shell::with_orders(5);
    shell.ok("respool consume orders mailer --max 2 && respool stream set orders --retention 1h");
    assert_clean(&shell, FLAGS);

    shell.ok("respool stream set orders --retention 1ms");
    let found = only(&shell, FLAGS, "warning", "retention_held_back");
    found.says("Group mailer keeps 3 messages").mend(&shell, "--yes");
    assert_clean(&shell, "");
}

#[test]
fn an_inbox_is_not_drained_by_looking() {
    let shell = Shell::with_orders(1);
    sql(&shell, "SELECT respool.produce('orders', '1'), respool.produce('orders', '2')");
    only(&shell, "", "warning", "inbox_undrained").says("2 messages");
    let found = only(&shell, "", "warning", "inbox_undrained").says("2 messages");
    found.mend(&shell, "");
    assert_clean(&shell, "");

    // With upkeep running, a young row is about to be drained.
    sql(&shell, "SELECT respool.produce('orders', '3')");
    assert_clean(&shell, "");
    sql(&shell, "UPDATE respool.inbox SET time = time - interval '3 hours'");
    only(&shell, "", "warning", "inbox_undrained").says("1 message, the oldest for 3h");
}

#[test]
fn a_forgotten_window_is_led_to_its_end_one_command_at_a_time() {
    let shell = Shell::with_orders(0);
    shell.ok("respool group create orders mailer && respool stream create orders-v2");
    shell.ok("respool cutover open orders orders-v2");
    only(&shell, "", "notice", "window_open").says("orders-v2");

    let forgotten = || only(&shell, "--forgotten-after 0", "warning", "window_open");
    forgotten().mend(&shell, "--yes");
    forgotten().mend(&shell, "--yes");
    assert_clean(&shell, "--forgotten-after 0");
    sql(&shell, "UPDATE respool.windows SET closed_at = closed_at - interval '8 days'");
    forgotten().says("quiet period").mend(&shell, "--yes");
    assert_clean(&shell, "--forgotten-after 0");
}
