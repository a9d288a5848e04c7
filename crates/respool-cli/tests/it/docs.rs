//! The commands and the code that the docs show are run as they stand.

use std::sync::{Arc, Mutex};

use axum::http::StatusCode;
use respool_embedded::Server;
use serde_json::{Value, json};

use crate::standby::{await_copy, pair_on, produce};
use crate::support::{Shell, sql};

const README: &str = include_str!("../../../../README.md");

/// The lines of a page's `sh` blocks, except those that build the project.
fn lines_of_blocks(text: &str) -> Vec<&str> {
    let blocks = text.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    blocks.flat_map(str::lines).filter(|line| line.contains("respool ")).collect()
}

fn commands(page: &str) -> Vec<&str> {
    let commands = lines_of_blocks(page);
    assert!(commands.len() > 3, "the page shows no commands");
    commands
}

#[test]
fn the_readme_shows_the_example_that_is_tested() {
    let example = include_str!("../../../respool/examples/quickstart.rs");
    assert!(README.contains(example.split_once("\n\n").unwrap().1));
}

#[test]
fn the_readme_commands_work() {
    let shell = Shell::empty();
    let outputs: Vec<_> = commands(README).into_iter().map(|command| shell.ok(command)).collect();
    assert!(outputs.last().unwrap().contains("\"repeat\":true"));
}

#[test]
fn the_readme_shows_a_real_plan() {
    let shell = Shell::with_orders(5000);
    shell.ok("respool group create orders mailer --effects one-way --start id:3801");
    shell.ok("respool consume orders mailer --until-idle");
    let (command, shown) = block(README, "console").split_once('\n').unwrap();
    let printed = shell.ok(command.strip_prefix("$ ").unwrap());
    assert!(printed.contains(shown), "{printed}");
}

/// What each of a page's commands prints.
pub(crate) fn outputs(shell: &Shell, page: &str) -> Vec<String> {
    lines_of_blocks(page).into_iter().map(|command| shell.ok(command)).collect()
}

#[test]
fn the_page_on_subjects_works() {
    let printed = outputs(&Shell::new(), include_str!("../../../../docs/subjects.md"));
    assert_eq!(printed[4..6], ["{\"n\": 1, \"type\": \"order.eu.paid\"}\n", "{\"n\": 2}\n"]);
}

#[test]
fn the_page_on_delays_works() {
    let printed = outputs(&Shell::new(), include_str!("../../../../docs/delays.md"));
    assert!(printed[2].contains("c-17") && printed[3].ends_with("Cancelled 1.\n"), "{printed:?}");
}

#[test]
fn the_page_on_latest_values_works() {
    let printed = outputs(&Shell::new(), include_str!("../../../../docs/latest.md"));
    assert_eq!([&printed[4], &printed[6]], ["450\n"; 2]);
}

#[test]
fn the_page_on_erasing_works() {
    let shell = Shell::with_orders(50);
    let printed = outputs(&shell, include_str!("../../../../docs/erasure.md"));
    assert!(printed[2].contains("request 4711"), "{printed:?}");
    assert_eq!(shell.ok("respool read orders").lines().count(), 48);
}

#[test]
fn the_bad_deploy_runbook_works() {
    let shell = Shell::with_orders(50);
    shell.ok("respool group create orders billing --effects one-way --start earliest");
    shell.ok("respool stream create payments && seq 5 | respool produce payments");
    let groups = ["orders billing", "orders audit", "payments ledger"];
    let _members = groups.map(|group| {
        shell.ok(&format!("respool consume {group} --until-idle"));
        shell.start(&format!("respool consume {group} >> printed"))
    });
    shell.ok("respool config export respool.toml");
    for command in commands(include_str!("../../../../docs/runbooks/bad-deploy.md")) {
        shell.ok(&command.replace("2026-03-03T09:14:00Z", "1h ago"));
    }
    let repeated = groups.map(|group| {
        let history = shell.json(&format!("respool history {group}"));
        let counts = history.as_array().unwrap().iter().map(|record| record["repeated"].as_u64());
        counts.flatten().collect::<Vec<_>>()
    });
    assert_eq!(repeated, [vec![2, 50], vec![], vec![5]]);
    assert_eq!(shell.ok("sort printed"), shell.ok("seq 5"), "billing mails nothing again");
}

/// The first block of a page in that language.
fn block<'a>(page: &'a str, language: &str) -> &'a str {
    page.split_once(&format!("```{language}\n")).unwrap().1.split("```").next().unwrap()
}

