//! Deliveries and batches for unit tests of handlers. Nothing here needs a database.
//!
//! ```
//! use respool::testing::TestMember;
//! use respool::{Delivery, Failure, FailureKind};
//!
//! async fn charge(cents: Delivery<u64>) -> Result<(), Failure> {
//!     match *cents.payload() {
//!         _ if !cents.effects_allowed() => Ok(()),
//!         0 => Err(Failure::give_up("nothing to charge")),
//!         _ => Ok(()),
//!     }
//! }
//!
//! # #[tokio::main] async fn main() {
//! let member = TestMember::new("orders", "billing");
//! let failure = charge(member.message(0).deliver()).await.unwrap_err();
//! assert_eq!(failure.kind(), FailureKind::GiveUp);
//! assert_eq!(charge(member.message(0).effects_allowed(false).deliver()).await, Ok(()));
//! # }
//! ```

use std::collections::BTreeMap;
use std::sync::atomic::{self, AtomicU64};
use std::sync::{Arc, Mutex};

use jiff::Timestamp;
use tokio_util::sync::CancellationToken;

use super::context::{Caller, Context, Handout};
use super::delivery::{Batch, Delivery};
use super::failure::Failure;
use super::job::{Facts, Flags};
use crate::base::ids::{MessageId, Share};
use crate::base::mutex::lock;
use crate::base::names::GroupName;
use crate::group::settings::Ordering;
use crate::log::labels::{Kind, Label};
use crate::log::message::{Envelope, Message};
use crate::log::record::Record;

/// Stands in for a member: it makes what a handler is given, and notes what the handler says.
#[derive(Debug)]
pub struct TestMember {
    context: Context,
    last_id: AtomicU64,
    latest_call: Mutex<Option<Arc<Handout>>>,
}

impl TestMember {
    /// A member of `group`, whose keys keep their order.
    pub fn new(stream: &str, group: &str) -> Self {
        let name = GroupName { stream: stream.into(), group: group.into() };
        let context =
            Context { name, ordering: Ordering::Key, wind_down: CancellationToken::new() };
        Self { context, last_id: AtomicU64::new(0), latest_call: Mutex::new(None) }
    }

    /// Sets the group's ordering, which decides what a failure in a batch holds back.
    #[must_use]
    pub fn ordering(mut self, ordering: Ordering) -> Self {
        self.context.ordering = ordering;
        self
    }

    /// A message with the next id, on its first attempt and with effects allowed.
    pub fn message<T>(&self, payload: T) -> TestMessage<'_, T> {
        let id = MessageId::new(self.last_id.fetch_add(1, atomic::Ordering::Relaxed) + 1);
        let flags = Flags { repeat: false, effects: true, uncertain: false, effect_only: false };
        TestMessage {
            member: self,
            payload,
            id,
            share: Share::new(0),
            time: Timestamp::now(),
            key: None,
            idempotency_key: None,
            headers: BTreeMap::new(),
            subject: None,
            version: None,
            kind: Kind::Value,
            facts: Facts { flags, failures: 0, last_error: None, from_id: id },
        }
    }

    /// A batch of `messages`.
    pub fn batch<'m, T>(&self, messages: impl IntoIterator<Item = TestMessage<'m, T>>) -> Batch<T> {
        let handout = self.begin_call(true);
        let deliveries = messages.into_iter().map(|message| message.into_delivery(&handout));
        Batch { deliveries: deliveries.collect(), handout }
    }

    /// Tells the handlers to [wind down](Context::is_winding_down).
    pub fn wind_down(&self) {
        self.context.wind_down.cancel();
    }

    /// The messages of the latest batch that its handler has [failed](Batch::fail).
    pub fn failures(&self) -> BTreeMap<MessageId, Failure> {
        let call = lock(&self.latest_call);
        call.as_ref().map(|call| call.peek(|notes| notes.failures.clone())).unwrap_or_default()
    }

    /// Whether the handler of the latest delivery or batch has called `commit_within`. Here that
    /// runs nothing in the transaction.
    pub fn has_committed_within(&self) -> bool {
        let call = lock(&self.latest_call);
        call.as_ref().is_some_and(|call| call.peek(|notes| notes.receipt.is_some()))
    }

    fn begin_call(&self, is_batch: bool) -> Arc<Handout> {
        let handout = Handout::new(Caller::Test(self.context.clone()), is_batch);
        Arc::clone(lock(&self.latest_call).insert(handout))
    }
}

