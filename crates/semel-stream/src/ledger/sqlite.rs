//! The ledger in one SQLite file: `semel-once`'s table for receipts, and two of its own for the rest.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Transaction, TransactionBehavior};
use semel_once::blocking;

use super::store::{self, Book, EPOCH_ROW, FORMAT_VERSION, Latch, Store, StoredReceipt, Table, Writes};
use super::{LedgerError, Role};
use crate::BoxError;
use crate::file_lock::FileLock;

/// "semL".
const APPLICATION_ID: u32 = 0x7365_6d4c;
/// Deliveries and `semel once` write to the same file, for a moment at a time.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
/// What leads to each version from the one before. A book other than the first is part of the kind.
const MIGRATIONS: [&str; FORMAT_VERSION] = [
    "CREATE TABLE ledger (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key)) STRICT, WITHOUT ROWID",
    // Without a rowid, each row of over 1,000 bytes would take a page of its own.
    "CREATE TABLE archive (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, UNIQUE (kind, key)) STRICT",
];

pub(super) struct SqliteStore {
    connection: Connection,
    path: PathBuf,
    book: Book,
    has_archive: bool,
    is_unsynced: bool,
    /// `None` for a preview.
    locks: Option<Locks>,
}

/// They hold for every book of the file.
struct Locks {
    run: FileLock,
    turn: FileLock,
    queue: FileLock,
    /// That of the database, when it was opened.
    inode: u64,
}

impl SqliteStore {
    /// `None` when there is nothing to preview.
    pub(super) fn open(path: &Path, role: Role) -> Result<Option<Self>, LedgerError> {
        let failed = |source: BoxError| LedgerError::Storage { location: path.display().to_string(), source };
        // The lock and the write-ahead log belong beside the file itself, not beside a link to it.
        let real = path.canonicalize();
        let path = real.as_deref().unwrap_or(path);
        let existing = path.exists().then(|| open_untouched(path)).transpose().map_err(|error| failed(error.into()))?;
        let is_ours = existing.as_ref().map_or(Ok(false), |connection| check_format(connection, path))?;
        if role == Role::Reader {
            return Ok(existing.filter(|_| is_ours).map(|connection| Self {
                has_archive: connection.table_exists(None, "archive").unwrap_or(false),
                connection,
                path: path.into(),
                book: Book::FIRST,
                is_unsynced: false,
                locks: None,
            }));
        }
        drop(existing);

        fs::create_dir_all(path.parent().unwrap_or(path)).map_err(|error| failed(error.into()))?;
        let create = |path: &Path| File::options().create(true).append(true).mode(0o600).open(path);
        // A link may lead to a file that does not exist yet.
        let made = if real.is_ok() { Ok(path.into()) } else { create(path).and_then(|_| path.canonicalize()) };
        let path: &PathBuf = &made.map_err(|error| failed(error.into()))?;
        let open_locks = || {
            let lock = |suffix| create(&beside(path, suffix)).map(FileLock);
            let inode = path.metadata()?.ino();
            let locks = Locks { run: lock(".lock")?, turn: lock(".turn")?, queue: lock(".queue")?, inode };
            Ok::<_, std::io::Error>((role == Role::Guest || locks.run.take_unless_held()?).then_some(locks))
        };
        let locks = open_locks().map_err(|error| failed(error.into()))?;
        let locks = locks.ok_or_else(|| LedgerError::Locked(path.display().to_string()))?;
        let connection = open_to_write(path).map_err(failed)?;
        let (path, locks) = (path.into(), Some(locks));
        Ok(Some(Self { connection, path, book: Book::FIRST, has_archive: true, is_unsynced: false, locks }))
    }

    fn failed(&self, source: impl Into<BoxError>) -> LedgerError {
        LedgerError::Storage { location: self.path.display().to_string(), source: source.into() }
    }

    /// What `work` does with the locks, or `without` for a preview.
    fn with_locks<T>(&self, without: T, work: impl FnOnce(&Locks) -> std::io::Result<T>) -> Result<T, LedgerError> {
        self.locks.as_ref().map_or(Ok(without), work).map_err(|error| self.failed(error))
    }

