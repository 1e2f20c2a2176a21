//! PostgreSQL through tokio-postgres.
//!
//! `&Client`, `Arc<Client>` and `&Transaction` are stores, and `&mut Client` and `&mut Transaction` can
//! [`execute`](crate::execute). They send unnamed statements, which suit any pool or proxy. [`Statements`] saves the
//! server from planning each one anew. Calls through a shared reference are pipelined when you poll them together.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Statement, Transaction};

#[cfg(feature = "postgres-connect")]
pub use super::connect::{ConnectError, Connection, Connector, Silent, Watchdog, connect, redact};
use crate::claim::{self, Mode, Start};
use crate::codec::Codec;
use crate::sql::{Dialect, Driver, Pending, Row, Value};
use crate::{Error, Operation, Outcome, StoreError, Transactional, atomic};

impl From<tokio_postgres::Error> for StoreError {
    fn from(error: tokio_postgres::Error) -> Self {
        // The outer error says only "db error".
        match error.as_db_error() {
            Some(reported) => super::postgres_error(Some(reported.code().code()), reported.clone().into()),
            None => Self::Other(error.into()),
        }
    }
}

/// The prepared statements of **one** connection. Keep it beside that connection, and drop it with it.
#[derive(Debug, Default)]
pub struct Statements(Mutex<HashMap<&'static str, Statement>>);

impl Statements {
    /// Pairs the statements with their client or one of its transactions. Pass the pair wherever that could go.
    pub fn on<C>(&self, client: C) -> Prepared<'_, C> {
        Prepared { statements: self, client }
    }

    async fn get(&self, client: &Client, sql: &'static str, values: &[Value<'_>]) -> Result<Statement, StoreError> {
        // Held while preparing, so that pipelined calls prepare once and keep their order.
        let mut prepared = self.0.lock().await;
        if let Some(statement) = prepared.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<Type> = values.iter().map(|value| typed(value).1).collect();
        let statement = client.prepare_typed(sql, &types).await?;
        prepared.insert(sql, statement.clone());
        Ok(statement)
    }
}

/// A client or transaction that uses prepared statements. Made by [`Statements::on`].
#[derive(Clone, Copy, Debug)]
pub struct Prepared<'a, C> {
    statements: &'a Statements,
    client: C,
}

#[derive(Clone, Copy)]
struct Session<'a> {
    client: &'a Client,
    statements: Option<&'a Statements>,
}

impl<'a> Session<'a> {
    fn new(client: &'a Client, statements: Option<&'a Statements>) -> Self {
        Self { client, statements }
    }

    async fn count(self, sql: &'static str, values: Vec<Value<'_>>) -> Result<u64, StoreError> {
        Ok(match self.statements {
            Some(statements) => {
                let statement = statements.get(self.client, sql, &values).await?;
                self.client.execute(&statement, &untyped(&values)).await?
            }
            None => self.client.execute_typed(sql, &values.iter().map(typed).collect::<Vec<_>>()).await?,
        })
    }

    async fn rows(self, sql: &'static str, values: Vec<Value<'_>>) -> Result<Vec<Row>, StoreError> {
        let rows = match self.statements {
            Some(statements) => {
                let statement = statements.get(self.client, sql, &values).await?;
                self.client.query(&statement, &untyped(&values)).await?
            }
            None => self.client.query_typed(sql, &values.iter().map(typed).collect::<Vec<_>>()).await?,
        };
        Ok(rows.iter().map(columns).collect::<Result<_, _>>()?)
    }
}

fn typed<'a>(value: &'a Value<'_>) -> (&'a (dyn ToSql + Sync), Type) {
    match value {
        Value::Integer(value) => (value, Type::INT8),
        Value::Text(value) => (value, Type::TEXT),
        Value::Bytes(value) => (value, Type::BYTEA),
    }
}

fn untyped<'a>(values: &'a [Value<'_>]) -> Vec<&'a (dyn ToSql + Sync)> {
    values.iter().map(|value| typed(value).0).collect()
}

fn columns(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let value = |(index, column): (usize, &tokio_postgres::Column)| match *column.type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(index).map(Value::from),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(index).map(Value::from),
        _ => row.try_get::<_, Option<String>>(index).map(Value::from),
    };
    row.columns().iter().enumerate().map(value).collect()
}

macro_rules! drivers {
    ($($type:ty, open: $open:literal, |$this:ident| $session:expr;)*) => {$(
        impl Driver for $type {
            fn dialect(&self) -> Dialect {
                Dialect::Postgres
            }

            fn in_transaction(&self) -> bool {
                $open
            }

            fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
                let $this = self;
                Box::pin($session.count(sql, parameters))
            }

            fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
                let $this = self;
                Box::pin($session.rows(sql, parameters))
            }

            fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
                let $this = self;
                let client = $session.client;
                Box::pin(async { Ok(client.batch_execute(sql).await?) })
            }
        }
    )*};
}

drivers! {
    &Client, open: false, |this| Session::new(this, None);
    Arc<Client>, open: false, |this| Session::new(this, None);
    &Transaction<'_>, open: true, |this| Session::new(this.client(), None);
    Transaction<'_>, open: true, |this| Session::new(this.client(), None);
    Prepared<'_, &Client>, open: false, |this| Session::new(this.client, Some(this.statements));
    Prepared<'_, &Transaction<'_>>, open: true, |this| Session::new(this.client.client(), Some(this.statements));
    Session<'_>, open: true, |this| *this;
}

macro_rules! transactionals {
    ($($type:ty, open: $open:literal, |$this:ident| ($client:expr, $statements:expr);)*) => {$(
        impl Transactional for $type {
            type Transaction<'t> = Transaction<'t>;

            async fn is_open(&mut self) -> bool {
                $open
            }

            async fn transact<T, E, C: Codec<T>>(
                self,
                operation: &Operation<C>,
                callback: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, E>,
            ) -> Result<Outcome<T>, Error<E>> {
                let $this = self;
                let transaction = $client.transaction().await.map_err(StoreError::from)?;
                transact(transaction, $statements, operation, callback).await
            }
        }
    )*};
}

transactionals! {
    &mut Client, open: false, |this| (this, None);
    &mut Transaction<'_>, open: true, |this| (this, None);
    Prepared<'_, &mut Client>, open: false, |this| (this.client, Some(this.statements));
    Prepared<'_, &mut Transaction<'_>>, open: true, |this| (this.client, Some(this.statements));
}

async fn transact<T, E, C: Codec<T>>(
    mut transaction: Transaction<'_>,
    statements: Option<&Statements>,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&mut Transaction<'_>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    let start = claim::start(&mut Session::new(transaction.client(), statements), operation, Mode::Atomic).await?;
    let outcome = match start {
        Start::Run(lease) => {
            let value = callback(&mut transaction).await.map_err(Error::Callback)?;
            atomic::complete(&mut Session::new(transaction.client(), statements), &lease, value).await?
        }
        Start::Replay(outcome) => outcome,
    };
    transaction.commit().await.map_err(StoreError::from)?;
    Ok(outcome)
}
