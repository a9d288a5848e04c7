//! What the pages show, and what their forms do.

use std::io::Write;
use std::net::TcpStream;

use serde_json::json;

use super::{Console, lagging};
use crate::standby::{await_state, pair_on};
use crate::support::{SERVER, Shell};

const MAILER: &str = "streams/orders/groups/mailer";

#[test]
fn an_empty_database_and_unknown_names_get_a_next_step() {
    let shell = Shell::new();
    let console = Console::start(&shell, "");
    for link in ["", "standby", "cutovers"] {
        console.get(link).is(200);
    }
    console.get("").says("respool stream create");

    shell.ok("respool stream create orders && respool group create orders mailer");
    for page in ["", "/move", "/move?to=head", "/dead", "/dead/resolve", "?span=7d"] {
        console.get(&format!("{MAILER}{page}")).is(200).lacks("NaN");
    }
    console.get("streams/ordres").is(404).says("Did you mean &quot;orders&quot;?");
    console.get("streams/orders/groups/%3Cb%3E").is(404).lacks("<b>");
    console.get("streams/orders/messages/x").is(400);
    console.get("nowhere").is(404).says("no such page");
    console.get(&format!("{MAILER}/move?to=500")).says("Write id:500");
    console.get(&format!("{MAILER}/move?to=head&shares=x")).says("not a list of numbers");
    console.get(&format!("{MAILER}/move?verb=undo")).says("no move to undo");
}

#[test]
fn troubled_groups_come_first_and_the_rest_in_pages() {
    let shell = Shell::with_orders(5);
    shell.ok("seq -w 26 | xargs -P 4 -I N respool group create orders a-N --start head");
    shell.ok("respool group create orders zulu-é");
    let console = Console::start(&shell, "");
    let first = console.get("").is(200).says("1 to 25 of 27 groups").lacks("a-25");
    let table = first.body.split_once("<tbody>").unwrap().1;
    assert!(table.find("zulu-é").unwrap() < table.find("a-01").unwrap());
    console.get("streams/orders?after=25").says("a-25").lacks("a-24");
    console.get("?name=A-07&after=0").says("1 group<").says("a-07");
    console.get("?after=999").is(200);
    console.get("streams/orders/groups/zulu-%C3%A9").is(200).says("It has 5 messages to handle");
}

#[test]
fn a_confirm_applies_the_plan_that_was_shown_or_nothing() {
    let shell = lagging();
    let console = Console::start(&shell, "");
    let preview = |query: &str| console.get(&format!("{MAILER}/move?{query}")).is(200);
    let apply = |plan: &str| console.post("apply", &[("plan", plan), ("stay_paused", "true")]);
    let skip = preview("verb=skip&to=head&reason=stale").field("plan");
    let rewind = preview("to=id:101&effects=suppress").field("plan");
    preview("to=id:101").says("effects_undecided").lacks("id=\"confirm\"");

    apply(&skip.replace("stale", "fresh")).is(400).says("has been edited");
    console.post("apply", &[("plan", &skip), ("wait", "soon")]).is(400);
    let one_byte_too_many = "x".repeat((2 << 20) + 1 - "plan=".len());
    console.post("apply", &[("plan", &one_byte_too_many)]).is(413);
    // The head has moved on since the preview, and the plan's target has not.
    shell.ok("seq 7 | respool produce orders");
    assert!(apply(&skip).is(303).header("location").contains("mailer?applied=1&"));
    apply(&skip).is(409).says("plan_stale");
    apply(&rewind).is(409).says("plan_stale");

    let (group, history) = (
        shell.json("respool group show orders mailer"),
        shell.json("respool history orders mailer"),
    );
    assert_eq!((&group["unread"], &group["paused"]), (&json!(7), &json!(true)));
    assert_eq!((&history[0]["skip"], &history[0]["reason"]), (&json!(100), &json!("stale")));
    console.post(&format!("{MAILER}/resume"), &[]).is(303);
    assert_eq!(shell.json("respool group show orders mailer")["paused"], false);
}

#[test]
fn a_move_outlives_the_tab_that_confirmed_it() {
    let shell = Shell::with_orders(1);
    let hanging = "touch began; while [ -e began ]; do sleep 0.05; done";
    let _member = shell.start(&format!("respool consume orders mailer --exec '{hanging}'"));
    await_state("the handler", || shell.folder.path().join("began").exists());
    let console = Console::start(&shell, "");
    let plan = console.get(&format!("{MAILER}/move?verb=skip&to=head")).field("plan");

    let form = serde_urlencoded::to_string([("plan", plan.as_str()), ("wait", "10m")]).unwrap();
    let host = console.origin.trim_start_matches("http://");
    let (base, token, length) = (&console.base, console.token(), form.len());
    let mut tab = TcpStream::connect(host).unwrap();
    write!(
        tab,
        "POST {base}apply HTTP/1.1\r\nhost: {host}\r\nauthorization: Bearer {token}\r\n\
         content-type: application/x-www-form-urlencoded\r\ncontent-length: {length}\r\n\r\n{form}"
    )
    .unwrap();
    await_state("the stop", || shell.json("respool group show orders mailer")["stopped"] == true);
    drop(tab);
    console.get(MAILER).says("being moved");

    shell.ok("rm began");
    assert_eq!(console.process.interrupt().0, 0);
    assert_eq!(shell.json("respool history orders mailer")[0]["kind"], "skip");
}

