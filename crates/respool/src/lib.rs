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
//! # Finding your way
//!
//! Start with the method in the middle column. You will seldom write the names on the right: they
//! are what it takes and returns. Those that are verbs, such as [`Consume`] and [`Apply`], are
//! calls that have not begun. Set their options, and await them.
//!
//! ## Every day
//!
//! | To | Start with | It involves |
//! |---|---|---|
//! | Connect | [`Client::connect`], [`Client::builder`] | [`ClientBuilder`], [`Login`] |
//! | Create a stream or a group | [`Stream::register`], [`Group::register`] | [`StreamConfig`], [`StreamKind`], [`GroupConfig`], [`Ordering`], [`Effects`], [`ExternalTable`], [`Registered`] |
//! | Produce | [`Stream::produce`], [`Stream::produce_batch`] | [`Produce`], [`ProduceBatch`], [`Draft`], [`Receipt`] |
//! | Handle messages in a group | [`Group::consume`], [`Group::consume_batches`] | [`Consume`], [`Delivery`], [`Batch`], [`Context`], [`Failure`], [`FailureKind`], [`Consumed`] |
//! | Read without a group | [`Stream::read`], [`Stream::browse`] | [`Position`], [`Read`], [`Reader`], [`Message`], [`MessageId`], [`Share`], [`Browse`], [`Excerpt`] |
//! | Get only some subjects | [`GroupConfig::subjects`], [`Group::change_subjects`] | [`SubjectsPlan`], [`ApplySubjects`] |
//! | Change a payload's shape | [`Stream::version`], [`Stream::upcast`], [`Stream::versions`] | [`VersionStatus`] |
//! | Produce for later | [`Produce::delay`], [`Stream::delayed`] | [`DelayedMessages`], [`DelayedMessage`], [`DelayedCount`], [`Content`] |
//! | Produce on a schedule | [`Stream::schedule`], [`Client::schedule`] | [`CreateSchedule`], [`CatchUp`], [`Schedule`], [`ScheduleStatus`], [`Missed`] |
//! | Get a key's current value | [`Stream::latest`], [`Stream::table`] | [`LoadTable`], [`Table`] |
//! | Join your own transaction | [`Produce::within`], [`Delivery::commit_within`] | [`Transaction`], [`DriverError`] |
//! | Use another format than JSON | [`Encode`], [`Decode`] | [`Raw`], [`CodecError`] |
//! | Test a handler | [`testing::TestMember`] | [`testing::TestMessage`] |
//! | Tell errors apart | [`Error::kind`], [`Error::code`] | [`Error`], [`Result`], [`ErrorKind`], [`Code`] |
//! | Show other people's text | [`Printable`], [`without_passwords`] | |
//!
//! ## Keeping watch
//!
//! | To | Start with | It involves |
//! |---|---|---|
//! | See how things stand | [`Stream::status`], [`Group::status`], [`Group::lag_curve`] | [`StreamStatus`], [`RetentionHold`], [`GroupStatus`], [`ShareStatus`], [`MemberStatus`], [`Failing`], [`Standstill`], [`LagCurve`], [`LagPoint`] |
//! | Find what needs attention | [`Client::checkup`] | [`Examine`], [`Checkup`], [`Finding`], [`FindingKind`], [`Severity`], [`StreamVitals`], [`GroupVitals`] |
//! | Redrive or discard dead letters | [`Group::dead_letters`] | [`DeadFilter`], [`DeadLetters`], [`DeadLetter`], [`Attempt`], [`DeadPlan`], [`DeadCount`], [`ErrorCount`] |
//! | Erase a key | [`Stream::erase`], [`Stream::erasures`] | [`ErasurePlan`], [`Erased`], [`GroupErased`], [`ApplyErasure`], [`Erasure`] |
//! | Keep settings in a file | [`Client::export_config`], [`Client::plan_config`] | [`Config`], [`ScheduleConfig`], [`ProposeConfig`], [`ConfigPlan`], [`ConfigChange`], [`ConfigItem`], [`ChangeKind`], [`SettingChange`], [`ApplyConfig`] |
//! | Apply retention now | [`Client::upkeep`] | [`UpkeepReport`] |
//!
//! ## The bad day
//!
//! | To | Start with | It involves |
//! |---|---|---|
//! | Preview a move | [`Group::rewind`], [`Group::skip`], [`Group::undo`] | [`Propose`], [`EffectsChoice`], [`DeliveryChoice`], [`Plan`], [`Preview`], [`Impact`], [`ShareImpact`], [`DeliveryImpact`], [`Uncertain`] |
//! | Apply it, and see it through | [`Plan::apply`], [`Group::observe`], [`Group::history`] | [`Apply`], [`Step`], [`Applied`], [`Observation`], [`Verdict`], [`Move`], [`MoveId`], [`MoveKind`] |
//! | Move many groups at once | [`Client::all_groups`], [`Client::groups`] | [`Groups`], [`GroupsPlan`], [`GroupsPreview`], [`GroupsApplied`], [`GroupMoved`] |
//! | Deliver some messages again, or pass over some | [`Group::replay`], [`Group::skip_messages`] | [`ReplayStatus`] |
//! | Decide on uncertain effects | [`Group::held`] | [`HeldMessages`], [`HeldMessage`], [`HeldPlan`], [`HeldCount`], [`ApplyHeld`] |
//! | Replace a stream | [`Stream::cutover`] | [`Cutover`], [`OpenWindow`], [`EndWindow`], [`Retire`], [`WindowStatus`], [`WindowMode`], [`WindowState`], [`WindowGroup`], [`Placement`], [`Reject`], [`StreamUser`] |
//! | Come from Kafka, go to it, or move its groups | [`Client::kafka`], [`Stream::kafka_links`] | The module [`kafka`], [`KafkaImpact`] |
//! | Keep a standby | [`Client::mirror`], [`Client::set_policies`] | [`Mirror`], [`Mirrored`], [`MirrorStatus`], [`StreamRole`], [`Policy`], [`PolicyEntry`], [`Restart`], [`FindBy`] |
//! | Fail over | [`Client::failover`] | [`Failover`], [`FailoverKind`], [`FailoverPlan`], [`ApplyFailover`], [`FailoverReport`], [`StreamFailover`], [`GroupLanding`], [`Fork`] |
//! | Recover what it left behind | [`Client::reconcile`] | [`Reconcile`], [`Reconciliation`], [`ReconcileReport`], [`StreamReconciled`], [`GroupReconciled`], [`ReconcileList`], [`ListedMessage`], [`Recover`], [`Recovered`] |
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

