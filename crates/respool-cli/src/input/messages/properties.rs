//! Seeded comparisons with `serde_json`, over input that arrives in arbitrary pieces.

use fastrand::Rng;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::super::testing::{Trickle, as_saved, damage};
use super::*;

fn text(rng: &mut Rng) -> String {
    let chars: Vec<char> = "abcdefg \"\\\n\t\u{1}\u{7F}{}[],:é😀".chars().collect();
    (0..rng.usize(..24)).map(|_| chars[rng.usize(..chars.len())]).collect()
}

fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 5 } else { 7 }) {
        0 => Value::Null,
        1 => rng.bool().into(),
        2 => rng.i64(..).into(),
        3 => (rng.f64() * 10f64.powi(rng.i32(-30..30))).into(),
        4 => text(rng).into(),
        5 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}

#[test]
fn every_layout_and_encoding_gives_the_same_messages() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let values: Vec<Value> = (0..rng.u8(1..5))
            .map(|_| json!({"a": value(rng, 3), "k": {"id": text(rng)}, "z": value(rng, 2)}))
            .collect();
        let expected: Vec<_> = values
            .iter()
            .map(|value| {
                (value.to_string().into_bytes(), value["k"]["id"].as_str().map(str::to_owned))
            })
            .collect();
        for layout in [
            values.iter().map(|value| format!("{value}\n")).collect(),
            values.iter().map(|value| format!("{value:#}\n\n")).collect(),
            format!("{}", json!(values)),
            format!("{:#}", json!(values)),
        ] {
            let file = rng.choice(as_saved(&layout)).unwrap();
            let options = Options { key_field: "k.id".parse().ok(), ..Options::default() };
            let got: Vec<_> = read_messages(Trickle(&file, rng.fork()), options)
                .map(|message| message.map(|message| (message.payload, message.key)).unwrap())
                .collect();
            assert_eq!(got, expected, "seed {seed}");
        }
    }
}

#[test]
fn a_damaged_line_is_accepted_exactly_when_it_is_json() {
    let mut accepted = 0;
    for seed in 0..10_000 {
        let rng = &mut Rng::with_seed(seed);
        let mut line = value(rng, 3).to_string().into_bytes();
        damage(&mut line, rng);
        line.retain(|byte| !b"\r\n".contains(byte));
        if line.iter().all(|byte| b" \t".contains(byte)) {
            continue;
        }
        let input = [b"0\n", &line[..]].concat();
        let got = read_messages(Trickle(&input, rng.fork()), Options::default()).nth(1);
        match (got.unwrap(), serde_json::from_slice::<&RawValue>(&line)) {
            (Ok(message), Ok(json)) => {
                assert_eq!(message.payload, json.get().as_bytes(), "seed {seed}");
                accepted += 1;
            }
            (Err(error), Err(_)) => {
                assert_eq!(error.line, Some(2), "seed {seed}");
                assert!(!error.to_string().contains(char::is_control), "seed {seed}");
            }
            (got, expected) => panic!("seed {seed}: {got:?} against {expected:?}"),
        }
    }
    assert!((1000..9000).contains(&accepted), "both outcomes must be common: {accepted}");
}

#[test]
fn a_damaged_file_yields_only_json() {
    for seed in 0..2000 {
        let rng = &mut Rng::with_seed(seed);
        let text = format!("{:#}", json!([value(rng, 2), value(rng, 2)]));
        let mut file = rng.choice(as_saved(&text)).unwrap();
        damage(&mut file, rng);
        for item in read_messages(Trickle(&file, rng.fork()), Options::default()) {
            match item {
                Ok(message) => {
                    assert!(
                        serde_json::from_slice::<&RawValue>(&message.payload).is_ok(),
                        "seed {seed}"
                    );
                    assert!(!message.payload.contains(&b'\n'), "seed {seed}");
                }
                Err(error) => assert!(!error.to_string().contains(char::is_control), "seed {seed}"),
            }
        }
    }
}
