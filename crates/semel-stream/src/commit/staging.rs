//! The folder in which files are written and synced before they get their names.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use semel_core::Digest;

use crate::lock;

/// Only the holder of the root's lock may rely on what is here. Anyone may write ahead, at the risk of losing the file.
#[derive(Clone)]
pub(super) struct Staging {
    pub folder: PathBuf,
    ahead: Arc<Mutex<HashMap<Digest, Arc<Early>>>>,
}

/// A file that is written ahead of its commit.
struct Early {
    path: PathBuf,
    is_durable: OnceLock<bool>,
}

/// Removes the file when it is dropped, unless a commit has taken it.
pub(super) struct Offer {
    staging: Staging,
    sha256: Digest,
    early: Arc<Early>,
}

impl Staging {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self { folder, ahead: Arc::default() }
    }

    /// Removes what a failure has left, and what other processes have written ahead.
    pub(super) fn clear(&self) -> io::Result<()> {
        let is_offered = |name: &OsStr| lock(&self.ahead).values().any(|early| early.path.file_name() == Some(name));
        for entry in fs::read_dir(&self.folder)? {
            let entry = entry?;
            if !is_offered(&entry.file_name())
                && let Err(error) = fs::remove_file(entry.path())
                && error.kind() != io::ErrorKind::NotFound
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// Has `write` make a durable file with the digest `sha256`. If that fails, the commit meets and reports the cause.
    pub(super) fn offer(&self, sha256: Digest, write: impl FnOnce(&Path) -> io::Result<()>) -> Offer {
        let path = self.folder.join(format!("{:032x}", fastrand::u128(..)));
        let early = Arc::new(Early { path, is_durable: OnceLock::new() });
        let offer = Offer { staging: self.clone(), sha256, early: Arc::clone(&early) };
        early.is_durable.get_or_init(|| {
            lock(&self.ahead).insert(sha256, Arc::clone(&early));
            !self.folder.is_symlink() && write(&early.path).is_ok()
        });
        offer
    }

    /// The durable file that is offered with this digest, once it is written. Call it with the root's lock.
    ///
    /// Its offer may be dropped at any time, so the file is first moved to `temporary`.
    pub(super) fn take(&self, sha256: Digest, temporary: &Path) -> bool {
        let early = lock(&self.ahead).get(&sha256).cloned();
        early.is_some_and(|early| *early.is_durable.wait() && fs::rename(&early.path, temporary).is_ok())
    }
}

impl Drop for Offer {
    fn drop(&mut self) {
        let Self { staging, sha256, early } = self;
        let _ = fs::remove_file(&early.path);
        let mut ahead = lock(&staging.ahead);
        if ahead.get(sha256).is_some_and(|other| Arc::ptr_eq(other, early)) {
            ahead.remove(sha256);
        }
    }
}
