use std::collections::BTreeMap;
use std::ops::{Bound, Range, RangeInclusive};

use bytes::Bytes;

use super::{Begun, Changes, JobKey, JobRow, Keys, Loaded, Position, Record, Scan, Snapshot, Store, StoreError};

/// A store that keeps nothing past its own life, for tests. Two are equal when they hold the same data.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct MemoryStore {
    positions: BTreeMap<JobKey, Position>,
    rows: BTreeMap<Position, Vec<u8>>,
    bodies: BTreeMap<JobKey, Bytes>,
    records: BTreeMap<Vec<u8>, Bytes>,
}

fn row((position, state): (&Position, &Vec<u8>)) -> JobRow {
    JobRow { position: *position, state: state.clone() }
}

impl MemoryStore {
    /// Whether `changes` keep the promises that SQL stores rely on.
    fn fits(&self, changes: &Changes) -> bool {
        let has_job = |key: &JobKey| self.positions.contains_key(key);
        let has_body = |key: &JobKey| self.bodies.contains_key(key);
        !changes.new_jobs.iter().any(|row| has_job(&row.position.key))
            && changes.changed_jobs.iter().all(|row| has_job(&row.position.key))
            && changes.deleted_jobs.iter().all(has_job)
            && !changes.new_bodies.iter().any(|(key, _)| has_body(key))
            && changes.changed_bodies.iter().all(|(key, _)| has_body(key))
            && changes.deleted_bodies.iter().all(has_body)
    }
}

impl Snapshot for MemoryStore {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        let job = |key| self.rows.get_key_value(self.positions.get(key)?).map(row);
        Ok(Loaded {
            jobs: keys.jobs.iter().filter_map(job).collect(),
            bodies: keys.bodies.iter().filter_map(|key| Some((*key, self.bodies.get(key)?.clone()))).collect(),
            records: keys
                .records
                .iter()
                .filter_map(|key| Some((key.clone(), self.records.get(key)?.clone())))
                .collect(),
        })
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        let rows = self.rows.range(scan.span.clone());
        Ok(match scan.reverse {
            false => rows.skip(scan.skip).take(scan.limit).map(row).collect(),
            true => rows.rev().skip(scan.skip).take(scan.limit).map(row).collect(),
        })
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        Ok(self.rows.range(span.clone()).take(limit).count())
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        let records = self.records.range::<[u8], _>((Bound::Included(span.start), Bound::Excluded(span.end)));
        Ok(records.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

impl Store for MemoryStore {
    fn begin(&mut self) -> Result<Begun, StoreError> {
        Ok(Begun::default())
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        if !self.fits(changes) {
            return Err(StoreError::Failed("the changes add a key that exists, or alter one that does not".into()));
        }
        for JobRow { position, state } in changes.new_jobs.iter().chain(&changes.changed_jobs) {
            if let Some(old) = self.positions.insert(position.key, *position) {
                self.rows.remove(&old);
            }
            self.rows.insert(*position, state.clone());
        }
        for position in changes.deleted_jobs.iter().filter_map(|key| self.positions.remove(key)) {
            self.rows.remove(&position);
        }
        self.bodies.extend(changes.new_bodies.iter().chain(&changes.changed_bodies).cloned());
        for key in &changes.deleted_bodies {
            self.bodies.remove(key);
        }
        self.records.extend(changes.put_records.iter().cloned());
        for key in &changes.deleted_records {
            self.records.remove(key);
        }
        Ok(())
    }

    fn rollback(&mut self) {}
}
