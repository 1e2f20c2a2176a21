use std::collections::{BTreeMap, HashMap};

use super::LedgerError;
use super::store::{Store, StoredReceipt, Table, Writes};

#[derive(Default)]
pub(crate) struct MemoryStore {
    receipts: HashMap<String, StoredReceipt>,
    tables: BTreeMap<Table, BTreeMap<String, String>>,
}

impl Store for MemoryStore {
    fn is_durable(&self) -> bool {
        false
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        Ok(keys.iter().map(|&key| self.receipts.get(key).cloned()).collect())
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        let rows = self.tables.entry(table).or_default();
        Ok(keys.iter().map(|&key| rows.get(key).cloned()).collect())
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let rows = self.tables.entry(table).or_default().range(from.to_owned()..);
        Ok(rows.take(limit as usize).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        Ok(self.tables.entry(table).or_default().len() as u64)
    }

    fn write(&mut self, writes: &Writes) -> Result<(), LedgerError> {
        self.receipts.extend(writes.receipts.clone());
        for ((table, key), value) in &writes.rows {
            let rows = self.tables.entry(*table).or_default();
            match value {
                Some(value) => rows.insert(key.clone(), value.clone()),
                None => rows.remove(key),
            };
        }
        Ok(())
    }
}
