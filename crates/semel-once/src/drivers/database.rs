//! `FILE|postgres://...` as a store that outlasts a dropped connection.

use std::fmt;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use tokio_postgres::Client;

use crate::sql::{Dialect, Driver, OPERATIONS, Pending, Row, Value};
use crate::{StoreError, postgres};

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

/// An SQLite file or a PostgreSQL database, chosen by its address, as a [`Driver`] whose commits are durable.
///
/// Clones share one connection. If that is lost, the statement under way fails and the next one connects again. It
/// must be opened and used inside a tokio runtime.
#[derive(Clone)]
pub struct Database(Backend);

#[derive(Clone)]
enum Backend {
    Sqlite(Arc<Mutex<Connection>>),
    Postgres(Arc<Server>),
}

struct Server {
    url: String,
    client: tokio::sync::Mutex<Arc<Client>>,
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
        OPERATIONS.apply(&mut database).await.map_err(|error| OpenError::store(address, error))?;
        Ok(database)
    }

    /// Opens a store of operations and changes nothing, so that a mistyped address is not taken for an empty store.
    pub async fn open_operations(address: &str) -> Result<Self, OpenError> {
        let mut database = Self::open(address).await?;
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

    /// An address without its password, for a message.
    pub fn describe(address: &str) -> String {
        if address.contains("://") { postgres::redact(address) } else { address.to_owned() }
    }

    async fn connect(address: &str, flags: OpenFlags) -> Result<Self, OpenError> {
        if address.contains("://") {
            let client = connect_to_postgres(address).await?.into();
            return Ok(Self(Backend::Postgres(Arc::new(Server { url: address.to_owned(), client }))));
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

async fn connect_to_postgres(url: &str) -> Result<Arc<Client>, OpenError> {
    let (client, connection) = postgres::connect(url).await?;
    tokio::spawn(connection);
    let durable = "SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'";
    client.batch_execute(durable).await.map_err(|error| OpenError::store(url, error))?;
    Ok(Arc::new(client))
}

impl Server {
    async fn client(&self) -> Result<Arc<Client>, StoreError> {
        let mut client = self.client.lock().await;
        if client.is_closed() {
            *client = connect_to_postgres(&self.url).await.map_err(|error| StoreError::Other(error.into()))?;
        }
        Ok(Arc::clone(&client))
    }
}

impl Driver for Database {
    fn dialect(&self) -> Dialect {
        match self.0 {
            Backend::Sqlite(_) => Dialect::Sqlite,
            Backend::Postgres(_) => Dialect::Postgres,
        }
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_change(sql, parameters),
            Backend::Postgres(server) => {
                Box::pin(async move { server.client().await?.run_change(sql, parameters).await })
            }
        }
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_query(sql, parameters),
            Backend::Postgres(server) => {
                Box::pin(async move { server.client().await?.run_query(sql, parameters).await })
            }
        }
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        match &mut self.0 {
            Backend::Sqlite(file) => file.run_script(sql),
            Backend::Postgres(server) => Box::pin(async move { server.client().await?.run_script(sql).await }),
        }
    }
}
