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
    #[serde(default = "Vec::new")]
    policy: Vec<T>,
}

/// A misspelt field is refused: a default in its place would be a decision that nobody made.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    stream: String,
    group: Option<String>,
    restart: Restart,
    owner: String,
    margin: Option<String>,
    allowance: Option<String>,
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
    toml::to_string(&File { policy: rows.collect() }).map_err(io::Error::other)
}

pub(crate) fn read_policies(read: impl Read) -> Result<Vec<PolicyEntry>, InputError> {
    let text = read_text(read, MAX_BYTES)?.replace("\r\n", "\n").replace('\r', "\n");
    let text = text.trim_start_matches('\u{feff}');
    let fault = |kind, cause: String, offset: usize| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        InputError::new(kind, cause, NEXT_STEP).at(line as u64)
    };
    let file: File<Spanned<Row>> = toml::from_str(text).map_err(|error| {
        fault(
            ErrorKind::Syntax,
            error.message().to_owned(),
            error.span().map_or(0, |span| span.start),
        )
    })?;
    if file.policy.is_empty() {
        return Err(InputError::new(ErrorKind::Value, "the file holds no policy", NEXT_STEP));
    }

    let mut seen = HashSet::new();
    let entry = |row: Spanned<Row>| {
        let (at, row) = (row.span().start, row.into_inner());
        let duration = |text: Option<String>| {
            let parse = |text: String| {
                values::duration(&text).map_err(|advice| format!("{}: {advice}", quote(&text)))
            };
            text.map(parse).transpose().map_err(|cause| fault(ErrorKind::Value, cause, at))
        };
        if !seen.insert((row.stream.clone(), row.group.clone())) {
            let name = quote(row.group.as_ref().unwrap_or(&row.stream));
            return Err(fault(ErrorKind::Value, format!("{name} has a second policy"), at));
        }
        let policy = Policy::new(row.restart, row.owner).by(row.by.unwrap_or_default());
        let policy = duration(row.margin)?.into_iter().fold(policy, Policy::margin);
        Ok(PolicyEntry::new(
            &row.stream,
            row.group.as_deref(),
            policy.allowance(duration(row.allowance)?),
        ))
    };
    file.policy.into_iter().map(entry).collect()
}
