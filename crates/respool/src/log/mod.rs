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
