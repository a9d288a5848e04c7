//! Latest values, compaction and erasure.

use respool_embedded::Server;

use crate::standby::pair_on;
use crate::support::{Shell, ids};

#[test]
fn a_compacted_stream_keeps_each_keys_latest_and_a_rewind_counts_the_rest() {
    let shell = Shell::with_orders(46);
    shell.ok("respool consume orders audit --until-idle");
    let mut latest = ids(&shell.json_lines("respool latest orders"));
    latest.sort_unstable();
    assert_eq!(latest, Vec::from_iter(24..=46));

    shell.ok("respool stream set orders --compact");
    assert_eq!(shell.json("respool upkeep --once")["compacted"], 23);
    assert_eq!(ids(&shell.json_lines("respool read orders")), latest);
    let plan = shell.json("respool rewind orders audit --to earliest --dry-run");
    assert_eq!([&plan["repeat"], &plan["gone"]], [23, 23]);
}

#[test]
fn an_erasure_asks_first_and_names_the_standby_that_it_has_not_reached() {
    let primary = Server::temporary().unwrap();
    let shell = pair_on(&primary, 5);
    let mirror = r#"respool mirror --to "$STANDBY" --once"#;
    let on_standby = || ids(&shell.json_lines(r#"respool read orders --url "$STANDBY""#));
    shell.ok(mirror);
    shell.exits(3, "respool erase orders --key 3");
    let erased = shell.exits(0, "respool erase orders --key 3 --wait 0s --yes");
    assert!(erased.err.contains("still holds the key"), "{erased:?}");
    assert_eq!(on_standby().len(), 5);
    shell.ok(mirror);
    assert_eq!(on_standby(), [1, 2, 4, 5]);
}
