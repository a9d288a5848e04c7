//! No input makes parsing panic or show the password.

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::parse;

const SECRET: &str = "s3cr3t";

/// Right and wrong places for a password, which goes where the braces are.
const TEMPLATES: &[&str] = &[
    "postgres://u:{}@h:5432/d?sslmode=require",
    "postgres://u:{}@h",
    "postgres://u:{}@[::1/d",
    "postgres://u:{}@h:port/d?sslmod=x",
    "postgres://h/d?password={}",
    "postgres://h?password={}",
    "postgres://h/d&password={}",
    "postgres:/u:{}@h/d",
    "jdbc:postgresql://h/d?password={}",
    "'postgres://u:{}@h/d'",
    "DATABASE_URL=postgres://u:{}@h/d",
    "dbname=postgres://u:{}@h/d",
    "host=h password={} dbname=d",
    "host=h password='{}' dbname=d",
    "host=h pasword={}",
    "host=h user= password={}",
    "host=h dbname=d;password={}",
    "Host=h;Password={}",
];

/// Pieces that the grammar cares about, so that random text gets past its first step.
const TOKENS: &[&str] = &[
    "postgres://",
    "host",
    "port",
    "password",
    "sslmode",
    "=",
    " ",
    "'",
    "\\",
    "@",
    ":",
    "/",
    "?",
    "&",
    ",",
    "[",
    "]",
    "%",
    "%41",
    "%00",
    "#",
    "1",
    "a",
    "é",
    "\0",
];

fn shown(text: &str) -> String {
    match parse(text) {
        Ok(endpoint) => format!("{} {endpoint:?}", endpoint.label()),
        Err(error) => format!("{error} {error:?}"),
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000,
        rng_seed: RngSeed::Fixed(5432),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_a_complaint_or_an_endpoint_with_a_host(
        prefix in select(&["", "postgres://", "host="][..]),
        tokens in prop::collection::vec(select(TOKENS), 0..12),
    ) {
        match parse(&format!("{prefix}{}", tokens.concat())) {
            Ok(endpoint) => prop_assert!(!endpoint.hosts.is_empty()),
            Err(error) => prop_assert!(error.to_string().starts_with("invalid connection string")),
        }
    }

    #[test]
    fn an_unescaped_password_is_never_shown(
        template in select(TEMPLATES),
        pieces in prop::collection::vec(
            prop_oneof![Just(SECRET.to_owned()), "[-@:/?&=#%,' \\\\\\[\\]1é]"],
            1..7,
        ),
    ) {
        let text = template.replace("{}", &pieces.concat());
        let shown = shown(&text);
        prop_assert!(!shown.contains(SECRET), "{text} shows {shown}");
    }

    #[test]
    fn an_escaped_password_survives_both_forms(password in "[^\\x00]{1,20}") {
        let encoded = utf8_percent_encode(&password, NON_ALPHANUMERIC);
        let quoted = password.replace('\\', r"\\").replace('\'', r"\'");
        for text in [format!("postgres://u:{encoded}@h"), format!("password='{quoted}' host=h")] {
            let endpoint = parse(&text).unwrap();
            prop_assert_eq!(endpoint.driver.get_password(), Some(password.as_bytes()));
        }
    }
}
