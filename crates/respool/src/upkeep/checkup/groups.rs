//! The rules for one group. They hold on the primary alone, since a copy's groups do no work.

use super::{Clock, Finding, FindingKind, GroupVitals, Severity, StreamVitals, counted};
use crate::base::text::ShellWord;
use crate::group::status::Failing;
use crate::links::standby::copies::StreamRole;

/// One or two failures are what retries are for.
const STUCK_AFTER_ATTEMPTS: u32 = 3;

pub(super) fn findings(stream: &StreamVitals, group: &GroupVitals, clock: Clock) -> Vec<Finding> {
    if stream.role != StreamRole::Primary {
        return Vec::new();
    }
    let names = format!("{} {}", ShellWord(&stream.stream), ShellWord(&group.group));
    let found = [
        standing(group, &names, clock),
        stuck_retry(group, &names, clock),
        newer_code(group, &names),
        dead_letters(group, &names),
        held(group, &names),
        lost_batches(group, &names, clock),
        gap(stream, group, clock),
    ];
    found.into_iter().flatten().map(|finding| finding.of_group(&group.group)).collect()
}

/// Why the group is not working, if it is not. Only the first cause counts: the rest follow from it.
fn standing(group: &GroupVitals, names: &str, clock: Clock) -> Option<Finding> {
    let backlog = group.unread + group.retrying + group.waiting + group.to_replay;
    let work = counted(backlog, "message");
    let finding = if let Some(since) = group.paused_since {
        Finding::new(
            FindingKind::Paused,
            clock.reminder(since),
            format!("It has been paused for {}, with {work} to handle.", clock.age(since)),
            "Resume it once the reason has passed.",
        )
        .run(format!("respool group resume {names}"))
    } else if group.awaits_failover || backlog == 0 {
        return None;
    } else if let Some(other) = &group.awaits_queue {
        let is_late = group.oldest_unread_time.is_some_and(|since| clock.is_stalled(since));
        Finding::new(
            FindingKind::QueueAwaited,
            if is_late { Severity::Critical } else { Severity::Notice },
            format!("It has {work} to handle, and waits for the older jobs in {other}."),
            "Let members of that queue finish them. If keys need no order, set this group's \
             ordering to none.",
        )
        .run(format!("respool stream show {}", ShellWord(other)))
    } else if group.member_count == 0 && !group.is_external {
        Finding::new(
            FindingKind::NoMembers,
            Severity::Warning,
            format!("It has {work} to handle, and no member."),
            "Start its service, or a member with the command in $HANDLER. If nobody needs the \
             group, see `respool group delete`.",
        )
        // With no handler, a member would use the messages up.
        .run(format!(r#"respool consume {names} --exec "${{HANDLER:?}}""#))
    } else if group.backing_off_count > 0 {
        Finding::new(
            FindingKind::BackingOff,
            Severity::Critical,
            format!("Its handlers keep failing, so it only probes, with {work} to handle."),
            "Mend what the handlers depend on, and it goes on by itself. This names its members.",
        )
        .run(format!("respool group show {names}"))
    } else if group.halted > 0 || group.awaits_version.is_some() {
        return None;
    } else {
        let finding = stalled(group, &work, clock).or_else(|| falling_behind(group, clock))?;
        finding.run(format!("respool group show {names}"))
    };
    Some(finding)
}

fn stalled(group: &GroupVitals, work: &str, clock: Clock) -> Option<Finding> {
    let stands = group.standstill.as_ref().filter(|stands| clock.is_stalled(stands.since))?;
    let (share, age) = (stands.share, clock.age(stands.since));
    let what = stands.id.map_or(format!("Share {share}"), |id| format!("Message {id}"));
    Some(Finding::new(
        FindingKind::Stalled,
        Severity::Critical,
        format!("{what} has not moved for {age}, and the group has {work} to handle."),
        if group.is_external {
            "Restart the reader that keeps its positions. This shows where each share stands."
        } else {
            "A handler hangs or keeps failing. Restart the member that has it, which this names."
        },
    ))
}

fn falling_behind(group: &GroupVitals, clock: Clock) -> Option<Finding> {
    let oldest = group.oldest_unread_time.filter(|&time| clock.is_stalled(time))?;
    let (age, unread) = (clock.age(oldest), counted(group.unread, "unread message"));
    group.is_losing_ground.then(|| {
        Finding::new(
            FindingKind::FallingBehind,
            Severity::Warning,
            format!("It is {age} behind with {unread}, and is not catching up."),
            "Add members or concurrency, speed the handler up, or raise its rate limit. This shows \
             its rate and its members.",
        )
    })
}

fn stuck_retry(group: &GroupVitals, names: &str, clock: Clock) -> Option<Finding> {
    let Failing { id, attempts, since, .. } = *group.failing.as_ref()?;
    if attempts < STUCK_AFTER_ATTEMPTS && !clock.is_stalled(since) {
        return None;
    }
    let (times, age) = (counted(attempts.into(), "time"), clock.age(since));
    let others = counted(group.retrying - 1 + group.waiting, "other");
    let finding = Finding::new(
        FindingKind::StuckRetry,
        Severity::Warning,
        format!("Message {id} has failed {times} in {age}, with {others} retrying or waiting."),
        format!(
            "This shows its error. Mend the cause, or pass over it with `respool skip {names} --id {id}`."
        ),
    );
    Some(finding.run(format!("respool group show {names}")))
}

fn newer_code(group: &GroupVitals, names: &str) -> Option<Finding> {
    let version = group.awaits_version?;
    let finding = Finding::new(
        FindingKind::NewerCodeAwaited,
        Severity::Warning,
        format!("Messages with payload version {version} wait for a member that knows it."),
        "Deploy code that does, and they go on by themselves. This shows what each member knows.",
    );
    Some(finding.run(format!("respool group show {names}")))
}

fn dead_letters(group: &GroupVitals, names: &str) -> Option<Finding> {
    let letters = counted(group.dead, "dead letter");
    let (severity, cause) = match (group.dead, group.halted) {
        (0, _) => return None,
        (_, 0) => (Severity::Warning, format!("It has {letters}.")),
        (_, halted) => (
            Severity::Critical,
            format!("It has {letters}, and stands still on {}.", counted(halted, "share")),
        ),
    };
    let next_step = format!("See why with `respool dead list {names}`, mend that, and redrive.");
    let finding = Finding::new(FindingKind::DeadLetters, severity, cause, next_step);
    Some(finding.run(format!("respool dead redrive {names}")))
}

fn held(group: &GroupVitals, names: &str) -> Option<Finding> {
    let finding = Finding::new(
        FindingKind::HeldMessages,
        Severity::Warning,
        format!("It holds {} that may not have had their effects.", counted(group.held, "message")),
        "After a failover, recover with the old primary first. Ask the provider about the rest, \
         then release or dismiss them.",
    );
    (group.held > 0).then(|| finding.run(format!("respool effects list {names}")))
}

fn lost_batches(group: &GroupVitals, names: &str, clock: Clock) -> Option<Finding> {
    let latest = group.batch_lost_at.filter(|&at| !clock.is_forgotten(at))?;
    let (count, age) = (group.lost_batches, clock.age(latest));
    let finding = Finding::new(
        FindingKind::LostBatches,
        Severity::Warning,
        format!("Its members in SQL have lost {count} of their batches, the latest {age} ago."),
        "Each outlasted its lease, and its messages ran again. Unless those members crashed, have \
         them call respool.renew_batch as they work, or take smaller batches. This shows the lease.",
    );
    Some(finding.run(format!("respool group show {names}")))
}

fn gap(stream: &StreamVitals, group: &GroupVitals, clock: Clock) -> Option<Finding> {
    group
        .gap_at
        .filter(|&at| stream.config.allow_drop_past_committed && !clock.is_forgotten(at))?;
    let finding = Finding::new(
        FindingKind::Gap,
        Severity::Warning,
        format!("Retention has removed {} that it had not read.", counted(group.lost, "message")),
        "Those are gone, and its history says which. To lose no more, make retention wait.",
    );
    let stream = ShellWord(&stream.stream);
    Some(finding.run(format!("respool stream set {stream} --allow-drop-past-committed=false")))
}
