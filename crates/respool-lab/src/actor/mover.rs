//! An operator who never stops moving groups.

use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use respool::{Code, Effects, Group, GroupStatus, Move, MoveKind, Plan, Position, Propose};
use tokio::time::sleep;

use super::Actor;
use crate::ledger::Event;

/// Shorter than some freezes, so that some moves fail and some fence.
const WAIT: Duration = Duration::from_millis(700);

#[derive(Debug, clap::Args)]
pub(super) struct Options {
    stream: String,
    #[arg(required = true)]
    groups: Vec<String>,
    /// Never skip, so that no message is excused. Rebuild, replay and move all groups at once instead.
    #[arg(long)]
    no_skips: bool,
}

pub(super) async fn run(actor: &Actor, options: &Options, mut rng: Rng) {
    while !actor.end.is_cancelled() {
        let group = &options.groups[rng.usize(..options.groups.len())];
        let moved = if options.no_skips && rng.u8(..6) == 0 {
            rewind_all(actor, options, &mut rng).await
        } else {
            move_once(actor, options, group, &mut rng).await
        };
        if let Err(error) = moved
            // A move can be lost with its database before it is read back.
            && error.code() != Code::Forked
        {
            actor.shrug(error).await;
        }
        sleep(Duration::from_millis(rng.u64(100..700))).await;
    }
}

async fn rewind_all(actor: &Actor, options: &Options, rng: &mut Rng) -> respool::Result<()> {
    let mut names = Vec::new();
    for group in &options.groups {
        names.push((actor.find_group(&options.stream, group).await?.0, group.clone()));
    }
    let lately = Position::AsOfAgo(Duration::from_millis(rng.u64(1..400)));
    let plan = actor.client.groups(names).rewind(lately).suppress_effects().await?;
    let apply = plan.apply().wait(WAIT);
    if rng.bool() { apply.fence() } else { apply }.await?;
    actor.ledger.note([Event::counted("plans for many groups", 1)]);
    Ok(())
}

async fn move_once(
    actor: &Actor,
    options: &Options,
    group: &str,
    rng: &mut Rng,
) -> respool::Result<()> {
    let (stream, group) = actor.find_group(&options.stream, group).await?;
    let status = group.status().await?;
    // Until then the group's place has ids ahead of its positions, which no record shows.
    // A failover carries them along, and there are three at most.
    let recent = group.history(4).await?;
    let arrival = recent.iter().find(|record| record.kind != MoveKind::Failover);
    let is_past_arrival = arrival.is_none_or(|arrival| {
        arrival.kind != MoveKind::Cutover
            || status.oldest_unread_time.is_none_or(|oldest| oldest > arrival.time)
    });
    if !is_past_arrival {
        return Ok(());
    }
    let mut proposal = match recent.first().filter(|latest| can_be_undone(latest)) {
        Some(latest) if rng.u8(..4) == 0 => group.undo(latest.id),
        _ => propose(&group, &status, options.no_skips, rng),
    };
    if status.config.effects == Effects::OneWay {
        proposal = proposal.suppress_effects();
    }
    let plan = proposal.await;
    let time_of = |record: &Move| record.time;
    // The move to undo may have been lost with its database just now.
    if plan.as_ref().is_err_and(|error| error.code() == Code::UnknownMove)
        && group.history(1).await?.first().map(time_of) != recent.first().map(time_of)
    {
        return Ok(());
    }
    apply(actor, &stream, group.name(), plan?, rng.bool()).await
}

fn can_be_undone(record: &Move) -> bool {
    match record.kind {
        MoveKind::Rewind | MoveKind::Replay | MoveKind::Skip => true,
        // A replay that was called off cannot be taken up again.
        MoveKind::Undo => record.impact.selection.is_none(),
        _ => false,
    }
}

fn propose(group: &Group<u64>, status: &GroupStatus, no_skips: bool, rng: &mut Rng) -> Propose {
    let a_moment_ago = Timestamp::now() - Duration::from_millis(rng.u64(..800));
    let proposal = match rng.u8(..6) {
        0 => group.rewind(Position::AsOf(a_moment_ago)),
        1 => group.rewind(Position::AtTime(a_moment_ago)),
        2 | 3 => group.rewind(Position::Back(rng.u64(1..100))),
        4 if no_skips => group.rewind(Position::Back(rng.u64(1..50))).rebuild(),
        _ if no_skips => return group.replay(Position::Back(rng.u64(1..50))),
        4 => group.skip(Position::Forward(rng.u64(1..20))),
        _ => group.skip(Position::Head),
    };
    match rng.u8(..4) {
        0 => proposal.shares(rng.choose_multiple(status.shares.iter().map(|on| on.share), 2)),
        _ => proposal,
    }
}

/// Applies a plan, and notes the record that it is given.
pub(super) async fn apply(
    actor: &Actor,
    stream: &str,
    group: &str,
    plan: Plan,
    fence: bool,
) -> respool::Result<()> {
    let apply = plan.apply().wait(WAIT);
    let applied = if fence { apply.fence() } else { apply }.await?;
    let record = Box::new(applied.record().clone());
    actor.ledger.note([Event::Moved { stream: stream.into(), group: group.into(), record }]);
    Ok(())
}
