//! A transactional store in memory, for your own tests. It shares nothing between processes and keeps nothing.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use semel_once::{Fingerprint, Operation, execute, memory::MemoryStore};
//!
//! let store = MemoryStore::new(Vec::new());
//! let operation = Operation::new("orders.create", "request-123", Fingerprint::of_bytes("book"))?;
//! let refused = execute(&store, &operation, async |tx| {
//!     tx.data().push("book");
//!     Err::<(), _>("out of stock")
//! });
//! assert!(refused.await.is_err());
//! assert!(store.begin().await.data().is_empty());
//! # Ok(()) }
//! ```

mod table;

use std::fmt;
use std::sync::Arc;

use semel_core::{Clock, SystemClock};
use tokio::sync::{Mutex, OwnedMutexGuard};

use self::table::Table;
use crate::claim::{self, Mode, Start};
use crate::codec::Codec;
use crate::sql::Pending;
use crate::store::{Reply, Request};
use crate::{Error, Operation, Outcome, Store, Transactional, atomic};

/// Operation records, and some data `D` of yours that commits and rolls back with them.
///
/// Clones share everything. As on SQLite, one transaction runs at a time and the others wait for it.
#[derive(Clone)]
pub struct MemoryStore<D = ()>(Arc<Mutex<Contents<D>>>);

struct Contents<D> {
    table: Table,
    data: D,
}

impl<D> fmt::Debug for MemoryStore<D> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new(())
    }
}

impl<D: Clone> MemoryStore<D> {
    /// A store with no records, on the system's clock.
    pub fn new(data: D) -> Self {
        Self::with_clock(data, SystemClock)
    }

    /// A store whose leases and retentions follow `clock`, typically a [`semel_core::ManualClock`].
    pub fn with_clock(data: D, clock: impl Clock + 'static) -> Self {
        Self(Arc::new(Mutex::new(Contents { table: Table::new(clock), data })))
    }

    /// Begins a transaction, which rolls back unless it is committed.
    pub async fn begin(&self) -> MemoryTransaction<D> {
        let mut contents = Arc::clone(&self.0).lock_owned().await;
        contents.table.forget_changes();
        MemoryTransaction { mark: Some(contents.mark()), contents }
    }
}

/// An open transaction of a [`MemoryStore`].
pub struct MemoryTransaction<D = ()> {
    contents: OwnedMutexGuard<Contents<D>>,
    mark: Option<Mark<D>>,
}

impl<D> MemoryTransaction<D> {
    /// Your data, as this transaction sees it.
    pub fn data(&mut self) -> &mut D {
        &mut self.contents.data
    }

    /// Keeps every change.
    pub fn commit(mut self) {
        self.mark = None;
    }
}

impl<D> Drop for MemoryTransaction<D> {
    fn drop(&mut self) {
        self.contents.roll_back(self.mark.take());
    }
}

struct Savepoint<'a, D> {
    transaction: &'a mut MemoryTransaction<D>,
    mark: Option<Mark<D>>,
}

impl<D> Drop for Savepoint<'_, D> {
    fn drop(&mut self) {
        self.transaction.contents.roll_back(self.mark.take());
    }
}

struct Mark<D> {
    changes: usize,
    data: D,
}

impl<D> Contents<D> {
    fn mark(&self) -> Mark<D>
    where
        D: Clone,
    {
        Mark { changes: self.table.changes(), data: self.data.clone() }
    }

    fn roll_back(&mut self, mark: Option<Mark<D>>) {
        let Some(mark) = mark else { return };
        self.data = mark.data;
        self.table.undo_to(mark.changes);
    }
}

impl<D: Send> MemoryStore<D> {
    fn autocommit<'a>(&'a self, request: Request<'a>) -> Pending<'a, Reply> {
        Box::pin(async {
            let table = &mut self.0.lock().await.table;
            table.forget_changes();
            table.perform(request).await
        })
    }
}

impl<D: Send> Store for MemoryStore<D> {
    fn perform<'a>(&'a mut self, request: Request<'a>) -> Pending<'a, Reply> {
        self.autocommit(request)
    }
}

impl<D: Send> Store for &MemoryStore<D> {
    fn perform<'a>(&'a mut self, request: Request<'a>) -> Pending<'a, Reply> {
        self.autocommit(request)
    }
}

impl<D> Store for &mut MemoryTransaction<D> {
    fn joins_transaction(&self) -> bool {
        true
    }

    fn perform<'a>(&'a mut self, request: Request<'a>) -> Pending<'a, Reply> {
        self.contents.table.perform(request)
    }
}

impl<D: Clone> Transactional for &MemoryStore<D> {
    type Transaction<'t> = MemoryTransaction<D>;

    async fn is_open(&mut self) -> bool {
        false
    }

    async fn transact<T, E, C: Codec<T>>(
        self,
        operation: &Operation<C>,
        callback: impl AsyncFnOnce(&mut MemoryTransaction<D>) -> Result<T, E>,
    ) -> Result<Outcome<T>, Error<E>> {
        let mut transaction = self.begin().await;
        let outcome = run(&mut transaction, operation, callback).await?;
        transaction.commit();
        Ok(outcome)
    }
}

impl<D: Clone> Transactional for &mut MemoryTransaction<D> {
    type Transaction<'t> = MemoryTransaction<D>;

    async fn is_open(&mut self) -> bool {
        true
    }

    async fn transact<T, E, C: Codec<T>>(
        self,
        operation: &Operation<C>,
        callback: impl AsyncFnOnce(&mut MemoryTransaction<D>) -> Result<T, E>,
    ) -> Result<Outcome<T>, Error<E>> {
        let mut savepoint = Savepoint { mark: Some(self.contents.mark()), transaction: self };
        let outcome = run(savepoint.transaction, operation, callback).await?;
        savepoint.mark = None;
        Ok(outcome)
    }
}

async fn run<D, T, E, C: Codec<T>>(
    transaction: &mut MemoryTransaction<D>,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&mut MemoryTransaction<D>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    match claim::start(&mut transaction.contents.table, operation, Mode::Atomic).await? {
        Start::Run(lease) => {
            let value = callback(transaction).await.map_err(Error::Callback)?;
            atomic::complete(&mut transaction.contents.table, &lease, value).await
        }
        Start::Replay(outcome) => Ok(outcome),
    }
}
