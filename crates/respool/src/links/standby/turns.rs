//! Which of a mirror's streams have to copy their places. The idle ones are confirmed all at once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use tokio::sync::watch;

use super::calls::mirror::{ConfirmCopies, DatabaseId, NoteConfirmed, Survey};
use crate::base::error::Result;
use crate::base::millis;
use crate::base::mutex::lock;
use crate::db::Store;

type Fingerprint = Option<i64>;

#[derive(Default)]
pub(super) struct Turns(Mutex<BTreeMap<String, Progress>>);

#[derive(Default)]
struct Progress {
    /// Sent whenever it is the stream's turn.
    latest: watch::Sender<Fingerprint>,
    /// What the stream's last turn began with, once that is over.
    done: Fingerprint,
    /// It has a standby that follows it.
    is_copied: bool,
}

/// One stream's end of [`Turns`].
pub(super) struct Turn<'a> {
    turns: &'a Turns,
    stream: &'a str,
    latest: watch::Receiver<Fingerprint>,
    begun_with: Fingerprint,
}

impl Turns {
    pub(super) fn of<'a>(&'a self, stream: &'a str) -> Turn<'a> {
        let latest = lock(&self.0).entry(stream.to_owned()).or_default().latest.subscribe();
        Turn { turns: self, stream, latest, begun_with: None }
    }

    /// Gives a turn to every stream that `survey`, which is `age` old, does not show to be idle.
    pub(super) async fn hand_out(
        &self,
        survey: &Survey,
        age: Duration,
        (primary, standby): (&Store, &Store),
    ) -> Result<()> {
        let now: BTreeMap<_, _> =
            survey.streams.iter().map(|one| (one.stream.as_str(), one.fingerprint)).collect();
        let mut idle = Vec::new();
        lock(&self.0).retain(|stream, progress| {
            match now.get_key_value(stream.as_str()) {
                Some((&name, &now)) if now.is_some() && now == progress.done => {
                    idle.extend(progress.is_copied.then_some(name));
                }
                other => _ = progress.latest.send_replace(other.and_then(|(_, &now)| now)),
            }
            !progress.latest.is_closed()
        });
        if idle.is_empty() {
            return Ok(());
        }

        let Survey { at, database_id: primary_id, .. } = survey;
        let confirm =
            ConfirmCopies { streams: &idle, primary_id, at: *at, age_ms: millis::of(age) };
        let whole: BTreeSet<_> = standby.call(confirm).await?;
        // A turn shows what has become of the others: a promotion, say.
        for stream in idle.into_iter().filter(|&stream| !whole.contains(stream)) {
            lock(&self.0).get(stream).inspect(|progress| progress.latest.send_modify(|_| {}));
        }
        let standby_id = &standby.call(DatabaseId {}).await?;
        primary.call(NoteConfirmed { streams: &whole, standby_id }).await
    }
}

impl Turn<'_> {
    /// Comes before the work, so that whatever changes meanwhile brings another turn.
    pub(super) fn begin(&mut self) {
        self.begun_with = *self.latest.borrow_and_update();
        self.note(None, false);
    }

    pub(super) fn end(&self, is_copied: bool) {
        self.note(self.begun_with, is_copied);
    }

    /// Cancel safe.
    pub(super) async fn next(&mut self) {
        self.latest.changed().await.ok();
    }

    fn note(&self, done: Fingerprint, is_copied: bool) {
        if let Some(progress) = lock(&self.turns.0).get_mut(self.stream) {
            (progress.done, progress.is_copied) = (done, is_copied);
        }
    }
}
