//! The log: a stream's settings, records and chunks, and producing, fetching and counting them.

pub(crate) mod calls;
pub(crate) mod chunks;
pub(crate) mod draft;
pub(crate) mod feed;
pub(crate) mod locate;
pub(crate) mod message;
pub(crate) mod payload;
pub(crate) mod position;
pub(crate) mod produce;
pub(crate) mod record;
pub(crate) mod registered;
pub(crate) mod scan;
pub(crate) mod settings;
pub(crate) mod statements;
pub(crate) mod trace;

pub(crate) const SQL: &str = sql_files![
    "append",
    "chunks",
    "configure",
    "drain",
    "fetch",
    "head",
    "idempotency",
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
    "write_chunks"
];
