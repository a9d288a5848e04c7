//! Finding where a policy puts one group. It reads only what the fork has fixed, so a failover
//! that is run again finds the same place.

use tokio::time::Instant;

use super::allowance::{count_unread, reached_within};
use super::calls::failover::{FindFailoverFacts, FindRestartPlace, GroupFacts, StreamFacts};
use super::copies::{FailoverKind, Fork, ForkState};
use super::policy::{Policy, Restart};
use super::report::GroupLanding;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::id_set::IdSet;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::db::Store;
use crate::group::settings::Effects;
use crate::log::settings::StreamKind;
use crate::moves::effects::EffectsChoice;
use crate::moves::impact::{Impact, MoveKind, Uncertain};
use crate::moves::planner::{DeliveryChoice, Facts, Request};
use crate::moves::{Plan, Step, StopOptions};

pub(super) fn needs_policy(stream_facts: &StreamFacts, fork: &Fork) -> bool {
    stream_facts.kind != StreamKind::Queue && fork.state != ForkState::Compared
}

pub(super) fn describe_gap(stream: &str, group: &GroupFacts) -> String {
    format!("group {} of {stream} would miss {} messages", group.group, group.gap)
}

/// The refusal for these gaps, if there are any.
pub(super) fn refuse_gaps(gaps: &[String]) -> Option<Error> {
    let cause = format!("the standby lacks what is needed: {}", gaps.join("; "));
    (!gaps.is_empty())
        .then(|| Error::new(Code::GapNotAccepted, cause, "Accept the gap to go on without it."))
}

pub(super) async fn plan(
    store: &Store,
    stream_facts: &StreamFacts,
    fork: &Fork,
    group: &GroupFacts,
) -> Result<(Plan, GroupLanding)> {
    let name = GroupName::new(&stream_facts.stream, &group.group);
    let mut facts = store.capture(&name, None).await?;
    // Promotion lifts these shares, and records the gap by itself.
    for share in facts.shares.iter_mut().filter(|share| share.position <= share.expired_id) {
        share.position = facts.floor;
    }
    for (share, reach) in facts.shares.iter_mut().zip(&group.reach) {
        share.effects.doubted = share.effects.doubted.union(reach);
    }
    let is_one_way = facts.status.config.effects == Effects::OneWay;
    let inherited = stream_facts.policy.as_ref().filter(|_| !is_one_way);
    let policy = group.policy.as_ref().or(inherited).filter(|_| needs_policy(stream_facts, fork));

    let mut request = Request {
        targets: vec![None; facts.shares.len()],
        deliveries: DeliveryChoice::Keep,
        reason: policy.map(|policy| format!("the policy of {}", policy.owner)),
        uncertain: Some(Uncertain::default()),
        ..Request::new(MoveKind::Failover)
    };
    // Nobody can vouch for what an earlier fork has put in doubt.
    let cleared_from =
        |id: MessageId| IdSet::span(id.max(stream_facts.doubt_bound), MessageId::END);
    if fork.state != ForkState::Compared {
        let unread = count_unread(store, &name, &facts, fork.doubt_to).await?;
        let open: u64 = facts.shares.iter().map(|share| share.pending.len()).sum();
        request.uncertain = Some(Uncertain { min: 0, max: unread.iter().sum::<u64>() + open });
        if let Some(allowance) = policy.and_then(|policy| policy.allowance) {
            let reached = reached_within(store, &name, (&facts, group), &unread, allowance).await?;
            let cleared = reached.into_iter().map(|id| id.map(cleared_from).unwrap_or_default());
            request.cleared = cleared.collect();
        }
    } else if fork.kind == FailoverKind::Replica {
        request.cleared = vec![cleared_from(MessageId::new(1)); facts.shares.len()];
    }

    let mut notes = Vec::new();
    let target = match policy {
        None => "its copied place",
        Some(policy) => {
            follow(store, &name, (policy, fork), &facts, &mut request, &mut notes).await?
        }
    };
    if group.gap > 0 {
        notes.push(format!(
            "The standby no longer holds its place: {} unread messages are gone.",
            group.gap
        ));
    }
    if group.transactional && fork.kind != FailoverKind::Replica {
        notes.push(
            "It commits in its own transactions, and the mirror carries no tables. \
             If it writes any, restore them here, or fill them with a rewind that rebuilds."
                .into(),
        );
    }
    let plan =
        Plan::for_request(store.clone(), name.clone(), &facts, request, target, notes).await?;
    let mut preview = plan.preview().clone();
    add_gap(&mut preview.impact, group);
    let (policy, gap, transactional) = (policy.cloned(), group.gap, group.transactional);
    Ok((plan, GroupLanding { applied: false, policy, gap, transactional, plan: preview }))
}

