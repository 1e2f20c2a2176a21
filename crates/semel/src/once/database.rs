//! `FILE|postgres://...` as a store that outlasts a dropped connection.

use std::error::Error;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rusqlite::{Connection, OpenFlags};
use semel_once::sql::{Dialect, Driver, OPERATIONS, Pending, Row, Value};
use semel_once::{StoreError, postgres};
use tokio_postgres::Client;

const BUSY_TIMEOUT: Duration = Duration::from_secs(30);

type Opened = Result<Database, Box<dyn Error + Send + Sync>>;

/// Clones share one connection.
#[derive(Clone)]
pub(crate) enum Database {
    Sqlite(Arc<Mutex<Connection>>),
    Postgres(Arc<Server>),
}

pub(crate) struct Server {
    url: String,
    client: tokio::sync::Mutex<Arc<Client>>,
}

impl Database {
    /// Opens a store of operations, making the file and the tables if need be.
    pub(crate) async fn open_or_create(address: &str) -> Opened {
        let database = Self::connect(address, OpenFlags::SQLITE_OPEN_CREATE).await?;
        semel_once::migrate(database.clone()).await.map_err(|error| format!("{}: {error}", describe(address)))?;
        Ok(database)
    }

    /// Opens a store of operations and changes nothing, so that a mistyped address is not taken for an empty store.
    pub(crate) async fn open_operations(address: &str) -> Opened {
        let mut database = Self::open(address).await?;
        match OPERATIONS.is_current(&mut database).await {
            Ok(true) => Ok(database),
            Ok(false) => Err(format!("{} holds no operations; check --db", describe(address)).into()),
            Err(error) => Err(format!("{}: {error}", describe(address)).into()),
        }
    }

    /// Opens any database that exists.
    pub(crate) async fn open(address: &str) -> Opened {
        if !address.contains("://") && !Path::new(address).exists() {
            return Err(format!("{address} does not exist; check --db").into());
        }
        Self::connect(address, OpenFlags::empty()).await
    }

    async fn connect(address: &str, flags: OpenFlags) -> Opened {
        if address.contains("://") {
            let client = connect_to_postgres(address).await?.into();
            return Ok(Self::Postgres(Arc::new(Server { url: address.to_owned(), client })));
        }
        // SQLite takes these for a database that vanishes with the process, which would guard nothing.
        if address.is_empty() || address == ":memory:" || address.starts_with("file:") {
            return Err(format!("the database must be a file's path or a postgres:// URL, not {address:?}").into());
        }
        let opened = Connection::open_with_flags(address, flags | OpenFlags::SQLITE_OPEN_READ_WRITE).and_then(|file| {
            file.busy_timeout(BUSY_TIMEOUT)?;
            // Durable in any journal mode, which is the file's owner's to choose.
            file.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA fullfsync = ON")?;
            Ok(file)
        });
        Ok(Self::Sqlite(Arc::new(Mutex::new(opened.map_err(|error| format!("cannot open {address}: {error}"))?))))
    }
}

/// An address without its password.
pub(crate) fn describe(address: &str) -> String {
    if address.contains("://") { postgres::redact(address) } else { address.to_owned() }
}

async fn connect_to_postgres(url: &str) -> Result<Arc<Client>, StoreError> {
    let (client, connection) = postgres::connect(url).await.map_err(|error| StoreError::Other(error.into()))?;
    tokio::spawn(connection);
    let durable = "SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'";
    client.batch_execute(durable).await?;
    Ok(Arc::new(client))
}

impl Server {
    async fn client(&self) -> Result<Arc<Client>, StoreError> {
        let mut client = self.client.lock().await;
        if client.is_closed() {
            *client = connect_to_postgres(&self.url).await?;
        }
        Ok(Arc::clone(&client))
    }
}

impl Driver for Database {
    fn dialect(&self) -> Dialect {
        match self {
            Self::Sqlite(_) => Dialect::Sqlite,
            Self::Postgres(_) => Dialect::Postgres,
        }
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        match self {
            Self::Sqlite(file) => file.run_change(sql, parameters),
            Self::Postgres(server) => Box::pin(async move { server.client().await?.run_change(sql, parameters).await }),
        }
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        match self {
            Self::Sqlite(file) => file.run_query(sql, parameters),
            Self::Postgres(server) => Box::pin(async move { server.client().await?.run_query(sql, parameters).await }),
        }
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        match self {
            Self::Sqlite(file) => file.run_script(sql),
            Self::Postgres(server) => Box::pin(async move { server.client().await?.run_script(sql).await }),
        }
    }
}
