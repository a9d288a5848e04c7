use fastrand::Rng;

use super::super::testing::{Trickle, as_saved, damage};
use super::*;

const SAMPLE: &str = r#"
[stream."orders.v2"]
shares = 16
retention = "30d"
retention_size = "50GB"
max_message_size = 4096

[stream."orders.v2".policy]
restart = "early"
owner = "Zoë"

[stream."orders.v2".group.mailer]
effects = "one-way"
start = 2026-03-03T09:14:00Z
subject = "order.>"
rate_limit = "500/s"

[stream."orders.v2".group.search]
external_table = "app.cursors"
position_column = "next_id"

[stream.jobs]
queue = true

[schedule.nightly]
stream = "jobs"
cron = "30 2 * * *"
payload = '''
{"big": 9007199254740993,
 "text": "a\tb"}'''
header = { tenant = "acme" }

[schedule.bytes]
stream = "jobs"
cron = "* * * * *"
payload_base64 = "/wA="
"#;

#[test]
fn what_is_written_reads_back_however_saved() {
    let config = read_config(SAMPLE.as_bytes()).unwrap();
    assert_eq!(
        (config.streams().count(), config.groups("orders.v2").count(), config.schedules().count()),
        (2, 2, 2)
    );
    for text in [SAMPLE, &ConfigFile::of(&config).to_toml().unwrap()] {
        for file in as_saved(text) {
            assert_eq!(read_config(Trickle(&file, Rng::with_seed(1))).unwrap(), config);
        }
    }
}

#[test]
fn a_bad_file_is_refused_by_line_with_its_cause() {
    let cases = [
        ("retention = \"30d\"", "retension = \"30d\"", 4, "unknown field `retension`"),
        ("\"30d\"", "30", 4, "with its unit"),
        ("\"30d\"", "\u{201c}30d\u{201d}", 4, "U+201C"),
        ("shares = 16", "shares = 70000", 2, "1 to 256 shares"),
        ("[stream.jobs]", "[stream.jobs.v2]", 22, "unknown field `v2`"),
        ("\"order.>\"", "\"order.>.paid\"", 12, "pattern"),
        ("position_column = \"next_id\"", "", 18, "position_column"),
        ("\"30 2 * * *\"", "\"61 2 * * *\"", 25, "cron"),
        ("stream = \"jobs\"\ncron = \"30", "stream = \"job\"\ncron = \"30", 25, "not declared"),
        ("[stream.jobs]", "[stream.jobs]\n[stream.jobs]", 23, "duplicate"),
    ];
    for (good, bad, line, cause) in cases {
        let error = read_config(SAMPLE.replacen(good, bad, 1).as_bytes()).unwrap_err();
        assert!(error.line == Some(line) && error.cause.contains(cause), "{bad}: {error}");
    }
    assert!(read_config(&b" \n"[..]).unwrap_err().cause.contains("empty"));
}

#[test]
fn a_damaged_file_is_read_or_refused_by_line() {
    let mut refused = 0;
    for seed in 0..500 {
        let mut file = SAMPLE.as_bytes().to_vec();
        damage(&mut file, &mut Rng::with_seed(seed));
        if let Err(error) = read_config(&file[..]) {
            assert!(
                error.line.is_some() && !error.to_string().contains(char::is_control),
                "seed {seed}: {error}"
            );
            refused += 1;
        }
    }
    assert!(refused > 100);
}
