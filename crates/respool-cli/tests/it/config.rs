//! `config export`, `diff` and `apply`.

use crate::support::Shell;

fn shop() -> Shell {
    let shell = Shell::with_orders(3);
    shell.ok(
        r#"set -e
        respool stream set orders --retention 30d --retention-size 5GB
        respool stream create jobs --queue --shares 2
        respool group create orders mailer --effects one-way --start earliest --rate-limit 50
        respool group create orders search --subject 'order.>' --ordering strict
        respool policy set orders --restart early --owner 'Zoë "Z"'
        respool policy set orders --group mailer --restart suppress-effects --owner mail --margin 7m
        respool schedule create nightly --stream jobs --cron '30 2 * * *' --zone Europe/Paris --payload '{"a":  1}'"#,
    );
    shell
}

#[test]
fn an_export_applied_to_an_empty_database_leaves_no_difference() {
    let (mut shell, empty) = (shop(), Shell::empty());
    shell.variables = vec![("EMPTY", empty.url.clone())];
    shell.ok("respool config export > shop.toml && respool config diff shop.toml");
    shell.exits(1, r#"respool config diff shop.toml --url "$EMPTY""#);
    shell.exits(3, r#"respool config apply shop.toml --url "$EMPTY""#);

    shell.ok(r#"respool config export | respool config apply --yes --url "$EMPTY""#);
    let diff = shell.json(r#"respool config diff shop.toml --url "$EMPTY""#);
    assert_eq!(diff["changes"], serde_json::json!([]));
    assert_eq!(empty.ok("respool config export"), shell.ok("cat shop.toml"));
}

#[test]
fn drift_is_shown_and_nothing_is_deleted_or_resharded() {
    let shell = shop();
    shell.ok("respool config export shop.toml");
    shell.ok("respool group set orders mailer --rate-limit 9 && respool group create orders stray");
    let drift = shell.exits(1, "respool config diff shop.toml").out;
    assert!(
        drift.contains("rate_limit: from 9 to 50") && drift.contains("keep group orders/stray"),
        "{drift}"
    );

    let resharded =
        shell.exits(3, "sed 's/shares = 2/shares = 3/' shop.toml | respool config apply --yes");
    assert!(resharded.err.contains("cut-over"), "{resharded:?}");
    assert_eq!(shell.exits(1, "respool config diff shop.toml").out, drift);
    let misspelt = shell.exits(2, "sed 's/^queue/qeue/' shop.toml | respool config apply --yes");
    assert!(misspelt.err.contains("line 5: unknown field `qeue`"), "{misspelt:?}");

    shell.ok("respool config apply shop.toml --yes && respool group show orders stray");
    shell.ok("respool config apply shop.toml --prune --yes && respool config diff shop.toml");
}
