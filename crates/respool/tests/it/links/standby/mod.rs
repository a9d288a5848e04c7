//! A standby: mirrored exactly, promoted by policy, and reconciled afterwards.

mod crash;
pub(crate) mod fixture;
mod interrupted;
mod leftovers;
mod mirror;
mod names;
mod places;
mod planned;
mod policies;
mod reconcile;
mod replica;
mod retention;
mod rivals;
mod routing;
mod traffic;
mod windows;
