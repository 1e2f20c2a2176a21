//! What has been issued, what was rejected, and how far a run has come.
//!
//! A batch's receipts, dead letters, keyed state and checkpoint commit in one transaction. The ledger makes a repeat
//! fast and names what changed; losing it costs only time, because the committer compares digests too.

mod memory;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod sqlite;
mod state;
mod store;

use std::path::Path;

use semel_core::{Digest, Fingerprint};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub(crate) use memory::MemoryStore;
pub(crate) use records::{Binding, Entry, Listing, Origin};
pub use records::{Checkpoint, DeadLetter, RunId, RunIdError};
pub use state::{KeySelector, KeyedState};
pub(crate) use store::{Store, StoredReceipt, Table, Writes};

use crate::commit::Receipt;

const SCAN_PAGE_ROWS: u32 = 2000;

/// The ledger of one output. One run holds it at a time, from opening it until it is dropped.
pub struct Ledger {
    store: Box<dyn Store>,
}

/// What a ledger is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// A run: the ledger is created if need be, and locked.
    Write,
    /// A dry run: nothing is created or locked, and every change is dropped.
    Preview,
}

/// The ledger cannot be used, or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// Another run holds it.
    #[error("another run is using the ledger {0}; let it finish, then run this again")]
    Locked(String),
    /// It is some other database, or was written by a newer version. It has not been touched.
    #[error("{location} cannot be used as a ledger: {reason}")]
    #[non_exhaustive]
    Unusable {
        /// Where it is.
        location: String,
        /// Why, and what to do.
        reason: String,
    },
    /// A stored value cannot be read.
    #[error("the ledger's {table} record {key:?} is damaged ({source}); move the ledger away to have it rebuilt")]
    #[non_exhaustive]
    Damaged {
        /// The kind of record.
        table: &'static str,
        /// Its key.
        key: String,
        /// What is wrong with it.
        source: serde_json::Error,
    },
    /// The database failed, as on a full disk.
    #[error("the ledger {location} failed: {source}")]
    #[non_exhaustive]
    Storage {
        /// Where it is.
        location: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}

impl Ledger {
    /// A ledger that is lost with its process, for tests.
    pub fn in_memory() -> Self {
        Self::over(MemoryStore::default())
    }

    /// The ledger in a SQLite file.
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self, LedgerError> {
        Ok(Self::opened(sqlite::SqliteStore::open(path.as_ref(), access)?, access))
    }

    /// The ledger of the output at `output` in a PostgreSQL database, which can hold the ledgers of many outputs.
    ///
    /// It blocks, and must not be used on an async runtime's own threads.
    #[cfg(feature = "postgres")]
    pub fn connect(url: &str, output: &str, access: Access) -> Result<Self, LedgerError> {
        Ok(Self::opened(postgres::PostgresStore::connect(url, output, access)?, access))
    }

    /// `store` is `None` for the preview of a ledger that does not exist yet.
    fn opened(store: Option<impl Store + 'static>, access: Access) -> Self {
        let ledger = store.map_or_else(Self::in_memory, Self::over);
        if access == Access::Preview { Self::over(store::Preview(ledger.store)) } else { ledger }
    }

    pub(crate) fn over(store: impl Store + 'static) -> Self {
        Self { store: Box::new(store) }
    }

    /// Whether what is committed outlives the process and the machine.
    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    /// Applies all of `changes` or none, durably if the ledger is durable.
    pub fn commit(&mut self, changes: &Changes) -> Result<(), LedgerError> {
        if changes.is_empty() { Ok(()) } else { self.store.write(&changes.0) }
    }

    /// The receipt of the document with this business key.
    pub fn receipt_for(&mut self, key: &str) -> Result<Option<Receipt>, LedgerError> {
        Ok(self.entries(&[key])?.pop().flatten().map(|(_, entry)| entry.receipt))
    }

    /// Whether this business key has a receipt.
    pub fn is_committed(&mut self, key: &str) -> Result<bool, LedgerError> {
        Ok(self.receipt_for(key)?.is_some())
    }

    /// The receipts of this key that reissues have superseded, oldest first.
    pub fn history(&mut self, key: &str) -> Result<Vec<Receipt>, LedgerError> {
        Ok(self.get_one(Table::History, key)?.unwrap_or_default())
    }

    /// The checkpoint of an unfinished run.
    pub fn checkpoint(&mut self, run_id: &RunId) -> Result<Option<Checkpoint>, LedgerError> {
        self.get_one(Table::Checkpoint, run_id.as_str())
    }

    /// Every open dead letter, by run and then by place in the input. A damaged one is an error.
    pub fn dead_letters(&mut self) -> Result<Vec<DeadLetter>, LedgerError> {
        let mut letters: Vec<DeadLetter> =
            self.scan(Table::DeadLetter, "").map(|row| row.map(|(_, letter)| letter)).collect::<Result<_, _>>()?;
        letters.sort_by_cached_key(|letter| {
            (letter.run_id.as_ref().map(|id| id.as_str().to_owned()), letter.source_offset)
        });
        Ok(letters)
    }

    /// How many dead letters are open, without reading them.
    pub fn dead_letter_count(&mut self) -> Result<u64, LedgerError> {
        self.store.count(Table::DeadLetter)
    }

