//! Counts what the planner finds, and judges it by the safety rules. The preview and the move
//! itself both come through here, so they cannot disagree.

use std::time::Duration;

use super::effects::EffectsChoice;
use super::impact::{Impact, MoveKind, ShareImpact};
use super::planner;
use super::planner::{Affected, Change, DeliveryChoice, Facts, Request};
use super::replay::NewReplay;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::settings::Effects;
use crate::links::hooks::Transfer;
use crate::log::calls::RefuseExpired;
use crate::log::settings::StreamKind;

#[derive(Debug)]
pub(crate) struct Assessment {
    pub(crate) impact: Impact,
    pub(crate) changes: Vec<Change>,
    /// Each share's ids that would be skipped.
    pub(crate) skipped: Vec<IdSet>,
    pub(crate) transfer: Option<Transfer>,
    /// The replay to begin.
    pub(crate) replay: Option<NewReplay>,
    pub(crate) changes_anything: bool,
    pub(crate) own_notes: Vec<String>,
    pub(crate) refusal: Option<Error>,
}

pub(crate) async fn within_stream(
    store: &Store,
    name: &GroupName,
    facts: &Facts,
    request: &Request,
) -> Result<Assessment> {
    let plans = planner::plan(facts, request);
    if plans.iter().any(|plan| plan.reaches_expired) {
        store.call(RefuseExpired { stream: &name.stream }).await?;
    }
    let spans: Vec<_> = (plans.iter())
        .flat_map(|plan| {
            sets(&plan.affected).map(|ids| (plan.change.share, ids.without(&plan.expired_rows)))
        })
        .filter(|(_, ids)| !ids.is_empty())
        .collect();
    let measured = store.measure(&name.stream, &spans, &facts.status.config.subjects).await?;
    let rewound: Vec<_> = (plans.iter().map(|plan| &plan.change))
        .filter(|change| change.to < change.from)
        .map(|change| (change.share, IdSet::span(change.to, change.from)))
        .collect();

    let mut impact = Impact {
        first_id: measured.spans.iter().filter_map(|span| span.first_id).min(),
        last_id: measured.spans.iter().filter_map(|span| span.last_id).max(),
        first_time: measured.first_time,
        last_time: measured.last_time,
        uncertain: request.uncertain,
        rebuild: request.rebuild,
        gone: store.count_gone(&name.stream, &rewound).await?,
        ..Impact::default()
    };
    let mut counts = measured.spans.iter().map(|span| span.count);
    let mut to_decide = 0;
    for (plan, status) in plans.iter().zip(&facts.status.shares) {
        let count = |ids: &IdSet| {
            let in_log = ids.without(&plan.expired_rows);
            let measured = if in_log.is_empty() { 0 } else { counts.next().unwrap_or_default() };
            measured + ids.within(&plan.expired_rows).len()
        };
        let [repeat, skip, recovered, cancelled, _revived, off, held, on, repeated, undecided] =
            sets(&plan.affected).map(count);
        let Change { share, from, to, .. } = plan.change;
        impact.add_share(ShareImpact {
            share,
            from,
            to,
            unread: status.unread,
            repeat,
            skip,
            recovered,
            cancelled,
        });
        impact.effects_off += off;
        impact.held += held;
        impact.effects_on += on;
        impact.effects_repeated += repeated;
        impact.deliveries.add(plan.deliveries);
        to_decide += undecided;
    }

    Ok(Assessment {
        refusal: refusal(name, facts, request, &impact, to_decide),
        changes_anything: plans.iter().any(|plan| plan.changes_anything),
        skipped: plans.iter().map(|plan| plan.affected.skip.clone()).collect(),
        transfer: None,
        replay: None,
        own_notes: Vec::new(),
        changes: plans.into_iter().map(|plan| plan.change).collect(),
        impact,
    })
}

fn sets(affected: &Affected) -> [&IdSet; 10] {
    [
        &affected.repeat,
        &affected.skip,
        &affected.recovered,
        &affected.cancelled,
        &affected.revived,
        &affected.effects_off,
        &affected.held,
        &affected.effects_on,
        &affected.effects_repeated,
        &affected.to_decide,
    ]
}