    /// Moves all that the log holds into the database's own file.
    fn empty_log(&self) -> Result<(), LedgerError> {
        match self.connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0)) {
            Ok(false) => Ok(()),
            Ok(true) => Err(self.failed("another program is reading it, which keeps its log from being emptied")),
            Err(error) => Err(self.failed(error)),
        }
    }

    /// A preview of version 1 finds no such kinds in its one table.
    fn place(&self, table: Table) -> &'static str {
        if self.has_archive && matches!(table, Table::Recipe | Table::Chunk) { "archive" } else { "ledger" }
    }

    fn select(&self, table: Table) -> String {
        format!("SELECT value FROM {} WHERE kind = ? AND key = ?", self.place(table))
    }

    fn records(&mut self, scope: &str, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.transaction(TransactionBehavior::Deferred, |transaction| {
            keys.iter().map(|key| Ok(blocking::get(transaction, scope, key)?)).collect()
        })
    }

    fn kind(book: Book, table: Table) -> String {
        book.holding(table).qualify(table.name())
    }

    fn transaction<T>(
        &mut self,
        behavior: TransactionBehavior,
        work: impl FnOnce(&Transaction<'_>) -> Result<T, BoxError>,
    ) -> Result<T, LedgerError> {
        let attempt = || {
            let transaction = self.connection.transaction_with_behavior(behavior)?;
            let value = work(&transaction)?;
            transaction.commit()?;
            Ok(value)
        };
        attempt().map_err(|source: BoxError| self.failed(source))
    }
}

