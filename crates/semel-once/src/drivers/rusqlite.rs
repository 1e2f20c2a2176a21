use std::future::ready;

use rusqlite::types::{ToSqlOutput, ValueRef};
use rusqlite::{Connection, ToSql, params_from_iter};

use crate::StoreError;
use crate::sql::{Dialect, Driver, Pending, Row, Value};

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        super::sqlite_error(error.sqlite_error().map(|error| error.extended_code), error.into())
    }
}

impl ToSql for Value<'_> {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        match self {
            Self::Integer(value) => value.to_sql(),
            Self::Text(value) => value.to_sql(),
            Self::Bytes(value) => value.to_sql(),
        }
    }
}

fn execute(connection: &Connection, sql: &str, parameters: Vec<Value<'_>>) -> Result<u64, StoreError> {
    Ok(connection.prepare_cached(sql)?.execute(params_from_iter(parameters))? as u64)
}

fn query(connection: &Connection, sql: &str, parameters: Vec<Value<'_>>) -> Result<Vec<Row>, StoreError> {
    let mut statement = connection.prepare_cached(sql)?;
    let width = statement.column_count();
    let rows = statement.query_map(params_from_iter(parameters), |row| {
        let mut columns = Vec::with_capacity(width);
        for index in 0..width {
            columns.push(match row.get_ref(index)? {
                // SQLite does not check that text is UTF-8, and one such row must not fail the whole query.
                ValueRef::Text(bytes) => {
                    str::from_utf8(bytes).map_or_else(|_| bytes.to_vec().into(), |text| text.to_owned().into())
                }
                ValueRef::Blob(bytes) => bytes.to_vec().into(),
                other => other.as_i64_or_null()?.into(),
            });
        }
        Ok(Row::from_iter(columns))
    })?;
    Ok(rows.collect::<Result<_, _>>()?)
}

/// Blocks the thread, and returns futures that are ready. See [`blocking`](crate::blocking).
impl Driver for &Connection {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn in_transaction(&self) -> bool {
        !self.is_autocommit()
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        Box::pin(ready(execute(self, sql, parameters)))
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        Box::pin(ready(query(self, sql, parameters)))
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        Box::pin(ready(self.execute_batch(sql).map_err(Into::into)))
    }
}

#[cfg(feature = "tokio")]
mod shared {
    use std::sync::{Arc, Mutex, PoisonError};

    use super::*;

    /// For async code: each statement runs on tokio's blocking threads.
    impl Driver for Arc<Mutex<Connection>> {
        fn dialect(&self) -> Dialect {
            Dialect::Sqlite
        }

        fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
            let parameters = parameters.into_iter().map(Value::into_owned).collect();
            unblock(self, move |connection| execute(connection, sql, parameters))
        }

        fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
            let parameters = parameters.into_iter().map(Value::into_owned).collect();
            unblock(self, move |connection| query(connection, sql, parameters))
        }

        fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
            unblock(self, move |connection| Ok(connection.execute_batch(sql)?))
        }
    }

    fn unblock<T: Send + 'static>(
        connection: &Arc<Mutex<Connection>>,
        work: impl FnOnce(&Connection) -> Result<T, StoreError> + Send + 'static,
    ) -> Pending<'static, T> {
        let connection = Arc::clone(connection);
        Box::pin(async {
            tokio::task::spawn_blocking(move || work(&connection.lock().unwrap_or_else(PoisonError::into_inner)))
                .await
                .map_err(|error| StoreError::Other(error.into()))?
        })
    }
}
