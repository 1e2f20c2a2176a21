//! What has been issued, what was rejected, and how far a run has come.
//!
//! A batch's receipts, dead letters, keyed state and checkpoint commit in one transaction. The ledger makes a repeat
//! fast and names what changed; losing it costs only time, because the committer compares digests too.

pub(crate) mod archive;
pub(crate) mod balance;
mod catch_up;
mod changes;
mod channel;
mod error;
mod marker;
pub(crate) mod marks;
mod memory;
pub(crate) mod numbers;
mod owner;
#[cfg(feature = "postgres")]
mod postgres;
mod records;
mod sqlite;
mod state;
mod store;
mod turns;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use semel_core::Digest;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use catch_up::no_fingerprint;
pub use changes::Changes;
pub use channel::{Channel, ChannelError};
pub use error::LedgerError;
pub(crate) use memory::MemoryStore;
pub(crate) use numbers::NUMBERS_FILE;
pub use owner::Address;
pub(crate) use records::{Binding, Claim, Entry, Listing, Origin, OtherChannels, first_revision};
pub use records::{Checkpoint, DeadLetter, RunId, RunIdError};
pub use state::{BatchState, KeySelector, KeyedState};
#[cfg(test)]
pub(crate) use store::Writes;
pub(crate) use store::{Book, Store, StoredReceipt, Table};

use crate::commit::Receipt;

const SCAN_PAGE_ROWS: u32 = 1000;

/// The ledger of one output. One run holds it at a time, from opening it until it is dropped, and
/// [makes way](Self::make_way) for those who issue single documents.
pub struct Ledger {
    /// It is dropped first, so that whoever gets the store's turn finds the output free.
    owner: Option<owner::Owner>,
    store: Box<dyn Store>,
    role: Role,
    turn: turns::Turn,
    book: Book,
    /// As it is stored. Every write checks that no later run has replaced it.
    epoch: Option<String>,
    /// What the user should hear of how the ledger was found. A run passes it on.
    pub(crate) notices: Vec<String>,
    /// Present while the run in hand has done nothing but add documents.
    pub(crate) balance: Option<balance::Balance>,
}

/// Who has a ledger open.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Reader,
    /// It keeps other runs out from its start to its end.
    Run,
    /// It adds single documents or deliveries, between runs or between the steps of one.
    Guest,
}

impl From<Access> for Role {
    fn from(access: Access) -> Self {
        if access == Access::Preview { Self::Reader } else { Self::Run }
    }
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

impl Ledger {
    /// A ledger that is lost with its process, for tests.
    pub fn in_memory() -> Self {
        Self::over(MemoryStore::default())
    }

    /// The ledger in a SQLite file that serves one output. Prefer [`of_output`](Self::of_output).
    pub fn open(path: impl AsRef<Path>, access: Access) -> Result<Self, LedgerError> {
        let mut ledger = Self::in_file(path.as_ref(), access.into())?;
        ledger.take_book(Book::FIRST, turns::RUN_PATIENCE)?;
        Ok(ledger)
    }

    /// The ledger of the output at `output` in a PostgreSQL database, which can hold the ledgers of many outputs.
    /// Prefer [`of_output`](Self::of_output).
    ///
    /// It blocks, and must not be used on an async runtime's own threads.
    #[cfg(feature = "postgres")]
    pub fn connect(url: &str, output: &str, access: Access) -> Result<Self, LedgerError> {
        let mut ledger = Self::in_postgres(url, access.into())?;
        let book = ledger.get_one(Table::Directory, &owner::by_place(output))?;
        ledger.take_book(book.unwrap_or_else(|| Book::of(output)), turns::RUN_PATIENCE)?;
        Ok(ledger)
    }

    fn in_file(path: &Path, role: Role) -> Result<Self, LedgerError> {
        Ok(Self::opened(sqlite::SqliteStore::open(path, role)?, role))
    }

    #[cfg(feature = "postgres")]
    fn in_postgres(url: &str, role: Role) -> Result<Self, LedgerError> {
        Ok(Self::opened(postgres::PostgresStore::connect(url, role)?, role))
    }

    /// `store` is `None` for the preview of a ledger that does not exist yet.
    fn opened(store: Option<impl Store + 'static>, role: Role) -> Self {
        let ledger = store.map_or_else(Self::in_memory, Self::over);
        Self { role, ..if role == Role::Reader { Self::over(store::Preview(ledger.store)) } else { ledger } }
    }

