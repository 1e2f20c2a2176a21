//! PostgreSQL and SQLite through sqlx.

use sqlx::{Column, Connection, Executor, Pool, Row as _, Transaction, TypeInfo, ValueRef};

use crate::claim::{self, Mode, Start};
use crate::codec::Codec;
use crate::sql::{Dialect, Driver, Pending, Row, Value};
use crate::{Error, Operation, Outcome, StoreError, Transactional, atomic};

/// Implements [`Driver`] for each kind of handle on one database. `$executor` borrows it as a sqlx executor.
macro_rules! drivers {
    ($($type:ty, |$this:ident| ($executor:expr, $open:expr);)*) => {$(
        impl Driver for $type {
            fn dialect(&self) -> Dialect {
                DIALECT
            }

            #[allow(unused_variables, reason = "a pool answers without looking")]
            fn in_transaction(&self) -> bool {
                let $this = self;
                $open
            }

            fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
                let $this = self;
                let done = Executor::execute($executor, bind(sql, parameters));
                Box::pin(async { Ok(done.await.map_err(store_error)?.rows_affected()) })
            }

            fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
                let $this = self;
                let rows = $executor.fetch_all(bind(sql, parameters));
                Box::pin(async { rows.await.and_then(|rows| rows.iter().map(columns).collect()).map_err(store_error) })
            }

            fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
                let $this = self;
                let done = Executor::execute($executor, sqlx::raw_sql(sql));
                Box::pin(async { done.await.map(drop).map_err(store_error) })
            }
        }
    )*};
}

/// All that the two databases share. sqlx's traits could say it generically, but only behind a page of bounds.
macro_rules! adapter {
    ($database:ty, $connection:ty) => {
        type Link = $connection;
        type Query = sqlx::query::Query<'static, $database, <$database as sqlx::Database>::Arguments>;

        fn bind(sql: &'static str, parameters: Vec<Value<'_>>) -> Query {
            parameters.into_iter().fold(sqlx::query(sql), |query, value| match value {
                Value::Integer(value) => query.bind(value),
                Value::Text(value) => query.bind(value.as_deref()),
                Value::Bytes(value) => query.bind(value.as_deref()),
            })
        }

        fn columns(row: &<$database as sqlx::Database>::Row) -> Result<Row, sqlx::Error> {
            let value = |index: usize| match row.try_get_raw(index)?.type_info().name() {
                "INT8" | "INTEGER" => row.try_get::<Option<i64>, _>(index).map(Value::from),
                "BYTEA" | "BLOB" => row.try_get::<Option<Vec<u8>>, _>(index).map(Value::from),
                _ => match row.try_get::<Option<String>, _>(index) {
                    Ok(text) => Ok(text.into()),
                    // SQLite does not check that text is UTF-8, and one such row must not fail the whole query.
                    Err(error) => row.try_get::<Option<Vec<u8>>, _>(index).map(Value::from).map_err(|_| error),
                },
            };
            row.columns().iter().map(Column::ordinal).map(value).collect()
        }

        drivers! {
            Pool<$database>, |pool| (&*pool, false);
            &Pool<$database>, |pool| (*pool, false);
            Link, |link| (link, link.is_in_transaction());
            Transaction<'_, $database>, |transaction| (&mut **transaction, true);
        }

        impl Transactional for &Pool<$database> {
            type Transaction<'t> = Link;

            async fn is_open(&mut self) -> bool {
                false
            }

            async fn transact<T, E, C: Codec<T>>(
                self,
                operation: &Operation<C>,
                callback: impl AsyncFnOnce(&mut Link) -> Result<T, E>,
            ) -> Result<Outcome<T>, Error<E>> {
                transact(&mut *self.acquire().await.map_err(store_error)?, operation, callback).await
            }
        }

        impl Transactional for &mut Link {
            type Transaction<'t> = Link;

            async fn is_open(&mut self) -> bool {
                is_open(self).await
            }

            async fn transact<T, E, C: Codec<T>>(
                self,
                operation: &Operation<C>,
                callback: impl AsyncFnOnce(&mut Link) -> Result<T, E>,
            ) -> Result<Outcome<T>, Error<E>> {
                transact(self, operation, callback).await
            }
        }

        impl Transactional for &mut Transaction<'_, $database> {
            type Transaction<'t> = Link;

            async fn is_open(&mut self) -> bool {
                true
            }

            async fn transact<T, E, C: Codec<T>>(
                self,
                operation: &Operation<C>,
                callback: impl AsyncFnOnce(&mut Link) -> Result<T, E>,
            ) -> Result<Outcome<T>, Error<E>> {
                transact(self, operation, callback).await
            }
        }

        async fn transact<T, E, C: Codec<T>>(
            link: &mut Link,
            operation: &Operation<C>,
            callback: impl AsyncFnOnce(&mut Link) -> Result<T, E>,
        ) -> Result<Outcome<T>, Error<E>> {
            let begun = if link.is_in_transaction() { link.begin().await } else { link.begin_with(BEGIN).await };
            let mut transaction = begun.map_err(|error| Error::before_callback(store_error(error), operation.id()))?;
            let result = match claim::start(&mut *transaction, operation, Mode::Atomic).await {
                Ok(Start::Run(lease)) => match callback(&mut transaction).await.map_err(Error::Callback) {
                    Ok(value) => atomic::complete(&mut *transaction, &lease, value).await,
                    Err(error) => Err(error),
                },
                Ok(Start::Replay(outcome)) => Ok(outcome),
                Err(error) => Err(error),
            };
            if result.is_ok() {
                transaction.commit().await.map_err(store_error)?;
            } else if let Err(error) = transaction.rollback().await {
                // Dropping it would only queue the rollback, and keep the key locked until the connection's next use.
                tracing::debug!(%error, "the rollback failed");
            }
            result
        }
    };
}

#[cfg(feature = "sqlx-postgres")]
mod postgres {
    use super::*;

    const DIALECT: Dialect = Dialect::Postgres;
    const BEGIN: &str = "BEGIN";

    adapter!(sqlx::Postgres, sqlx::PgConnection);

    async fn is_open(link: &mut Link) -> bool {
        link.is_in_transaction()
    }

    fn store_error(error: sqlx::Error) -> StoreError {
        let code = error.as_database_error().and_then(|error| error.code()).map(String::from);
        crate::drivers::postgres_error(code.as_deref(), error.into())
    }
}

#[cfg(feature = "sqlx-sqlite")]
mod sqlite {
    use super::*;

    const DIALECT: Dialect = Dialect::Sqlite;
    const BEGIN: &str = "BEGIN IMMEDIATE";

    adapter!(sqlx::Sqlite, sqlx::SqliteConnection);

    async fn is_open(link: &mut Link) -> bool {
        // A dropped transaction is rolled back by the connection's thread, which may not have got there yet.
        link.is_in_transaction() && (link.ping().await.is_err() || link.is_in_transaction())
    }

    fn store_error(error: sqlx::Error) -> StoreError {
        let code = error.as_database_error().and_then(|error| error.code()?.parse().ok());
        crate::drivers::sqlite_error(code, error.into())
    }
}