/// A message for a test. Each method sets what the [`Delivery`]'s method of that name returns.
#[derive(Debug)]
#[must_use = "deliver it, or put it into a batch"]
pub struct TestMessage<'m, T> {
    member: &'m TestMember,
    payload: T,
    id: MessageId,
    share: Share,
    time: Timestamp,
    key: Option<String>,
    idempotency_key: Option<String>,
    headers: BTreeMap<String, String>,
    subject: Option<String>,
    version: Option<u32>,
    kind: Kind,
    facts: Facts,
}

impl<T> TestMessage<'_, T> {
    /// Sets [`id`](Message::id).
    pub fn id(self, id: MessageId) -> Self {
        Self { id, ..self }
    }

    /// Sets [`share`](Message::share).
    pub fn share(self, share: Share) -> Self {
        Self { share, ..self }
    }

    /// Sets [`time`](Message::time). Default: now.
    pub fn time(self, time: Timestamp) -> Self {
        Self { time, ..self }
    }

    /// Sets [`key`](Message::key).
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    /// Sets [`idempotency_key`](Message::idempotency_key).
    pub fn idempotency_key(self, key: impl Into<String>) -> Self {
        Self { idempotency_key: Some(key.into()), ..self }
    }

    /// Sets one [`header`](Message::header).
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.insert(name.into(), value.into());
        self
    }

    /// Sets [`subject`](Message::subject).
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Sets [`version`](Message::version).
    pub fn version(self, version: u32) -> Self {
        Self { version: Some(version), ..self }
    }

    /// Sets [`is_tombstone`](Message::is_tombstone).
    pub fn tombstone(self, is_tombstone: bool) -> Self {
        Self { kind: if is_tombstone { Kind::Tombstone } else { Kind::Value }, ..self }
    }

    /// Sets [`attempt`](Delivery::attempt), which is at least 1.
    pub fn attempt(mut self, attempt: u32) -> Self {
        self.facts.failures = attempt.saturating_sub(1);
        self
    }

    /// Sets [`last_error`](Delivery::last_error).
    pub fn last_error(mut self, error: &str) -> Self {
        self.facts.last_error = Some(error.into());
        self
    }

    /// Sets [`is_repeat`](Delivery::is_repeat).
    pub fn repeat(mut self, is_repeat: bool) -> Self {
        self.facts.flags.repeat = is_repeat;
        self
    }

    /// Sets [`effects_allowed`](Delivery::effects_allowed).
    pub fn effects_allowed(mut self, are_allowed: bool) -> Self {
        self.facts.flags.effects = are_allowed;
        self
    }

    /// Sets [`is_uncertain`](Delivery::is_uncertain).
    pub fn uncertain(mut self, is_uncertain: bool) -> Self {
        self.facts.flags.uncertain = is_uncertain;
        self
    }

    /// Sets [`is_effect_only`](Delivery::is_effect_only).
    pub fn effect_only(mut self, is_effect_only: bool) -> Self {
        self.facts.flags.effect_only = is_effect_only;
        self
    }

    /// What a handler of single messages is given.
    ///
    /// # Panics
    ///
    /// If a key or the headers have 64 KiB or more, or no real message could have the subject or
    /// the version.
    pub fn deliver(self) -> Delivery<T> {
        let handout = self.member.begin_call(false);
        self.into_delivery(&handout)
    }

    fn into_delivery(self, handout: &Arc<Handout>) -> Delivery<T> {
        let Self { payload, id, share, time, key, idempotency_key, headers, facts, .. } = self;
        let headers = (!headers.is_empty()).then(|| serde_json::json!(headers).to_string());
        let texts = [key.as_deref(), idempotency_key.as_deref(), headers.as_deref()];
        let label =
            Label { kind: self.kind, version: self.version, subject: self.subject.as_deref() };
        let record = Record::without_payload(texts, label).expect("no real message is like this");
        let message = Message::new(Envelope { id, share, time, record }, payload);
        Delivery { message, facts, handout: Arc::clone(handout) }
    }
}
