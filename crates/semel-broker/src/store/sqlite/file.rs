//! Recognising, creating, locking and copying a broker's file.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use crate::Error;

/// "SMLQ", in the place that SQLite's header keeps for naming a file's owner.
const APPLICATION_ID: u32 = 0x534d_4c51;
const FORMAT_VERSION: u32 = 1;

/// Opens or creates the file for its one writer. The lock lasts as long as the returned [`File`].
pub(super) fn open_writer(path: &Path) -> Result<(Connection, File), Error> {
    let lock_path = beside(&fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()), "-lock");
    let lock = File::create(&lock_path).map_err(|error| unusable(path, error))?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(Error::InUse { file: path.to_owned() }),
        Err(TryLockError::Error(error)) => return Err(unusable(path, error)),
    }
    let connection = check_header(path).and_then(|()| connect(path)).inspect_err(|_| {
        // Nothing is left beside a file that we refuse. Failing to tidy up matters less than the refusal.
        let _ = fs::remove_file(&lock_path);
    })?;
    Ok((connection, lock))
}

pub(super) fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX)
}

/// The path of a file that goes with the database, such as its `-wal`.
pub(super) fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Judges the file before SQLite sees it, because SQLite would replay another program's journal into it.
fn check_header(path: &Path) -> Result<(), Error> {
    let mut header = Vec::new();
    match File::open(path).and_then(|file| file.take(72).read_to_end(&mut header)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(unusable(path, error)),
        Ok(0) => Ok(()),
        Ok(72) if header.starts_with(b"SQLite format 3\0") => {
            let number = |at: usize| header[at..].first_chunk().map_or(0, |bytes| u32::from_be_bytes(*bytes));
            check_format(path, number(68), number(60))
        }
        Ok(_) => Err(Error::Foreign { place: path.display().to_string() }),
    }
}

pub(super) fn check_format(path: &Path, application_id: u32, version: u32) -> Result<(), Error> {
    let place = path.display().to_string();
    if application_id != APPLICATION_ID {
        Err(Error::Foreign { place })
    } else if version > FORMAT_VERSION {
        Err(Error::Newer { place, found: version, supported: FORMAT_VERSION })
    } else {
        Ok(())
    }
}

pub(super) fn format_of(connection: &Connection) -> rusqlite::Result<(u32, u32)> {
    let sql = "SELECT application_id & 0xffffffff, user_version & 0xffffffff
               FROM pragma_application_id, pragma_user_version";
    connection.query_row(sql, [], |row| row.try_into())
}

fn connect(path: &Path) -> Result<Connection, Error> {
    let fault = |error| unusable(path, error);
    create_private(path).map_err(|error| unusable(path, error))?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags).map_err(fault)?;
    // A newer version's stamp may still be in the write-ahead log, which closing must then leave alone.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).map_err(fault)?;
    match format_of(&connection).map_err(fault)? {
        (0, 0) => create_schema(&connection).map_err(fault)?,
        (application_id, version) => check_format(path, application_id, version)?,
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false).map_err(fault)?;
    // `fullfsync` matters on macOS, where a plain fsync stops at the drive's cache.
    let settings = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
                    PRAGMA cache_size = -8192; PRAGMA temp_store = MEMORY;
                    PRAGMA wal_autocheckpoint = 4000; PRAGMA journal_size_limit = 67108864;";
    connection.execute_batch(settings).map_err(fault)?;
    connection.set_prepared_statement_cache_capacity(64);
    Ok(connection)
}

/// Runs before the switch to a write-ahead log, so that the file's own header always names its owner.
fn create_schema(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "BEGIN; {} PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}; COMMIT;",
        include_str!("schema.sql")
    ))
}

/// Creates an empty file, unless there is one, that only its owner can read: it will hold payloads and secrets.
fn create_private(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ => Ok(()),
    }
}

fn unusable(path: &Path, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Storage { place: path.display().to_string(), source: source.into() }
}

/// Copies a broker's SQLite file, as of one moment, to a new file, and returns the size of the copy.
///
/// The broker may be running, and is not held up. The copy is checked and synced before it gets its name, needs no
/// other file, and is restored by starting a broker on it.
pub fn backup(database: &Path, copy: &Path) -> Result<u64, Error> {
    fs::metadata(database).map_err(|error| unusable(database, error))?;
    let source = open_reader(database).map_err(|error| unusable(database, error))?;
    let (application_id, version) = format_of(&source).map_err(|error| unusable(database, error))?;
    check_format(database, application_id, version)?;
    write_copy(&source, copy).map_err(|source| Error::Backup { file: copy.to_owned(), source })
}

fn write_copy(source: &Connection, copy: &Path) -> Result<u64, Box<dyn std::error::Error + Send + Sync>> {
    if copy.try_exists()? {
        return Err("it exists already; choose another name".into());
    }
    let folder = std::path::absolute(copy)?.parent().ok_or("it names no file")?.to_owned();
    let partial = tempfile::Builder::new().prefix(".semel-backup-").tempfile_in(&folder)?;
    source.execute("VACUUM INTO CAST(?1 AS TEXT)", [partial.path().as_os_str().as_encoded_bytes()])?;
    let verdict: String = open_reader(partial.path())?.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict != "ok" {
        return Err(format!("the copy is damaged: {verdict}").into());
    }
    partial.as_file().sync_all()?;
    let size = partial.persist_noclobber(copy).map_err(|failure| failure.error)?.metadata()?.len();
    #[cfg(unix)]
    File::open(folder)?.sync_all()?;
    Ok(size)
}
