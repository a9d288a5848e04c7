use fastrand::Rng;

use super::super::error::ErrorKind;
use super::super::testing::{Trickle, as_saved, damage};
use super::number::{Notation, Problem, whole_number};
use super::*;

fn rows(input: impl AsRef<[u8]>) -> Vec<(u64, u16, u64)> {
    let positions = read_positions(input.as_ref(), 8).unwrap();
    positions.shares.iter().map(|row| (row.line, row.share, row.position)).collect()
}

fn sample(rng: &mut Rng) -> Positions {
    let names =
        ["orders.placed", "=1+1", "@a", "-x", "007", "'q", "a,b", "#c", "é", "true", "mar-1"];
    let shares = (0..rng.u16(1..8)).map(|share| SharePosition {
        line: 0,
        share,
        position: (rng.u64(..) >> rng.u32(1..64)).max(1),
        unread: rng.bool().then(|| rng.u64(..5000)),
    });
    let shares = shares.collect();
    let mut name = || rng.choice(names).filter(|_| rng.u8(..8) > 0).map(str::to_owned);
    Positions { stream: name(), group: name(), shares }
}

fn written(positions: &Positions) -> [String; 2] {
    let (mut csv, mut json) = (Vec::new(), Vec::new());
    write_csv(&mut csv, positions).unwrap();
    write_json(&mut json, positions).unwrap();
    [csv, json].map(|bytes| String::from_utf8(bytes).unwrap())
}

#[test]
fn what_is_written_reads_back_however_saved() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let positions = sample(rng);
        for text in written(&positions) {
            let file = rng.choice(as_saved(&text)).unwrap();
            let mut got = read_positions(Trickle(&file, rng.fork()), 8).unwrap();
            got.shares.iter_mut().for_each(|row| row.line = 0);
            assert_eq!(got, positions, "seed {seed}");
        }
    }
}

#[test]
fn damaged_files_are_valid_or_refused() {
    for seed in 0..500 {
        let rng = &mut Rng::with_seed(seed);
        for mut file in written(&sample(rng)).map(String::into_bytes) {
            damage(&mut file, rng);
            match read_positions(&file[..], 8) {
                Ok(got) => assert!(got.shares.iter().all(|row| row.share < 8 && row.position > 0)),
                Err(error) => assert!(!error.to_string().contains(char::is_control), "seed {seed}"),
            }
        }
    }
}

#[test]
fn cells_survive_a_spreadsheet() {
    let row = |share, position, unread| SharePosition { line: 0, share, position, unread };
    let shares = vec![row(0, 101, Some(5)), row(1, 123_456_789_012, None)];
    for (name, cell) in [("mail", "mail"), ("=1+1", "'=1+1"), ("007", "'007"), ("dec-1", "'dec-1")]
    {
        let positions = Positions {
            stream: Some("s".into()),
            group: Some(name.into()),
            shares: shares.clone(),
        };
        let expected = format!(
            "stream,group,share,position,unread\ns,{cell},0,101,5\ns,{cell},1,id:123456789012,\n"
        );
        assert_eq!(written(&positions)[0], expected);
    }
}

#[test]
fn tables_are_read_as_people_save_them() {
    for (text, first, second) in [
        ("share,position\n0,101\n1,2345", 2, 3),
        ("sep=:\nshare:position\n0:101\n1:2345\n", 3, 4),
        ("Share, \"position\n\n Position ;Note; SHARE \n;;\n101,0;\"a\nb\";0\n\n2 345;;1\n", 5, 8),
        ("share\tposition\t\n0.0\tID: 101\t\n# checked\nshare\tposition\n1\t=\"2345\"\n", 2, 5),
        ("share,position,unread\n0,'101,n/a,\n1,\"2,345\"\n", 2, 3),
        (
            "[\n{\"share\":0,\"position\":101.000},\n{\"share\":\"1\",\"position\":\"id:2345\"}]",
            2,
            3,
        ),
        (
            r#"{"dead":0,"shares":[{"share":0,"position":101,"x":[]},{"position":2345,"share":1}]}"#,
            1,
            1,
        ),
    ] {
        for file in as_saved(text) {
            assert_eq!(rows(file), [(first, 0, 101), (second, 1, 2345)], "{text}");
        }
    }
    assert_eq!(rows(b"R\xE9sum\xE9\nshare,position,note\n0,1,caf\xE9\n"), [(3, 0, 1)]);
}

