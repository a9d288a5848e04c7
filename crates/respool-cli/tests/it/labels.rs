//! Subjects and payload versions.

use serde_json::json;

use crate::support::Shell;

/// 50 orders, whose customers are their subjects. `c1` has three.
fn by_customer() -> Shell {
    let shell = Shell::new();
    shell.write("orders.ndjson", crate::support::orders(50));
    shell.ok("respool stream create orders");
    shell.ok("respool produce orders orders.ndjson --subject-field customer");
    shell
}

#[test]
fn a_group_counts_gets_and_repeats_only_its_subjects() {
    let shell = by_customer();
    shell.ok("respool group create orders one --subject c1");
    assert_eq!(shell.json("respool group show orders one")["unread"], 3);
    let echo = "respool consume orders one --until-idle --exec 'echo $RESPOOL_ID $RESPOOL_SUBJECT'";
    assert_eq!(shell.ok(&format!("{echo} | sort -n")), "1 c1\n24 c1\n47 c1\n");
    assert_eq!(shell.json("respool rewind orders one --to earliest --dry-run")["repeat"], 3);

    let change = "respool group set orders one --subject c1 --subject c2";
    shell.exits(3, change);
    shell.exits(2, &format!("{change} --max-attempts 2 --yes"));
    assert_eq!(shell.json(&format!("{change} --yes"))["applied"], true);
    shell.ok("respool rewind orders one --to earliest --yes");
    let again = shell.json_lines("respool consume orders one --until-idle");
    assert!(again.iter().all(|one| one["repeat"] == (one["subject"] == "c1")) && again.len() == 6);
}

#[test]
fn a_bad_subject_or_pattern_is_refused_with_a_good_one_and_nothing_goes_in() {
    let shell = by_customer();
    shell.write("bad.ndjson", "{\"type\": \"a.b\"}\n{\"type\": \"a b\"}\n");
    let error = shell.exits(2, "respool produce orders bad.ndjson --subject-field type").err;
    assert!(error.contains("line 2") && error.contains("order.paid"), "{error}");
    assert_eq!(shell.json("respool stream show orders")["messages"], 50);
    let error = shell.exits(2, "respool read orders --subject 'a.>.b'").err;
    assert!(error.contains("order.*.paid"), "{error}");
}

#[test]
fn a_newer_version_waits_and_the_stream_says_who_has_yet_to_read_it() {
    let shell = Shell::with_orders(2);
    shell.ok("echo 3 | respool produce orders --payload-version 2");
    let old = shell.exits(1, "respool consume orders audit --until-idle --payload-version 1");
    assert!(old.out.lines().count() == 2 && old.err.contains("version_unknown"), "{old:?}");
    assert!(shell.exits(1, "respool doctor").out.contains("newer_code_awaited"));
    let versions = shell.json("respool stream show orders")["versions"].clone();
    let unread = [0, 1].map(|n| versions[n]["unhandled"].clone());
    assert_eq!(unread, [json!({}), json!({ "audit": 1 })], "{versions}");
    assert_eq!(shell.ok("respool consume orders audit --until-idle --payload-version 2"), "3\n");
}
