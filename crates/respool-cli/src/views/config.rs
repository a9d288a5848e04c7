//! The differences from a configuration as text, in the file's own names and units.

use std::time::Duration;

use respool::{ChangeKind, ConfigChange, Printable, SettingChange};
use serde_json::Value;

use crate::output::duration;
use crate::values::exact_size;

pub(crate) fn changes(changes: &[ConfigChange]) -> String {
    if changes.is_empty() {
        return "The database is as the file declares it.".to_owned();
    }
    let entry = |change| {
        let details = details(change).into_iter().map(|line| format!("\n    {}", Printable(&line)));
        format!("{}{}", Printable(&headline(change)), details.collect::<String>())
    };
    changes.iter().map(entry).collect::<Vec<_>>().join("\n")
}

pub(crate) fn headline(ConfigChange { kind, item, .. }: &ConfigChange) -> String {
    match kind {
        ChangeKind::Create => format!("create {item}"),
        ChangeKind::Change => format!("change {item}"),
        ChangeKind::Delete => format!("DELETE {item}"),
        _ => format!("keep {item}, which the file does not declare"),
    }
}

pub(crate) fn details(change: &ConfigChange) -> Vec<String> {
    let setting = |setting: &SettingChange| {
        let (name, from, to) = in_words(setting);
        if change.kind == ChangeKind::Create {
            format!("{name}: {to}")
        } else {
            format!("{name}: from {from} to {to}")
        }
    };
    let impact = change.impact.iter().flat_map(|impact| {
        let lines: Vec<_> =
            impact.to_string().lines().skip(1).map(|line| line.trim().to_owned()).collect();
        lines
    });
    let notes = change.notes.iter().map(|note| format!("Note: {note}"));
    let refusal = change.refusal.iter().map(|refusal| format!("Refused: {}.", refusal.cause()));
    change.settings.iter().map(setting).chain(impact).chain(notes).chain(refusal).collect()
}

fn in_words(SettingChange { name, from, to, .. }: &SettingChange) -> (&str, String, String) {
    let value = |value: &Value| match (value, value.as_u64()) {
        (Value::Null, _) if name == "retention_ms" => "forever".to_owned(),
        (Value::Null, _) => "none".to_owned(),
        (_, Some(ms)) if name.ends_with("_ms") => duration(Duration::from_millis(ms)),
        (_, Some(bytes)) if name.ends_with("_bytes") => exact_size(bytes),
        (Value::String(text), _) => text.clone(),
        (other, _) => other.to_string(),
    };
    let in_file = match name.as_str() {
        "retention_bytes" => "retention_size",
        "max_message_bytes" => "max_message_size",
        "subjects" => "subject",
        other => other.trim_end_matches("_ms"),
    };
    (in_file, value(from), value(to))
}
