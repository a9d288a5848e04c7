//! Restart policies as a TOML file: written by `policy export`, read by `policy import`.

use std::collections::HashSet;
use std::io::{self, Read};

use respool::{FindBy, Policy, PolicyEntry, Restart};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::error::{ErrorKind, InputError, quote};
use super::text::read_text;
use crate::{output, values};

const MAX_BYTES: u64 = 16 << 20;
const NEXT_STEP: &str = "Write it as `respool policy export` does.";

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct File<T> {
    /// An export of none says `policy = []`, which an empty or a wrong file does not.
    policy: Option<Vec<T>>,
}

/// A misspelt field is refused: a default in its place would be a decision that nobody made.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row<Text> {
    stream: String,
    group: Option<String>,
    restart: Restart,
    owner: Text,
    margin: Option<Text>,
    allowance: Option<Text>,
    by: Option<FindBy>,
}

pub(crate) fn write_policies(entries: &[PolicyEntry]) -> io::Result<String> {
    let rows = entries.iter().filter_map(|entry| {
        let policy = entry.policy.as_ref()?;
        Some(Row {
            stream: entry.stream.clone(),
            group: entry.group.clone(),
            restart: policy.restart,
            owner: policy.owner.clone(),
            margin: Some(output::duration(policy.margin)),
            allowance: policy.allowance.map(output::duration),
            by: Some(policy.by),
        })
    });
    toml::to_string(&File { policy: Some(rows.collect()) }).map_err(io::Error::other)
}

pub(crate) fn read_policies(read: impl Read) -> Result<Vec<PolicyEntry>, InputError> {
    let text = read_text(read, MAX_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}');
    let fault = |kind, cause: String, offset: usize| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        InputError::new(kind, cause, NEXT_STEP).at(line as u64)
    };
    let file: File<Spanned<Row<Spanned<String>>>> = toml::from_str(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        // What a word processor or a web page leaves behind looks right on the screen.
        let cause = match text.get(offset..).and_then(|rest| rest.chars().next()) {
            Some(odd) if !odd.is_ascii() && !odd.is_alphanumeric() => {
                format!("U+{:04X} is no plain space or quote", u32::from(odd))
            }
            _ => error.message().to_owned(),
        };
        fault(ErrorKind::Syntax, cause, offset)
    })?;
    let Some(rows) = file.policy else {
        return Err(InputError::new(ErrorKind::Value, "the file holds no policy", NEXT_STEP));
    };
    let duration = |text: Spanned<String>| {
        values::duration(text.get_ref().trim()).map_err(|advice| {
            let cause = format!("{}: {advice}", quote(text.get_ref()));
            fault(ErrorKind::Value, cause, text.span().start)
        })
    };

    let mut seen = HashSet::new();
    let entry = |row: Spanned<Row<Spanned<String>>>| {
        let (at, row) = (row.span().start, row.into_inner());
        if !seen.insert((row.stream.clone(), row.group.clone())) {
            let name = quote(row.group.as_ref().unwrap_or(&row.stream));
            return Err(fault(ErrorKind::Value, format!("{name} has a second policy"), at));
        }
        if row.owner.get_ref().trim().is_empty() {
            let cause = "the owner is empty".to_owned();
            return Err(fault(ErrorKind::Value, cause, row.owner.span().start));
        }
        let policy = Policy::new(row.restart, row.owner.into_inner())
            .by(row.by.unwrap_or_default())
            .allowance(row.allowance.map(duration).transpose()?);
        let policy = row.margin.map(duration).transpose()?.into_iter().fold(policy, Policy::margin);
        Ok(PolicyEntry::new(&row.stream, row.group.as_deref(), policy))
    };
    rows.into_iter().map(entry).collect()
}
