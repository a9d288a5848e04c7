//! Locking a mutex.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// No critical section of ours can be left half done, so a poisoned lock is as good as any.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
