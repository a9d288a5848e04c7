//! Running the programs in `programs/`, which use the Python and TypeScript packages.

use tokio::process::Command;

use crate::Result;

#[derive(Debug, Clone, Copy, PartialEq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub(crate) enum Language {
    Python,
    TypeScript,
}

/// One program in both languages.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Program {
    pub(crate) python: &'static str,
    pub(crate) typescript: &'static str,
}

/// The [`Program`] of that name.
macro_rules! program {
    ($name:literal) => {
        $crate::languages::Program {
            python: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/programs/", $name, ".py")),
            typescript: include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/programs/",
                $name,
                ".js"
            )),
        }
    };
}
pub(crate) use program;

impl Language {
    pub(crate) const ALL: [Self; 2] = [Self::Python, Self::TypeScript];

    /// Where its package is installed, or else how to say so.
    pub(crate) fn home(self) -> Result<String> {
        let (variable, what) = match self {
            Self::Python => ("RESPOOL_PYTHON", "a Python that has the package"),
            Self::TypeScript => ("RESPOOL_NODE_PROJECT", "a Node project that has the package"),
        };
        std::env::var(variable).map_err(|_| format!("{self:?}. Set {variable} to {what}.").into())
    }

    /// The program finds `options` in the variable `OPTIONS`.
    pub(crate) fn command(self, program: Program, options: &serde_json::Value) -> Result<Command> {
        let mut command;
        match self {
            Self::Python => {
                command = Command::new(self.home()?);
                command.args(["-c", program.python]);
            }
            Self::TypeScript => {
                command = Command::new("node");
                command.args(["--input-type=module", "-e", program.typescript]);
                command.current_dir(self.home()?);
            }
        }
        command.env("OPTIONS", options.to_string()).kill_on_drop(true);
        Ok(command)
    }
}