#[test]
fn names_lose_their_padding() {
    for text in
        ["group,share,position\n mail ,0,1", r#"[{"group":" mail ","share":0,"position":1}]"#]
    {
        assert_eq!(read_positions(text.as_bytes(), 8).unwrap().group.as_deref(), Some("mail"));
    }
}

#[test]
fn doubtful_rows_are_refused_by_line() {
    for (text, line, says) in [
        ("share,position\n0,1\n\n0,2\n", 4, "already given on line 2"),
        ("share,position\n8,1\n", 2, "no share 8"),
        ("share,position\n65536,1\n", 2, "no share 65536"),
        ("share,position\n0,0\n", 2, "below 1"),
        ("share,position\n0,-4\n", 2, "below 1"),
        ("share,position\n0,\n", 2, "missing"),
        ("share,position\n0,1.23E+11\n", 2, "scientific"),
        ("share;position\n0;1.000\n", 2, "ambiguous"),
        ("share,position\n0,1,234\n", 2, "3 cells"),
        ("share,position,unread\n0,1,234,\n", 2, "4 cells"),
        ("share,position,unread\n0,12", 2, "middle of a row"),
        ("share,position,note\n0,1,\"open\n1,2,\n", 2, "never closed"),
        ("note,share,position\n,0,1\nx;1;2\n", 3, "missing"),
        ("share,position,Position\n0,1,2\n", 1, "more than one"),
        ("stream,share,position\na,0,1\n,1,1\nb,2,1\n", 4, "the stream is `b`"),
        ("group,share,position\na,0,1\nb,2,1\n", 3, "the group is `b`"),
        ("0,101\n", 1, "no header"),
        ("// saved\n{}", 1, "before the JSON"),
        ("[\n{\"share\":0,\"position\":1e3}]", 2, "scientific"),
        ("[\n{\"share\":0,\"position\":null}]", 2, "missing"),
        ("[\n{\"share\":0,\"position\":1,\n\"position\":2}]", 3, "duplicate"),
        ("[\n[0,1]]", 2, "not an object"),
        ("{\"group\":\"a\",\"shares\":[\n{\"group\":\"b\"}]}", 2, "the group is"),
        ("{\"shares\":\n[,]}", 2, "invalid JSON"),
        ("{}", 1, "no `shares`"),
    ] {
        let error = read_positions(text.as_bytes(), 8).unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(says), "{text}: {error}");
    }
}

#[test]
fn empty_and_endless_files_are_refused() {
    for text in ["", "\n", "share,position\n,\n", "[]", "{\"shares\":[]}"] {
        assert!(read_positions(text.as_bytes(), 8).unwrap_err().cause.contains("no rows"));
    }
    assert_eq!(read_positions(std::io::repeat(b'1'), 8).unwrap_err().kind, ErrorKind::Limit);
}

#[test]
fn numbers_have_one_reading_or_none() {
    for text in [
        "1,234,567",
        "1.234.567,00",
        "1,234,567.000",
        "1\u{202F}234\u{202F}567",
        "1'234'567",
        "12,34,567",
    ] {
        assert_eq!(whole_number(text, Notation::Unknown), Ok(1_234_567), "{text}");
    }
    for (text, problem) in [
        ("1,234", Problem::Ambiguous),
        ("101.000", Problem::Ambiguous),
        ("1,5", Problem::Fraction),
        ("1234.567", Problem::Fraction),
        ("1,2E+11", Problem::Scientific),
        ("9223372036854775808", Problem::TooLarge),
        ("1 23", Problem::NotANumber),
        ("1.02.2026", Problem::NotANumber),
        ("1,234.567,890", Problem::NotANumber),
        ("head", Problem::NotANumber),
    ] {
        assert_eq!(whole_number(text, Notation::Unknown), Err(problem), "{text}");
    }
}
