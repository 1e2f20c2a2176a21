//! Writing a batch to PostgreSQL: a statement for each table and kind of change, and the commit, in one round trip.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::{join, join_all};
use semel_queue::store::{Changes, JobRow, StoreError};
use tokio_postgres::types::ToSql;

use super::link::Link;
use super::read::encode;
use crate::store::is_outage;

pub(super) type Parameter<'a> = Box<dyn ToSql + Sync + 'a>;

/// The statements of one transaction, with their parameters.
#[derive(Default)]
pub(super) struct Writes<'a>(Vec<(&'static str, Vec<Parameter<'a>>)>);

pub(super) fn column<'a, T, V: ToSql + Sync + 'a>(rows: &'a [T], value: impl Fn(&'a T) -> V) -> Parameter<'a> {
    Box::new(rows.iter().map(value).collect::<Vec<_>>())
}

impl<'a> Writes<'a> {
    pub(super) fn add(&mut self, sql: &'static str, parameters: Vec<Parameter<'a>>) {
        self.0.push((sql, parameters));
    }

    fn rows<T>(&mut self, sql: &'static str, rows: &'a [T], columns: impl Fn(&'a [T]) -> Vec<Parameter<'a>>) {
        if !rows.is_empty() {
            self.add(sql, columns(rows));
        }
    }

    pub(super) fn add_changes(&mut self, changes: &'a Changes) {
        let jobs = |rows: &'a [JobRow]| {
            let positions = column(rows, |row| encode(row.position).to_vec());
            vec![column(rows, |row| row.position.key), positions, column(rows, |row| &row.state)]
        };
        let bodies = |rows: &'a [(i64, bytes::Bytes)]| vec![column(rows, |row| row.0), column(rows, |row| &row.1[..])];
        let keys = |keys: &'a [i64]| vec![Box::new(keys) as Parameter<'a>];

        self.rows("DELETE FROM job WHERE key = ANY($1)", &changes.deleted_jobs, keys);
        self.rows("DELETE FROM body WHERE key = ANY($1)", &changes.deleted_bodies, keys);
        self.rows("DELETE FROM record WHERE key = ANY($1)", &changes.deleted_records, |keys| vec![Box::new(keys)]);
        let sql = "UPDATE job SET position = new.position, state = new.state
                   FROM unnest($1::bigint[], $2::bytea[], $3::bytea[]) AS new (key, position, state)
                   WHERE job.key = new.key";
        self.rows(sql, &changes.changed_jobs, jobs);
        let sql = "INSERT INTO job SELECT unnest($1::bigint[]), unnest($2::bytea[]), unnest($3::bytea[])";
        self.rows(sql, &changes.new_jobs, jobs);
        let sql = "UPDATE body SET bytes = new.bytes FROM unnest($1::bigint[], $2::bytea[]) AS new (key, bytes)
                   WHERE body.key = new.key";
        self.rows(sql, &changes.changed_bodies, bodies);
        self.rows("INSERT INTO body SELECT unnest($1::bigint[]), unnest($2::bytea[])", &changes.new_bodies, bodies);
        let sql = "INSERT INTO record SELECT unnest($1::bytea[]), unnest($2::bytea[])
                   ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        self.rows(sql, &changes.put_records, |rows| vec![column(rows, |row| &row.0), column(rows, |row| &row.1[..])]);
    }

    pub(super) fn commit(self, link: &mut Link) -> Result<(), StoreError> {
        let statements = self.0.iter().map(|(sql, _)| link.prepare(sql)).collect::<Result<Vec<_>, _>>()?;
        if link.client.is_closed() {
            return Err(super::link::outage("the database closed the connection"));
        }
        let (client, refused) = (&link.client, &AtomicBool::new(false));
        let writes = statements.iter().zip(&self.0).map(|(statement, (_, parameters))| async move {
            let written = client.execute_raw(statement, parameters.iter().map(|value| &**value)).await;
            written.map(drop).inspect_err(|error| _ = refused.fetch_or(error.as_db_error().is_some(), Relaxed))
        });
        let committed = link.wait(async {
            let (written, committed) = join(join_all(writes), client.batch_execute("COMMIT")).await;
            written.into_iter().chain([committed]).collect()
        });
        // The server takes a COMMIT after a statement that it refused for a ROLLBACK. Short of that, a lost connection
        // leaves the outcome open.
        committed.map_err(|error| match is_outage(&error) && !refused.load(Relaxed) {
            true => StoreError::Unknown(error.into()),
            false => error,
        })
    }
}
