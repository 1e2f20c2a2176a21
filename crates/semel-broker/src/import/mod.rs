//! Filling a new store from bunqueue's data, or from another store of ours.
//!
//! bunqueue's tables are first converted into a temporary store. From there on every import is the same: one store's
//! rows are copied into another in a single transaction, with a digest of the source that makes a repeat known.

mod bunqueue;
mod error;
mod source;
mod target;

use std::path::PathBuf;

use semel_queue::import::{Counts, Holdings, Note};
use semel_queue::store::{Changes, StoreError};
use sha2::{Digest, Sha256};

pub use self::error::ImportError;
pub(crate) use self::error::unreadable;
use self::source::Source;
use self::target::Target;
use crate::clock::system_time_ms;
use crate::store::bulk::{BATCH_BYTES, BATCH_ROWS, Filling, Imported, Origin, Piece};
use crate::{Error, Storage};

/// An import to make.
#[derive(Clone)]
#[non_exhaustive]
pub struct Import {
    /// An SQLite file or a `postgres://` URL, of bunqueue 2.9.5 or of semel. It is never written.
    pub source: PathBuf,
    /// Which namespace of that database to read, if it has several: `NAME`, `bunqueue:NAME` or `semel:NAME`.
    pub source_namespace: Option<String>,
    /// The store to fill. It must be new, or have no queue, schedule or webhook.
    pub target: Storage,
    /// The IANA time zone in which bunqueue ran. Its patterns that name none are given this one.
    pub timezone: Option<String>,
    /// Whether to do everything but create or change the target.
    pub dry_run: bool,
}

/// What an import found and did.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct ImportReport {
    /// The source, fit to be shown.
    pub source_name: String,
    /// The target, likewise.
    pub target_name: String,
    /// What the source holds, by its own count.
    pub source: Counts,
    /// What the target holds now, or would after a dry run.
    pub target: Counts,
    /// Whether this source had been imported before, so that nothing was added.
    pub repeat: bool,
    /// What was left behind or will differ, the gravest first. A repeat has only what was left behind.
    pub notes: Vec<Note>,
}

impl std::fmt::Debug for Import {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Import").field("dry_run", &self.dry_run).finish_non_exhaustive()
    }
}

impl Import {
    /// An import with no options.
    pub fn new(source: impl Into<PathBuf>, target: Storage) -> Self {
        Self { source: source.into(), source_namespace: None, target, timezone: None, dry_run: false }
    }

    /// Imports all of the source or none of it, in memory that does not grow with its size.
    ///
    /// This blocks, so call it outside any async runtime.
    pub fn run(&self) -> Result<ImportReport, ImportError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
        let runtime = runtime.map_err(Error::System)?;
        let target = Target::new(&self.target, runtime.handle())?;
        let Source { mut origin, dialect } = Source::open(self, runtime.handle())?;
        let (held, now) = (target.look()?, system_time_ms());
        if held.is_occupied && held.imports.is_empty() {
            return Err(ImportError::Occupied { place: target.place });
        }

        let (mut converted, mut notes) = (None, Vec::new());
        let source = match dialect {
            Some(dialect) => {
                let conversion = bunqueue::convert(&mut *origin, dialect, self.timezone.clone(), now)?;
                (converted, notes) = (Some((conversion.store, conversion.digest)), conversion.notes);
                conversion.counts
            }
            None => holdings(&mut *origin)?.counts,
        };
        let (source_name, target_name) = (origin.place().to_owned(), target.place.clone());
        let mut report = ImportReport { source_name, target_name, source, target: held.counts, repeat: false, notes };

        let digest = match &converted {
            Some((_, digest)) => *digest,
            None => digest_of(&mut *origin)?,
        };
        if !held.imports.is_empty() {
            report.repeat = held.imports.iter().any(|known| *known == digest);
            report.notes.retain(|note| note.lost);
            return if report.repeat { Ok(report) } else { Err(ImportError::OtherSource { place: target.place }) };
        }
        let store: &mut dyn Origin = match &mut converted {
            Some((store, _)) => store,
            None => &mut *origin,
        };
        if self.dry_run {
            report.target = holdings(store)?.counts;
            return origin.check_unchanged().map(|()| report);
        }

        let unwritable =
            |error: StoreError| ImportError::Unwritable { place: target.place.clone(), source: error.into() };
        let mut filling = target.fill()?;
        // Only now is it certain that nobody comes between.
        let held = Holdings::of(filling.snapshot()).map_err(unwritable)?;
        if held.is_occupied || !held.imports.is_empty() {
            return Err(ImportError::Occupied { place: target.place.clone() });
        }
        filling.clear().map_err(unwritable)?;
        copy(store, &mut *filling, &unwritable)?;
        let mark = Changes { put_records: vec![Holdings::mark(&digest, now)], ..Changes::default() };
        filling.add(&mark).map_err(unwritable)?;
        report.target = Holdings::of(filling.snapshot()).map_err(unwritable)?.counts;
        origin.check_unchanged()?;
        filling.commit().map_err(unwritable)?;
        Ok(report)
    }
}

fn holdings(store: &mut dyn Origin) -> Imported<Holdings> {
    let place = store.place().to_owned();
    Holdings::of(store.snapshot()).map_err(unreadable(&place))
}

/// The same for the same rows, on SQLite as on PostgreSQL.
fn digest_of(store: &mut dyn Origin) -> Imported<[u8; 32]> {
    let mut hash = Sha256::new();
    store.each_piece(&mut |piece| {
        let (numbers, key, value): (_, &[u8], &[u8]) = match &piece {
            Piece::Job(row) => ([row.position.key, row.position.list, row.position.rank], b"", &row.state),
            Piece::Body(key, body) => ([*key, -1, 0], b"", body),
            Piece::Record((key, value)) => ([0, -2, key.len() as i64], key, value),
        };
        numbers.into_iter().chain([value.len() as i64]).for_each(|number| hash.update(number.to_be_bytes()));
        hash.update(key);
        hash.update(value);
        Ok(())
    })?;
    Ok(hash.finalize().into())
}

fn copy(from: &mut dyn Origin, to: &mut dyn Filling, unwritable: &dyn Fn(StoreError) -> ImportError) -> Imported {
    let (mut batch, mut rows, mut bytes) = (Changes::default(), 0, 0);
    from.each_piece(&mut |piece| {
        match piece {
            Piece::Job(row) => {
                bytes += row.state.len();
                batch.new_jobs.push(row);
            }
            Piece::Body(key, body) => {
                bytes += body.len();
                batch.new_bodies.push((key, body));
            }
            Piece::Record(record) => {
                bytes += record.0.len() + record.1.len();
                batch.put_records.push(record);
            }
        }
        rows += 1;
        if rows >= BATCH_ROWS || bytes >= BATCH_BYTES {
            (rows, bytes) = (0, 0);
            to.add(&std::mem::take(&mut batch)).map_err(unwritable)?;
        }
        Ok(())
    })?;
    to.add(&batch).map_err(unwritable)
}