mod base;
mod config;
mod consume;
mod db;
mod erasure;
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
pub use config::{
    ApplyConfig, ChangeKind, Config, ConfigChange, ConfigItem, ConfigPlan, ProposeConfig,
    ScheduleConfig, SettingChange,
};
pub use consume::browse::{Browse, Excerpt};
pub use consume::read::{Read, Reader};
pub use consume::table::{LoadTable, Table};
pub use consume::{Batch, Consume, Consumed, Context, Delivery, Failure, FailureKind, testing};
pub use db::endpoint::password::Login;
pub use db::transaction::{DriverError, Transaction};
pub use erasure::report::{Erased, Erasure, GroupErased};
pub use erasure::{ApplyErasure, ErasurePlan};
pub use group::curve::{LagCurve, LagPoint};
pub use group::dead::{Attempt, DeadCount, DeadFilter, DeadLetter, ErrorCount};
pub use group::dead_letters::{DeadLetters, DeadPlan};
pub use group::settings::{Effects, ExternalTable, GroupConfig, Ordering};
pub use group::status::{
    Failing, GroupStatus, MemberStatus, ReplayStatus, ShareStatus, Standstill,
};
pub use handles::client::{Client, ClientBuilder};
pub use handles::group::Group;
pub use handles::groups::Groups;
pub use handles::schedule::Schedule;
pub use handles::stream::Stream;
pub use links::cutover::window::{
    Placement, Reject, StreamUser, WindowGroup, WindowMode, WindowState, WindowStatus,
};
pub use links::cutover::{Cutover, EndWindow, OpenWindow, Retire};
pub use links::kafka;
pub use links::standby::copies::{FailoverKind, Fork, MirrorStatus, StreamRole};
pub use links::standby::policy::{FindBy, Policy, PolicyEntry, Restart};
pub use links::standby::{
    ApplyFailover, Failover, FailoverPlan, FailoverReport, GroupLanding, GroupReconciled,
    ListedMessage, Mirror, Mirrored, Reconcile, ReconcileList, ReconcileReport, Reconciliation,
    Recover, Recovered, StreamFailover, StreamReconciled,
};
pub use log::delayed::{DelayedCount, DelayedMessage, DelayedMessages};
pub use log::draft::Draft;
pub use log::message::{Content, Message};
pub use log::payload::{CodecError, Decode, Encode, Raw};
pub use log::position::Position;
pub use log::produce::{Produce, ProduceBatch, Receipt};
pub use log::registered::Registered;
pub use log::schedule::{CatchUp, CreateSchedule, Missed, ScheduleStatus};
pub use log::settings::{StreamConfig, StreamKind};
pub use log::versions::VersionStatus;
pub use moves::effects::EffectsChoice;
pub use moves::held::selection::{HeldCount, HeldMessage};
pub use moves::held::{ApplyHeld, HeldMessages, HeldPlan};
pub use moves::impact::Uncertain;
pub use moves::impact::{DeliveryImpact, Impact, KafkaImpact, Move, MoveKind, ShareImpact};
pub use moves::planner::DeliveryChoice;
pub use moves::preview::Preview;
pub use moves::subjects::{ApplySubjects, SubjectsPlan};
pub use moves::{
    Applied, Apply, GroupMoved, GroupsApplied, GroupsPlan, GroupsPreview, Observation, Plan,
    Propose, Step, Verdict,
};
pub use upkeep::UpkeepReport;
pub use upkeep::checkup::examine::Examine;
pub use upkeep::checkup::{Checkup, Finding, FindingKind, GroupVitals, Severity, StreamVitals};
pub use upkeep::status::{RetentionHold, StreamStatus};
