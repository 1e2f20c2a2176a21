//! The seam under the ledger. A store knows shapes, not rules: receipts, and tables of JSON by key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use semel_core::Digest;
use semel_once::{Operation, Retention, codec};
use serde::{Deserialize, Serialize};

use super::LedgerError;
use crate::BoxError;

/// The version of what the SQL stores hold, values included. Each store has one migration for each version.
///
/// Version 2 adds kinds of rows that an earlier release would pass over, and with them the fence, the marker and the
/// archive, so that release must refuse it.
pub(super) const FORMAT_VERSION: usize = 2;
/// The row of [`Table::Output`] that names the run which may write.
pub(super) const EPOCH_ROW: &str = "epoch";

/// How many migrations have been applied to a store of this version.
pub(super) fn check_version(version: i64) -> Result<usize, String> {
    usize::try_from(version).ok().filter(|&version| version <= FORMAT_VERSION).ok_or_else(|| {
        format!("it has format version {version}, and this semel reads up to {FORMAT_VERSION}; upgrade semel")
    })
}

/// The number under which a store keeps one output's rows apart from those of others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Book(pub i64);

impl Book {
    /// The only book of a SQLite file that serves one output. It also holds [`Table::Directory`].
    pub(super) const FIRST: Self = Self(0);

    pub(super) fn of(name: &str) -> Self {
        Self(i64::from_be_bytes(std::array::from_fn(|index| Digest::of(name).as_bytes()[index])))
    }

    /// The book that holds `table` while this one is open.
    pub(super) fn holding(self, table: Table) -> Self {
        if table == Table::Directory { Self::FIRST } else { self }
    }

    /// A name of its own for this book's `semel-once` scope or kind of row. Stored, so it never changes.
    pub(super) fn qualify(self, name: &str) -> String {
        if self == Self::FIRST { name.into() } else { format!("{name}:{:016x}", self.0) }
    }

    pub(super) fn receipt_scope(self) -> String {
        self.qualify("document")
    }

    pub(super) fn delivery_scope(self) -> String {
        self.qualify("delivery")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    /// A folded file name to its `Binding`.
    Name,
    /// A business key to its record's `Outline`.
    Outline,
    /// The digest of a set of sources to the set.
    Sources,
    DeadLetter,
    /// A business key to the receipts that reissues have superseded.
    History,
    /// A business key to a reissue that may or may not have reached the output.
    Intent,
    State,
    Checkpoint,
    /// Single facts about the output as a whole.
    Output,
    /// An output's identity or place to its [`Book`]. All books share it.
    Directory,
    /// A revision of a business key to its `Recipe`.
    Recipe,
    /// The digest of a source to its `Kit`.
    Kit,
    /// A part of a file that is in some kit.
    Chunk,
    /// The name of a replaced file's copy to its `Kept`.
    Kept,
    /// The digest of a business key to its `Mark`.
    Mark,
    /// The rows that `numbers` describes.
    Number,
    /// The entries of the history of runs, and their rejects.
    Run,
}

impl Table {
    /// Stored, so it never changes.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Name => "name",
            Self::Outline => "outline",
            Self::Sources => "sources",
            Self::DeadLetter => "dead_letter",
            Self::History => "history",
            Self::Intent => "intent",
            Self::State => "state",
            Self::Checkpoint => "checkpoint",
            Self::Output => "output",
            Self::Directory => "directory",
            Self::Recipe => "recipe",
            Self::Kit => "kit",
            Self::Chunk => "chunk",
            Self::Kept => "kept",
            Self::Run => "run",
            Self::Mark => "mark",
            Self::Number => "number",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct StoredReceipt {
    pub fingerprint: Digest,
    pub json: Vec<u8>,
}

impl StoredReceipt {
    pub(super) fn of(record: semel_once::Record) -> Option<Self> {
        Some(Self { fingerprint: record.fingerprint.into(), json: record.result? })
    }

