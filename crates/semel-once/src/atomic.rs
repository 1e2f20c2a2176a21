//! Claim, callback, completion and commit as one transaction.

use crate::claim::{self, Mode, Start};
use crate::codec::{self, Codec};
use crate::{Error, InvalidOperation, Operation, Outcome, Store};

/// Something that can begin a transaction, or a savepoint inside an open one.
///
/// | Pass to [`execute`] | Pass to [`execute_tx`] | The callback gets |
/// |---|---|---|
/// | sqlx: `&PgPool`, `&mut PgConnection` | `&mut Transaction`, or its connection | `&mut PgConnection` |
/// | sqlx: `&SqlitePool`, `&mut SqliteConnection` | `&mut Transaction`, or its connection | `&mut SqliteConnection` |
/// | tokio-postgres: `&mut Client` | `&mut Transaction` | `&mut Transaction` |
/// | `&MemoryStore` | `&mut MemoryTransaction` | `&mut MemoryTransaction` |
#[diagnostic::on_unimplemented(note = "each database driver needs its feature of semel-once turned on")]
pub trait Transactional: Sized {
    /// What the callback does its writes on.
    type Transaction<'t>;

    #[doc(hidden)]
    fn is_open(&mut self) -> impl Future<Output = bool>;

    /// Begins, claims, calls back, completes and commits. Any other way out rolls back.
    #[doc(hidden)]
    fn transact<T, E, C: Codec<T>>(
        self,
        operation: &Operation<C>,
        callback: impl AsyncFnOnce(&mut Self::Transaction<'_>) -> Result<T, E>,
    ) -> impl Future<Output = Result<Outcome<T>, Error<E>>>;
}

/// Runs `callback` in a new transaction together with the operation's record, or replays its stored result.
///
/// An error, a panic, a dropped future or a crash at any step rolls back both the record and the callback's writes,
/// and the next call runs at once. The callback must do nothing that a rollback cannot undo, and must not commit.
pub async fn execute<D: Transactional, T, E, C: Codec<T>>(
    mut database: D,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&mut D::Transaction<'_>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    if database.is_open().await {
        return Err(InvalidOperation::TransactionOpen.into());
    }
    let result = transact(database, operation, callback).await;
    operation.terms.announce_result(&result);
    result
}

/// Like [`execute`], in a savepoint of your own open transaction.
///
/// A failure undoes only this operation. A success is yours to commit or roll back, so listeners are not told.
/// If you drop this future midway, drop the transaction too: no driver can cancel a savepoint cleanly.
pub async fn execute_tx<D: Transactional, T, E, C: Codec<T>>(
    mut transaction: D,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&mut D::Transaction<'_>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    if !transaction.is_open().await {
        return Err(InvalidOperation::NoTransaction.into());
    }
    transact(transaction, operation, callback).await
}

/// Carries the callback's error around the trait method. If its type went through and had any lifetime in it, as
/// `Box<dyn Error + Send>` has, rustc could not prove the caller's future `Send`.
async fn transact<D: Transactional, T, E, C: Codec<T>>(
    database: D,
    operation: &Operation<C>,
    callback: impl AsyncFnOnce(&mut D::Transaction<'_>) -> Result<T, E>,
) -> Result<Outcome<T>, Error<E>> {
    let mut failure = None;
    let result =
        database.transact(operation, async |tx| callback(tx).await.map_err(|error| failure = Some(error))).await;
    result.map_err(|error| error.map_callback(|()| failure.expect("the callback stored its error")))
}

/// Records that an operation is done with `value`, or replays the value that it has already.
///
/// This is [`execute_tx`] for a result that is known beforehand. For a new key it is one statement and no savepoint,
/// so hundreds fit in one transaction, and tokio-postgres can pipeline them. Listeners are not told.
pub async fn record<T, C: Codec<T>>(
    mut store: impl Store,
    operation: &Operation<C>,
    value: T,
) -> Result<Outcome<T>, Error> {
    let bytes = codec::encode(&operation.codec, &value)?;
    Ok(match claim::start(&mut store, operation, Mode::Finished(&bytes)).await? {
        Start::Run(lease) => Outcome::executed(value, lease.attempt),
        Start::Replay(outcome) => outcome,
    })
}

/// The step between the callback and the commit.
#[cfg(any(feature = "tokio", feature = "rusqlite"))]
pub(crate) async fn complete<T, E, C: Codec<T>>(
    transaction: &mut impl Store,
    lease: &crate::Lease<'_, C>,
    value: T,
) -> Result<Outcome<T>, Error<E>> {
    let result = codec::encode(&lease.operation.codec, &value)?;
    lease.apply(transaction, crate::store::Step::Complete(lease.fence(), &result)).await.map_err(Error::widen)?;
    Ok(Outcome::executed(value, lease.attempt))
}
