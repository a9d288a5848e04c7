//! A stream as a bar from its oldest message to its head, with a group's place and a move's span.

use std::ops::Range;

use maud::{Markup, html};
use respool::{GroupStatus, Impact, MessageId, ShareImpact, StreamStatus};

use super::chart::{anchor, percent};
use super::widgets::time;

/// How many places on the bar can be clicked.
const STOPS: u64 = 100;

/// What a move does to the messages between a share's two positions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Fate {
    Again,
    Skipped,
    Passed,
}

impl Fate {
    const ALL: [Self; 3] = [Self::Passed, Self::Again, Self::Skipped];

    fn of(share: &ShareImpact) -> Option<Self> {
        match share {
            _ if share.to < share.from => Some(Self::Again),
            _ if share.skip > 0 => Some(Self::Skipped),
            _ if share.to > share.from && share.unread > 0 => Some(Self::Passed),
            _ if share.repeat + share.recovered > 0 => Some(Self::Again),
            _ => None,
        }
    }

    fn class(self) -> &'static str {
        match self {
            Self::Again => "again",
            Self::Skipped => "skipped",
            Self::Passed => "passed",
        }
    }

    fn meaning(self) -> &'static str {
        match self {
            Self::Again => "would be read again",
            Self::Skipped => "would be skipped",
            Self::Passed => "handled before, and would not repeat",
        }
    }
}

/// The ids that a bar shows.
pub(super) struct Axis(Range<MessageId>);

impl Axis {
    /// A close view of all that moves, with some room on both sides.
    pub(super) fn around(shares: &[ShareImpact], stream: &StreamStatus) -> Self {
        let ids = covered(shares.iter().filter(|share| Fate::of(share).is_some()));
        let ids = ids.unwrap_or(stream.earliest..stream.head);
        let room = ids.end.get().saturating_sub(ids.start.get()).div_ceil(6);
        let start = MessageId::new(ids.start.get().saturating_sub(room)).max(stream.earliest);
        Self(start..MessageId::new(ids.end.get() + room).min(stream.head))
    }

    fn len(&self) -> u64 {
        self.0.end.get().saturating_sub(self.0.start.get())
    }

    fn x(&self, id: MessageId) -> f64 {
        let passed = id.get().saturating_sub(self.0.start.get());
        if passed < self.len() { 100.0 * passed as f64 / self.len() as f64 } else { 100.0 }
    }

    fn span(&self, class: &str, ids: Range<MessageId>) -> Markup {
        let (left, right) = (self.x(ids.start), self.x(ids.end));
        html! { rect.(class) x=(percent(left)) width=(percent(right - left)) height="100%" {} }
    }

    fn ground(&self, position: MessageId) -> Markup {
        html! {
            rect.unread width="100%" height="100%" {}
            rect.read width=(percent(self.x(position))) height="100%" {}
        }
    }

    /// One share's part in a move.
    pub(super) fn track(&self, share: &ShareImpact) -> Markup {
        html! {
            svg.track aria-hidden="true" {
                (self.ground(share.from))
                @if let Some((fate, ids)) = Fate::of(share).zip(covered([share].into_iter())) {
                    (self.span(fate.class(), ids))
                }
            }
        }
    }

    fn pin(&self, class: &str, id: MessageId, label: &str, is_above: bool) -> Markup {
        let x = self.x(id);
        let (y1, y2, dy) = if is_above { ("-55%", "100%", 9) } else { ("0", "155%", 0) };
        html! {
            g.pin.(class) {
                line x1=(percent(x)) x2=(percent(x)) y1=(y1) y2=(y2) {}
                text x=(percent(x)) y=(if is_above { y1 } else { y2 }) dy=(dy)
                    dx=(if anchor(x) == "end" { -6 } else { 6 }) text-anchor=(anchor(x)) {
                    (label) " id:" (id)
                }
            }
        }
    }

