//! Findings about the database as a whole.

use respool_embedded::Server;

use super::{assert_clean, findings, only};
use crate::standby::await_state;
use crate::support::{Shell, sql};

#[test]
fn a_schema_that_is_missing_too_old_or_too_new() {
    let shell = Shell::empty();
    only(&shell, "", "critical", "schema_unusable").says("not installed").mend(&shell, "");
    assert_clean(&shell, "");

    sql(
        &shell,
        "CREATE SCHEMA old; CREATE TABLE old.migrations (LIKE respool.migrations INCLUDING ALL);
         INSERT INTO old.migrations VALUES (0, 0)",
    );
    let found = only(&shell, "--schema old", "critical", "schema_unusable").says("older");
    found.mend(&shell, "--schema old");
    assert_clean(&shell, "--schema old");

    sql(&shell, "INSERT INTO respool.migrations VALUES (1000, 1000)");
    only(&shell, "", "critical", "schema_unusable").says("no longer serves");
}

#[test]
fn upkeep_that_has_stopped_matters_once_work_waits() {
    let shell = Shell::with_orders(5);
    shell.ok("respool consume orders mailer --until-idle");
    sql(&shell, "DELETE FROM respool.upkeep_lease");
    sql(&shell, "UPDATE respool.migrations SET applied_at = now() - interval '3 days'");
    assert_clean(&shell, "");
    sql(&shell, "UPDATE respool.progress SET at = at - interval '2 days'");
    only(&shell, "", "notice", "upkeep_stopped").says("for 3d").mend(&shell, "");
    assert_clean(&shell, "");

    shell.ok("respool stream set orders --retention 1ms");
    assert_clean(&shell, "");
    // A client has the turn, and none of its passes ends.
    sql(
        &shell,
        "UPDATE respool.upkeep_lease SET expires_at = 'infinity', passed_at = now() - interval '1 hour'",
    );
    only(&shell, "", "warning", "upkeep_stopped").says("5 messages").mend(&shell, "");
    assert_clean(&shell, "--stalled-after 0");
}

#[test]
fn an_unsafe_setting_is_turned_on_where_it_was_turned_off() {
    let server = Server::temporary().unwrap();
    let shell = Shell::on(&server);
    shell.ok("respool migrate");
    let (database, psql) = (sql(&shell, "SELECT current_database()"), server.command("psql"));
    let mend = |command: &str| {
        shell.ok(&format!("psql() {{ {:?} \"$@\"; }}; {command}", psql.get_program()));
    };

    for scope in ["DATABASE $", "ROLE postgres", "ROLE postgres IN DATABASE $"] {
        let scope = scope.replace('$', &database);
        sql(&shell, &format!("ALTER {scope} SET synchronous_commit = off"));
        mend(only(&shell, "", "critical", "unsafe_setting").says("synchronous_commit").command());
        assert_clean(&shell, "");
    }
    for (name, severity) in [("fsync", "critical"), ("autovacuum", "warning")] {
        sql(&shell, &format!("ALTER SYSTEM SET {name} = off"));
        sql(&shell, "SELECT pg_reload_conf()");
        await_state("the reload", || !findings(&shell, "").is_empty());
        mend(only(&shell, "", severity, "unsafe_setting").says(name).command());
        await_state("the reload", || findings(&shell, "").is_empty());
    }
}

#[test]
fn looking_works_where_nothing_may_be_written() {
    let shell = Shell::with_orders(3);
    shell.ok("respool group create orders mailer && respool stream set orders --retention 1ms");
    sql(&shell, "SELECT respool.produce('orders', '1')");
    let before = findings(&shell, "").len();
    let database = sql(&shell, "SELECT current_database()");
    sql(&shell, &format!("ALTER DATABASE {database} SET default_transaction_read_only = on"));
    assert_eq!((before, findings(&shell, "").len()), (3, 3));
}
