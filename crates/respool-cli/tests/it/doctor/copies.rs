//! Findings about mirrors and failovers, on both sides.

use super::{assert_clean, findings, only};
use crate::standby::{pair_on, produce};
use crate::support::{SERVER, Shell, sql};

const COPY: &str = r#"respool mirror --url "$PRIMARY" --to "$STANDBY" --once"#;

/// Shells on a primary and on its standby, with a policy and a first copy.
fn mirrored(messages: u64) -> (Shell, Shell) {
    let primary = pair_on(&SERVER, messages);
    let mut standby = Shell::at(primary.ok(r#"printf %s "$STANDBY""#));
    standby.variables.clone_from(&primary.variables);
    primary.ok("respool policy set orders --restart early --owner shop");
    primary.ok(&format!("respool consume orders indexer --until-idle && {COPY}"));
    (primary, standby)
}

#[test]
fn a_mirrored_stream_and_a_one_way_group_each_need_a_policy() {
    let (primary, standby) = mirrored(0);
    assert_clean(&primary, "");
    for (cause, group) in [
        ("respool policy unset orders", None),
        ("respool group create orders mailer --effects one-way --start head", Some("mailer")),
    ] {
        primary.ok(&format!("{cause} && {COPY}"));
        only(&standby, "", "warning", "no_policy");
        let found = only(&primary, "", "warning", "no_policy");
        assert_eq!(found.0["group"].as_str(), group);
        found.mend(&primary, &format!("&& {COPY}"));
        assert_clean(&primary, "");
        assert_clean(&standby, "");
    }
    standby.ok("respool failover --dry-run");
}

#[test]
fn a_mirror_that_has_stopped_shows_on_both_sides() {
    let (primary, standby) = mirrored(3);
    for (shell, ageing) in [
        (&primary, "UPDATE respool.mirrors SET at = at - interval '1 hour'"),
        (&standby, "UPDATE respool.standbys SET synced_at = synced_at - interval '1 hour'"),
    ] {
        sql(shell, ageing);
        only(shell, "", "warning", "mirror_stale").says("for 6").mend(shell, "--once");
        assert_clean(shell, "");
    }
}

#[test]
fn retention_that_a_mirror_holds_back_whatever_its_name() {
    let (primary, _standby) = mirrored(0);
    produce(&primary, "$PRIMARY", 1..=4);
    primary.ok("respool consume orders indexer --until-idle");
    primary.ok("respool stream set orders --retention 1ms");
    sql(&primary, "UPDATE respool.mirrors SET standby = '-it''s $(touch run); a b'");
    only(&primary, "", "warning", "retention_held_back").says("4 messages").mend(&primary, "");
    assert_clean(&primary, "");
    assert!(!primary.folder.path().join("run").exists());
}

#[test]
fn a_standby_too_short_for_a_margin_or_for_a_place() {
    let (primary, standby) = mirrored(0);
    standby.ok("respool stream set orders --retention 9m");
    only(&standby, "", "warning", "standby_too_short").says("margin is 10m").mend(&standby, "");
    assert_clean(&standby, "");

    produce(&primary, "$PRIMARY", 1..=4);
    standby.ok(&format!("{COPY} && respool stream set orders --retention 1ms"));
    standby.ok("respool upkeep --once");
    only(&standby, "", "critical", "standby_too_short").mend(&standby, "");
    primary.ok(&format!("respool consume orders indexer --until-idle && {COPY}"));
    assert_clean(&standby, "");
}

#[test]
fn a_failover_is_unreconciled_until_what_it_stranded_is_recovered() {
    const FLAGS: &str = "--ignore no_members";
    let (primary, standby) = mirrored(3);
    produce(&primary, "$PRIMARY", 4..=5);
    standby.ok("respool failover --yes");
    only(&standby, FLAGS, "warning", "failover_unreconciled").says("not been recovered");
    only(&standby, &format!("{FLAGS} --forgotten-after 0"), "warning", "failover_unreconciled");

    standby.ok(r#"respool reconcile --primary "$PRIMARY""#);
    let found = only(&standby, FLAGS, "warning", "failover_unreconciled");
    found.says("stranded 2 messages").mend(&standby, "--yes");
    assert_clean(&standby, FLAGS);
    assert_clean(&primary, "");

    // The record travels with a failback.
    standby.ok(r#"respool mirror --to "$PRIMARY" --once"#);
    primary.ok(r#"respool failover --primary "$STANDBY" --yes"#);
    assert_clean(&primary, FLAGS);
}

#[test]
fn a_planned_failover_that_died_after_the_seal() {
    let (primary, standby) = mirrored(3);
    sql(
        &primary,
        "SELECT respool.step_aside(name, uid, term + 1, 'sealed', 'the standby', '[]') FROM respool.copies",
    );
    only(&primary, "", "critical", "failover_unfinished").says("sealed").mend(&primary, "--yes");
    assert_clean(&primary, "");
    assert_clean(&standby, "");
}

#[test]
fn a_failover_that_died_after_the_promotion() {
    for kind in ["unplanned", "replica"] {
        let (primary, standby) = mirrored(0);
        let shell = if kind == "replica" { &primary } else { &standby };
        sql(shell, &format!("SELECT respool.promote('orders', '{kind}', NULL, false)"));
        let flags = "--ignore failover_unreconciled";
        only(shell, flags, "critical", "failover_unfinished").says("1 group").mend(shell, "--yes");
        assert!(findings(shell, flags).is_empty(), "{kind}");
    }
}
