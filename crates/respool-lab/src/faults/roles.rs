//! Who takes part in a round.

use super::cast::{Cast, Kind};
use super::script::Plot;
use super::setup::{
    ACCOUNTS, ARCHIVE, CLICKS, ECHOES, EUROPE, INDEXER, MAILER, ORDERS, PAGER, PRINTER, PROFILES,
    Setup, TEXTER, TICKER, TICKS, WORKER,
};

/// A member that has to go before its group can catch up.
pub(super) const OLD_CODE: &str = "consume --knows 1";

pub(super) fn fill(cast: &mut Cast, setup: &Setup, with_clients: bool) {
    let plot = setup.plot;
    let urls = setup.urls();
    let urls_of = |stream| if stream == TICKS { &urls[..1] } else { &urls[..] };

    for way in ["singles", "transactions", "delays"] {
        cast.add(Kind::Producer, format!("produce {ORDERS} {way}"), &urls);
    }
    for &stream in setup.streams() {
        let role = match stream {
            PROFILES => "update-profiles".to_owned(),
            ECHOES => continue,
            _ => format!("produce {stream} batches"),
        };
        cast.add(Kind::Producer, role, urls_of(stream));
    }
    for (stream, group) in setup.all_groups() {
        for member in members(plot, group) {
            cast.add(Kind::Member, format!("{member} {stream} {group}"), urls_of(stream));
        }
    }
    // Both groups have members in Rust too.
    let shared =
        setup.all_groups().into_iter().filter(|(_, group)| [PAGER, WORKER].contains(group));
    for (stream, group) in shared.filter(|_| with_clients) {
        for language in ["python", "typescript"] {
            let role = format!("consume-by-exec --language {language} {stream} {group}");
            cast.add(Kind::Member, role, &urls);
        }
    }
    for groups in moved_groups(plot) {
        cast.add(Kind::Mover, format!("move {ORDERS} {groups}"), &urls);
    }
    for role in links(setup) {
        cast.add(Kind::Link, role, &urls);
    }
    if let [first, second] = urls[..] {
        let role = format!("mirror {}", setup.mirrored().join(" "));
        cast.add(Kind::Mirror, &role, &[first, second]);
        cast.add(Kind::Mirror, &role, &[second, first]);
    }
}

/// In the order in which a click passes them.
pub(super) fn links(setup: &Setup) -> Vec<String> {
    let Some(broker) = &setup.broker else { return Vec::new() };
    let link = |what| format!("link {what} {CLICKS} {}", broker.address());
    vec![link(format!("export {CLICKS}")), link(format!("import {ECHOES}"))]
}

fn members(plot: Plot, group: &str) -> &'static [&'static str] {
    const TRANSACTIONAL: &str = "consume --batch 40 --transactional --work-ms 40";
    const ERRATIC: &str = "consume --one-way --erratic --concurrency 8 --work-ms 5";
    match group {
        ARCHIVE => &["consume --batch 100 --work-ms 50"],
        INDEXER => &["consume --flaky --concurrency 4 --work-ms 2"; 2],
        // A batch that a member in SQL loses can leave a retry, which a replay cannot follow.
        ACCOUNTS if plot.has_one_history() => &[TRANSACTIONAL; 2],
        ACCOUNTS => &[TRANSACTIONAL, "consume-in-sql"],
        // A little slower than its producer, so that retention catches up with it.
        TICKER => &["consume --work-ms 30"],
        MAILER => &["consume --one-way --work-ms 1"; 2],
        TEXTER => &["consume-in-sql --one-way"; 2],
        EUROPE => &[OLD_CODE, "consume --knows 2"],
        PRINTER => &["consume-by-exec"],
        // More than the queue has shares, and of every kind.
        WORKER => &[
            ERRATIC,
            ERRATIC,
            "consume --one-way --erratic --work-ms 5",
            "consume-in-sql --one-way",
        ],
        _ => &[ERRATIC; 2],
    }
}

/// What each of the operators moves.
fn moved_groups(plot: Plot) -> Vec<String> {
    let never_skipped = format!("{PAGER} {TEXTER} {PRINTER} --no-skips");
    if plot.has_one_history() {
        let replayed = format!("{INDEXER} {MAILER} {ACCOUNTS}");
        vec![replayed.clone(), replayed, never_skipped]
    } else {
        vec![MAILER.to_owned(), never_skipped]
    }
}
