//! What holds for every command: names, exit codes, secrets and terminals.

use serde_json::{Value, json};

use crate::support::{Shell, sql};

#[test]
fn no_command_makes_a_stream_from_a_misspelt_name() {
    let shell = Shell::new();
    assert_eq!(shell.json("respool stream list"), json!([]));
    shell.exits(2, "respool read orders");

    shell.ok("respool stream create orders");
    for script in [
        "produce ordres",
        "read ordres",
        "consume ordres audit",
        "group create ordres audit",
        "stream set ordres",
    ] {
        let ran = shell.exits(2, &format!("respool {script}"));
        assert!(ran.err.contains("Did you mean \"orders\"?"), "{script}: {}", ran.err);
    }
    assert_eq!(shell.json("respool stream list").as_array().unwrap().len(), 1);
}

#[test]
fn creating_again_keeps_what_is_stored_and_refuses_another_shape() {
    let shell = Shell::new();
    shell.ok("respool stream create orders --shares 4 --retention 7d");
    let again = shell.json("respool stream create orders --retention 1h");
    assert_eq!(
        (&again["created"], &again["config"]["retention_ms"]),
        (&json!(false), &json!(604_800_000))
    );
    shell.exits(2, "respool stream create orders --shares 5");
    shell.exits(2, "respool stream create \"a'; DROP TABLE x\"");
}

#[test]
fn deleting_needs_a_yes() {
    let shell = Shell::with_orders(3);
    shell.ok("respool group create orders audit");
    for delete in ["respool group delete orders audit", "respool stream delete orders"] {
        shell.exits(3, delete);
        assert_eq!(shell.json(&format!("{delete} --dry-run"))["applied"], false);
        assert_eq!(shell.json(&format!("{delete} --yes"))["applied"], true);
        shell.exits(2, &format!("{delete} --yes"));
    }
}

#[test]
fn an_error_has_a_code_that_explain_knows() {
    let shell = Shell::with_orders(1);
    let ran = shell.exits(2, "respool read orders --from '2026-03-03 09:14' --json");
    let error = &serde_json::from_str::<Value>(&ran.err).unwrap()["error"];
    assert!(error["next_step"].as_str().unwrap().contains("2026-03-03T09:14:00Z"), "{error}");
    assert_eq!(shell.json(&format!("respool explain {}", error["code"]))["exit_code"], 2);
}

#[test]
fn a_password_is_never_printed() {
    let shell = Shell::new();
    let absent = format!("host={} password=hunter2", shell.folder.path().display());
    for (code, url) in [(1, absent.as_str()), (2, "postgres://me:hunter2@[broken/db")] {
        let ran = shell.exits(code, &format!("RESPOOL_URL='{url}' respool stream list"));
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
        assert!(!shell.ok(&format!("RESPOOL_URL='{url}' respool --help")).contains("hunter2"));
    }
}

#[test]
fn a_password_is_not_printed_from_a_url_in_the_wrong_place() {
    let shell = Shell::with_orders(1);
    shell.ok("respool group create orders audit");
    let long = format!("postgres://me:{}@db/shop", "hunter2 ".repeat(20));
    for url in ["postgres://me:hunter2@db/shop", "host=db password=hunter2", &long] {
        for script in [
            "respool \"$U\"",
            "respool stream list \"$U\"",
            "respool stream show \"$U\" --json",
            "respool stream create \"$U\"",
            "respool stream list --schema \"$U\"",
            "respool embedded status --data-dir \"$U\"",
            "respool group show orders \"$U\"",
            "respool read orders --from \"$U\"",
            "respool read orders --max \"$U\"",
            "respool produce orders \"$U\"",
            "respool produce orders --key-field \"$U.\"",
            "respool explain \"$U\"",
            "respool reconcile \"$U\"",
            "RESPOOL_SCHEMA=$U RESPOOL_DATA_DIR=$U RESPOOL_NO_LISTEN=$U respool read --help",
            "RESPOOL_MIRROR_URL=$U respool mirror --help",
        ] {
            let ran = shell.run(&format!("U='{url}'; {script}"));
            let printed = ran.out + &ran.err;
            assert!(!printed.is_empty() && !printed.contains("hunter2"), "{script}: {printed}");
        }
    }
}

#[test]
fn every_url_can_come_from_a_variable_and_none_chooses_the_kind_of_failover() {
    let (primary, mut standby) = (Shell::with_orders(3), Shell::empty());
    primary.ok(&format!("RESPOOL_MIRROR_URL='{}' respool mirror --once", standby.url));
    let ran = standby.exits(2, "respool failover --dry-run --primary");
    assert!(ran.err.contains("RESPOOL_PRIMARY_URL"), "{}", ran.err);

    standby.variables.push(("RESPOOL_PRIMARY_URL", primary.url.clone()));
    let drill: Value = serde_json::from_str(&standby.run("respool failover --json").out).unwrap();
    assert_eq!(drill["kind"], "unplanned");
    assert_eq!(standby.json("respool failover --primary --yes")["kind"], "planned");
    assert_eq!(standby.json("respool reconcile --primary")["stranded"], 0);
}

