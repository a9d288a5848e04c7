//! Durable message streams with consumer groups on plain PostgreSQL.
//!
//! An acknowledged message reaches every group at least once, in its key's order, unless a
//! recorded decision passes over it. Moving a group is previewed, fenced, counted and recorded.
//!
//! The nouns lead from one to the next: [`Client`], [`Stream`], [`Group`], [`Plan`].
//!
//! ```
#![doc = include_str!("../examples/quickstart.rs")]
//! ```
//!
//! # Cancellation
//!
//! Every future is `Send`, and any may be dropped. A call that changes something then has happened
//! wholly or not at all, and can be made again. The longer procedures each say what they leave.
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `sqlx` | Producing and committing inside transactions of sqlx 0.9. |
//! | `opentelemetry` | Joins handlers' spans to their producers' traces, with `opentelemetry` 0.33. |
//!
//! A later version of either crate gets a feature of its own.
//!
//! # Compatibility
//!
//! Later versions add fields, variants and error codes, and remove none. Results serialize as the
//! command line prints them. Only settings are meant to be deserialized: a result that an earlier
//! version wrote may lack a field.

mod browse;
mod checkup;
mod client;
mod consume;
mod cutover;
mod dead_letters;
mod group;
mod held;
mod model;
mod moves;
mod produce;
mod read;
mod runtime;
mod settings;
mod standby;
mod store;
mod stream;
mod trace;
mod upkeep;

/// Its `Bytes` is what a [`Raw`] payload holds.
pub use bytes;
/// All times are its `Timestamp`s.
pub use jiff;

pub use browse::{Browse, Excerpt};
pub use checkup::Examine;
pub use client::{Client, ClientBuilder};
pub use consume::{Batch, Consume, Consumed, Delivery, Failure};
pub use cutover::{Cutover, EndWindow, OpenWindow, Retire};
pub use dead_letters::{DeadLetters, DeadPlan};
pub use group::Group;
pub use held::{ApplyHeld, HeldMessages, HeldPlan};
pub use model::checkup::{Checkup, Finding, FindingKind, GroupVitals, Severity, StreamVitals};
pub use model::code::{Code, ErrorKind};
pub use model::copies::{FailoverKind, Fork, MirrorStatus, StreamRole, Uncertain};
pub use model::curve::{LagCurve, LagPoint};
pub use model::dead::{Attempt, DeadCount, DeadFilter, DeadLetter};
pub use model::error::{Error, Result};
pub use model::group_config::{Effects, ExternalTable, GroupConfig, Ordering};
pub use model::held::{HeldCount, HeldMessage};
pub use model::ids::{MessageId, MoveId, Share};
pub use model::impact::{DeliveryImpact, Impact, Move, MoveKind, ShareImpact};
pub use model::message::Message;
pub use model::packed::Draft;
pub use model::passwords::without_passwords;
pub use model::payload::{Decode, Encode, Raw};
pub use model::planner::DeliveryChoice;
pub use model::policy::{FindBy, Policy, PolicyEntry, Restart};
pub use model::position::Position;
pub use model::preview::Preview;
pub use model::status::{
    GroupStatus, MemberStatus, Registered, RetentionHold, ShareStatus, StreamStatus,
};
pub use model::stream_config::{StreamConfig, StreamKind};
pub use model::text::Printable;
pub use model::window::{
    Placement, Reject, StreamUser, WindowGroup, WindowMode, WindowState, WindowStatus,
};
pub use moves::{Applied, Apply, Observation, Plan, Propose, Step, Verdict};
pub use produce::{Produce, ProduceBatch, Receipt};
pub use read::{Read, Reader};
pub use standby::{
    ApplyFailover, Failover, FailoverPlan, FailoverReport, GroupLanding, GroupReconciled,
    ListedMessage, Mirror, Mirrored, Reconcile, ReconcileList, ReconcileReport, Reconciliation,
    Recover, Recovered, StreamFailover, StreamReconciled,
};
pub use store::Transaction;
pub use stream::Stream;
pub use upkeep::UpkeepReport;
