//! A checkup as metrics.

use std::collections::BTreeMap;

use jiff::Timestamp;
use respool::{Checkup, GroupVitals, Severity, StreamRole, StreamVitals};

use super::exposition::{Exposition, Labels};

/// A metric's name, its help, and how to read it off a `T`.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_STREAMS: [Metric<StreamVitals>; 6] = [
    ("respool_stream_messages_total", "Ids that the stream has given.", |s| s.head.get() - 1),
    ("respool_stream_primary", "1 if this copy takes producers.", |s| {
        (s.role == StreamRole::Primary).into()
    }),
    ("respool_stream_inbox_messages", "Committed messages that have no id yet.", |s| s.inbox),
    ("respool_stream_delayed_messages", "Messages that wait for their time.", |s| s.delayed),
    ("respool_stream_superseded_messages", "Messages that compaction has yet to drop.", |s| {
        s.superseded
    }),
    (
        "respool_stream_held_back_messages",
        "Messages past retention that a group or a mirror keeps.",
        |s| s.held_back,
    ),
];

const OF_GROUPS: [Metric<GroupVitals>; 11] = [
    ("respool_group_lag_messages", "Messages that the group has not reached.", |g| g.unread),
    ("respool_group_retrying_messages", "Messages that await another attempt.", |g| g.retrying),
    (
        "respool_group_waiting_messages",
        "Messages set aside behind an earlier one of their key.",
        |g| g.waiting,
    ),
    (
        "respool_group_awaited_version",
        "The payload version for which messages await newer code, or 0.",
        |g| g.awaits_version.unwrap_or(0).into(),
    ),
    ("respool_group_dead_letters", "Dead letters that nobody has resolved.", |g| g.dead),
    ("respool_group_held_messages", "Messages whose effects may or may not have happened.", |g| {
        g.held
    }),
    ("respool_group_halted_shares", "Shares that stand still at a dead letter.", |g| g.halted),
    ("respool_group_replay_messages", "Messages that a replay has yet to bring.", |g| g.to_replay),
    ("respool_group_lost_messages_total", "Messages that retention removed unread.", |g| g.lost),
    ("respool_group_members", "Live members.", |g| g.member_count),
    ("respool_group_paused", "1 if the group is paused.", |g| g.paused_since.is_some().into()),
];

pub(super) fn render(checkup: Option<&Checkup>) -> String {
    let mut out = Exposition::default();
    let up = [(Labels::new(), u8::from(checkup.is_some()))];
    out.family("respool_up", "1 if the database answers and its schema can be used.", up);
    if let Some(checkup) = checkup {
        streams(&mut out, checkup);
        groups(&mut out, checkup);
        mirrors(&mut out, checkup);
        kafka_links(&mut out, checkup);
        findings(&mut out, checkup);
        out.family(
            "respool_upkeep_age_seconds",
            "Time since a pass of upkeep last ended.",
            checkup.upkeep_at.map(|at| (Labels::new(), age(checkup, Some(at)))),
        );
    }
    out.0
}

fn age(checkup: &Checkup, time: Option<Timestamp>) -> f64 {
    time.map_or(0.0, |time| checkup.age_of(time).as_secs_f64())
}

fn streams(out: &mut Exposition, checkup: &Checkup) {
    let all = || checkup.streams.iter().map(|stream| (vec![("stream", &*stream.stream)], stream));
    for (name, help, read) in OF_STREAMS {
        out.family(name, help, all().map(|(labels, stream)| (labels, read(stream))));
    }
    out.family(
        "respool_stream_inbox_age_seconds",
        "The age of the oldest message that has no id yet.",
        all().map(|(labels, stream)| (labels, age(checkup, stream.inbox_since))),
    );
    out.family(
        "respool_stream_overdue_seconds",
        "How long a delayed message or a schedule has been due.",
        all().map(|(labels, stream)| (labels, age(checkup, stream.next_due))),
    );
}

/// On the primary alone, so that a group's copy on a standby is not counted or alerted on twice.
fn groups(out: &mut Exposition, checkup: &Checkup) {
    let all = || {
        checkup.streams.iter().filter(|stream| stream.role == StreamRole::Primary).flat_map(
            |stream| {
                let groups = stream.groups.iter();
                groups.map(|group| {
                    (vec![("stream", &*stream.stream), ("group", &*group.group)], group)
                })
            },
        )
    };
    for (name, help, read) in OF_GROUPS {
        out.family(name, help, all().map(|(labels, group)| (labels, read(group))));
    }
    out.family(
        "respool_group_lag_seconds",
        "The age of the oldest message that the group has not reached.",
        all().map(|(labels, group)| (labels, age(checkup, group.oldest_unread_time))),
    );
}

fn mirrors(out: &mut Exposition, checkup: &Checkup) {
    // Two standbys can have had one address, and a series must be unique: the one heard last counts.
    let mut ends = BTreeMap::new();
    for stream in &checkup.streams {
        let mut peers: Vec<_> = stream
            .mirrors
            .iter()
            .filter(|_| stream.role != StreamRole::Standby)
            .chain(&stream.mirrored_from)
            .collect();
        peers.sort_by_key(|peer| peer.last_seen);
        ends.extend(
            peers
                .into_iter()
                .map(|end| (vec![("stream", &*stream.stream), ("peer", &*end.database)], end)),
        );
    }
    out.family(
        "respool_mirror_lag_messages",
        "Messages that the standby is known to lack.",
        ends.iter().map(|(labels, end)| (labels.clone(), end.lag)),
    );
    let heard = ends.iter().filter(|(_, end)| end.last_seen.is_some());
    out.family(
        "respool_mirror_lag_seconds",
        "Time since the mirror last finished a copy.",
        heard.map(|(labels, end)| (labels.clone(), age(checkup, end.last_seen))),
    );
}

fn kafka_links(out: &mut Exposition, checkup: &Checkup) {
    let primaries = checkup.streams.iter().filter(|stream| stream.role == StreamRole::Primary);
    let links =
        primaries.flat_map(|stream| stream.kafka.iter().map(move |link| (&*stream.stream, link)));
    out.family(
        "respool_kafka_lag_messages",
        "Messages that an import from Kafka or an export to it has yet to copy.",
        links.map(|(stream, link)| (vec![("stream", stream), ("topic", &*link.topic)], link.lag)),
    );
}

fn findings(out: &mut Exposition, checkup: &Checkup) {
    let mut counts = BTreeMap::<Labels<'_>, u64>::new();
    for finding in &checkup.findings {
        let severity = match finding.severity {
            Severity::Notice => "notice",
            Severity::Warning => "warning",
            _ => "critical",
        };
        let mut labels = vec![("kind", finding.kind.as_str()), ("severity", severity)];
        labels.extend(finding.stream.as_deref().map(|stream| ("stream", stream)));
        labels.extend(finding.group.as_deref().map(|group| ("group", group)));
        *counts.entry(labels).or_default() += 1;
    }
    out.family("respool_findings", "What `respool doctor` finds.", counts);
}
