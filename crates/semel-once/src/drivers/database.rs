//! `FILE|postgres://...` as a store that outlasts a dropped connection.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};

use super::connect::stateless::Reconnecting;
use super::connect::{Connector, PATIENCE};
use crate::sql::{Dialect, Driver, OPERATIONS, Pending, Row, Value};
use crate::{StoreError, postgres};

const OPERATIONS_TABLE: &str = "semel_operations";
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// However short a lease, a connection gets this long to answer before it is suspected.
const LEAST_PATIENCE: Duration = Duration::from_millis(250);

/// An SQLite file or a PostgreSQL database, chosen by its address, as a [`Driver`] whose commits are durable.
///
/// Clones share one connection. If that is lost or [goes silent](postgres::Watchdog::guard), the statement under way
/// fails and the next one connects again. On PostgreSQL each statement is a transaction that leaves nothing behind in
/// the session, so a pooler in transaction mode will do. It must be opened and used inside a tokio runtime.
#[derive(Clone)]
pub struct Database(Backend);

#[derive(Clone)]
enum Backend {
    Sqlite(Arc<Mutex<Connection>>),
    Postgres { server: Arc<Reconnecting>, patience: Duration },
}

/// Why a [`Database`] was not opened. No message shows a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenError {
    /// SQLite would take the address for a database that vanishes with the process, which would guard nothing.
    #[error("the database must be a file's path or a postgres:// URL, not {0:?}")]
    NotDurable(String),
    /// There is no such file.
    #[error("{0} does not exist")]
    Missing(String),
    /// The database exists, and has no table of operations.
    #[error("{0} holds no operations")]
    NoOperations(String),
    /// The PostgreSQL server could not be reached, or refused.
    #[error(transparent)]
    Connect(#[from] postgres::ConnectError),
    /// The database could not be read or prepared.
    #[error("cannot open {address}: {source}")]
    Store {
        /// The database, as [`Database::describe`] gives it.
        address: String,
        /// What failed.
        source: StoreError,
    },
}

impl OpenError {
    fn store(address: &str, source: impl Into<StoreError>) -> Self {
        Self::Store { address: Database::describe(address), source: source.into() }
    }
}

impl Database {
    /// Opens a store of operations, making the file and the tables if need be.
    pub async fn open_or_create(address: &str) -> Result<Self, OpenError> {
        let mut database = Self::connect(address, OpenFlags::SQLITE_OPEN_CREATE).await?;
        database.check_not_moved(OPERATIONS_TABLE).await?;
        OPERATIONS.apply(&mut database).await.map_err(|error| OpenError::store(address, error))?;
        Ok(database)
    }

    /// Opens a store of operations and changes nothing, so that a mistyped address is not taken for an empty store.
    pub async fn open_operations(address: &str) -> Result<Self, OpenError> {
        let mut database = Self::open(address).await?;
        database.check_not_moved(OPERATIONS_TABLE).await?;
        match OPERATIONS.is_current(&mut database).await {
            Ok(true) => Ok(database),
            Ok(false) => Err(OpenError::NoOperations(Self::describe(address))),
            Err(error) => Err(OpenError::store(address, error)),
        }
    }

    /// Opens any database that exists.
    pub async fn open(address: &str) -> Result<Self, OpenError> {
        if !address.contains("://") && !Path::new(address).exists() {
            return Err(OpenError::Missing(address.to_owned()));
        }
        Self::connect(address, OpenFlags::empty()).await
    }

    /// [`Connector::check_not_moved`], for a table of your own. A file never fails it.
    pub async fn check_not_moved(&self, table: &str) -> Result<(), OpenError> {
        match &self.0 {
            Backend::Sqlite(_) => Ok(()),
            Backend::Postgres { server, .. } => Ok(server.connector.check_not_moved(table).await?),
        }
    }

    /// An address without its password, for a message.
    pub fn describe(address: &str) -> String {
        if address.contains("://") { postgres::redact(address) } else { address.to_owned() }
    }

    async fn connect(address: &str, flags: OpenFlags) -> Result<Self, OpenError> {
        if address.contains("://") {
            let server = Arc::new(Reconnecting::connect(Connector::new(address)?).await?);
            return Ok(Self(Backend::Postgres { server, patience: PATIENCE }));
        }
        if address.is_empty() || address == ":memory:" || address.starts_with("file:") {
            return Err(OpenError::NotDurable(address.to_owned()));
        }
        let opened = Connection::open_with_flags(address, flags | OpenFlags::SQLITE_OPEN_READ_WRITE).and_then(|file| {
            file.busy_timeout(BUSY_TIMEOUT)?;
            // Durable in any journal mode, which is the file's owner's to choose.
            file.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
            Ok(file)
        });
        let file = opened.map_err(|error| OpenError::store(address, error))?;
        Ok(Self(Backend::Sqlite(Arc::new(Mutex::new(file)))))
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Database").field(&self.dialect()).finish()
    }
}

impl Driver for Database {
    fn dialect(&self) -> Dialect {
        match self.0 {
            Backend::Sqlite(_) => Dialect::Sqlite,
            Backend::Postgres { .. } => Dialect::Postgres,
        }
    }

    fn limit_silence(&mut self, limit: Duration) {
        if let Backend::Postgres { patience, .. } = &mut self.0 {
            *patience = limit.clamp(LEAST_PATIENCE, PATIENCE);
        }
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_change(sql, parameters),
            Backend::Postgres { server, patience } => Box::pin(async move {
                let connection = server.current().await?;
                connection.commit(*patience, (&connection.client).run_change(sql, parameters)).await
            }),
        }
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_query(sql, parameters),
            Backend::Postgres { server, patience } => Box::pin(async move {
                let connection = server.current().await?;
                connection.commit(*patience, (&connection.client).run_query(sql, parameters)).await
            }),
        }
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_script(sql),
            Backend::Postgres { server, patience } => Box::pin(async move {
                let connection = server.current().await?;
                connection.commit(*patience, (&connection.client).run_script(sql)).await
            }),
        }
    }
}
