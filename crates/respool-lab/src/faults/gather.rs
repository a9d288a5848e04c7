//! Asks the databases, through the public API, what they have on record after a round.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use respool::{Client, Code, DeadFilter, ErrorKind, Position, ReconcileList, Stream};
use tokio::time::sleep;

use super::cast::ledger_in;
use super::ground::{ACCOUNTS, INDEXER, MAILER, ORDER_GROUPS, ORDERS, Site, TICKER, TICKS};
use crate::check::{Effect, Evidence, Failover, GroupRecord, Recorded, StreamRecord, Style};
use crate::{Result, ledger, sql};

/// Tries a few times, since pooled connections may date from before a crash.
pub(super) async fn insist<T>(attempt: impl AsyncFn() -> respool::Result<T>) -> Result<T> {
    for _ in 0..50 {
        match attempt().await {
            Err(error) if error.kind() == ErrorKind::TryAgain => {}
            result => return Ok(result?),
        }
        sleep(Duration::from_millis(100)).await;
    }
    Ok(attempt().await?)
}

pub(super) async fn is_idle(client: &Client, stream: &str, group: &str) -> bool {
    let status = async |stream: &str| client.stream::<u64>(stream).group(group).status().await;
    let Ok(first) = status(stream).await else { return false };
    match &first.lives_in {
        Some(other) => status(other).await.is_ok_and(|status| status.is_idle()),
        None => first.is_idle(),
    }
}

pub(super) async fn evidence(sites: &[Site; 2], primary: usize, folder: &Path) -> Result<Evidence> {
    let (client, other) = (&sites[primary].client, &sites[1 - primary].client);
    let mut orders = insist(async || stream_record(client, ORDERS, &ORDER_GROUPS).await).await?;
    orders.failover = insist(async || failover(client, other).await).await?;
    let ticks = insist(async || stream_record(&sites[0].client, TICKS, &[TICKER]).await).await?;

    let mut effects = Vec::new();
    for (n, site) in sites.iter().enumerate() {
        let sql = sql::connect(&site.server.url()).await?;
        for row in sql.query("SELECT payload, repeat, at FROM effects", &[]).await? {
            let at: Timestamp = row.get("at");
            let forked_at = orders.failover.as_ref().map(|failover| failover.at);
            effects.push(Effect {
                payload: row.get::<_, i64>("payload").unsigned_abs(),
                repeat: row.get("repeat"),
                after_failover: n == primary && forked_at.is_some_and(|fork| at > fork),
            });
        }
    }
    Ok(Evidence {
        ledger: ledger::read(&ledger_in(folder))?,
        streams: vec![orders, ticks],
        effects,
    })
}

async fn stream_record(
    client: &Client,
    name: &str,
    groups: &[&str],
) -> respool::Result<StreamRecord> {
    let first = client.stream::<u64>(name);
    let status = first.status().await?;
    let mut copies = vec![first];
    copies.extend(status.twin.or(status.replaced_by).map(|twin| client.stream(&twin)));

    let mut record = StreamRecord { name: name.to_owned(), ..StreamRecord::default() };
    for copy in &copies {
        let status = copy.status().await?;
        record.shares.insert(status.stream, status.config.shares);
        record.head = record.head.max(status.head.get());
        let mut reader = copy.read(Position::Earliest).await?;
        while let Some(message) = reader.next().await? {
            record.retained.push((message.id().get(), *message.payload()));
        }
    }
    for group in groups {
        record.groups.push(group_record(&copies, group).await?);
    }
    Ok(record)
}

async fn group_record(copies: &[Stream<u64>], name: &str) -> respool::Result<GroupRecord> {
    let style = match name {
        INDEXER => Style::Flaky,
        MAILER => Style::OneWay,
        ACCOUNTS => Style::Transactional,
        _ => Style::Plain,
    };
    let (mut moves, mut dead) = (Vec::new(), BTreeSet::new());
    for copy in copies {
        let group = copy.group(name);
        let on_stream = |record| Recorded { stream: copy.name().to_owned(), record };
        moves.extend(group.history(u32::MAX >> 1).await?.into_iter().map(on_stream));
        if group.status().await?.lives_in.is_none() {
            let (letters, mut last) = (group.dead_letters(DeadFilter::default()), None);
            while let page @ [.., end] = &*letters.page(last).await? {
                dead.extend(page.iter().map(|letter| letter.message.id().get()));
                last = Some(end.message.id());
            }
        }
    }
    moves.sort_by_key(|recorded| recorded.record.time);
    Ok(GroupRecord { name: name.to_owned(), style, moves, dead })
}

async fn failover(promoted: &Client, lost: &Client) -> respool::Result<Option<Failover>> {
    let reconciliation = match promoted.reconcile(Some(lost)).await {
        Err(error) if error.code() == Code::NoFailover => return Ok(None),
        result => result?,
    };
    let report = reconciliation.report();
    let forks = report.streams.iter().map(|stream| &stream.fork);
    let Some(fork) = forks.max_by_key(|fork| fork.fork_id) else { return Ok(None) };

    let mut stranded = BTreeSet::new();
    let list = reconciliation.export(ReconcileList::Stranded, |listed| {
        stranded.extend(serde_json::from_slice::<u64>(listed.message.payload()));
        Ok::<_, respool::Error>(())
    });
    list.await?;
    let groups = report.groups.iter().map(|group| (group.group.clone(), group.clone()));
    Ok(Some(Failover {
        at: fork.at,
        fork_id: fork.fork_id.get(),
        copied_at: fork.copied_at.unwrap_or(Timestamp::MIN),
        stranded_count: report.stranded.unwrap_or_default(),
        stranded,
        groups: BTreeMap::from_iter(groups),
    }))
}
