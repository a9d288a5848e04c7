//! What `upkeep --listen` serves, and the alert rules that read it.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use respool_embedded::Server;

use crate::standby::{await_state, pair_on, produce};
use crate::support::{Running, SERVER, Shell, sql};

const RULES_FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/prometheus");
const RULES: &str = include_str!("../../../../deploy/prometheus/alerts.yml");
const PAGE: &str = include_str!("../../../../docs/monitoring.md");

struct Exporter {
    process: Running,
    address: String,
}

impl Exporter {
    /// It makes one pass of upkeep, and no other while a test lasts.
    fn start(shell: &Shell) -> Self {
        let mut process = shell.start("respool upkeep --every 1h --listen 127.0.0.1:0 2>&1");
        let line = std::iter::repeat_with(|| process.line()).find(|line| line.contains("http://"));
        let address = line.unwrap().split('/').nth(2).unwrap().to_owned();
        Self { process, address }
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.get_within(path, "60")
    }

    fn get_within(&self, path: &str, seconds: &str) -> (u16, String) {
        let (mut socket, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        let patience = format!("X-Prometheus-Scrape-Timeout-Seconds: {seconds}");
        write!(socket, "GET {path} HTTP/1.0\r\n{patience}\r\n\r\n").unwrap();
        socket.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.to_owned())
    }

    fn scrape(&self) -> String {
        let (status, text) = self.get("/metrics");
        assert_eq!(status, 200);
        text
    }
}

#[track_caller]
fn value(scrape: &str, series: &str) -> f64 {
    let value = scrape.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
    value.unwrap_or_else(|| panic!("no {series} in\n{scrape}")).parse().unwrap()
}

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("respool_")).collect()
}

