//! The API, the relay and a worker. They share only the database and the broker, so each could be its own program.

mod api;
mod fulfil;
mod provider;

use std::path::Path;

use futures_util::TryFutureExt;
use semel_client::outbox::{self, Relay};
use semel_client::{Connection, Worker};
use serde::{Deserialize, Serialize};
use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};
use tokio::net::TcpListener;

pub(crate) type Error = Box<dyn std::error::Error + Send + Sync>;

const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER, status TEXT);
    CREATE TABLE IF NOT EXISTS invoices (number INTEGER PRIMARY KEY, order_id INTEGER, charge TEXT)";

#[derive(Serialize, Deserialize)]
struct Order {
    id: i64,
    customer: String,
    item: String,
    cents: u32,
}

pub(crate) async fn run(folder: &Path, listener: TcpListener, broker: Connection) -> Result<(), Error> {
    let pool = open(&folder.join("shop.db")).await?;
    sqlx::raw_sql(TABLES).execute(&pool).await?;
    semel_once::migrate(&pool).await?;
    outbox::migrate(&pool).await?;
    let provider = provider::Provider::new(open(&folder.join("provider.db")).await?).await?;

    let api = axum::serve(listener, api::router(pool.clone()));
    let relay = Relay::new(pool.clone(), broker.clone());
    let worker = Worker::new(&broker.queue("orders"), move |job| fulfil::fulfil(job, pool.clone(), provider.clone()));
    tokio::try_join!(
        api.into_future().err_into::<Error>(),
        relay.run().err_into(),
        worker.concurrency(8).run().err_into()
    )?;
    Ok(())
}

pub(crate) async fn open(file: &Path) -> sqlx::Result<SqlitePool> {
    let options = SqliteConnectOptions::new().filename(file).create_if_missing(true);
    SqlitePool::connect_with(options.journal_mode(SqliteJournalMode::Wal)).await
}
