//! A move that ends in the other stream of a window.
//!
//! It is planned and counted as a move within the group's own stream, since ids mean the same in
//! both. Then the place that results is translated to the other stream's shares.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};

use super::calls::{Destination, FindDestination, Transfer, TransferShare};
use super::translate::Translation;
use super::window::{Placement, WindowMode, WindowState};
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::{MessageId, Share};
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::settings::Effects;
use crate::log::calls::{IdByTime, TimeById};
use crate::moves::assess::Assessment;
use crate::moves::binding::Crossing;
use crate::moves::effects::{EffectState, EffectsChoice};
use crate::moves::impact::Uncertain;
use crate::moves::planner::{Change, Facts, Request, ShareFacts};
use crate::moves::target::Found;

/// How many ids are looked up at once.
const LOOKUP_IDS: u64 = 200_000;
/// The most ranges that a translated place may have.
const MAX_RANGES: usize = 500_000;
/// How far apart an application is taken to write the two copies of a message.
const SLACK: SignedDuration = SignedDuration::from_secs(5);

fn refused(cause: String, next_step: &'static str) -> Error {
    Error::new(Code::WindowRefused, cause, next_step)
}

async fn destination(store: &Store, stream: &str) -> Result<Destination> {
    let gone = || {
        Error::new(Code::PlanStale, "the window is gone", "See which stream the group reads now.")
    };
    store.call(FindDestination { to: stream }).await?.ok_or_else(gone)
}

/// Captures the place of a group that is to cross the window of `name.stream`, and finds its target.
/// For the way back, `name` becomes that of the group in the new stream.
pub(crate) async fn find_crossing(
    store: &Store,
    name: &mut GroupName,
    place: Placement,
    is_back: bool,
) -> Result<(Facts, Found)> {
    let window = store.window_status(&name.stream, Duration::ZERO).await?;
    let mut other = window.new;
    if is_back {
        other = std::mem::replace(&mut name.stream, other.into()).to_string();
    }
    let facts = store.capture(name, None).await?;
    let mut found = find(store, name, &facts, (other.clone(), place, is_back)).await?;
    let is_awaited =
        window.groups.iter().any(|one| one.group == *name.group && one.waiting_count > 0);
    if !is_awaited && !facts.status.members.is_empty() {
        found.notes.push(format!(
            "No member waits on \"{other}\", so the group will stop until one is started there."
        ));
    }
    Ok((facts, found))
}

/// The targets within the group's own stream that amount to `place` in the stream `to`.
async fn find(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    (to, place, is_back): (String, Placement, bool),
) -> Result<Found> {
    let there = destination(store, &to).await?;
    if there.mode == WindowMode::Queue {
        let cause = format!("\"{}\" is a queue, which is drained and not placed", name.stream);
        return Err(refused(cause, "Run members on both queues until the old one is empty."));
    } else if facts.status.config.external.is_some() {
        let cause = format!("the application keeps the positions of {name}");
        return Err(refused(cause, "Point its reader at the other stream, and register it there."));
    } else if there.mode == WindowMode::Unpaired && place == Placement::Exact {
        let cause =
            "the application writes both streams by itself, so no map says which messages match";
        return Err(refused(
            cause.to_owned(),
            "Place it at `earliest` to repeat, or at `newest` to skip.",
        ));
    } else if there.state != WindowState::Open && (is_back || place != Placement::Exact) {
        return Err(refused("the window is not open".to_owned(), "Reopen it first."));
    } else if there.has_no_way_back {
        let cause = format!(
            "\"{to}\" lacks what was produced to \"{}\", as nothing converts it back",
            name.stream
        );
        return Err(refused(cause, "The group has to stay."));
    }

    let (head, is_paired) = (facts.status.head, there.mode == WindowMode::Paired);
    let target = match (place, there.first_time) {
        (Placement::Exact, _) => None,
        (Placement::Earliest, _) if is_paired => Some(there.floor.clamp(facts.floor, head)),
        (Placement::Earliest, Some(time)) => {
            Some(first_written_twice(store, &name.stream, time, there.start_id).await?.min(head))
        }
        _ => Some(head),
    };
    let words = match place {
        Placement::Exact => "the same place",
        Placement::Earliest => "the earliest message",
        Placement::Newest => "the head",
    };
    let mut found = Found {
        ids: vec![target; facts.shares.len()],
        description: format!("{words} in stream \"{to}\""),
        ..Found::default()
    };
    if !is_paired {
        found.notes.push(format!(
            "There is no map. The counts go by time, and `uncertain` gives the bounds of the {} \
             if the two copies of a message lie within {SLACK:#}. Delivery rows stay behind.",
            if place == Placement::Earliest { "gap, or else of the overlap," } else { "gap" },
        ));
    }
    let id = if place == Placement::Earliest { there.floor } else { there.head };
    found.crossing = Some(Crossing { stream: to, place, id });
    Ok(found)
}

