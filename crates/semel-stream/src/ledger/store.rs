//! The seam under the ledger. A store knows shapes, not rules: receipts, and tables of JSON by key.

use std::collections::BTreeMap;

use semel_core::Digest;
use semel_once::{Operation, Retention, codec};

use super::LedgerError;
use crate::run::BoxError;

/// The version of what the SQL stores hold, values included.
pub(super) const FORMAT_VERSION: u32 = 1;
/// The `semel-once` scope of receipts.
pub(super) const RECEIPT_SCOPE: &str = "document";

pub(super) fn check_version(version: i64) -> Result<(), String> {
    match version == i64::from(FORMAT_VERSION) {
        true => Ok(()),
        false => Err(format!("it has format version {version}, and this semel reads {FORMAT_VERSION}; upgrade semel")),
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
#[derive(Debug, Default)]
pub(crate) struct Writes {
    pub receipts: BTreeMap<String, StoredReceipt>,
    pub rows: BTreeMap<(Table, String), Option<String>>,
}

pub(crate) trait Store: Send {
    fn is_durable(&self) -> bool;

    /// One answer for each key, in order.
    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError>;

    /// One answer for each key, in order.
    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError>;

    /// Up to `limit` rows from the key `from` on, in byte order of their keys.
    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError>;

    fn count(&mut self, table: Table) -> Result<u64, LedgerError>;

    /// All or nothing, and durable on return if the store is.
    fn write(&mut self, writes: &Writes) -> Result<(), LedgerError>;
}

/// Reads another store and drops every write.
pub(super) struct Preview(pub Box<dyn Store>);

impl Store for Preview {
    fn is_durable(&self) -> bool {
        false
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        self.0.receipts(keys)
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

    fn write(&mut self, _: &Writes) -> Result<(), LedgerError> {
        Ok(())
    }
}
