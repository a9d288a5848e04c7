//! Where a group or a reader is placed, and how that is written.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::MessageId;
use crate::base::passwords::without_passwords;
use crate::base::text::storable;

/// Names the next message to deliver.
///
/// ```
/// use respool::{MessageId, Position};
///
/// assert_eq!("id:101".parse::<Position>()?, Position::Id(MessageId::new(101)));
/// assert_eq!(
///     "2026-03-03 09:14 Europe/Paris".parse::<Position>()?,
///     "2026-03-03T08:14:00Z".parse()?,
/// );
/// # Ok::<(), respool::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Position {
    /// `earliest`: the oldest retained message.
    Earliest,
    /// `head`: just past the newest message.
    Head,
    /// `id:101`: that message.
    Id(MessageId),
    /// A time with its zone: the first message at or after it.
    AtTime(Timestamp),
    /// `10m ago`: the same for a time that is counted back on the database's clock, when the
    /// position is used.
    Ago(Duration),
    /// `as-of:TIME`: on each share, the lowest id that the group has handled since then.
    AsOf(Timestamp),
    /// `as-of:10m ago`: the same for a time that is counted back on the database's clock.
    AsOfAgo(Duration),
    /// `back:500`: that many of the group's messages before where it stands. Without a group,
    /// that many before the head.
    Back(u64),
    /// `forward:500`: that many of the group's messages after where it stands.
    Forward(u64),
}

impl Position {
    /// The same position, with a relative time fixed to an instant. `now` should be the database's
    /// time, such as [`GroupStatus::time`](crate::GroupStatus::time): its clock has timed the
    /// messages, and this machine's may differ.
    #[must_use]
    pub fn fixed(self, now: Timestamp) -> Self {
        let before = |length| now.checked_sub(length).unwrap_or(Timestamp::MIN);
        match self {
            Self::Ago(length) => Self::AtTime(before(length)),
            Self::AsOfAgo(length) => Self::AsOf(before(length)),
            other => other,
        }
    }
}

const SPELLINGS: &str = "Write earliest, head, id:101, back:500, forward:500, \"10m ago\", \
    a time with its zone such as 2026-03-03T09:14:00Z, or as-of:TIME.";

impl FromStr for Position {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        // PostgreSQL's bigint is the limit.
        let number = |digits: &str| match digits.trim().parse::<i64>().map(u64::try_from) {
            Ok(Ok(number)) => Ok(number),
            _ => Err(invalid(text, "does not end in a whole number", SPELLINGS)),
        };
        match text.split_once(':').unwrap_or((text, "")) {
            ("earliest", "") => Ok(Self::Earliest),
            ("head", "") => Ok(Self::Head),
            ("id", id) => match number(id)? {
                0 => Err(invalid(text, "is not a message: ids begin at 1", "Write earliest.")),
                id => Ok(Self::Id(MessageId::new(id))),
            },
            ("back", count) => number(count).map(Self::Back),
            ("forward", count) => number(count).map(Self::Forward),
            ("as-of", time) if is_relative(time) => parse_ago(time.trim()).map(Self::AsOfAgo),
            ("as-of", time) => parse_time(time.trim()).map(Self::AsOf),
            _ if is_relative(text) => parse_ago(text).map(Self::Ago),
            _ => match number(text) {
                Ok(n) => Err(invalid(
                    text,
                    "could be an id, a count or a time",
                    format!("Write id:{n}, back:{n} or forward:{n}, or a time with its zone."),
                )),
                Err(_) => parse_time(text).map(Self::AtTime),
            },
        }
    }
}

/// The name of a zone can end in these letters too, as America/Chicago does.
fn is_relative(text: &str) -> bool {
    text.ends_with("ago") && !text.contains('/')
}

fn parse_ago(text: &str) -> Result<Duration> {
    let length = |span: Span| {
        let length = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Timestamp::UNIX_EPOCH.checked_sub(length).ok()?;
        Duration::try_from(length).ok()
    };
    let span = text.strip_suffix("ago").and_then(|span| span.trim().parse().ok());
    let next_step = "Use weeks, days, hours, minutes or seconds, as in \"1h 30m ago\".";
    span.and_then(length).ok_or_else(|| invalid(text, "is not a length of time", next_step))
}

fn parse_time(text: &str) -> Result<Timestamp> {
    if let Ok(time) = text.parse() {
        return Ok(time);
    }
    let bracketed = text.strip_suffix(']').and_then(|text| text.rsplit_once('['));
    if let Some((local, zone)) = bracketed.or_else(|| text.rsplit_once(' '))
        && let Ok(clock) = local.parse::<DateTime>()
    {
        // Reading a clock drops whatever offset or zone came with it.
        if local.contains('[') || local.parse::<Timestamp>().is_ok() {
            return Err(invalid(text, "has two time zones", "Keep one offset or one zone."));
        }
        if let Ok(zone) = TimeZone::get(zone) {
            return zone.to_ambiguous_timestamp(clock).unambiguous().map_err(|_| {
                let next_step = "Give the offset in place of the zone, as in 02:30+01:00.";
                invalid(text, "occurs twice or never, as the clocks change", next_step)
            });
        }
        if let Ok(time) = format!("{local}{zone}").parse() {
            return Ok(time);
        }
    }
    Err(match text.parse::<DateTime>() {
        Ok(clock) => invalid(
            text,
            "has no time zone",
            format!("Write {clock}Z, {clock}+01:00 or \"{clock} Europe/Paris\"."),
        ),
        Err(_) => invalid(text, "is not a position", SPELLINGS),
    })
}

