//! The pages on subjects, delays and keys.

use super::{Console, lagging};

const HOSTILE: &str = "<b>&k";

#[test]
fn subjects_are_previewed_and_changed() {
    let shell = lagging();
    shell.ok("echo 1 | respool produce orders --subject order.paid");
    let (console, page) = (Console::start(&shell, ""), "streams/orders/groups/mailer/subjects");
    console.get(&format!("{page}?patterns=a..b")).says("is not a pattern");
    let preview = console.get(&format!("{page}?patterns=order.*")).is(200).says("100");
    let form = [("before", &*preview.field("before")), ("patterns", "order.*")];
    console.post(page, &form).is(303);
    assert_eq!(shell.json("respool group show orders mailer")["unread"], 1);
    console.post(page, &[form[0], ("patterns", "other")]).says("Refused, and nothing has changed");
    console.get("streams/orders/messages?subject=order.*").is(200).says("order.paid");
}

#[test]
fn a_cancellation_leaves_what_was_delayed_after_its_preview() {
    let shell = lagging();
    let delay = format!("echo 1 | respool produce orders --delay 1h --key '{HOSTILE}'");
    shell.ok(&delay);
    shell.ok("respool schedule create nightly --stream orders --cron @daily --payload 1");
    let (console, page) = (Console::start(&shell, ""), "streams/orders/later");
    console.get(page).is(200).says("nightly").says("&lt;b&gt;&amp;k").lacks(HOSTILE);

    let until = console.get(&format!("{page}/cancel")).is(200).field("until");
    shell.ok(&delay);
    console.post(&format!("{page}/cancel"), &[("until", &until)]).is(303);
    assert_eq!(shell.json("respool delayed list orders").as_array().unwrap().len(), 1);
    console.post(&format!("{page}/schedule"), &[("name", "nightly"), ("action", "pause")]).is(303);
    assert_eq!(shell.json("respool schedule show nightly")["paused"], true);
}

#[test]
fn a_key_is_looked_up_and_erased_unless_the_console_is_read_only() {
    let shell = lagging();
    let (page, form) = ("streams/orders/keys/erase", [("key", "c1"), ("is_previewed", "true")]);
    Console::start(&shell, "--read-only").post(page, &form).is(403);
    let console = Console::start(&shell, "");
    console.get("streams/orders/keys?key=c1").is(200).says("n&quot;: 300");
    console.get(&format!("{page}?key=c1")).is(200).says("mailer");
    console.post(page, &form).is(303);
    assert_eq!(shell.json("respool stream show orders")["messages"], 286);
}
