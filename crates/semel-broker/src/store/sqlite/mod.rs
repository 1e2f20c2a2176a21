//! The SQLite store: one file with a write-ahead log that is synced at every commit.

pub(crate) mod bulk;
mod file;
mod read;
mod run;
mod space;
mod write;

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use rusqlite::{Connection, ErrorCode, ffi};
use semel_queue::store::{Begun, Changes, JobRow, Keys, Loaded, Position, Record, Scan, Snapshot, Store, StoreError};

use self::space::Space;
use super::{Database, Opened, ReadFn, Snapshots};
use crate::clock::system_time_ms;
use crate::{Error, lock};

pub use file::backup;

pub(super) fn open(path: &Path) -> Result<Opened, Error> {
    // An absolute path is never taken for one of SQLite's special names, such as `:memory:`.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let (connection, lock) = file::open_writer(&path)?;
    let space = Space::open(&path, &connection);
    let space = space.map_err(|source| Error::Storage { place: path.display().to_string(), source })?;
    Ok((
        Box::new(Sqlite { connection, space: Some(space), _lock: Some(lock) }),
        Box::new(Readers { path, idle: Mutex::default() }),
    ))
}

struct Sqlite {
    connection: Connection,
    /// The writer's. It is dropped after the connection.
    space: Option<Space>,
    /// Keeps other brokers out, which is why the writer is never stale.
    _lock: Option<File>,
}

impl Sqlite {
    fn run(&self, sql: &str) -> rusqlite::Result<()> {
        self.connection.prepare_cached(sql)?.execute([]).map(drop)
    }

    /// Does `work` in the open transaction and commits it, or else rolls it back.
    fn write(
        &mut self,
        keep_spare: bool,
        work: impl Fn(&Connection) -> rusqlite::Result<()>,
    ) -> Result<(), StoreError> {
        let (connection, space) = (&self.connection, self.space.as_ref());
        // A log that could not be written holds no commit record. One that could not be synced may.
        let unsure = |error| if out_of_room(&error) { failed(error) } else { StoreError::Unknown(error.into()) };
        let written = space
            .map_or(Ok(()), |space| space.keep_spare(connection, keep_spare))
            .and_then(|()| work(connection))
            .and_then(|()| space.map_or(Ok(()), |space| space.claim(connection)))
            .map_err(failed)
            .and_then(|()| self.run("COMMIT").map_err(unsure));
        if let Some(space) = &mut self.space {
            space.has_spare = keep_spare && written.is_ok();
        }
        written.inspect_err(|_| self.rollback())
    }

    /// Begins a transaction at the start of the log, unless a reader still needs what is there.
    fn begin_afresh(&mut self) -> Result<(), StoreError> {
        self.connection.execute_batch("PRAGMA wal_checkpoint").map_err(failed)?;
        self.begin().map(drop)
    }
}

/// Whether a batch deletes at least as much as it adds. A schedule may add a job to any batch.
fn frees_room(changes: &Changes) -> bool {
    match changes.deleted_bodies.len() {
        0 => changes.new_bodies.is_empty() && changes.deleted_records.len() > changes.put_records.len(),
        deleted => deleted >= changes.new_bodies.len(),
    }
}

/// Whether a write was turned away. SQLite says "full" for a full disk, and "cannot write" for a spent quota.
fn out_of_room(error: &rusqlite::Error) -> bool {
    let code = error.sqlite_error().map(|error| (error.code, error.extended_code));
    matches!(code, Some((ErrorCode::DiskFull, _) | (_, ffi::SQLITE_IOERR_WRITE)))
}

fn failed(error: rusqlite::Error) -> StoreError {
    if out_of_room(&error) { StoreError::Full(error.into()) } else { StoreError::Failed(error.into()) }
}

impl Snapshot for Sqlite {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        read::load(&self.connection, keys).map_err(failed)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        read::scan_jobs(&self.connection, scan).map_err(failed)
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        read::count_jobs(&self.connection, span, limit).map_err(failed)
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        read::scan_records(&self.connection, span, limit).map_err(failed)
    }
}

impl Store for Sqlite {
    fn begin(&mut self) -> Result<Begun, StoreError> {
        self.run("BEGIN IMMEDIATE").map(|()| Begun::default()).map_err(failed)
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        if changes.is_empty() {
            self.rollback();
            return Ok(());
        }
        let apply = |connection: &Connection| write::apply(connection, changes);
        match self.write(true, apply) {
            // Nobody else writes, so the changes hold for a second transaction too.
            Err(StoreError::Full(_)) => self.begin_afresh().and_then(|()| self.write(!frees_room(changes), apply)),
            written => written,
        }
    }

