//! The ways in which a handler does not succeed.

use std::error::Error;
use std::time::Duration;

use crate::base::millis;
use crate::base::text::{chain, storable};

const MAX_ERROR_BYTES: usize = 4096;

/// Why a handler did not succeed.
///
/// `?` turns any error that is `Send` and `Sync`, also a boxed one or `anyhow`'s, into
/// a failure that is retried with backoff, until the group's limit makes the message a dead letter.
/// The constructors ask for something else.
#[derive(Debug)]
#[must_use = "the message counts as handled unless the handler returns this"]
pub struct Failure(pub(super) Cause);

#[derive(Debug)]
pub(super) enum Cause {
    Error(String),
    /// The call ended with no word on what it had done.
    Uncertain(String),
    /// Dead at once, unless so many are that the fault must be the member's.
    Undecodable(String),
    GaveUp(String),
    Delayed(Duration),
    Stop,
}

impl Failure {
    /// No retry can help: the message is a dead letter at once.
    pub fn give_up(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Cause::GaveUp(describe(error.into().as_ref())))
    }

    /// The effect may or may not have happened, as when a provider never answered. The message is
    /// retried like any that fails, and is [uncertain](crate::Delivery::is_uncertain) until it
    /// succeeds. A panic and a timeout count as this.
    pub fn uncertain(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self(Cause::Uncertain(describe(error.into().as_ref())))
    }

    /// Not now: deliver it again after `delay`. This counts as no failure.
    pub fn delay(delay: Duration) -> Self {
        Self(Cause::Delayed(delay.min(millis::LONGEST)))
    }

    /// This member cannot go on, through no fault of the message. The message stays unhandled,
    /// and the member ends cleanly.
    pub fn stop() -> Self {
        Self(Cause::Stop)
    }

    pub(super) fn undecodable(error: &crate::Error) -> Self {
        Self(Cause::Undecodable(storable(error.cause(), MAX_ERROR_BYTES)))
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Cause::Error(describe(error.into().as_ref())))
    }
}

fn describe(error: &(dyn Error + 'static)) -> String {
    storable(&chain(error), MAX_ERROR_BYTES)
}
