//! `consume`.

use crate::support::{Shell, ids, orders, sql};

/// That of the group `audit`, which must have spent no attempt.
pub(crate) fn unread(shell: &Shell) -> u64 {
    let status = shell.json("respool group show orders audit");
    assert_eq!(["retrying", "waiting", "dead"].map(|count| &status[count]), [0, 0, 0]);
    status["unread"].as_u64().unwrap()
}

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
    assert_eq!((ran.out, unread(&shell)), (orders(1), 19_999));

    shell.exits(1, "respool consume orders audit > /dev/full");
    let ran = shell.exits(1, "respool consume orders audit --max 5 >&-");
    assert!(ran.err.contains("standard output is closed"), "{}", ran.err);
    assert_eq!(unread(&shell), 19_999);
}

#[test]
fn a_reader_that_dies_leaves_unread_exactly_what_it_did_not_take() {
    // The shell's `read` takes a byte at a time, so it never takes more than its line.
    for taken in [0, 333] {
        let shell = Shell::with_orders(500);
        let reader = format!("for n in $(seq {taken}); do read line; done; head -c 1");
        shell.ok(&format!("respool consume orders audit --until-idle | ({reader})"));
        assert_eq!(unread(&shell), 500 - taken);
        let rest = shell.ok("respool consume orders audit --until-idle");
        assert_eq!(orders(taken) + &rest, orders(500));
    }
}

#[test]
fn a_ctrl_c_that_also_ends_the_reader_commits_what_that_had_taken() {
    let shell = Shell::with_orders(500);
    let reader = "for n in $(seq 333); do read line; done; kill -INT $(cat pid)";
    shell.ok(&format!("sh -c 'echo $$ > pid; exec respool consume orders audit' | ({reader})"));
    assert_eq!(unread(&shell), 500 - 333);
}

#[test]
fn a_payload_with_a_line_break_never_passes_for_two_messages() {
    let shell = Shell::with_orders(3);
    sql(
        &shell,
        r"SELECT respool.produce_bytes('orders', convert_to(payload, 'UTF8'))
          FROM unnest(ARRAY[E'[1,\r\n2]\n', E'two\nlines', 'last']) payload",
    );
    for command in ["read orders", "consume orders audit --until-idle"] {
        let ran = shell.exits(1, &format!("respool {command}"));
        assert_eq!(ran.out, orders(3) + "[1,  2] \n");
        assert!(ran.err.contains("message 5") && ran.err.contains("--json"), "{}", ran.err);
    }
    assert_eq!(unread(&shell), 2);
    let rest = shell.json_lines("respool consume orders audit --until-idle");
    assert_eq!((ids(&rest), rest[0]["payload"].as_str()), (vec![5, 6], Some("two\nlines")));
}

#[test]
fn a_delivery_with_effects_off_is_passed_on_only_if_that_is_asked_for() {
    let shell = Shell::with_orders(5);
    shell.ok("respool group create orders audit --start earliest --effects one-way");
    shell.ok("respool consume orders audit --until-idle");
    let ways = [
        ("", false),
        ("--exec 'echo sent'", false),
        ("--exec 'echo sent' --json", false),
        ("--json", true),
        ("--deliver-suppressed", true),
        ("--exec 'echo sent' --deliver-suppressed", true),
    ];
    for (count, (flags, is_passed_on)) in (5..).zip(ways) {
        shell.ok("respool rewind orders audit --to earliest --suppress-effects --yes");
        shell.ok("echo 1 | respool produce orders");
        let ran = shell.exits(0, &format!("respool consume orders audit --until-idle {flags}"));
        assert_eq!(ran.out.lines().count(), if is_passed_on { count + 1 } else { 1 }, "{flags}");
        let is_counted = ran.err.contains(&format!("{count} messages had effects off"));
        assert_eq!((is_counted, unread(&shell)), (!is_passed_on, 0), "{flags}: {}", ran.err);
    }
}

#[test]
fn a_misspelt_one_way_group_runs_no_command_unless_it_is_given_a_start() {
    let shell = Shell::with_orders(2);
    shell.ok("respool group create orders mailer --start head --effects one-way");
    shell.ok("respool group create orders indexer");
    let consume = |name| format!("respool consume orders {name} --until-idle --exec 'echo sent'");
    for name in ["mialer", "Mailer", "mailers", "mail"] {
        let ran = shell.exits(3, &format!("{} --yes", consume(name)));
        assert!(ran.out.is_empty() && ran.err.contains("\"mailer\""), "{ran:?}");
    }
    assert_eq!(shell.json("respool group list").as_array().unwrap().len(), 2);
    for name in ["mailers --start earliest", "indexers", "billing"] {
        assert_eq!(shell.ok(&consume(name)), "sent\nsent\n");
    }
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
