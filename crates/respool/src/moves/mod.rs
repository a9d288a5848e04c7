//! Moving a group: capture, stop, apply, read back, resume and watch.
//!
//! A plan fixes target ids and changes nothing. Applying it stops the group, plans again from the
//! positions as they then stand, and writes all shares in one transaction that also changes every
//! lease, so no member can overwrite it. The stop lapses by itself, so whenever the operator's
//! process dies, the group is untouched or wholly moved, and goes on.

mod apply;
pub(crate) mod assess;
pub(crate) mod binding;
pub(crate) mod calls;
pub(crate) mod effects;
pub(crate) mod held;
pub(crate) mod impact;
mod many;
mod observe;
mod plan;
pub(crate) mod planner;
pub(crate) mod preview;
mod procedure;
mod propose;
mod replay;
pub(crate) mod saved;
mod step;
mod stop;
pub(crate) mod subjects;
pub(crate) mod target;

pub use apply::{Applied, Apply};
pub use many::{GroupMoved, GroupsApplied, GroupsPlan, GroupsPreview};
pub(crate) use observe::observe;
pub use observe::{Observation, Verdict};
pub use plan::Plan;
pub(crate) use procedure::Options;
pub use propose::Propose;
pub use step::Step;
pub(crate) use stop::{PATIENCE, Stop, StopOptions};
pub(crate) use target::Target;