#[test]
fn the_page_on_settings_works() {
    let (shell, page) = (Shell::new(), include_str!("../../../../docs/config.md"));
    shell.write("respool.toml", block(page, "toml"));
    let printed = outputs(&shell, page);
    assert!(
        printed[0].contains("create group orders/mailer") && printed[3].contains("Europe/Berlin")
    );
}

const RECIPES: &str = include_str!("../../../../docs/recipes.md");

#[test]
fn a_trigger_captures_each_committed_change() {
    let shell = Shell::with_orders(0);
    sql(&shell, block(RECIPES, "sql"));
    sql(&shell, "INSERT INTO customers VALUES (1, 'a'); UPDATE customers SET email = 'b'");
    sql(&shell, "BEGIN; INSERT INTO customers VALUES (2, 'never'); ROLLBACK");
    sql(&shell, "DELETE FROM customers");
    let changes = shell.json_lines("respool read customers");
    let outline = |change: &Value| {
        json!([change["key"], change["subject"], change["payload"]["after"]["email"]])
    };
    assert_eq!(
        changes.iter().map(outline).collect::<Value>(),
        json!([
            ["1", "customer.insert", "a"],
            ["1", "customer.update", "b"],
            ["1", "customer.delete", null]
        ])
    );
}

#[test]
#[ignore = "needs curl"]
fn a_webhook_is_called_until_it_accepts_or_rejects() {
    let (runtime, answers) = (tokio::runtime::Runtime::new().unwrap(), [503, 429, 200, 422, 204]);
    let calls = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&calls);
    let hook = axum::Router::new().fallback(async move |body: String| {
        let mut calls = log.lock().unwrap();
        calls.push(body);
        StatusCode::from_u16(answers[calls.len() - 1]).unwrap()
    });
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let mut shell = Shell::with_orders(0);
    let url = format!("http://{}", listener.local_addr().unwrap());
    shell.variables = vec![("WEBHOOK_URL", url), ("no_proxy", "127.0.0.1".into())];
    runtime.spawn(axum::serve(listener, hook).into_future());

    shell.write("webhook", block(RECIPES, "bash"));
    shell.ok("chmod +x webhook && seq 3 | respool produce orders --key same");
    outputs(&shell, RECIPES);
    assert_eq!(*calls.lock().unwrap(), ["1", "1", "1", "2", "3"]);
    assert!(shell.ok("respool dead list orders webhook").contains("HTTP 422"));
    assert_eq!(shell.ok("respool read sample"), "1\n2\n3\n");
}

#[test]
fn the_page_on_effects_works() {
    let page = include_str!("../../../../docs/effects.md");
    let (example, rest) = page.split_once("## Held messages").unwrap();
    let shell = Shell::with_orders(100);
    shell.write("send-mail", "#!/bin/sh\necho $RESPOOL_ID >> mails\n");
    shell.ok("chmod +x send-mail");
    for command in commands(example) {
        shell.ok(command);
    }

    // As after a disk snapshot: nobody knows whether 101 to 103 were mailed.
    shell.ok("seq 3 | respool produce orders");
    shell.ok("respool policy set orders --group mailer --restart early --owner us");
    shell.ok("respool failover --restored --force --yes");
    let mail = "respool consume orders mailer --until-idle --exec ./send-mail";
    shell.ok(mail);
    shell.exits(1, "respool group verify orders mailer");
    for command in lines_of_blocks(rest) {
        shell.ok(command);
    }
    shell.ok(mail);
    shell.ok("respool group verify orders mailer");
    assert_eq!(shell.ok("sort -n mails"), shell.ok("seq 102"));
}

/// Its first part, on rebuilding in place, is run with the SQL loop in `examples`.
#[test]
fn the_guide_to_rebuilding_works() {
    let page = include_str!("../../../../docs/runbooks/rebuild.md");
    let (_, beside) = page.split_once("## Beside the old one").unwrap();
    let shell = Shell::with_orders(50);
    shell.ok("respool consume orders search --until-idle");
    let mut members = Vec::new();
    for command in commands(beside) {
        shell.ok(command);
        if command.contains("group create") {
            members.push(shell.start("respool consume orders search-v2 > /dev/null"));
        }
    }
    assert_eq!(shell.json("respool stream show orders")["groups"], json!(["search-v2"]));
}

