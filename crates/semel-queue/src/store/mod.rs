//! The seam between the rules and a database.
//!
//! A store knows three shapes and no rules, so a new command needs no new SQL:
//!
//! | Shape | Key | Ordered by | Holds |
//! |---|---|---|---|
//! | [`JobRow`] | [`JobKey`] | [`Position`] | The small part of a job that changes as it runs |
//! | Body | [`JobKey`] | | A job's name and payload, written once unless a command edits them |
//! | [`Record`] | bytes | key, bytewise | Everything else: queues, custom ids, timers, schedules, logs |
//!
//! Values are opaque to the store. [`conformance`] checks an implementation.

pub mod conformance;
mod memory;

use std::error::Error;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

pub use memory::MemoryStore;

/// A job's number. Keys start at 1, only grow, and are never used twice.
pub type JobKey = i64;

/// Where a job stands. Positions sort by their fields, in order, and one index on them serves every scan.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The list that the job is in. Never negative.
    ///
    /// Below 2⁶² it is `queue << 3 | state`, with the states 0 ready, 1 delayed, 2 active, 3 waiting for children,
    /// 4 completed, 5 failed and 6 removed a moment ago. From there on it is `1 << 62 | queue << 34 | group`, the
    /// ready jobs of one group.
    pub list: i64,
    /// Its place in that list: any value.
    pub rank: i64,
    /// The job, which also breaks ties.
    pub key: JobKey,
}

/// The part of a job that changes as it runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct JobRow {
    /// Its key, and where it stands.
    pub position: Position,
    /// The rest, typically 40 to 90 bytes.
    pub state: Vec<u8>,
}

/// A key and its value. A key is 1 to 2,000 bytes long, and a value may be empty.
pub type Record = (Vec<u8>, Bytes);

/// What to [`load`](Snapshot::load). Each list is sorted and free of repeats, and any may be empty.
#[derive(Debug, Clone, Default)]
pub struct Keys {
    /// Job rows.
    pub jobs: Vec<JobKey>,
    /// Bodies.
    pub bodies: Vec<JobKey>,
    /// Records.
    pub records: Vec<Vec<u8>>,
}

/// Those of the [`Keys`] that exist, in any order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Loaded {
    /// Job rows.
    pub jobs: Vec<JobRow>,
    /// Bodies.
    pub bodies: Vec<(JobKey, Bytes)>,
    /// Records.
    pub records: Vec<Record>,
}

/// A walk over job rows in the order of their positions.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Scan {
    /// The first and last position to consider. They may lie in different lists, and never in the wrong order.
    pub span: RangeInclusive<Position>,
    /// Whether to start at the end of the span and walk back.
    pub reverse: bool,
    /// How many rows to pass over first.
    pub skip: usize,
    /// The most rows to return. Fewer than this means that the span holds no more.
    pub limit: usize,
}

/// Reads that do not depend on one another, and so can share a round trip.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Reads {
    /// What to [`load`](Snapshot::load).
    pub keys: Keys,
    /// What to [`scan_jobs`](Snapshot::scan_jobs).
    pub job_scans: Vec<Scan>,
    /// What to [`scan_records`](Snapshot::scan_records): each span with its limit.
    pub record_scans: Vec<(Range<Vec<u8>>, usize)>,
}

impl Keys {
    fn is_empty(&self) -> bool {
        self.jobs.is_empty() && self.bodies.is_empty() && self.records.is_empty()
    }
}

impl Reads {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty() && self.job_scans.is_empty() && self.record_scans.is_empty()
    }
}

/// The answer to [`Reads`], with a list for each scan.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// What the keys led to.
    pub loaded: Loaded,
    /// The rows of each scan of jobs.
    pub job_scans: Vec<Vec<JobRow>>,
    /// The records of each span.
    pub record_scans: Vec<Vec<Record>>,
}

/// What one batch changed. A key appears at most once for each shape, and every list is sorted by key.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Changes {
    /// Job rows with keys above all earlier ones.
    pub new_jobs: Vec<JobRow>,
    /// Job rows that exist.
    pub changed_jobs: Vec<JobRow>,
    /// Job rows that exist. Their bodies are listed apart.
    pub deleted_jobs: Vec<JobKey>,
    /// Bodies with keys above all earlier ones.
    pub new_bodies: Vec<(JobKey, Bytes)>,
    /// Bodies that exist. Rare.
    pub changed_bodies: Vec<(JobKey, Bytes)>,
    /// Bodies that exist.
    pub deleted_bodies: Vec<JobKey>,
    /// Records to insert or replace.
    pub put_records: Vec<Record>,
    /// Records to delete, if they exist.
    pub deleted_records: Vec<Vec<u8>>,
}

impl Changes {
    /// Whether there is nothing to write, and so nothing to sync.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// Why a store could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// Nothing of the transaction was kept.
    #[error("storage failed: {0}")]
    Failed(#[source] Box<dyn Error + Send + Sync>),
    /// There is no room. Nothing of the transaction was kept.
    #[error("storage is full: {0}")]
    Full(#[source] Box<dyn Error + Send + Sync>),
    /// A commit may or may not have happened. Its commands must be neither answered nor run again.
    #[error("the outcome of a commit is unknown: {0}")]
    Unknown(#[source] Box<dyn Error + Send + Sync>),
    /// A stored value is not one that this version wrote.
    #[error("stored data is damaged or from a newer version: {0}")]
    Unreadable(String),
}

/// One consistent view of the stored data. Every call may cost a round trip, so each takes a set or a span.
pub trait Snapshot {
    /// Fetches by key.
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError>;

    /// The job rows of a scan, in its order.
    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError>;

    /// How many job rows lie in `span`, counting no further than `limit`.
    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError>;

    /// The first `limit` records whose keys lie in `span`, in order.
    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError>;

    /// Any number of loads and scans. A store for which a call is a round trip should make this a single one.
    fn read_all(&mut self, reads: &Reads) -> Result<Found, StoreError> {
        let mut found = Found::default();
        if !reads.keys.is_empty() {
            found.loaded = self.load(&reads.keys)?;
        }
        for scan in &reads.job_scans {
            found.job_scans.push(self.scan_jobs(scan)?);
        }
        for (span, limit) in &reads.record_scans {
            found.record_scans.push(self.scan_records(&span.start[..]..&span.end[..], *limit)?);
        }
        Ok(found)
    }
}

/// What a store knows as a transaction starts.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Begun {
    /// The database's time in Unix milliseconds, where several brokers must share one clock.
    pub now: Option<i64>,
    /// Whether anyone else may have written since this handle last did. The engine must then
    /// [`forget`](crate::Engine::forget) what it has cached.
    pub stale: bool,
}

/// A database that the engine's changes can be written to.
pub trait Store: Snapshot {
    /// Starts a transaction. Until it ends nobody else writes, and reads see everything committed before it.
    fn begin(&mut self) -> Result<Begun, StoreError>;

    /// Writes all of `changes` or none, and ends the transaction either way. Success means that they are durable.
    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError>;

    /// Ends the transaction with nothing written.
    fn rollback(&mut self);
}
