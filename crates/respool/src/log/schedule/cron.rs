//! Reading a cron expression into the table by which the database finds its occurrences.

use croner::parser::{CronParser, Year};
use croner::{CronError, CronPattern, Weekday};
use jiff::civil::{Date, date};
use serde::Serialize;

use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::text::storable;

const MAX_BYTES: usize = 512;
/// The twelve months, and a February with 29 days.
const KINDS_OF_MONTH: usize = 13;

/// As `respool.cron_times`: see `sql/cron.sql`.
#[derive(Debug, Serialize)]
pub(super) struct Times {
    seconds: Vec<u32>,
    minutes: Vec<u32>,
    hours: Vec<u32>,
    days: Vec<u32>,
}

impl Times {
    pub(super) fn of(expression: &str) -> Result<Self> {
        let invalid = |why: String| {
            Error::new(
                Code::InvalidSetting,
                format!("{:?} is not a cron expression: {why}", storable(expression, 80)),
                "Give the minute, hour, day, month and weekday. \
                 30 9 * * MON-FRI is every working day at 9:30.",
            )
        };
        if expression.len() > MAX_BYTES {
            return Err(invalid(format!("it has more than {MAX_BYTES} bytes")));
        }
        let parser = CronParser::builder().year(Year::Disallowed).build();
        let times = parser.parse(expression).and_then(|cron| Self::of_pattern(&cron.pattern));
        times.map_err(|error| invalid(storable(&error.to_string(), 200)))
    }

    fn of_pattern(pattern: &CronPattern) -> Result<Self, CronError> {
        let matching = |end: u32, matches: fn(&CronPattern, u32) -> Result<bool, CronError>| {
            (0..end).filter(|&n| matches(pattern, n).unwrap_or(false)).collect()
        };
        let mut days = vec![0; KINDS_OF_MONTH * 7];
        // In 28 years, each kind of month begins on every weekday.
        for (year, month) in (2001..=2028).flat_map(|year| (1..=12).map(move |month| (year, month)))
        {
            let first = date(year, month, 1);
            let kind = if first.days_in_month() == 29 { KINDS_OF_MONTH } else { month as usize };
            days[(kind - 1) * 7 + weekday_of(first) as usize] = days_of_month(pattern, first)?;
        }
        Ok(Self {
            seconds: matching(60, CronPattern::second_match),
            minutes: matching(60, CronPattern::minute_match),
            hours: matching(24, CronPattern::hour_match),
            days,
        })
    }
}

/// From 0 for Sunday.
fn weekday_of(day: Date) -> u32 {
    day.weekday().to_sunday_zero_offset().unsigned_abs().into()
}

/// A bit for each day that matches, from the lowest.
fn days_of_month(pattern: &CronPattern, first: Date) -> Result<u32, CronError> {
    let (year, month) = (first.year().into(), first.month().unsigned_abs().into());
    let mut mask = 0;
    for n in 0..u32::from(first.days_in_month().unsigned_abs()) {
        let weekday = Weekday::from_days_from_sunday(weekday_of(first) + n);
        let matches =
            pattern.month_match(month)? && pattern.day_match(year, month, n + 1, weekday)?;
        mask |= u32::from(matches) << n;
    }
    Ok(mask)
}
