//! The ways in which a handler does not succeed.

use std::error::Error;
use std::fmt;
use std::time::Duration;

use crate::base::millis;
use crate::base::text::{Printable, chain, storable};

const MAX_ERROR_BYTES: usize = 4096;

/// Why a handler did not succeed.
///
/// `?` turns any error that is `Send` and `Sync`, also a boxed one or `anyhow`'s, into
/// a failure that is retried with backoff, until the group's limit makes the message a dead letter.
/// The constructors ask for something else.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "the message counts as handled unless the handler returns this"]
pub struct Failure {
    pub(super) kind: FailureKind,
    pub(super) error: Option<String>,
}

/// What a [`Failure`] asks for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// A retry with backoff: what `?` gives.
    Retry,
    /// See [`Failure::uncertain`].
    Uncertain,
    /// See [`Failure::give_up`].
    GiveUp,
    /// See [`Failure::delay`].
    Delay(Duration),
    /// See [`Failure::stop`].
    Stop,
    /// See [`Failure::stop_uncertain`].
    StopUncertain,
    /// The handler was never called, as the payload does not decode. The message is dead at once.
    Undecodable,
}

impl Failure {
    /// No retry can help: the message is a dead letter at once.
    pub fn give_up(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(FailureKind::GiveUp, error.into().as_ref())
    }

    /// The effect may or may not have happened, as when a provider never answered. The message is
    /// retried like any that fails, and is [uncertain](crate::Delivery::is_uncertain) until it
    /// succeeds. A panic and a timeout count as this.
    pub fn uncertain(error: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::of(FailureKind::Uncertain, error.into().as_ref())
    }

    /// Not now: deliver it again after `delay`. This counts as no failure.
    pub fn delay(delay: Duration) -> Self {
        Self { kind: FailureKind::Delay(delay.min(millis::LONGEST)), error: None }
    }

    /// This member cannot go on, through no fault of the message. The message stays unhandled,
    /// and the member ends cleanly.
    pub fn stop() -> Self {
        Self { kind: FailureKind::Stop, error: None }
    }

    /// A [`stop`](Self::stop) that has cut the work short, so that its effect may have happened.
    /// The message comes again as [uncertain](crate::Delivery::is_uncertain).
    pub fn stop_uncertain() -> Self {
        Self { kind: FailureKind::StopUncertain, error: None }
    }

    /// What it asks for.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The text that is recorded with the attempt. A delay and a stop have none.
    pub fn error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    pub(super) fn undecodable(error: &crate::Error) -> Self {
        let error = Some(storable(error.cause(), MAX_ERROR_BYTES));
        Self { kind: FailureKind::Undecodable, error }
    }

    fn of(kind: FailureKind, error: &(dyn Error + 'static)) -> Self {
        Self { kind, error: Some(storable(&chain(error), MAX_ERROR_BYTES)) }
    }
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::of(FailureKind::Retry, error.into().as_ref())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.error, self.kind) {
            (Some(error), _) => Printable(error).fmt(f),
            (None, FailureKind::Delay(delay)) => write!(f, "delayed by {delay:?}"),
            (None, _) => f.write_str("the member stops"),
        }
    }
}
