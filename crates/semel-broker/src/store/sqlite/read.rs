//! Reading from SQLite.

use std::ops::{Range, RangeInclusive};

use bytes::Bytes;
use rusqlite::{Connection, Row, params};
use semel_queue::store::{JobKey, JobRow, Keys, Loaded, Position, Record, Scan};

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
    let keys = |at: Position, low, high| {
        stretch("list = ?1 AND rank = ?2 AND key BETWEEN ?3 AND ?4", at.list, at.rank, Some(low), Some(high))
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

fn as_limit(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

fn job_row(row: &Row<'_>) -> rusqlite::Result<JobRow> {
    Ok(JobRow { position: Position { key: row.get(0)?, list: row.get(1)?, rank: row.get(2)? }, state: row.get(3)? })
}

fn bytes(row: &Row<'_>, column: usize) -> rusqlite::Result<Bytes> {
    row.get::<_, Vec<u8>>(column).map(Bytes::from)
}

/// The first and last key of each run of consecutive keys. A batch is mostly one run, and so one statement.
pub(super) fn runs(keys: &[JobKey]) -> impl Iterator<Item = [JobKey; 2]> {
    keys.chunk_by(|key, next| key.checked_add(1) == Some(*next)).map(|run| [run[0], run[run.len() - 1]])
}

fn by_runs<T>(
    connection: &Connection,
    sql: &str,
    keys: &[JobKey],
    read: impl Fn(&Row<'_>) -> rusqlite::Result<T>,
) -> rusqlite::Result<Vec<T>> {
    let mut found = Vec::with_capacity(keys.len());
    for run in runs(keys) {
        for row in connection.prepare_cached(sql)?.query_map(run, &read)? {
            found.push(row?);
        }
    }
    Ok(found)
}

pub(super) fn load(connection: &Connection, keys: &Keys) -> rusqlite::Result<Loaded> {
    let sql = "SELECT key, list, rank, state FROM job WHERE key BETWEEN ? AND ?";
    let jobs = by_runs(connection, sql, &keys.jobs, job_row)?;
    let sql = "SELECT key, bytes FROM body WHERE key BETWEEN ? AND ?";
    let bodies = by_runs(connection, sql, &keys.bodies, |row| Ok((row.get(0)?, bytes(row, 1)?)))?;
    let mut records = Vec::new();
    for key in &keys.records {
        if let Some(row) = connection.prepare_cached("SELECT value FROM record WHERE key = ?")?.query([key])?.next()? {
            records.push((key.clone(), bytes(row, 0)?));
        }
    }
    Ok(Loaded { jobs, bodies, records })
}

// Each limit below is an expression because SQLite compiles a statement again whenever a bare `LIMIT ?` is bound.

fn count(connection: &Connection, stretch: &Stretch, limit: usize) -> rusqlite::Result<usize> {
    let Stretch { condition, values: [list, rank, low, high] } = stretch;
    let sql =
        format!("SELECT count(*) FROM (SELECT 1 FROM job INDEXED BY job_position WHERE {condition} LIMIT ?5 + 0)");
    let values = [*list, *rank, *low, *high, as_limit(limit)];
    connection.prepare_cached(&sql)?.query_row(values, |row| row.get::<_, i64>(0)).map(|count| count as usize)
}

pub(super) fn count_jobs(
    connection: &Connection,
    span: &RangeInclusive<Position>,
    limit: usize,
) -> rusqlite::Result<usize> {
    stretches(span).iter().try_fold(0, |total, stretch| Ok(total + count(connection, stretch, limit - total)?))
}

pub(super) fn scan_jobs(connection: &Connection, scan: &Scan) -> rusqlite::Result<Vec<JobRow>> {
    let mut stretches = stretches(&scan.span);
    let mut order = "list, rank, key";
    if scan.reverse {
        stretches.reverse();
        order = "list DESC, rank DESC, key DESC";
    }
    let (mut rows, mut skip) = (Vec::new(), scan.skip);
    for stretch in &stretches {
        let Stretch { condition, values: [list, rank, low, high] } = stretch;
        let sql = format!(
            "SELECT key, list, rank, state FROM job INDEXED BY job_position
             WHERE {condition} ORDER BY {order} LIMIT ?5 + 0 OFFSET ?6 + 0"
        );
        let values = [*list, *rank, *low, *high, as_limit(scan.limit - rows.len()), as_limit(skip)];
        for row in connection.prepare_cached(&sql)?.query_map(values, job_row)? {
            rows.push(row?);
        }
        if rows.len() == scan.limit {
            break;
        }
        skip = if rows.is_empty() && skip > 0 { skip - count(connection, stretch, skip)? } else { 0 };
    }
    Ok(rows)
}

pub(super) fn scan_records(connection: &Connection, span: Range<&[u8]>, limit: usize) -> rusqlite::Result<Vec<Record>> {
    connection
        .prepare_cached("SELECT key, value FROM record WHERE key >= ? AND key < ? ORDER BY key LIMIT ? + 0")?
        .query_map(params![span.start, span.end, as_limit(limit)], |row| Ok((row.get(0)?, bytes(row, 1)?)))?
        .collect()
}
