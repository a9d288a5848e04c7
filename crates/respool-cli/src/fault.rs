//! Why a command ended early, and with which exit code.

use std::io;
use std::process::ExitCode;

use respool::{ErrorKind, Printable, without_passwords};
use serde_json::json;

use crate::input::{self, InputError};
use crate::{hints, output};

pub(crate) type Result<T = (), E = Fault> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Whoever read the output has had enough.
    Quiet = 0,
    Failed = 1,
    BadInput = 2,
    Refused = 3,
}

/// A code that only the command line has.
#[derive(Debug, Clone, Copy)]
pub(crate) struct OwnCode {
    pub(crate) name: &'static str,
    pub(crate) exit: Exit,
    pub(crate) meaning: &'static str,
    pub(crate) remedy: &'static str,
}

macro_rules! own_codes {
    ($($constant:ident = $name:literal, $exit:ident, $meaning:literal, $remedy:literal;)*) => {
        $(pub(crate) const $constant: OwnCode =
            OwnCode { name: $name, exit: Exit::$exit, meaning: $meaning, remedy: $remedy };)*
        pub(crate) const OWN_CODES: &[OwnCode] = &[$($constant),*];
    };
}

own_codes! {
    BAD_USAGE = "bad_usage", BadInput, "The arguments do not go together.",
        "See the command's `--help`.";
    BAD_INPUT = "bad_input", BadInput, "A file or a pipe does not hold what the command reads.",
        "Mend the line that the error names. The error says if anything went in before it.";
    UNKNOWN_DEAD_LETTER = "unknown_dead_letter", BadInput, "The group has no dead letter with that id.",
        "`respool dead list` gives the ids of those that are unresolved.";
    NOT_CONFIRMED = "not_confirmed", Refused, "The plan was shown, and nobody said yes.",
        "Add `--yes` to apply it, or `--dry-run` only to look.";
    DATABASE_UNCLEAR = "database_unclear", Refused, "No URL is given, but another variable names a database.",
        "Set `--url` or `RESPOOL_URL` to use that database, or `--data-dir` or `RESPOOL_DATA_DIR` for the embedded one.";
    SIMILAR_GROUP = "similar_group", Refused, "`consume --exec` would create a group whose name is nearly that of a one-way group.",
        "Check the name. If a new group is meant, say where it begins with `--start`.";
    LINE_BREAK = "line_break", Failed, "A payload that is not JSON has a line break, and so would look like two messages.",
        "Use `--json` with `read` or `consume`, or `consume --exec`.";
    CANNOT_START = "cannot_start", Failed, "The command of `consume --exec` was not found, or may not be executed.",
        "Check its path and its permissions. No message has used up an attempt.";
    NOT_RESUMED = "not_resumed", Failed, "A group did not go on from where a move put it.",
        "The move stands. Check with `respool group show` that the group has members and is not paused.";
    NEEDS_ATTENTION = "needs_attention", Failed, "The doctor has found a warning or worse.",
        "Follow each finding's next step, or leave its kind out with `respool doctor --ignore`.";
    CONFIG_DIFFERS = "config_differs", Failed, "The database is not as the configuration file declares it.",
        "`respool config apply` changes the database, and `respool config export` writes what it has.";
    CANNOT_LISTEN = "cannot_listen", Failed, "The address to serve on is taken, or is not this machine's.",
        "Give `--listen` another address; port 0 takes a free one.";
    INTERRUPTED = "interrupted", Failed, "A signal ended the command before it was done.",
        "Check how far it got, and run it again.";
    EMBEDDED = "embedded", Failed, "The embedded PostgreSQL could not be found, started or stopped.",
        "See `respool embedded status`, or name a database with `--url`.";
    NO_KAFKA = "no_kafka", BadInput, "This respool was built without Kafka's client.",
        "In a clone, run `cargo install --path crates/respool-cli --features kafka`. That takes a C compiler, make and OpenSSL's headers.";
    IO = "io", Failed, "A file or a pipe could not be read or written.",
        "Check the path, its permissions and the free space.";
}

#[derive(Debug)]
pub(crate) struct Fault {
    pub(crate) code: &'static str,
    pub(crate) exit: Exit,
    pub(crate) cause: String,
    pub(crate) next_step: String,
    /// The command or flag for that step, if it does not name one itself.
    pub(crate) hint: Option<&'static str>,
}

impl Fault {
    pub(crate) fn new(
        code: OwnCode,
        cause: impl Into<String>,
        next_step: impl Into<String>,
    ) -> Self {
        let [cause, next_step] =
            [cause.into(), next_step.into()].map(|text| without_passwords(&text));
        Self { code: code.name, exit: code.exit, cause, next_step, hint: None }
    }

    /// For a file that the user named and that cannot be opened.
    pub(crate) fn bad_path(path: &std::path::Path, error: &io::Error) -> Self {
        Self::new(BAD_INPUT, format!("cannot open {}: {error}", path.display()), "Check the path.")
    }

    /// Adds a sentence on what was done before the fault.
    pub(crate) fn after(self, done: &str) -> Self {
        Self { next_step: format!("{done} {}", self.next_step), ..self }
    }

    /// For a command that concerns Kafka, where other commands and flags mend some errors.
    pub(crate) fn about_kafka(self) -> Self {
        let code = respool::Code::ALL.iter().find(|code| code.as_str() == self.code);
        Self { hint: code.and_then(|&code| hints::about_kafka(code)), ..self }
    }

    pub(crate) fn report(&self, as_json: bool) -> ExitCode {
        let Self { code, exit, cause, next_step, hint } = self;
        let next_step = hint.iter().fold(next_step.clone(), |step, hint| step + "\n" + hint);
        if *exit == Exit::Quiet {
        } else if as_json {
            let error =
                json!({ "error": { "code": code, "cause": cause, "next_step": next_step } });
            output::note(output::terminal_safe_json(&error.to_string()));
        } else {
            output::note(format_args!("error[{code}]: {}", Printable(cause)));
            next_step.lines().for_each(|line| output::note(format_args!("  {}", Printable(line))));
        }
        ExitCode::from(*exit as u8)
    }
}

impl Exit {
    pub(crate) fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Invalid | ErrorKind::NotFound => Self::BadInput,
            ErrorKind::Refused => Self::Refused,
            _ => Self::Failed,
        }
    }
}

impl From<respool::Error> for Fault {
    fn from(error: respool::Error) -> Self {
        Self {
            code: error.code().as_str(),
            exit: Exit::of(error.kind()),
            cause: error.cause().to_owned(),
            next_step: error.next_step().to_owned(),
            hint: hints::for_code(error.code()),
        }
    }
}

impl From<respool_embedded::Error> for Fault {
    fn from(error: respool_embedded::Error) -> Self {
        let text = error.to_string();
        let (cause, rest) =
            text.split_once('\n').unwrap_or((&text, "Or name a database with --url."));
        Self::new(EMBEDDED, cause, rest)
    }
}

impl From<InputError> for Fault {
    fn from(error: InputError) -> Self {
        let code = if error.kind == input::ErrorKind::Io { IO } else { BAD_INPUT };
        let line = error.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        Self::new(code, line + &error.cause, error.next_step)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let fault =
            Self::new(IO, error.to_string(), "Check the file or the pipe, and the free space.");
        if error.kind() == io::ErrorKind::BrokenPipe {
            Self { exit: Exit::Quiet, ..fault }
        } else {
            fault
        }
    }
}
