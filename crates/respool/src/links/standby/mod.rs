//! A second database: mirroring to it, failing over to it, and reconciling afterwards.
//!
//! Copies keep their ids, so two copies of a stream agree on everything below their fork. Every
//! promotion begins a new term, and a copy from an earlier term never takes messages again once it
//! has been met. Each step can be run again, so an interrupted failover is finished by repeating it.

mod allowance;
pub(crate) mod calls;
mod comparison;
pub(crate) mod copies;
mod count;
mod erasures;
mod failover;
mod handover;
mod heartbeat;
mod landing;
mod link;
mod mirror;
mod old_primary;
pub(crate) mod policy;
mod reconcile;
mod recover;
mod report;
pub(crate) mod router;
mod routes;
mod selection;
mod turns;

pub use failover::{ApplyFailover, Failover, FailoverPlan};
pub use mirror::{Mirror, Mirrored};
pub use reconcile::{ListedMessage, Reconcile, ReconcileList, Reconciliation};
pub use recover::{Recover, Recovered};
pub use report::{
    FailoverReport, GroupLanding, GroupReconciled, ReconcileReport, StreamFailover,
    StreamReconciled,
};