/// The likeliest id in `stream` of the message whose copy, in an unpaired one, has `time`.
async fn first_written_twice(
    store: &Store,
    stream: &str,
    time: Timestamp,
    start_id: Option<MessageId>,
) -> Result<MessageId> {
    let distance = async |id| {
        Ok::<_, Error>(
            store.call(TimeById { stream, id }).await?.map(|at| at.duration_since(time).abs()),
        )
    };
    if let Some(id) = start_id
        && distance(id).await?.is_some_and(|distance| distance <= SLACK)
    {
        return Ok(id);
    }
    // The application may write either stream first, so it is the nearer of two neighbours.
    let after = store.call(IdByTime { stream, time }).await?;
    let before = store.call(TimeById { stream, id: MessageId::new(after.get() - 1) }).await?;
    let limit = distance(after).await?.map_or(SLACK, |distance| distance.min(SLACK));
    match before.filter(|before| time.duration_since(*before) < limit) {
        Some(before) => store.call(IdByTime { stream, time: before }).await,
        None => Ok(after),
    }
}

/// The bounds of what a group has not read and what was written before the other stream began.
async fn gap_before(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    began: Timestamp,
) -> Result<Uncertain> {
    let unread_before = async |time| {
        let end = store.call(IdByTime { stream: &name.stream, time }).await?;
        let unread = facts.shares.iter().map(|share| IdSet::span(share.position, end));
        store.count(&name.stream, unread.collect(), &facts.status.config.subjects).await
    };
    Ok(Uncertain {
        min: unread_before(began - SLACK).await?,
        max: unread_before(began + SLACK).await?,
    })
}

/// Adds the place in the other stream to an assessment, and the rules that hold for it.
pub(crate) async fn complete_crossing(
    store: &Store,
    name: &GroupName,
    (facts, request, crossing): (&Facts, &Request, &Crossing),
    assessment: &mut Assessment,
) -> Result<()> {
    let there = destination(store, &crossing.stream).await?;
    assessment.changes_anything = true;
    let shares = if there.mode == WindowMode::Paired {
        let unreached =
            assessment.changes.iter().map(|c| IdSet::span(c.to, there.floor).without(&c.passed));
        if let short @ 1.. =
            store.count(&name.stream, unreached.collect(), &facts.status.config.subjects).await?
        {
            let cause = format!(
                "{name} has {short} messages to go before it reaches id {}, where \"{}\" begins",
                there.floor, crossing.stream
            );
            let next_step = "Let it catch up, backfill the history, or place it at `earliest` and take the gap.";
            assessment.refusal = Some(Error::new(Code::GroupNotInWindow, cause, next_step));
            return Ok(());
        }
        translate(store, (&name.stream, &crossing.stream), facts, &assessment.changes, &there)
            .await?
    } else {
        let bounds = bounds_by_time(store, name, facts, crossing, &there).await?;
        let is_gap = crossing.place == Placement::Earliest && assessment.impact.skip > 0;
        assessment.impact.uncertain = Some(match there.first_time.unwrap_or(facts.status.time) {
            began if is_gap => gap_before(store, name, facts, began).await?,
            _ => bounds,
        });
        assessment.refusal = unpaired_refusal(facts, request, (crossing, &there), bounds)
            .or(assessment.refusal.take());
        let at = |share| {
            let (passed, handled, effects_off) = Default::default();
            // As for a new group, nothing before its start has an effect.
            let done = IdSet::span(MessageId::new(1), crossing.id);
            let effects = EffectState { done, ..EffectState::default() };
            TransferShare { share, to: crossing.id, passed, handled, effects_off, effects }
        };
        (0..there.shares).map(Share::new).map(at).collect()
    };
    assessment.transfer = Some(Transfer { stream: crossing.stream.clone(), shares });
    Ok(())
}