/// The gap is a move of its own in the record, and one step to whoever fails over.
fn add_gap(impact: &mut Impact, group: &GroupFacts) {
    impact.skip += group.gap - group.cancelled;
    impact.cancelled += group.cancelled;
}

/// Has `request` carry `policy` out, and returns its target in words.
async fn follow(
    store: &Store,
    name: &GroupName,
    (policy, fork): (&Policy, &Fork),
    facts: &Facts,
    request: &mut Request,
    notes: &mut Vec<String>,
) -> Result<&'static str> {
    let place = store.call(FindRestartPlace { name, policy, fork }).await?;
    if let Some(oldest) = place.expired_from {
        let later = facts.floor.get().saturating_sub(oldest.get());
        let size = (oldest.get() > 0).then(|| format!(": it lands up to {later} messages later"));
        let size = size.unwrap_or_default();
        notes.push(format!("The standby no longer holds all of its margin{size}."));
    }
    if place.ends_at_skip {
        notes.push("Its margin ends at messages that it was told to pass over.".into());
    }
    if policy.restart == Restart::SuppressEffects {
        request.effects = Some(EffectsChoice::Suppress);
        if facts.status.config.effects != Effects::OneWay {
            notes
                .push("It declares no one-way effects, so its handlers may not check them.".into());
        }
    }
    let Some(targets) = place.targets else { return Ok("its own place, which its tables share") };
    request.targets = targets.into_iter().map(Some).collect();
    Ok(if policy.restart == Restart::Newest { "the newest message" } else { "an early place" })
}

/// Moves a group to where its policy puts it. `None` if another failover was faster.
pub(super) async fn place(
    store: &Store,
    stream_facts: &StreamFacts,
    fork: &Fork,
    group: &GroupFacts,
    stop_options: &StopOptions,
) -> Result<Option<GroupLanding>> {
    stop_options.report(Step::Turning {
        stream: stream_facts.stream.clone(),
        group: Some(group.group.clone()),
    });
    let began = Instant::now();
    loop {
        let (planned, mut landing) = plan(store, stream_facts, fork, group).await?;
        if landing.policy.is_none() && needs_policy(stream_facts, fork) {
            let cause = format!(
                "group {} of {} came with no policy, and waits",
                group.group, stream_facts.stream
            );
            return Err(Error::new(
                Code::PolicyMissing,
                cause,
                "Set one, and run the failover again.",
            ));
        }
        match planned.apply().with_options(stop_options.clone()).await {
            Err(error) if stop_options.should_retry(&error, began).await => {}
            Err(error) if error.code() == Code::PlanStale => {
                let waiting = store
                    .call(FindFailoverFacts {
                        stream: &stream_facts.stream,
                        kind: fork.kind,
                        lossless: false,
                    })
                    .await?
                    .groups;
                let waits = waiting.iter().any(|other| other.group == group.group);
                return if waits { Err(error) } else { Ok(None) };
            }
            applied => {
                landing.plan.impact = applied?.record().impact.clone();
                add_gap(&mut landing.plan.impact, group);
                return Ok(Some(GroupLanding { applied: true, ..landing }));
            }
        }
    }
}
