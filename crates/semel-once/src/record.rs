use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use semel_core::Fingerprint;
use serde::Serialize;

use crate::Id;
use crate::codec::{self, Codec, CodecError};
use crate::store::Fence;

/// Where an operation stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// An owner holds it, and its lease has not ended.
    Running,
    /// It happened, and its result replays.
    Done,
    /// It did not happen, and the next call runs it again.
    Retryable,
    /// It failed for good, and the failure replays.
    Failed,
    /// Its owner vanished, or could not tell whether the effect happened.
    Ambiguous,
}

impl State {
    const ALL: [Self; 5] = [Self::Running, Self::Done, Self::Retryable, Self::Failed, Self::Ambiguous];

    /// The lowercase name, as stored.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Done => "done",
            Self::Retryable => "retryable",
            Self::Failed => "failed",
            Self::Ambiguous => "ambiguous",
        }
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The text names no [`State`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the states are running, done, retryable, failed and ambiguous")]
#[non_exhaustive]
pub struct ParseStateError;

impl FromStr for State {
    type Err = ParseStateError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::ALL.into_iter().find(|state| state.as_str() == text).ok_or(ParseStateError)
    }
}

/// What a store knows about one operation. All times come from the database's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Record {
    /// The scope and key.
    #[serde(flatten)]
    pub id: Id,
    /// The state when the record was read. A running operation whose lease had ended reads as ambiguous.
    pub state: State,
    /// Whether its retention had ended when it was read, so that its key is free.
    pub expired: bool,
    /// How many times it has been acquired. Each attempt fences out the earlier ones.
    pub attempt: u64,
    /// The fingerprint of the request.
    pub fingerprint: Fingerprint,
    /// The key that a leased operation hands to its provider.
    pub provider_key: Option<String>,
    /// The name of the result's codec.
    pub codec: String,
    /// The encoded result of a done operation. [`list`](crate::list) leaves it out.
    #[serde(skip)]
    pub result: Option<Vec<u8>>,
    /// What the latest attempt reported, if it failed.
    pub failure: Option<String>,
    /// The note of whoever last resolved it.
    pub note: Option<String>,
    /// The operation's labels.
    pub metadata: BTreeMap<String, String>,
    /// When the latest attempt began.
    pub started_at: Timestamp,
    /// When the state last changed.
    pub updated_at: Timestamp,
    /// When the latest attempt's lease ends or ended.
    pub lease_until: Timestamp,
    /// When its retention ends. A running or ambiguous operation never expires.
    pub expires_at: Option<Timestamp>,
    #[serde(skip)]
    pub(crate) owner: i64,
    /// Differs from `state` when a lease has run out.
    #[serde(skip)]
    pub(crate) stored_state: State,
}

impl Record {
    /// Decodes the result, if there is one.
    pub fn into_value<T, C: Codec<T>>(self, codec: &C) -> Result<Option<T>, CodecError> {
        codec::check_name::<T, C>(&self.codec)?;
        self.result.map(|bytes| codec.decode(bytes).map_err(CodecError::Decode)).transpose()
    }

    /// Matches the stored row only while nobody has changed it, not even by a heartbeat.
    pub(crate) fn fence(&self) -> Fence<'_> {
        Fence {
            id: &self.id,
            owner: self.owner,
            attempt: self.attempt,
            state: self.stored_state,
            lease_until: Some(self.lease_until),
        }
    }
}
