//! The library without `async`, on a rusqlite connection.
//!
//! A `&Transaction` or `&Savepoint` can stand wherever a `&Connection` is asked for, and the call then joins it.
//! Statements go through the connection's cache. Durability is the connection's own: use `synchronous = FULL`.

use std::fmt::Display;
use std::panic::resume_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Instant;

use futures_util::FutureExt;
use rusqlite::{Connection, Transaction, TransactionBehavior};

use crate::claim::{self, Mode, Start};
use crate::codec::Codec;
use crate::{
    Claim, Error, Failure, Filter, InvalidOperation, Lease, Operation, Outcome, Record, Resolution, StoreError, atomic,
};

/// Finishes one of the library's futures on a rusqlite connection, where nothing is ever pending.
fn now<T>(future: impl Future<Output = T>) -> T {
    future.now_or_never().expect("rusqlite answers at once")
}

/// Runs `callback` in a new transaction together with the operation's record, or replays its stored result.
///
/// An error, a panic or a crash at any step rolls back both the record and the callback's writes, and the next call
/// runs at once. The callback must do nothing that a rollback cannot undo, and must not commit.
pub fn execute<T, E, C: Codec<T>>(
    connection: &mut Connection,
    operation: &Operation<C>,
    callback: impl FnOnce(&Transaction<'_>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    if !connection.is_autocommit() {
        return Err(InvalidOperation::TransactionOpen.into());
    }
    let result = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .map_err(|error| Error::before_callback(error.into(), operation.id()))
        .and_then(|transaction| {
            let outcome = run(&transaction, operation, || callback(&transaction))?;
            transaction.commit().map_err(StoreError::from)?;
            Ok(outcome)
        });
    operation.terms.announce_result(&result);
    result
}

/// Like [`execute`], in a savepoint of your own open transaction, which should have begun as `IMMEDIATE`.
///
/// A failure undoes only this operation. A success is yours to commit or roll back, so listeners are not told.
pub fn execute_tx<T, E, C: Codec<T>>(
    transaction: &Connection,
    operation: &Operation<C>,
    callback: impl FnOnce(&Connection) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    if transaction.is_autocommit() {
        return Err(InvalidOperation::NoTransaction.into());
    }
    let savepoint = Savepoint::new(transaction)?;
    let outcome = run(transaction, operation, || callback(transaction))?;
    savepoint.release()?;
    Ok(outcome)
}

fn run<T, E, C: Codec<T>>(
    mut transaction: &Connection,
    operation: &Operation<C>,
    callback: impl FnOnce() -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    match now(claim::start(&mut transaction, operation, Mode::Atomic))? {
        Start::Run(lease) => now(atomic::complete(&mut transaction, &lease, callback().map_err(Error::Callback)?)),
        Start::Replay(outcome) => Ok(outcome),
    }
}

/// rusqlite's own savepoint needs `&mut`, which a caller inside a transaction often cannot give.
struct Savepoint<'a>(&'a Connection);

impl<'a> Savepoint<'a> {
    fn new(connection: &'a Connection) -> Result<Self, StoreError> {
        connection.prepare_cached("SAVEPOINT semel_once")?.execute([])?;
        Ok(Self(connection))
    }

    fn release(self) -> Result<(), StoreError> {
        self.0.prepare_cached("RELEASE semel_once")?.execute([])?;
        std::mem::forget(self);
        Ok(())
    }
}

impl Drop for Savepoint<'_> {
    fn drop(&mut self) {
        // This fails when SQLite has already rolled the whole transaction back, as it may on a full disk.
        if let Err(error) = self.0.execute_batch("ROLLBACK TO semel_once; RELEASE semel_once") {
            tracing::debug!(%error, "no savepoint was left to roll back");
        }
    }
}

