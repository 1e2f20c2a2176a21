//! Adding a job in your own SQL transaction: it exists if, and only if, the transaction commits.
//!
//! [`enqueue`] is one INSERT into the table `semel_outbox` of your database, and a [`Relay`] moves committed rows to
//! the broker. Both take any [`Driver`] of `semel-once`, so turn on that crate's feature for yours.
//!
//! ```no_run
//! # async fn example(pool: sqlx::SqlitePool) -> Result<(), Box<dyn std::error::Error>> {
//! use semel_client::outbox::{self, Relay};
//! use semel_client::{Connection, NewJob};
//!
//! outbox::migrate(&pool).await?;
//! tokio::spawn(Relay::new(pool.clone(), Connection::new("127.0.0.1:6789")).run());
//!
//! let mut tx = pool.begin().await?;
//! sqlx::query("INSERT INTO users (email) VALUES ('ada@example.com')").execute(&mut *tx).await?;
//! outbox::enqueue(&mut tx, "emails", NewJob::new("welcome", "ada@example.com")).await?;
//! tx.commit().await?;
//! # Ok(()) }
//! ```

mod relay;
mod table;

use semel_once::StoreError;
use semel_once::sql::{Driver, Schema};
use semel_wire::options::check_queue;
use serde::Serialize;

use crate::{NewJob, Payload};
pub use relay::{Relay, RelayEvent, RelayStats};
use table::Entry;
pub use table::{Backlog, backlog};

/// The outbox's tables, for your own migration tool. PostgreSQL must be 13 or later.
pub const SCHEMA: Schema = Schema {
    version: 1,
    version_table: "semel_outbox_version",
    read_version: "SELECT max(version) FROM semel_outbox_version",
    sqlite: include_str!("outbox.sqlite.sql"),
    postgres: include_str!("outbox.postgres.sql"),
};

/// The most JSON that a row's data and options may hold. The table checks it too.
const MAX_JOB_BYTES: usize = 10 * 1024 * 1024;

/// Why a job was not enqueued or relayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The job is invalid, or the broker could not be used.
    #[error(transparent)]
    Client(#[from] crate::Error),
    /// The job's data and options are over 10 MiB as JSON.
    #[error("the job has {0} bytes as JSON, and the limit is 10 MiB; store its data elsewhere and enqueue a reference")]
    TooLarge(usize),
    /// Your database failed.
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// Creates the outbox unless it is there. Safe to call at every start; a later release's table is refused untouched.
pub async fn migrate(mut driver: impl Driver) -> Result<(), StoreError> {
    SCHEMA.apply(&mut driver).await
}

/// Adds a job as part of `transaction`. The broker is not involved, and may be down.
///
/// A job that no broker would take is refused here, while you can still roll back. Its data travels as JSON, and a
/// delay counts from when it is relayed. It gets a random operation key unless it has one.
pub async fn enqueue(mut transaction: impl Driver, queue: &str, job: NewJob<impl Serialize>) -> Result<(), Error> {
    check_queue(queue).map_err(crate::Error::from)?;
    job.check()?;
    let data = Payload::new(&job.data).map_err(crate::Error::from)?.to_json();
    let options = Payload::new(&job.options).map_err(crate::Error::from)?.to_json();
    let bytes = data.len() + options.len();
    if bytes > MAX_JOB_BYTES {
        return Err(Error::TooLarge(bytes));
    }
    let entry = Entry { queue: queue.to_owned(), name: job.name, data, options: Some(options), key: job.operation_key };
    Ok(table::insert(&mut transaction, entry).await?)
}

/// The outbox without `async`, on a rusqlite connection or transaction.
#[cfg(feature = "rusqlite")]
pub mod blocking {
    use futures_util::FutureExt;
    use rusqlite::Connection;

    use super::{Error, NewJob, Serialize, StoreError};

    /// See [`migrate`](super::migrate).
    pub fn migrate(connection: &Connection) -> Result<(), StoreError> {
        super::migrate(connection).now_or_never().expect("rusqlite answers at once")
    }

    /// See [`enqueue`](super::enqueue).
    pub fn enqueue(transaction: &Connection, queue: &str, job: NewJob<impl Serialize>) -> Result<(), Error> {
        super::enqueue(transaction, queue, job).now_or_never().expect("rusqlite answers at once")
    }
}
