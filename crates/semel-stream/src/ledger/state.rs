//! Values kept by key beside the receipts, for sums and windows over a run.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value};

use super::store::Table;
use super::{Changes, Ledger, LedgerError};
use crate::Manifest;
use crate::record::Amounts;

/// A ledger's keyed state. Each change commits by itself; [`Changes::put_state`] commits one with a batch's receipts.
///
/// Keys that start with `totals:` hold the amounts behind a run's totals, and those with `semel:` what sending and
/// bundling must remember. Clearing and restoring leave them alone.
pub struct KeyedState<'a>(pub(super) &'a mut Ledger);

impl KeyedState<'_> {
    /// The value under `key`.
    pub fn get(&mut self, key: &str) -> Result<Option<Value>, LedgerError> {
        self.0.get_one(Table::State, key)
    }

    /// Whether `key` has a value, `null` included.
    pub fn has(&mut self, key: &str) -> Result<bool, LedgerError> {
        Ok(self.get(key)?.is_some())
    }

    /// Sets a value.
    pub fn put(&mut self, key: &str, value: &Value) -> Result<(), LedgerError> {
        self.0.commit(Changes::new().put_state(key, value))
    }

    /// Removes a value, if there is one.
    pub fn remove(&mut self, key: &str) -> Result<(), LedgerError> {
        self.0.commit(Changes::new().remove_state(key))
    }

    /// Removes every value of your own.
    pub fn clear(&mut self) -> Result<(), LedgerError> {
        self.restore(&Map::new())
    }

    /// A copy of everything.
    pub fn snapshot(&mut self) -> Result<Map<String, Value>, LedgerError> {
        self.0.scan(Table::State, "").collect()
    }

    /// Replaces every value of your own with those of `snapshot`, in one transaction.
    pub fn restore(&mut self, snapshot: &Map<String, Value>) -> Result<(), LedgerError> {
        let mut changes = Changes::new();
        let is_own = |key: &str| !key.starts_with(Amounts::STATE_PREFIX) && !key.starts_with("semel:");
        for key in self.snapshot()?.keys().filter(|key| is_own(key)) {
            changes.remove_state(key);
        }
        for (key, value) in snapshot.iter().filter(|(key, _)| is_own(key)) {
            changes.put_state(key, value);
        }
        self.0.commit(&changes)
    }
}

/// Keyed state as a batch sees it. Its changes commit with the batch's receipts, or not at all.
pub struct BatchState<'a> {
    pub(crate) ledger: &'a mut Ledger,
    pub(crate) changes: &'a mut Changes,
}

impl BatchState<'_> {
    /// The value under `key`, with what this batch has changed so far.
    pub fn get(&mut self, key: &str) -> Result<Option<Value>, LedgerError> {
        match self.changes.writes.rows.get(&(Table::State, key.into())) {
            Some(json) => json.as_ref().map(|json| super::parse(Table::State.name(), key, json.as_bytes())).transpose(),
            None => self.ledger.get_one(Table::State, key),
        }
    }

    /// Sets a value.
    pub fn put(&mut self, key: &str, value: &Value) {
        self.changes.put_state(key, value);
    }

    /// Removes a value, if there is one.
    pub fn remove(&mut self, key: &str) {
        self.changes.remove_state(key);
    }
}

/// Derives a manifest's key for keyed state from two fields of its metadata.
#[derive(Clone, Debug)]
pub struct KeySelector {
    tenant_field: String,
    document_field: String,
}

impl KeySelector {
    /// A selector on the named fields. The default uses `tenant_id` and `document_id`.
    pub fn new(tenant_field: impl Into<String>, document_field: impl Into<String>) -> Self {
        Self { tenant_field: tenant_field.into(), document_field: document_field.into() }
    }

    /// `TENANT:DOCUMENT`, each percent-encoded so that no two pairs collide; the job id if either is missing.
    pub fn key_for(&self, manifest: &Manifest) -> String {
        const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        let part = |field| manifest.metadata.get(field).map(|value| utf8_percent_encode(value, RESERVED));
        match (part(&self.tenant_field), part(&self.document_field)) {
            (Some(tenant), Some(document)) => format!("{tenant}:{document}"),
            _ => manifest.job_id.clone(),
        }
    }
}

impl Default for KeySelector {
    fn default() -> Self {
        Self::new("tenant_id", "document_id")
    }
}
