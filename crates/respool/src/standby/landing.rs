//! Finding where a policy puts one group. It reads only what the fork has fixed, so a failover
//! that is run again finds the same place.

use tokio::time::Instant;

use super::finder::Finder;
use super::report::GroupLanding;
use crate::model::code::Code;
use crate::model::copies::{FailoverKind, Fork, Uncertain};
use crate::model::error::{Error, Result};
use crate::model::group_config::Effects;
use crate::model::impact::MoveKind;
use crate::model::names::GroupName;
use crate::model::planner::{DeliveryChoice, EffectsChoice, Request};
use crate::model::policy::{Policy, Restart};
use crate::model::stream_config::StreamKind;
use crate::moves::{Manner, Plan, Step};
use crate::store::{GroupSite, Site, Store};

pub(super) fn needs_policy(site: &Site, fork: &Fork) -> bool {
    site.kind != StreamKind::Queue && fork.kind != FailoverKind::Planned
}

pub(super) fn describe_gap(stream: &str, group: &GroupSite) -> String {
    format!("group {} of {stream} would miss {} messages", group.group, group.gap)
}

/// The refusal for these gaps, if there are any.
pub(super) fn refuse_gaps(gaps: &[String]) -> Option<Error> {
    let cause = format!("the standby lacks what is needed: {}", gaps.join("; "));
    (!gaps.is_empty())
        .then(|| Error::new(Code::GapNotAccepted, cause, "Add --accept-gap to go on without it."))
}

pub(super) async fn plan(
    store: &Store,
    site: &Site,
    fork: &Fork,
    group: &GroupSite,
) -> Result<(Plan, GroupLanding)> {
    let name = GroupName::new(&site.stream, &group.group);
    let mut facts = store.capture(&name, None).await?;
    // Promotion lifts these shares, and records the gap by itself.
    for share in facts.shares.iter_mut().filter(|share| share.position <= share.expired_id) {
        share.position = facts.floor;
    }
    let is_one_way = facts.status.config.effects == Effects::OneWay;
    let inherited = site.policy.as_ref().filter(|_| !is_one_way);
    let policy = group.policy.as_ref().or(inherited).filter(|_| needs_policy(site, fork));

    let copied_at = fork.copied_at.unwrap_or(fork.at);
    let mut finder = Finder {
        store,
        name: &name,
        facts: &facts,
        fork,
        copied_at,
        copied: Vec::new(),
        notes: Vec::new(),
    };
    finder.copied = finder.retained(store.positions_at(&name, copied_at).await?).0;
    let mut request = Request {
        targets: vec![None; facts.shares.len()],
        deliveries: DeliveryChoice::Keep,
        reason: policy.map(|policy| format!("the policy of {}", policy.owner)),
        uncertain: Some(Uncertain::default()),
        ..Request::new(MoveKind::Failover)
    };
    let doubtful = finder.count_doubtful().await?;
    if fork.kind != FailoverKind::Planned {
        request.uncertain =
            Some(Uncertain { min: 0, max: doubtful.iter().sum::<u64>() + finder.open_rows() });
    }
    let target = match policy {
        None => "its copied place",
        Some(Policy { restart: Restart::Newest, .. }) => {
            request.targets =
                facts.shares.iter().map(|share| Some(share.position.max(fork.fork_id))).collect();
            "the newest message"
        }
        Some(policy) => {
            // A replica has the group's tables as of its positions, so a margin would count twice.
            let stays = group.transactional && fork.kind == FailoverKind::Replica;
            if !stays {
                request.targets = finder.early(policy).await?;
            }
            if is_one_way || policy.restart == Restart::SuppressEffects {
                finder.stop_at_skips(&mut request.targets).await?;
            }
            if policy.restart == Restart::SuppressEffects {
                request.effects = Some(EffectsChoice::Suppress);
                request.also_off = finder.uncertain_spans(policy, group, &doubtful).await?;
                if !is_one_way {
                    finder.notes.push(
                        "It declares no one-way effects, so its handlers may not check them."
                            .into(),
                    );
                }
            }
            if stays { "its own place, which its tables share" } else { "an early place" }
        }
    };

    let mut notes = finder.notes;
    if group.gap > 0 {
        notes.push(format!(
            "The standby no longer holds its place: {} unread messages are gone.",
            group.gap
        ));
    }
    if group.transactional && fork.kind != FailoverKind::Replica {
        notes.push(
            "It commits in its own transactions, and the mirror carries no tables. \
             If it writes any, restore or rebuild them here."
                .into(),
        );
    }
    let plan =
        Plan::for_request(store.clone(), name.clone(), &facts, request, target, notes).await?;
    let mut preview = plan.preview().clone();
    preview.impact.skip += group.gap;
    let (policy, gap, transactional) = (policy.cloned(), group.gap, group.transactional);
    Ok((plan, GroupLanding { applied: false, policy, gap, transactional, plan: preview }))
}

/// Moves a group to where its policy puts it. `None` if another failover was faster.
pub(super) async fn place(
    store: &Store,
    site: &Site,
    fork: &Fork,
    group: &GroupSite,
    manner: &Manner,
) -> Result<Option<GroupLanding>> {
    manner.report(Step::Turning { stream: site.stream.clone(), group: Some(group.group.clone()) });
    let began = Instant::now();
    loop {
        let (planned, mut landing) = plan(store, site, fork, group).await?;
        if landing.policy.is_none() && needs_policy(site, fork) {
            let cause =
                format!("group {} of {} came with no policy, and waits", group.group, site.stream);
            return Err(Error::new(
                Code::PolicyMissing,
                cause,
                "Set one, and run the failover again.",
            ));
        }
        match planned.apply().in_manner(manner.clone()).await {
            Err(error) if manner.outlasts(&error, began).await => {}
            Err(error) if error.code() == Code::PlanStale => {
                let waiting = store.failover_site(&site.stream, fork.kind).await?.groups;
                let waits = waiting.iter().any(|other| other.group == group.group);
                return if waits { Err(error) } else { Ok(None) };
            }
            applied => {
                landing.plan.impact = applied?.record().impact.clone();
                landing.plan.impact.skip += landing.gap;
                return Ok(Some(GroupLanding { applied: true, ..landing }));
            }
        }
    }
}
