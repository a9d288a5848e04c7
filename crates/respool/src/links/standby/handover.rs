//! A planned failover of one stream: seal the primary, drain the mirror, promote the standby.
//!
//! The promotion is the point of no return. Before it the seal can be taken back; after it, all
//! that is left is to make the seal final.

use tokio::time::Instant;

use super::calls::failover::{
    ExpectHandover, FindFailoverFacts, Promote, RequireLeader, StreamHolders, Unseal,
    WithdrawHandover,
};
use super::copies::{FailoverKind, StreamCopy, StreamRole};
use super::landing::{describe_gap, refuse_gaps};
use super::link::{Link, check_pair};
use super::old_primary::fence_outdated;
use crate::base::code::Code;
use crate::base::error::{Error, Result};
use crate::base::ids::unique_token;
use crate::db::Store;
use crate::log::calls::FindStream;
use crate::moves::{Step, Stop, StopOptions};

/// Fails unless `primary` can hand the stream over. Says whether it has, and is only sealed so far.
pub(super) async fn check(primary: &Store, standby: &Store, stream: &str) -> Result<bool> {
    let (source, target) = (primary.copy_of(stream).await?, standby.copy_of(stream).await?);
    if target.role == StreamRole::Primary && target.uid == source.uid && target.term >= source.term
    {
        return Ok(source.role == StreamRole::Sealed && target.term > source.term);
    }
    check_pair(&source, &target, standby)?;
    if source.twin != target.twin {
        let cause =
            format!("the standby has not caught up with the cut-over of stream \"{stream}\"");
        return Err(Error::new(Code::NotAStandby, cause, "Let the mirror run, then try again."));
    }
    primary.call(RequireLeader { stream }).await.map(|()| false)
}

pub(super) async fn run(
    primary: &Store,
    standby: &Store,
    stream: &str,
    accept_gap: bool,
    stop_options: &StopOptions,
) -> Result<()> {
    let handover = unique_token();
    if standby.call(ExpectHandover { stream, handover }).await? == StreamRole::Standby {
        // In a window, whatever is produced to the twin lands here too.
        let twin = primary.copy_of(stream).await?.twin;
        let streams: Vec<_> = std::iter::once(stream).chain(twin.as_deref()).collect();
        let handing_over = async {
            seal_and_drain(primary, standby, &streams, stop_options).await?;
            // The last copy may have brought a rewind that the drill could not know of.
            for stream in streams.iter().filter(|_| !accept_gap) {
                let groups = standby
                    .call(FindFailoverFacts {
                        stream,
                        kind: FailoverKind::Planned,
                        lossless: false,
                    })
                    .await?
                    .groups;
                let gaps = groups.iter().filter(|group| group.gap > 0);
                let gaps = Vec::from_iter(gaps.map(|group| describe_gap(stream, group)));
                refuse_gaps(&gaps).map_or(Ok(()), Err)?;
            }
            standby
                .call(Promote {
                    stream,
                    kind: FailoverKind::Planned,
                    handover: Some(handover),
                    lossless: false,
                })
                .await
        };
        if let Err(error) = handing_over.await {
            // If this fails too, the stream stays sealed until the operator finishes or aborts.
            if let (Ok(true), Some(twin)) =
                (call_off_one(primary, standby, stream, Some(handover)).await, &twin)
            {
                call_off_one(primary, standby, twin, None).await.ok();
            }
            return Err(error);
        }
    }
    let promoted = standby.copy_of(stream).await?;
    let later = (promoted.term, &promoted.forks[..]);
    primary.step_aside((stream, &promoted.uid), later, StreamRole::Former, standby).await
}

async fn seal_and_drain(
    primary: &Store,
    standby: &Store,
    streams: &[&str],
    stop_options: &StopOptions,
) -> Result<()> {
    let mut links = Vec::new();
    for stream in streams {
        let Some(mut link) = Link::open(primary, standby, stream).await? else {
            return primary.call(RequireLeader { stream }).await;
        };
        // Most of the copying, while producers still run.
        link.catch_up().await?;
        links.push(link);
    }

    for link in &links {
        seal(primary, standby, &link.source, stop_options).await?;
    }
    for stream in streams {
        stop_options.await_members(|fence| primary.call(StreamHolders { stream, fence })).await?;
        stop_options.await_producers(primary, stream).await?;
    }
    stop_options.report(Step::Sealed);

    for link in &mut links {
        link.catch_up().await?;
    }
    stop_options.report(Step::Drained);
    Ok(())
}

/// Seals a sealed stream anew, so that a call-off that began before this failover cannot open it.
async fn seal(
    primary: &Store,
    standby: &Store,
    source: &StreamCopy,
    stop_options: &StopOptions,
) -> Result<()> {
    let (stream, began) = (source.stream.as_str(), Instant::now());
    loop {
        // Members first: one whose handler produces to this stream could not finish after the seal.
        let mut stop = Stop::new(primary);
        let sealed = match stop.begin_for_stream(stream, stop_options).await {
            Err(error) if error.code() != Code::StreamMoved => Err(error),
            _ => {
                primary
                    .step_aside(
                        (stream, &source.uid),
                        (source.term + 1, &[]),
                        StreamRole::Sealed,
                        standby,
                    )
                    .await
            }
        };
        match sealed.and(stop.lift().await) {
            Err(error) if stop_options.should_retry(&error, began).await => {}
            sealed => return sealed,
        }
    }
}

/// Calls off the failover `handover`, or any, and says whether the primary takes producers again.
/// It does not if the standby has been promoted, or if another failover has taken this one's place.
async fn call_off_one(
    primary: &Store,
    standby: &Store,
    stream: &str,
    handover: Option<i64>,
) -> Result<bool> {
    // Read first: a failover that begins after the withdrawal then has a seal of its own.
    let source = primary.copy_of(stream).await?;
    let target = standby.copy_of(stream).await?;
    if target.uid != source.uid || !standby.call(WithdrawHandover { stream, handover }).await? {
        return Ok(false);
    }
    primary.call(Unseal { stream: &source.stream, revision: &source.revision }).await?;
    Ok(true)
}

/// Takes back the seal of the given streams, or of all, and names those that it has opened.
pub(super) async fn call_off(
    primary: &Store,
    standby: &Store,
    streams: &[String],
) -> Result<Vec<String>> {
    for stream in streams {
        primary.call(FindStream { stream }).await?;
    }
    fence_outdated(primary, standby).await?;
    let mut opened = Vec::new();
    for copy in primary.copies(None).await?.copies {
        let is_chosen = streams.is_empty()
            || streams.iter().any(|name| *name == copy.stream || Some(name) == copy.twin.as_ref());
        if copy.role == StreamRole::Former && streams.contains(&copy.stream) {
            check_pair(&copy, &standby.copy_of(&copy.stream).await?, standby)?;
        }
        if !is_chosen || copy.role != StreamRole::Sealed {
            continue;
        }
        if !call_off_one(primary, standby, &copy.stream, None).await? {
            // For the error that says where it went.
            check_pair(&copy, &standby.copy_of(&copy.stream).await?, standby)?;
        }
        opened.push(copy.stream);
    }
    Ok(opened)
}
