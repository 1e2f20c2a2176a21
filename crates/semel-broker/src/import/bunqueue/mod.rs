//! bunqueue's tables. Each database has its queries, which give the rows that `semel_queue::import` describes.

pub(super) mod postgres;
pub(super) mod sqlite;

use semel_queue::import::{Counts, Intake, Note, Table};
use semel_wire::msgpack::Value;
use sha2::{Digest, Sha256};

use super::{ImportError, holdings};
use crate::store::bulk::{BATCH_BYTES, BATCH_ROWS, Imported, Origin};
use crate::store::sqlite::bulk::Reader;

/// What differs for every source, whatever it holds.
const ALWAYS: [(&str, &str); 2] = [
    ("webhooks", "bunqueue does not store webhooks, so add them again"),
    (
        "ids_stay_taken",
        "A job's own id stays taken for as long as the job is kept, also once it has completed or failed",
    ),
];
const DEAD_LETTERS_KEPT: &str =
    "Dead letters stay until you remove them: bunqueue's default limit of 7 days and 10,000 is lifted";

pub(super) struct Dialect {
    /// Gives `n` above zero if the database has bunqueue's tables.
    recognise: &'static str,
    /// Gives their version as `n`.
    version: &'static str,
    supported: u64,
    /// Gives rows of `what` and `n`, with `{now}` for the time. It shares no SQL with `rows`, and so checks them.
    counts: &'static str,
    /// In the order that an intake needs.
    rows: &'static [(Table, &'static str)],
    /// What has no place in a store of ours: a note's code and text, and a query for `n` if it can be counted.
    omitted: &'static [(&'static str, &'static str, Option<&'static str>)],
}

fn n(row: &[u8]) -> u64 {
    Value::trusted(row).get("n").and_then(Value::as_f64).unwrap_or(0.0) as u64
}

fn number(origin: &mut dyn Origin, sql: &str) -> Imported<u64> {
    let mut number = 0;
    origin.query(sql, &mut |row| {
        number = n(&row);
        Ok(())
    })?;
    Ok(number)
}

impl Dialect {
    pub(super) fn is_spoken_by(&self, origin: &mut dyn Origin) -> Imported<bool> {
        Ok(number(origin, self.recognise)? > 0)
    }

    pub(super) fn check_version(&self, origin: &mut dyn Origin) -> Imported {
        match number(origin, self.version)? {
            found if found == self.supported => Ok(()),
            found => Err(ImportError::Version { place: origin.place().to_owned(), found, supported: self.supported }),
        }
    }

    fn count(&self, origin: &mut dyn Origin, now: i64) -> Imported<Counts> {
        let mut counts = Counts::default();
        origin.query(&self.counts.replace("{now}", &now.to_string()), &mut |row| {
            *match Value::trusted(&row).get("what").and_then(Value::as_str).unwrap_or_default() {
                "delayed" => &mut counts.delayed,
                "active" => &mut counts.active,
                "waiting-children" => &mut counts.waiting_children,
                "completed" => &mut counts.completed,
                "failed" => &mut counts.failed,
                "schedules" => &mut counts.schedules,
                "paused queues" => &mut counts.paused_queues,
                _ => &mut counts.waiting,
            } += n(&row);
            Ok(())
        })?;
        Ok(counts)
    }
}

pub(super) struct Conversion {
    pub store: Reader,
    /// Of every row that was read, so that it depends neither on the time nor on where the source lies.
    pub digest: [u8; 32],
    /// The source's own.
    pub counts: Counts,
    pub notes: Vec<Note>,
}

pub(super) fn convert(
    origin: &mut dyn Origin,
    dialect: &Dialect,
    timezone: Option<String>,
    now: i64,
) -> Imported<Conversion> {
    let (mut store, mut intake, mut hash) = (Reader::scratch()?, Intake::new(timezone, now), Sha256::new());
    let mut take = |rows: &mut Vec<(Table, Vec<u8>)>| {
        let changes = intake.take(store.snapshot(), &std::mem::take(rows));
        changes.and_then(|changes| store.apply(&changes)).map_err(|error| ImportError::Scratch(error.into()))
    };
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for &(table, sql) in dialect.rows {
        hash.update([0xc1]);
        origin.query(sql, &mut |row| {
            hash.update(&row);
            // A parent takes a copy of each child's result, whose size its row does not show.
            bytes += if table == Table::Links { row.len() + BATCH_BYTES / 100 } else { row.len() };
            rows.push((table, row));
            if rows.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                return Ok(());
            }
            bytes = 0;
            take(&mut rows)
        })?;
    }
    take(&mut rows)?;

    let counts = dialect.count(origin, now)?;
    let (found, accounted_for) = (counts.jobs(), holdings(&mut store)?.counts.jobs() + intake.jobs_left_behind());
    if found != accounted_for {
        return Err(ImportError::Miscount { place: origin.place().to_owned(), found, accounted_for });
    }
    let mut notes = intake.into_notes();
    notes.extend((counts.failed > 0).then(|| Note::new("dead_letters_kept", DEAD_LETTERS_KEPT, None)));
    for &(code, text, sql) in dialect.omitted {
        let count = sql.map(|sql| number(origin, sql)).transpose()?;
        notes.extend((count != Some(0)).then(|| Note::new(code, text, count)));
    }
    notes.extend(ALWAYS.map(|(code, text)| Note::new(code, text, None)));
    Ok(Conversion { store, digest: hash.finalize().into(), counts, notes })
}
