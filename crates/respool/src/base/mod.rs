//! Errors, ids, sets of ids and names: what every other folder uses.

pub(crate) mod code;
pub(crate) mod error;
pub(crate) mod fields;
pub(crate) mod id_set;
pub(crate) mod ids;
pub(crate) mod meters;
pub(crate) mod millis;
pub(crate) mod mutex;
pub(crate) mod names;
pub(crate) mod passwords;
pub(crate) mod retry;
pub(crate) mod text;
