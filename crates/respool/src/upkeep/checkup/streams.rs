//! The rules for one stream within its own database.

use super::{Clock, Finding, FindingKind, Severity, StreamVitals, counted};
use crate::base::text::ShellWord;
use crate::links::cutover::window::WindowStatus;
use crate::links::standby::copies::StreamRole;

pub(super) fn findings(
    stream: &StreamVitals,
    has_upkeep: bool,
    clock: Clock,
) -> impl Iterator<Item = Finding> {
    let window = stream.window.as_ref().and_then(|status| window(status, clock));
    [held_back(stream), inbox(stream, has_upkeep, clock), window].into_iter().flatten()
}

fn held_back(stream: &StreamVitals) -> Option<Finding> {
    let hold = stream.hold.as_ref().filter(|_| stream.role == StreamRole::Primary)?;
    let finding = |holder: String, next_step| {
        let kept = counted(stream.held_back, "message");
        let cause = format!("{holder} keeps {kept} past the stream's retention.");
        Finding::new(FindingKind::RetentionHeldBack, Severity::Warning, cause, next_step)
    };
    if let Some(mirror) = &hold.mirror {
        let (name, standby) = (ShellWord(&stream.stream), ShellWord(mirror));
        let next_step = "Run the mirror. Only if that standby is gone for good, forget it.";
        let command = format!("respool stream set {name} --forget-mirror={standby}");
        return Some(finding(format!("The mirror to {mirror}"), next_step).run(command));
    }
    let (home, group) = hold.group.as_ref()?;
    let next_step = "Let the group catch up. Only if it can do without them, skip them.";
    let command =
        format!("respool skip {} {} --to id:{}", ShellWord(home), ShellWord(group), hold.target);
    Some(finding(format!("Group {group}"), next_step).run(command).of_group(group))
}

fn inbox(stream: &StreamVitals, has_upkeep: bool, clock: Clock) -> Option<Finding> {
    let is_read = stream.groups.iter().any(|group| group.member_count > 0);
    let since =
        stream.inbox_since.filter(|&since| clock.is_stalled(since) || !(has_upkeep || is_read))?;
    let (waiting, age) = (counted(stream.inbox, "message"), clock.age(since));
    let finding = Finding::new(
        FindingKind::InboxUndrained,
        Severity::Warning,
        format!("Its inbox holds {waiting}, the oldest for {age}, and nobody drains it."),
        "Drain it now, and keep a client or `respool upkeep` running.",
    );
    Some(finding.run("respool upkeep --once"))
}

fn window(status: &WindowStatus, clock: Clock) -> Option<Finding> {
    let new = &status.new;
    let (since, cause) = match status.quiet_until {
        Some(until) if until > clock.now => return None,
        Some(until) => {
            let age = clock.age(until);
            (until, format!("It was replaced by {new}, and its quiet period ended {age} ago."))
        }
        None => {
            let age = clock.age(status.opened_at);
            (status.opened_at, format!("Its cut-over to {new} has been open for {age}."))
        }
    };
    let (words, command) = status.advice();
    let command =
        command.unwrap_or_else(|| format!("respool cutover status {}", ShellWord(&status.old)));
    Some(
        Finding::new(FindingKind::WindowOpen, clock.reminder(since), cause, words + ".")
            .run(command),
    )
}
