//! What an actor did, as JSON Lines in a file that outlives it.
//!
//! Each note is one unbuffered append, so a SIGKILL loses none, and actors can share the file.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use respool::{Delivery, Raw};
use serde::Serialize;
use serde_json::json;

use crate::Result;

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Event {
    Started,
    /// The handler is about to return. The commit may yet be lost or refused.
    Succeeded,
    Failed,
}

pub(super) struct Ledger {
    file: File,
    actor: String,
}

impl Ledger {
    pub(super) fn open(path: &Path, actor: &str) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Self { file, actor: actor.to_owned() })
    }

    /// Ends the process if it cannot write: a ledger with a hole would blame the library.
    pub(super) fn note(&self, event: Event, deliveries: &[Delivery<Raw>]) {
        // A kill can cut a write short. The line break keeps that torn line apart from this one.
        let mut lines = String::from("\n");
        for delivery in deliveries {
            let entry = json!({
                "actor": self.actor, "event": event, "id": delivery.id(), "share": delivery.share(),
                "key": delivery.key(), "attempt": delivery.attempt(), "repeat": delivery.is_repeat(),
            });
            lines += &format!("{entry}\n");
        }
        if let Err(error) = (&self.file).write_all(lines.as_bytes()) {
            eprintln!("error: cannot write the ledger: {error}");
            std::process::exit(1);
        }
    }
}
