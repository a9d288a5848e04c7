//! Dead letters, verifying, retention and queues.

use serde_json::json;

use crate::support::{Shell, ids, orders};

const FAIL_ON_TENS: &str =
    "--exec '[ $((RESPOOL_ID % 10)) != 0 ] || { echo \"no $RESPOOL_ID\" >&2; exit 7; }'";

#[test]
fn exactly_the_failing_messages_end_dead_and_verify_passes_only_after_a_redrive() {
    let shell = Shell::with_orders(45);
    shell.ok("respool group create orders mailer --backoff 1ms");
    shell
        .ok(&format!("respool consume orders mailer --until-idle --max-attempts 2 {FAIL_ON_TENS}"));

    let dead = shell.json("respool dead list orders mailer");
    assert_eq!(ids(dead.as_array().unwrap()), [10, 20, 30, 40]);
    assert_eq!(dead[0]["attempts"].as_array().unwrap().len(), 2);
    assert!(shell.ok("respool dead show orders mailer 20").contains("exit status: 7: no 20"));
    shell.exits(2, "respool dead show orders mailer 21");
    shell.exits(1, "respool group verify orders mailer --wait");

    shell.exits(3, "respool dead redrive orders mailer");
    assert_eq!(shell.json("respool dead discard orders mailer --error 'no 30' --yes")["count"], 1);
    assert_eq!(shell.json("respool dead redrive orders mailer --dry-run")["count"], 3);
    assert_eq!(shell.json("respool dead redrive orders mailer --yes")["count"], 3);
    shell.exits(1, "respool group verify orders mailer");
    assert_eq!(ids(&shell.json_lines("respool consume orders mailer --until-idle")), [10, 20, 40]);
    shell.ok("respool group verify orders mailer");
}

#[test]
fn a_command_that_outlasts_its_timeout_is_a_recorded_failure() {
    let shell = Shell::with_orders(1);
    shell.ok("respool consume orders mailer --until-idle --max-attempts 1 --timeout 50ms --exec 'sleep 600; true'");
    assert!(shell.ok("respool dead list orders mailer").contains("timed out"));
}

#[test]
fn a_strict_group_says_where_it_has_halted() {
    let shell = Shell::new();
    shell.write("in.ndjson", orders(15));
    shell.ok("respool stream create orders --shares 1 && respool produce orders in.ndjson");
    shell.ok("respool group create orders view --ordering strict --max-attempts 1");

    shell.exits(1, &format!("respool consume orders view --until-idle {FAIL_ON_TENS}"));
    assert!(shell.ok("respool group show orders view").contains("share 0 at dead letter 10"));
    assert_eq!(shell.json("respool group show orders view")["unread"], 5);
}

#[test]
fn retention_names_the_group_that_holds_it_back_and_records_a_gap_once_allowed() {
    let shell = Shell::with_orders(100);
    shell.ok("respool consume orders slow --max 40 && respool stream set orders --retention 1ms");

    assert_eq!(shell.json("respool upkeep --once")["expired"], 40);
    assert!(shell.ok("respool stream show orders").contains("group slow"));
    assert!(shell.exits(3, "respool rewind orders slow --to id:5 --yes").err.contains("id 41"));

    shell.ok("respool stream set orders --allow-drop-past-committed && respool upkeep --once");
    assert_eq!(shell.json("respool group show orders slow")["lost"], 60);
    let gap = &shell.json("respool history orders slow")[0];
    assert_eq!((&gap["kind"], &gap["skip"]), (&json!("gap"), &json!(60)));
    assert!(shell.exits(0, "respool consume orders slow --until-idle").err.contains("lost=60"));
}

#[test]
fn a_queue_forgets_what_is_settled_and_can_only_be_skipped() {
    let shell = Shell::new();
    shell.write("in.ndjson", orders(10));
    shell.ok("respool stream create jobs --queue && respool produce jobs in.ndjson");
    shell.ok("respool consume jobs workers --max 8");

    assert_eq!(ids(&shell.json_lines("respool read jobs")), [9, 10]);
    shell.exits(3, "respool consume jobs others --until-idle");
    assert!(
        shell
            .exits(3, "respool rewind jobs workers --to earliest --yes")
            .err
            .contains("from its source")
    );
    assert!(shell.ok("respool skip jobs workers --to head --yes").contains("discarded"));
    assert_eq!(shell.ok("respool read jobs"), "");
}

#[test]
fn deleting_the_group_of_a_queue_says_what_stays_for_the_next() {
    let shell = Shell::new();
    shell.write("in.ndjson", orders(10));
    shell.ok("respool stream create jobs --queue && respool produce jobs in.ndjson");
    shell.ok(&format!("respool consume jobs workers --until-idle --max-attempts 1 {FAIL_ON_TENS}"));

    let plan = shell.ok("respool group delete jobs workers --yes");
    assert!(plan.contains("1 dead jobs stay for its next group"), "{plan}");
    assert_eq!(shell.json("respool stream show jobs")["left_jobs"], 1);
    shell.ok("respool group create jobs others");
    assert_eq!(ids(shell.json("respool dead list jobs others").as_array().unwrap()), [10]);
}
