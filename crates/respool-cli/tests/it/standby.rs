//! Mirror, failover and reconcile, between two servers.

use std::io::{BufRead, BufReader, Write};
use std::ops::RangeInclusive;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use respool_embedded::Server;
use serde_json::{Value, json};

use crate::support::{SERVER, Shell, ids};

pub(crate) static SECOND: LazyLock<Server> = LazyLock::new(crate::support::shared_server);

const MIRROR: &str = r#"respool mirror --to "$STANDBY""#;
const FAILOVER: &str = r#"respool failover --url "$STANDBY""#;
const PLANNED: &str = r#"respool failover --url "$STANDBY" --primary "$PRIMARY""#;
const RECONCILE: &str = r#"respool reconcile --url "$STANDBY" --primary "$PRIMARY""#;

/// A shell on `$PRIMARY`, whose stream `orders` holds `count` messages, with an empty `$STANDBY`.
pub(crate) fn pair_on(primary: &Server, count: u64) -> Shell {
    let mut shell = Shell::on(primary);
    let standby = SECOND.create_database().unwrap();
    shell.variables = vec![("PRIMARY", shell.url.clone()), ("STANDBY", standby)];
    shell.ok("respool stream create orders");
    produce(&shell, "$PRIMARY", 1..=count);
    shell
}