fn invalid(text: &str, fault: &str, next_step: impl Into<String>) -> Error {
    let cause = format!("\"{}\" {fault}", storable(&without_passwords(text), 80));
    Error::new(Code::InvalidPosition, cause, next_step.into())
}

impl Serialize for Position {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let signed = |length| SignedDuration::try_from(length).unwrap_or(SignedDuration::MAX);
        match *self {
            Self::Earliest => f.write_str("earliest"),
            Self::Head => f.write_str("head"),
            Self::Id(id) => write!(f, "id:{id}"),
            Self::AtTime(time) => write!(f, "{time}"),
            Self::Ago(length) => write!(f, "{:#} ago", signed(length)),
            Self::AsOf(time) => write!(f, "as-of:{time}"),
            Self::AsOfAgo(length) => write!(f, "as-of:{:#} ago", signed(length)),
            Self::Back(count) => write!(f, "back:{count}"),
            Self::Forward(count) => write!(f, "forward:{count}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn one_instant_has_many_spellings() {
        let expected = Position::AtTime("2026-03-03T06:30:00Z".parse().unwrap());
        for text in [
            "2026-03-03T12:00+05:30",
            "2026-03-03 12:00 +05:30",
            "2026-03-03 06:30Z",
            "2026-03-03 06:30:00+00",
            "2026-03-03 06:30 UTC",
            "2026-03-03 07:30 Europe/Paris",
            "2026-03-03T07:30[Europe/Paris]",
            "2026-03-03 00:30 America/Chicago",
        ] {
            assert_eq!(text.parse::<Position>().unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn ago_counts_days_as_24_hours() {
        let position: Position = "as-of:1d 2h ago".parse().unwrap();
        let now = "2026-03-29T12:00Z".parse().unwrap();
        assert_eq!(position.fixed(now), "as-of:2026-03-28T10:00Z".parse().unwrap());
    }

    #[test]
    fn what_could_mean_two_things_is_refused_with_spellings_that_work() {
        for (text, advice) in [
            ("500", "id:500"),
            ("2026-03-03 09:14", "2026-03-03T09:14:00Z"),
            ("2026-03-03", "2026-03-03T00:00:00Z"),
            ("2026-10-25 02:30 Europe/Paris", "offset"),
            ("2026-10-25T02:30[Europe/Paris]", "offset"),
            ("2026-03-03T09:14+05:00 Europe/Paris", "one zone"),
            ("2026-03-03T09:14[Asia/Tokyo] UTC", "one zone"),
            ("2 months ago", "weeks"),
            ("id:0", "earliest"),
            ("id:9223372036854775808", "id:101"),
            ("back:-1", "back:500"),
        ] {
            let error = text.parse::<Position>().unwrap_err();
            assert!(error.next_step().contains(advice), "{text}: {error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn whatever_is_read_prints_as_itself(
            text in "(id:|back:|forward:|as-of:)?([0-9]{1,20}|[0-9]{1,7}[smhdw] ago|\\PC{0,12})"
        ) {
            if let Ok(position) = text.parse::<Position>() {
                prop_assert_eq!(position.to_string().parse::<Position>()?, position);
            }
        }

        #[test]
        fn a_time_is_read_in_any_offset(second in 0..4_000_000_000_i64, hours in -12..=14_i64) {
            let time = Timestamp::from_second(second)?;
            let clock = Timestamp::from_second(second + hours * 3600)?.to_string().replace('Z', "");
            for text in [format!("{clock}{hours:+03}:00"), format!("{clock} {hours:+03}")] {
                prop_assert_eq!(text.parse::<Position>()?, Position::AtTime(time));
            }
        }

        #[test]
        fn a_mistyped_position_is_read_or_refused_with_advice(
            sound in prop::sample::select(&[
                "id:101",
                "back:9223372036854775807",
                "as-of:1h 30m ago",
                "999999w ago",
                "9999-12-30T23:59:59.999999999-01:00",
                "2026-03-03 09:14 Europe/Paris",
                "2026-03-03T09:14[Europe/Paris]",
            ][..]),
            at in any::<prop::sample::Index>(),
            dropped in 0..3_usize,
            typed in "[-+:. 09TZ\\[\\]é\\x00\\x1b]{0,3}",
        ) {
            let (before, after) = sound.split_at(at.index(sound.len() + 1));
            let text = format!("{before}{typed}{}", after.get(dropped..).unwrap_or_default());
            match text.parse::<Position>() {
                Ok(position) => prop_assert_eq!(position.to_string().parse::<Position>()?, position),
                Err(error) => {
                    prop_assert_eq!(error.code(), Code::InvalidPosition);
                    prop_assert!(error.cause().starts_with('"') && error.next_step().ends_with('.'));
                    prop_assert!(!error.to_string().contains(char::is_control));
                }
            }
        }
    }
}
