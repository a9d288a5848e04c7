//! A group: its settings, place, leases, delivery rows, dead letters and lag.

pub(crate) mod calls;
pub(crate) mod curve;
pub(crate) mod dead;
pub(crate) mod dead_letters;
pub(crate) mod settings;
pub(crate) mod status;

pub(crate) const SQL: &str = sql_files![
    "batches",
    "commit",
    "jobs",
    "receipts",
    "configure",
    "dead_letters",
    "delete",
    "deliveries",
    "external",
    "gaps",
    "hidden",
    "lag_curve",
    "leases",
    "left_jobs",
    "lookup",
    "place",
    "poison",
    "register",
    "status",
    "successes",
    "versions"
];
