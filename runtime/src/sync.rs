//! Small helpers for state that threads share.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

/// Locks `mutex` even if a thread panicked while holding it, so that one crashed tool does not fail every later call.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that is computed once until it is cleared. Clearing never waits for a computation that is under way.
pub(crate) struct Cache<T>(Mutex<Arc<OnceLock<T>>>);

impl<T> Cache<T> {
    pub(crate) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(crate) fn cell(&self) -> Arc<OnceLock<T>> {
        Arc::clone(&lock(&self.0))
    }

    pub(crate) fn clear(&self) {
        *lock(&self.0) = Arc::default();
    }
}