/// Performs an effect that no rollback can undo, and never repeats it blindly.
///
/// The claim is committed first. The callback then runs on a thread of its own while this one sends heartbeats.
/// A thread cannot be stopped, so after a lost lease the call waits for it and returns [`Error::Stale`].
pub fn execute_leased<T: Send, E: Display + Send, C: Codec<T> + Sync>(
    mut connection: &Connection,
    operation: &Operation<C>,
    callback: impl FnOnce(&Lease<'_, C>) -> Result<T, Failure<E>> + Send,
) -> Result<Outcome<T>, Error<E>> {
    let result = now(claim::start(&mut connection, operation, Mode::Leased)).and_then(|start| match start {
        Start::Run(lease) => {
            let (report, result) = lease.conclude(with_heartbeats(connection, &lease, || callback(&lease)));
            let given_up_at = Instant::now() + lease.duration();
            loop {
                match now(lease.ensure_settled(&mut connection, &report)) {
                    Err(Error::Store(_)) if Instant::now() < given_up_at => thread::sleep(lease.duration() / 30),
                    Err(Error::Store(source)) => return Err(Error::Unrecorded { id: operation.id().clone(), source }),
                    settled => return settled.map_err(Error::widen).and(result),
                }
            }
        }
        Start::Replay(outcome) => Ok(outcome),
    });
    operation.terms.announce_result(&result);
    result
}

fn with_heartbeats<T: Send, C>(connection: &Connection, lease: &Lease<'_, C>, work: impl FnOnce() -> T + Send) -> T {
    thread::scope(|scope| {
        let (working, finished) = mpsc::channel::<()>();
        let worker = scope.spawn(move || {
            let _working = working;
            work()
        });
        while finished.recv_timeout(lease.duration() / 3) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = heartbeat(connection, lease) {
                tracing::warn!(%error, "a heartbeat failed for {}", lease.operation.id());
            }
        }
        worker.join().unwrap_or_else(|panic| resume_unwind(panic))
    })
}

/// See [`record`](fn@crate::record).
pub fn record<T, C: Codec<T>>(
    connection: &Connection,
    operation: &Operation<C>,
    value: T,
) -> Result<Outcome<T>, Error> {
    now(crate::record(connection, operation, value))
}

/// See [`claim`](fn@crate::claim).
pub fn claim<'a, T, C: Codec<T>>(
    connection: &Connection,
    operation: &'a Operation<C>,
) -> Result<Claim<'a, T, C>, Error> {
    now(crate::claim(connection, operation))
}

/// See [`Lease::heartbeat`].
pub fn heartbeat<C>(connection: &Connection, lease: &Lease<'_, C>) -> Result<(), Error> {
    now(lease.heartbeat(connection))
}

/// See [`Lease::complete`].
pub fn complete<T, C: Codec<T>>(connection: &Connection, lease: &Lease<'_, C>, value: &T) -> Result<(), Error> {
    now(lease.complete(connection, value))
}

/// See [`Lease::fail`].
pub fn fail<C>(connection: &Connection, lease: &Lease<'_, C>, failure: Failure<impl Display>) -> Result<(), Error> {
    now(lease.fail(connection, failure))
}

/// See [`reconcile`](crate::reconcile).
pub fn reconcile<T, E, C: Codec<T>>(
    connection: &Connection,
    operation: &Operation<C>,
    find_out: impl FnOnce(&Record) -> Result<Resolution<T>, E>,
) -> Result<bool, Error<E>> {
    now(crate::reconcile(connection, operation, async |record| find_out(record)))
}

/// See [`resolve`](fn@crate::resolve).
pub fn resolve(connection: &Connection, scope: &str, key: &str, resolution: Resolution<Vec<u8>>) -> Result<(), Error> {
    now(crate::resolve(connection, scope, key, resolution))
}

/// See [`revoke`](crate::revoke).
pub fn revoke(connection: &Connection, scope: &str, key: &str) -> Result<bool, StoreError> {
    now(crate::revoke(connection, scope, key))
}

/// See [`migrate`](crate::migrate).
pub fn migrate(connection: &Connection) -> Result<(), StoreError> {
    now(crate::migrate(connection))
}

/// See [`get`](crate::get).
pub fn get(connection: &Connection, scope: &str, key: &str) -> Result<Option<Record>, StoreError> {
    now(crate::get(connection, scope, key))
}

/// See [`list`](crate::list).
pub fn list(connection: &Connection, filter: &Filter) -> Result<Vec<Record>, StoreError> {
    now(crate::list(connection, filter))
}

/// See [`prune`](crate::prune).
pub fn prune(connection: &Connection, scope: Option<&str>) -> Result<u64, StoreError> {
    now(crate::prune(connection, scope))
}

/// See [`forget`](crate::forget).
pub fn forget(connection: &Connection, scope: &str, key: &str) -> Result<bool, StoreError> {
    now(crate::forget(connection, scope, key))
}
