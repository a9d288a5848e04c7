//! A group: its settings, place, leases, delivery rows, dead letters and lag.

pub(crate) mod calls;
pub(crate) mod curve;
pub(crate) mod dead;
pub(crate) mod dead_letters;
pub(crate) mod settings;
pub(crate) mod status;
