//! What processes did, as JSON Lines in a file that outlives them.
//!
//! Each entry is written by one unbuffered append, so a SIGKILL loses none, and processes that
//! share a file are in one order there.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use jiff::Timestamp;
use respool::{Delivery, Move};
use serde::{Deserialize, Serialize};

use crate::Result;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) actor: String,
    pub(crate) at: Timestamp,
    #[serde(flatten)]
    pub(crate) event: Event,
}

/// A message is known by its payload, a number that no other message has.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub(crate) enum Event {
    /// Noted before the first attempt. With no verdict after it, the outcome is unknown.
    Offered {
        stream: String,
        payload: u64,
        key: String,
    },
    Acknowledged {
        payload: u64,
        id: Option<u64>,
    },
    /// Rolled back, or refused with an error that promises that nothing was stored.
    NotStored {
        payload: u64,
    },
    Started(Call),
    /// The handler is about to return. The commit may yet be lost or refused.
    Succeeded(Call),
    Failed(Call),
    GaveUp(Call),
    /// An operator was told that this move is applied.
    Moved {
        stream: String,
        group: String,
        record: Box<Move>,
    },
    /// An error that no fault excuses.
    Surprised {
        error: String,
    },
}

/// One message as a handler got it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) group: String,
    pub(crate) id: u64,
    pub(crate) share: u16,
    pub(crate) payload: u64,
    pub(crate) repeat: bool,
    pub(crate) effects: bool,
}

impl Call {
    pub(crate) fn of(group: &str, delivery: &Delivery<u64>) -> Self {
        Self {
            group: group.to_owned(),
            id: delivery.id().get(),
            share: delivery.share().get(),
            payload: *delivery.payload(),
            repeat: delivery.is_repeat(),
            effects: delivery.effects_allowed(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Ledger {
    file: File,
    actor: String,
}

impl Ledger {
    pub(crate) fn open(path: &Path, actor: &str) -> Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| format!("cannot open {}: {error}", path.display()))?;
        Ok(Self { file, actor: actor.to_owned() })
    }

    /// Ends the process if it cannot write: a ledger with a hole would blame the library.
    pub(crate) fn note(&self, events: impl IntoIterator<Item = Event>) {
        let at = Timestamp::now();
        // A kill can cut a write short. The line break keeps that torn line apart from this one.
        let mut lines = String::from("\n");
        for event in events {
            let entry = Entry { actor: self.actor.clone(), at, event };
            lines += &format!("{}\n", serde_json::json!(entry));
        }
        if let Err(error) = (&self.file).write_all(lines.as_bytes()) {
            eprintln!("error: cannot write the ledger: {error}");
            std::process::exit(1);
        }
    }
}

/// All entries in order, without any line that a kill has torn.
pub(crate) fn read(path: &Path) -> Result<Vec<Entry>> {
    let text = std::fs::read_to_string(path)?;
    Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
}
