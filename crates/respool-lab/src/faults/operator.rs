//! The person who clears up after a round: redrives dead letters, and asks the provider about
//! each held message. The ledger is the provider.

use std::collections::HashSet;
use std::path::Path;

use respool::{Client, DeadFilter, Group, GroupStatus, MessageId};

use super::cast::ledger_in;
use crate::ledger::{self, Event, Ledger};
use crate::{Result, cents};

/// The group's status, on the stream where it lives.
pub(super) async fn status(
    client: &Client,
    stream: &str,
    group: &str,
) -> respool::Result<GroupStatus> {
    let status = client.stream::<u64>(stream).group(group).status().await?;
    match &status.lives_in {
        Some(other) => client.stream::<u64>(other).group(group).status().await,
        None => Ok(status),
    }
}

/// Takes the next step for a one-way group that is idle, and has dead letters or held messages.
pub(super) async fn clear_up(
    client: &Client,
    status: &GroupStatus,
    folder: &Path,
    ledger: &Ledger,
) -> Result<()> {
    let group = client.stream::<u64>(&status.stream).group(&status.group);
    if status.dead > 0 {
        let count = group.dead_letters(DeadFilter::default()).redrive().await?.apply().await?;
        ledger.note([Event::counted("dead letters redriven", count)]);
        return Ok(());
    }

    let (unsent, sent) = ask_provider(&group, cents::factor(&status.stream), folder).await?;
    if !sent.is_empty() {
        let count = group.held().ids(sent).dismiss().await?.apply().await?;
        ledger.note([Event::counted("held messages dismissed", count)]);
    }
    if !unsent.is_empty() {
        let count = group.held().ids(unsent).release().await?.apply().await?;
        ledger.note([Event::counted("held messages released", count)]);
    }
    Ok(())
}

/// The held messages that have had no effect, and those that have.
async fn ask_provider(
    group: &Group<u64>,
    factor: u64,
    folder: &Path,
) -> Result<(Vec<MessageId>, Vec<MessageId>)> {
    let acted = ledger::effects_of(&ledger_in(folder), group.name())?;
    let acted: HashSet<_> = acted.iter().map(|call| call.payload).collect();
    let (mut unsent, mut sent, mut last) = (Vec::new(), Vec::new(), None);
    while let page @ [.., end] = &*group.held().page(last).await? {
        for held in page {
            let payload = serde_json::from_slice::<u64>(held.message.payload())? / factor;
            if acted.contains(&payload) { &mut sent } else { &mut unsent }.push(held.message.id());
        }
        last = Some(end.message.id());
    }
    Ok((unsent, sent))
}
