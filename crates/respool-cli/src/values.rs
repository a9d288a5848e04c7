//! Reading durations, sizes and choices from arguments.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::{Span, SpanRelativeTo};
use respool::{Position, without_passwords};
use serde::de::DeserializeOwned;

/// A limit that can also be lifted.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit<T>(pub(crate) Option<T>);

pub(crate) fn limit<T>(
    text: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Limit<T>, String> {
    if matches!(text, "none" | "forever") {
        Ok(Limit(None))
    } else {
        parse(text).map(Some).map(Limit)
    }
}

pub(crate) fn duration_limit(text: &str) -> Result<Limit<Duration>, String> {
    limit(text, duration)
}

pub(crate) fn size_limit(text: &str) -> Result<Limit<u64>, String> {
    limit(text, size)
}

pub(crate) fn rate_limit(text: &str) -> Result<Limit<u32>, String> {
    limit(text, |text| {
        let number = text.strip_suffix("/s").unwrap_or(text);
        number.parse().map_err(|_| "write messages per second, as in 500, or none".to_owned())
    })
}

pub(crate) fn duration(text: &str) -> Result<Duration, String> {
    let span = if text == "0" { Ok(Span::new()) } else { text.parse() };
    span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .and_then(Duration::try_from)
        .map_err(|_| {
            "write a length of time with its unit, as in 500ms, 30s, 10m, 12h or 7d".to_owned()
        })
}

pub(crate) fn size(text: &str) -> Result<u64, String> {
    let (digits, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let unit = match unit.trim().to_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1_000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "tb" => Some(1_000_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        "tib" => Some(1 << 40),
        _ => None,
    };
    unit.zip(digits.parse().ok())
        .and_then(|(unit, count): (u64, u64)| unit.checked_mul(count))
        .ok_or_else(|| "write a whole number of bytes, as in 4096, 500MB or 8MiB".to_owned())
}

/// A size that [`size`] reads back as it is.
pub(crate) fn exact_size(bytes: u64) -> String {
    let units = [
        (1 << 40, "TiB"),
        (10_u64.pow(12), "TB"),
        (1 << 30, "GiB"),
        (10_u64.pow(9), "GB"),
        (1 << 20, "MiB"),
        (10_u64.pow(6), "MB"),
        (1 << 10, "KiB"),
        (1000, "kB"),
    ];
    let unit = units.into_iter().find(|&(size, _)| bytes >= size && bytes.is_multiple_of(size));
    unit.map_or(format!("{bytes}B"), |(size, name)| format!("{}{name}", bytes / size))
}

/// A position that is a time. Only the database can say which instant a relative one is.
pub(crate) fn time(text: &str) -> Result<Position, String> {
    match text.parse() {
        Ok(time @ (Position::AtTime(_) | Position::Ago(_))) => Ok(time),
        _ => {
            Err("write a time with its zone, as in 2026-03-03T09:14:00Z, or \"10m ago\"".to_owned())
        }
    }
}

/// An instant that is not relative.
pub(crate) fn instant(text: &str) -> Result<jiff::Timestamp, String> {
    match text.parse() {
        Ok(Position::AtTime(time)) => Ok(time),
        _ => Err("write a time with its zone, as in 2026-03-03T09:14:00Z or \"2026-03-03 09:14 Europe/Paris\"".to_owned()),
    }
}

pub(crate) fn delimiter(text: &str) -> Result<u8, String> {
    match text.as_bytes() {
        b"tab" | br"\t" => Ok(b'\t'),
        &[byte] if !b"\"\r\n".contains(&byte) => Ok(byte),
        _ => Err("write one character, as in ';', or tab".to_owned()),
    }
}

pub(crate) fn header(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.to_owned(), value.to_owned())),
        _ => Err("write a name and a value, as in tenant=acme".to_owned()),
    }
}

/// What a bare `--primary` stands for. The variable alone must choose nothing: with a primary, a
/// failover is of another kind, and a reconcile fences it.
pub(crate) const PRIMARY_VARIABLE: &str = "$RESPOOL_PRIMARY_URL";

pub(crate) fn primary_url(text: &str) -> Result<String, String> {
    if text != PRIMARY_VARIABLE {
        return Ok(text.to_owned());
    }
    std::env::var("RESPOOL_PRIMARY_URL").map_err(|_| "set that variable, or give a URL".to_owned())
}

/// A folder that is made if it is missing, and so must not be a URL in the wrong place.
pub(crate) fn folder(text: &str) -> Result<PathBuf, String> {
    match text {
        "" => Err("name a folder".to_owned()),
        _ if text.contains("://") || without_passwords(text) != text => {
            Err("name a folder here, and a database with --url".to_owned())
        }
        _ => Ok(text.into()),
    }
}

/// One of a library enum's variants, by the name that it has in JSON.
pub(crate) fn choice<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: DeserializeOwned + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| serde_json::from_value(name.into()))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::input::FieldPath;
    use crate::output;

    #[test]
    fn a_printed_duration_reads_back() {
        for seed in 0..1000 {
            let rng = &mut Rng::with_seed(seed);
            let length = Duration::from_millis(rng.u64(..) >> rng.u32(22..64));
            assert_eq!(duration(&output::duration(length)), Ok(length));
        }
    }

    #[test]
    fn a_size_is_exact_or_refused_as_too_large() {
        let units = [("", 1), ("kB", 1000), (" MiB", 1 << 20), ("tb", 10_u64.pow(12))];
        for seed in 0..1000 {
            let rng = &mut Rng::with_seed(seed);
            let (count, (unit, bytes)) = (rng.u64(..) >> rng.u32(..64), rng.choice(units).unwrap());
            assert_eq!(size(&format!("{count}{unit}")).ok(), count.checked_mul(bytes));
        }
    }

    #[test]
    fn any_text_is_a_value_or_gets_an_example() {
        let pieces: Vec<_> =
            "0|7|4294967296|99999999999999999999|.|,|-|+| |:|\\|d|h|ms|w|y|P|T|KiB|/s|ago|none|é|\0"
                .split('|')
                .collect();
        for seed in 0..5000 {
            let rng = &mut Rng::with_seed(seed);
            let text: String = (0..rng.u8(..6)).map(|_| *rng.choice(&pieces).unwrap()).collect();
            let refusals = [
                duration_limit(&text).err(),
                size_limit(&text).err(),
                rate_limit(&text).err(),
                time(&text).err(),
            ];
            assert!(refusals.iter().flatten().all(|advice| advice.contains("as in")), "{text}");
            match text.parse::<FieldPath>() {
                Ok(path) => assert_eq!(path.to_string(), text),
                Err(error) => assert!(error.next_step.contains("as in"), "{text}"),
            }
        }
    }

    #[test]
    fn durations_need_a_unit_of_fixed_length() {
        assert_eq!(duration("7d"), Ok(Duration::from_secs(7 * 86_400)));
        assert_eq!(duration("1h 30m"), Ok(Duration::from_secs(5400)));
        for text in ["7", "1mo", "-5s", "5s ago", ""] {
            assert!(duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_tell_decimal_from_binary_units() {
        assert_eq!(["2kB", "2 KiB", "2"].map(size), [Ok(2000), Ok(2048), Ok(2)]);
        for text in ["1.5GB", "GB", "99999999TiB", "2k", "é"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