#[test]
fn a_relative_time_counts_back_from_the_clock_of_the_database() {
    let shell = Shell::with_orders(10);
    shell.ok(
        "respool consume orders audit --until-idle --max-attempts 1 --exec '[ $RESPOOL_ID != 1 ]'",
    );
    // From here on the database says that an hour has passed, and this machine does not.
    sql(
        &shell,
        "CREATE FUNCTION public.statement_timestamp() RETURNS timestamptz
         RETURN pg_catalog.statement_timestamp() + interval '1 hour';
         DO $$ BEGIN
             EXECUTE format('ALTER DATABASE %I SET search_path = public, pg_catalog', current_database());
         END $$",
    );
    for (minutes, all) in [(50, 0), (70, 1)] {
        let ago = format!("{minutes}m ago");
        let lines = |script: String| shell.ok(&script).lines().count();
        assert_eq!(lines(format!("respool read orders --from '{ago}'")), 10 * all);
        assert_eq!(lines(format!("respool read orders --until '{ago}'")), 10 - 10 * all);
        let group = shell.json(&format!("respool group create orders g{minutes} --start '{ago}'"));
        assert_eq!(group["unread"], 10 * all);
        for to in [&ago, &format!("as-of:{ago}")] {
            let plan = shell.json(&format!("respool rewind orders audit --to '{to}' --dry-run"));
            assert_eq!(plan["repeat"], 9 * all, "{to}");
        }
        for (flag, count) in [("since", all), ("until", 1 - all)] {
            let letters = shell.json(&format!("respool dead list orders audit --{flag} '{ago}'"));
            assert_eq!(letters.as_array().unwrap().len(), count, "{flag}");
        }
    }
}

#[test]
fn creating_a_group_again_can_make_it_one_way_but_never_repeatable() {
    let shell = Shell::with_orders(1);
    shell.ok("respool group create orders mailer");
    for effects in ["one-way", "repeatable"] {
        let group = shell.json(&format!("respool group create orders mailer --effects {effects}"));
        assert_eq!(group["config"]["effects"], "one-way");
    }
}

#[test]
fn the_printed_migration_installs_a_working_schema() {
    let shell = Shell::empty();
    shell.ok("respool migrate --print --schema bus > schema.sql");
    let mut psql = crate::support::SERVER.command("psql");
    let psql = psql.args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f", "schema.sql", &shell.url]);
    assert!(psql.current_dir(&shell.folder).status().unwrap().success());

    assert_eq!(shell.json("respool upkeep --once --schema bus")["expired"], 0);
    assert_eq!(shell.json("respool migrate --schema bus")["version"], 2);
    shell.exits(2, "respool upkeep --once");
}

#[test]
#[ignore = "needs `script` from util-linux, for a terminal"]
fn at_a_terminal_stored_text_is_escaped_and_consume_asks_first() {
    let shell = Shell::with_orders(0);
    shell.write("raw", "\x1b[2Jgone\u{9b}\n");
    shell.ok("respool produce orders raw --raw");
    for read in ["read orders", "read orders --json"] {
        let screen = shell.ok(&format!("script -qec 'respool {read}' /dev/null"));
        assert!(screen.contains("gone") && !screen.contains(['\x1b', '\u{9b}']), "{screen:?}");
    }

    let consume = "script -qec 'respool consume orders audit --until-idle' /dev/null";
    assert!(shell.exits(3, &format!("echo n | {consume}")).out.contains("respool read"));
    assert_eq!(shell.json("respool group list"), json!([]));
    assert!(shell.ok(&format!("echo y | {consume}")).contains("gone"));
}

#[test]
fn bash_completes_commands_and_flags() {
    let shell = Shell::at(String::new());
    let complete = |words: &str| {
        let script = format!(
            "source <(respool completions bash); COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _respool respool ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        shell.ok(&format!("bash -c '{script}'"))
    };
    assert_eq!(complete("respool rew"), "rewind\n");
    assert_eq!(complete("respool cutover retire --acc"), "--accept-loss\n");
    for other in ["zsh", "fish"] {
        assert!(shell.ok(&format!("respool completions {other}")).contains("accept-loss"));
    }
}

#[test]
#[cfg(not(feature = "kafka"))]
fn without_kafka_s_client_its_commands_say_how_to_get_it() {
    let shell = Shell::new();
    for command in [
        "kafka import orders orders --brokers localhost:9092",
        "kafka export orders orders --brokers localhost:9092",
        "kafka move orders billing",
        "rewind orders billing --to earliest --kafka localhost:9092",
        "history orders billing --kafka localhost:9092",
        "watch orders billing --kafka localhost:9092",
    ] {
        assert!(shell.exits(2, &format!("respool {command}")).err.contains("--features kafka"));
    }
}
