//! What mirrors, failovers and reconciles ask of the database.

pub(crate) mod failover;
pub(crate) mod mirror;
pub(crate) mod reconcile;
