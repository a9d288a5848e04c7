//! The small parts that pages are made of. Stored text stays text, and counts stay exact.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use respool::Printable;

use crate::fault::Fault;
use crate::output::Fields;

/// How much something should worry the reader.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tone {
    Good,
    Plain,
    Warning,
    Bad,
}

impl Tone {
    pub(super) fn class(self) -> &'static str {
        match self {
            Self::Good => "good",
            Self::Plain => "plain",
            Self::Warning => "warning",
            Self::Bad => "bad",
        }
    }

    /// This tone for a count above zero, and none otherwise.
    pub(super) fn if_any(self, count: u64) -> Self {
        if count > 0 { self } else { Self::Plain }
    }
}

/// Other people's text, with invisible and direction-changing characters spelt out.
pub(super) fn text(text: &str) -> String {
    Printable(text).to_string()
}

/// Other people's text as it is stored, so that a copy of it is exact. The style sheet keeps its white
/// space, and puts a label on each character that is invisible or changes the direction.
pub(super) fn stored(whole: &str) -> Markup {
    let is_odd = |c: char| {
        !matches!(c, '\n' | '\t') && text(c.encode_utf8(&mut [0; 4])).starts_with('\\') && c != '\\'
    };
    html! {
        span.stored {
            @for part in whole.split_inclusive(is_odd) {
                @match part.char_indices().next_back().filter(|&(_, c)| is_odd(c)) {
                    Some((at, odd)) => {
                        (part[..at])
                        span.odd data-name=(text(&part[at..])) {
                            // A browser turns a plain CR into a line break.
                            @if odd == '\r' { (PreEscaped("&#13;")) } @else { (odd) }
                        }
                    }
                    None => (part),
                }
            }
        }
    }
}

/// [`stored`], cut to about `max_bytes`. The mark of the cut is no part of a copy.
pub(super) fn stored_start(whole: &str, max_bytes: usize) -> Markup {
    let kept = &whole[..whole.floor_char_boundary(max_bytes)];
    html! { (stored(kept)) @if kept.len() < whole.len() { span.cut {} } }
}

/// [`text`], cut to about `max_bytes`.
pub(super) fn clipped(whole: &str, max_bytes: usize) -> String {
    let kept = &whole[..whole.floor_char_boundary(max_bytes)];
    text(kept) + if kept.len() < whole.len() { "…" } else { "" }
}

/// Exact, in groups of three digits. Ids are not shown this way, so that they can be pasted.
pub(super) fn count(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

pub(super) fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

pub(super) fn rate(per_second: Option<f64>) -> String {
    match per_second {
        None => "–".to_owned(),
        Some(rate) if rate > 0.0 && rate < 0.1 => "<0.1/s".to_owned(),
        Some(rate) if rate > 0.0 && rate < 10.0 => format!("{rate:.1}/s"),
        Some(rate) => format!("{}/s", count(rate.round() as u64)),
    }
}

/// A length of time in its two largest units.
pub(super) fn seconds(seconds: u64) -> String {
    let (minutes, hours, days) = (seconds / 60, seconds / 3600, seconds / 86_400);
    match seconds {
        ..60 => format!("{seconds}s"),
        60..3600 => format!("{minutes}m {}s", seconds % 60),
        3600..86_400 => format!("{hours}h {}m", minutes % 60),
        _ => format!("{days}d {}h", hours % 24),
    }
}

pub(super) fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    let age = |since| seconds(now.duration_since(since).as_secs().max(0).unsigned_abs());
    since.map_or_else(|| "–".to_owned(), age)
}

/// In UTC, in a form that can be pasted as a position.
pub(super) fn utc(time: Timestamp) -> impl Display {
    time.strftime("%F %TZ")
}

pub(super) fn time(time: Timestamp) -> Markup {
    html! { time title=(time) { (utc(time)) } }
}

pub(super) fn badge(tone: Tone, label: &str) -> Markup {
    html! { span.badge.(tone.class()) { (label) } }
}

