//! What stays of the input while a run takes its items: how far it has come, and where it came from.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use semel_core::Digest;
use semel_rows::Progress;
use semel_stream::audit::Provenance;
use sha2::{Digest as _, Sha256};

use super::secrets::without_values;

/// A file's digest is known beforehand, and a pipe's once it has ended.
pub(super) type LateDigest = Arc<OnceLock<Digest>>;

#[derive(Clone)]
pub(crate) struct Reading {
    progress: Progress,
    items: Arc<AtomicU64>,
    rows: Arc<AtomicU64>,
    digest: LateDigest,
    provenance: Provenance,
    /// The input then has no digest, against which passwords could be guessed.
    has_passwords: Arc<AtomicBool>,
}

impl Reading {
    pub(super) fn new(
        progress: Progress,
        digest: LateDigest,
        provenance: Provenance,
        has_passwords: Arc<AtomicBool>,
    ) -> Self {
        Self { progress, items: Arc::default(), rows: Arc::default(), digest, provenance, has_passwords }
    }

    pub(super) fn add_notes(&mut self, notes: impl IntoIterator<Item = String>) {
        self.provenance.notes.extend(notes);
    }

    pub(super) fn count_item(&self) {
        self.items.fetch_add(1, Ordering::Relaxed);
    }

    pub(super) fn count_rows(&self, rows: u64) {
        self.rows.fetch_add(rows, Ordering::Relaxed);
    }

    pub(crate) fn has_known_length(&self) -> bool {
        self.progress.fraction().is_some()
    }

    /// About how many items there are in all.
    pub(crate) fn estimate(&self) -> Option<u64> {
        let fraction = self.progress.fraction().filter(|&fraction| fraction > 0.0)?;
        Some((self.items.load(Ordering::Relaxed) as f64 / fraction).round() as u64)
    }

    pub(crate) fn provenance(&self) -> Provenance {
        let (mut provenance, has_passwords) = (self.provenance.clone(), self.has_passwords.load(Ordering::Relaxed));
        provenance.sha256 = self.digest.get().copied().filter(|_| !has_passwords);
        provenance.rows = self.rows.load(Ordering::Relaxed);
        provenance.notes.splice(0..0, self.progress.notes());
        if has_passwords {
            provenance.notes.iter_mut().for_each(|note| *note = without_values(note));
        }
        provenance
    }
}

/// A reader that leaves its digest behind when it ends.
pub(super) struct Hashing<R> {
    reader: R,
    hasher: Sha256,
    digest: LateDigest,
}

impl<R> Hashing<R> {
    pub(super) fn new(reader: R, digest: &LateDigest) -> Self {
        Self { reader, hasher: Sha256::new(), digest: Arc::clone(digest) }
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() {
            self.digest.get_or_init(|| Digest::from_bytes(self.hasher.clone().finalize().into()));
        }
        Ok(length)
    }
}
