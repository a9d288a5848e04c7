//! Runs the scripts in tests/browser.

use super::{Console, lagging};
use crate::standby::pair_on;
use crate::support::{SERVER, Shell};

fn run(mut shell: Shell, script: &str) {
    let script = format!("{}/tests/browser/{script}", env!("CARGO_MANIFEST_DIR"));
    shell.variables.push(("SCRIPT", script));
    shell.ok(r#"node "$SCRIPT""#);
}

fn run_on_console(flags: &str, script: &str) {
    let mut shell = lagging();
    let console = Console::start(&shell, flags);
    shell.variables.push(("CONSOLE_URL", console.start_url.clone()));
    run(shell, script);
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/respool-cli"]
fn one_group_is_moved() {
    run_on_console("", "console.js");
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/respool-cli"]
fn every_page_does_its_job() {
    run_on_console("--stalled-after 3s", "bad-day.js");
}

#[test]
#[ignore = "needs Chromium, Node.js, and `npm ci` in crates/respool-cli"]
fn the_standby_page_leads_with_bad_news() {
    let shell = pair_on(&SERVER, 5);
    shell.ok("respool stream create clicks");
    for stream in ["orders", "clicks"] {
        shell.ok(&format!("respool policy set {stream} --restart early --owner us"));
    }
    shell.ok(r#"respool mirror --to "$STANDBY" --once"#);
    run(shell, "standby.js");
}