pub(super) fn refusal(
    name: &GroupName,
    facts: &Facts,
    request: &Request,
    impact: &Impact,
    to_decide: u64,
) -> Option<Error> {
    // Its policy has decided all of this beforehand.
    if request.kind == MoveKind::Failover {
        return None;
    }
    let config = &facts.status.config;
    let is_one_way = config.effects == Effects::OneWay;
    let is_suppressed = request.effects == Some(EffectsChoice::Suppress);
    let replay = facts.status.replay.as_ref().map(|replay| replay.move_id);
    let (code, cause, next_step) = if let Some(id) = replay.filter(|&id| Some(id) != request.undoes)
    {
        let cause = format!("move {id} is still replaying messages to {name}");
        (Code::ReplayInProgress, cause, Code::ReplayInProgress.remedy())
    } else if is_suppressed && config.external.is_some() {
        let cause =
            format!("{name} reads without a group, so nothing can tell it to leave effects out");
        (Code::EffectsUnchecked, cause, "Move it without suppressing them.")
    } else if is_suppressed && !is_one_way {
        (
            Code::EffectsUnchecked,
            format!("{name} does not declare one-way effects, so nothing would honour suppression"),
            "If its handlers check `effects_allowed`, declare its effects one-way.",
        )
    } else if request.effects.is_none() && !request.rebuild && to_decide > 0 {
        (
            Code::EffectsUndecided,
            format!(
                "{name} has one-way effects, and {to_decide} messages would come back whose effects are done or uncertain"
            ),
            "Choose to suppress those effects or to allow them.",
        )
    } else if request.deliveries == DeliveryChoice::Block
        && let rows @ 1.. = impact.deliveries.kept + impact.deliveries.skipped
    {
        (
            Code::DeliveriesBlock,
            format!("the span holds {rows} waiting, retrying, dead or discarded messages"),
            "Resolve them first, or choose to reset or keep them.",
        )
    } else {
        return None;
    };
    Some(Error::new(code, cause, next_step))
}

impl Assessment {
    pub(crate) fn replay_time(&self, facts: &Facts) -> Option<Duration> {
        let messages = self.impact.repeat + self.impact.recovered;
        let limit = facts.status.config.rate_limit.map_or(f64::INFINITY, f64::from);
        let rate = facts.status.rate.filter(|_| messages > 0)?.min(limit);
        let time = Duration::try_from_secs_f64(messages as f64 / rate).ok()?;
        Some(Duration::from_millis(crate::base::millis::of(time)))
    }

    pub(crate) fn notes(&self, facts: &Facts, request: &Request) -> Vec<String> {
        let (status, impact) = (&facts.status, &self.impact);
        let mut notes = self.own_notes.clone();
        let short_of_target = (self.changes.iter().zip(&request.targets).zip(&status.shares))
            .filter(|&((change, &target), share)| Some(change.to) < target && share.unread > 0)
            .map(|((change, _), _)| change.share.to_string());
        let short_of_target = short_of_target.collect::<Vec<_>>().join(", ");
        if request.kind == MoveKind::Rewind && !short_of_target.is_empty() {
            notes.push(format!(
                "These shares have not reached the target, and a rewind moves none forward: \
                 {short_of_target}."
            ));
        }
        if facts.kind == StreamKind::Queue && request.kind == MoveKind::Skip {
            let count = impact.skip;
            notes.push(format!(
                "This is a queue: the {count} messages are discarded, with no undo."
            ));
        }
        if impact.held > 0 {
            notes.push(format!(
                "The effects of {} messages may or may not have happened. Those arrive with effects \
                 off, and are then held.",
                impact.held
            ));
        }
        if let (Some(window), Some(oldest)) = (status.config.provider_window, impact.first_time)
            && (impact.effects_repeated > 0 || impact.repeat > impact.effects_off)
            && status.time.duration_since(oldest).unsigned_abs() > window
        {
            let window = jiff::SignedDuration::try_from(window).unwrap_or_default();
            notes.push(format!(
                "This reaches further back than the {window:#} for which the provider removes duplicates."
            ));
        }
        if impact.rebuild {
            notes.push(
                "Empty what the handlers write before the group goes on: it will not know a repeat \
                 from a new message."
                    .to_owned(),
            );
            if facts.floor.get() > 1 {
                notes.push(format!("The stream no longer holds the ids below {}.", facts.floor));
            }
        } else if facts.is_transactional && impact.repeat > 0 {
            notes.push(
                "The group commits in its own transactions. Whatever it writes there is written \
                 again for each repeat, unless its handlers check for repeats."
                    .to_owned(),
            );
        }
        if status.config.external.is_some() {
            notes.push("Nothing can fence this group's readers: stop them first.".to_owned());
        }
        if status.paused {
            notes.push("The group is paused, and stays so.".to_owned());
        }
        notes
    }
}
