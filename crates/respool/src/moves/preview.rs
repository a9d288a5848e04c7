//! What a plan shows before anything changes.

use std::fmt;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::impact::{DeliveryImpact, Impact, MoveKind};
use crate::base::millis;
use crate::base::text::Printable;
use crate::group::status::MemberStatus;

/// A move as it would be if it were applied now. Under traffic its counts are final only after
/// the stop.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Preview {
    /// The host and the database.
    pub database: String,
    /// The stream's name, or for one of Kafka's own groups the topic's.
    pub stream: String,
    /// The group's name.
    pub group: String,
    /// What kind of move it is.
    pub kind: MoveKind,
    /// Where it goes, in words.
    pub target: String,
    /// When the positions were captured, by the database's clock.
    pub time: Timestamp,
    /// Whether it would change any position, delivery row or effect.
    pub changes_anything: bool,
    /// Its counts.
    #[serde(flatten)]
    pub impact: Impact,
    /// About how long the repeats take at the group's recent rate.
    #[serde(rename = "replay_ms", with = "millis::optional")]
    pub replay_time: Option<Duration>,
    /// The live members, to show whether a fix is deployed.
    pub members: Vec<MemberStatus>,
    /// If the move concerns Kafka: the group's live members there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kafka_members: Option<Vec<String>>,
    /// What else the operator should know.
    pub notes: Vec<String>,
}

impl Preview {
    /// What it does to `subject`, in a few words.
    pub fn action(&self, subject: &str) -> String {
        let Self { kind, target, .. } = self;
        match (&self.impact.selection, kind) {
            (None, _) => format!("{kind} {subject} to {target}"),
            (Some(_), MoveKind::Undo) => format!("call off {target} for {subject}"),
            (Some(_), _) => format!("{kind} {target} for {subject}"),
        }
    }
}

impl fmt::Display for Preview {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let log = if is_in_offsets(&self.impact) { "Kafka topic" } else { "stream" };
        let subject = format!("group \"{}\" of {log} \"{}\"", self.group, self.stream);
        writeln!(f, "Plan: {}", Printable(&self.action(&subject)))?;
        writeln!(f, "  database    {}", Printable(&self.database))?;
        writeln!(f, "  captured    {}", self.time)?;
        write!(f, "{}", self.impact)?;
        if let Some(time) = self.replay_time {
            let seconds = SignedDuration::from_secs(time.as_secs_f64().ceil() as i64);
            write!(f, "\n  takes       about {seconds:#} at the group's recent rate")?;
        }
        let in_kafka = self.kafka_members.as_deref().unwrap_or_default();
        if self.members.is_empty() && in_kafka.is_empty() {
            write!(f, "\n  members     none")?;
        }
        for member in in_kafka {
            write!(f, "\n  member      {}, in Kafka", Printable(member))?;
        }
        for member in &self.members {
            let version = Printable(member.version.as_deref().unwrap_or("not given"));
            let (name, since) = (Printable(&member.name), member.started_at);
            write!(f, "\n  member      {name}, since {since:.0}, version {version}")?;
        }

        if self.impact.selection.is_none() {
            write_shares(f, &self.impact)?;
        }
        write_notes(f, &self.notes)
    }
}

fn is_in_offsets(impact: &Impact) -> bool {
    impact.kafka.as_ref().is_some_and(|kafka| kafka.offsets.is_none())
}

fn write_shares(f: &mut fmt::Formatter<'_>, impact: &Impact) -> fmt::Result {
    let part = if is_in_offsets(impact) { "partition" } else { "share" };
    write!(f, "\n\n  {part:<13}from          to      unread      repeat        skip   recovered")?;
    for share in &impact.shares {
        write!(f, "\n  {:>5}{:>12}{:>12}", share.share, share.from, share.to)?;
        for count in [share.unread, share.repeat, share.skip, share.recovered] {
            write!(f, "{count:>12}")?;
        }
    }
    Ok(())
}