impl Locks {
    fn of(&self, latch: Latch) -> &FileLock {
        match latch {
            Latch::Turn => &self.turn,
            Latch::Queue => &self.queue,
        }
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Even a read-only connection creates the side files of a write-ahead log, unless told that nothing will change.
fn open_untouched(path: &Path) -> rusqlite::Result<Connection> {
    let mode = if beside(path, "-wal").exists() { "mode=ro" } else { "immutable=1" };
    let uri = format!("file:{}?{mode}", percent_encode(path.as_os_str().as_bytes(), NON_ALPHANUMERIC));
    Connection::open_with_flags(uri, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI)
}

/// Whether the file is a ledger, as opposed to empty. Anything else is refused.
fn check_format(connection: &Connection, path: &Path) -> Result<bool, LedgerError> {
    let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
    let reason = match connection.query_row(sql, [], |row| <(i64, i64, i64)>::try_from(row)) {
        Ok((0, 0, 0)) => return Ok(false),
        Ok((id, version, _)) if id == i64::from(APPLICATION_ID) => match store::check_version(version) {
            Ok(_) => return Ok(true),
            Err(reason) => reason,
        },
        Ok(_) => "it is some other SQLite database; give the ledger a file of its own".into(),
        Err(error) => format!("{error}; if it is a damaged ledger, move it away to have it rebuilt from the documents"),
    };
    Err(LedgerError::Unusable { location: path.display().to_string(), reason })
}

fn open_to_write(path: &Path) -> Result<Connection, BoxError> {
    let mut connection = Connection::open_with_flags(path, OpenFlags::default() - OpenFlags::SQLITE_OPEN_URI)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.set_prepared_statement_cache_capacity(32);
    connection.execute_batch(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA cache_size = -16384",
    )?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let applied = store::check_version(transaction.query_row("PRAGMA user_version", [], |row| row.get(0))?)?;
    if applied < FORMAT_VERSION {
        // From this version on it holds records. Where modes cannot be set, as on a share, others decide who reads.
        for file in ["", "-wal", "-shm"].map(|suffix| beside(path, suffix)) {
            let _ = fs::set_permissions(file, fs::Permissions::from_mode(0o600));
        }
        MIGRATIONS[applied..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.execute_batch(&format!(
            "PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
        ))?;
    }
    blocking::migrate(&transaction)?;
    transaction.commit()?;
    Ok(connection)
}

impl Store for SqliteStore {
    fn is_durable(&self) -> bool {
        self.connection.path().is_some_and(|path| !path.is_empty())
    }

    fn turn_to(&mut self, book: Book) {
        self.book = book;
    }

    fn has_run(&mut self) -> Result<bool, LedgerError> {
        self.with_locks(false, |locks| locks.run.is_held())
    }

    fn try_latch(&mut self, latch: Latch) -> Result<bool, LedgerError> {
        self.with_locks(true, |locks| locks.of(latch).try_take())
    }

    fn unlatch(&mut self, latch: Latch) -> Result<(), LedgerError> {
        self.with_locks((), |locks| locks.of(latch).0.unlock())
    }

    fn is_replaced(&self) -> bool {
        self.locks.as_ref().is_some_and(|locks| !self.path.metadata().is_ok_and(|now| now.ino() == locks.inode))
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        let records = self.records(&self.book.receipt_scope(), keys)?;
        Ok(records.into_iter().map(|record| record.and_then(StoredReceipt::of)).collect())
    }

    fn deliveries(&mut self, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.records(&self.book.delivery_scope(), keys)
    }

    fn compact(&mut self) -> Result<(), LedgerError> {
        self.connection.execute_batch("VACUUM").map_err(|error| self.failed(error))?;
        self.empty_log()
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        let (kind, sql) = (Self::kind(self.book, table), self.select(table));
        self.transaction(TransactionBehavior::Deferred, |transaction| {
            let mut select = transaction.prepare_cached(&sql)?;
            keys.iter().map(|&key| Ok(select.query_row([&kind, key], |row| row.get(0)).optional()?)).collect()
        })
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let kind = Self::kind(self.book, table);
        // SQLite would compile the statement again for each bound `LIMIT`.
        let sql = format!("SELECT key, value FROM {} WHERE kind = ? AND key >= ? ORDER BY key", self.place(table));
        self.transaction(TransactionBehavior::Deferred, |transaction| {
            let mut select = transaction.prepare_cached(&sql)?;
            Ok(select.query_map([&kind, from], |row| row.try_into())?.take(limit as usize).collect::<Result<_, _>>()?)
        })
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        let kind = Self::kind(self.book, table);
        let sql = format!("SELECT count(*) FROM {} WHERE kind = ?", self.place(table));
        self.transaction(TransactionBehavior::Deferred, |transaction| {
            let count: i64 = transaction.query_row(&sql, [kind], |row| row.get(0))?;
            Ok(count.unsigned_abs())
        })
    }

    fn write(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        let (book, select) = (self.book, self.select(Table::Output));
        let rows: Vec<_> =
            writes.rows.iter().map(|((table, key), value)| (*table, self.place(*table), key, value)).collect();
        let is_written = self.transaction(TransactionBehavior::Immediate, |transaction| {
            let fence = [&Self::kind(book, Table::Output), EPOCH_ROW];
            let stored: Option<String> =
                transaction.prepare_cached(&select)?.query_row(fence, |row| row.get(0)).optional()?;
            if epoch.is_some() && stored.as_deref() != epoch {
                return Ok(false);
            }
            for (scope, key, receipt) in writes.operations(book) {
                blocking::forget(transaction, &scope, key)?;
                blocking::record(transaction, &receipt.operation(&scope, key)?, receipt.json.clone())?;
            }
            for (scope, key) in &writes.forgotten {
                blocking::forget(transaction, scope, key)?;
            }
            for rows in rows.chunk_by(|one, next| one.0 == next.0) {
                let (kind, place) = (Self::kind(book, rows[0].0), rows[0].1);
                let mut put =
                    transaction.prepare_cached(&format!("INSERT OR REPLACE INTO {place} VALUES (?, ?, ?)"))?;
                let mut delete =
                    transaction.prepare_cached(&format!("DELETE FROM {place} WHERE kind = ? AND key = ?"))?;
                for &(.., key, value) in rows {
                    match value {
                        Some(value) => put.execute([&kind, key, value])?,
                        None => delete.execute([&kind, key])?,
                    };
                }
            }
            Ok(true)
        })?;
        if is_written { Ok(()) } else { Err(LedgerError::Fenced) }
    }

    fn write_unsynced(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        self.connection.execute_batch("PRAGMA synchronous = NORMAL").map_err(|error| self.failed(error))?;
        self.is_unsynced = true;
        let written = self.write(writes, epoch);
        self.connection.execute_batch("PRAGMA synchronous = FULL").map_err(|error| self.failed(error)).and(written)
    }

    /// SQLite has no locks on its log, so closing another descriptor of it drops none.
    fn sync(&mut self) -> Result<(), LedgerError> {
        if std::mem::take(&mut self.is_unsynced)
            && let Err(error) = File::open(beside(&self.path, "-wal")).and_then(|log| log.sync_data())
        {
            // A hole in the log would take every later commit with it. SQLite's descriptor reports the failure once too.
            let _ = self.empty_log().or_else(|_| self.empty_log());
            return Err(self.failed(error));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::Changes;

    #[test]
    fn nothing_depends_on_a_log_that_could_not_be_synced() {
        let folder = tempfile::tempdir().unwrap();
        let [path, copy] = ["ledger.db", "copy.db"].map(|name| folder.path().join(name));
        let mut store = SqliteStore::open(&path, Role::Guest).unwrap().unwrap();
        store.write_unsynced(&Changes::new().put(Table::State, "key", &7).writes, None).unwrap();
        fs::remove_file(beside(&path, "-wal")).unwrap();
        assert!(store.sync().is_err());

        fs::copy(&path, &copy).unwrap();
        let mut alone = SqliteStore::open(&copy, Role::Guest).unwrap().unwrap();
        assert_eq!(alone.get(Table::State, &["key"]).unwrap(), [Some("7".into())]);
    }
}