    pub(crate) fn over(store: impl Store + 'static) -> Self {
        let (owner, turn, epoch, notices, balance) = Default::default();
        Self { owner, store: Box::new(store), role: Role::Run, turn, book: Book::FIRST, epoch, notices, balance }
    }

    pub(crate) fn stop_waiting_on(&mut self, stop: &Arc<AtomicBool>) {
        self.store.stop_waiting_on(Arc::clone(stop));
        self.turn.stop = Arc::clone(stop);
    }

    /// The `semel-once` scope, in the ledger's database, for this output's deliveries.
    pub fn delivery_scope(&self) -> String {
        self.book.delivery_scope()
    }

    /// The key, in [that scope](Self::delivery_scope), of the first delivery of one revision by the default channel.
    pub fn delivery_key(key: &str, revision: u32, sha256: Digest) -> String {
        format!("{key}@{revision}-{:.12}", sha256.to_string())
    }

    pub(crate) fn deliveries(&mut self, keys: &[String]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.store.deliveries(&keys.iter().map(String::as_str).collect::<Vec<_>>())
    }

    /// Adds the deletion of a key's receipt, and of these deliveries.
    pub(crate) fn forget(&self, key: &str, deliveries: Vec<String>, changes: &mut Changes) {
        let deliveries = deliveries.into_iter().map(|key| (self.delivery_scope(), key));
        changes.writes.forgotten.extend(deliveries.chain([(self.book.receipt_scope(), key.into())]));
    }

    pub(crate) fn compact(&mut self) -> Result<(), LedgerError> {
        self.store.compact()
    }

    /// Whether what is committed outlives the process and the machine.
    pub fn is_durable(&self) -> bool {
        self.store.is_durable()
    }

    /// Applies all of `changes` or none, durably if the ledger is durable.
    pub fn commit(&mut self, changes: &Changes) -> Result<(), LedgerError> {
        match changes {
            _ if changes.is_empty() => Ok(()),
            Changes { writes, marked } if marked.is_empty() => self.store.write(writes, self.epoch.as_deref()),
            _ => {
                let numbered = self.with_revisions(changes.clone())?;
                self.store.write(&numbered.writes, self.epoch.as_deref())
            }
        }
    }

    /// For changes that follow from durable intents, and so are made again if a loss of power undoes them. Nothing may
    /// be built on them before a [`sync`](Self::sync).
    pub(crate) fn commit_foretold(&mut self, changes: &Changes) -> Result<(), LedgerError> {
        self.store.write_unsynced(&changes.writes, self.epoch.as_deref())
    }

    pub(crate) fn sync(&mut self) -> Result<(), LedgerError> {
        self.store.sync()
    }

    fn with_revisions(&mut self, mut changes: Changes) -> Result<Changes, LedgerError> {
        let marked = std::mem::take(&mut changes.marked);
        let entries = self.entries(&marked.keys().map(String::as_str).collect::<Vec<_>>())?;
        for ((key, (fingerprint, receipt)), old) in marked.into_iter().zip(entries) {
            let revision = match old {
                None => first_revision(),
                Some((_, old)) if old.receipt.sha256 == receipt.sha256 => old.revision,
                Some((_, old)) => {
                    changes.put(Table::History, &key, &[self.history(&key)?, vec![old.receipt]].concat());
                    old.revision + 1
                }
            };
            changes.put_entry(&key, fingerprint, &Entry::bare(receipt, revision));
        }
        Ok(changes)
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
        self.scan_from(table, prefix, prefix)
    }

    pub(crate) fn scan_from<T: DeserializeOwned>(
        &mut self,
        table: Table,
        prefix: &str,
        from: &str,
    ) -> impl Iterator<Item = Result<(String, T), LedgerError>> {
        let mut page = Vec::new().into_iter();
        let mut next_from = Some(from.to_owned());
        // A chunk has a megabyte.
        let page_rows = if table == Table::Chunk { 16 } else { SCAN_PAGE_ROWS };
        std::iter::from_fn(move || {
            if page.len() == 0 {
                let mut rows = match self.store.scan(table, &next_from.take()?, page_rows) {
                    Ok(rows) => rows,
                    Err(error) => return Some(Err(error)),
                };
                if rows.len() == page_rows as usize {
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

pub(crate) fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("the ledger's records have text keys and no fallible field")
}
