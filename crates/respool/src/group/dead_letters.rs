//! Listing, redriving and discarding dead letters.

use super::calls::{CountDead, CountErrors, ListDead, ResolveDead, StoredLetter, client_name};
use super::dead::{DeadCount, DeadFilter, DeadLetter, ErrorCount};
use crate::base::error::Result;
use crate::base::ids::MessageId;
use crate::base::names::GroupName;
use crate::base::text::storable_reason;
use crate::db::Store;

const PAGE: u32 = 1000;

/// A selection of one group's dead letters.
#[derive(Debug, Clone)]
#[must_use]
pub struct DeadLetters {
    store: Store,
    name: GroupName,
    filter: DeadFilter,
}

impl DeadLetters {
    pub(crate) fn new(store: Store, name: GroupName, filter: DeadFilter) -> Self {
        Self { store, name, filter }
    }

    /// How many there are.
    pub async fn count(&self) -> Result<DeadCount> {
        self.store.call(CountDead { name: &self.name, filter: &self.filter.0 }).await
    }

    /// The 20 most frequent of their last errors, each with its count.
    pub async fn count_by_error(&self) -> Result<Vec<ErrorCount>> {
        self.store.call(CountErrors { name: &self.name, filter: &self.filter.0 }).await
    }

    /// The next ones by id after `after`: at most 1,000, or about 16 MiB. Empty at the end.
    pub async fn page(&self, after: Option<MessageId>) -> Result<Vec<DeadLetter>> {
        let (name, filter, after) =
            (&self.name, &self.filter.0, after.unwrap_or(MessageId::new(0)));
        let page = self.store.call(ListDead { name, filter, after, limit: PAGE }).await?;
        let open = |StoredLetter { envelope, died_at, attempts }| DeadLetter {
            message: envelope.open_raw(),
            died_at,
            attempts,
        };
        Ok(page.into_iter().map(open).collect())
    }

    /// Plans to deliver them again, with fresh attempts. They arrive out of their keys' order.
    pub async fn redrive(self) -> Result<DeadPlan> {
        self.plan(true).await
    }

    /// Plans to give them up for good. That is recorded, with who did it.
    pub async fn discard(self) -> Result<DeadPlan> {
        self.plan(false).await
    }

    async fn plan(self, redrive: bool) -> Result<DeadPlan> {
        Ok(DeadPlan { preview: self.count().await?, letters: self, redrive, reason: None })
    }
}

/// A previewed redrive or discard. It never touches a letter that died after the preview.
#[derive(Debug)]
#[must_use = "a plan changes nothing until it is applied"]
pub struct DeadPlan {
    letters: DeadLetters,
    preview: DeadCount,
    redrive: bool,
    reason: Option<String>,
}

impl DeadPlan {
    /// The letters that it covers.
    pub fn preview(&self) -> &DeadCount {
        &self.preview
    }

    /// Why they are discarded, for the group's history. It is cut to 4 KiB.
    pub fn reason(self, reason: &str) -> Self {
        Self { reason: Some(storable_reason(reason)), ..self }
    }

    /// Carries it out, and says on how many letters. If the future is dropped, it has happened to
    /// all of them or to none.
    pub async fn apply(self) -> Result<u64> {
        let Some(newest) = self.preview.newest else { return Ok(0) };
        let DeadLetters { store, name, filter } = self.letters;
        store
            .call(ResolveDead {
                name: &name,
                filter: &filter.until(newest).0,
                redrive: self.redrive,
                client: client_name(),
                reason: self.reason.as_deref(),
            })
            .await
    }
}
