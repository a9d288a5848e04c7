//! The doctor's findings. They alone decide what counts as troubled.

use maud::{Markup, html};
use respool::{Checkup, Finding, FindingKind, GroupStatus, Severity};

use super::links;
use super::widgets::{Tone, badge, card, counted, notice, prose, text};
use crate::output::label;

/// So many are in view; the rest, up to [`MOST`], unfold.
const IN_VIEW: usize = 4;
const MOST: usize = 100;

fn tone(finding: &Finding) -> Tone {
    match finding.severity {
        Severity::Notice => Tone::Plain,
        Severity::Warning => Tone::Warning,
        _ => Tone::Bad,
    }
}

/// Those about a stream and all its groups, or about one group. The most severe come first.
fn about<'a>(
    checkup: &'a Checkup,
    stream: &'a str,
    group: Option<&'a str>,
) -> impl Iterator<Item = &'a Finding> {
    checkup.findings.iter().filter(move |finding| {
        finding.stream.as_deref() == Some(stream)
            && (group.is_none() || finding.group.as_deref() == group)
    })
}

/// The group's most severe finding, if that is more than a notice.
pub(super) fn trouble<'a>(checkup: &'a Checkup, status: &'a GroupStatus) -> Option<&'a Finding> {
    about(checkup, &status.stream, Some(&status.group))
        .next()
        .filter(|found| tone(found) > Tone::Plain)
}

pub(super) fn worst(checkup: &Checkup, stream: &str, group: Option<&str>) -> Tone {
    about(checkup, stream, group).next().map_or(Tone::Plain, tone)
}

pub(super) fn of_all(checkup: &Checkup) -> Markup {
    html! {
        div {
            @if !checkup.needs_attention() {
                (notice(Tone::Good, "Nothing needs attention.", html! {}))
            }
            (list(&checkup.findings.iter().collect::<Vec<_>>(), true))
        }
    }
}

pub(super) fn of(checkup: &Checkup, stream: &str, group: Option<&str>) -> Markup {
    html! { div { (list(&about(checkup, stream, group).collect::<Vec<_>>(), group.is_none())) } }
}

pub(super) fn of_kinds(checkup: &Checkup, kinds: &[FindingKind]) -> Markup {
    let findings = checkup.findings.iter().filter(|finding| kinds.contains(&finding.kind));
    html! { div { (list(&findings.collect::<Vec<_>>(), true)) } }
}

fn list(findings: &[&Finding], names_subject: bool) -> Markup {
    let Some(&first) = findings.first() else { return html! {} };
    let urgent = findings.iter().take_while(|finding| tone(finding) > Tone::Plain).count();
    let in_view = IN_VIEW.min(if urgent > 0 { urgent } else { findings.len() });
    let (shown, rest) = findings.split_at(in_view);
    let body = html! {
        @for finding in shown { (entry(finding, names_subject)) }
        @if !rest.is_empty() {
            details.more {
                summary { (counted(rest.len() as u64, "more finding")) }
                @for finding in rest.iter().take(MOST) { (entry(finding, names_subject)) }
                @if rest.len() > MOST { p.caption { (prose("`respool doctor` lists them all.")) } }
            }
        }
    };
    card(
        if tone(first) > Tone::Plain { "Needs attention" } else { "Worth knowing" },
        html! {},
        body,
    )
}

fn entry(finding: &Finding, names_subject: bool) -> Markup {
    let page = match finding.kind {
        FindingKind::DeadLetters => links::dead,
        FindingKind::HeldMessages => links::held,
        _ => links::group,
    };
    let subject = match (&finding.stream, &finding.group) {
        (Some(stream), Some(group)) => html! {
            a href=(page(stream, group)) { (group) } span.aside { " of " (stream) }
        },
        (Some(stream), None) => html! { a href=(links::stream(stream)) { (stream) } },
        (None, _) => html! { "The database" },
    };
    html! {
        div.finding {
            (badge(tone(finding), &label(finding.severity)))
            p {
                strong {
                    @if names_subject { span.subject { (subject) } " " } (prose(&finding.cause))
                }
            }
            p.aside { (prose(&finding.next_step)) }
            @if let Some(command) = &finding.command {
                p.command {
                    code { (text(command)) }
                    button.quiet type="button" data-copy=(command) { "Copy" }
                }
            }
        }
    }
}