async fn translate(
    store: &Store,
    (from, to): (&str, &str),
    facts: &Facts,
    changes: &[Change],
    there: &Destination,
) -> Result<Vec<TransferShare>> {
    let (zero, head) = (MessageId::new(0), facts.status.head);
    let gone_by = changes.iter().map(|change| IdSet::span(zero, change.to).union(&change.passed));
    let of_shares =
        |set: fn(&ShareFacts) -> &IdSet| facts.shares.iter().map(set).cloned().collect();
    let sets: [Vec<IdSet>; 6] = [
        gone_by.collect(),
        changes.iter().map(|change| change.effects_off.clone()).collect(),
        of_shares(|share| &share.handled),
        of_shares(|share| &share.effects.done),
        of_shares(|share| &share.effects.interrupted),
        of_shares(|share| &share.effects.doubted),
    ];
    let sets = if sets[0].len() == usize::from(there.shares) {
        sets
    } else {
        let empty: Vec<_> = facts
            .shares
            .iter()
            .map(|share| IdSet::span(share.position, share.next_id.unwrap_or(head)))
            .collect();
        let mut translations = sets.map(|sets| Translation::new(sets, &empty, there.shares));
        let mut left =
            translations.iter().fold(IdSet::default(), |all, one| all.union(&one.in_doubt));
        while !left.is_empty() {
            let part = left.first_ids(LOOKUP_IDS);
            let (here, other) =
                tokio::try_join!(store.shares_of(from, &part), store.shares_of(to, &part))?;
            translations
                .iter_mut()
                .for_each(|translation| translation.look_up(&part, &here, &other));
            left = left.without(&part);
            let ranges =
                translations.iter().flat_map(|one| &one.targets).map(|ids| ids.ranges().len());
            if ranges.sum::<usize>() > MAX_RANGES {
                let cause = format!(
                    "the group's shares stand so far apart that its place takes over {MAX_RANGES} ranges"
                );
                return Err(refused(cause, "Let its slowest shares catch up."));
            }
        }
        translations.map(|translation| translation.targets)
    };

    // A delivery row stands in for its message, whatever other shares' ranges say of its id.
    let [mut rows, mut never_handled, mut never_done] = <[IdSet; 3]>::default();
    for (share, change) in facts.shares.iter().zip(changes) {
        rows = rows.union(&share.rows().without(&change.close));
        never_handled = never_handled.union(&share.rows().without(&share.handled));
        never_done = never_done.union(&share.rows().without(&share.effects.done));
    }
    let place_on = |share: Share| {
        let [gone_by, effects_off, handled, done, interrupted, doubted] =
            sets.each_ref().map(|sets| sets[share.index()].clone());
        let gone_by = gone_by.union(&IdSet::span(zero, there.floor));
        let to = gone_by.ranges().next().map_or(there.floor, |range| range.end);
        TransferShare {
            share,
            to,
            passed: gone_by.without(&IdSet::span(zero, to)).without(&rows),
            handled: handled.without(&never_handled),
            effects_off,
            effects: EffectState { done: done.without(&never_done), interrupted, doubted },
        }
    };
    Ok((0..there.shares).map(Share::new).map(place_on).collect())
}

/// The bounds of the overlap or the gap, from the times at which the group stands.
async fn bounds_by_time(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    crossing: &Crossing,
    there: &Destination,
) -> Result<Uncertain> {
    let status = &facts.status;
    let slowest = status.oldest_unread_time.unwrap_or(status.time);
    let last_passed =
        facts.shares.iter().map(|share| share.position.get() - 1).max().unwrap_or_default();
    let furthest = store
        .call(TimeById { stream: &name.stream, id: MessageId::new(last_passed) })
        .await?
        .unwrap_or(slowest);
    let surely_read = store
        .call(IdByTime { stream: &crossing.stream, time: slowest.min(furthest) - SLACK })
        .await?
        .get();
    let maybe_read =
        store.call(IdByTime { stream: &crossing.stream, time: furthest + SLACK }).await?.get();
    let (floor, target) = (there.floor.get(), crossing.id.get());
    Ok(match crossing.place {
        Placement::Earliest => Uncertain {
            min: surely_read.saturating_sub(floor),
            max: maybe_read.saturating_sub(floor),
        },
        _ => Uncertain {
            min: target.saturating_sub(maybe_read),
            max: target.saturating_sub(surely_read).max(status.unread),
        },
    })
}

fn unpaired_refusal(
    facts: &Facts,
    request: &Request,
    (crossing, there): (&Crossing, &Destination),
    bounds: Uncertain,
) -> Option<Error> {
    if there.awaits_recovery {
        let cause = "a failover has not been recovered, and no map would carry what that finds";
        return Some(refused(
            cause.to_owned(),
            "Recover from that failover first, or accept its loss.",
        ));
    }
    if let held @ 1.. = facts.status.held {
        let cause = format!("the group has {held} held messages, and no map to carry them by");
        return Some(refused(cause, "Release or dismiss them first."));
    }
    let may_repeat = crossing.place == Placement::Earliest && bounds.max > 0;
    let (code, cause) = match request.effects {
        Some(EffectsChoice::Suppress) => (
            Code::EffectsUnchecked,
            "with no map, nothing says which messages have been handled".to_owned(),
        ),
        None if may_repeat && facts.status.config.effects == Effects::OneWay => (
            Code::EffectsUndecided,
            format!("the group has one-way effects, and up to {} would repeat", bounds.max),
        ),
        _ => return None,
    };
    Some(Error::new(code, cause, "Allow the effects, or place it at `newest`."))
}
