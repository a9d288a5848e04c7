//! Names, positions, spans, settings and plans. Nothing here does I/O.

pub(crate) mod checkup;
pub(crate) mod code;
pub(crate) mod copies;
pub(crate) mod curve;
pub(crate) mod dead;
pub(crate) mod error;
pub(crate) mod group_config;
pub(crate) mod ids;
pub(crate) mod impact;
pub(crate) mod message;
pub(crate) mod millis;
pub(crate) mod names;
pub(crate) mod packed;
pub(crate) mod payload;
pub(crate) mod planner;
pub(crate) mod policy;
pub(crate) mod position;
pub(crate) mod preview;
pub(crate) mod ranges;
pub(crate) mod record;
pub(crate) mod status;
pub(crate) mod stream_config;
pub(crate) mod text;
pub(crate) mod translate;
pub(crate) mod window;
