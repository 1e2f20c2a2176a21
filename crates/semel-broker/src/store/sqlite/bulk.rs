//! Whole SQLite files: reading one without leaving a trace, and filling one in a single transaction.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use bytes::Bytes;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags, Row};
use semel_queue::store::{Changes, Snapshot, StoreError};
use semel_wire::msgpack::MapWriter;

use super::file::{self, beside};
use super::run::{COLUMNS, Run};
use super::{Sqlite, failed, write};
use crate::Error;
use crate::import::{ImportError, unreadable};
use crate::store::bulk::{Filling, Imported, Origin, Piece, Visit, put_blob};

/// The length of a database and of its log, and when each was last written.
type Stamps = [Option<(u64, Option<SystemTime>)>; 2];

pub(crate) struct Reader {
    store: Sqlite,
    place: String,
    /// `None` for what is not an import's source.
    watched: Option<(PathBuf, Stamps)>,
}

fn over(connection: Connection, lock: Option<File>) -> Sqlite {
    Sqlite { connection, space: None, _lock: lock }
}

fn stamps(path: &Path) -> Stamps {
    ["", "-wal"].map(|suffix| beside(path, suffix).metadata().ok().map(|file| (file.len(), file.modified().ok())))
}

/// Whether another process has the database open. With a write-ahead log, SQLite holds a lock for all of that time.
#[cfg(unix)]
fn is_open_elsewhere(path: &Path) -> io::Result<bool> {
    use rustix::process::{Flock, FlockType, fcntl_getlk};
    Ok(fcntl_getlk(File::open(path)?, &Flock::from(FlockType::WriteLock))?.is_some())
}

#[cfg(not(unix))]
fn is_open_elsewhere(_: &Path) -> io::Result<bool> {
    Err(io::ErrorKind::Unsupported.into())
}

impl Reader {
    /// Opens a file that nobody is using, with what its log holds, and creates or changes no file for that.
    pub(crate) fn untouched(path: &Path) -> Imported<Self> {
        let place = path.display().to_string();
        let (fault, in_use) = (unreadable(&place), || ImportError::InUse { place: place.clone() });
        let path = fs::canonicalize(path).map_err(&fault)?;
        // This comes first, because closing the database would drop the locks of a broker in this very process.
        let lock = File::open(beside(&path, "-lock")).ok();
        match lock.as_ref().map_or(Ok(()), File::try_lock) {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Err(in_use()),
            Err(TryLockError::Error(error)) => return Err(fault(error)),
        }
        let stamps = stamps(&path);
        let mut header = Vec::new();
        File::open(&path).and_then(|file| file.take(100).read_to_end(&mut header)).map_err(&fault)?;
        if header.len() < 100 || !header.starts_with(b"SQLite format 3\0") {
            return Err(ImportError::Unknown { place: place.clone() });
        }
        if is_open_elsewhere(&path).map_err(&fault)? {
            return Err(in_use());
        }
        let uri = url::Url::from_file_path(&path).map_err(|()| fault(io::ErrorKind::InvalidFilename.into()))?;
        // `immutable` would pass over the log. Without locks and in exclusive mode, SQLite indexes it in memory instead
        // of in a `-shm` file.
        let has_log = stamps[1].is_some_and(|(bytes, _)| bytes > 0);
        let uri = format!("{uri}?{}", if has_log { "vfs=unix-none" } else { "immutable=1" });
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let opened = Connection::open_with_flags(uri, flags).and_then(|connection| {
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
            connection.execute_batch(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = FILE; PRAGMA cache_size = -16384; BEGIN",
            )?;
            Ok(connection)
        });
        let store = over(opened.map_err(unreadable(&place))?, lock);
        Ok(Self { store, place: place.clone(), watched: Some((path, stamps)) })
    }

    /// Opens a file on which a broker may be running.
    pub(crate) fn shared(path: &Path) -> Imported<Self> {
        let place = path.display().to_string();
        let store = over(file::open_reader(path).map_err(unreadable(&place))?, None);
        store.run("BEGIN").map_err(unreadable(&place))?;
        Ok(Self { store, place, watched: None })
    }

    /// An empty store in a file that has no name, and so is gone however the process ends.
    pub(crate) fn scratch() -> Imported<Self> {
        let place = "a temporary file".to_owned();
        let opened = Connection::open("").and_then(|connection| {
            let settings = "PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384";
            connection.execute_batch(&format!("{settings}; BEGIN; {}", include_str!("schema.sql")))?;
            Ok(connection)
        });
        Ok(Self {
            store: over(opened.map_err(|error| ImportError::Scratch(error.into()))?, None),
            place,
            watched: None,
        })
    }