/// A database in which every metric has a series.
fn troubled() -> (Shell, Exporter) {
    let shell = pair_on(&SERVER, 3);
    shell.ok(r#"respool mirror --to "$STANDBY" --once"#);
    shell.ok("respool consume orders mailer --exec false --max-attempts 1 --until-idle");
    produce(&shell, "$PRIMARY", 4..=8);
    shell.ok("respool stream set orders --retention 1ms");
    shell.ok("respool stream create clicks --retention 1ms --allow-drop-past-committed");
    shell.ok("respool group create clicks counter && seq 6 | respool produce clicks");
    let exporter = Exporter::start(&shell);
    sql(&shell, "SELECT respool.produce('orders', to_jsonb(n)) FROM generate_series(1, 2) n");
    sql(
        &shell,
        r#"UPDATE respool.mirrors SET standby = E'a"b\\c\nd', at = at - interval '1 hour'"#,
    );
    sql(
        &shell,
        "INSERT INTO respool.kafka_links (stream_id, direction, brokers, topic, topic_id, first_id, end_id, offsets, term) \
         SELECT id, 'export', 'kafka:9092', 'copy', 'x', 1, 7, '{6}', 1 FROM respool.streams WHERE name = 'orders'",
    );
    (shell, exporter)
}

#[test]
fn a_scrape_gives_the_figures_and_forgets_a_deleted_stream() {
    let (shell, exporter) = troubled();
    let scrape = exporter.scrape();
    for (series, expected) in [
        ("respool_up", 1),
        (r#"respool_stream_messages_total{stream="orders"}"#, 8),
        (r#"respool_stream_inbox_messages{stream="orders"}"#, 2),
        (r#"respool_stream_held_back_messages{stream="orders"}"#, 5),
        (r#"respool_group_lag_messages{stream="orders",group="mailer"}"#, 5),
        (r#"respool_group_dead_letters{stream="orders",group="mailer"}"#, 3),
        (r#"respool_group_lost_messages_total{stream="clicks",group="counter"}"#, 6),
        (r#"respool_group_lag_seconds{stream="clicks",group="counter"}"#, 0),
        (r#"respool_mirror_lag_messages{stream="orders",peer="a\"b\\c\nd"}"#, 5),
        (r#"respool_kafka_lag_messages{stream="orders",topic="copy"}"#, 2),
        (r#"respool_findings{kind="gap",severity="warning",stream="clicks",group="counter"}"#, 1),
    ] {
        assert_eq!(value(&scrape, series), f64::from(expected), "{series}");
    }
    assert!(value(&scrape, r#"respool_group_lag_seconds{stream="orders",group="mailer"}"#) > 0.0);
    assert!(
        value(&scrape, r#"respool_mirror_lag_seconds{stream="orders",peer="a\"b\\c\nd"}"#) > 3600.0
    );
    assert_eq!(exporter.get("/health"), (200, r#"{"status":"needs_attention"}"#.to_owned()));

    let samples: Vec<_> = scrape.lines().filter(|line| !line.starts_with('#')).collect();
    let samples = samples.join("\n");
    let served = metric_names(&samples);
    assert_eq!(served, metric_names(&scrape), "a metric has no series here");
    assert!(metric_names(RULES).len() > 5 && metric_names(RULES).is_subset(&served));
    let section = PAGE.split("\n## ").find(|section| section.starts_with("Metrics of a database"));
    assert_eq!(metric_names(section.unwrap()), served);

    shell.ok("respool stream delete clicks --yes");
    assert!(!exporter.scrape().contains("clicks"));
    assert_eq!(exporter.process.interrupt().0, 0);
}

#[test]
fn health_follows_the_database() {
    let server = Server::temporary().unwrap();
    let shell = Shell::on(&server);
    shell.ok("respool migrate");
    let exporter = Exporter::start(&shell);
    assert_eq!(exporter.get("/health"), (200, r#"{"status":"ok"}"#.to_owned()));
    let taken = shell.exits(1, &format!("respool upkeep --listen {}", exporter.address));
    assert!(taken.err.contains("cannot_listen"), "{taken:?}");

    server.crash().unwrap();
    await_state("the outage", || exporter.get("/health").0 == 503);
    assert_eq!(value(&exporter.scrape(), "respool_up"), 0.0);
    server.restart().unwrap();
    await_state("the recovery", || exporter.get("/health").0 == 200);
}

#[test]
fn a_silent_database_is_reported_within_the_scrapes_own_time() {
    let shell = Shell::with_orders(1);
    let exporter = Exporter::start(&shell);
    let mut locker = shell.start(r#"psql -XAtq "$RESPOOL_URL""#);
    locker.type_in("BEGIN; LOCK respool.heads; SELECT 'locked';\n");
    assert_eq!(locker.line().trim(), "locked");
    for _ in 0..20 {
        assert_eq!(value(&exporter.get_within("/metrics", "0.05").1, "respool_up"), 0.0);
    }
    locker.type_in("COMMIT;\n");
    for seconds in ["60", "inf", "-1", "NaN", "soon"] {
        assert_eq!(value(&exporter.get_within("/metrics", seconds).1, "respool_up"), 1.0);
    }
}

#[test]
#[ignore = "needs `promtool` from Prometheus"]
fn promtool_accepts_the_metrics() {
    let (shell, exporter) = troubled();
    shell.write("scrape", exporter.scrape());
    shell.ok("promtool check metrics < scrape");
}

#[test]
#[ignore = "needs `promtool` from Prometheus"]
fn promtool_accepts_the_rules_and_each_fires_in_its_test() {
    let shell = Shell::at(String::new());
    shell.ok(&format!("cd {RULES_FOLDER:?} && promtool check rules --lint-fatal alerts.yml"));
    shell.ok(&format!("cd {RULES_FOLDER:?} && promtool test rules alerts.test.yml"));
    let tests = shell.ok(&format!("cat {RULES_FOLDER:?}/alerts.test.yml"));
    for alert in RULES.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {alert}\n        exp_alerts")), "{alert}");
        assert!(PAGE.contains(alert), "{alert}");
    }
}

#[test]
fn a_scrape_counts_held_messages() {
    let shell = crate::effects::holding();
    let scrape = Exporter::start(&shell).scrape();
    assert_eq!(
        value(&scrape, r#"respool_group_held_messages{stream="orders",group="mailer"}"#),
        20.0
    );
}
