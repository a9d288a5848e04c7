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

/// The named files of the `sql` folder beside the caller, as one text.
macro_rules! sql_files {
    ($($name:literal),* $(,)?) => {
        concat!($(include_str!(concat!("sql/", $name, ".sql")), "\n",)*)
    };
}

mod base;
mod consume;
mod db;
mod group;
mod handles;
#[cfg(test)]
mod layers;
mod links;
mod log;
mod moves;
mod upkeep;

/// Its `Bytes` is what a [`Raw`] payload holds.
pub use bytes;
/// All times are its `Timestamp`s.
pub use jiff;

pub use base::code::{Code, ErrorKind};
pub use base::error::{Error, Result};
pub use base::ids::{MessageId, MoveId, Share};
pub use base::passwords::without_passwords;
pub use base::text::Printable;
pub use consume::browse::{Browse, Excerpt};
pub use consume::read::{Read, Reader};
pub use consume::{Batch, Consume, Consumed, Delivery, Failure};
pub use db::endpoint::password::Login;
pub use db::transaction::Transaction;
pub use group::curve::{LagCurve, LagPoint};
pub use group::dead::{Attempt, DeadCount, DeadFilter, DeadLetter};
pub use group::dead_letters::{DeadLetters, DeadPlan};
pub use group::settings::{Effects, ExternalTable, GroupConfig, Ordering};
pub use group::status::{GroupStatus, MemberStatus, ShareStatus};
pub use handles::client::{Client, ClientBuilder};
pub use handles::group::Group;
pub use handles::stream::Stream;
pub use links::cutover::window::{
    Placement, Reject, StreamUser, WindowGroup, WindowMode, WindowState, WindowStatus,
};
pub use links::cutover::{Cutover, EndWindow, OpenWindow, Retire};
pub use links::standby::copies::{FailoverKind, Fork, MirrorStatus, StreamRole};
pub use links::standby::policy::{FindBy, Policy, PolicyEntry, Restart};
pub use links::standby::{
    ApplyFailover, Failover, FailoverPlan, FailoverReport, GroupLanding, GroupReconciled,
    ListedMessage, Mirror, Mirrored, Reconcile, ReconcileList, ReconcileReport, Reconciliation,
    Recover, Recovered, StreamFailover, StreamReconciled,
};
pub use log::draft::Draft;
pub use log::message::Message;
pub use log::payload::{Decode, Encode, Raw};
pub use log::position::Position;
pub use log::produce::{Produce, ProduceBatch, Receipt};
pub use log::registered::Registered;
pub use log::settings::{StreamConfig, StreamKind};
pub use moves::held::selection::{HeldCount, HeldMessage};
pub use moves::held::{ApplyHeld, HeldMessages, HeldPlan};
pub use moves::impact::Uncertain;
pub use moves::impact::{DeliveryImpact, Impact, Move, MoveKind, ShareImpact};
pub use moves::planner::DeliveryChoice;
pub use moves::preview::Preview;
pub use moves::{Applied, Apply, Observation, Plan, Propose, Step, Verdict};
pub use upkeep::UpkeepReport;
pub use upkeep::status::{RetentionHold, StreamStatus};

/// The current definition of every SQL function, with the folders in their order.
const FUNCTIONS: &[&str] = &[
    base::SQL,
    db::SQL,
    log::SQL,
    group::SQL,
    consume::SQL,
    moves::SQL,
    links::SQL,
    links::cutover::SQL,
    links::standby::SQL,
    upkeep::SQL,
    handles::SQL,
];
pub use upkeep::checkup::examine::Examine;
pub use upkeep::checkup::{Checkup, Finding, FindingKind, GroupVitals, Severity, StreamVitals};
