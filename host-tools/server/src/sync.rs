//! Locks, and the order to stop.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Tells the background threads to end.
#[derive(Default)]
pub struct Stop {
    is_set: Mutex<bool>,
    changed: Condvar,
}

impl Stop {
    pub fn set(&self) {
        *locked(&self.is_set) = true;
        self.changed.notify_all();
    }

    /// False when it is time to stop.
    pub fn sleep(&self, time: Duration) -> bool {
        let waited = self.changed.wait_timeout_while(locked(&self.is_set), time, |is_set| !*is_set);
        !*waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

/// Nothing here is left half changed by a panic, so a poisoned lock is as good as any.
pub fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
