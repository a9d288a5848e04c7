//! `produce` and `read`.

use serde_json::json;

use crate::standby::await_state;
use crate::support::{Shell, ids, orders, sql};

#[test]
fn a_file_comes_back_byte_for_byte_and_its_repeat_is_all_duplicates() {
    let shell = Shell::new();
    shell.ok("respool stream create orders");
    shell.write("in.ndjson", orders(5000));
    let produce = "respool produce orders in.ndjson --key-field customer --idempotency-field n";

    let (first, second) = (shell.json(produce), shell.json(produce));
    assert_eq!((&first["produced"], &first["duplicates"]), (&json!(5000), &json!(0)));
    assert_eq!((&second["produced"], &second["duplicates"]), (&json!(0), &json!(5000)));
    assert_eq!(shell.ok("respool read orders"), orders(5000));
    assert_eq!(shell.ok("respool consume orders audit --until-idle"), orders(5000));
}

#[test]
fn a_file_with_a_bad_line_produces_nothing_and_a_pipe_says_how_many_went_in() {
    let shell = Shell::with_orders(0);
    shell.write("bad.ndjson", orders(4321) + "{broken\n" + &orders(5));

    for script in ["respool produce orders bad.ndjson", "respool produce orders < bad.ndjson"] {
        let ran = shell.exits(2, script);
        assert!(
            ran.err.contains("line 4322") && ran.err.contains("Nothing was produced"),
            "{ran:?}"
        );
    }
    assert_eq!(shell.ok("respool read orders"), "");

    let ran = shell.exits(2, "cat bad.ndjson | respool produce orders");
    assert!(ran.err.contains("line 4322") && ran.err.contains("4321 messages went in"), "{ran:?}");
    assert_eq!(shell.ok("respool read orders"), orders(4321));
}

#[test]
fn a_key_or_a_message_past_its_limit_is_refused_by_line() {
    let shell = Shell::new();
    shell.ok("respool stream create orders --max-message-size 2KiB");
    for (bad, reason) in
        [("x".repeat(1025), "1024"), ("\\u0000".into(), "NUL"), ("x".repeat(3000), "")]
    {
        shell.write("in.ndjson", format!("{{\"k\":\"a\"}}\n{{\"k\":\"{bad}\"}}\n"));
        let ran = shell.exits(2, "respool produce orders in.ndjson --key-field k");
        assert!(ran.err.contains("line 2") && ran.err.contains(reason), "{ran:?}");
    }
    assert_eq!(shell.json("respool stream show orders")["messages"], 0);
}

#[test]
fn a_blank_idempotency_key_is_refused_by_line() {
    let shell = Shell::with_orders(0);
    for blank in ["", " \\t"] {
        shell.write("in.ndjson", format!("{{\"k\":\"a\"}}\n{{\"k\":\"{blank}\"}}\n"));
        let ran = shell.exits(2, "respool produce orders in.ndjson --idempotency-field k");
        assert!(ran.err.contains("line 2") && ran.err.contains("blank"), "{ran:?}");
    }
    assert_eq!(shell.json("respool stream show orders")["messages"], 0);
}

#[test]
fn a_line_of_an_open_pipe_reaches_a_follower() {
    let shell = Shell::with_orders(0);
    let mut follower = shell.start("respool read orders --follow");
    let mut producer = shell.start("respool produce orders --json");
    for line in ["{\"a\":1}\n", "{\"a\":2}\n"] {
        producer.type_in(line);
        assert_eq!(follower.line(), line);
    }
    let (code, out) = producer.interrupt();
    assert_eq!(code, 1);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&out).unwrap()["produced"], 2);
}

#[test]
fn a_second_signal_says_how_far_it_got_and_that_a_batch_is_in_doubt() {
    let shell = Shell::with_orders(0);
    let mut follower = shell.start("respool read orders --follow");
    let mut producer = shell.start("respool produce orders 2>&1");
    producer.type_in("{\"a\":1}\n");
    follower.line();
    let hang = "CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(600); END';
                CREATE TRIGGER hang BEFORE INSERT ON respool.chunks EXECUTE FUNCTION hang()";
    sql(&shell, hang);
    producer.type_in("{\"a\":2}\n");
    let hanging =
        "FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    await_state("the second batch", || sql(&shell, &format!("SELECT count(*) {hanging}")) == "1");
    producer.terminate();
    let (code, out) = producer.interrupt();
    sql(&shell, &format!("SELECT pg_terminate_backend(pid) {hanging}"));
    let said = "Ending at once. 1 messages went in, up to the one at line 1. The batch after those may yet go in too.\n";
    assert_eq!((code, out.as_str()), (130, said));
}

#[test]
fn read_takes_a_span_and_ends_quietly_at_a_closed_pipe() {
    let shell = Shell::with_orders(5000);
    assert_eq!(ids(&shell.json_lines("respool read orders --from id:7 --until id:10")), [7, 8, 9]);
    assert_eq!(ids(&shell.json_lines("respool read orders --from back:2")), [4999, 5000]);

    let ran = shell.exits(0, "(respool read orders; echo \"exit $?\" >&2) | head -1");
    assert_eq!((ran.out, ran.err), (orders(1), "exit 0\n".to_owned()));
}

#[test]
fn json_output_keeps_numbers_exact_and_carries_any_bytes() {
    let shell = Shell::with_orders(1);
    shell.write("raw", b"plain text\n\xff\x00\n");
    shell.ok("respool produce orders raw --raw");

    assert!(shell.ok("respool read orders --json").contains(orders(1).trim()));
    let messages = shell.json_lines("respool read orders --from id:2");
    let payloads: Vec<_> = messages.iter().map(|m| json!([m["encoding"], m["payload"]])).collect();
    assert_eq!(payloads, [json!(["text", "plain text"]), json!(["base64", "/wA="])]);
}