    /// For a [`scratch`](Self::scratch) store.
    pub(crate) fn apply(&mut self, changes: &Changes) -> Result<(), StoreError> {
        write::apply(&self.store.connection, changes).map_err(failed)
    }

    /// Whether it is a store of ours. One of a later release is refused.
    pub(crate) fn is_ours(&self) -> Imported<bool> {
        let (application_id, version) = file::format_of(&self.store.connection).map_err(unreadable(&self.place))?;
        match file::check_format(Path::new(&self.place), application_id, version) {
            Err(Error::Foreign { .. }) => Ok(false),
            checked => Ok(checked.map(|()| true)?),
        }
    }

    fn each<T>(&self, sql: &str, read: impl Fn(&Row<'_>) -> rusqlite::Result<T>, visit: Visit<'_, T>) -> Imported {
        let fault = unreadable(&self.place);
        let mut statement = self.store.connection.prepare(sql).map_err(&fault)?;
        statement.query_map([], read).map_err(&fault)?.try_for_each(|row| visit(row.map_err(&fault)?))
    }
}

impl Origin for Reader {
    fn place(&self) -> &str {
        &self.place
    }

    fn query(&mut self, sql: &str, visit: Visit<'_, Vec<u8>>) -> Imported {
        let statement = self.store.connection.prepare(sql).map_err(unreadable(&self.place))?;
        let columns: Vec<_> = statement.column_names().collect();
        let read = |row: &Row<'_>| {
            let mut packed = Vec::with_capacity(768);
            let mut map = MapWriter::new(&mut packed);
            for (index, column) in columns.iter().enumerate() {
                match row.get_ref(index)? {
                    ValueRef::Null => {}
                    ValueRef::Integer(number) => _ = map.put(column, number),
                    ValueRef::Real(number) => _ = map.put(column, number),
                    ValueRef::Text(text) => _ = map.put(column, String::from_utf8_lossy(text)),
                    ValueRef::Blob(blob) => put_blob(&mut map, column, blob),
                }
            }
            drop(map);
            Ok(packed)
        };
        self.each(sql, read, visit)
    }

    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.store
    }

    fn each_piece(&mut self, visit: Visit<'_, Piece>) -> Imported {
        let jobs = |row: &Row<'_>| {
            let mut jobs = Vec::new();
            Run::read(row)?.unpack(&mut jobs, |_| true).map(|()| jobs)
        };
        let sql = format!("SELECT {COLUMNS} FROM run ORDER BY last");
        self.each(&sql, jobs, &mut |jobs| jobs.into_iter().try_for_each(|job| visit(Piece::Job(job))))?;
        let value = |row: &Row<'_>| row.get::<_, Vec<u8>>(1).map(Bytes::from);
        self.each("SELECT key, bytes FROM body ORDER BY key", |row| Ok(Piece::Body(row.get(0)?, value(row)?)), visit)?;
        self.each(
            "SELECT key, value FROM record ORDER BY key",
            |row| Ok(Piece::Record((row.get(0)?, value(row)?))),
            visit,
        )
    }

    fn check_unchanged(&mut self) -> Imported {
        let Some((path, before)) = &self.watched else { return Ok(()) };
        match is_open_elsewhere(path).map_err(unreadable(&self.place))? || stamps(path) != *before {
            true => Err(ImportError::UsedMeanwhile { place: self.place.clone() }),
            false => Ok(()),
        }
    }
}

/// Creates the file if need be, and keeps brokers off it.
pub(crate) fn fill(path: &Path) -> Imported<Box<dyn Filling>> {
    let fault = |source: io::Error| Error::Storage { place: path.display().to_string(), source: source.into() };
    let (connection, lock) = file::open_writer(&std::path::absolute(path).map_err(fault)?)?;
    let store = over(connection, Some(lock));
    store.run("BEGIN IMMEDIATE").map_err(|error| fault(io::Error::other(error)))?;
    Ok(Box::new(Writer(store)))
}

struct Writer(Sqlite);

impl Filling for Writer {
    fn snapshot(&mut self) -> &mut dyn Snapshot {
        &mut self.0
    }

    fn clear(&mut self) -> Result<(), StoreError> {
        self.0.connection.execute_batch("DELETE FROM run; DELETE FROM body; DELETE FROM record").map_err(failed)
    }

    fn add(&mut self, changes: &Changes) -> Result<(), StoreError> {
        write::apply(&self.0.connection, changes).map_err(failed)
    }

    fn commit(mut self: Box<Self>) -> Result<(), StoreError> {
        self.0.write(false, |_| Ok(()))
    }
}
