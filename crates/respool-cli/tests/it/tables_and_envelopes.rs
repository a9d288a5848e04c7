//! `produce --envelope` and `produce --format csv`.

use serde_json::json;

use crate::support::Shell;

#[test]
fn whole_messages_make_the_round_trip() {
    let shell = Shell::with_orders(2);
    shell.write("binary", b"\xff\x00\x01\n");
    shell.ok(
        r#"set -e
        respool stream create copy
        respool produce orders binary --raw --key 'a  b' --header from=shop --subject order.paid --payload-version 3
        echo 'plain text' | respool produce orders --raw
        echo null | respool produce orders
        respool produce orders --tombstone --key gone
        respool read orders --json | respool produce copy --envelope"#,
    );
    let (originals, copies) =
        (shell.json_lines("respool read orders"), shell.json_lines("respool read copy"));
    assert_eq!(copies.len(), 6);
    for (original, copy) in originals.iter().zip(&copies) {
        for field in ["key", "subject", "version", "tombstone", "encoding", "payload"] {
            assert_eq!(copy[field], original[field], "{field}");
        }
        assert_eq!(copy["headers"]["from"], original["headers"]["from"]);
        assert_eq!(copy["headers"]["original-time"], original["time"]);
    }
    assert_eq!(shell.ok("respool read copy | cksum"), shell.ok("respool read orders | cksum"));
    assert!(shell.exits(2, "respool produce copy orders.ndjson --envelope").err.contains("line 1"));
}

#[test]
fn a_table_gives_the_same_objects_however_it_is_saved() {
    let shell = Shell::with_orders(0);
    let rows = [json!({"id": "007", "note": "a, \"b\"\nc"}), json!({"id": "8", "note": ""})];
    for (n, table) in [
        "id,note\n007,\"a, \"\"b\"\"\nc\"\n8,\n",
        "\u{feff}id;note\r\n007;\"a, \"\"b\"\"\r\nc\"\r\n\r\n8;\r\n;\r\n",
        "id, \"note\"\n007, \"a, \"\"b\"\"\nc\"\n8, \n",
        "sep=\t\n id \tnote\t\n007\t\"a, \"\"b\"\"\nc\"\t\n8\t\t",
    ]
    .into_iter()
    .enumerate()
    {
        shell.write("table.csv", table);
        shell.ok("respool produce orders table.csv --format csv --key-field id");
        let read = shell.json_lines("respool read orders").split_off(2 * n);
        assert_eq!(Vec::from_iter(read.iter().map(|one| &one["payload"])), [&rows[0], &rows[1]]);
        assert_eq!(read[0]["key"], "007");
    }
}

#[test]
fn a_bad_table_is_refused_by_line_and_nothing_goes_in() {
    let shell = Shell::with_orders(0);
    for (table, line, cause) in [
        ("a,b\n1,2\n1,2,3\n", 3, "3 cells"),
        ("a,b\n1,2\n3\n", 3, "the header names 2"),
        ("a,b\n1,\"2\n3,4\n", 2, "never closed"),
        ("{\"a\":1}\n{\"a\":2}\n", 1, "this is JSON"),
        ("a,a\n1,2\n", 1, "two columns"),
        ("a,b;c\n1,2\n", 1, "--delimiter"),
    ] {
        shell.write("table.csv", table);
        let error = shell.exits(2, "respool produce orders table.csv --format csv").err;
        assert!(error.contains(&format!("line {line}")) && error.contains(cause), "{error}");
    }
    assert_eq!(shell.ok("respool read orders"), "");
}

#[test]
fn joined_tables_dotted_columns_and_clashing_headers_lose_nothing() {
    let shell = Shell::with_orders(0);
    shell.write("table.csv", "\u{feff}user.id,n\n7,1\n");
    shell.ok("cat table.csv table.csv | respool produce orders --format csv --key-field user.id");
    shell.write("copy", r#"{"payload": 1, "headers": {"respool-x": "new", "original-x": "old"}}"#);
    shell.ok("respool produce orders copy --envelope");
    let read = shell.json_lines("respool read orders");
    assert_eq!([&read[0]["key"], &read[1]["key"]], ["7"; 2]);
    assert_eq!(read[2]["headers"], json!({"original-x": "old", "original-original-x": "new"}));
}
