//! The files people hand to the command line: messages to produce, a group's positions, and settings.
//!
//! Differences in how a file was saved never change its meaning. Where the meaning is in doubt,
//! the reader stops and names the line instead of guessing.

mod config;
mod error;
mod messages;
mod policies;
mod positions;
#[cfg(test)]
mod testing;
mod text;
mod toml_file;

pub(crate) use config::{ConfigFile, read_config};
pub(crate) use error::{ErrorKind, InputError};
pub(crate) use messages::{FieldPath, Format, Message, Options, read_messages};
pub(crate) use policies::{read_policies, write_policies};
pub(crate) use positions::{
    Positions, SharePosition, read_offsets, read_positions, write_csv, write_json,
};
pub(crate) use text::read_text;
