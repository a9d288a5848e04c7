//! A running mirror tells the standby that the primary still answers, and a failover listens.
//!
//! A recent heartbeat proves nothing, since the primary may have died just after it. Only one that
//! is newer than the failover itself does.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::calls::mirror::{DatabaseId, Heartbeat, LatestHeartbeat, NoteHeartbeat, ReadClock};
use crate::base::error::Result;
use crate::db::Store;

const BEAT_EVERY: Duration = Duration::from_secs(1);
/// A primary that has not been heard of for this long is taken for lost.
pub(super) const SILENCE: Duration = Duration::from_secs(5);
const LISTEN_EVERY: Duration = Duration::from_millis(100);

pub(super) async fn beat(primary: &Store, standby: &Store) -> Result<()> {
    let before = standby.call(ReadClock {}).await?;
    standby
        .call(NoteHeartbeat {
            primary_id: &primary.call(DatabaseId {}).await?,
            heard_after: before,
        })
        .await
}

/// Beats on connections of its own, so that neither a long copy nor a slow pace silences it.
pub(super) async fn keep_beating(primary: &Store, standby: &Store) -> Result<Infallible> {
    let (primary, standby) = (primary.on_new_connection()?, standby.on_new_connection()?);
    loop {
        sleep(BEAT_EVERY).await;
        // The copying reports what is wrong with either database.
        timeout(SILENCE, beat(&primary, &standby)).await.ok();
    }
}

/// A heartbeat from the primary of any of `streams` that is newer than this call. It waits for one
/// until the last is [`SILENCE`] old, and so not at all where no mirror has run lately.
pub(super) async fn listen(standby: &Store, streams: &[&str]) -> Result<Option<Heartbeat>> {
    let (began, deadline) = (standby.call(ReadClock {}).await?, Instant::now() + SILENCE);
    loop {
        // Before the look, so that a slow answer cannot make an old look pass for silence.
        let asked = Instant::now();
        let Some(latest) = standby.call(LatestHeartbeat { streams }).await? else {
            return Ok(None);
        };
        let Ok(age) = Duration::try_from(began.duration_since(latest.heard_after)) else {
            return Ok(Some(latest));
        };
        if deadline.saturating_duration_since(asked) <= age {
            return Ok(None);
        }
        sleep(LISTEN_EVERY).await;
    }
}
