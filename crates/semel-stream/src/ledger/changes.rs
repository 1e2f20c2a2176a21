use std::collections::BTreeMap;

use semel_core::{Digest, Fingerprint};
use serde::Serialize;
use serde_json::Value;

use super::store::{StoredReceipt, Table, Writes};
use super::{Checkpoint, DeadLetter, Entry, to_json};
use crate::commit::Receipt;

/// Changes that [`Ledger::commit`](super::Ledger::commit) applies together. Making one again does no harm.
#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub(super) writes: Writes,
    /// Receipts whose revisions depend on what the ledger holds at the commit.
    pub(super) marked: BTreeMap<String, (Digest, Receipt)>,
}

impl Changes {
    /// No changes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        let Writes { receipts, deliveries, rows, forgotten } = &self.writes;
        receipts.is_empty()
            && deliveries.is_empty()
            && rows.is_empty()
            && forgotten.is_empty()
            && self.marked.is_empty()
    }

    /// Records the receipt of a business key, in place of any earlier one. Receipts never expire.
    ///
    /// The same bytes keep their revision. Other bytes are the next one, and the earlier receipt goes to the history.
    pub fn mark_committed(&mut self, key: &str, fingerprint: Fingerprint, receipt: Receipt) -> &mut Self {
        self.marked.insert(key.into(), (fingerprint.into(), receipt));
        self
    }

    /// Records as done, with `result`, the delivery of the bytes `sha256` that has this
    /// [operation](super::Channel::operation). It is for an effect that can be made to follow from the commit.
    pub fn mark_delivered(&mut self, operation: &str, sha256: Digest, result: &str) -> &mut Self {
        self.writes.deliveries.insert(operation.into(), StoredReceipt { fingerprint: sha256, json: result.into() });
        self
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

    /// Takes over the rows of `later`.
    pub(crate) fn add(&mut self, later: Self) {
        self.writes.rows.extend(later.writes.rows);
    }

    pub(crate) fn put_entry(&mut self, key: &str, fingerprint: Digest, entry: &Entry) -> &mut Self {
        self.writes.receipts.insert(key.into(), StoredReceipt { fingerprint, json: to_json(entry).into_bytes() });
        self
    }

    pub(crate) fn put(&mut self, table: Table, key: &str, value: &impl Serialize) -> &mut Self {
        self.writes.rows.insert((table, key.into()), Some(to_json(value)));
        self
    }

    pub(crate) fn remove(&mut self, table: Table, key: &str) -> &mut Self {
        self.writes.rows.insert((table, key.into()), None);
        self
    }
}
