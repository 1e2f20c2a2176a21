//! The outbox and run-once handlers, through every database driver.

mod orders;
mod outbox;
mod run_once;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_broker::{Broker, Options, Storage};
use semel_client::{Connection, JobInfo, Listing};
use semel_once::sql::Driver;
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{Connection as _, PgConnection, SqliteConnection};
use tempfile::TempDir;

/// Makes a test of each named `async fn(Site)` for each driver. `async` leaves out rusqlite.
macro_rules! on_every_driver {
    (async: $($test:ident),+ $(,)?) => {
        $crate::transactions::on_every_driver!(@for sqlx_sqlite SqlxSqlite [] $($test)+);
        $crate::transactions::on_every_driver!(@for sqlx_postgres SqlxPostgres [ignore = "needs PostgreSQL"] $($test)+);
        $crate::transactions::on_every_driver!(@for tokio_postgres TokioPostgres [ignore = "needs PostgreSQL"] $($test)+);
    };
    (all: $($test:ident),+ $(,)?) => {
        $crate::transactions::on_every_driver!(@for with_rusqlite Rusqlite [] $($test)+);
        $crate::transactions::on_every_driver!(async: $($test),+);
    };
    (@for $module:ident $kind:ident $attribute:tt $($test:ident)+) => {
        mod $module {
            $($crate::transactions::on_every_driver!(@one $kind $attribute $test);)+
        }
    };
    (@one $kind:ident [$($attribute:meta)?] $test:ident) => {
        #[tokio::test]
        $(#[$attribute])?
        async fn $test() {
            use $crate::transactions::{Kind, Site};
            $crate::brokers::in_time(super::$test(Site::new(Kind::$kind).await)).await;
        }
    };
}
use on_every_driver;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Rusqlite,
    SqlxSqlite,
    SqlxPostgres,
    TokioPostgres,
}

/// A broker, and a database with semel's tables and a business table, `deposits`.
struct Site {
    database: Database,
    broker: Connection,
    _running: (Broker, TempDir),
}

#[derive(Clone)]
struct Database {
    kind: Kind,
    address: String,
}

fn start_broker() -> (Broker, Connection) {
    let broker = Broker::start(Options::new(Storage::Memory)).unwrap();
    let connection = Connection::new(broker.address().to_string());
    (broker, connection)
}

impl Site {
    async fn new(kind: Kind) -> Self {
        let folder = TempDir::new().unwrap();
        let (address, preparation) = if matches!(kind, Kind::Rusqlite | Kind::SqlxSqlite) {
            (folder.path().join("shop.db").display().to_string(), "PRAGMA journal_mode = WAL".to_owned())
        } else {
            let server = std::env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
            let schema = format!("shop_{:x}", fastrand::u64(..));
            (format!("{server}?options=-csearch_path%3D{schema}"), format!("CREATE SCHEMA {schema}"))
        };
        let database = Database { kind, address };
        let mut link = database.connect().await;
        link.run_script(preparation.leak()).await.unwrap();
        link.run_script("CREATE TABLE deposits (cents bigint)").await.unwrap();
        semel_once::migrate(&mut *link).await.unwrap();
        semel_client::outbox::migrate(&mut *link).await.unwrap();
        let (running, broker) = start_broker();
        Self { database, broker, _running: (running, folder) }
    }

    async fn sql(&self, script: &'static str) {
        self.database.connect().await.run_script(script).await.unwrap();
    }

    async fn count(&self, table: &str) -> i64 {
        let query = format!("SELECT count(*) FROM {table}").leak();
        self.database.connect().await.run_query(query, Vec::new()).await.unwrap()[0].integer("count").unwrap()
    }

    /// The oldest first.
    async fn jobs(&self, queue: &str) -> Vec<JobInfo> {
        self.broker.queue::<()>(queue).jobs(Listing::new().limit(10_000)).await.unwrap()
    }
}

impl Database {
    const PATIENCE: Duration = Duration::from_secs(60);

    fn is_postgres(&self) -> bool {
        matches!(self.kind, Kind::SqlxPostgres | Kind::TokioPostgres)
    }

    async fn connect(&self) -> Box<dyn Driver + Send> {
        match self.kind {
            Kind::Rusqlite => Box::new(Arc::new(Mutex::new(self.rusqlite()))),
            Kind::SqlxSqlite => Box::new(self.sqlx_sqlite(Self::PATIENCE).await),
            Kind::SqlxPostgres => Box::new(self.sqlx_postgres().await),
            Kind::TokioPostgres => Box::new(Arc::new(self.tokio_postgres().await)),
        }
    }

    fn rusqlite(&self) -> rusqlite::Connection {
        let connection = rusqlite::Connection::open(&self.address).unwrap();
        connection.busy_timeout(Self::PATIENCE).unwrap();
        connection
    }

    async fn sqlx_sqlite(&self, busy_timeout: Duration) -> SqliteConnection {
        let options = SqliteConnectOptions::new().filename(&self.address).create_if_missing(true);
        SqliteConnection::connect_with(&options.busy_timeout(busy_timeout)).await.unwrap()
    }

    async fn sqlx_postgres(&self) -> PgConnection {
        PgConnection::connect(&self.address).await.unwrap()
    }

    async fn tokio_postgres(&self) -> tokio_postgres::Client {
        let (client, connection) = semel_once::postgres::connect(&self.address).await.unwrap();
        tokio::spawn(connection);
        client
    }
}
