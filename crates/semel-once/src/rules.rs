//! What a record means for the next caller. Every store and both modes decide here.

use jiff::Timestamp;

use crate::operation::Terms;
use crate::{Record, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decision {
    /// The record has expired: a new request takes its key.
    AcquireAnew,
    /// The same request gets another attempt, with the same provider key.
    AcquireAgain,
    Replay,
    InProgress,
    Mismatch,
    Failed,
    Ambiguous,
}

/// Applies the passing of time to a stored record.
pub(crate) fn as_of(mut record: Record, now: Timestamp) -> Record {
    let lapsed = record.stored_state == State::Running && record.lease_until <= now;
    record.state = if lapsed { State::Ambiguous } else { record.stored_state };
    // Forgetting an open question would answer it with a blind retry.
    if matches!(record.state, State::Running | State::Ambiguous) {
        record.expires_at = None;
    }
    record.expired = record.expires_at.is_some_and(|end| end <= now);
    record
}

pub(crate) fn decide(terms: &Terms, record: &Record) -> Decision {
    match record.state {
        _ if record.expired => Decision::AcquireAnew,
        _ if record.fingerprint != terms.fingerprint => Decision::Mismatch,
        State::Running => Decision::InProgress,
        State::Done => Decision::Replay,
        State::Retryable => Decision::AcquireAgain,
        State::Failed => Decision::Failed,
        State::Ambiguous if terms.takeover => Decision::AcquireAgain,
        State::Ambiguous => Decision::Ambiguous,
    }
}
