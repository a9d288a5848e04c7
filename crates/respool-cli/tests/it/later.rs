//! Delayed messages and schedules.

use crate::support::Shell;

#[test]
fn a_delayed_message_is_listed_replaced_and_delivered() {
    let shell = Shell::with_orders(0);
    shell.ok("echo 1 | respool produce orders --key a --delay 1h");
    shell.ok("echo 2 | respool produce orders --key b --at 2031-03-03T09:14:00Z");
    let waiting = shell.json("respool delayed list orders --key b");
    assert_eq!(waiting[0]["deliver_at"], "2031-03-03T09:14:00Z");
    shell.exits(3, "respool delayed cancel orders");

    shell.ok("echo 3 | respool produce orders --key a --delay 200ms --replace");
    assert_eq!(shell.ok("respool consume orders audit --max 1"), "3\n");
    assert_eq!(shell.json("respool delayed cancel orders --yes")["count"], 1);
}

#[test]
fn a_schedule_produces_and_is_changed_only_on_request() {
    let shell = Shell::with_orders(0);
    let create = "respool schedule create tick --stream orders --payload 7 --cron";
    assert!(shell.exits(2, &format!("{create} 'every day'")).err.contains("30 9 * * MON-FRI"));
    shell.ok(&format!("{create} @yearly"));
    assert!(shell.run(&format!("{create} '* * * * * *'")).err.contains("schedule_exists"));
    shell.ok(&format!("{create} '* * * * * *' --replace"));
    let ticks = shell.json_lines("respool consume orders audit --max 1");
    assert_eq!(ticks[0]["headers"]["respool-schedule"], "tick");
    assert!(shell.exits(2, "respool schedule show tik").err.contains("tick"));
}
