//! What readers and members of one client share: its wake-ups, and how they fetch and retry.

mod feed;
mod meters;
mod patience;
mod pulse;
mod router;
mod routes;
mod scan;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use feed::{Feed, Page};
pub(crate) use meters::{MemberMeters, ProducerMeters};
pub(crate) use patience::{FOREVER, patiently};
pub(crate) use pulse::{Pulse, Seat, Standing};
pub(crate) use router::{Home, Router};
pub(crate) use scan::Scan;

/// No critical section of ours can be left half done, so a poisoned lock is as good as any.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
