//! Writes positions so that they survive a spreadsheet and read back the same.

use std::io::{self, Write};

use serde::Serialize;

use super::Positions;
use super::table::COLUMNS;

/// From twelve digits on, a spreadsheet shows and saves a number in scientific notation.
const SPREADSHEET_LIMIT: u64 = 100_000_000_000;

/// Writes a header and a row for each share.
pub(crate) fn write_csv(mut out: impl Write, positions: &Positions) -> io::Result<()> {
    // Built in memory so that the caller sees its own writer's error, such as a closed pipe.
    let mut csv = csv::Writer::from_writer(Vec::new());
    let [stream, group] =
        [&positions.stream, &positions.group].map(|name| as_text(name.as_deref().unwrap_or("")));
    csv.write_record(COLUMNS)?;
    for row in &positions.shares {
        let prefix = if row.position < SPREADSHEET_LIMIT { "" } else { "id:" };
        let position = format!("{prefix}{}", row.position);
        let unread = row.unread.map(|count| count.to_string()).unwrap_or_default();
        csv.write_record([&stream, &group, &row.share.to_string(), &position, &unread])?;
    }
    out.write_all(&csv.into_inner().map_err(csv::IntoInnerError::into_error)?)
}

/// Puts an apostrophe before a name that a spreadsheet would run as a formula, or turn into a
/// number, a boolean or a date.
fn as_text(name: &str) -> String {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    let lower = name.to_ascii_lowercase();
    let word = lower.trim_end_matches(|c: char| c.is_ascii_digit() || "-./ ".contains(c));
    let date =
        word != lower && word.len() >= 3 && MONTHS.iter().any(|month| month.starts_with(word));
    let symbol = name.starts_with(|c: char| !c.is_alphabetic() && c != '_');
    let guard = symbol || date || lower == "true" || lower == "false";
    format!("{}{name}", if guard { "'" } else { "" })
}

/// Writes one indented JSON document.
pub(crate) fn write_json(mut out: impl Write, positions: &Positions) -> io::Result<()> {
    #[derive(Serialize)]
    struct Document<'a> {
        stream: Option<&'a str>,
        group: Option<&'a str>,
        shares: Vec<Share>,
    }
    #[derive(Serialize)]
    struct Share {
        share: u16,
        position: u64,
        unread: Option<u64>,
    }
    let shares = positions.shares.iter();
    let document = Document {
        stream: positions.stream.as_deref(),
        group: positions.group.as_deref(),
        shares: shares
            .map(|row| Share { share: row.share, position: row.position, unread: row.unread })
            .collect(),
    };
    let mut json = serde_json::to_vec_pretty(&document)?;
    json.push(b'\n');
    out.write_all(&json)
}
