//! Writing a batch to PostgreSQL: a statement for each table and kind of change, and the commit, in one round trip.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use futures_util::future::{join, join_all, try_join_all};
use semel_queue::store::{Changes, Record, StoreError};
use tokio_postgres::types::ToSql;

use super::link::Link;
use super::read::encode;
use crate::store::is_outage;

const BODIES_A_STATEMENT: usize = 500;

pub(super) type Parameter<'a> = Box<dyn ToSql + Sync + 'a>;

/// The statements of one transaction, with their parameters.
#[derive(Default)]
pub(super) struct Writes<'a>(Vec<(&'static str, Vec<Parameter<'a>>)>);

pub(super) fn column<'a, 'r, T, V: ToSql + Sync + 'a>(rows: &'r [T], value: impl Fn(&'r T) -> V) -> Parameter<'a> {
    Box::new(rows.iter().map(value).collect::<Vec<_>>())
}

impl<'a> Writes<'a> {
    pub(super) fn add(&mut self, sql: &'static str, parameters: Vec<Parameter<'a>>) {
        self.0.push((sql, parameters));
    }

    fn rows<T>(&mut self, sql: &'static str, rows: Vec<T>, columns: impl Fn(Vec<T>) -> Vec<Parameter<'a>>) {
        if !rows.is_empty() {
            self.add(sql, columns(rows));
        }
    }

    /// `absent` has keys that are known to have no record.
    pub(super) fn add_changes(&mut self, changes: &'a Changes, absent: &HashSet<Vec<u8>>) {
        // A job that changes moves in the index too, so replacing its row is a sixth quicker than updating it.
        let gone = changes.changed_jobs.iter().map(|row| row.position.key).chain(changes.deleted_jobs.iter().copied());
        self.rows("DELETE FROM job WHERE key = ANY($1)", gone.collect(), |keys| vec![Box::new(keys)]);
        let sql = "INSERT INTO job SELECT unnest($1::bigint[]), unnest($2::bytea[]), unnest($3::bytea[])";
        self.rows(sql, changes.changed_jobs.iter().chain(&changes.new_jobs).collect(), |rows| {
            let positions = column(&rows, |row| encode(row.position).to_vec());
            vec![column(&rows, |row| row.position.key), positions, column(&rows, |&row| &row.state)]
        });

        let bodies = |rows: Vec<&'a (i64, Bytes)>| vec![column(&rows, |row| row.0), column(&rows, |&row| &row.1[..])];
        self.rows("DELETE FROM body WHERE key = ANY($1)", changes.deleted_bodies.clone(), |keys| vec![Box::new(keys)]);
        let sql = "UPDATE body SET bytes = new.bytes FROM unnest($1::bigint[], $2::bytea[]) AS new (key, bytes)
                   WHERE body.key = new.key";
        self.rows(sql, changes.changed_bodies.iter().collect(), bodies);
        let sql = "INSERT INTO body SELECT unnest($1::bigint[]), unnest($2::bytea[])";
        // In parts, so that the server stores one while the next is on its way.
        changes.new_bodies.chunks(BODIES_A_STATEMENT).for_each(|part| self.rows(sql, part.iter().collect(), bodies));

        let records = |rows: Vec<&'a Record>| vec![column(&rows, |&row| &row.0), column(&rows, |&row| &row.1[..])];
        let sql = "DELETE FROM record WHERE key = ANY($1)";
        self.rows(sql, changes.deleted_records.iter().collect(), |keys| vec![Box::new(keys)]);
        let (new, others) = changes.put_records.iter().partition(|(key, _)| absent.contains(key));
        self.rows("INSERT INTO record SELECT unnest($1::bytea[]), unnest($2::bytea[])", new, records);
        let sql = "INSERT INTO record SELECT unnest($1::bytea[]), unnest($2::bytea[])
                   ON CONFLICT (key) DO UPDATE SET value = excluded.value";
        self.rows(sql, others, records);
    }

    /// Leaves the transaction open.
    pub(super) fn send(self, link: &mut Link) -> Result<(), StoreError> {
        let statements = link.prepare_all(&self.0.iter().map(|(sql, _)| *sql).collect::<Vec<_>>())?;
        let writes = statements.iter().zip(&self.0).map(|(statement, (_, parameters))| {
            link.client.execute_raw(statement, parameters.iter().map(|value| &**value))
        });
        link.wait(try_join_all(writes)).map(drop)
    }

    pub(super) fn commit(self, link: &mut Link) -> Result<(), StoreError> {
        let statements = link.prepare_all(&self.0.iter().map(|(sql, _)| *sql).collect::<Vec<_>>())?;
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
