//! Asks the databases, through the public API, what they have on record after a round.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use respool::{Client, Code, DeadFilter, ErrorKind, Position, ReconcileList, Stream, StreamKind};
use tokio::time::sleep;

use super::cast::ledger_in;
use super::script::Plot;
use super::setup::{self, CLICKS, ECHOES, MAILER, ORDERS, PROFILES, Setup};
use crate::check::{
    Effect, Evidence, Failover, GroupRecord, Kept, ProfileRecord, Recorded, StreamRecord, Style,
};
use crate::{Result, cents, ledger, sql};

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

pub(super) async fn evidence(setup: &Setup, folder: &Path, faults: u64) -> Result<Evidence> {
    let mut streams = Vec::new();
    let mut profiles = None;
    for &name in setup.streams().iter().filter(|&&name| name != CLICKS) {
        if name == PROFILES {
            profiles = Some(insist(async || profile_record(setup).await).await?);
            continue;
        }
        let client = &setup.home_of(name).client;
        let mut record = insist(async || stream_record(client, name, setup.plot).await).await?;
        if name == ORDERS && setup.plot == Plot::Cutover {
            record.failover =
                insist(async || failover(client, &setup.standby().client).await).await?;
        }
        if name == ECHOES {
            // It owes its group all that was produced on the other side of Kafka.
            record.name = CLICKS.to_owned();
        }
        streams.push(record);
    }

    let forked_at = streams.iter().find_map(|stream| Some(stream.failover.as_ref()?.at));
    let mut effects = Vec::new();
    for site in &setup.sites {
        let is_promoted = site.url == setup.primary().url;
        let sql = sql::connect(&site.server.url()).await?;
        for row in sql.query("SELECT payload, repeat, at FROM effects", &[]).await? {
            let at: Timestamp = row.get("at");
            effects.push(Effect {
                payload: row.get::<_, i64>("payload").unsigned_abs(),
                repeat: row.get("repeat"),
                at,
                after_failover: is_promoted && forked_at.is_some_and(|fork| at > fork),
            });
        }
    }
    Ok(Evidence { ledger: ledger::read(&ledger_in(folder))?, streams, profiles, effects, faults })
}

async fn stream_record(client: &Client, name: &str, plot: Plot) -> respool::Result<StreamRecord> {
    let first = client.stream::<u64>(name);
    let status = first.status().await?;
    let mut copies = vec![first];
    copies.extend(status.twin.or(status.replaced_by).map(|twin| client.stream(&twin)));

    let is_log = status.config.kind == StreamKind::Log;
    let keeps_all = is_log && !plot.has_one_history();
    let mut record = StreamRecord { name: name.to_owned(), keeps_all, ..StreamRecord::default() };
    for copy in copies.iter().filter(|_| is_log) {
        let status = copy.status().await?;
        record.shares.insert(status.stream, status.config.shares);
        record.head = record.head.max(status.head.get());
        let mut reader = copy.read(Position::Earliest).await?;
        while let Some(message) = reader.next().await? {
            record
                .retained
                .push((message.id().get(), message.payload() / cents::factor(copy.name())));
        }
    }
    for group in setup::groups(plot, name) {
        record.groups.push(group_record(&copies, group, plot).await?);
    }
    Ok(record)
}

async fn profile_record(setup: &Setup) -> respool::Result<ProfileRecord> {
    let client = &setup.primary().client;
    client.upkeep().await?;
    let stream = client.stream::<u64>(PROFILES).version(2);
    let mut record = ProfileRecord { kept: kept_in(&stream).await?, ..ProfileRecord::default() };
    for message in stream.table().await?.messages() {
        let message = message?;
        let key = message.key().unwrap_or_default().to_owned();
        let found = stream.latest(&key).await?.map(|latest| *latest.payload());
        record.latest.insert(key, [Some(*message.payload()), found]);
    }
    if setup.plot.has_standby() {
        setup.mirror_once().await?;
        record.on_standby = kept_in(&setup.standby().client.stream(PROFILES).version(2)).await?;
    }
    Ok(record)
}

async fn kept_in(stream: &Stream<u64>) -> respool::Result<Vec<Kept>> {
    let (mut reader, mut kept) = (stream.read(Position::Earliest).await?, Vec::new());
    while let Some(message) = reader.next().await? {
        let occurrence = message.header("respool-occurrence").and_then(|time| time.parse().ok());
        kept.push(occurrence.map_or(Kept::Update(*message.payload()), Kept::Occurrence));
    }
    Ok(kept)
}

async fn group_record(
    copies: &[Stream<u64>],
    name: &str,
    plot: Plot,
) -> respool::Result<GroupRecord> {
    let style = setup::style_of(name);
    // The other one-way groups leave messages behind their positions, which no record lists.
    let is_replayed = plot.has_one_history() && (style != Style::OneWay || name == MAILER);
    let (mut moves, mut dead) = (Vec::new(), BTreeSet::new());
    for copy in copies {
        let group = copy.group(name);
        let status = match group.status().await {
            // It has never crossed to the new stream.
            Err(error) if error.code() == Code::UnknownGroup => continue,
            status => status?,
        };
        let on_stream = |record| Recorded { stream: copy.name().to_owned(), record };
        moves.extend(group.history(u32::MAX >> 1).await?.into_iter().map(on_stream));
        if status.lives_in.is_none() {
            let (letters, mut last) = (group.dead_letters(DeadFilter::default()), None);
            while let page @ [.., end] = &*letters.page(last).await? {
                dead.extend(page.iter().map(|letter| letter.message.id().get()));
                last = Some(end.message.id());
            }
        }
    }
    moves.sort_by_key(|recorded| recorded.record.time);
    Ok(GroupRecord { name: name.to_owned(), style, is_replayed, moves, dead })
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
        let stored = serde_json::from_slice::<u64>(listed.message.payload());
        stranded.extend(stored.map(|stored| stored / cents::factor(listed.stream)));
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
