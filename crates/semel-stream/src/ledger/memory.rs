use std::collections::{BTreeMap, HashMap};

use super::LedgerError;
use super::store::{Book, EPOCH_ROW, Store, StoredReceipt, Table, Writes};

#[derive(Default)]
pub(crate) struct MemoryStore {
    book: Book,
    receipts: BTreeMap<Book, HashMap<String, StoredReceipt>>,
    tables: BTreeMap<(Book, Table), BTreeMap<String, String>>,
}

impl MemoryStore {
    fn rows(&mut self, table: Table) -> &mut BTreeMap<String, String> {
        self.tables.entry((self.book.holding(table), table)).or_default()
    }
}

impl Store for MemoryStore {
    fn is_durable(&self) -> bool {
        false
    }

    fn turn_to(&mut self, book: Book) {
        self.book = book;
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        let receipts = self.receipts.entry(self.book).or_default();
        Ok(keys.iter().map(|&key| receipts.get(key).cloned()).collect())
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        let rows = self.rows(table);
        Ok(keys.iter().map(|&key| rows.get(key).cloned()).collect())
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let rows = self.rows(table).range(from.to_owned()..);
        Ok(rows.take(limit as usize).map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        Ok(self.rows(table).len() as u64)
    }

    fn write(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        if epoch.is_some() && self.rows(Table::Output).get(EPOCH_ROW).map(String::as_str) != epoch {
            return Err(LedgerError::Fenced);
        }
        self.receipts.entry(self.book).or_default().extend(writes.receipts.clone());
        for (_, key) in writes.forgotten.iter().filter(|(scope, _)| *scope == self.book.receipt_scope()) {
            self.receipts.entry(self.book).or_default().remove(key);
        }
        for ((table, key), value) in &writes.rows {
            match value {
                Some(value) => self.rows(*table).insert(key.clone(), value.clone()),
                None => self.rows(*table).remove(key),
            };
        }
        Ok(())
    }
}
