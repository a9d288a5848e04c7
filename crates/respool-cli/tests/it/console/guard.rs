//! Who may look, and who may change.

use serde_json::json;

use super::{Console, lagging, send};
use crate::support::Shell;

const MAILER: &str = "streams/orders/groups/mailer";
const PREVIEW: &str = "streams/orders/groups/mailer/move?verb=skip&to=head";

#[track_caller]
fn assert_untouched(shell: &Shell) {
    let group = shell.json("respool group show orders mailer");
    assert_eq!((&group["unread"], &group["paused"]), (&json!(100), &json!(false)));
}

#[test]
fn with_no_token_or_from_another_origin_nothing_is_read_or_changed() {
    let shell = lagging();
    let console = Console::start(&shell, "");
    let plan = console.get(PREVIEW).field("plan");
    let (cookie, own) = (("cookie", console.cookie.as_str()), ("origin", console.origin.as_str()));
    let (token_as_cookie, cookie_as_token) =
        (format!("respool={}", console.token()), console.cookie.replace("respool=", "Bearer "));
    let bearer = format!("Bearer {}", console.token());
    let strangers: [(u16, &[_]); 11] = [
        (401, &[]),
        (401, &[own]),
        (401, &[own, ("cookie", "respool=")]),
        (401, &[own, ("cookie", &token_as_cookie)]),
        (401, &[own, ("authorization", &cookie_as_token)]),
        (403, &[cookie, ("origin", "http://elsewhere.example")]),
        (403, &[cookie, ("origin", "http://127.0.0.1:1")]),
        (403, &[cookie, ("origin", "null")]),
        (403, &[cookie, ("sec-fetch-site", "same-site")]),
        (403, &[("authorization", &bearer), ("origin", "http://elsewhere.example")]),
        (403, &[cookie, ("host", "rebound.example"), ("origin", "http://rebound.example")]),
    ];
    let pages = ["", MAILER, "streams/orders/messages", "missing"].map(|link| console.url(link));
    let at_root = ["/", "/?token=wrong", "/metrics"].map(|path| console.origin.clone() + path);
    for (status, headers) in strangers {
        for url in pages.iter().chain(&at_root) {
            let answer =
                send("GET", url, headers, &[]).is(status).lacks("orders").lacks(&console.base);
            assert!(
                !answer.headers.contains_key("set-cookie")
                    && !answer.headers.contains_key("location")
            );
        }
        send("POST", &console.url("apply"), headers, &[("plan", &plan)]).is(status);
        send("POST", &console.url(&format!("{MAILER}/pause")), headers, &[]).is(status);
    }
    send("POST", &console.url("apply"), &[cookie], &[("plan", &plan)]).is(403);
    for link in ["apply".to_owned(), format!("{MAILER}/pause")] {
        console.get(&link).is(405);
    }
    assert_untouched(&shell);

    console.post("apply", &[("plan", &plan)]).is(303);
    assert_eq!(shell.json("respool group show orders mailer")["unread"], 0);
}

#[test]
fn a_read_only_console_previews_and_refuses_every_change() {
    let shell = lagging();
    let console = Console::start(&shell, "--read-only");
    console.get(PREVIEW).is(200).says("Plan: skip mailer to head").lacks("method=\"post\"");
    console.get(MAILER).is(200).lacks("method=\"post\"");
    let plan = shell.ok("respool skip orders mailer --to head --save plan >/dev/null && cat plan");
    for link in ["apply", &format!("{MAILER}/pause"), &format!("{MAILER}/dead/resolve")] {
        console.post(link, &[("plan", &plan)]).is(403).says("read-only");
    }
    assert_untouched(&shell);
}

#[test]
fn the_token_becomes_a_confined_cookie_and_also_opens_the_metrics() {
    let mut shell = Shell::with_orders(1);
    shell.exits(2, "RESPOOL_CONSOLE_TOKEN=short respool console --listen 127.0.0.1:0");
    let random = Console::start(&shell, "");
    shell.variables.push(("RESPOOL_CONSOLE_TOKEN", "a-token-of-my-own".to_owned()));
    let console = Console::start(&shell, "--allow-host ops.example");
    assert!(random.token().len() >= 32 && random.base != console.base);

    let welcome = send("GET", &console.start_url, &[], &[]).is(303);
    let attributes = format!("; Path={}; HttpOnly; SameSite=Strict", console.base);
    assert_eq!(welcome.header("set-cookie"), console.cookie.clone() + &attributes);
    let page = console.get("").is(200).lacks(console.token());
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));

    let at =
        |path: &str, headers: &[_]| send("GET", &(console.origin.clone() + path), headers, &[]);
    let scraper = [("authorization", "Bearer a-token-of-my-own"), ("host", "ops.example:7477")];
    at("/metrics", &scraper).is(200).says(r#"stream="orders""#);
    assert_eq!(at("/health", &[]).is(200).body, r#"{"status":"ok"}"#);

    let taken = console.origin.trim_start_matches("http://");
    assert!(shell.run(&format!("respool console --listen {taken}")).err.contains("cannot_listen"));
    assert_eq!(console.process.interrupt().0, 0);
}
