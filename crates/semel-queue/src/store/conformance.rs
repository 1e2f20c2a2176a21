//! The suite that every store passes.

use bytes::Bytes;
use fastrand::Rng;

use super::{Changes, JobKey, JobRow, Keys, MemoryStore, Position, Reads, Scan, Snapshot, Store, StoreError};

const LISTS: [i64; 4] = [0, 8, 9, i64::MAX];
const RANKS: [i64; 6] = [i64::MIN, -1, 0, 1, 1 << 53 | 1, i64::MAX];

/// Writes seeded random changes to an empty store, and after each commit compares every kind of read with a model.
///
/// The data is chosen to trip SQL: extreme integers, tied ranks, spans across lists, keys that are prefixes of one
/// another or hold zero and high bytes, and values that are empty or large. The store is left with data in it that no
/// engine can read.
///
/// # Panics
///
/// When the store answers differently from the model.
pub fn check(store: &mut dyn Store) -> Result<(), StoreError> {
    let mut run = Run { random: Rng::with_seed(1), model: MemoryStore::default(), live: Vec::new(), last_key: 0 };
    for round in 0..40 {
        store.begin()?;
        run.compare(store)?;
        store.rollback();

        assert!(!store.begin()?.stale || round == 0, "a store that nobody else writes to said that it was stale");
        let changes = if round == 7 { Changes::default() } else { run.changes(if round == 20 { 1500 } else { 12 }) };
        store.commit(&changes)?;
        run.model.commit(&changes)?;
    }
    store.begin()?;
    run.compare(store)?;
    store.rollback();
    Ok(())
}

struct Run {
    random: Rng,
    model: MemoryStore,
    live: Vec<JobKey>,
    last_key: JobKey,
}

impl Run {
    fn pick<T: Copy>(&mut self, from: &[T]) -> T {
        from[self.random.usize(..from.len())]
    }

    fn value(&mut self) -> Vec<u8> {
        let len = if self.random.u32(..200) == 0 { 200_000 } else { self.pick(&[0, 1, 60, 300]) };
        let mut value = vec![0; len];
        self.random.fill(&mut value);
        value
    }

    fn position(&mut self, key: JobKey) -> Position {
        Position { list: self.pick(&LISTS), rank: self.pick(&RANKS), key }
    }

    fn row(&mut self, key: JobKey) -> JobRow {
        JobRow { position: self.position(key), state: self.value() }
    }

    fn record_keys(&mut self, count: usize) -> Vec<Vec<u8>> {
        let mut keys: Vec<Vec<u8>> = (0..count)
            .map(|_| (0..self.pick(&[1, 2, 3, 3, 2000])).map(|_| self.pick(&[0, b'%', b'a', 0x80, 0xff])).collect())
            .collect();
        keys.sort();
        keys.dedup();
        keys
    }

    fn changes(&mut self, new_jobs: usize) -> Changes {
        let mut changes = Changes::default();
        for key in std::mem::take(&mut self.live) {
            match self.random.u32(..12) {
                0 | 1 => {
                    changes.deleted_jobs.push(key);
                    changes.deleted_bodies.push(key);
                    continue;
                }
                2..=4 => changes.changed_jobs.push(self.row(key)),
                5 => changes.changed_bodies.push((key, self.value().into())),
                _ => {}
            }
            self.live.push(key);
        }
        for _ in 0..new_jobs {
            self.last_key += self.pick(&[1, 1, 1, 1, 2]);
            self.live.push(self.last_key);
            changes.new_jobs.push(self.row(self.last_key));
            changes.new_bodies.push((self.last_key, self.value().into()));
        }
        for key in self.record_keys(16) {
            match self.random.u32(..3) {
                0 => changes.deleted_records.push(key),
                _ => changes.put_records.push((key, Bytes::from(self.value()))),
            }
        }
        changes
    }

    fn compare(&mut self, store: &mut dyn Store) -> Result<(), StoreError> {
        let mut some_keys = || (1..self.last_key + 3).filter(|_| self.random.bool()).collect();
        let keys = Keys { jobs: some_keys(), bodies: some_keys(), records: self.record_keys(40) };
        for keys in [keys, Keys::default()] {
            let mut loaded = store.load(&keys)?;
            loaded.jobs.sort_by_key(|row| row.position.key);
            loaded.bodies.sort();
            loaded.records.sort();
            assert!(loaded == self.model.load(&keys)?, "loading {keys:?}");
        }
        let mut reads = Reads::default();
        for _ in 0..8 {
            let edges = [i64::MIN, self.random.i64(0..=self.last_key), i64::MAX];
            let mut ends = [self.pick(&edges), self.pick(&edges)].map(|key| self.position(key));
            ends.sort();
            let (skip, limit) = (self.pick(&[0, 0, 1, 9]), self.pick(&[1, 5, 10_000]));
            let scan = Scan { span: ends[0]..=ends[1], reverse: self.random.bool(), skip, limit };
            assert!(store.scan_jobs(&scan)? == self.model.scan_jobs(&scan)?, "{scan:?}");
            assert_eq!(store.count_jobs(&scan.span, limit)?, self.model.count_jobs(&scan.span, limit)?, "{scan:?}");

            if let [start, end] = &self.record_keys(2)[..] {
                let span = &start[..]..&end[..];
                let expected = self.model.scan_records(span.clone(), limit)?;
                assert!(store.scan_records(span.clone(), limit)? == expected, "the first {limit} records of {span:?}");
                reads.record_scans.push((start.clone()..end.clone(), limit));
            }
            reads.job_scans.push(scan);
        }
        reads.keys.jobs.extend(self.live.first());
        assert!(store.read_all(&reads)? == self.model.read_all(&reads)?, "{reads:?}");
        Ok(())
    }
}
