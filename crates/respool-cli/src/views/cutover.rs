//! A cut-over's checklist as text.

use respool::{Printable, StreamConfig, StreamUser, WindowGroup, WindowMode, WindowStatus};

use super::stream::retention;
use crate::output::{Fields, bytes, duration, label, table};

const REJECTS_SHOWN: usize = 5;

pub(crate) fn status(status: &WindowStatus) -> String {
    format!("{}\n\nNext: {}", checklist(status), Printable(&status.next_step))
}

pub(crate) fn checklist(status: &WindowStatus) -> String {
    let header = ["GROUP", "READS", "UNREAD", "MEMBERS", "NOTE"];
    match &status.groups[..] {
        [] => fields(status).to_string(),
        groups => format!("{}\n\n{}", fields(status), table(header, groups.iter().map(row))),
    }
}

pub(crate) fn fields(status: &WindowStatus) -> Fields {
    let user = |user: &StreamUser| format!("{}, last at {:.0}", user.who, user.last_seen);
    let or_none = |users: &[StreamUser]| match users {
        [] => vec!["none seen".to_owned()],
        users => users.iter().map(user).collect(),
    };
    let rejects = status.rejects.iter().take(REJECTS_SHOWN);
    let left = if status.mode == WindowMode::Queue { "left in old" } else { "only in old" };
    Fields::default()
        .with("streams", format_args!("{} to {}, {}", status.old, status.new, label(status.mode)))
        .with(
            "state",
            format_args!(
                "{}; opened {:.0} at id {}",
                label(status.state),
                status.opened_at,
                status.start_id
            ),
        )
        .with_each("settings", settings(status))
        .with_each("convert", &status.convert)
        .with_each("convert back", &status.convert_back)
        .with_each("backfill", status.backfill_left.map(|left| format!("{left} messages to go")))
        .with_each("quiet until", status.quiet_until.map(|time| format!("{time:.0}")))
        .with_each("writes to old", or_none(&status.writers))
        .with_each("reads old", or_none(&status.readers))
        .with(left, format_args!("{} messages", status.only_in_old))
        .with("stored twice", format_args!("about {}", bytes(status.bytes_twice)))
        .with_each(
            "rejected",
            (status.rejected > 0).then(|| format!("{} messages", status.rejected)),
        )
        .with_each(
            "reject",
            rejects
                .map(|reject| format!("id {} in {}: {}", reject.id, reject.stream, reject.error)),
        )
}

/// The retention, and whatever else the two streams have otherwise.
fn settings(status: &WindowStatus) -> Vec<String> {
    let words = |config: &StreamConfig| {
        [
            ("retention", retention(config)),
            ("shares", config.shares.to_string()),
            ("idempotency window", duration(config.idempotency_window)),
            ("undo window", duration(config.undo_window)),
            ("message limit", bytes(config.max_message_bytes as u64)),
        ]
    };
    let mut lines = Vec::new();
    for ((name, old), (_, new)) in words(&status.old_config).iter().zip(words(&status.new_config)) {
        if *old != new {
            lines.push(format!("{name} changes from {old} to {new}"));
        } else if *name == "retention" {
            lines.push(format!("retention stays {old}"));
        }
    }
    lines
}

pub(crate) fn note(group: &WindowGroup) -> String {
    match group {
        _ if group.only_on_new => "only on the new stream: is it a renamed twin?".to_owned(),
        _ if group.external => "keeps its own positions".to_owned(),
        _ if group.short_by > 0 => format!("{} messages short of the new stream", group.short_by),
        _ if group.waiting_count == 1 => "1 member waits on the other stream".to_owned(),
        _ if group.waiting_count > 0 => {
            format!("{} members wait on the other stream", group.waiting_count)
        }
        _ => String::new(),
    }
}

fn row(group: &WindowGroup) -> [String; 5] {
    [
        group.group.clone(),
        group.reads.clone(),
        group.unread.to_string(),
        group.member_count.to_string(),
        note(group),
    ]
}
