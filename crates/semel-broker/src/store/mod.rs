//! The databases that a broker can run on.

pub(crate) mod bulk;
mod memory;
pub(crate) mod postgres;
pub(crate) mod sqlite;

use std::collections::HashSet;
use std::sync::Arc;

use semel_queue::store::{Snapshot, Store, StoreError};

use crate::inbox::Inbox;
use crate::news::News;
use crate::{Error, Storage};

/// The writer loop's handle on a database.
pub(crate) trait Database: Store + Send {
    /// Tries a write of its own, to learn whether a fault is over while no client is writing.
    fn probe(&mut self) -> Result<(), StoreError>;

    /// Does now what a later commit would otherwise do while its clients wait.
    fn tidy(&mut self) {}

    /// The other brokers, if the database can be shared.
    fn peers(&mut self) -> Option<&mut dyn Peers> {
        None
    }
}

/// What brokers that share a database tell one another through it.
pub(crate) trait Peers {
    /// Looks for news outside a transaction. [`Store::begin`] does so too.
    fn listen(&mut self) -> Result<(), StoreError>;

    /// What others have committed since the last call, in their order.
    fn take_news(&mut self) -> Vec<News>;

    /// Adds news to the next commit.
    fn tell(&mut self, news: News);

    /// The queues whose events other brokers want, or `None` when this broker is alone.
    fn watched(&self) -> Option<Arc<HashSet<String>>>;

    /// Asks, as of the next commit, for the events of these queues and no others.
    fn watch(&mut self, queues: Vec<String>);

    /// Whether this broker must commit something soon, or be taken for dead.
    fn heartbeat_due(&self) -> bool;
}

/// Answers a read from a snapshot, given the time.
pub(crate) type ReadFn<'a> = &'a dyn Fn(&mut dyn Snapshot, i64) -> Result<Vec<u8>, StoreError>;

/// Reads that run beside the writer. They block, and see only what is durable.
pub(crate) trait Snapshots: Send + Sync {
    fn read(&self, read: ReadFn<'_>) -> Result<Vec<u8>, StoreError>;

    fn size_bytes(&self) -> u64;
}

/// A batch was decided on the assumption that no other broker had committed, and one had. Nothing was written.
#[derive(Debug, thiserror::Error)]
#[error("another broker came first")]
struct Overtaken;

pub(crate) fn is_overtaken(error: &StoreError) -> bool {
    matches!(error, StoreError::Failed(cause) if cause.is::<Overtaken>())
}

/// There is no connection to the database, which may be over in a moment.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Outage(String);

pub(crate) fn is_outage(error: &StoreError) -> bool {
    matches!(error, StoreError::Failed(cause) if cause.is::<Outage>())
}

pub(crate) type Opened = (Box<dyn Database>, Box<dyn Snapshots>);

pub(crate) fn open(storage: &Storage, inbox: &Inbox) -> Result<Opened, Error> {
    match storage {
        Storage::Memory => Ok(memory::open()),
        Storage::Sqlite(path) => sqlite::open(path),
        Storage::Postgres { url, namespace } => postgres::open(url, namespace, inbox),
    }
}
