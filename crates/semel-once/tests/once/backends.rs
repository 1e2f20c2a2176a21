//! Each store behind one face, with a business table of orders beside its records.

use std::env;
use std::panic::resume_unwind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use rusqlite::TransactionBehavior;
use semel_core::ManualClock;
use semel_once::codec::Codec;
use semel_once::memory::MemoryStore;
use semel_once::postgres::Statements;
use semel_once::sql::{Dialect, Driver};
use semel_once::{Error, Operation, Outcome, Store, blocking, execute, execute_tx};
use sqlx::sqlite::SqliteConnectOptions;
use tokio::runtime::Handle;

use crate::place::{INHERITED, Place, connect};

/// An order is two rows, so that half of one can be seen.
pub(crate) const ORDER: i64 = 2;
const INSERT: &str = "INSERT INTO orders VALUES (1)";
const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Point {
    Claimed,
    HalfWritten,
    Written,
    /// Reached only inside the caller's transaction, before the caller commits.
    Completed,
}

type Hook = Arc<dyn Fn(Point) -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
pub(crate) type Placed<T> = Result<Outcome<T>, Error<String>>;

/// A callback that writes an order and returns `value`.
#[derive(Clone)]
pub(crate) struct Work<T> {
    value: T,
    hook: Hook,
    joined: bool,
}

impl<T: Clone> Work<T> {
    pub(crate) fn returning(value: T) -> Self {
        Self { value, hook: Arc::new(|_| Box::pin(async { Ok(()) })), joined: false }
    }

    pub(crate) fn at<F>(self, point: Point, action: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), String>> + Send + 'static,
    {
        let others = self.hook;
        Self { hook: Arc::new(move |here| if here == point { Box::pin(action()) } else { others(here) }), ..self }
    }

    /// Goes through `execute_tx`, after one row of the caller's own. The caller commits even if the operation failed,
    /// unless [`Point::Completed`] fails.
    pub(crate) fn joined(self) -> Self {
        Self { joined: true, ..self }
    }

    async fn run(&self, mut insert: impl AsyncFnMut()) -> Result<T, String> {
        (self.hook)(Point::Claimed).await?;
        insert().await;
        (self.hook)(Point::HalfWritten).await?;
        insert().await;
        (self.hook)(Point::Written).await?;
        Ok(self.value.clone())
    }

    async fn run_on(&self, mut transaction: impl Driver) -> Result<T, String> {
        self.run(async || transaction.run_script(INSERT).await.unwrap()).await
    }

    async fn commits(&self) -> bool {
        (self.hook)(Point::Completed).await.is_ok()
    }
}

pub(crate) trait Value: Clone + Send + Sync + 'static {}
impl<T: Clone + Send + Sync + 'static> Value for T {}

pub(crate) trait Backend: Sized {
    /// Whether a rival is told "in progress", or waits for the one writer.
    const CONCURRENT: bool = false;
    type Store: Store + Clone + Send + 'static;

    async fn create() -> Self;
    fn store(&self) -> Self::Store;
    fn address(&self) -> &str;
    /// Each call has a connection to itself while it runs.
    async fn order<T: Value, C: Codec<T> + Value>(&self, operation: &Operation<C>, work: Work<T>) -> Placed<T>;
    async fn rows(&self) -> i64;
    /// Makes it seem that this much time has passed.
    async fn advance(&self, by: Duration);
}

pub(crate) struct Memory(MemoryStore<i64>, ManualClock);

impl Backend for Memory {
    type Store = MemoryStore<i64>;

    async fn create() -> Self {
        let clock = ManualClock::default();
        Self(MemoryStore::with_clock(0, clock.clone()), clock)
    }

    fn store(&self) -> Self::Store {
        self.0.clone()
    }

    fn address(&self) -> &str {
        unreachable!("memory is not shared between processes")
    }

    async fn order<T: Value, C: Codec<T> + Value>(&self, operation: &Operation<C>, work: Work<T>) -> Placed<T> {
        if !work.joined {
            return execute(&self.0, operation, async |tx| work.run(async || *tx.data() += 1).await).await;
        }
        let mut own = self.0.begin().await;
        *own.data() += 1;
        let placed = execute_tx(&mut own, operation, async |tx| work.run(async || *tx.data() += 1).await).await;
        if work.commits().await {
            own.commit();
        }
        placed
    }

    async fn rows(&self) -> i64 {
        *self.0.begin().await.data()
    }

    async fn advance(&self, by: Duration) {
        self.1.advance(by);
    }
}

async fn set_up(mut driver: impl Driver) {
    if env::var_os(INHERITED).is_none() {
        semel_once::migrate(&mut driver).await.unwrap();
        driver.run_script("CREATE TABLE orders (line integer)").await.unwrap();
    }
}

