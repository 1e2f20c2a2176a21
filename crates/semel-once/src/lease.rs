use std::fmt::Display;
use std::time::Duration;

use crate::codec::{self, Codec, Json};
use crate::store::{self, Fence, Settlement, Step};
use crate::{Error, Operation, State, Store};

/// The most that is kept of a failure's message, and the most that a note may have.
pub(crate) const MAX_MESSAGE_BYTES: usize = 8 * 1024;

/// One attempt's ownership of an operation.
///
/// Its calls give [`Error::Stale`] once the attempt is settled, resolved or taken over. An owner that is merely late
/// is still believed, since it knows what happened.
#[derive(Debug)]
pub struct Lease<'a, C = Json> {
    pub(crate) operation: &'a Operation<C>,
    pub(crate) owner: i64,
    pub(crate) attempt: u64,
    pub(crate) provider_key: Option<String>,
}

/// How a leased callback failed. `?` gives [`Failure::Unknown`], the one answer that is always safe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure<E> {
    /// The effect did not happen. The next call tries again, with the same provider key.
    Retryable(E),
    /// The effect was refused, as a card is declined. The message replays until someone resolves the operation.
    Final(E),
    /// The effect may have happened, as after a timeout. The operation is ambiguous.
    Unknown(E),
}

impl<E> From<E> for Failure<E> {
    fn from(error: E) -> Self {
        Self::Unknown(error)
    }
}

impl<E> Failure<E> {
    /// The error inside.
    pub fn into_inner(self) -> E {
        let (Self::Retryable(error) | Self::Final(error) | Self::Unknown(error)) = self;
        error
    }
}

/// What an owner reports, ready to be stored.
pub(crate) enum Report {
    Done(Vec<u8>),
    Failed(State, String),
}

impl Report {
    pub(crate) fn of_failure(failure: &Failure<impl Display>) -> Self {
        let (state, error) = match failure {
            Failure::Retryable(error) => (State::Retryable, error),
            Failure::Final(error) => (State::Failed, error),
            Failure::Unknown(error) => (State::Ambiguous, error),
        };
        let mut message = error.to_string().replace('\0', "\u{fffd}");
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Self::Failed(state, message)
    }

    pub(crate) fn settlement(&self) -> Settlement<'_> {
        match self {
            Self::Done(result) => Settlement { result: Some(result), ..Settlement::to(State::Done) },
            Self::Failed(state, message) => Settlement { failure: Some(message), ..Settlement::to(*state) },
        }
    }
}

impl<C> Lease<'_, C> {
    /// The idempotency key to hand to the provider: a UUID that stays the same across retries, restarts and takeovers.
    /// It changes only when a final failure is retried on purpose, or the record has expired or been forgotten.
    pub fn provider_key(&self) -> &str {
        self.provider_key.as_deref().unwrap_or_default()
    }

    /// The number of this attempt, counting from 1. A later attempt has a higher one, so it serves as a fencing token
    /// until the record is pruned or forgotten.
    pub fn attempt(&self) -> u64 {
        self.attempt
    }

    /// How long the lease lasts after the claim and after each heartbeat.
    pub fn duration(&self) -> Duration {
        Duration::from_millis(self.operation.terms.lease_ms.unsigned_abs())
    }

    /// Starts the lease afresh.
    pub async fn heartbeat(&self, mut store: impl Store) -> Result<(), Error> {
        self.renew(&mut store).await
    }

    /// Stores the result. Given a transaction, it commits together with your own writes.
    pub async fn complete<T>(&self, mut store: impl Store, value: &T) -> Result<(), Error>
    where
        C: Codec<T>,
    {
        let report = Report::Done(codec::encode(&self.operation.codec, value)?);
        self.settle(&mut store, &report).await
    }

    /// Stores a failure, with the first 8 KiB of its message.
    pub async fn fail(&self, mut store: impl Store, failure: Failure<impl Display>) -> Result<(), Error> {
        let report = Report::of_failure(&failure);
        self.settle(&mut store, &report).await
    }

    pub(crate) async fn renew(&self, store: &mut impl Store) -> Result<(), Error> {
        self.apply(store, Step::Renew { fence: self.fence(), lease_ms: self.operation.terms.lease_ms }).await
    }

    pub(crate) async fn settle(&self, store: &mut impl Store, report: &Report) -> Result<(), Error> {
        self.apply(store, Step::Settle(self.fence(), report.settlement())).await
    }

    pub(crate) async fn apply(&self, store: &mut impl Store, step: Step<'_>) -> Result<(), Error> {
        if store::change(store, step).await? { Ok(()) } else { Err(Error::Stale(self.operation.id().clone())) }
    }

    pub(crate) fn fence(&self) -> Fence<'_> {
        let id = self.operation.id();
        Fence { id, owner: self.owner, attempt: self.attempt, state: State::Running, lease_until: None }
    }

    /// Turns what a leased callback returned into what to store and what to return.
    #[cfg(any(feature = "tokio", feature = "rusqlite"))]
    pub(crate) fn conclude<T, E: Display>(
        &self,
        returned: Result<T, Failure<E>>,
    ) -> (Report, Result<crate::Outcome<T>, Error<E>>)
    where
        C: Codec<T>,
    {
        match returned {
            Ok(value) => match codec::encode(&self.operation.codec, &value) {
                Ok(bytes) => (Report::Done(bytes), Ok(crate::Outcome::executed(value, self.attempt))),
                // The effect has happened but cannot be replayed, which only a person can put right.
                Err(error) => (Report::of_failure(&Failure::Unknown(&error)), Err(error.into())),
            },
            Err(failure) => (Report::of_failure(&failure), Err(Error::Callback(failure.into_inner()))),
        }
    }

    /// Like [`Self::settle`], but safe to repeat after a failure that may have hidden a success.
    #[cfg(any(feature = "tokio", feature = "rusqlite"))]
    pub(crate) async fn ensure_settled(&self, store: &mut impl Store, report: &Report) -> Result<(), Error> {
        let settled = self.settle(store, report).await;
        if let Err(Error::Stale(id)) = &settled
            && let Some(record) = store::read(store, &id.scope, &id.key).await?
            && record.owner == self.owner
            && record.stored_state == report.settlement().state
            && record.result.as_deref() == report.settlement().result
        {
            return Ok(());
        }
        settled
    }
}
