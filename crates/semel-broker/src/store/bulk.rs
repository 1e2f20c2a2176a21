//! Reading and filling a whole store, by its three shapes and with no knowledge of what they hold.

use bytes::Bytes;
use semel_queue::store::{Changes, JobKey, JobRow, Record, Snapshot, StoreError};
use semel_wire::msgpack::{MapWriter, Value};

use crate::import::ImportError;

/// A batch ends when it has this many rows, or this many bytes.
pub(crate) const BATCH_ROWS: usize = 4000;
pub(crate) const BATCH_BYTES: usize = 4 << 20;

pub(crate) type Imported<T = ()> = Result<T, ImportError>;
pub(crate) type Visit<'a, T> = &'a mut dyn FnMut(T) -> Imported;

pub(crate) enum Piece {
    Job(JobRow),
    Body(JobKey, Bytes),
    Record(Record),
}

/// A database that is only read, as of one moment.
pub(crate) trait Origin {
    /// What to call it in a message.
    fn place(&self) -> &str;

    /// Shows `visit` each row of a query as a MessagePack map of the columns that are not NULL.
    ///
    /// Blobs are taken for MessagePack. One that is not is named under `damaged`.
    fn query(&mut self, sql: &str, visit: Visit<'_, Vec<u8>>) -> Imported;

    /// Of a store of ours.
    fn snapshot(&mut self) -> &mut dyn Snapshot;

    /// Shows `visit` all of a store of ours: one shape after another, each in the order of its keys.
    fn each_piece(&mut self, visit: Visit<'_, Piece>) -> Imported;

    /// Fails if the database has been used since it was opened. Nothing may be read afterwards.
    fn check_unchanged(&mut self) -> Imported;
}

/// One transaction on a store that nobody else writes to. Dropping it keeps nothing.
pub(crate) trait Filling {
    fn snapshot(&mut self) -> &mut dyn Snapshot;

    fn clear(&mut self) -> Result<(), StoreError>;

    /// `changes` only add.
    fn add(&mut self, changes: &Changes) -> Result<(), StoreError>;

    fn commit(self: Box<Self>) -> Result<(), StoreError>;
}

/// Adds a blob to a row, as [`Origin::query`] describes.
pub(crate) fn put_blob(row: &mut MapWriter<'_>, column: &str, blob: &[u8]) {
    match Value::parse(blob) {
        Ok(value) => row.put(column, value),
        Err(_) => row.put("damaged", if column == "more" { "description" } else { column }),
    };
}
