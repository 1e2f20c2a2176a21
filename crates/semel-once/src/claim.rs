use crate::codec::{Codec, CodecError};
use crate::operation::Terms;
use crate::rules::{self, Decision};
use crate::store::{self, Entry, Step};
use crate::{Error, Id, InvalidOperation, Lease, Operation, Record, State, Store, StoreError};

/// The six answers to a [`claim`].
#[derive(Debug)]
pub enum Claim<'a, T, C> {
    /// The caller owns the operation, and must now do it and settle the lease.
    Acquired(Lease<'a, C>),
    /// It has happened already, with this result.
    Replay(Outcome<T>),
    /// Someone else is running it.
    InProgress,
    /// The key was first used for a request with another fingerprint.
    Mismatch,
    /// It failed for good, with this message.
    Failed(String),
    /// An earlier attempt may or may not have had its effect.
    Ambiguous,
}

impl<'a, T, C> Claim<'a, T, C> {
    pub(crate) fn into_start<E>(self, id: &Id) -> Result<Start<'a, T, C>, Error<E>> {
        match self {
            Self::Acquired(lease) => Ok(Start::Run(lease)),
            Self::Replay(outcome) => Ok(Start::Replay(outcome)),
            Self::InProgress => Err(Error::InProgress(id.clone())),
            Self::Mismatch => Err(Error::Mismatch(id.clone())),
            Self::Failed(message) => Err(Error::Failed { id: id.clone(), message }),
            Self::Ambiguous => Err(Error::Ambiguous(id.clone())),
        }
    }
}

/// The two claims that lead to a result.
pub(crate) enum Start<'a, T, C> {
    Run(Lease<'a, C>),
    Replay(Outcome<T>),
}

/// The result of an operation, fresh or replayed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome<T> {
    value: T,
    attempt: u64,
    replayed: bool,
}

impl<T> Outcome<T> {
    pub(crate) fn executed(value: T, attempt: u64) -> Self {
        Self { value, attempt, replayed: false }
    }

    /// What the callback returned, now or the first time.
    pub fn value(&self) -> &T {
        &self.value
    }

    /// Takes the value.
    pub fn into_value(self) -> T {
        self.value
    }

    /// Whether this call ran the callback.
    pub fn was_executed(&self) -> bool {
        !self.replayed
    }

    /// Whether the value is a stored one.
    pub fn was_replayed(&self) -> bool {
        self.replayed
    }

    /// The attempt that produced the value, counting from 1.
    pub fn attempt(&self) -> u64 {
        self.attempt
    }
}

/// Tries to become the owner of a leased operation. `execute_leased` does this and the rest for you.
///
/// The claim must be committed before the effect starts, so pass a store that is not inside a transaction.
pub async fn claim<'a, T, C: Codec<T>>(
    mut store: impl Store,
    operation: &'a Operation<C>,
) -> Result<Claim<'a, T, C>, Error> {
    acquire(&mut store, operation, Mode::Leased).await
}

#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    Atomic,
    Leased,
    /// The result is known beforehand, so the claim is also the completion.
    Finished(&'a [u8]),
}

pub(crate) async fn start<'a, T, C: Codec<T>, E>(
    store: &mut impl Store,
    operation: &'a Operation<C>,
    mode: Mode<'_>,
) -> Result<Start<'a, T, C>, Error<E>> {
    acquire(store, operation, mode).await.map_err(Error::widen)?.into_start(operation.id())
}

async fn acquire<'a, T, C: Codec<T>>(
    store: &mut impl Store,
    operation: &'a Operation<C>,
    mode: Mode<'_>,
) -> Result<Claim<'a, T, C>, Error> {
    if matches!(mode, Mode::Leased) && store.joins_transaction() {
        return Err(InvalidOperation::ClaimInTransaction.into());
    }
    match try_acquire(store, operation, mode).await {
        Err(Error::Store(StoreError::Contended(_))) => Ok(Claim::InProgress),
        claim => claim,
    }
}

async fn try_acquire<'a, T, C: Codec<T>>(
    store: &mut impl Store,
    operation: &'a Operation<C>,
    mode: Mode<'_>,
) -> Result<Claim<'a, T, C>, Error> {
    let terms = &operation.terms;
    let mut lease = Lease {
        operation,
        owner: i64::from_ne_bytes(random()?),
        attempt: 1,
        provider_key: matches!(mode, Mode::Leased).then(new_provider_key).transpose()?,
    };
    if store::change(store, Step::Insert(entry(terms, &lease, C::NAME, mode))).await? {
        return Ok(Claim::Acquired(lease));
    }
    // A rival's claim is invisible until it commits.
    let Some(record) = store::read(store, &terms.id.scope, &terms.id.key).await? else { return Ok(Claim::InProgress) };
    let mut note = None;
    match rules::decide(terms, &record) {
        Decision::AcquireAnew => {}
        Decision::AcquireAgain => {
            lease.provider_key = record.provider_key.clone().or(lease.provider_key);
            note = record.note.as_deref();
        }
        Decision::Replay => return Ok(Claim::Replay(replay(record, &operation.codec)?)),
        Decision::InProgress => return Ok(Claim::InProgress),
        Decision::Mismatch => return Ok(Claim::Mismatch),
        Decision::Failed => return Ok(Claim::Failed(record.failure.unwrap_or_default())),
        Decision::Ambiguous => return Ok(Claim::Ambiguous),
    }
    lease.attempt = record.attempt + 1;
    let step = Step::Replace(record.fence(), Entry { note, ..entry(terms, &lease, C::NAME, mode) });
    Ok(if store::change(store, step).await? { Claim::Acquired(lease) } else { Claim::InProgress })
}

fn entry<'a, C>(terms: &'a Terms, lease: &'a Lease<'_, C>, codec: &'static str, mode: Mode<'a>) -> Entry<'a> {
    let (state, result) = match mode {
        Mode::Atomic | Mode::Leased => (State::Running, None),
        Mode::Finished(result) => (State::Done, Some(result)),
    };
    let provider_key = lease.provider_key.as_deref();
    Entry { terms, state, attempt: lease.attempt, owner: lease.owner, provider_key, codec, result, note: None }
}

fn replay<T>(record: Record, codec: &impl Codec<T>) -> Result<Outcome<T>, CodecError> {
    let attempt = record.attempt;
    let value = record.into_value(codec)?.ok_or_else(|| CodecError::Decode("the record holds no result".into()))?;
    Ok(Outcome { value, attempt, replayed: true })
}

/// A version 4 UUID, the one form that every provider accepts.
pub(crate) fn new_provider_key() -> Result<String, StoreError> {
    let mut bytes: [u8; 16] = random()?;
    bytes[6] = bytes[6] & 0x0f | 0x40;
    bytes[8] = bytes[8] & 0x3f | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| StoreError::Other(error.into()))?;
    Ok(bytes)
}
