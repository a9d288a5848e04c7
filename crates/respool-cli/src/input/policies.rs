//! Restart policies as a TOML file: written by `policy export`, read by `policy import`.

use std::collections::HashSet;
use std::io::{self, Read};

use respool::{FindBy, Policy, PolicyEntry, Restart};
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::error::{ErrorKind, InputError, quote};
use super::text::read_text;
use super::toml_file::TomlFile;
use crate::{output, values};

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
    lossless: Option<bool>,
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
            lossless: policy.lossless.then_some(true),
        })
    });
    toml::to_string(&File { policy: Some(rows.collect()) }).map_err(io::Error::other)
}

pub(crate) fn read_policies(read: impl Read) -> Result<Vec<PolicyEntry>, InputError> {
    let source = TomlFile { text: read_text(read, "a policy file")?, next_step: NEXT_STEP };
    let fault = |kind, cause, offset| source.fault(kind, cause, offset);
    let file: File<Spanned<Row<Spanned<String>>>> = source.parse()?;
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
            .lossless(row.lossless.unwrap_or_default())
            .allowance(row.allowance.map(duration).transpose()?);
        let policy = row.margin.map(duration).transpose()?.into_iter().fold(policy, Policy::margin);
        Ok(PolicyEntry::new(&row.stream, row.group.as_deref(), policy))
    };
    rows.into_iter().map(entry).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use fastrand::Rng;

    use super::super::testing::{Trickle, as_saved, damage};
    use super::*;

    fn sample(rng: &mut Rng) -> Vec<PolicyEntry> {
        let entry = |n| {
            let restarts = [Restart::Early, Restart::Newest, Restart::SuppressEffects];
            let owners = ["shop", "Zoë \"ops\" \\", "it's\r\n#2", "a\nb", "\u{1b}[2J"];
            let policy = Policy::new(rng.choice(restarts).unwrap(), rng.choice(owners).unwrap())
                .margin(Duration::from_millis(rng.u64(..) >> rng.u32(24..64)))
                .allowance(rng.bool().then(|| Duration::from_secs(rng.u64(..1_000_000))))
                .by(if rng.bool() { FindBy::Map } else { FindBy::Time });
            PolicyEntry::new(&format!("orders.{n}"), rng.bool().then_some("mailer"), policy)
        };
        (0..3).map(entry).collect()
    }

    #[test]
    fn what_is_written_reads_back_however_saved() {
        for seed in 0..100 {
            let rng = &mut Rng::with_seed(seed);
            let entries = sample(rng);
            let file = rng.choice(as_saved(&write_policies(&entries).unwrap())).unwrap();
            assert_eq!(read_policies(Trickle(&file, rng.fork())).unwrap(), entries, "seed {seed}");
        }
    }

    #[test]
    fn a_damaged_file_keeps_every_policy_or_is_refused_by_line() {
        for seed in 0..500 {
            let rng = &mut Rng::with_seed(seed);
            let mut file = write_policies(&sample(rng)).unwrap().into_bytes();
            damage(&mut file, rng);
            match read_policies(&file[..]) {
                Ok(entries) => assert_eq!(entries.len(), 3, "seed {seed}"),
                Err(error) => {
                    assert!(!error.to_string().contains(char::is_control), "seed {seed}");
                    assert!(error.line.is_some(), "seed {seed}: {error}");
                }
            }
        }
    }

    #[test]
    fn an_error_quotes_little_of_the_file_and_no_control_code() {
        let file = format!("\"\\u001b{}\" = 1", "x".repeat(5000));
        let error = read_policies(file.as_bytes()).unwrap_err().to_string();
        assert!(error.len() < 500 && !error.contains(char::is_control), "{error}");
    }
}
