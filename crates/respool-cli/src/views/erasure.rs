//! Erasures as text.

use std::collections::BTreeMap;

use respool::{Erased, Erasure, GroupErased};

use crate::output::{Fields, or_dash, table};

pub(crate) const OUT_OF_REACH: &str = "It cannot reach the write-ahead log, backups, dead rows \
    until they are vacuumed, Kafka's topics, or what handlers have made of the messages.";

pub(crate) fn counts(erased: &BTreeMap<String, Erased>) -> Fields {
    erased.iter().fold(Fields::default(), |fields, (stream, counts)| {
        let Erased { erased, delayed, groups, .. } = counts;
        let group = |GroupErased { group, unread, repeats, dead, held, .. }: &GroupErased| {
            format!("{group} loses {unread} unread, {repeats} repeats, {dead} dead and {held} held")
        };
        fields
            .with("stream", format_args!("{stream} loses {erased} retained and {delayed} delayed"))
            .with_each("  group", groups.iter().map(group))
    })
}

pub(crate) fn state(record: &Erasure) -> String {
    match record.awaited_standbys.join(", ") {
        _ if !record.is_finished => "unfinished".to_owned(),
        standbys if standbys.is_empty() => "finished".to_owned(),
        standbys => format!("awaits {standbys}"),
    }
}

pub(crate) fn history(records: &[Erasure]) -> String {
    let row = |record: &Erasure| {
        [
            format!("{:.0}", record.time),
            record.counts.erased.to_string(),
            record.counts.delayed.to_string(),
            state(record),
            record.actor.clone(),
            or_dash(record.reason.as_ref()),
        ]
    };
    table(["TIME", "ERASED", "DELAYED", "STATE", "BY", "REASON"], records.iter().map(row))
}
