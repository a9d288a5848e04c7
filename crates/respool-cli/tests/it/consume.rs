//! `consume`.

use crate::support::{Shell, ids, orders};

#[test]
fn max_commits_exactly_that_many_and_an_existing_group_resumes() {
    let shell = Shell::with_orders(3000);
    assert_eq!(shell.ok("respool consume orders audit --max 1234"), orders(1234));
    assert_eq!(shell.json("respool group show orders audit")["unread"], 3000 - 1234);

    let ran = shell.exits(0, "respool consume orders audit --start head --until-idle");
    assert!(ran.err.contains("--start is not used"), "{}", ran.err);
    assert_eq!(orders(1234) + &ran.out, orders(3000));
}

#[test]
fn what_a_closed_pipe_or_a_full_disk_did_not_accept_stays_unread() {
    let shell = Shell::with_orders(20_000);
    let ran = shell.exits(0, "(respool consume orders audit; echo \"exit $?\" >&2) | head -1");
    assert!(ran.err.ends_with("exit 0\n"), "{}", ran.err);
    // A pipe accepts as much as its buffer holds.
    let unread = shell.json("respool group show orders audit")["unread"].as_u64().unwrap();
    assert!(unread >= 19_000, "{unread}");

    shell.exits(1, "respool consume orders audit > /dev/full");
    let status = shell.json("respool group show orders audit");
    assert_eq!((status["unread"].as_u64(), status["retrying"].as_u64()), (Some(unread), Some(0)));
}

#[test]
fn ctrl_c_commits_what_was_printed_and_leaves_the_group() {
    let shell = Shell::with_orders(20_000);
    let mut member = shell.start("respool consume orders audit");
    let first = member.line();
    let (code, more) = member.interrupt();

    assert_eq!(code, 0);
    assert_eq!(shell.json("respool group show orders audit")["members"], serde_json::json!([]));
    assert_eq!(
        first + &more + &shell.ok("respool consume orders audit --until-idle"),
        orders(20_000)
    );
}

#[test]
fn a_new_group_starts_where_it_is_told() {
    let shell = Shell::with_orders(10);
    let messages = shell.json_lines("respool consume orders audit --start id:8 --until-idle");
    assert_eq!(ids(&messages), [8, 9, 10]);
    let flags = ["attempt", "repeat", "effects"].map(|field| messages[0][field].to_string());
    assert_eq!(flags, ["1", "false", "true"]);
    assert_eq!(shell.json("respool history orders audit")[0]["skip"], 7);
}

#[test]
fn a_command_gets_the_message_as_data_and_never_as_code() {
    let shell = Shell::with_orders(0);
    let payload = r#"{"k":"$(touch owned); `touch owned`"}"#;
    shell.write("in.ndjson", payload);
    shell.ok("respool produce orders in.ndjson --key-field k");

    let out = shell.ok(r#"respool consume orders audit --until-idle --exec 'echo "$RESPOOL_ID $RESPOOL_KEY"; cat'"#);
    assert_eq!(out, format!("1 $(touch owned); `touch owned`\n{payload}"));
    assert!(!shell.folder.path().join("owned").exists());
}
