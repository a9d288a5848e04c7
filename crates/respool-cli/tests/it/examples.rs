//! The consumers in `examples/`, and the SQL in the docs, are run as they stand.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{Running, SERVER, Shell};

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples");

/// Orders of 1 to `count` cents, and the group `totals`.
fn shop(count: u64) -> Shell {
    let shell = Shell::new();
    shell.ok("respool stream create orders && respool group create orders totals");
    order(&shell, (1..=count).map(Value::from));
    shell
}

fn order(shell: &Shell, amounts: impl IntoIterator<Item = Value>) {
    let line =
        |(n, cents)| format!("{}\n", json!({ "customer": format!("c{}", n % 23), "cents": cents }));
    shell.write("orders.ndjson", (0..).zip(amounts).map(line).collect::<String>());
    shell.ok("respool produce orders orders.ndjson --key-field customer");
}

fn psql(shell: &Shell, arguments: &[&str]) -> String {
    let output = SERVER.command("psql").args(["-XAt", "-d", &shell.url]).args(arguments).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn total(shell: &Shell) -> u64 {
    psql(shell, &["-c", "SELECT sum(cents) FROM totals"]).trim().parse().unwrap()
}

fn python(shell: &Shell) -> Running {
    let python = std::env::var("RESPOOL_PYTHON").unwrap_or_else(|_| "python3".to_owned());
    shell.start(&format!("'{python}' '{EXAMPLES}/python/consumer.py' orders totals python-1"))
}

/// The ids of its next `count` lines, in order of id, for first deliveries and for repeats.
fn arrivals(consumer: &mut Running, count: u64) -> [Vec<u64>; 2] {
    let mut ids = [BTreeSet::new(), BTreeSet::new()];
    for _ in 0..count {
        let line: Value = serde_json::from_str(&consumer.line()).unwrap();
        assert!(ids[usize::from(line["repeat"] == true)].insert(line["id"].as_u64().unwrap()));
    }
    ids.map(Vec::from_iter)
}

#[test]
#[ignore = "needs Python with psycopg: see RESPOOL_PYTHON in .ci/run"]
fn the_python_consumer_is_rewound_while_it_runs_and_gets_exactly_the_recorded_span_again() {
    let shell = shop(2000);
    let mut consumer = python(&shell);
    assert_eq!(arrivals(&mut consumer, 300), [Vec::from_iter(1..=300), vec![]]);

    // It is somewhere in the backlog, or through it.
    let moved = shell.json("respool rewind orders totals --to id:101 --yes");
    let [repeat, first, last] =
        ["repeat", "first_id", "last_id"].map(|n| moved[n].as_u64().unwrap());
    assert!(first == 101 && last >= 300, "{moved}");
    let expected = [Vec::from_iter(301..=2000), Vec::from_iter(first..=last)];
    assert_eq!(arrivals(&mut consumer, 1700 + repeat), expected);

    shell.ok("respool group verify orders totals");
    assert_eq!(consumer.interrupt(), (0, String::new()));
    assert_eq!(shell.json("respool history orders totals")[0]["repeated"], repeat);
    assert_eq!(shell.json("respool group show orders totals")["members"], json!([]));
    assert_eq!(total(&shell), (1..=2000).sum::<u64>());
}

#[test]
#[ignore = "needs Python with psycopg: see RESPOOL_PYTHON in .ci/run"]
fn the_python_consumer_holds_a_key_back_until_its_bad_message_is_dead() {
    let shell = shop(0);
    shell.ok("respool group set orders totals --max-attempts 2 --backoff 1ms");
    // The first and the last have the same customer.
    order(&shell, [json!({ "many": true })].into_iter().chain((2..=24).map(Value::from)));
    let mut consumer = python(&shell);
    assert_eq!(arrivals(&mut consumer, 22)[0], Vec::from_iter(2..=23));
    assert_eq!(arrivals(&mut consumer, 1)[0], [24]);
    let dead = "SELECT id, jsonb_array_length(attempts) FROM respool.dead_letters";
    assert_eq!(psql(&shell, &["-c", dead]), "1|2\n");
    assert_eq!(total(&shell), (2..=24).sum::<u64>());
}

#[test]
fn the_psql_consumer_adds_each_order_once_across_a_rewind() {
    let shell = shop(50);
    order(&shell, [json!("many")]);
    let script = format!("{EXAMPLES}/psql/consume.sql");
    let consume = || psql(&shell, &["-v", "stream=orders", "-v", "group=totals", "-f", &script]);
    consume();
    shell.ok("respool rewind orders totals --to id:11 --yes");
    consume();
    assert!(!consume().contains("COMMIT"));

    assert_eq!(total(&shell), (1..=50).sum::<u64>());
    assert_eq!(shell.json("respool history orders totals")[0]["repeated"], 40);
    let group = shell.json("respool group show orders totals");
    assert_eq!((&group["unread"], &group["dead"]), (&json!(0), &json!(1)));
}

/// Runs a page's `sql` blocks in one session, and returns what they print.
fn run_blocks(shell: &Shell, page: &str) -> String {
    let blocks = page.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    shell.write("page.sql", blocks.collect::<String>());
    let psql = SERVER.command("psql");
    let psql = psql.get_program().display();
    shell.ok(&format!("'{psql}' -XAtq -v ON_ERROR_STOP=on -d '{}' -f page.sql", shell.url))
}

#[test]
fn the_page_on_sql_works() {
    let shell = shop(0);
    let (page, _) = include_str!("../../../../docs/sql.md").split_once("## Errors").unwrap();
    let printed = run_blocks(&shell, page);
    assert!(printed.contains("\n2|2|c-4|") && printed.contains("\n5190\n"), "{printed}");
    assert!(printed.ends_with("\nc-4|{\"remind\": 2}\n\n6\n"), "{printed}");
}

#[test]
fn the_page_on_consuming_from_sql_works() {
    let shell = shop(250);
    run_blocks(&shell, include_str!("../../../../docs/sql-consumers.md"));
    assert_eq!(psql(&shell, &["-c", "SELECT count(*), sum(cents) FROM sales"]), "250|31375\n");
    let group = shell.json("respool group show orders totals");
    assert_eq!((&group["unread"], &group["members"]), (&json!(0), &json!([])));
}

#[test]
fn the_guide_to_rebuilding_fills_the_table_of_the_sql_loop() {
    let shell = shop(250);
    let consuming = include_str!("../../../../docs/sql-consumers.md");
    run_blocks(&shell, consuming);
    let (_, server_loop) = consuming.split_once("The loop can also run on the server").unwrap();

    let guide = include_str!("../../../../docs/runbooks/rebuild.md");
    let (in_place, _) = guide.split_once("## Beside the old one").unwrap();
    let blocks = in_place.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    let psql_path = format!("'{}' ", SERVER.command("psql").get_program().display());
    let sales = || psql(&shell, &["-c", "SELECT count(*), sum(cents) FROM sales"]);
    for command in blocks.flat_map(str::lines) {
        if command.contains("group verify") {
            assert_eq!(sales(), "0|\n");
            run_blocks(&shell, server_loop);
        }
        shell.ok(&command.replace("psql ", &psql_path));
    }
    assert_eq!(sales(), "250|31375\n");
}
