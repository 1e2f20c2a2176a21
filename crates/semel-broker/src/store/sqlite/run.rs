//! Job rows, packed. Jobs that are pushed, pulled or completed together have consecutive keys and share a list and a
//! rank, so one SQL row and one index entry hold a run of them. SQLite's cost is by the row, hardly by the byte.

use std::ops::RangeInclusive;

use rusqlite::Row;
use rusqlite::types::Type;
use semel_queue::store::{JobKey, JobRow, Position};
use semel_wire::msgpack::{Bin, Encode, Kind, Value, array_header};

/// The columns that [`Run::read`] expects.
pub(super) const COLUMNS: &str = "last, len, list, rank, states";
/// The most jobs in a run. Scans rely on it, so it is part of the stored format.
pub(super) const MAX_JOBS: usize = 32;
/// Keeps a run of several jobs within a quarter of a page, so that changing one of them stays cheap.
const MAX_BYTES: usize = 900;

pub(super) struct Run {
    /// The position of its last job.
    pub(super) end: Position,
    pub(super) len: i64,
    /// A MessagePack array with each job's state.
    pub(super) states: Vec<u8>,
}

impl Run {
    pub(super) fn read(row: &Row<'_>) -> rusqlite::Result<Self> {
        let end = Position { key: row.get(0)?, list: row.get(2)?, rank: row.get(3)? };
        Ok(Self { end, len: row.get(1)?, states: row.get(4)? })
    }

    /// Packs rows that are sorted by key.
    pub(super) fn pack(mut rows: &[&JobRow]) -> Vec<Self> {
        let mut runs = Vec::new();
        while let Some(first) = rows.first() {
            let (mut end, mut len, mut bytes) = (first.position, 1, first.state.len());
            for next in rows.iter().take(MAX_JOBS).skip(1) {
                bytes += next.state.len();
                if bytes > MAX_BYTES || next.position != (Position { key: end.key + 1, ..end }) {
                    break;
                }
                (end, len) = (next.position, len + 1);
            }
            let mut states = Vec::with_capacity(bytes + 3 * len + 3);
            array_header(&mut states, len);
            rows[..len].iter().for_each(|row| Bin(&row.state).encode(&mut states));
            runs.push(Self { end, len: len as i64, states });
            rows = &rows[len..];
        }
        runs
    }

    pub(super) fn keys(&self) -> RangeInclusive<JobKey> {
        self.end.key - (self.len - 1)..=self.end.key
    }

    /// The keys of its jobs that lie in `span`.
    pub(super) fn keys_in(&self, span: &RangeInclusive<Position>) -> impl DoubleEndedIterator<Item = JobKey> {
        self.keys().filter(|&key| span.contains(&Position { key, ..self.end }))
    }

    /// Appends those of its jobs that are `wanted`, in the order of their keys.
    pub(super) fn unpack(&self, rows: &mut Vec<JobRow>, wanted: impl Fn(JobKey) -> bool) -> rusqlite::Result<()> {
        let damaged = || rusqlite::Error::FromSqlConversionFailure(4, Type::Blob, "a run of jobs is damaged".into());
        let mut states = Value::parse(&self.states).ok().and_then(Value::as_array).ok_or_else(damaged)?;
        for key in self.keys() {
            let Some(Kind::Bin(state)) = states.next().map(Value::kind) else { return Err(damaged()) };
            if wanted(key) {
                rows.push(JobRow { position: Position { key, ..self.end }, state: state.to_vec() });
            }
        }
        Ok(())
    }
}
