//! Recorded moves as text.

use respool::{
    EffectsChoice, GroupMoved, GroupsApplied, Impact, Move, MoveKind, Observation, Verdict,
};

use crate::fault::{self, Fault, Result};
use crate::output::{or_dash, table};

pub(crate) fn kind(record: &Move) -> String {
    record.undoes.map_or_else(|| record.kind.to_string(), |undone| format!("undo of {undone}"))
}

/// What the counts of a record do not say.
pub(crate) fn remarks(impact: &Impact) -> Vec<String> {
    let effects = impact.effects_choice.map(|choice| match choice {
        EffectsChoice::Suppress => "effects suppressed".to_owned(),
        _ => "effects allowed".to_owned(),
    });
    let discarded = (impact.discarded > 0).then(|| format!("{} discarded", impact.discarded));
    let kafka = impact.kafka.as_ref().and_then(|kafka| match kafka.offsets {
        Some(_) => Some(format!("Kafka topic {}", kafka.topic)),
        None => kafka.is_bound.then(|| "the counts are bounds".to_owned()),
    });
    [impact.selection.clone(), kafka, effects, discarded].into_iter().flatten().collect()
}

pub(crate) fn of_groups(applied: &GroupsApplied) -> String {
    let row = |GroupMoved { stream, group, record, .. }: &GroupMoved| {
        let Impact { repeat, skip, effects_off, .. } = record.impact;
        let counts = [repeat, skip, effects_off].map(|count| count.to_string());
        let [repeat, skip, effects_off] = counts;
        [stream.clone(), group.clone(), record.id.to_string(), repeat, skip, effects_off]
    };
    let header = ["STREAM", "GROUP", "MOVE", "REPEAT", "SKIP", "EFFECTS OFF"];
    format!("\nApplied:\n{}\n\n{}", applied.totals, table(header, applied.groups.iter().map(row)))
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
        Verdict::Resumed if record.kind == MoveKind::Replay => {
            return Ok(match &status.replay {
                Some(replay) => {
                    format!("Replay {id} has {} of {} messages left.", replay.left, replay.total)
                }
                None => format!("Replay {id} has ended, with {} repeats handled.", record.repeated),
            });
        }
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
