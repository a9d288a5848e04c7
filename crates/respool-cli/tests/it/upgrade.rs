//! The changelog's steps, on what the first release's command has left in mid-flight.

use serde_json::Value;

use crate::embedded::Stop;
use crate::standby::{SECOND, await_state};
use crate::support::{SERVER, Shell};

/// The first release passed every delivery on, so its commands had to check.
const MAIL: &str = r#"#!/bin/sh
[ "$RESPOOL_EFFECTS" = false ] || echo "$(cat)" >> "$1-mails"
"#;

/// Produces the numbers from 101 on until there is a file `enough`, and notes each that commits.
const PRODUCE_IN_SQL: &str = r#"
n=100
until [ -e enough ]; do
    n=$((n + 1))
    "$PSQL" -Xq -o /dev/null "$PRIMARY" -c "SELECT respool.produce('orders', '$n', 'c$((n % 7))')" &&
        echo $n >> produced
done
touch ended
"#;

/// With the first release as `$OLD`.
fn shell() -> Shell {
    let mut shell = Shell::empty();
    shell.variables = vec![
        ("OLD", std::env::var("RESPOOL_FIRST_RELEASE").unwrap()),
        ("PRIMARY", shell.url.clone()),
        ("STANDBY", SECOND.create_database().unwrap()),
        ("PSQL", SERVER.command("psql").get_program().to_str().unwrap().to_owned()),
    ];
    shell.write("mail", MAIL);
    shell.write("produce-in-sql", PRODUCE_IN_SQL);
    shell.ok("chmod +x mail && touch produced");
    shell
}

/// A lagging group, a one-way group in a rewind, dead letters and a window, all mirrored.
const ORDERS_IN_MID_FLIGHT: &str = r#"set -e
$OLD stream create orders
$OLD group create orders mailer --effects one-way --start earliest
seq 100 | $OLD produce orders
$OLD consume orders laggard --max 10 > laggard
$OLD consume orders indexer --until-idle --max-attempts 1 \
    --exec 'n=$(cat); [ $((n % 25)) != 0 ] && echo $n >> indexer'
$OLD consume orders mailer --max 60 --exec './mail orders'
$OLD rewind orders mailer --to id:31 --suppress-effects --yes
$OLD stream create orders-v2 --shares 3
$OLD cutover open orders orders-v2 --backfill
$OLD cutover move orders mailer --yes
$OLD mirror orders --url "$PRIMARY" --to "$STANDBY" --once
"#;

/// The old primary has mailed 1 to 20, and alone has 31 to 40. The new one is under way.
const PAYMENTS_AFTER_A_FAILOVER: &str = r#"set -e
$OLD stream create payments
$OLD group create payments mailer --effects one-way --start earliest
$OLD policy set payments --restart early --owner us
$OLD policy set payments --group mailer --restart suppress-effects --owner us
seq 30 | $OLD produce payments
$OLD consume payments mailer --max 10 --exec './mail payments'
$OLD mirror payments --url "$PRIMARY" --to "$STANDBY" --once
seq 31 40 | $OLD produce payments
$OLD consume payments mailer --max 10 --exec './mail payments'
$OLD failover payments --url "$STANDBY" --yes
$OLD consume payments mailer --url "$STANDBY" --max 25 --exec './mail payments'
"#;

/// Recovers the payments, and takes the orders through the rest of their cut-over and a failover.
const CARRY_ON: &str = r#"set -e
respool reconcile --url "$STANDBY" --primary "$PRIMARY" --recover --yes
respool dead redrive orders indexer --yes
respool cutover move orders indexer --yes
respool cutover move orders laggard --yes
respool mirror orders --url "$PRIMARY" --to "$STANDBY" --once
respool failover orders --url "$STANDBY" --primary "$PRIMARY" --yes
export RESPOOL_URL="$STANDBY"
respool consume payments mailer --until-idle --exec './mail payments'
respool consume orders-v2 mailer --until-idle --exec './mail orders'
respool consume orders-v2 indexer --until-idle >> indexer
respool consume orders-v2 laggard --until-idle >> laggard
respool group verify payments,orders-v2 --all-groups
"#;

fn await_more_from_sql(shell: &Shell) {
    let produced = || shell.ok("cat produced").lines().count();
    let before = produced();
    await_state("the producer in SQL", || produced() > before + 3);
}

#[test]
#[ignore = "needs the first release: see .ci/run"]
fn two_databases_in_mid_flight_go_on_with_nothing_lost_or_repeated() {
    let shell = shell();
    shell.ok(ORDERS_IN_MID_FLIGHT);
    shell.ok(PAYMENTS_AFTER_A_FAILOVER);
    let _producer = shell.start("sh produce-in-sql 2> errors");
    let mut member = shell.start("$OLD consume orders watcher");
    member.line();
    await_more_from_sql(&shell);

    assert!(shell.exits(1, "respool stream list").err.contains("respool migrate"));
    assert!(shell.exits(3, "respool migrate").err.contains("\"watcher\""));
    assert_eq!(member.interrupt().0, 0);
    shell.ok("$OLD group delete orders watcher --yes");
    shell.ok(r#"respool migrate --url "$PRIMARY" && respool migrate --url "$STANDBY""#);

    let refused = shell.exits(1, "echo 0 | $OLD produce orders").err;
    assert!(refused.contains("schema_mismatch") && refused.contains("Upgrade"), "{refused}");
    let checkup = shell.exits(1, r#"respool doctor --url "$STANDBY" --json"#).out;
    assert!(checkup.contains("failover_unreconciled"), "{checkup}");
    await_more_from_sql(&shell);
    shell.ok("touch enough");
    await_state("the producer's end", || shell.folder.path().join("ended").exists());
    assert!(!shell.ok("cat errors").contains("deadlock"));

    shell.ok(CARRY_ON);
    let orders = shell.ok("seq 100; cat produced");
    for file in ["orders-mails", "indexer", "laggard"] {
        assert_eq!(shell.ok(&format!("sort -n {file}")), orders, "{file}");
    }
    assert_eq!(shell.ok("sort -n payments-mails"), shell.ok("seq 40"));
}

#[test]
#[ignore = "needs the first release: see .ci/run"]
fn the_embedded_server_is_upgraded_by_the_first_command_that_uses_it() {
    let shell = shell();
    let _stop = Stop(&shell);
    shell.ok("set -e; unset RESPOOL_URL
         $OLD stream create orders; seq 5 | $OLD produce orders
         $OLD consume orders indexer --max 2; $OLD embedded stop");

    let ran = shell.exits(0, "unset RESPOOL_URL; respool consume orders indexer --until-idle");
    assert_eq!(ran.out, "3\n4\n5\n");
    assert!(ran.err.contains("Upgraded the schema"), "{}", ran.err);
    let refused = shell.exits(1, "unset RESPOOL_URL; $OLD stream list --json").err;
    let error: Value = serde_json::from_str(refused.lines().last().unwrap()).unwrap();
    assert_eq!(error["error"]["code"], "schema_mismatch");
}
