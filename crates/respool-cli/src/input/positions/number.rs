//! Whole numbers as spreadsheets spell them. A spelling with two readings is refused.

/// What the file's format says about `1,234` and `1.234`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Notation {
    /// A JSON number: the point is a decimal point.
    Json,
    /// A comma-separated file. Where the comma is the decimal mark, spreadsheets separate by
    /// semicolons instead, so here it groups thousands.
    CommaGroups,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Problem {
    Missing,
    Negative,
    Scientific,
    Ambiguous,
    Fraction,
    TooLarge,
    NotANumber,
}

const SPACERS: [char; 7] = [' ', '\u{A0}', '\u{202F}', '\u{2009}', '\'', '’', '_'];

/// Reads a number that fits PostgreSQL's `bigint`.
pub(super) fn whole_number(text: &str, notation: Notation) -> Result<u64, Problem> {
    if text.is_empty() {
        return Err(Problem::Missing);
    }
    if text.strip_prefix(['-', '−']).is_some_and(|rest| rest.starts_with(|c: char| c.is_numeric()))
    {
        return Err(Problem::Negative);
    }
    let text = text.strip_prefix('+').unwrap_or(text);
    if text.contains(['e', 'E']) && text.replace(',', ".").parse::<f64>().is_ok() {
        return Err(Problem::Scientific);
    }
    let (whole, decimals) = split_decimals(text, notation)?;
    let digits = ungroup(whole).filter(|_| decimals.is_none_or(is_digits));
    let digits = digits.ok_or(Problem::NotANumber)?;
    if decimals.is_some_and(|decimals| decimals.bytes().any(|digit| digit != b'0')) {
        return Err(Problem::Fraction);
    }
    digits.parse::<i64>().map(i64::unsigned_abs).map_err(|_| Problem::TooLarge)
}

fn split_decimals(text: &str, notation: Notation) -> Result<(&str, Option<&str>), Problem> {
    let Some(at) = text.rfind(['.', ',']) else { return Ok((text, None)) };
    let (before, mark, after) = (&text[..at], &text[at..=at], &text[at + 1..]);
    if before.contains(mark) {
        return Ok((text, None));
    }
    let could_group = is_leading_group(before) && after.len() == 3 && is_digits(after);
    match notation {
        Notation::CommaGroups if could_group && mark == "," => Ok((text, None)),
        Notation::CommaGroups | Notation::Unknown if could_group => Err(Problem::Ambiguous),
        _ => Ok((before, Some(after))),
    }
}

/// The digits of a number that has one kind of separator, in the right places.
fn ungroup(text: &str) -> Option<String> {
    let Some(mark) = text.chars().find(|c| !c.is_ascii_digit()) else {
        return is_digits(text).then(|| text.to_owned());
    };
    let groups: Vec<&str> = text.split(mark).collect();
    let [first, middle @ .., last] = &groups[..] else { return None };
    let all = |width| middle.iter().all(|group| group.len() == width);
    // India groups by twos above the thousands: 12,34,567.
    let placed = last.len() == 3 && (all(3) || (mark == ',' && all(2)));
    let known = matches!(mark, '.' | ',') || SPACERS.contains(&mark);
    let digits = groups.concat();
    (known && placed && is_leading_group(first) && is_digits(&digits)).then_some(digits)
}

fn is_leading_group(text: &str) -> bool {
    is_digits(text) && text.len() <= 3 && !text.starts_with('0')
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}
