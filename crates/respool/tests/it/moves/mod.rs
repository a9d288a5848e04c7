//! Moves: previewed, fenced, counted and recorded.

mod as_of;
mod binding;
mod deliveries;
mod effects;
mod faults;
pub(crate) mod fixture;
mod many;
mod model;
mod named;
mod one_way;
mod plan_files;
mod procedure;
mod random;
mod replays;
mod retention;
mod targets;
mod traffic;
mod undo;
