use std::convert::Infallible;
use std::fmt;
use std::time::Duration;

use crate::codec::CodecError;
use crate::{Id, State};

pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// Why a call gave no result. `E` is the callback's own error type.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error<E = Infallible> {
    /// The callback returned this error.
    Callback(E),
    /// Someone else is running the operation; try again shortly. On SQLite it also means that another writer held the
    /// database for the whole busy timeout.
    InProgress(Id),
    /// The key was first used for a request with another fingerprint.
    Mismatch(Id),
    /// An earlier attempt failed for good. This replays until the operation is [resolved](crate::resolve) or expires.
    Failed {
        /// The operation.
        id: Id,
        /// What that attempt reported.
        message: String,
    },
    /// An earlier attempt may or may not have had its effect. [`reconcile`](crate::reconcile) or
    /// [`resolve`](crate::resolve) settles it.
    Ambiguous(Id),
    /// This attempt no longer owns the operation: its lease ran out, it was taken over or resolved, or it has
    /// finished already.
    Stale(Id),
    /// A leased callback ran, but the database could not store how it ended. The operation will turn ambiguous.
    Unrecorded {
        /// The operation.
        id: Id,
        /// The database's last failure.
        source: StoreError,
    },
    /// There is no such operation to resolve.
    NotFound(Id),
    /// The operation is running or done, so there is nothing to resolve.
    Unresolvable {
        /// The operation.
        id: Id,
        /// Its state.
        state: State,
    },
    /// The call itself is wrong.
    Invalid(InvalidOperation),
    /// The result could not be encoded or decoded.
    Codec(CodecError),
    /// The database failed. If that was during the commit, the outcome is unknown; calling again is always safe.
    Store(StoreError),
}

impl<E> Error<E> {
    /// Converts the callback's error, and leaves any other as it is.
    pub fn map_callback<F>(self, convert: impl FnOnce(E) -> F) -> Error<F> {
        match self {
            Self::Callback(error) => Error::Callback(convert(error)),
            Self::InProgress(id) => Error::InProgress(id),
            Self::Mismatch(id) => Error::Mismatch(id),
            Self::Failed { id, message } => Error::Failed { id, message },
            Self::Ambiguous(id) => Error::Ambiguous(id),
            Self::Stale(id) => Error::Stale(id),
            Self::Unrecorded { id, source } => Error::Unrecorded { id, source },
            Self::NotFound(id) => Error::NotFound(id),
            Self::Unresolvable { id, state } => Error::Unresolvable { id, state },
            Self::Invalid(error) => Error::Invalid(error),
            Self::Codec(error) => Error::Codec(error),
            Self::Store(error) => Error::Store(error),
        }
    }

    /// For a failure before the callback ran, when losing a race for the database means only "not now".
    #[cfg(any(feature = "rusqlite", feature = "sqlx-postgres", feature = "sqlx-sqlite"))]
    pub(crate) fn before_callback(error: StoreError, id: &Id) -> Self {
        match error {
            StoreError::Contended(_) => Self::InProgress(id.clone()),
            error => Self::Store(error),
        }
    }
}

impl Error {
    pub(crate) fn widen<E>(self) -> Error<E> {
        self.map_callback(|never| match never {})
    }
}

impl<E: fmt::Display> fmt::Display for Error<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Callback(error) => error.fmt(f),
            Self::InProgress(id) => write!(f, "{id} is in progress; try again shortly"),
            Self::Mismatch(id) => write!(f, "{id} was first used with other input; a new request needs a new key"),
            Self::Failed { id, message } => write!(f, "{id} has failed for good: {message}"),
            Self::Ambiguous(id) => write!(f, "{id} may or may not have happened; find out, then resolve it"),
            Self::Stale(id) => write!(f, "this attempt no longer owns {id}"),
            Self::Unrecorded { id, source } => write!(f, "{id} ran, but its outcome could not be stored: {source}"),
            Self::NotFound(id) => write!(f, "there is no {id}"),
            Self::Unresolvable { id, state } => write!(f, "{id} is {state}, so there is nothing to resolve"),
            Self::Invalid(error) => error.fmt(f),
            Self::Codec(error) => error.fmt(f),
            Self::Store(error) => error.fmt(f),
        }
    }
}

// `E` need not be an `Error` itself, so that callbacks can return `Box<dyn Error>`, `anyhow::Error` or a string.
impl<E: fmt::Display + fmt::Debug> std::error::Error for Error<E> {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Codec(error) => error.source(),
            Self::Store(error) | Self::Unrecorded { source: error, .. } => error.source(),
            _ => None,
        }
    }
}

impl<E> From<InvalidOperation> for Error<E> {
    fn from(error: InvalidOperation) -> Self {
        Self::Invalid(error)
    }
}

impl<E> From<CodecError> for Error<E> {
    fn from(error: CodecError) -> Self {
        Self::Codec(error)
    }
}

impl<E> From<StoreError> for Error<E> {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// An operation was described or called wrongly.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidOperation {
    /// A required text is empty.
    #[error("the {field} is empty")]
    Empty {
        /// Which one.
        field: &'static str,
    },
    /// A text is over its limit.
    #[error("the {field} has {bytes} bytes, and the limit is {limit}")]
    TooLong {
        /// Which one.
        field: &'static str,
        /// Its length.
        bytes: usize,
        /// The most it may have.
        limit: usize,
    },
    /// A text holds NUL, which PostgreSQL cannot store.
    #[error("the {field} holds a NUL character")]
    Nul {
        /// Which one.
        field: &'static str,
    },
    /// A lease or retention is out of range.
    #[error("the {field} must last from 1 ms to 100 years, not {duration:?}")]
    Duration {
        /// Which one.
        field: &'static str,
        /// Its length.
        duration: Duration,
    },
    /// `execute` could not commit, because it was given an open transaction.
    #[error("a transaction is already open on this connection; call execute_tx to join it")]
    TransactionOpen,
    /// `execute_tx` had no transaction to join.
    #[error("no transaction is open on this connection; call execute to get one")]
    NoTransaction,
    /// A leased claim was asked for inside a transaction, whose rollback would erase all trace of the effect.
    #[error("a leased operation must commit its claim first; call it outside any transaction")]
    ClaimInTransaction,
}

/// The database could not do what was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// A lock was not granted in time, or the transaction lost a conflict. Trying again may work.
    #[error("the database is busy: {0}")]
    Contended(#[source] BoxError),
    /// A table is missing.
    #[error("semel's tables are missing; call migrate or apply the printed schema ({0})")]
    NotMigrated(#[source] BoxError),
    /// The tables were made by a later release. Nothing was changed.
    #[error("{table} has schema version {found}, and this release knows only up to {known}; upgrade semel")]
    NewerSchema {
        /// The table.
        table: &'static str,
        /// Its version.
        found: i64,
        /// The latest that this release can use.
        known: i64,
    },
    /// A row does not hold what this library writes.
    #[error("a stored row has an unreadable {0}; was it written by hand?")]
    Corrupt(&'static str),
    /// Any other failure. The source is the driver's own error.
    #[error("{0}")]
    Other(#[source] BoxError),
}