    fn rollback(&mut self) {
        if !self.connection.is_autocommit()
            && let Err(error) = self.run("ROLLBACK")
        {
            tracing::error!(%error, "cannot roll back");
        }
    }
}

impl Database for Sqlite {
    fn probe(&mut self) -> Result<(), StoreError> {
        for sql in
            ["REPLACE INTO probe (rowid, filler) VALUES (1, zeroblob(512 << 10))", "DELETE FROM probe WHERE rowid = 1"]
        {
            self.begin_afresh()?;
            self.write(true, |connection| connection.execute_batch(sql))?;
        }
        Ok(())
    }

    /// Starts the log over before it must grow. A failure is left to the next commit, which meets and reports it.
    fn tidy(&mut self) {
        let pages = |row: &rusqlite::Row<'_>| Ok(row.get::<_, i64>(1)? - row.get::<_, i64>(2)?);
        let asked = self.connection.prepare_cached("PRAGMA wal_checkpoint(NOOP)");
        if asked.and_then(|mut query| query.query_row([], pages)).is_ok_and(|pages| pages >= space::TIDY_PAGES) {
            let _ = self.connection.execute_batch("PRAGMA wal_checkpoint");
        }
    }
}

struct Readers {
    path: PathBuf,
    idle: Mutex<Vec<Sqlite>>,
}

impl Snapshots for Readers {
    fn read(&self, read: ReadFn<'_>) -> Result<Vec<u8>, StoreError> {
        let idle = lock(&self.idle).pop();
        let mut reader = match idle {
            Some(reader) => reader,
            None => Sqlite { connection: file::open_reader(&self.path).map_err(failed)?, space: None, _lock: None },
        };
        reader.run("BEGIN").map_err(failed)?;
        let reply = read(&mut reader, system_time_ms())?;
        reader.run("ROLLBACK").map_err(failed)?;
        lock(&self.idle).push(reader);
        Ok(reply)
    }

    fn size_bytes(&self) -> u64 {
        ["", "-wal"].iter().filter_map(|suffix| file::beside(&self.path, suffix).metadata().ok()).map(|m| m.len()).sum()
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use semel_queue::store::{Changes, JobRow, Keys, MemoryStore, Position, Scan, Snapshot, Store};

    /// The store suite scatters its jobs. Here they move in stretches, so that runs form, split and are cut by scans.
    #[test]
    fn packed_jobs_read_as_if_each_had_its_own_row() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = super::open(&folder.path().join("queue.db")).unwrap();
        let (mut model, mut random, mut live, mut last) = (MemoryStore::default(), Rng::with_seed(1), Vec::new(), 0);
        let somewhere = |random: &mut Rng, key| Position { list: random.i64(0..2), rank: random.i64(0..2), key };
        for _ in 0..60 {
            let (mut changes, mut fate, mut place) = (Changes::default(), 0, Position::default());
            let added = last + 1..=last + random.i64(0..80);
            for key in std::mem::take(&mut live).into_iter().chain(added.clone()) {
                if random.u32(..25) == 0 {
                    (fate, place) = (random.u32(..5), somewhere(&mut random, key));
                }
                let state = vec![random.u8(..); random.choice([0, 1, 5, 70]).unwrap()];
                let row = JobRow { position: Position { key, ..place }, state };
                match fate {
                    _ if key > last => changes.new_jobs.push(row),
                    0 => changes.deleted_jobs.push(key),
                    1 | 2 => changes.changed_jobs.push(row),
                    _ => {}
                }
                live.extend((key > last || fate > 0).then_some(key));
            }
            last = last.max(*added.end());
            store.begin().unwrap();
            store.commit(&changes).unwrap();
            model.commit(&changes).unwrap();

            let keys = Keys { jobs: (0..last + 40).filter(|_| random.bool()).collect(), ..Keys::default() };
            assert_eq!(store.load(&keys).unwrap(), model.load(&keys).unwrap());
            for _ in 0..20 {
                let mut ends = [(); 2].map(|()| random.i64(0..=last)).map(|key| somewhere(&mut random, key));
                ends.sort();
                let (skip, limit) = (random.usize(..40), random.usize(..200));
                let scan = Scan { span: ends[0]..=ends[1], reverse: random.bool(), skip, limit };
                assert_eq!(store.scan_jobs(&scan).unwrap(), model.scan_jobs(&scan).unwrap(), "{scan:?}");
                assert_eq!(store.count_jobs(&scan.span, limit).unwrap(), model.count_jobs(&scan.span, limit).unwrap());
            }
        }
    }

    #[test]
    fn passes_the_store_suite() {
        let folder = tempfile::tempdir().unwrap();
        let (mut store, _) = super::open(&folder.path().join("queue.db")).unwrap();
        semel_queue::store::conformance::check(&mut *store).unwrap();
    }
}
