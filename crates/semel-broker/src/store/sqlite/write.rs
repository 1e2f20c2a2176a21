//! Writing a batch's changes to SQLite.

use std::sync::LazyLock;

use bytes::Bytes;
use rusqlite::{Connection, Statement};
use semel_queue::store::{Changes, JobKey, JobRow};

use super::read::{ranges, runs_of};
use super::run::Run;

/// Starting a statement costs about as much as writing a row, so rows go in this many at a time.
const ROWS_PER_STATEMENT: usize = 50;

/// A statement that inserts or replaces rows, in a form for one and a form for many.
struct Put {
    columns: usize,
    one: String,
    many: String,
}

impl Put {
    fn new(table: &str, columns: usize) -> Self {
        let row = format!("({})", vec!["?"; columns].join(","));
        let sql = |rows| format!("REPLACE INTO {table} VALUES {}", vec![row.as_str(); rows].join(","));
        Self { columns, one: sql(1), many: sql(ROWS_PER_STATEMENT) }
    }

    /// `bind` gets each row with the number of its first parameter.
    fn run<T>(
        &self,
        connection: &Connection,
        rows: &[T],
        bind: impl Fn(&mut Statement<'_>, usize, &T) -> rusqlite::Result<()>,
    ) -> rusqlite::Result<()> {
        let (bulk, rest) = rows.split_at(rows.len() - rows.len() % ROWS_PER_STATEMENT);
        for (sql, rows, size) in [(&self.many, bulk, ROWS_PER_STATEMENT), (&self.one, rest, 1)] {
            if rows.is_empty() {
                continue;
            }
            let mut statement = connection.prepare_cached(sql)?;
            for chunk in rows.chunks(size) {
                for (index, row) in chunk.iter().enumerate() {
                    bind(&mut statement, index * self.columns + 1, row)?;
                }
                statement.raw_execute()?;
            }
        }
        Ok(())
    }
}

static RUNS: LazyLock<Put> = LazyLock::new(|| Put::new("run", 5));
static BODIES: LazyLock<Put> = LazyLock::new(|| Put::new("body", 2));
static RECORDS: LazyLock<Put> = LazyLock::new(|| Put::new("record", 2));

fn bind_run(statement: &mut Statement<'_>, at: usize, run: &Run) -> rusqlite::Result<()> {
    for (column, number) in [run.end.key, run.len, run.end.list, run.end.rank].into_iter().enumerate() {
        statement.raw_bind_parameter(at + column, number)?;
    }
    statement.raw_bind_parameter(at + 4, &run.states)
}

fn bind_pair(statement: &mut Statement<'_>, at: usize, pair: &(impl rusqlite::ToSql, Bytes)) -> rusqlite::Result<()> {
    statement.raw_bind_parameter(at, &pair.0)?;
    statement.raw_bind_parameter(at + 1, &pair.1[..])
}

/// Takes out every run that holds a changed or deleted job, and packs what is left of them with the new states.
fn write_jobs(connection: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    let changed = changes.changed_jobs.iter().map(|row| row.position.key);
    let mut outdated: Vec<JobKey> = changed.chain(changes.deleted_jobs.iter().copied()).collect();
    outdated.sort();
    let (old_runs, mut untouched) = (runs_of(connection, &outdated)?, Vec::new());
    for run in &old_runs {
        let at = outdated.binary_search(run.keys().start());
        if !at.is_ok_and(|at| outdated.get(at + run.len as usize - 1) == Some(&run.end.key)) {
            run.unpack(&mut untouched, |key| outdated.binary_search(&key).is_err())?;
        }
    }
    for adjacent in old_runs.chunk_by(|run, next| run.end.key + 1 == *next.keys().start()) {
        let range = [adjacent[0].end.key, adjacent[adjacent.len() - 1].end.key];
        connection.prepare_cached("DELETE FROM run WHERE last BETWEEN ? AND ?")?.execute(range)?;
    }
    let mut rows: Vec<&JobRow> = untouched.iter().chain(&changes.changed_jobs).chain(&changes.new_jobs).collect();
    rows.sort_by_key(|row| row.position.key);
    RUNS.run(connection, &Run::pack(&rows), bind_run)
}

pub(super) fn apply(connection: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    // Deletions come first, so that the pages they free are used again at once.
    for range in ranges(&changes.deleted_bodies) {
        connection.prepare_cached("DELETE FROM body WHERE key BETWEEN ? AND ?")?.execute(range)?;
    }
    for key in &changes.deleted_records {
        connection.prepare_cached("DELETE FROM record WHERE key = ?")?.execute([key])?;
    }
    write_jobs(connection, changes)?;
    BODIES.run(connection, &changes.changed_bodies, bind_pair)?;
    BODIES.run(connection, &changes.new_bodies, bind_pair)?;
    RECORDS.run(connection, &changes.put_records, bind_pair)
}