/// The part of [`Backend`] that is the same for every SQL store.
macro_rules! sql_backend {
    ($store:ty) => {
        type Store = $store;

        fn store(&self) -> Self::Store {
            self.store.clone()
        }

        fn address(&self) -> &str {
            &self.place.address
        }

        async fn rows(&self) -> i64 {
            let mut rows = self.store().run_query("SELECT count(*) FROM orders", vec![]).await.unwrap();
            rows[0].integer("count").unwrap()
        }

        async fn advance(&self, by: Duration) {
            let sql = match self.store.dialect() {
                Dialect::Sqlite => {
                    "UPDATE semel_operations SET lease_until_ms = lease_until_ms - ?1, expires_at_ms = expires_at_ms - ?1"
                }
                _ => "UPDATE semel_operations SET lease_until_ms = lease_until_ms - $1, expires_at_ms = expires_at_ms - $1",
            };
            let ms = i64::try_from(by.as_millis()).unwrap();
            self.store().run_change(sql, vec![ms.into()]).await.unwrap();
        }
    };
}

pub(crate) struct Rusqlite {
    store: Arc<Mutex<rusqlite::Connection>>,
    place: Place,
}

pub(crate) fn open_sqlite(address: &str) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(address).unwrap();
    connection.busy_timeout(PATIENCE).unwrap();
    // A killed process loses nothing that the kernel has, and no test here cuts the power.
    connection.pragma_update(None, "synchronous", "OFF").unwrap();
    connection
}

impl Backend for Rusqlite {
    sql_backend!(Arc<Mutex<rusqlite::Connection>>);

    async fn create() -> Self {
        let place = Place::file();
        let store = Arc::new(Mutex::new(open_sqlite(&place.address)));
        set_up(store.clone()).await;
        Self { store, place }
    }

    async fn order<T: Value, C: Codec<T> + Value>(&self, operation: &Operation<C>, work: Work<T>) -> Placed<T> {
        let (mut connection, operation, runtime) = (open_sqlite(self.address()), operation.clone(), Handle::current());
        let thread = tokio::task::spawn_blocking(move || {
            if !work.joined {
                return blocking::execute(&mut connection, &operation, |tx| runtime.block_on(work.run_on(&**tx)));
            }
            let own = connection.transaction_with_behavior(TransactionBehavior::Immediate).unwrap();
            own.execute(INSERT, []).unwrap();
            let placed = blocking::execute_tx(&own, &operation, |tx| runtime.block_on(work.run_on(tx)));
            if runtime.block_on(work.commits()) {
                own.commit().unwrap();
            }
            placed
        });
        thread.await.unwrap_or_else(|error| resume_unwind(error.into_panic()))
    }
}

macro_rules! sqlx_backend {
    ($name:ident, $database:ty, concurrent: $concurrent:literal, $place:expr, $options:expr) => {
        pub(crate) struct $name {
            pub(crate) store: sqlx::Pool<$database>,
            place: Place,
        }

        impl Backend for $name {
            const CONCURRENT: bool = $concurrent;
            sql_backend!(sqlx::Pool<$database>);

            async fn create() -> Self {
                let place = $place;
                let pool = sqlx::pool::PoolOptions::new().max_connections(32).acquire_timeout(PATIENCE);
                let store = pool.connect_lazy_with($options(place.address.as_str()));
                set_up(&store).await;
                Self { store, place }
            }

            async fn order<T: Value, C: Codec<T> + Value>(&self, operation: &Operation<C>, work: Work<T>) -> Placed<T> {
                if !work.joined {
                    return execute(&self.store, operation, async |tx| work.run_on(tx).await).await;
                }
                let mut own = self.store.begin().await.unwrap();
                own.run_script(INSERT).await.unwrap();
                let placed = execute_tx(&mut own, operation, async |tx| work.run_on(tx).await).await;
                if work.commits().await {
                    own.commit().await.unwrap();
                } else {
                    own.rollback().await.unwrap();
                }
                placed
            }
        }
    };
}

fn sqlite_options(file: &str) -> SqliteConnectOptions {
    SqliteConnectOptions::new().filename(file).busy_timeout(PATIENCE).pragma("synchronous", "OFF")
}

sqlx_backend!(SqlxSqlite, sqlx::Sqlite, concurrent: false, Place::file(), sqlite_options);
sqlx_backend!(SqlxPostgres, sqlx::Postgres, concurrent: true, Place::schema().await, |url: &str| url.parse().unwrap());

pub(crate) struct TokioPostgres {
    pub(crate) store: Arc<tokio_postgres::Client>,
    place: Place,
}

impl Backend for TokioPostgres {
    const CONCURRENT: bool = true;
    sql_backend!(Arc<tokio_postgres::Client>);

    async fn create() -> Self {
        let place = Place::schema().await;
        let store = Arc::new(connect(&place.address).await);
        set_up(store.clone()).await;
        Self { store, place }
    }

    /// [`Self::store`] covers unnamed statements, and this prepared ones.
    async fn order<T: Value, C: Codec<T> + Value>(&self, operation: &Operation<C>, work: Work<T>) -> Placed<T> {
        let (mut client, statements) = (connect(self.address()).await, Statements::default());
        if !work.joined {
            return execute(statements.on(&mut client), operation, async |tx| work.run_on(tx).await).await;
        }
        let mut own = client.transaction().await.unwrap();
        own.batch_execute(INSERT).await.unwrap();
        let placed = execute_tx(&mut own, operation, async |tx| work.run_on(tx).await).await;
        if work.commits().await {
            own.commit().await.unwrap();
        } else {
            own.rollback().await.unwrap();
        }
        placed
    }
}
