//! `replay`, `skip --id` and `consume --until`, and the words that describe a group's state.

use crate::standby::await_state;
use crate::support::{Shell, ids};

#[test]
fn a_key_comes_again_and_can_be_watched_and_called_off() {
    let shell = Shell::with_orders(100);
    shell.ok("respool consume orders indexer --until-idle");
    let replay = "respool replay orders indexer --from earliest --key c7";
    assert_eq!(shell.json(&format!("{replay} --dry-run"))["repeat"], 5);
    shell.ok(&format!("{replay} --yes"));
    assert!(shell.ok("respool group show orders indexer").contains("replay"));
    shell.exits(1, "respool group verify orders indexer");

    assert_eq!(ids(&shell.json_lines("respool consume orders indexer --max 2")), [7, 30]);
    assert_eq!(shell.json("respool undo orders indexer --yes")["cancelled"], 3);
    assert_eq!(shell.ok("respool consume orders indexer --until-idle"), "");
    let history = shell.ok("respool history orders indexer");
    assert!(history.contains("of one key") && !history.contains("c7"), "{history}");

    let _member = shell.start("respool consume orders indexer > again");
    shell.ok(&format!("{replay} --until id:60 --yes && respool watch orders indexer --timeout 1m"));
    shell.ok("respool group verify orders indexer --wait 1m");
    assert_eq!(shell.ok("cat again").lines().count(), 3);
}

#[test]
fn named_messages_are_passed_over_and_a_member_ends_at_a_position() {
    let shell = Shell::with_orders(10);
    shell.ok("respool group create orders indexer");
    assert_eq!(shell.json("respool skip orders indexer --id 2,4 --yes")["skip"], 2);
    assert_eq!(ids(&shell.json_lines("respool consume orders indexer --until id:7")), [1, 3, 5, 6]);
    assert_eq!(shell.json("respool group show orders indexer")["unread"], 4);
}

#[test]
fn a_group_in_trouble_is_not_called_running() {
    let shell = Shell::with_orders(1);
    shell.ok("respool group create orders indexer --backoff 10ms --max-backoff 10ms --max-attempts 1000 --outage-after 0");
    let _member = shell
        .start("respool consume orders indexer --exec 'echo no route >&2; false' 2> /dev/null");
    await_state("the finding", || shell.run("respool doctor").out.contains("stuck_retry"));
    let shown = shell.ok("respool group show orders indexer");
    assert!(
        shown.contains("failing") && shown.contains("no route") && !shown.contains("running"),
        "{shown}"
    );

    shell.ok("respool skip orders indexer --id 1 --yes");
    shell.ok("respool doctor");
}
