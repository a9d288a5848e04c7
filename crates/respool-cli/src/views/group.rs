//! Groups as text.

use jiff::{SignedDuration, Timestamp};
use respool::{
    DeadLetter, Failing, GroupConfig, GroupStatus, MemberStatus, ShareStatus, StreamRole,
};

use crate::output::{Fields, duration, label, or_dash, table};

/// The state of a group with which all is as usual.
pub(crate) const RUNNING: &str = "running";
/// These two need be no trouble.
pub(crate) const BEHIND: &str = "behind";
pub(crate) const REPLAYING: &str = "replaying";
/// As long as the doctor waits by default.
const STALLED_AFTER: SignedDuration = SignedDuration::from_mins(5);
const FAILING_AFTER_ATTEMPTS: u32 = 3;

pub(crate) fn list(groups: &[GroupStatus]) -> String {
    let row = |status: &GroupStatus| {
        [
            status.stream.clone(),
            status.group.clone(),
            state(status).to_owned(),
            status.members.len().to_string(),
            status.unread.to_string(),
            (status.retrying + status.waiting).to_string(),
            status.dead.to_string(),
            status.held.to_string(),
        ]
    };
    table(
        ["STREAM", "GROUP", "STATE", "MEMBERS", "UNREAD", "RETRYING", "DEAD", "HELD"],
        groups.iter().map(row),
    )
}

pub(crate) fn summary(status: &GroupStatus) -> Fields {
    let oldest = status.oldest_unread_time.map(|time| format!(", the oldest from {time}"));
    let halts = status.shares.iter().filter_map(|share| {
        let id = share.halted_at?;
        Some(format!(
            "share {} at dead letter {id}, until that is redriven or discarded",
            share.share
        ))
    });
    let gap =
        (status.lost > 0).then(|| format!("{} expired unread; see `respool history`", status.lost));
    Fields::default()
        .with("group", format_args!("{} of stream {}", status.group, status.stream))
        .with("state", state(status))
        .with_each("pausing for", holding_on(status))
        .with_each("stands still", standstill(status))
        .with_each("reads", &status.lives_in)
        .with("unread", format_args!("{}{}", status.unread, oldest.unwrap_or_default()))
        .with(
            "retrying",
            format_args!("{}, with {} waiting behind them", status.retrying, status.waiting),
        )
        .with_each("failing", status.failing.as_ref().map(failing))
        .with_each(
            "to replay",
            status
                .replay
                .as_ref()
                .map(|it| format!("{} of {}, by move {}", it.left, it.total, it.move_id)),
        )
        .with_each(
            "waits for",
            status.awaits_version.map(|n| format!("code that knows payload version {n}")),
        )
        .with("dead", status.dead)
        .with("held", status.held)
        .with_each("lost batches", Some(status.lost_batches).filter(|&count| count > 0))
        .with_each("halted", halts)
        .with_each("gap", gap)
        .with_each("member", status.members.iter().map(member))
}

/// The members of a paused group that have yet to let go.
pub(crate) fn holding_on(status: &GroupStatus) -> impl Iterator<Item = &str> {
    let members = status.members.iter().filter(|member| status.paused && member.holds_on());
    members.map(|member| member.name.as_str())
}

fn is_long_ago(time: Timestamp, status: &GroupStatus) -> bool {
    status.time.duration_since(time) >= STALLED_AFTER
}

fn standstill(status: &GroupStatus) -> Option<String> {
    let stands = status.standstill.as_ref().filter(|stands| is_long_ago(stands.since, status))?;
    let what = stands.id.map_or(format!("share {}", stands.share), |id| format!("message {id}"));
    (!status.members.is_empty()).then(|| format!("{what}, since {:.0}", stands.since))
}

fn failing(Failing { id, attempts, error, .. }: &Failing) -> String {
    format!("message {id}, at attempt {attempts}: {error}")
}

/// `fields`, and then the group's settings.
pub(crate) fn settings(fields: Fields, config: &GroupConfig) -> Fields {
    let (first, longest) = (duration(config.backoff), duration(config.max_backoff));
    fields
        .with_each("subject", &config.subjects)
        .with_each("rate limit", config.rate_limit.map(|rate| format!("{rate}/s")))
        .with("ordering", label(config.ordering))
        .with("effects", label(config.effects))
        .with_each("provider window", config.provider_window.map(duration))
        .with(
            "attempts",
            format_args!("{}, with backoff from {first} to {longest}", config.max_attempts),
        )
        .with("lease", duration(config.lease))
        .with_each("positions in", config.external.as_ref().map(|external| &external.table))
}

pub(crate) fn show(status: &GroupStatus) -> String {
    let rate = status.rate.map(|rate| format!("{rate:.0}/s"));
    let fields = settings(summary(status).with_each("recent rate", rate), &status.config);
    let row = |share: &ShareStatus| {
        [
            share.share.to_string(),
            share.position.to_string(),
            share.unread.to_string(),
            share.retrying.to_string(),
            share.waiting.to_string(),
            share.dead.to_string(),
            or_dash(share.member.as_ref()),
        ]
    };
    let header = ["SHARE", "POSITION", "UNREAD", "RETRYING", "WAITING", "DEAD", "MEMBER"];
    format!("{fields}\n\n{}", table(header, status.shares.iter().map(row)))
}

fn member(member: &MemberStatus) -> String {
    let version = member.version.as_deref().unwrap_or("not given");
    let jobs = match member.jobs {
        0 => String::new(),
        count => format!(", {count} in hand"),
    };
    let knows =
        member.payload_version.map(|n| format!(", knows payload version {n}")).unwrap_or_default();
    format!("{}, since {:.0}, version {version}{knows}{jobs}", member.name, member.started_at)
}

pub(crate) fn state(status: &GroupStatus) -> &'static str {
    match status {
        _ if status.role != StreamRole::Primary => "not the primary",
        _ if status.is_in_kafka() => "in Kafka",
        _ if status.lives_in.is_some() => "on the other stream",
        _ if status.awaits_failover => "awaits failover",
        _ if status.stopped => "being moved",
        _ if holding_on(status).next().is_some() => "pausing",
        _ if status.paused => "paused",
        _ if status.awaits_queue.is_some() => "awaits the other queue",
        _ if status.shares.iter().any(|share| share.halted_at.is_some()) => "halted",
        _ if status.members.iter().any(|member| member.backing_off) => "backing off",
        _ if status.awaits_version.is_some() => "awaits newer code",
        _ if status.config.external.is_some() => "external",
        _ if status.members.is_empty() => "no members",
        _ if standstill(status).is_some() => "stalled",
        _ if status.failing.as_ref().is_some_and(|it| it.attempts >= FAILING_AFTER_ATTEMPTS) => {
            "failing"
        }
        _ if status.oldest_unread_time.is_some_and(|time| is_long_ago(time, status)) => BEHIND,
        _ if status.replay.is_some() => REPLAYING,
        _ => RUNNING,
    }
}

pub(crate) fn last_error(letter: &DeadLetter) -> &str {
    letter.attempts.last().map_or("", |attempt| &attempt.error)
}