#[test]
#[ignore = "long"]
fn the_failover_runbook_works() {
    let primary = Server::temporary().unwrap();
    let shell = pair_on(&primary, 50);
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    let page = include_str!("../../../../docs/runbooks/failover.md");
    let mut mirrors = Vec::new();
    for section in page.split("\n## ") {
        if section.starts_with("The primary is lost") {
            mirrors.clear();
            produce(&shell, "$PRIMARY", 51..=60);
            primary.crash().unwrap();
        } else if section.starts_with("Reconcile") {
            primary.restart().unwrap();
        }
        for command in lines_of_blocks(section) {
            if command.starts_with("respool mirror") && !command.contains("--once") {
                mirrors.push(shell.start(command));
                await_copy(&shell, "orders");
            } else {
                shell.ok(command);
            }
        }
    }
    let stream = shell.json("respool stream show orders --url \"$STANDBY\"");
    assert_eq!((&stream["role"], &stream["term"]), (&"primary".into(), &3.into()));
    assert_eq!(shell.ok("respool read orders --url \"$STANDBY\"").lines().count(), 60);
    assert_eq!(shell.ok("cat stranded.ndjson").lines().count(), 10);
}

#[test]
fn the_tuning_page_moves_one_stream_to_another_server() {
    let shell = pair_on(&crate::support::SERVER, 5);
    shell.ok("respool stream create clicks && echo 7 | respool produce clicks");
    shell.ok("respool group create clicks counter");
    for command in lines_of_blocks(include_str!("../../../../docs/tuning.md")) {
        shell.ok(command);
    }
    assert_eq!(shell.ok("respool consume clicks counter --until-idle --url \"$STANDBY\""), "7\n");
    shell.ok("echo 6 | respool produce orders --url \"$PRIMARY\"");
    shell.exits(3, "respool read clicks --url \"$PRIMARY\"");
}

#[test]
fn the_cutover_runbook_works() {
    let shell = Shell::with_orders(50);
    shell.ok("respool consume orders billing --max 20");
    for command in commands(include_str!("../../../../docs/runbooks/cutover.md")) {
        shell.ok(&command.replace("--quiet 7d", "--quiet 0s"));
    }
    assert_eq!(shell.ok("respool consume orders-v2 billing --until-idle").lines().count(), 30);
    assert!(shell.exits(3, "respool stream create orders").err.contains("orders-v2"));
}

#[test]
fn the_pages_on_the_standby_and_on_recovering_work() {
    let page = include_str!("../../../../docs/standby.md");
    let shell = pair_on(&crate::support::SERVER, 5);
    outputs(&shell, page);
    produce(&shell, "$PRIMARY", 6..=7);
    outputs(&shell, include_str!("../../../../docs/recovery.md"));
    assert_eq!(shell.ok("respool read orders --url \"$STANDBY\"").lines().count(), 7);

    let shell = Shell::with_orders(1);
    shell.ok("respool group create orders mailer --effects one-way --start earliest");
    shell.write("policies.toml", block(page, "toml"));
    assert_eq!(shell.json("respool policy import policies.toml").as_array().unwrap().len(), 2);
}

#[test]
fn the_page_on_restores_works() {
    let shell = Shell::with_orders(5);
    shell.ok("respool consume orders indexer --until-idle");
    shell.ok("respool policy set orders --restart early --owner us");
    let restored = Shell::empty();
    let [dump, psql] = ["pg_dump", "psql"].map(|name| crate::support::SERVER.command(name));
    let (dump, psql) = (dump.get_program(), psql.get_program());
    restored.ok(&format!("{dump:?} '{}' | {psql:?} -Xq \"$RESPOOL_URL\"", shell.url));
    outputs(&restored, include_str!("../../../../docs/restores.md"));
    assert_eq!(restored.json("respool history orders indexer")[0]["kind"], "failover");
}

#[test]
fn the_page_on_failures_works() {
    let shell = Shell::with_orders(2);
    shell.run("respool consume orders indexer --exec 'exit 65' --until-idle");
    outputs(&shell, include_str!("../../../../docs/failures.md"));
    assert_eq!(shell.ok("respool consume orders indexer --until-idle").lines().count(), 2);
}

#[test]
fn the_page_on_moves_works() {
    let shell = Shell::with_orders(30);
    shell.ok("respool stream create payments && respool group create orders audit");
    shell.ok("respool consume orders indexer --until-idle");
    sql(&shell, "CREATE SCHEMA app; CREATE TABLE app.cursors AS SELECT 1::bigint AS next_id");
    for command in commands(include_str!("../../../../docs/moves.md")) {
        shell.ok(command);
        if command.contains("'bad deploy'") {
            assert_eq!(shell.ok("respool consume orders indexer --until-idle").lines().count(), 30);
        }
    }
    assert_eq!(shell.ok("respool consume orders indexer --until-idle").lines().count(), 20);
}

#[test]
fn the_page_on_cut_overs_works() {
    let shell = Shell::with_orders(5);
    shell.ok("respool consume orders billing --max 2");
    outputs(&shell, include_str!("../../../../docs/cutover.md"));
    assert_eq!(shell.ok("respool consume orders-v2 billing --until-idle").lines().count(), 3);
}
