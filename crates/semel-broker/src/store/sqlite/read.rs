//! Reading from SQLite.

use std::ops::{ControlFlow, Range, RangeInclusive};

use bytes::Bytes;
use rusqlite::{Connection, Row};
use semel_queue::store::{JobKey, JobRow, Keys, Loaded, Position, Record, Scan};

use super::run::{COLUMNS, MAX_JOBS, Run};

/// A stretch of the position index that one seek can find.
///
/// SQLite leaves the row's key out when it seeks by a row value, and would step through a whole batch of tied ranks.
/// So a span is cut into stretches, in each of which the leading columns are fixed and the next one is a range.
struct Stretch {
    condition: &'static str,
    /// The list, the rank, and the ends of the range.
    values: [i64; 4],
}

fn stretches(span: &RangeInclusive<Position>) -> Vec<Stretch> {
    let stretch = |condition, list, rank, low: Option<i64>, high: Option<i64>| {
        let (low, high) = low.zip(high).filter(|(low, high)| low <= high)?;
        Some(Stretch { condition, values: [list, rank, low, high] })
    };
    let keys = |at: Position, low, high: JobKey| {
        // A run is filed under its last key, which may lie beyond the span.
        let high = high.saturating_add(MAX_JOBS as i64 - 1);
        stretch("list = ?1 AND rank = ?2 AND last BETWEEN ?3 AND ?4", at.list, at.rank, Some(low), Some(high))
    };
    let ranks = |list, low, high| stretch("list = ?1 AND rank BETWEEN ?3 AND ?4", list, 0, low, high);
    let (first, last) = (*span.start(), *span.end());
    let (head, tail) = (keys(first, first.key, i64::MAX), keys(last, i64::MIN, last.key));
    let (after, before) = (first.rank.checked_add(1), last.rank.checked_sub(1));
    let stretches = if first.list != last.list {
        let between = stretch("list BETWEEN ?3 AND ?4", 0, 0, first.list.checked_add(1), last.list.checked_sub(1));
        vec![head, ranks(first.list, after, Some(i64::MAX)), between, ranks(last.list, Some(i64::MIN), before), tail]
    } else if first.rank != last.rank {
        vec![head, ranks(first.list, after, before), tail]
    } else {
        vec![keys(first, first.key, last.key)]
    };
    stretches.into_iter().flatten().collect()
}

/// Shows `visit` the runs that may have jobs in `span`, in order, until it has seen enough.
fn walk(
    connection: &Connection,
    span: &RangeInclusive<Position>,
    reverse: bool,
    mut visit: impl FnMut(Run) -> rusqlite::Result<ControlFlow<()>>,
) -> rusqlite::Result<()> {
    let mut stretches = stretches(span);
    let mut order = "list, rank, last";
    if reverse {
        stretches.reverse();
        order = "list DESC, rank DESC, last DESC";
    }
    for Stretch { condition, values } in stretches {
        let sql = format!("SELECT {COLUMNS} FROM run INDEXED BY run_position WHERE {condition} ORDER BY {order}");
        for run in connection.prepare_cached(&sql)?.query_map(values, Run::read)? {
            if visit(run?)?.is_break() {
                return Ok(());
            }
        }
    }
    Ok(())
}

fn until(enough: bool) -> rusqlite::Result<ControlFlow<()>> {
    Ok(if enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
}

pub(super) fn count_jobs(
    connection: &Connection,
    span: &RangeInclusive<Position>,
    limit: usize,
) -> rusqlite::Result<usize> {
    let mut count = 0;
    walk(connection, span, false, |run| {
        count += run.keys_in(span).count();
        until(count >= limit)
    })?;
    Ok(count.min(limit))
}

pub(super) fn scan_jobs(connection: &Connection, scan: &Scan) -> rusqlite::Result<Vec<JobRow>> {
    let (mut rows, mut skip) = (Vec::new(), scan.skip);
    walk(connection, &scan.span, scan.reverse, |run| {
        let jobs = run.keys_in(&scan.span).count();
        if jobs > skip {
            let start = rows.len();
            run.unpack(&mut rows, |key| scan.span.contains(&Position { key, ..run.end }))?;
            if scan.reverse {
                rows[start..].reverse();
            }
            rows.drain(start..start + skip);
        }
        skip = skip.saturating_sub(jobs);
        until(rows.len() >= scan.limit)
    })?;
    rows.truncate(scan.limit);
    Ok(rows)
}

/// The first and last of each sequence of consecutive keys. A batch is mostly one, and so one statement.
pub(super) fn ranges(keys: &[JobKey]) -> impl Iterator<Item = [JobKey; 2]> {
    keys.chunk_by(|key, next| key.checked_add(1) == Some(*next)).map(|keys| [keys[0], keys[keys.len() - 1]])
}

/// The runs that hold any of these sorted keys, each once and in order.
pub(super) fn runs_of(connection: &Connection, keys: &[JobKey]) -> rusqlite::Result<Vec<Run>> {
    let mut runs: Vec<Run> = Vec::new();
    for [first, last] in ranges(keys) {
        let first = runs.last().map_or(first, |run| first.max(run.end.key + 1));
        if first > last {
            continue;
        }
        let mut query =
            connection.prepare_cached(&format!("SELECT {COLUMNS} FROM run WHERE last >= ? ORDER BY last"))?;
        for run in query.query_map([first], Run::read)? {
            let run = run?;
            let complete = run.end.key >= last;
            if *run.keys().start() <= last {
                runs.push(run);
            }
            if complete {
                break;
            }
        }
    }
    Ok(runs)
}

fn bytes(row: &Row<'_>, column: usize) -> rusqlite::Result<Bytes> {
    row.get::<_, Vec<u8>>(column).map(Bytes::from)
}

pub(super) fn load(connection: &Connection, keys: &Keys) -> rusqlite::Result<Loaded> {
    let mut loaded = Loaded::default();
    for run in runs_of(connection, &keys.jobs)? {
        run.unpack(&mut loaded.jobs, |key| keys.jobs.binary_search(&key).is_ok())?;
    }
    for range in ranges(&keys.bodies) {
        let mut query = connection.prepare_cached("SELECT key, bytes FROM body WHERE key BETWEEN ? AND ?")?;
        for body in query.query_map(range, |row| Ok((row.get(0)?, bytes(row, 1)?)))? {
            loaded.bodies.push(body?);
        }
    }
    for key in &keys.records {
        if let Some(row) = connection.prepare_cached("SELECT value FROM record WHERE key = ?")?.query([key])?.next()? {
            loaded.records.push((key.clone(), bytes(row, 0)?));
        }
    }
    Ok(loaded)
}

pub(super) fn scan_records(connection: &Connection, span: Range<&[u8]>, limit: usize) -> rusqlite::Result<Vec<Record>> {
    // No `LIMIT ?`: SQLite compiles a statement again whenever one is bound.
    connection
        .prepare_cached("SELECT key, value FROM record WHERE key >= ? AND key < ? ORDER BY key")?
        .query_map([span.start, span.end], |row| Ok((row.get(0)?, bytes(row, 1)?)))?
        .take(limit)
        .collect()
}
