//! Locks that outlive a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// For data that is whole between any two statements, so that a panic elsewhere does not spoil it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