#[test]
fn messages_are_found_by_id_time_and_key_and_stay_as_they_are() {
    let shell = Shell::with_orders(120);
    shell.write("odd", "{\"k\":\"<i>\u{202e}\",\"v\":\"</pre><script>alert(1)</script>\"}\n");
    shell.write("binary", b"\xff\xff\n");
    shell.write("long", "é".repeat(200_000));
    shell.ok("respool produce orders odd --key-field k");
    shell.ok("respool produce orders binary --raw && respool produce orders long --raw");
    let console = Console::start(&shell, "");
    let messages = |rest: &str| console.get(&format!("streams/orders/messages{rest}")).is(200);

    messages("")
        .says("ids 74 to 123.")
        .says("not text")
        .lacks("<i>")
        .lacks("<script>")
        .says("<span class=\"odd\" data-name=\"\\u{202e}\">\u{202e}</span>");
    messages("?from=7").says("ids 7 to 56.").says("67 later messages");
    messages("?from=1h+ago").says("ids 1 to 50.");
    messages("?key=c5").says("6 messages").says("ids 1 to 123. That reaches the head.");
    messages("?from=999").says("has no id 999");
    messages("/1").says("&quot;big&quot;:9007199254740993");
    messages("/121").says("&lt;/pre&gt;&lt;script&gt;").lacks("<script>");
    messages("/122").says("//8=");
    assert!(messages("/123").says("Cut to").body.len() < 300_000);
    messages("/124").says("does not hold");
}

#[test]
fn a_redrive_covers_only_the_letters_that_were_shown() {
    let shell = Shell::with_orders(2);
    let fail = "respool consume orders mailer --exec 'echo \"<b>full\" >&2; false' --max-attempts 1 --until-idle";
    let dead = || shell.json("respool group show orders mailer")["dead"].clone();
    shell.run(fail);
    let console = Console::start(&shell, "");
    let resolve = format!("{MAILER}/dead/resolve");
    console
        .get(&format!("{MAILER}/dead"))
        .says("2 dead letters")
        .says("&lt;b&gt;full")
        .lacks("<b>");
    console.get(&format!("{MAILER}/dead?error=timeout")).says("0 dead letters");
    let until = console.get(&resolve).says("Redrive 2 dead letters").field("until");

    shell.ok("echo 3 | respool produce orders");
    shell.run(fail);
    console.post(&resolve, &[]).is(409);
    assert_eq!(dead(), 3);
    console.post(&resolve, &[("until", &until), ("id", "1"), ("discard", "true")]).is(303);
    let redriven = console.post(&resolve, &[("until", &until)]).is(303);
    console.get(&redriven.header("location")[console.base.len()..]).says("Redrove 1 dead letter.");
    assert_eq!(dead(), 1);
    assert_eq!(shell.json("respool consume orders mailer --until-idle")["id"], 2);
}

#[test]
fn the_drill_says_whether_the_standby_is_ready_and_changes_nothing() {
    let shell = pair_on(&SERVER, 3);
    let copy = r#"respool mirror --to "$STANDBY" --once"#;
    shell.ok(&format!("respool consume orders mailer --until-idle && {copy}"));
    Console::start(&shell, "")
        .get("standby")
        .is(200)
        .says("there is no drill")
        .says("Last heard of");
    let consoles = ["--standby-url", "--url"]
        .map(|flag| Console::start(&shell, &format!(r#"{flag} "$STANDBY""#)));
    for console in &consoles {
        console.get("standby").is(200).says("Not ready").says("respool policy set");
    }
    shell.ok(&format!("respool policy set orders --restart early --owner shop && {copy}"));
    for console in &consoles {
        console.get("standby").says("Ready to take over 1 stream.").says("early, margin 10m");
        console.get(MAILER).is(200);
    }
    assert_eq!(shell.json(r#"respool stream show orders --url "$STANDBY""#)["role"], "standby");
}

#[test]
fn a_cut_over_has_a_checklist_and_a_look_is_no_reader() {
    let shell = lagging();
    shell.ok("respool stream create orders-v2 --shares 3");
    shell.ok("respool cutover open orders orders-v2 --backfill");
    let console = Console::start(&shell, "");
    console.get("streams/orders/messages").is(200);
    console
        .get("cutovers")
        .is(200)
        .says("0 of 2 read orders-v2")
        .says("respool cutover move orders");
    assert_eq!(shell.json("respool cutover status orders")["readers"], json!([]));

    let plan = console.get(&format!("{MAILER}/move?verb=cutover")).field("plan");
    console.post("apply", &[("plan", &plan)]).is(303);
    console.get("cutovers").says("1 of 2 read orders-v2");
    console.get(MAILER).says("reads another stream");
    console.get("streams/orders-v2/groups/mailer").is(200).says(" 100 now");
}

#[test]
fn with_both_urls_the_overview_has_the_streams_of_both_databases() {
    let shell = crate::standby::spread();
    let console = Console::start(&shell, "");
    console.get("").is(200).says("orders").says("stays").lacks("former");
}

#[test]
fn held_messages_are_shown_previewed_and_decided_on() {
    let shell = crate::effects::holding();
    let console = Console::start(&shell, "");
    let here = "streams/orders/groups/mailer/held";
    console.get(here).is(200).says("20 held messages");
    let resolve = format!("{here}/resolve");
    let preview = console.get(&format!("{resolve}?decision=dismiss&id=12")).is(200);
    let newest = preview.says("Dismiss 1 held message").field("newest");
    assert_ne!(console.post(&resolve, &[("decision", "release")]).status, 303);

    let form = [("decision", "dismiss"), ("id", "12"), ("newest", &newest), ("reason", "sent")];
    console.post(&resolve, &form).is(303);
    console.get(here).is(200).says("19 held messages");
    assert!(shell.ok("respool history orders mailer").contains("sent"));
}
