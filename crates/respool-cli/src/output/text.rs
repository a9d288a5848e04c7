//! Tables, lists of fields and units, for people.

use std::fmt::{self, Display};
use std::time::Duration;

use jiff::SignedDuration;
use respool::Printable;
use serde::Serialize;

/// Names with their values, one pair a line.
#[derive(Debug, Default)]
pub(crate) struct Fields(Vec<(&'static str, String)>);

impl Fields {
    pub(crate) fn with(mut self, name: &'static str, value: impl Display) -> Self {
        self.0.push((name, value.to_string()));
        self
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (*name, value.as_str()))
    }

    /// One line for each of the values, of which there may be none.
    pub(crate) fn with_each(
        self,
        name: &'static str,
        values: impl IntoIterator<Item: Display>,
    ) -> Self {
        values.into_iter().fold(self, |fields, value| fields.with(name, value))
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.0.iter().map(|(name, _)| name.len()).max().unwrap_or_default();
        let lines =
            self.0.iter().map(|(name, value)| format!("{name:width$}  {}", Printable(value)));
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

pub(crate) fn table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| Printable(&cell).to_string())));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// An enum's variant, by the name that it has in JSON.
pub(crate) fn label(value: impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

pub(crate) fn duration(length: Duration) -> String {
    const DAY: u64 = 86_400;
    let days = length.as_secs() / DAY;
    let rest =
        SignedDuration::try_from(length - Duration::from_secs(days * DAY)).unwrap_or_default();
    match (days, rest.is_zero()) {
        (0, _) => format!("{rest:#}"),
        (_, true) => format!("{days}d"),
        (_, false) => format!("{days}d {rest:#}"),
    }
}

pub(crate) fn bounds(count: respool::Uncertain) -> String {
    if count.min == count.max {
        count.min.to_string()
    } else {
        format!("{} to {}", count.min, count.max)
    }
}

pub(crate) fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}
