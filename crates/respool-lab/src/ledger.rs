//! What processes did, as JSON Lines in a file that outlives them.
//!
//! Each entry is written by one unbuffered append, so a SIGKILL loses none, and processes that
//! share a file are in one order there.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::path::Path;

use jiff::Timestamp;
use respool::{Delivery, Move};
use serde::{Deserialize, Serialize};

use crate::{Result, cents};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub(crate) actor: String,
    /// A shell handler notes no time.
    #[serde(default)]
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
    /// It must not arrive before this time.
    Delayed {
        payload: u64,
        until: Timestamp,
    },
    /// Noted before the first attempt to erase a key, which is never used again.
    Erasing {
        key: String,
    },
    Erased {
        key: String,
    },
    /// This member knows payloads up to this version.
    Knows {
        version: u32,
    },
    Started(Call),
    /// The effect of a one-way group: the mail is out, whatever happens next.
    Acted(Call),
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
    /// An operator is about to let these messages have their effects once more.
    Allowed {
        group: String,
        ids: Range<u64>,
    },
    /// A backup is about to begin. The database returns to it when the primary is next lost.
    BackingUp,
    /// The primary is gone, and nothing has taken its place yet.
    PrimaryLost,
    /// The process with this name is about to start.
    Launching {
        name: String,
    },
    /// Something for the report to add up.
    Counted {
        what: String,
        count: u64,
    },
    /// An error that no fault excuses.
    Surprised {
        error: String,
    },
}

impl Event {
    pub(crate) fn counted(what: &str, count: u64) -> Self {
        Self::Counted { what: what.to_owned(), count }
    }
}

/// One message as a handler got it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Call {
    pub(crate) group: String,
    pub(crate) id: u64,
    pub(crate) share: u16,
    pub(crate) payload: u64,
    pub(crate) repeat: bool,
    pub(crate) effects: bool,
    pub(crate) uncertain: bool,
    #[serde(default)]
    pub(crate) effect_only: bool,
}

impl Call {
    pub(crate) fn of(stream: &str, group: &str, delivery: &Delivery<u64>) -> Self {
        Self {
            group: group.to_owned(),
            id: delivery.id().get(),
            share: delivery.share().get(),
            payload: delivery.payload() / cents::factor(stream),
            repeat: delivery.is_repeat(),
            effects: delivery.effects_allowed(),
            uncertain: delivery.is_uncertain(),
            effect_only: delivery.is_effect_only(),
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

/// The calls in which a group has acted.
pub(crate) fn effects_of(path: &Path, group: &str) -> Result<Vec<Call>> {
    let text = std::fs::read_to_string(path)?;
    // Parsing is slow, and most lines are of other kinds.
    let likely = text.lines().filter(|line| line.contains("acted") && line.contains(group));
    let calls = likely.filter_map(|line| match serde_json::from_str::<Entry>(line).ok()?.event {
        Event::Acted(call) if call.group == group => Some(call),
        _ => None,
    });
    Ok(calls.collect())
}
