//! How `semel work` learns that a script is doing nothing but wait for the broker in `semel step`.
//!
//! A script is killed when its lease runs out. In an outage that would lose the outcome of a step that has finished,
//! and leave it in doubt. Locks say what the steps are doing, because they end with their process.

use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::Duration;

use semel_client::Lease;
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

const POLL: Duration = Duration::from_millis(100);
const RENEWAL_PATIENCE: Duration = Duration::from_secs(2);

/// The names of two empty files, which exist only once a step has begun.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Activity {
    steps: PathBuf,
    commands: PathBuf,
}

/// Without the file the script is simply killed as any other is, so a failure here is no error.
fn hold(path: &Path) -> Option<File> {
    File::options().append(true).create(true).open(path).ok().filter(|file| file.lock_shared().is_ok())
}

fn is_held(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}

impl Activity {
    pub(super) fn new() -> Self {
        let stem = std::env::temp_dir().join(format!("semel-{:016x}", RandomState::new().hash_one(())));
        Self { steps: stem.with_extension("steps"), commands: stem.with_extension("commands") }
    }

    /// To be held for as long as `semel step` runs.
    pub(super) fn step(&self) -> Option<File> {
        hold(&self.steps)
    }

    /// To be held for as long as a step's command runs.
    pub(super) fn command(&self) -> Option<File> {
        hold(&self.commands)
    }

    fn only_waits(&self) -> bool {
        is_held(&self.steps) && !is_held(&self.commands)
    }

    /// Completes when the lease is lost and the script may be doing something.
    pub(super) async fn must_be_killed(&self, lease: &Lease, length: Duration) {
        loop {
            lease.lost().await;
            let mut only_waits = self.only_waits();
            if !only_waits {
                return;
            }
            // A step that gets through goes on at once, and the next heartbeat may be seconds away. So ask before each
            // verdict.
            while !matches!(timeout(RENEWAL_PATIENCE, lease.extend(length)).await, Ok(Ok(()))) || lease.is_lost() {
                if !only_waits {
                    return;
                }
                sleep(POLL).await;
                only_waits = self.only_waits();
            }
        }
    }

    pub(super) fn clear(&self) {
        // Most jobs have no steps, and so no files.
        let _ = fs::remove_file(&self.steps).and_then(|()| fs::remove_file(&self.commands));
    }
}
