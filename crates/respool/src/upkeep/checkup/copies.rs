//! The rules for a stream that has copies: whether a failover would work, and whether the last one
//! is over.

use std::time::Duration;

use super::vitals::Loss;
use super::{Clock, Finding, FindingKind, GroupVitals, Severity, StreamVitals, counted, roughly};
use crate::base::text::ShellWord;
use crate::group::settings::Effects;
use crate::links::standby::copies::StreamRole;
use crate::links::standby::policy::Restart;
use crate::log::settings::StreamKind;

const FROM_PRIMARY: &str = r#"--url "$RESPOOL_URL" --to "$STANDBY""#;
const TO_STANDBY: &str = r#"--url "$PRIMARY" --to "$RESPOOL_URL""#;

pub(super) fn findings(stream: &StreamVitals, clock: Clock) -> impl Iterator<Item = Finding> {
    let single = [too_short(stream), undecided(stream).or(unfinished(stream)), stranded(stream)];
    let losses = stream.losses.iter().filter(|_| stream.role == StreamRole::Primary);
    let losses = losses.map(move |loss| unreconciled(stream, loss, clock));
    single
        .into_iter()
        .flatten()
        .chain(losses)
        .chain(stale_mirrors(stream, clock))
        .chain(no_policy(stream))
}

fn stale_mirrors(stream: &StreamVitals, clock: Clock) -> impl Iterator<Item = Finding> {
    let fed = stream.mirrors.iter().filter(|_| stream.role == StreamRole::Primary);
    let ends = (fed.map(|end| (end, "to", FROM_PRIMARY)))
        .chain(stream.mirrored_from.iter().map(|end| (end, "from", TO_STANDBY)));
    ends.filter_map(move |(end, way, urls)| {
        let state = match end.last_seen {
            Some(seen) if !clock.is_stalled(seen) => return None,
            Some(seen) => format!("has not reported for {}", clock.age(seen)),
            None => "has not finished its first copy".to_owned(),
        };
        let finding = Finding::new(
            FindingKind::MirrorStale,
            Severity::Warning,
            format!("The mirror {way} {} {state}.", end.database),
            "Start it, and keep it running: a failover strands whatever it has not copied.",
        );
        Some(finding.run(format!("respool mirror {} {urls}", ShellWord(&stream.stream))))
    })
}