pub(crate) fn write_notes(f: &mut fmt::Formatter<'_>, notes: &[String]) -> fmt::Result {
    if !notes.is_empty() {
        writeln!(f)?;
    }
    notes.iter().try_for_each(|note| write!(f, "\nNote: {}", Printable(note)))
}

impl fmt::Display for Impact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let (Some(before), Some(after)) = (&self.subjects_before, &self.subjects_after) {
            let [before, after] = [before, after].map(|patterns| match patterns.join(" ") {
                none if none.is_empty() => "all messages".to_owned(),
                patterns => patterns,
            });
            writeln!(f, "  subjects    from {} to {}", Printable(&before), Printable(&after))?;
        }
        let how = if self.rebuild { "as first deliveries" } else { "again" };
        let is_bound = self.kafka.as_ref().is_some_and(|kafka| kafka.is_bound);
        let count = |count| {
            if is_bound && count > 0 { format!("at most {count}") } else { format!("{count}") }
        };
        writeln!(f, "  repeat      {} handled before will arrive {how}", count(self.repeat))?;
        write!(f, "  skip        {} never handled will not arrive", count(self.skip))?;
        if let Some(uncertain) = self.uncertain.filter(|uncertain| uncertain.max > 0) {
            write!(f, "\n  uncertain   {} to {}", uncertain.min, uncertain.max)?;
        }
        if self.recovered > 0 {
            let which =
                if self.subjects_after.is_some() { "that now match" } else { "once skipped" };
            write!(f, "\n  recovered   {} {which} will arrive", self.recovered)?;
        }
        if self.unseen > 0 {
            write!(f, "\n  unseen      {} earlier ones now match, and take a rewind", self.unseen)?;
        }
        if self.gone > 0 {
            write!(f, "\n  gone        {} in the span were compacted or erased", self.gone)?;
        }
        if self.cancelled > 0 {
            write!(
                f,
                "\n  cancelled   {} repeats that were on their way will not arrive",
                self.cancelled
            )?;
        }
        if self.discarded > 0 {
            write!(f, "\n  discarded   {} dead letters are given up", self.discarded)?;
        }
        if self.dismissed > 0 {
            write!(f, "\n  dismissed   {} held messages count as done", self.dismissed)?;
        }
        if self.effects_off > 0 {
            write!(f, "\n  effects     off for {}", self.effects_off)?;
        }
        if self.effects_on > 0 {
            write!(f, "\n  effects     will run for {} that it brings back", self.effects_on)?;
        }
        if self.effects_repeated > 0 {
            write!(f, "\n  effects     will run again for {}", self.effects_repeated)?;
        }
        if let (Some(first), Some(last)) = (self.first_id, self.last_id) {
            write!(f, "\n  ids         {first} to {last}")?;
        }
        if let (Some(first), Some(last)) = (self.first_time, self.last_time) {
            write!(f, "\n  times       {first} to {last}")?;
        }
        if let Some(offsets) = self.kafka.as_ref().and_then(|kafka| kafka.offsets.as_ref()) {
            write!(f, "\n  offsets    ")?;
            (0..)
                .zip(offsets)
                .try_for_each(|(partition, offset): (u32, _)| write!(f, " {partition}:{offset}"))?;
        }
        if self.deliveries != DeliveryImpact::default() {
            write!(f, "\n  deliveries  {}", self.deliveries)?;
        }
        Ok(())
    }
}

impl fmt::Display for DeliveryImpact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fates = [
            (self.reset, "reset, to run afresh"),
            (self.kept, "in the span, left as they are"),
            (self.skipped, "closed as skipped"),
            (self.reopened, "reopened"),
        ];
        let fates = fates.iter().filter(|&&(count, _)| count > 0);
        let fates: Vec<_> = fates.map(|(count, fate)| format!("{count} {fate}")).collect();
        f.write_str(&fates.join("; "))
    }
}
