//! The engine's memory store, shared between the writer and the readers.

use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, Mutex};

use semel_queue::store::{
    Begun, Changes, JobRow, Keys, Loaded, MemoryStore, Position, Record, Scan, Snapshot, Store, StoreError,
};

use super::{Database, Opened, ReadFn, Snapshots};
use crate::clock::system_time_ms;
use crate::lock;

#[derive(Clone, Default)]
struct Memory(Arc<Mutex<MemoryStore>>);

pub(super) fn open() -> Opened {
    let memory = Memory::default();
    (Box::new(memory.clone()), Box::new(memory))
}

impl Snapshot for Memory {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        lock(&self.0).load(keys)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        lock(&self.0).scan_jobs(scan)
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        lock(&self.0).count_jobs(span, limit)
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        lock(&self.0).scan_records(span, limit)
    }
}

impl Store for Memory {
    fn begin(&mut self) -> Result<Begun, StoreError> {
        lock(&self.0).begin()
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        lock(&self.0).commit(changes)
    }

    fn rollback(&mut self) {}
}

impl Database for Memory {
    fn probe(&mut self) -> Result<(), StoreError> {
        Ok(())
    }
}

impl Snapshots for Memory {
    fn read(&self, read: ReadFn<'_>) -> Result<Vec<u8>, StoreError> {
        read(&mut *lock(&self.0), system_time_ms())
    }

    fn size_bytes(&self) -> u64 {
        0
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn passes_the_store_suite() {
        semel_queue::store::conformance::check(&mut *super::open().0).unwrap();
    }
}