/// Message N is `{"n":N}`, with N as its key.
pub(crate) fn produce(shell: &Shell, url: &str, numbers: RangeInclusive<u64>) {
    shell.write("more.ndjson", numbers.map(|n| format!("{{\"n\":{n}}}\n")).collect::<String>());
    shell.ok(&format!(r#"respool produce orders more.ndjson --key-field n --url "{url}""#));
}

pub(crate) fn await_state(what: &str, has_come: impl Fn() -> bool) {
    let began = Instant::now();
    while !has_come() {
        assert!(began.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until a running mirror has brought the whole stream, and its groups.
pub(crate) fn await_copy(shell: &Shell, stream: &str) {
    let head = &shell.json(&format!("respool stream show {stream}"))["head"];
    await_state("the copy", || {
        let shown = shell.run(&format!(r#"respool stream show {stream} --url "$STANDBY" --json"#));
        let copy: Value = serde_json::from_str(&shown.out).unwrap_or_default();
        copy["role"] == "standby"
            && copy["head"] == *head
            && copy["mirrored_from"]["last_seen"].is_string()
    });
}

fn consume(shell: &Shell, url: &str, group: &str) -> Vec<Value> {
    shell.json_lines(&format!(r#"respool consume orders {group} --until-idle --url "{url}""#))
}

fn numbers(messages: &[Value]) -> Vec<u64> {
    messages.iter().map(|message| message["payload"]["n"].as_u64().unwrap()).collect()
}

fn fields<const N: usize>(value: &Value, names: [&str; N]) -> Value {
    names.iter().map(|name| value.get(name).expect(name).clone()).collect()
}

fn role(shell: &Shell, url: &str) -> Value {
    shell.json(&format!(r#"respool stream show orders --url "{url}""#))["role"].take()
}

#[test]
fn a_mirror_copies_each_message_once_to_a_standby_that_can_only_be_read() {
    let shell = pair_on(&SERVER, 30);
    shell.ok("respool stream create clicks");
    let once = format!("{MIRROR} orders --once");
    assert_eq!(shell.json(&once)["copied"], 30);
    assert_eq!(shell.json(&once)["copied"], 0);
    assert_eq!(
        shell.json_lines(r#"respool read orders --url "$STANDBY""#),
        shell.json_lines("respool read orders")
    );
    shell.exits(2, r#"respool read clicks --url "$STANDBY""#);
    let refused = shell.exits(3, r#"echo 1 | respool produce orders --url "$STANDBY""#);
    assert!(refused.err.contains("stream_is_standby"), "{refused:?}");
    shell.exits(2, &format!("{MIRROR} ordres --once"));
    let looped = shell.exits(1, r#"respool mirror --to "$PRIMARY" --once"#);
    assert!(looped.err.contains("copies_conflict"), "{looped:?}");
}

#[test]
fn a_running_mirror_follows_new_messages_and_new_streams() {
    let shell = pair_on(&SERVER, 30);
    let mirror = shell.start(&format!("{MIRROR} --every 50ms --json"));
    await_copy(&shell, "orders");
    produce(&shell, "$PRIMARY", 31..=40);
    shell.ok("respool stream create clicks && echo 1 | respool produce clicks");
    await_copy(&shell, "orders");
    await_copy(&shell, "clicks");
    let (code, report) = mirror.interrupt();
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!((code, report["streams"].as_array().unwrap().len()), (0, 2), "{report}");
    assert_eq!(report["streams"][1]["stream"], "orders");
}

#[test]
fn commands_on_two_databases_never_fall_back_to_the_embedded_server() {
    let shell = pair_on(&SERVER, 1);
    for command in [
        "unset RESPOOL_URL; respool mirror --once --to \"$STANDBY\"",
        "unset RESPOOL_URL; respool failover --yes",
        "unset RESPOOL_URL; respool reconcile",
        "respool mirror --once --to ''",
        "respool failover --yes --primary ''",
        "respool reconcile --primary ''",
    ] {
        assert!(shell.exits(2, command).err.contains("bad_usage"), "{command}");
    }
    assert!(!shell.folder.path().join("embedded").exists());
}

#[test]
fn a_missing_policy_stops_a_failover_by_name_until_its_stream_is_left_out() {
    let shell = pair_on(&SERVER, 30);
    shell.ok("respool stream create clicks && respool group create clicks counter");
    shell.ok("respool stream create drafts && respool consume orders indexer --max 20");
    shell.ok("respool policy set orders --restart early --owner shop");
    shell.ok(&format!("{MIRROR} orders clicks --once"));

    for flag in ["--dry-run", "--yes"] {
        let error = shell.exits(3, &format!("{FAILOVER} {flag}")).err;
        assert!(error.contains("policy_missing") && error.contains("clicks"), "{error}");
    }
    let drill = shell.ok(&format!("{FAILOVER} --except clicks --dry-run --yes"));
    assert!(drill.contains("shop") && drill.contains("left behind: drafts"), "{drill}");
    shell.exits(3, &format!("{FAILOVER} --except clicks"));
    shell.exits(2, &format!("{FAILOVER} --except clcks --yes"));
    assert_eq!(role(&shell, "$STANDBY"), "standby");

    shell.ok(&format!("{FAILOVER} --except clicks --yes"));
    assert_eq!(role(&shell, "$STANDBY"), "primary");
    assert_eq!(shell.json(r#"respool stream show clicks --url "$STANDBY""#)["role"], "standby");
}

#[test]
#[ignore = "long"]
fn what_a_lost_primary_cost_is_counted_listed_and_recovered() {
    let primary = Server::temporary().unwrap();
    let shell = pair_on(&primary, 30);
    shell.ok("respool consume orders indexer --max 20");
    shell.ok("respool policy set orders --restart early --owner shop");
    shell.ok(&format!("{MIRROR} --once"));
    produce(&shell, "$PRIMARY", 31..=40);
    shell.ok("respool consume orders indexer --max 13");
    primary.crash().unwrap();

    let names =
        ["stream", "group", "repeat", "skip", "recovered", "uncertain", "first_id", "last_id"];
    let landing = json!(["orders", "indexer", 20, 0, 0, { "min": 0, "max": 10 }, 1, 20]);
    for (flag, applied) in [("--dry-run", false), ("--yes", true)] {
        let report = shell.json(&format!("{FAILOVER} {flag}"));
        let group = &report["groups"][0];
        assert_eq!([&report["applied"], &group["applied"]], [applied; 2]);
        assert_eq!(fields(group, names), landing);
        assert!(group["first_time"].is_string() && group["last_time"].is_string());
        assert_eq!(group["shares"].as_array().unwrap().len(), 8);
    }
    assert_eq!(numbers(&consume(&shell, "$STANDBY", "indexer")), Vec::from_iter(1..=30));
    assert_eq!(shell.json(&format!("{FAILOVER} --yes"))["applied"], false);

    let names = ["stream", "group", "repeated", "missed", "uncertain"];
    let bounds = shell.json(r#"respool reconcile --url "$STANDBY""#);
    assert_eq!(fields(&bounds, ["stranded"]), json!([null]));
    let expected = json!(["orders", "indexer", 20, 0, { "min": 0, "max": null }]);
    assert_eq!(fields(&bounds["groups"][0], names), expected);
    shell.exits(2, r#"respool reconcile --url "$STANDBY" --export stranded"#);
    shell.exits(1, RECONCILE);

    primary.restart().unwrap();
    let report = shell.json(RECONCILE);
    assert_eq!(report["stranded"], 10);
    let expected = json!(["orders", "indexer", 30, 7, { "min": 0, "max": 0 }]);
    assert_eq!(fields(&report["groups"][0], names), expected);
    assert!(shell.exits(3, "echo 1 | respool produce orders").err.contains("stream_moved"));
    for (list, expected) in [("stranded", 31..=40), ("repeated", 1..=30), ("missed", 34..=40)] {
        let listed = shell.json_lines(&format!("{RECONCILE} --export {list}"));
        assert_eq!(ids(&listed), Vec::from_iter(expected), "{list}");
    }

    produce(&shell, "$STANDBY", 35..=35);
    let plan = shell.exits(3, &format!("{RECONCILE} --recover")).out;
    assert!(plan.contains("append up to 10 stranded") && plan.contains("already: 35"), "{plan}");
    let recover = format!("{RECONCILE} --recover --yes");
    assert_eq!(shell.json(&recover)["recovery"]["appended"], 10);
    assert_eq!(shell.json(&recover)["applied"], false);
    let rest = consume(&shell, "$STANDBY", "indexer");
    assert_eq!(numbers(&rest[1..]), Vec::from_iter(31..=40));
    let repeats: Vec<_> = rest.into_iter().filter(|message| message["repeat"] == true).collect();
    assert_eq!(numbers(&repeats), [31, 32, 33]);
}

#[test]
fn a_planned_failover_and_a_failback_repeat_and_skip_nothing() {
    let shell = pair_on(&SERVER, 30);
    shell.ok(&format!("{MIRROR} --once && respool consume orders indexer --max 20"));
    produce(&shell, "$PRIMARY", 31..=40);
    let assert_exact = |report: Value| {
        let counts = fields(&report["groups"][0], ["applied", "repeat", "skip", "uncertain"]);
        assert_eq!(counts, json!([true, 0, 0, { "min": 0, "max": 0 }]));
    };

    assert_exact(shell.json(&format!("{PLANNED} --yes")));
    assert!(shell.exits(3, "echo 1 | respool produce orders").err.contains("has moved to"));
    assert_eq!(numbers(&consume(&shell, "$STANDBY", "indexer")), Vec::from_iter(21..=40));
    produce(&shell, "$STANDBY", 41..=45);

    let back = shell.json(r#"respool mirror --url "$STANDBY" --to "$PRIMARY" --once"#);
    assert_eq!(back["copied"], 5);
    assert_exact(shell.json(r#"respool failover --primary "$STANDBY" --yes"#));
    assert_eq!(numbers(&consume(&shell, "$PRIMARY", "indexer")), Vec::from_iter(41..=45));
    assert_eq!([role(&shell, "$PRIMARY"), role(&shell, "$STANDBY")], ["primary", "former"]);
}

#[test]
fn the_operator_grant_is_enough_for_a_failover_and_a_failback() {
    let mut shell = Shell::new();
    let standby = SECOND.create_database().unwrap();
    for (name, server, url) in
        [("PRIMARY", &SERVER, shell.url.clone()), ("STANDBY", &SECOND, standby)]
    {
        shell.ok(&format!("respool migrate --url '{url}'"));
        let script = "CREATE ROLE service LOGIN; SELECT respool.grant('operator', 'service')";
        assert!(
            server.command("psql").args(["-Xqc", script, &url]).output().unwrap().status.success()
        );
        shell.variables.push((name, url.replace("user=postgres", "user=service")));
    }
    shell.url = shell.variables[0].1.clone();

    shell.ok("respool stream create orders && respool group create orders indexer");
    shell.ok("respool policy set orders --restart early --owner shop");
    produce(&shell, "$PRIMARY", 1..=3);
    shell.ok(&format!("{MIRROR} --once"));
    produce(&shell, "$PRIMARY", 4..=5);
    shell.ok(&format!("{FAILOVER} --yes && {RECONCILE} --recover --yes"));
    shell.ok(r#"respool mirror --url "$STANDBY" --to "$PRIMARY" --once"#);
    shell.ok(r#"respool failover --primary "$STANDBY" --yes"#);
    assert_eq!(numbers(&consume(&shell, "$PRIMARY", "indexer")), [1, 2, 3, 4, 5]);
}

#[test]
fn a_planned_failover_that_was_killed_is_called_off() {
    let shell = pair_on(&SERVER, 3);
    shell.ok(&format!("{MIRROR} --once"));
    let mut psql = SERVER.command("psql");
    psql.args(["-XAtq", &shell.url]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut psql = psql.spawn().unwrap();
    let mut session = psql.stdin.take().unwrap();
    writeln!(session, "BEGIN; SELECT respool.produce('orders', '{{\"n\":4}}');").unwrap();
    BufReader::new(psql.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();

    // It waits behind the open transaction, with the stream sealed.
    let failover = shell.start(&format!("{PLANNED} --yes --wait 10m"));
    await_state("the seal", || role(&shell, "$PRIMARY") == "sealed");
    drop(failover);
    assert!(shell.exits(3, "echo 1 | respool produce orders").err.contains("is moving to"));

    let abort = format!("{PLANNED} --abort");
    assert_eq!(shell.json(&abort), json!({ "applied": true, "streams": ["orders"] }));
    assert_eq!(shell.json(&abort)["applied"], false);
    writeln!(session, "COMMIT;").unwrap();
    drop(session);
    assert!(psql.wait().unwrap().success());
    produce(&shell, "$PRIMARY", 5..=5);
    assert_eq!(numbers(&shell.json_lines("respool read orders")), [1, 2, 3, 4, 5]);
    assert_eq!(role(&shell, "$STANDBY"), "standby");
}

#[test]
#[ignore = "long"]
fn a_member_that_knows_both_urls_carries_on_when_the_primary_is_lost() {
    let primary = Server::temporary().unwrap();
    let shell = pair_on(&primary, 2);
    shell.ok("respool group create orders indexer");
    shell.ok("respool policy set orders --restart newest --owner shop");
    shell.ok(&format!("{MIRROR} --once"));
    let mut member = shell.start(r#"respool consume orders indexer --standby-url "$STANDBY""#);
    assert_eq!([member.line(), member.line()], ["{\"n\":1}\n", "{\"n\":2}\n"]);

    primary.crash().unwrap();
    shell.ok(&format!("{FAILOVER} --yes"));
    let produce = r#"respool produce orders --standby-url "$STANDBY""#;
    shell.ok(&format!("echo 3 | {produce}"));
    assert_eq!(member.line(), "3\n");

    primary.restart().unwrap();
    await_state("the fence", || role(&shell, "$PRIMARY") == "former");
    shell.ok(&format!("echo 4 | {produce}"));
    assert_eq!(member.line(), "4\n");
    assert_eq!(member.interrupt(), (0, String::new()));
}

#[test]
fn a_failover_beside_a_live_primary_takes_force_and_fences_it() {
    let shell = pair_on(&SERVER, 3);
    shell.ok("respool policy set orders --restart early --owner shop");
    let mirror = shell.start(MIRROR);
    await_copy(&shell, "orders");
    shell.ok(&format!("{FAILOVER} --dry-run"));
    assert!(shell.exits(3, &format!("{FAILOVER} --yes")).err.contains("primary_alive"));
    mirror.interrupt();

    let knowing = format!(r#"{FAILOVER} --standby-url "$PRIMARY" --yes"#);
    assert!(shell.exits(3, &knowing).err.contains("answers this client"));
    shell.ok(&format!("{knowing} --force"));
    assert_eq!([role(&shell, "$PRIMARY"), role(&shell, "$STANDBY")], ["former", "primary"]);
}

/// `orders` has moved to `$STANDBY`, and `stays` has not. Commands have both URLs.
pub(crate) fn spread() -> Shell {
    let mut shell = pair_on(&SERVER, 3);
    shell.ok(&format!("{MIRROR} --once && {PLANNED} --yes && respool stream create stays"));
    shell.variables.push(("RESPOOL_STANDBY_URL", shell.variables[1].1.clone()));
    shell
}

#[test]
fn with_both_urls_commands_show_each_stream_where_it_lives() {
    let shell = spread();
    let both = [json!(["orders", "primary"]), json!(["stays", "primary"])];
    for streams in
        [shell.json("respool stream list"), shell.json("respool doctor")["streams"].take()]
    {
        let shown = streams.as_array().unwrap().iter().map(|one| fields(one, ["stream", "role"]));
        assert_eq!(Vec::from_iter(shown), both);
    }
    shell.ok("respool stream set orders --retention 1ms");
    assert_eq!(shell.json("respool upkeep --once")["expired"], 3);
}

#[test]
fn the_name_of_a_moved_stream_is_taken_until_it_is_forgotten() {
    let mut shell = spread();
    // With both URLs this would be the stream itself, and not its old copy.
    shell.exits(2, "respool stream delete orders --yes");
    shell.variables.pop();
    shell.ok("respool stream delete orders --yes");
    for command in ["stream create orders", "produce orders more.ndjson", "consume orders indexer"]
    {
        assert!(shell.exits(3, &format!("respool {command}")).err.contains("lives in"));
    }
    assert_eq!(shell.json("respool stream forget orders --dry-run")["applied"], false);
    assert_eq!(shell.json("respool stream forget orders --yes")["applied"], true);
    assert_eq!(shell.json("respool stream create orders")["created"], true);
    assert_eq!(shell.json("respool stream forget orders --yes")["applied"], false);
}
