//! `respool explain`.

use respool::{Code, FindingKind};
use serde::Serialize;

use crate::context::Context;
use crate::fault::{self, Exit, Fault, Result};
use crate::hints;
use crate::output::{or_dash, table};

/// Say what an error code or a kind of finding means, or list them all
#[derive(Debug, clap::Args)]
#[command(after_help = "Example:\n  respool explain plan_stale")]
pub(crate) struct Args {
    /// The code, as in `error[plan_stale]`
    code: Option<String>,
}

#[derive(Serialize)]
pub(crate) struct Entry {
    pub(crate) code: &'static str,
    /// `None` for a finding.
    pub(crate) exit_code: Option<u8>,
    pub(crate) meaning: &'static str,
    pub(crate) remedy: String,
}

pub(crate) fn entries() -> impl Iterator<Item = Entry> {
    let of_library = Code::ALL.iter().map(|&code| {
        let remedy = Vec::from_iter([code.remedy()].into_iter().chain(hints::for_code(code)));
        (code.as_str(), Some(Exit::of(code.kind())), code.meaning(), remedy.join(" "))
    });
    let own = (fault::OWN_CODES.iter())
        .map(|code| (code.name, Some(code.exit), code.meaning, code.remedy.to_owned()));
    let ask = "`respool doctor` says where, and gives the command that mends it.";
    let findings = FindingKind::ALL
        .iter()
        .map(move |kind| (kind.as_str(), None, kind.meaning(), ask.to_owned()));
    of_library.chain(own).chain(findings).map(|(code, exit, meaning, remedy)| Entry {
        code,
        exit_code: exit.map(|exit| exit as u8),
        meaning,
        remedy,
    })
}

impl Args {
    pub(super) fn run(self, context: &Context) -> Result {
        let Some(wanted) = self.code else {
            return context.print(&entries().collect::<Vec<_>>(), |entries| {
                let row =
                    |e: &Entry| [e.code.to_owned(), or_dash(e.exit_code), e.meaning.to_owned()];
                table(["CODE", "EXIT", "MEANING"], entries.iter().map(row))
            });
        };
        let entry = entries().find(|entry| entry.code == wanted).ok_or_else(|| {
            Fault::new(
                fault::BAD_USAGE,
                format!("there is no code {wanted:?}"),
                "See `respool explain`.",
            )
        })?;
        context.print(&entry, |Entry { exit_code, meaning, remedy, .. }| {
            let exit = exit_code.map(|code| format!(" (exit code {code})")).unwrap_or_default();
            format!("{meaning}{exit}\n{remedy}")
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_code_has_a_name_a_meaning_and_a_remedy_of_its_own() {
        let mut seen = HashSet::new();
        for Entry { code, meaning, remedy, .. } in entries() {
            assert!(seen.insert(code) && seen.insert(meaning), "{code}");
            assert!([meaning, &remedy].iter().all(|text| text.ends_with('.')), "{code}");
        }
    }

    #[test]
    fn every_code_that_sql_raises_is_explained() {
        let sql = respool::Client::builder().migration_sql().unwrap();
        let calls = sql.split("respool.fail(").skip(1).chain(sql.split("DETAIL = ").skip(1));
        // The function's own definition passes `_code` on.
        let raised: HashSet<_> = (calls.filter(|call| !call.starts_with("_code")))
            .map(|call| call.trim_start().strip_prefix('\'').expect("a code is a literal"))
            .map(|call| call.split_once('\'').unwrap().0)
            .collect();
        assert!(raised.len() > 20, "{raised:?}");
        for code in raised {
            assert!(entries().any(|entry| entry.code == code), "{code}");
        }
    }

    #[test]
    fn every_command_and_flag_that_a_remedy_names_exists() {
        fn has_flag(command: &clap::Command, flag: &str) -> bool {
            command.get_arguments().any(|argument| argument.get_long() == Some(flag))
                || command.get_subcommands().any(|inner| has_flag(inner, flag))
        }
        let mut root = crate::Cli::command();
        root.build();
        let entries: Vec<_> = entries().collect();
        let quotes = entries.iter().flat_map(|entry| entry.remedy.split('`').skip(1).step_by(2));
        for quoted in quotes.filter(|quoted| !quoted.starts_with("cargo ")) {
            let mut command = &root;
            for word in quoted.split(' ').filter(|&word| word != "respool") {
                if let Some(flag) = word.strip_prefix("--") {
                    assert!(has_flag(command, flag), "{quoted}");
                } else if quoted.starts_with("respool ") && command.has_subcommands() {
                    command = command.find_subcommand(word).expect(quoted);
                }
            }
        }
    }

    #[test]
    fn every_kind_of_finding_is_in_the_manual() {
        let page = include_str!("../../../../docs/monitoring.md");
        for kind in FindingKind::ALL {
            assert!(page.contains(&format!("| `{kind}` |")), "{kind}");
        }
    }
}
