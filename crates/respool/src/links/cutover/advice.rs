//! The next safe step of a cut-over. An operator copies it, so it names a command.

use super::window::{WindowGroup, WindowMode, WindowState, WindowStatus};

impl WindowStatus {
    pub(crate) fn find_next_step(&self) -> String {
        match self.advice() {
            (words, Some(command)) => format!("{words}: {command}"),
            (words, None) => format!("{words}."),
        }
    }

    /// The next safe step in words, and its command if it has one.
    pub(crate) fn advice(&self) -> (String, Option<String>) {
        let Self { old, new, only_in_old: left, .. } = self;
        let run = |words: &str, command| (words.to_owned(), Some(format!("respool {command}")));
        let is_placed = self.mode != WindowMode::Queue;
        let behind = self.groups.iter().filter(|group| is_placed && group.reads == *old);
        match (self.state, behind.min_by_key(|group| (group.external, group.short_by))) {
            (WindowState::Closing, _) => run("Finish the close", format!("cutover close {old}")),
            (WindowState::Aborting, _) => run("Finish the abort", format!("cutover abort {old}")),
            _ if !is_placed && *left > 0 => (
                format!("Let members of {old} finish the {left} messages that are left in it"),
                None,
            ),
            _ if self.backfill_left.is_some() => run(
                "Let the backfill end, or resume it",
                format!("cutover open {old} {new} --backfill"),
            ),
            (_, Some(WindowGroup { group, external: true, .. })) => run(
                &format!("Point the reader of {group} at {new}, then"),
                format!("group delete {old} {group}"),
            ),
            (_, Some(WindowGroup { group, short_by: short @ 1.., .. })) => {
                (format!("Let {group} handle {short} more messages, or backfill the history"), None)
            }
            (_, Some(WindowGroup { group, .. })) if self.mode == WindowMode::Unpaired => run(
                "Move the next group, to `earliest` or `newest`",
                format!("cutover move {old} {group} --place earliest"),
            ),
            (_, Some(WindowGroup { group, .. })) => {
                run("Move the next group", format!("cutover move {old} {group}"))
            }
            (WindowState::Open, None) => match &self.close_blocker {
                Some(_) => (format!("Move the writers of {old} to {new}"), None),
                None => run("Close the window", format!("cutover close {old}")),
            },
            (WindowState::Closed, None) => match (&self.retire_blocker, left) {
                (Some(blocker), _) => (format!("Wait: {blocker}"), None),
                _ if self.awaits_recovery => run(
                    &format!(
                        "Reconcile the last failover of {old}. If its old primary is gone for good"
                    ),
                    format!("cutover retire {old} --accept-loss"),
                ),
                (None, 0) => run("Retire the old stream", format!("cutover retire {old}")),
                (None, _) => run(
                    &format!("{left} messages are only in {old}. To give them up"),
                    format!("cutover retire {old} --accept-loss"),
                ),
            },
        }
    }
}
