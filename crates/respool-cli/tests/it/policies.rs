//! Restart policies, and their TOML file.

use serde_json::{Value, json};

use crate::support::Shell;

const ORDERS: &str = "[[policy]]\nstream = \"orders\"\nrestart = \"early\"\nowner = \"shop\"\n";

fn with_mailer() -> Shell {
    let shell = Shell::new();
    shell.ok("respool stream create orders; respool group create orders mailer --effects one-way --start earliest");
    shell
}

fn listed(shell: &Shell) -> Value {
    shell.json("respool policy list")
}

#[test]
fn a_policy_is_set_listed_and_unset() {
    let shell = with_mailer();
    shell.ok("respool stream create clicks");
    shell.ok("respool policy set clicks --restart newest --owner web");
    shell.ok("respool policy set orders --restart early --owner shop");
    shell.ok("respool policy set orders --group mailer --restart suppress-effects \
              --margin 90s --allowance 2m --by time --owner mail");
    let mailer = json!({ "stream": "orders", "group": "mailer", "policy": {
        "restart": "suppress-effects", "owner": "mail",
        "margin_ms": 90_000, "allowance_ms": 120_000, "by": "time", "lossless": false } });
    let of_orders = shell.json("respool policy list orders");
    assert_eq!(of_orders[0]["policy"]["margin_ms"], 600_000);
    assert_eq!(of_orders[1], mailer);
    assert!(shell.ok("respool policy list").contains("margin 1m 30s by time, allowance 2m"));

    shell.ok("respool policy unset orders; respool policy unset clicks");
    assert_eq!(listed(&shell), json!([mailer]));
}

#[test]
fn a_policy_that_names_nothing_or_nobody_is_refused() {
    let shell = with_mailer();
    for arguments in [
        "set ordres --restart early --owner shop",
        "set orders --group maler --restart early --owner shop",
        "set orders --restart early",
        "set orders --restart early --owner ' '",
        "set orders --restart early --margin 10 --owner shop",
        "list ordres",
    ] {
        shell.exits(2, &format!("respool policy {arguments}"));
    }
    assert_eq!(listed(&shell), json!([]));
}

#[test]
fn an_export_is_imported_elsewhere_unchanged() {
    let (from, to) = (with_mailer(), with_mailer());
    let carry_over = || {
        to.write("policies.toml", from.ok("respool policy export"));
        to.ok("respool policy import policies.toml");
        assert_eq!(listed(&to), listed(&from));
    };
    carry_over();
    from.ok(
        "respool policy set orders --restart early --margin 0 --owner 'Zoë \"ops\" \\ \u{202e}'",
    );
    from.ok("respool policy set orders --group mailer --restart suppress-effects \
             --margin 49h --allowance 1500ms --by time --owner mail");
    carry_over();
}

#[test]
fn a_file_from_windows_reads_as_a_clean_one() {
    let shell = with_mailer();
    shell.write("clean.toml", ORDERS);
    let windows = format!("\u{feff}{}", ORDERS.replace('\n', "\r\n"));
    shell.write("utf8.toml", &windows);
    shell
        .write("utf16.toml", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    let clean = shell.json("respool policy import < clean.toml");
    assert_eq!(shell.json("respool policy import utf8.toml"), clean);
    assert_eq!(shell.json("respool policy import utf16.toml"), clean);
}

#[test]
fn a_bad_file_names_its_line_and_sets_nothing() {
    let shell = with_mailer();
    let mailer = format!("{ORDERS}group = \"mailer\"\n");
    for (second, expected) in [
        (format!("{mailer}margn = \"5m\""), "line 10: unknown field `margn`"),
        (format!("{mailer}margin = \"5\""), "line 10: `5`: write a length of time"),
        (format!("{mailer}margin = 300"), "line 10: invalid type"),
        (format!("{mailer}allowance = \"1m"), "line 10: "),
        (format!("{mailer}margin =\u{a0}\"5m\""), "line 10: U+00A0 is no plain space"),
        (format!("{mailer}margin = “5m”"), "line 10: U+201C is no plain space or quote"),
        (mailer.replace("early", "late"), "line 7: unknown variant `late`"),
        (mailer.replace("shop", " "), "line 8: the owner is empty"),
        (mailer.replace("owner = \"shop\"\n", ""), "line 5: missing field `owner`"),
        (ORDERS.to_owned(), "line 5: `orders` has a second policy"),
        (ORDERS.replace("orders", "refunds"), "no stream \"refunds\""),
    ] {
        shell.write("policies.toml", format!("{ORDERS}{second}"));
        let error = shell.exits(2, "respool policy import policies.toml").err;
        assert!(error.contains(expected), "{expected}: {error}");
    }
    assert!(shell.exits(2, "respool policy import").err.contains("holds no policy"));
    assert_eq!(listed(&shell), json!([]));
}
