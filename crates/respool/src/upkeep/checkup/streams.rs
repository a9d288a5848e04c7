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
    let found = [
        held_back(stream),
        inbox(stream, has_upkeep, clock),
        overdue(stream, clock),
        unfinished_erasure(stream, clock),
        unerased_standby(stream, clock),
        window,
    ];
    found.into_iter().flatten().chain(missed(stream, clock))
}

fn overdue(stream: &StreamVitals, clock: Clock) -> Option<Finding> {
    let due = stream.next_due.filter(|&due| due < clock.now && clock.is_stalled(due))?;
    let finding = Finding::new(
        FindingKind::DelaysOverdue,
        Severity::Warning,
        format!("A delayed message or a schedule has been due for {}.", clock.age(due)),
        "Fire it now, and keep a member, a client or `respool upkeep` running.",
    );
    Some(finding.run("respool upkeep --once"))
}

fn missed(stream: &StreamVitals, clock: Clock) -> impl Iterator<Item = Finding> {
    let is_primary = stream.role == StreamRole::Primary;
    let recent =
        stream.misses.iter().filter(move |miss| is_primary && !clock.is_forgotten(miss.last));
    recent.map(move |miss| {
        let (missed, age) = (counted(miss.count, "occurrence"), clock.age(miss.last));
        Finding::new(
            FindingKind::OccurrencesMissed,
            Severity::Notice,
            format!("Schedule {} has missed {missed}, the last {age} ago.", miss.schedule),
            "Nothing ran at the time. If each occurrence matters, have it catch up on all.",
        )
        .run("respool schedule list")
    })
}

fn unfinished_erasure(stream: &StreamVitals, clock: Clock) -> Option<Finding> {
    let since = stream.erasing_since?;
    let finding = Finding::new(
        FindingKind::ErasureUnfinished,
        if clock.is_stalled(since) { Severity::Warning } else { Severity::Notice },
        format!("An erasure that began {} ago is not finished.", clock.age(since)),
        "Upkeep finishes it.",
    );
    Some(finding.run("respool upkeep --once"))
}

fn unerased_standby(stream: &StreamVitals, clock: Clock) -> Option<Finding> {
    let unerased = stream.unerased_standby.as_ref().filter(|_| stream.role.leads())?;
    let (standby, age) = (&unerased.standby, clock.age(unerased.since));
    let finding = Finding::new(
        FindingKind::ErasureUnfinished,
        if clock.is_stalled(unerased.since) { Severity::Warning } else { Severity::Notice },
        format!("The standby {standby} still holds a key that was erased {age} ago."),
        "Run the mirror, which erases it there.",
    );
    Some(finding.run(r#"respool mirror --to "$STANDBY" --once"#))
}

fn held_back(stream: &StreamVitals) -> Option<Finding> {
    let hold = stream.hold.as_ref().filter(|_| stream.role == StreamRole::Primary)?;
    let finding = |holder: String, next_step| {
        let kept = counted(stream.held_back, "message");
        let cause = format!("{holder} keeps {kept} past the stream's retention.");
        Finding::new(FindingKind::RetentionHeldBack, Severity::Warning, cause, next_step)
    };
    if let Some(topic) = &hold.topic {
        let next_step = "Run the export. Only if that topic is no longer needed, end the link.";
        let command = format!("respool kafka status {}", ShellWord(&stream.stream));
        return Some(finding(format!("The export to topic {topic}"), next_step).run(command));
    }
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
