use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use crate::operation::Terms;
use crate::{Error, Id, Outcome};

/// How a call ended. See [`Operation::with_listener`](crate::Operation::with_listener).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The operation.
    pub id: &'a Id,
    /// What happened to it.
    pub kind: EventKind,
    /// The attempt whose result was stored, replayed or reconciled.
    pub attempt: Option<u64>,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// The callback ran and its result is committed.
    Executed,
    /// A stored result was returned.
    Replayed,
    /// Someone else is running the operation.
    InProgress,
    /// The key was first used for another request.
    Mismatch,
    /// The callback or the database failed, or a stored failure was returned.
    Failed,
    /// An earlier attempt's outcome is unknown, or this attempt lost its lease.
    Ambiguous,
    /// A reconcile callback settled an ambiguous attempt.
    Reconciled,
}

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Listeners(pub(crate) Vec<Listener>);

impl fmt::Debug for Listeners {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.len().fmt(f)
    }
}

impl Terms {
    pub(crate) fn announce_result<T, E>(&self, result: &Result<Outcome<T>, Error<E>>) {
        let kind = match result {
            Ok(outcome) if outcome.was_replayed() => EventKind::Replayed,
            Ok(_) => EventKind::Executed,
            Err(Error::InProgress(_)) => EventKind::InProgress,
            Err(Error::Mismatch(_)) => EventKind::Mismatch,
            Err(Error::Ambiguous(_) | Error::Stale(_) | Error::Unrecorded { .. }) => EventKind::Ambiguous,
            Err(_) => EventKind::Failed,
        };
        self.announce(kind, result.as_ref().ok().map(Outcome::attempt));
    }

    pub(crate) fn announce(&self, kind: EventKind, attempt: Option<u64>) {
        let Id { scope, key } = &self.id;
        tracing::debug!(scope, key, ?kind, attempt, "operation ended");
        let event = Event { id: &self.id, kind, attempt };
        for listener in &self.listeners.0 {
            if catch_unwind(AssertUnwindSafe(|| listener(&event))).is_err() {
                tracing::error!(scope, key, "a listener panicked");
            }
        }
    }
}
