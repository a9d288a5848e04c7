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

mod browse;
mod checkup;
mod client;
mod consume;
mod cutover;
mod dead_letters;
mod group;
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

pub use browse::{Browse, Excerpt};
pub use checkup::Examine;
pub use client::{Client, ClientBuilder};
pub use consume::{Batch, Consume, Consumed, Delivery, Failure};
pub use cutover::{Cutover, EndWindow, OpenWindow};
pub use dead_letters::{DeadLetters, DeadPlan};
pub use group::Group;
pub use model::checkup::{Checkup, Finding, FindingKind, GroupVitals, Severity, StreamVitals};
pub use model::code::{Code, ErrorKind};
pub use model::copies::{FailoverKind, Fork, MirrorStatus, Role, Uncertain};
pub use model::curve::{LagCurve, LagPoint};
pub use model::dead::{Attempt, DeadCount, DeadFilter, DeadLetter};
pub use model::error::{Error, Result};
pub use model::group_config::{Effects, ExternalTable, GroupConfig, Ordering};
pub use model::ids::{MessageId, MoveId, Share};
pub use model::impact::{DeliveryImpact, Impact, Move, MoveKind, ShareImpact};
pub use model::message::Message;
pub use model::packed::Draft;
pub use model::payload::{Decode, Encode, Raw};
pub use model::planner::Deliveries;
pub use model::policy::{FindBy, Policy, PolicyEntry, Restart};
pub use model::position::Position;
pub use model::preview::Preview;
pub use model::status::{
    GroupStatus, MemberStatus, Registered, RetentionHold, ShareStatus, StreamStatus,
};
pub use model::stream_config::{StreamConfig, StreamKind};
pub use model::text::Printable;
pub use model::window::{
    Place, Reject, StreamUser, WindowGroup, WindowMode, WindowState, WindowStatus,
};
pub use moves::{Applied, Apply, Observation, Plan, Propose, Step, Verdict};
pub use produce::{Produce, ProduceBatch, Receipt};
pub use read::{Read, Reader};
pub use standby::{
    ApplyFailover, Failover, FailoverPlan, FailoverReport, GroupLanding, GroupReconciled, List,
    Listed, Mirror, Mirrored, Reconcile, ReconcileReport, Reconciliation, Recovered,
    StreamFailover, StreamReconciled,
};
pub use store::Transaction;
pub use stream::Stream;
pub use upkeep::UpkeepReport;
