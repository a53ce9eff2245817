//! Sole ownership of a directory or a device, among processes.

use std::fs::{File, TryLockError};

/// An exclusive lock that ends when it is dropped.
#[derive(Debug)]
pub struct FileLock(File);

impl FileLock {
    pub fn try_take(file: File) -> Result<Self, TryLockError> {
        file.try_lock().map(|()| Self(file))
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough: a child that another thread is starting shares the lock until its `exec`.
        let _ = self.0.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dropped_lock_is_free_while_a_copy_of_its_descriptor_lives() {
        let directory = tempfile::tempdir().unwrap();
        let open = || File::open(directory.path()).unwrap();
        let file = open();
        let _inherited = file.try_clone().unwrap();
        let lock = FileLock::try_take(file).unwrap();
        assert!(matches!(FileLock::try_take(open()), Err(TryLockError::WouldBlock)));
        drop(lock);
        FileLock::try_take(open()).unwrap();
    }
}