/// One of a row of headline figures.
pub(super) fn figure(tone: Tone, name: &str, value: impl Display, remark: &str) -> Markup {
    html! {
        div.figure.(tone.class()) {
            dt { (name) }
            dd { strong { (value) } small { (remark) } }
        }
    }
}

/// A table's cell for a count. A zero recedes.
pub(super) fn count_cell(tone: Tone, number: u64) -> Markup {
    html! { td.number.zero[number == 0].(tone.if_any(number).class()) { (count(number)) } }
}

/// A table that scrolls sideways by itself on a narrow screen. A heading that begins with `#`
/// stands over numbers.
pub(super) fn table(label: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll role="region" aria-label=(label) tabindex="0" {
            table {
                thead { tr {
                    @for heading in headings {
                        th.number[heading.starts_with('#')] scope="col" {
                            (heading.trim_start_matches('#'))
                        }
                    }
                } }
                tbody { (rows) }
            }
        }
    }
}

pub(super) fn card(heading: &str, aside: Markup, body: Markup) -> Markup {
    html! { section.card { header { h2 { (heading) } (aside) } (body) } }
}

pub(super) fn empty(sentence: &str) -> Markup {
    html! { p.empty { (prose(sentence)) } }
}

/// The very fields that a command prints.
pub(super) fn fields(fields: &Fields) -> Markup {
    html! {
        dl.fields { @for (name, value) in fields.iter() { dt { (name) } dd { (stored(value)) } } }
    }
}

/// A sentence of the library's, with what it puts in backticks as code.
pub(super) fn prose(sentence: &str) -> Markup {
    html! {
        @for (n, part) in sentence.split('`').enumerate() {
            @if n % 2 == 1 { code { (text(part)) } } @else { (text(part)) }
        }
    }
}

/// A clause of the library's as a sentence.
pub(super) fn sentence(clause: &str) -> String {
    let (first, rest) = clause.split_at(clause.ceil_char_boundary(1));
    format!("{}{}.", first.to_uppercase(), rest.trim_end_matches('.'))
}

pub(super) fn notice(tone: Tone, headline: &str, more: Markup) -> Markup {
    html! { div.notice.(tone.class()) { p { strong { (prose(headline)) } } (more) } }
}

pub(super) fn fault(fault: &Fault) -> Markup {
    let more = html! { p { (prose(&fault.next_step)) " " code.aside { (fault.code) } } };
    html! { div role="alert" { (notice(Tone::Bad, &sentence(&fault.cause), more)) } }
}

pub(super) fn checkbox(name: &str, value: &str, is_checked: bool, label: Markup) -> Markup {
    html! { label.option { input type="checkbox" name=(name) value=(value) checked[is_checked]; span { (label) } } }
}

/// Links that lead to the sibling pages of the one at `here`.
pub(super) fn tabs(class: &str, here: &str, tabs: &[(&str, String)]) -> Markup {
    html! {
        nav.(class) {
            @for (name, link) in tabs {
                a href=(link) aria-current=[(*name == here).then_some("page")] { (name) }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_stay_exact_and_a_slow_rate_is_not_zero() {
        assert_eq!(count(9_007_199_254_740_993), "9,007,199,254,740,993");
        let rates = [0.0, 0.02, 2.25, 1234.6].map(|per_second| rate(Some(per_second)));
        assert_eq!(rates, ["0/s", "<0.1/s", "2.2/s", "1,235/s"]);
    }

    #[test]
    fn stored_text_keeps_every_character() {
        let shown = stored("a\t\\n  <\r\n\u{202e}").into_string();
        let expected = "<span class=\"stored\">a\t\\n  &lt;<span class=\"odd\" data-name=\"\\r\">&#13;</span>\n\
                        <span class=\"odd\" data-name=\"\\u{202e}\">\u{202e}</span></span>";
        assert_eq!(shown, expected);
    }

    #[test]
    fn prose_keeps_markup_as_text() {
        assert_eq!(prose("<b> `a&b`").into_string(), "&lt;b&gt; <code>a&amp;b</code>");
        assert_eq!(["", "écu", "It is."].map(sentence), [".", "Écu.", "It is."]);
    }
}