fn no_policy(stream: &StreamVitals) -> Vec<Finding> {
    let is_mirrored = stream.role == StreamRole::Standby || !stream.mirrors.is_empty();
    if !is_mirrored || stream.config.kind == StreamKind::Queue {
        return Vec::new();
    }
    let finding = |cause, choice: &str| {
        let name = ShellWord(&stream.stream);
        let next_step = "Decide between repeats and a gap now, or a failover will be refused.";
        Finding::new(FindingKind::NoPolicy, Severity::Warning, cause, next_step)
            .run(format!(r#"respool policy set {name} {choice} --owner "$(id -un)""#))
    };
    let (one_way, inheriting): (Vec<_>, Vec<_>) = (stream.groups.iter())
        .filter(|group| group.policy.is_none() && !group.is_external)
        .partition(|group| group.effects == Effects::OneWay);
    let of_stream = (stream.policy.is_none()
        && (stream.groups.is_empty() || !inheriting.is_empty()))
    .then(|| finding("It is mirrored, and has no restart policy.", "--restart early"));
    let of_group = |GroupVitals { group, .. }: &GroupVitals| {
        let choice = format!("--group {} --restart suppress-effects", ShellWord(group));
        finding("It is mirrored, has one-way effects, and has no policy of its own.", &choice)
            .of_group(group)
    };
    of_stream.into_iter().chain(one_way.into_iter().map(of_group)).collect()
}

fn too_short(stream: &StreamVitals) -> Option<Finding> {
    if stream.role != StreamRole::Standby {
        return None;
    }
    let set = format!("respool stream set {}", ShellWord(&stream.stream));
    if let Some(GroupVitals { group, .. }) = stream.groups.iter().find(|group| group.is_overtaken) {
        let finding = Finding::new(
            FindingKind::StandbyTooShort,
            Severity::Critical,
            "This standby has dropped messages that the group has not read.",
            "Keep more here. A failover leaves a gap until the group has passed what is gone.",
        );
        let command = format!("{set} --retention forever --retention-size none");
        return Some(finding.run(command).of_group(group));
    }

    let policies = stream.groups.iter().flat_map(|group| &group.policy).chain(&stream.policy);
    let early = policies.filter(|policy| policy.restart != Restart::Newest);
    let margin = early.map(|policy| policy.margin).max()?;
    let retention = stream.config.retention.filter(|&retention| retention < margin)?;
    // Twice, since the margin begins at the last copy, and a group lags.
    let enough = roughly((margin * 2).max(Duration::from_secs(2)));
    let (retention, margin) = (roughly(retention), roughly(margin));
    let finding = Finding::new(
        FindingKind::StandbyTooShort,
        Severity::Warning,
        format!("This standby keeps messages for {retention}, and a policy's margin is {margin}."),
        "Keep more here, or groups will restart later than their policy says.",
    );
    Some(finding.run(format!("{set} --retention {enough}")))
}

fn undecided(stream: &StreamVitals) -> Option<Finding> {
    let how = stream.undecided_fork.as_ref()?;
    let waiting = stream.groups.iter().filter(|one| one.awaits_failover && one.policy.is_none());
    let waiting: Vec<_> = waiting.map(|one| one.group.as_str()).collect();
    let cause = format!("Its database has been {how}, and may have lost commits.");
    let (severity, cause) = match (&waiting[..], &stream.mirrors[..]) {
        ([], []) => (Severity::Warning, cause),
        ([], _) => (Severity::Critical, cause + " Its mirror stands still."),
        _ => {
            let names = waiting.join(", ");
            (
                Severity::Critical,
                format!("{cause} These one-way groups have no policy, and wait: {names}."),
            )
        }
    };
    let next_step = "Place the groups by their policies. If nothing was lost, add --lossless.";
    let finding = Finding::new(FindingKind::ForkUndecided, severity, cause, next_step);
    Some(finding.run(format!("respool failover {} --{how}", ShellWord(&stream.stream))))
}

fn unfinished(stream: &StreamVitals) -> Option<Finding> {
    let failover = format!("respool failover {}", ShellWord(&stream.stream));
    let finding = |cause: String, next_step| {
        Finding::new(FindingKind::FailoverUnfinished, Severity::Critical, cause, next_step)
    };
    let waiting = stream.groups.iter().filter(|group| group.awaits_failover).count() as u64;
    match stream.role {
        StreamRole::Sealed => Some(
            finding(
                "A planned failover has sealed it, so it refuses producers.".to_owned(),
                "Unless that is still running, finish it, or add --abort to call it off.",
            )
            .run(format!(r#"{failover} --url "$STANDBY" --primary "$RESPOOL_URL""#)),
        ),
        StreamRole::Primary if waiting > 0 => Some(
            finding(
                format!("A failover has yet to place {}.", counted(waiting, "group")),
                "Unless it is still running, run it, so that their members get shares.",
            )
            .run(if stream.is_promoted_replica {
                failover + " --promoted"
            } else {
                failover
            }),
        ),
        _ => None,
    }
}

fn unreconciled(stream: &StreamVitals, loss: &Loss, clock: Clock) -> Finding {
    let age = clock.age(loss.at);
    let cause = match loss.unrecovered {
        Some(left @ 1..) => {
            format!("The failover of {age} ago has stranded {}.", counted(left, "message"))
        }
        _ => format!("It failed over {age} ago, and has not been recovered from the old primary."),
    };
    let next_step = "As soon as the old primary answers, fence it and recover what only it holds. \
                     If it is gone for good, say so with `respool reconcile --accept-loss`.";
    let finding =
        Finding::new(FindingKind::FailoverUnreconciled, Severity::Warning, cause, next_step);
    let name = ShellWord(&stream.stream);
    finding.run(format!(r#"respool reconcile {name} --primary "$PRIMARY" --recover"#))
}

fn stranded(stream: &StreamVitals) -> Option<Finding> {
    // On a primary, the failover that has not been recovered says it.
    if stream.only_here == 0 || stream.role == StreamRole::Primary && !stream.losses.is_empty() {
        return None;
    }
    let finding = Finding::new(
        FindingKind::StrandedMessages,
        Severity::Warning,
        format!("A failover has left {} in this copy alone.", counted(stream.only_here, "message")),
        "Recover them into the database that is the primary now, which $PRIMARY stands for.",
    );
    let name = ShellWord(&stream.stream);
    Some(finding.run(format!(
        r#"respool reconcile {name} --url "$PRIMARY" --primary "$RESPOOL_URL" --recover"#
    )))
}
