//! Keeps the manual's references equal to the definitions. `RESPOOL_WRITE_DOCS=1` rewrites them.

use std::fmt::Write;
use std::fs;

use clap::builder::StyledStr;
use clap::{Arg, Command, CommandFactory};

use crate::commands::explain;

const MARK: &str = "<!-- The rest is generated: see CONTRIBUTING.md. -->\n";

fn check(page: &str, generated: &str) {
    let path = format!("{}/../../docs/{page}", env!("CARGO_MANIFEST_DIR"));
    let text = fs::read_to_string(&path).unwrap();
    let (written, stored) = text.split_once(MARK).unwrap();
    if std::env::var_os("RESPOOL_WRITE_DOCS").is_some() {
        return fs::write(path, [written, MARK, generated].concat()).unwrap();
    }
    assert!(stored == generated, "{page} is out of date: run this with RESPOOL_WRITE_DOCS=1");
}

fn text(styled: Option<&StyledStr>) -> String {
    styled.map(ToString::to_string).unwrap_or_default()
}

fn row(argument: &Arg) -> String {
    let takes_value = argument.get_action().takes_values();
    let mut meaning = text(argument.get_help());
    let choices = argument.get_possible_values();
    if takes_value && !choices.is_empty() && !argument.is_hide_possible_values_set() {
        let names = Vec::from_iter(choices.iter().map(|choice| choice.get_name()));
        write!(meaning, " [one of: {}]", names.join(", ")).unwrap();
    }
    if let ([default], true) = (argument.get_default_values(), takes_value) {
        write!(meaning, " [default: {}]", default.display()).unwrap();
    }
    format!("| `{argument}` | {} |\n", meaning.replace('|', "\\|"))
}

fn sections(command: &Command) -> String {
    if command.has_subcommands() {
        let listed = command.get_subcommands().filter(|inner| inner.get_name() != "help");
        return listed.map(sections).collect();
    }
    let name = command.get_bin_name().unwrap();
    let about = text(command.get_long_about().or(command.get_about())).replacen("\n\n", ". ", 1);
    let example = text(command.get_after_help()).replace("\n  ", "\n");
    let example = example.split_once('\n').unwrap().1;
    let own = command.get_arguments().filter(|arg| !arg.is_global_set() && arg.get_id() != "help");
    let table = match own.map(row).collect::<String>() {
        rows if rows.is_empty() => rows,
        rows => format!("\n| Argument | Meaning |\n|---|---|\n{rows}"),
    };
    format!("\n## {name}\n\n{}.\n\n```sh\n{example}\n```\n{table}", about.trim_end_matches('.'))
}

#[test]
fn the_reference_of_commands_is_current() {
    let mut root = crate::Cli::command();
    root.build();
    check("commands.md", &sections(&root));
}

#[test]
fn the_reference_of_errors_is_current() {
    let mut table = "\n| Code | Exit | Meaning | What mends it |\n|---|---|---|---|\n".to_owned();
    for explain::Entry { code, exit_code, meaning, remedy } in explain::entries() {
        if let Some(exit) = exit_code {
            writeln!(table, "| `{code}` | {exit} | {meaning} | {remedy} |").unwrap();
        }
    }
    check("errors.md", &table);
}
