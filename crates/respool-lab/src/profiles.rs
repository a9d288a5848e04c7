//! What the number of a profile's update says about its message.

pub(crate) const STREAM: &str = "profiles";
/// What the stream's one group sees.
pub(crate) const PATTERN: &str = "eu.>";
/// A schedule, whose messages have this subject too.
pub(crate) const CLOCK: &str = "clock";
/// A producer has so many updates for a few keys, and then goes on to others.
pub(crate) const ERA: u64 = 60;

pub(crate) fn key_of(payload: u64) -> String {
    format!("user-{}-{}", payload / ERA, payload % 4)
}

pub(crate) fn is_european(payload: u64) -> bool {
    !payload.is_multiple_of(3)
}

pub(crate) fn subject_of(payload: u64) -> &'static str {
    if is_european(payload) { "eu.updated" } else { "us.updated" }
}

pub(crate) fn version_of(payload: u64) -> u32 {
    if payload.is_multiple_of(25) { 2 } else { 1 }
}