    pub(super) fn operation(&self, scope: &str, key: &str) -> Result<Operation<codec::Bytes>, BoxError> {
        Ok(Operation::new(scope, key, self.fingerprint.into())?
            .with_retention(Retention::Forever)?
            .with_codec(codec::Bytes))
    }
}

/// What one transaction writes. Each key has one final value; `None` deletes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Writes {
    pub receipts: BTreeMap<String, StoredReceipt>,
    /// Deliveries that this transaction itself makes count, by the keys of their operations.
    pub deliveries: BTreeMap<String, StoredReceipt>,
    pub rows: BTreeMap<(Table, String), Option<String>>,
    /// The scopes and keys of receipts and deliveries to delete.
    pub forgotten: Vec<(String, String)>,
}

impl Writes {
    /// The scope, key and content of each operation that is to be stored as done.
    pub(super) fn operations(&self, book: Book) -> Vec<(String, &String, &StoredReceipt)> {
        let scopes = [(book.receipt_scope(), &self.receipts), (book.delivery_scope(), &self.deliveries)];
        scopes.into_iter().flat_map(|(scope, all)| all.iter().map(move |(key, it)| (scope.clone(), key, it))).collect()
    }
}

/// The locks of a book. Each ends with its holder's process or connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Latch {
    /// Held by whoever writes.
    Turn = 1,
    /// Held by whoever is next, which is how the writer knows that someone waits.
    Queue = 2,
}

pub(crate) trait Store: Send {
    fn is_durable(&self) -> bool;

    /// Every later call is about this book.
    fn turn_to(&mut self, book: Book);

    /// Once `stop` is set, a store that would wait for its server fails instead.
    fn stop_waiting_on(&mut self, _stop: Arc<AtomicBool>) {}

    /// Keeps other runs from the book, unless opening the store has done that for all of them.
    fn lock(&mut self) -> Result<(), LedgerError> {
        Ok(())
    }

    /// Whether a run has the [lock](Self::lock). Asking keeps no run from getting it.
    fn has_run(&mut self) -> Result<bool, LedgerError> {
        Ok(false)
    }

    /// Takes a latch if it is free or ours already.
    fn try_latch(&mut self, _latch: Latch) -> Result<bool, LedgerError> {
        Ok(true)
    }

    fn unlatch(&mut self, _latch: Latch) -> Result<(), LedgerError> {
        Ok(())
    }

    /// Whether its address no longer leads to what was opened.
    fn is_replaced(&self) -> bool {
        false
    }

    /// One answer for each key, in order.
    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError>;

    /// One answer for each of these keys of deliveries, in order.
    fn deliveries(&mut self, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        Ok(keys.iter().map(|_| None).collect())
    }

    /// Leaves nothing that was deleted in the database's own files.
    fn compact(&mut self) -> Result<(), LedgerError> {
        Ok(())
    }

    /// One answer for each key, in order.
    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError>;

    /// Up to `limit` rows from the key `from` on, in byte order of their keys.
    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError>;

    fn count(&mut self, table: Table) -> Result<u64, LedgerError>;

    /// All or nothing, and durable on return if the store is. With an `epoch`, it fails as
    /// [`LedgerError::Fenced`] unless [`EPOCH_ROW`] holds that text until the commit.
    fn write(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError>;

    /// The same, but a loss of power before the next [`sync`](Self::sync) or write may undo it.
    fn write_unsynced(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        self.write(writes, epoch)
    }

    fn sync(&mut self) -> Result<(), LedgerError> {
        Ok(())
    }
}

/// Reads another store and drops every write.
pub(super) struct Preview(pub Box<dyn Store>);

impl Store for Preview {
    fn is_durable(&self) -> bool {
        false
    }

    fn turn_to(&mut self, book: Book) {
        self.0.turn_to(book);
    }

    fn stop_waiting_on(&mut self, stop: Arc<AtomicBool>) {
        self.0.stop_waiting_on(stop);
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        self.0.receipts(keys)
    }

    fn deliveries(&mut self, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.0.deliveries(keys)
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        self.0.get(table, keys)
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        self.0.scan(table, from, limit)
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        self.0.count(table)
    }

    fn write(&mut self, _: &Writes, _: Option<&str>) -> Result<(), LedgerError> {
        Ok(())
    }
}
