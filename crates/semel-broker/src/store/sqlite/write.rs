//! Writing a batch's changes to SQLite.

use std::sync::LazyLock;

use bytes::Bytes;
use rusqlite::{Connection, Statement};
use semel_queue::store::{Changes, JobKey, JobRow};

use super::read::runs;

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

static JOBS: LazyLock<Put> = LazyLock::new(|| Put::new("job", 4));
static BODIES: LazyLock<Put> = LazyLock::new(|| Put::new("body", 2));
static RECORDS: LazyLock<Put> = LazyLock::new(|| Put::new("record", 2));

fn bind_job(statement: &mut Statement<'_>, at: usize, row: &JobRow) -> rusqlite::Result<()> {
    statement.raw_bind_parameter(at, row.position.key)?;
    statement.raw_bind_parameter(at + 1, row.position.list)?;
    statement.raw_bind_parameter(at + 2, row.position.rank)?;
    statement.raw_bind_parameter(at + 3, &row.state)
}

fn bind_pair(statement: &mut Statement<'_>, at: usize, pair: &(impl rusqlite::ToSql, Bytes)) -> rusqlite::Result<()> {
    statement.raw_bind_parameter(at, &pair.0)?;
    statement.raw_bind_parameter(at + 1, &pair.1[..])
}

fn delete(connection: &Connection, sql: &str, keys: &[JobKey]) -> rusqlite::Result<()> {
    runs(keys).try_for_each(|run| connection.prepare_cached(sql)?.execute(run).map(drop))
}

pub(super) fn apply(connection: &Connection, changes: &Changes) -> rusqlite::Result<()> {
    // Deletions come first, so that the pages they free are used again at once.
    delete(connection, "DELETE FROM job WHERE key BETWEEN ? AND ?", &changes.deleted_jobs)?;
    delete(connection, "DELETE FROM body WHERE key BETWEEN ? AND ?", &changes.deleted_bodies)?;
    for key in &changes.deleted_records {
        connection.prepare_cached("DELETE FROM record WHERE key = ?")?.execute([key])?;
    }
    JOBS.run(connection, &changes.changed_jobs, bind_job)?;
    JOBS.run(connection, &changes.new_jobs, bind_job)?;
    BODIES.run(connection, &changes.changed_bodies, bind_pair)?;
    BODIES.run(connection, &changes.new_bodies, bind_pair)?;
    RECORDS.run(connection, &changes.put_records, bind_pair)
}