    /// `link` is told whether the id lies behind the group.
    fn stops(&self, position: MessageId, link: impl Fn(MessageId, bool) -> String) -> Markup {
        let count = STOPS.min(self.len());
        let offset = |n: u64| (u128::from(self.len()) * u128::from(n) / u128::from(count)) as u64;
        let id = |n: u64| MessageId::new(self.0.start.get() + offset(n));
        html! {
            @for n in 0..count {
                a.stop href=(link(id(n), id(n) < position)) tabindex="-1" {
                    title { "id:" (id(n)) }
                    (self.span("hit", id(n)..id(n + 1)))
                }
            }
        }
    }
}

/// From the lowest to the highest position of these shares, before or after.
fn covered<'a>(shares: impl Iterator<Item = &'a ShareImpact> + Clone) -> Option<Range<MessageId>> {
    let ids = shares.flat_map(|share| [share.from, share.to]);
    Some(ids.clone().min()?..ids.max()?)
}

/// Where each fate lies. With only one, that is where the plan's own ids lie: a skip also closes
/// retries behind the position, and a rewind counts the rest of an earlier one ahead of it.
fn spans(impact: &Impact) -> Vec<(Fate, Range<MessageId>)> {
    let of = |fate| impact.shares.iter().filter(move |share| Fate::of(share) == Some(fate));
    let mut spans: Vec<_> =
        Fate::ALL.iter().filter_map(|&fate| Some((fate, covered(of(fate))?))).collect();
    if let ([(_, ids)], Some(first), Some(last)) = (&mut spans[..], impact.first_id, impact.last_id)
    {
        *ids = first..MessageId::new(last.get() + 1);
    }
    spans
}

/// The whole stream, with what `impact` would do. A click on the bar follows `link`.
pub(super) fn stream(
    stream: &StreamStatus,
    group: &GroupStatus,
    impact: Option<&Impact>,
    link: impl Fn(MessageId, bool) -> String,
) -> Markup {
    let axis = Axis(stream.earliest..stream.head);
    let moved = impact.map_or(&[][..], |impact| &impact.shares);
    let places: Vec<_> = match moved {
        [] => group.shares.iter().map(|share| (share.position, share.unread)).collect(),
        _ => moved.iter().map(|share| (share.from, share.unread)).collect(),
    };
    // A share with nothing to read may have an old position, which holds nobody back.
    let busy = places.iter().filter(|&&(_, unread)| unread > 0);
    let position = busy.min().or(places.iter().max()).map_or(group.head, |&(id, _)| id);
    let spans = impact.map(spans).unwrap_or_default();
    let is_selective = impact.is_some_and(|impact| impact.selection.is_some());
    let is_moved = |share: &&ShareImpact| share.to != share.from && Fate::of(share).is_some();
    let (back, forward): (Vec<_>, Vec<_>) =
        moved.iter().filter(is_moved).partition(|share| share.to < share.from);
    let target =
        back.iter().map(|share| share.to).min().or(forward.iter().map(|share| share.to).max());
    html! {
        figure.picture {
            svg role="img" aria-label={ "The stream, with the group at id " (position) } {
                (axis.ground(position))
                @for (fate, ids) in &spans { (axis.span(fate.class(), ids.clone())) }
                (axis.pin("now", position, "now at", false))
                @if let Some(target) = target { (axis.pin("target", target, "would go to", true)) }
                (axis.stops(position, link))
            }
            div.ends {
                span {
                    "earliest, id:" (stream.earliest) br; @if let Some(at) = stream.first_time {
                        (time(at))
                    }
                }
                span {
                    "head, id:" (stream.head) br; @if let Some(at) = stream.last_time { (time(at)) }
                }
            }
            figcaption {
                span.key.read { "behind the group" }
                span.key.unread { "unread" }
                @for (fate, _) in &spans {
                    span.key.(fate.class()) {
                        @if is_selective { "what the plan selects here " }
                        (fate.meaning())
                    }
                }
            }
        }
    }
}
