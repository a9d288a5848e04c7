//! The log: a stream's settings, records and chunks, and producing, fetching and counting them.

pub(crate) mod calls;
pub(crate) mod chunks;
pub(crate) mod delayed;
pub(crate) mod draft;
pub(crate) mod feed;
pub(crate) mod labels;
pub(crate) mod locate;
pub(crate) mod message;
pub(crate) mod packed;
pub(crate) mod payload;
pub(crate) mod position;
pub(crate) mod produce;
pub(crate) mod record;
pub(crate) mod registered;
pub(crate) mod scan;
pub(crate) mod schedule;
pub(crate) mod settings;
pub(crate) mod statements;
pub(crate) mod subject;
pub(crate) mod trace;
pub(crate) mod versions;

pub(crate) const SQL: &str = sql_files![
    "append",
    "chunks",
    "configure",
    "cron",
    "drain",
    "fetch",
    "firing",
    "head",
    "idempotency",
    "keys",
    "index_keys",
    "labels",
    "locate",
    "lookup",
    "measure",
    "produce",
    "rate",
    "record",
    "records",
    "register",
    "rewrite",
    "share_of",
    "size",
    "spans",
    "undrained",
    "visible",
    "write_chunks",
    // These have views, which need their functions first.
    "delays",
    "schedules"
];
