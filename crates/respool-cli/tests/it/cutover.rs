//! `respool cutover`: flags, fields, exit codes, and an operator that is killed.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Shell, ids, orders};

/// `billing` has handled 20 of `count` orders, and `orders-v2` is empty.
fn ready(count: u64) -> Shell {
    let shell = Shell::with_orders(count);
    shell.ok("respool consume orders billing --max 20");
    shell.ok("respool stream create orders-v2 --shares 5");
    shell
}

fn eventually(holds: impl Fn() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60), "timed out");
        std::thread::sleep(Duration::from_millis(20));
    }
}

#[test]
fn a_move_shows_its_plan_and_needs_consent() {
    let shell = ready(50);
    shell.exits(2, "respool cutover status orders");
    shell.exits(2, "respool cutover open orders orders-v2 --convert missing");
    shell.ok("respool cutover open orders orders-v2");
    let short = shell.exits(3, "respool cutover move orders billing --yes");
    assert!(short.err.contains("30 messages"), "{short:?}");
    shell.ok("respool cutover open orders orders-v2 --backfill");
    assert!(shell.exits(2, "respool cutover move orders biling --yes").err.contains("billing"));
    shell.exits(3, "respool cutover move orders billing");
    assert_eq!(shell.json("respool cutover move orders billing --dry-run")["applied"], false);

    for (verb, stream) in [("move", "orders-v2"), ("back", "orders")] {
        let command = format!("respool cutover {verb} orders billing --yes");
        let moved = shell.json(&command);
        let counts = ["applied", "repeat", "skip", "recovered"].map(|field| &moved[field]);
        assert_eq!(json!(counts), json!([true, 0, 0, 0]));
        for field in ["first_id", "last_id", "first_time", "last_time", "shares"] {
            assert!(moved.get(field).is_some(), "{field}");
        }
        assert_eq!(shell.json(&command)["applied"], false);
        let status = shell.json("respool cutover status orders");
        assert_eq!(status["groups"][0]["reads"], stream);
        assert_eq!(status["groups"][0]["unread"], 30);
    }
}

#[test]
fn a_gap_is_counted_and_exported() {
    let shell = ready(50);
    shell.ok("respool cutover open orders orders-v2");
    let command = "respool cutover move orders billing --place newest --export-gap gap --yes";
    assert_eq!(shell.json(command)["skip"], 30);
    assert_eq!(shell.ok("cat gap"), orders(50)[orders(20).len()..]);
    assert!(shell.exits(3, "respool consume orders billing").err.contains("orders-v2"));
}

#[test]
fn ending_a_window_needs_consent_and_is_refused_while_it_is_not_safe() {
    let shell = ready(50);
    shell.ok("respool cutover open orders orders-v2");
    assert!(shell.exits(3, "respool cutover close orders --yes").err.contains("billing"));
    shell.exits(3, "respool cutover close orders --force");
    assert_eq!(shell.json("respool cutover close orders --force --dry-run")["state"], "open");
    assert_eq!(shell.json("respool cutover close orders --force --yes")["state"], "closed");
    assert!(shell.exits(3, "echo 1 | respool produce orders").err.contains("orders-v2"));
    shell.exits(3, "respool cutover retire orders --accept-loss --yes");
    shell.exits(3, "respool cutover abort orders --yes");
    assert_eq!(shell.json("respool cutover reopen orders")["state"], "open");
    assert_eq!(shell.json("respool cutover abort orders --yes")["applied"], true);
    shell.ok("echo 1 | respool produce orders");
    shell.ok("respool stream delete orders-v2 --yes");
}

/// Kills `step` a little later each time, until a run ends by itself.
fn survive(shell: &Shell, step: &str) {
    let delays = std::iter::successors(Some(0.005), |delay| Some(delay * 1.3));
    for delay in delays.take_while(|&delay| delay < 60.0) {
        let ran = shell.run(&format!("timeout -s KILL {delay:.3} respool cutover {step}; exit $?"));
        if ran.code != 128 + 9 {
            assert_eq!(ran.code, 0, "{step}: {ran:?}");
            shell.ok(&format!("respool cutover {step}"));
            return;
        }
    }
    panic!("{step} never ended");
}

#[test]
#[ignore = "long"]
fn an_operator_that_is_killed_runs_the_step_again() {
    let shell = ready(5000);
    survive(&shell, "open orders orders-v2 --backfill");

    // A member that is busy keeps the move waiting, with the group stopped.
    let busy = "'echo $RESPOOL_ID >>handled; until [ -e go ]; do sleep 0.05; done'";
    let member = shell.start(&format!("respool consume orders billing --max 1 --exec {busy}"));
    eventually(|| shell.run("test -s handled").code == 0);
    let operator = shell.start("respool cutover move orders billing --yes");
    eventually(|| shell.json("respool group show orders billing")["stopped"] == true);
    drop(operator);
    shell.write("go", "");
    eventually(|| shell.run("respool cutover move orders billing --yes").code == 0);
    drop(member);

    survive(&shell, "close orders --yes");
    shell.ok("respool produce orders-v2 orders.ndjson --key-field customer");
    survive(&shell, "reopen orders");
    assert!(shell.ok("respool read orders") == orders(5000).repeat(2));
    survive(&shell, "close orders --quiet 0s --yes");
    survive(&shell, "retire orders --yes");
    let mut handled = ids(&shell.json_lines("respool consume orders-v2 billing --until-idle"));
    handled.push(shell.ok("cat handled").trim().parse().unwrap());
    handled.sort_unstable();
    assert!(handled.into_iter().eq(21..=10_000));
}

#[test]
fn a_rejected_message_arrives_once_its_function_is_mended_or_its_group_moves_back() {
    let shell = Shell::with_orders(3);
    let define = |body: &str| {
        let sql = format!("CREATE OR REPLACE FUNCTION up(p jsonb) RETURNS jsonb RETURN {body}");
        assert!(
            crate::support::SERVER
                .command("psql")
                .args(["-Xqc", &sql, &shell.url])
                .status()
                .unwrap()
                .success()
        );
    };
    define("nullif(p -> 'n', '2')");
    shell.ok("respool stream create v2 && respool cutover open orders v2 --convert up --backfill");
    for group in ["stays", "returns"] {
        shell.ok(&format!(
            "respool group create orders {group} && respool cutover move orders {group} --yes"
        ));
        assert_eq!(shell.ok(&format!("respool consume v2 {group} --until-idle")), "1\n3\n");
    }
    assert_eq!(shell.exits(1, "respool read v2").out, "1\n3\n");
    assert_eq!(shell.json("respool cutover status orders")["only_in_old"], 1);

    shell.ok("respool cutover back orders returns --yes");
    assert!(shell.ok("respool consume orders returns --until-idle").starts_with("{\"n\": 2,"));

    define("p -> 'n'");
    shell.ok("respool dead redrive v2 stays --yes");
    assert_eq!(shell.ok("respool consume v2 stays --until-idle"), "2\n");
}

#[test]
fn an_unpaired_gap_ends_where_the_application_began_to_write_both_streams() {
    let shell = Shell::with_orders(10);
    shell.ok("respool consume orders g --max 5 && respool stream create v2");
    shell.ok("respool cutover open orders v2 --unpaired");
    shell.ok("respool produce orders orders.ndjson && respool produce v2 orders.ndjson");

    let plan = shell.json("respool cutover move orders g --place earliest --dry-run");
    assert_eq!(plan["skip"], 5);
    let bound = |end: &str| plan["uncertain"][end].as_u64().unwrap();
    assert!((bound("min")..=bound("max")).contains(&5), "{plan}");
}
