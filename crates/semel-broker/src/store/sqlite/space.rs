//! Keeping enough of the disk that deleting still works when it is full.
//!
//! Deleting needs room in the log, which can start over only once the main file has taken its pages. So the main file
//! is grown before a commit and not after it, and the log keeps a least size. A few spare pages inside the main file
//! serve a deletion that needs a page before it has freed one.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rusqlite::{Connection, ffi};

use super::file::beside;

/// Room for the small steps in which the engine deletes on a full disk. It also halves the time of a sync, since one
/// that lengthens a file must commit the file system's journal too.
const LOG_BYTES: u64 = 4 << 20;
/// The pages that nearly fill that room.
pub(super) const TIDY_PAGES: i64 = 900;
const SPARE_BYTES: u32 = 128 << 10;
/// The row of `probe` that holds the spare pages.
const SPARE_ROW: u32 = 2;

pub(super) struct Space {
    /// Must be closed after every connection, because closing any descriptor of a file drops the process's locks on it.
    main: File,
    log: File,
    page_bytes: u64,
    /// Whether the spare pages are known to be set aside.
    pub(super) has_spare: bool,
}

impl Space {
    /// `connection` must have read from the file, so that its log exists.
    pub(super) fn open(path: &Path, connection: &Connection) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let page_bytes: u32 = connection.query_row("SELECT * FROM pragma_page_size", [], |row| row.get(0))?;
        let path = path.canonicalize()?;
        let [main, log] = [&path, &beside(&path, "-wal")].map(|path| File::options().append(true).open(path));
        let space = Self { main: main?, log: log?, page_bytes: page_bytes.into(), has_spare: false };
        // On a disk that is full already, the log has whatever could be had. The sync spares the first commit the wait.
        let _ = grow(&space.log, LOG_BYTES).and_then(|()| space.log.sync_data());
        Ok(space)
    }

    /// Adds to the open transaction what sets the spare pages aside, or what gives them up.
    pub(super) fn keep_spare(&self, connection: &Connection, keep: bool) -> rusqlite::Result<()> {
        let sql = match keep {
            true if self.has_spare => return Ok(()),
            true => {
                format!("INSERT OR IGNORE INTO probe (rowid, filler) VALUES ({SPARE_ROW}, zeroblob({SPARE_BYTES}))")
            }
            false => "DELETE FROM probe".into(),
        };
        connection.execute_batch(&sql)
    }

    /// Makes the main file as large as the open transaction will leave the database.
    pub(super) fn claim(&self, connection: &Connection) -> rusqlite::Result<()> {
        let pages: u32 = connection.prepare_cached("PRAGMA page_count")?.query_row([], |row| row.get(0))?;
        grow(&self.main, u64::from(pages) * self.page_bytes)
            .map_err(|error| rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_FULL), Some(error.to_string())))
    }
}

/// SQLite ignores zeros past the end of a database or a log. On Windows its locks would stand in their way.
fn grow(file: &File, bytes: u64) -> io::Result<()> {
    let missing = if cfg!(unix) { bytes.saturating_sub(file.metadata()?.len()) } else { 0 };
    if missing > 0 {
        let mut file = io::BufWriter::with_capacity(missing.min(256 << 10) as usize, file);
        io::copy(&mut io::repeat(0).take(missing), &mut file)?;
        io::Write::flush(&mut file)?;
    }
    Ok(())
}