    /// Its keyed state.
    pub fn state(&mut self) -> KeyedState<'_> {
        KeyedState(self)
    }

    /// The number and digest of the key's current revision, if it has been issued.
    pub fn revision(&mut self, key: &str) -> Result<Option<(u32, Digest)>, LedgerError> {
        Ok(self.entries(&[key])?.pop().flatten().map(|(_, entry)| (entry.revision, entry.receipt.sha256)))
    }

    /// Each key's fingerprint and entry.
    pub(crate) fn entries(&mut self, keys: &[&str]) -> Result<Vec<Option<(Digest, Entry)>>, LedgerError> {
        let read = |key, stored: StoredReceipt| Ok((stored.fingerprint, parse("receipt", key, &stored.json)?));
        let stored = self.store.receipts(keys)?;
        keys.iter().zip(stored).map(|(key, stored)| stored.map(|stored| read(key, stored)).transpose()).collect()
    }

    pub(crate) fn get<T: DeserializeOwned>(
        &mut self,
        table: Table,
        keys: &[&str],
    ) -> Result<Vec<Option<T>>, LedgerError> {
        let stored = if keys.is_empty() { Vec::new() } else { self.store.get(table, keys)? };
        let read = |key, json: String| parse(table.name(), key, json.as_bytes());
        keys.iter().zip(stored).map(|(key, json)| json.map(|json| read(key, json)).transpose()).collect()
    }

    pub(crate) fn get_one<T: DeserializeOwned>(&mut self, table: Table, key: &str) -> Result<Option<T>, LedgerError> {
        Ok(self.get(table, &[key])?.pop().flatten())
    }

    /// The rows whose keys start with `prefix`, in byte order, a page in memory at a time.
    pub(crate) fn scan<T: DeserializeOwned>(
        &mut self,
        table: Table,
        prefix: &str,
    ) -> impl Iterator<Item = Result<(String, T), LedgerError>> {
        let mut page = Vec::new().into_iter();
        let mut next_from = Some(prefix.to_owned());
        std::iter::from_fn(move || {
            if page.len() == 0 {
                let mut rows = match self.store.scan(table, &next_from.take()?, SCAN_PAGE_ROWS) {
                    Ok(rows) => rows,
                    Err(error) => return Some(Err(error)),
                };
                if rows.len() == SCAN_PAGE_ROWS as usize {
                    next_from = rows.pop().map(|(key, _)| key);
                }
                page = rows.into_iter();
            }
            let (key, json) = page.next().filter(|(key, _)| key.starts_with(prefix))?;
            Some(parse(table.name(), &key, json.as_bytes()).map(|value| (key, value)))
        })
    }
}

fn parse<T: DeserializeOwned>(table: &'static str, key: &str, json: &[u8]) -> Result<T, LedgerError> {
    serde_json::from_slice(json).map_err(|source| LedgerError::Damaged { table, key: key.into(), source })
}

/// Changes that [`Ledger::commit`] applies together. Making one again does no harm.
#[derive(Debug, Default)]
pub struct Changes(Writes);

impl Changes {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        self.0.receipts.is_empty() && self.0.rows.is_empty()
    }

    /// Records the receipt of a business key, in place of any earlier one. Receipts never expire.
    pub fn mark_committed(&mut self, key: &str, fingerprint: Fingerprint, receipt: Receipt) -> &mut Self {
        self.put_entry(key, fingerprint.into(), &Entry { receipt, revision: 1, sources: None })
    }

    /// Adds a dead letter, in place of any with the same [`DeadLetter::dedup_key`].
    pub fn add_dead_letter(&mut self, letter: &DeadLetter) -> &mut Self {
        self.put(Table::DeadLetter, &letter.dedup_key(), letter)
    }

    /// Closes a dead letter.
    pub fn close_dead_letter(&mut self, letter: &DeadLetter) -> &mut Self {
        self.remove(Table::DeadLetter, &letter.dedup_key())
    }

    /// Saves a run's checkpoint.
    pub fn save_checkpoint(&mut self, checkpoint: &Checkpoint) -> &mut Self {
        self.put(Table::Checkpoint, checkpoint.run_id.as_str(), checkpoint)
    }

    /// Sets a value of keyed state.
    pub fn put_state(&mut self, key: &str, value: &Value) -> &mut Self {
        self.put(Table::State, key, value)
    }

    /// Removes a value of keyed state.
    pub fn remove_state(&mut self, key: &str) -> &mut Self {
        self.remove(Table::State, key)
    }

    pub(crate) fn put_entry(&mut self, key: &str, fingerprint: Digest, entry: &Entry) -> &mut Self {
        self.0.receipts.insert(key.into(), StoredReceipt { fingerprint, json: to_json(entry).into_bytes() });
        self
    }

    pub(crate) fn put(&mut self, table: Table, key: &str, value: &impl Serialize) -> &mut Self {
        self.0.rows.insert((table, key.into()), Some(to_json(value)));
        self
    }

    pub(crate) fn remove(&mut self, table: Table, key: &str) -> &mut Self {
        self.0.rows.insert((table, key.into()), None);
        self
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the ledger's records have text keys and no fallible field")
}
