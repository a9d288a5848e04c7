use std::io::{self, Read};

use super::super::testing::{Stalled, as_saved, utf16le};
use super::*;

fn read(input: impl AsRef<[u8]>, options: Options) -> Result<Vec<Message>, InputError> {
    read_messages(input.as_ref(), options).collect()
}

fn payloads(input: impl AsRef<[u8]>) -> Vec<String> {
    let messages = read(input, Options::default()).unwrap();
    messages.into_iter().map(|message| String::from_utf8(message.payload).unwrap()).collect()
}

/// How many messages came before the error, and the error, which must be the last item.
fn failure(input: impl Read, options: Options) -> (usize, InputError) {
    let mut items: Vec<_> = read_messages(input, options).collect();
    let error = items.pop().unwrap().unwrap_err();
    assert!(items.iter().all(Result::is_ok));
    (items.len(), error)
}

fn keyed(path: &str) -> Options {
    Options { key_field: Some(path.parse().unwrap()), ..Options::default() }
}

fn raw() -> Options {
    Options { format: Format::Raw, ..Options::default() }
}

#[test]
fn one_line_is_kept_and_several_are_compacted_however_saved() {
    let kept = r#"{ "z": 123456789012345678901234567890,  "a":"\u00e9\/ é😀", "n":1.0E+999 }"#;
    let text = format!("\n  {kept} \n\n{{ \"a b\": \"c \\\" \\\\\" ,\n\t\"d\": [ 1,\n 2 ]\n}}\n7");
    for file in as_saved(&text) {
        assert_eq!(payloads(&file), [kept, r#"{"a b":"c \" \\","d":[1,2]}"#, "7"]);
        let messages = read(&file, Options::default()).unwrap();
        assert_eq!(messages.iter().map(|message| message.line).collect::<Vec<_>>(), [2, 4, 8]);
    }
}

#[test]
fn empty_input_has_no_messages() {
    for input in ["", "\u{FEFF}", " \r\n\n", "[]", "[\n]\n"] {
        assert!(payloads(input).is_empty(), "{input:?}");
    }
}

#[test]
fn joined_files_may_each_have_a_byte_order_mark() {
    assert_eq!(payloads("\u{FEFF}1\n\u{FEFF}2\n"), ["1", "2"]);
}

#[test]
fn one_array_differs_from_lines_of_arrays() {
    assert_eq!(payloads("[1, [2, 3]]\n\n"), ["1", "[2, 3]"]);
    assert_eq!(payloads("[[1]\n,[2]\n]"), ["[1]", "[2]"]);
    assert_eq!(payloads("[1, 2]\n\n[3]\n"), ["[1, 2]", "[3]"]);
    assert_eq!(payloads("[]\n{}"), ["[]", "{}"]);
    assert_eq!(payloads("{}\n[1,\n2]"), ["{}", "[1,2]"]);
}

#[test]
fn an_array_may_be_larger_than_a_message() {
    let input = format!("[{}0]", "12345,".repeat(50_000));
    let options = Options { max_bytes: 5, ..Options::default() };
    assert_eq!(read(input, options).unwrap().len(), 50_001);
}

#[test]
fn errors_name_the_line_where_the_value_starts() {
    for (input, good, line, says) in [
        (&b"{}\n{\"a\":\n{}\n{}\n"[..], 1, 2, "on line 4"),
        (b"{}\n{\"a\":\"cut\n{}\n", 1, 2, "the end of the line"),
        (b"{}\n{\"a\":[\n{}\n", 1, 2, "the end of the input"),
        (b"{}\n{} {}\n", 1, 2, "the line to end"),
        (b"{},\n{}\n", 0, 1, "at `,`"),
        (b"{}\n\"caf\xE9\"\n", 1, 2, "not UTF-8"),
        (b"{}\n\x1B[2J\n", 1, 2, "`\\u{1b}[2J`"),
        (b"[1,2\n[3,4]\n", 0, 1, "on line 2"),
        (b"{\"a\":NaN}", 0, 1, "expected value, at `NaN}`"),
        (b"```json\n{}", 0, 1, "at ````json`"),
        (b"[1,23", 1, 1, "element 2"),
        (b"[1,02]", 1, 1, "element 2"),
        (b"[1,]", 1, 1, "expected value, at `]`"),
        (b"[\n{},\n{}\n", 2, 1, "never closed"),
        (b"[\n1\n]\n[\n2\n]\n", 1, 4, "more input follows"),
        (b"{}\n-Infinity\n", 1, 2, "invalid number, at `Infinity`"),
        (b"id,name\n1,a\n", 0, 1, "at `id,name`"),
        (b"\"id\";\"name\"\n", 0, 1, "the line to end"),
        (b"\x1F\x8B\x08\0", 0, 1, "invalid JSON"),
        (b"{\0}\0\n\0", 0, 1, "at `\\0}\\0`"),
    ] {
        let (count, error) = failure(input, Options::default());
        assert_eq!((count, error.line), (good, Some(line)), "{error}");
        assert!(error.to_string().contains(says), "{error}");
    }
}

#[test]
fn a_complete_line_does_not_wait_for_the_next() {
    for text in ["12\n", "{\"a\":1}\n", "{\n}\n", "[\n{},\n", "[\n5\n", "[{},\n"] {
        for file in as_saved(text) {
            let (count, error) = failure(file.chain(Stalled), Options::default());
            assert_eq!((count, error.kind), (1, ErrorKind::Io), "{file:?}");
        }
    }
    assert_eq!(failure(b"ab\n".chain(Stalled), raw()).0, 1);
}

#[test]
fn limits_are_exact() {
    let small = |format| Options { max_bytes: 7, format, ..Options::default() };
    for format in [Format::Json, Format::Raw] {
        let (count, error) = failure(&b"\"12345\"\r\n\"123456\"\n"[..], small(format));
        assert_eq!((count, error.kind, error.line), (1, ErrorKind::Limit, Some(2)));
    }
    assert_eq!(
        read("{\n    \"a\":    1\n}", small(Format::Json)).unwrap()[0].payload,
        b"{\"a\":1}"
    );
    let nested = |depth| format!("{}{}\n", "[".repeat(depth), "]".repeat(depth));
    let (count, error) = failure((nested(128) + &nested(129)).as_bytes(), Options::default());
    assert_eq!((count, error.kind, error.line), (1, ErrorKind::Limit, Some(2)));
    let flat = format!("{{\"a\":\"\\\"{}\",\"b\":[{}0]}}", "[".repeat(200), "[],".repeat(200));
    assert_eq!(payloads(&flat), [flat]);
}

#[test]
fn endless_values_are_refused_early() {
    for (start, byte, format) in [
        ("\"", b'a', Format::Json),
        ("[", b'[', Format::Json),
        ("{", b' ', Format::Json),
        ("[", b'1', Format::Json),
        ("", b'a', Format::Raw),
        ("", b'a', Format::Csv(None)),
    ] {
        let mut input = start.as_bytes().chain(io::repeat(byte)).take(1 << 20);
        let (_, error) =
            failure(&mut input, Options { max_bytes: 1000, format, ..Options::default() });
        assert_eq!(error.kind, ErrorKind::Limit);
        assert!(input.limit() > 1 << 19);
    }
}

#[test]
fn keys_are_decoded_strings_or_source_text() {
    for (input, key) in [
        (r#"{"a":{"b":"\u00e9\n"}}"#, Some("é\n")),
        (r#"{"b":0,"a":{"c":{"b":1},"b": 1.50 }}"#, Some("1.50")),
        (r#"{"a":{"b":123456789012345678901234567890}}"#, Some("123456789012345678901234567890")),
        (r#"{"\u0061":{"b":true}}"#, Some("true")),
        (r#"{"a":{"b":1,"b":2}}"#, Some("2")),
        (r#"{"\ud800":1e999,"a":{"b":3}}"#, Some("3")),
        ("{ \"a\" : { \"b\" : \"x y\" ,\n\"c\": 1}}", Some("x y")),
        (r#"{"a":{"b":null}}"#, None),
    ] {
        assert_eq!(read(input, keyed("a.b")).unwrap()[0].key.as_deref(), key, "{input}");
    }
    assert_eq!(read(r#"{"a.b":1}"#, keyed(r"a\.b")).unwrap()[0].key.as_deref(), Some("1"));
}

#[test]
fn unusable_fields_are_refused() {
    for (input, says) in [
        (r#"{"a":{}}"#, "is missing"),
        (r#"{"a":[{"b":1}]}"#, "is missing"),
        (r#"{"a":{"b":1},"a":{}}"#, "is missing"),
        (r#"{"a":{"b":{}}}"#, "is an object"),
        (r#"{"a":{"b":[]}}"#, "is an array"),
        (r#"{"a":{"b":"\ud800"}}"#, "surrogate"),
    ] {
        let error = read(format!("\n{input}"), keyed("a.b")).unwrap_err();
        assert!(error.line == Some(2) && error.cause.contains(says), "{error}");
    }
    let options = Options { idempotency_field: "id".parse().ok(), ..keyed("id") };
    let message = &read(r#"{"id":5}"#, options.clone()).unwrap()[0];
    assert_eq!([&message.key, &message.idempotency_key], [&Some("5".to_owned()); 2]);
    assert!(read(r#"{"id":null}"#, options).unwrap_err().cause.contains("is null"));
    for path in ["", ".a", "a.", "a..b", "a\\", "a\\b"] {
        assert!(path.parse::<FieldPath>().is_err(), "{path}");
    }
}

#[test]
fn raw_lines_are_bytes() {
    let messages = read(b"a\0 {\r\n\n \xFF\rx \n[1]", raw()).unwrap();
    let got: Vec<_> = messages.iter().map(|message| (message.line, &message.payload[..])).collect();
    assert_eq!(got, [(1, &b"a\0 {"[..]), (3, b" \xFF\rx "), (4, b"[1]")]);
    assert_eq!(read(utf16le("\u{FEFF}ab\r\n"), raw()).unwrap()[0].payload, b"ab");
    let options = Options { format: Format::Raw, ..keyed("k") };
    let message = &read(" {\"k\": 1} ", options.clone()).unwrap()[0];
    assert_eq!((&message.payload[..], message.key.as_deref()), (&b" {\"k\": 1} "[..], Some("1")));
    assert_eq!(read("\nplain", options).unwrap_err().line, Some(2));
}
