//! A file to lock, which is unlocked when it is dropped.

use std::fs::{File, TryLockError};
use std::io;

/// Closing a file is not enough: a child that is being started has a copy of it, and so would keep the lock a while.
pub(crate) struct FileLock(pub File);

impl FileLock {
    pub(crate) fn try_take(&self) -> io::Result<bool> {
        is_taken(self.0.try_lock())
    }

    /// Whether another has taken it. Several may ask at once.
    pub(crate) fn is_held(&self) -> io::Result<bool> {
        let is_free = is_taken(self.0.try_lock_shared())?;
        if is_free { self.0.unlock().map(|()| false) } else { Ok(true) }
    }

    /// Like [`try_take`](Self::try_take), but outlasts those who only ask whether it [is held](Self::is_held).
    pub(crate) fn take_unless_held(&self) -> io::Result<bool> {
        while !self.try_take()? {
            if self.is_held()? {
                return Ok(false);
            }
            std::thread::yield_now();
        }
        Ok(true)
    }
}

fn is_taken(result: Result<(), TryLockError>) -> io::Result<bool> {
    match result {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
