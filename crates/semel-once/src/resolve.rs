//! Settling what an owner left open.

use crate::claim::new_provider_key;
use crate::codec::{self, Codec};
use crate::lease::MAX_MESSAGE_BYTES;
use crate::operation::check_text;
use crate::store::{self, Fence, Settlement, Step};
use crate::{Error, EventKind, Id, Operation, Record, State, Store, StoreError};

/// What was found out about an attempt. The note, of up to 8 KiB, says by whom or how, and stays on the record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resolution<T> {
    /// The effect happened.
    Done {
        /// What later calls replay.
        value: T,
        /// How this is known.
        note: String,
    },
    /// The effect did not happen, so the next call may run it.
    NotDone {
        /// How this is known.
        note: String,
    },
}

impl<T> Resolution<T> {
    /// [`Resolution::Done`].
    pub fn done(value: T, note: impl Into<String>) -> Self {
        Self::Done { value, note: note.into() }
    }

    /// [`Resolution::NotDone`].
    pub fn not_done(note: impl Into<String>) -> Self {
        Self::NotDone { note: note.into() }
    }
}

/// If the operation is ambiguous, asks `find_out` what happened and stores the answer. Returns whether it was.
///
/// `find_out` typically looks [`Record::provider_key`] up at the provider. Its error leaves the operation ambiguous.
/// If the owner turns up meanwhile, or someone else settles it first, the answer is dropped with [`Error::Stale`].
pub async fn reconcile<T, E, C: Codec<T>>(
    mut store: impl Store,
    operation: &Operation<C>,
    find_out: impl AsyncFnOnce(&Record) -> Result<Resolution<T>, E>,
) -> Result<bool, Error<E>> {
    let id = operation.id();
    let record = store::read(&mut store, &id.scope, &id.key).await?;
    let Some(record) = record.filter(|record| record.state == State::Ambiguous) else { return Ok(false) };
    if record.fingerprint != operation.fingerprint() {
        return Err(Error::Mismatch(record.id));
    }
    codec::check_name::<T, C>(&record.codec)?;
    let resolution = find_out(&record).await.map_err(Error::Callback)?;
    let resolution = match resolution {
        Resolution::Done { value, note } => Resolution::done(codec::encode(&operation.codec, &value)?, note),
        Resolution::NotDone { note } => Resolution::not_done(note),
    };
    settle(&mut store, &record, &resolution).await.map_err(Error::widen)?;
    operation.terms.announce(EventKind::Reconciled, Some(record.attempt));
    Ok(true)
}

/// Settles an ambiguous or failed operation on an operator's word. A result is given as the bytes of its codec.
///
/// "Not done" keeps the provider key of an ambiguous attempt. On a final failure it means "retry on purpose" and makes
/// a new key, since the provider would only repeat its refusal for the old one.
pub async fn resolve(
    mut store: impl Store,
    scope: &str,
    key: &str,
    resolution: Resolution<Vec<u8>>,
) -> Result<(), Error> {
    let record = store::read(&mut store, scope, key).await?.ok_or_else(|| Error::NotFound(Id::new(scope, key)))?;
    if matches!(record.state, State::Running | State::Done) {
        return Err(Error::Unresolvable { id: record.id, state: record.state });
    }
    if let Resolution::Done { value, .. } = &resolution {
        codec::check_decodable(&record.codec, value)?;
    }
    settle(&mut store, &record, &resolution).await
}

/// Ends a running operation's lease now, which makes it ambiguous. Returns whether it was running.
///
/// For an owner that is known to be dead. One that is not can no longer store its result.
pub async fn revoke(mut store: impl Store, scope: &str, key: &str) -> Result<bool, StoreError> {
    let record = store::read(&mut store, scope, key).await?;
    let Some(record) = record.filter(|record| record.state == State::Running) else { return Ok(false) };
    let fence = Fence { lease_until: None, ..record.fence() };
    let revoked = Settlement { failure: Some("its lease was revoked"), ..Settlement::to(State::Ambiguous) };
    store::change(&mut store, Step::Settle(fence, revoked)).await
}

async fn settle(store: &mut impl Store, record: &Record, resolution: &Resolution<Vec<u8>>) -> Result<(), Error> {
    let (state, result, note) = match resolution {
        Resolution::Done { value, note } => (State::Done, Some(codec::encode(&codec::Bytes, value)?), note),
        Resolution::NotDone { note } => (State::Retryable, None, note),
    };
    check_text("note", note, MAX_MESSAGE_BYTES)?;
    let provider_key =
        (record.state == State::Failed && state == State::Retryable).then(new_provider_key).transpose()?;
    let settlement = Settlement {
        result: result.as_deref(),
        note: Some(note),
        provider_key: provider_key.as_deref(),
        ..Settlement::to(state)
    };
    if store::change(store, Step::Settle(record.fence(), settlement)).await? {
        Ok(())
    } else {
        Err(Error::Stale(record.id.clone()))
    }
}
