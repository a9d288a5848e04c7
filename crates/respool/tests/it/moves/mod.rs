//! Moves: previewed, fenced, counted and recorded.

mod as_of;
mod binding;
mod curve;
mod deliveries;
mod effects;
mod external;
mod faults;
mod fixture;
mod model;
mod plan_files;
mod procedure;
mod random;
mod relay;
mod retention;
mod targets;
mod traffic;
mod undo;
