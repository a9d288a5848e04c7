//! An operator's steps, as of a cut-over or a failover. Each is tried until it is done, by as many
//! processes as it takes.

use std::time::Duration;

use respool::{Code, Placement, Position, StreamConfig};

use super::{Actor, mover};
use crate::ledger::Event;
use crate::{Result, cents};

const WAIT: Duration = Duration::from_secs(3);

#[derive(Debug, clap::Subcommand)]
pub(super) enum Step {
    /// Makes a stream like OLD but for its shares, and opens a window to it, with a backfill.
    Open { old: String, new: String, shares: u16 },
    /// Moves a group to the new stream.
    CutOver { old: String, group: String },
    /// Returns a group to the old stream.
    CutBack { old: String, group: String },
    /// Closes the window.
    Close { old: String },
    /// Fails over from the database to the standby, both of which run.
    HandOver,
    /// Promotes the standby, as the database is lost.
    Promote,
    /// Brings to the standby what only the database had.
    Recover,
    /// Places the groups that wait, after a replica was promoted or a dump restored.
    Resume,
    /// Lets a one-way group's latest messages have their effects once more.
    Allow { stream: String, group: String },
}

impl Step {
    pub(super) async fn take(&self, actor: &Actor) -> Result<()> {
        while let Err(error) = self.attempt(actor).await {
            if actor.end.is_cancelled() {
                return Err(error.into());
            }
            actor.shrug(error).await;
        }
        Ok(())
    }

    async fn attempt(&self, actor: &Actor) -> respool::Result<()> {
        let stream = |name: &str| actor.client.stream::<u64>(name);
        match self {
            Self::Open { old, new, shares } => {
                let config: StreamConfig = stream(old).config().await?;
                // Beside the old one. A client with both URLs might choose the other database.
                let primary = actor.client_of(actor.urls.len() - 1).await?;
                primary.stream::<u64>(new).register(config.shares(*shares)).await?;
                let mut open = stream(old).cutover().open(new).backfill();
                let converts = cents::factor(new) > 1;
                if converts {
                    open = open.convert("cents.there").convert_back("cents.back");
                }
                open.await?;
                actor.ledger.note([Event::counted("windows that convert", converts.into())]);
            }
            Self::CutOver { old, group } | Self::CutBack { old, group } => {
                let (lives_on, _) = actor.find_group(old, group).await?;
                let cutover = stream(old).cutover();
                let proposal = match (self, lives_on == *old) {
                    (Self::CutOver { .. }, true) => cutover.move_group(group, Placement::Exact),
                    (Self::CutBack { .. }, false) => cutover.move_back(group, Placement::Exact),
                    _ => return Ok(()),
                };
                mover::apply(actor, &lives_on, group, proposal.await?, true).await?;
            }
            Self::Close { old } => stream(old).cutover().close().force().wait(WAIT).await?,
            Self::HandOver => {
                let (primary, standby) = (actor.client_of(0).await?, actor.client_of(1).await?);
                standby.planned_failover(&primary).await?.apply().wait(WAIT).await?;
            }
            Self::Promote => {
                drop(actor.client_of(1).await?.failover().force().await?.apply().await?)
            }
            Self::Recover => {
                let (lost, promoted) = (actor.client_of(0).await?, actor.client_of(1).await?);
                let recovered = promoted.reconcile(Some(&lost)).await?.recover().await?;
                let count = Event::counted("messages stranded and recovered", recovered.appended);
                actor
                    .ledger
                    .note([count, Event::counted("stranded values dropped", recovered.superseded)]);
            }
            Self::Resume => match actor.client.replica_failover().await {
                // An earlier attempt got through.
                Err(error) if error.code() == Code::NoFork => {}
                plan => drop(plan?.apply().await?),
            },
            Self::Allow { stream, group } => allow_effects(actor, stream, group).await?,
        }
        Ok(())
    }
}

async fn allow_effects(actor: &Actor, stream: &str, name: &str) -> respool::Result<()> {
    let (stream, group) = actor.find_group(stream, name).await?;
    // On a live group the plan would be stale at once.
    group.pause().await?;
    let rewind = async {
        group.wait_for_pause(WAIT).await?;
        let plan = group.rewind(Position::Back(20)).allow_effects().await?;
        let head = group.status().await?.head.get();
        let lowest = plan.preview().impact.shares.iter().map(|share| share.to.get()).min();
        let ids = lowest.unwrap_or(head)..head;
        actor.ledger.note([Event::Allowed { group: name.to_owned(), ids }]);
        mover::apply(actor, &stream, name, plan, true).await
    };
    let rewound = rewind.await;
    // Also after a failure: retention may have left nothing to go back to until the group moves on.
    group.resume().await?;
    rewound
}
