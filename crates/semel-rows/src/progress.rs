//! How far a file has been read, and what was passed over on the way.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError};

const MAX_NOTES: usize = 20;

/// A cheap handle on a [`Rows`](crate::Rows), for any thread.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    /// In bytes, rows or groups, as the reader chooses.
    done: AtomicU64,
    /// Zero while unknown.
    total: AtomicU64,
    notes: Mutex<Notes>,
}

#[derive(Debug, Default)]
struct Notes {
    kept: Vec<String>,
    dropped: u64,
}

impl Progress {
    /// The share of the items that has been handed out, from 0 to 1, or `None` if the input's length is unknown.
    pub fn fraction(&self) -> Option<f64> {
        let total = self.0.total.load(Relaxed);
        (total > 0).then(|| (self.0.done.load(Relaxed) as f64 / total as f64).min(1.0))
    }

    /// What a person should know about the rows read so far, such as a row of totals that was left out.
    pub fn notes(&self) -> Vec<String> {
        let notes = self.0.notes.lock().unwrap_or_else(PoisonError::into_inner);
        let rest = (notes.dropped > 0).then(|| format!("and {} more notes", notes.dropped));
        notes.kept.iter().cloned().chain(rest).collect()
    }

    pub(crate) fn start(&self, total: u64) {
        self.0.done.store(0, Relaxed);
        self.0.total.store(total, Relaxed);
    }

    pub(crate) fn advance_to(&self, done: u64) {
        self.0.done.store(done, Relaxed);
    }

    pub(crate) fn finish(&self) {
        self.0.done.store(u64::MAX, Relaxed);
    }

    pub(crate) fn note(&self, note: String) {
        let mut notes = self.0.notes.lock().unwrap_or_else(PoisonError::into_inner);
        if notes.kept.len() < MAX_NOTES {
            notes.kept.push(note);
        } else {
            notes.dropped += 1;
        }
    }
}
