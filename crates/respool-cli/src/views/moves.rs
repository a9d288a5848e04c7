//! Recorded moves as text.

use respool::{Impact, Move, Observation, Verdict};

use crate::fault::{self, Fault, Result};
use crate::output::or_dash;

pub(crate) fn kind(record: &Move) -> String {
    record.undoes.map_or_else(|| record.kind.to_string(), |undone| format!("undo of {undone}"))
}

pub(crate) fn ids(impact: &Impact) -> String {
    or_dash(impact.first_id.zip(impact.last_id).map(|(first, last)| format!("{first} to {last}")))
}

pub(crate) fn verdict(seen: &Observation) -> Result<String> {
    let Some(record) = &seen.latest_move else {
        return Ok("The group has never been moved.".to_owned());
    };
    let shares: Vec<_> = seen.shares.iter().map(ToString::to_string).collect();
    let (id, shares, status) = (record.id, shares.join(", "), &seen.status);
    let (cause, next_step) = match seen.verdict {
        Verdict::Resumed => {
            let (repeated, repeat) = (record.repeated, record.impact.repeat);
            return Ok(format!(
                "The group resumed from move {id}: {repeated} of {repeat} repeats so far."
            ));
        }
        Verdict::NeverMoved => {
            return Ok(format!("Move {id} ({}) has changed no position.", record.kind));
        }
        Verdict::NotResumed => (
            format!("nothing has been committed on shares {shares} since move {id}"),
            match status {
                _ if status.paused => "The group is paused: see `respool group resume`.",
                _ if status.members.is_empty() => "Start its readers.",
                _ => "See the members' logs, and `respool group show`.",
            },
        ),
        _ => (
            format!(
                "move {id} was overwritten: shares {shares} did not go on from where it put them"
            ),
            "Stop whatever still held the old positions, and move the group again.",
        ),
    };
    Err(Fault::new(fault::NOT_RESUMED, cause, next_step))
}
