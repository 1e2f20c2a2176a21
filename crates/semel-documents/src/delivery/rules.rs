//! Whether a document is due, how it fared, and when to give up. No I/O.

use semel_once::Record;
use semel_stream::archive::{Delivery, DeliveryState, Dossier, NO_ADDRESS, Trail};
use semel_stream::ledger::Channel;

use super::carrier::{Unfit, no_address};
use super::{Carrier, Envelope, Load};

/// A carrier that has failed this often and never worked, or refuses so many in a row, is broken and not unlucky.
const FAILURES_BEFORE_GIVING_UP: u64 = 50;
/// Each of these costs a person an inquiry, or the run a long wait for its database.
const DOUBTS_IN_A_ROW_BEFORE_GIVING_UP: u32 = 5;

/// How one document fared. `is_new` is false for what an earlier run found.
#[derive(Clone)]
pub(crate) enum Verdict {
    Sent,
    SentBefore,
    /// Some recipients have it, and the others were refused.
    Partial {
        is_new: bool,
        cause: String,
    },
    Failed(String),
    /// Nothing was sent, because the output or the ledger's database did not answer.
    Blocked(String),
    /// Nothing was sent, and nothing else can be.
    Halted(String),
    Refused {
        is_new: bool,
        cause: String,
    },
    Skipped(String),
    Unknown {
        is_new: bool,
        cause: String,
    },
    NotStarted,
}

impl Verdict {
    /// For the text of a final failure.
    pub(super) fn of_refusal(cause: String, is_new: bool) -> Self {
        match DeliveryState::of_refusal(&cause) {
            DeliveryState::Skipped => Self::Skipped(cause),
            DeliveryState::Partial => Self::Partial { is_new, cause },
            _ => Self::Refused { is_new, cause },
        }
    }
}

pub(crate) enum Plan {
    Leave(Verdict),
    /// Store this text, which says that there is no address.
    Skip(String, Trail),
    Carry(Load, Trail),
}

/// The verdict that an operation gives whatever the carrier, or `None` if it may be due.
pub(crate) fn standing(record: &Record, retries_refusals: bool) -> Option<Verdict> {
    let cause = record.failure.clone();
    match DeliveryState::of(record) {
        DeliveryState::Sent => Some(Verdict::SentBefore),
        DeliveryState::Failed | DeliveryState::Skipped => None,
        DeliveryState::Refused | DeliveryState::Partial => {
            (!retries_refusals).then(|| Verdict::of_refusal(cause.unwrap_or_default(), false))
        }
        _ => {
            // A lease that was revoked or has run out means nothing to whoever sends.
            let cause = cause
                .as_deref()
                .filter(|cause| !cause.starts_with("its lease"))
                .unwrap_or("its run ended without an answer");
            let provider_key = record.provider_key.as_deref().unwrap_or_default();
            Some(Verdict::Unknown { is_new: false, cause: doubt(cause, Trail::of(record).in_doubt(), provider_key) })
        }
    }
}

/// All that a person needs to find out what happened.
pub(super) fn doubt(cause: &str, only_about: Option<Vec<String>>, provider_key: &str) -> String {
    let about = only_about.map(|to| format!("; only the copy for {} is in doubt", to.join(", "))).unwrap_or_default();
    format!("{cause}{about}; its provider key is {provider_key}")
}

/// What to do with a document whose operation is `earlier`.
pub(crate) fn plan(envelope: &Envelope, earlier: Option<&Record>, carrier: &Carrier, retries_refusals: bool) -> Plan {
    if let Some(verdict) = earlier.and_then(|record| standing(record, retries_refusals)) {
        return Plan::Leave(verdict);
    }
    let skipped = earlier.filter(|record| DeliveryState::of(record) == DeliveryState::Skipped);
    let was_skipped_as = |text: &String| skipped.is_some_and(|record| record.failure.as_ref() == Some(text));
    let mut trail = earlier.map(Trail::after).unwrap_or_default();
    match carrier.load(envelope, &trail.reached) {
        Err(Unfit::Faulty(cause)) => Plan::Leave(Verdict::Failed(cause)),
        Err(Unfit::NoAddress(cause)) => match format!("{NO_ADDRESS}: {cause}") {
            text if was_skipped_as(&text) => Plan::Leave(Verdict::Skipped(text)),
            text => Plan::Skip(text, trail),
        },
        Ok(load) => {
            trail.to = load.addresses();
            match no_address(&envelope.record) {
                text if was_skipped_as(&text) && trail.to.is_empty() && !retries_refusals => {
                    Plan::Leave(Verdict::Skipped(text))
                }
                _ => Plan::Carry(load, trail),
            }
        }
    }
}

/// The operations that are settled when a person says whether a document went out by `channel`.
pub(crate) fn to_settle(
    Dossier { deliveries, revisions, .. }: Dossier,
    channel: &Channel,
    was_sent: bool,
) -> Vec<String> {
    // An answer is about what is in doubt, if anything is.
    let is_in_doubt = deliveries.iter().any(|it| it.channel == *channel && it.state == DeliveryState::Ambiguous);
    let is_meant = |delivery: &Delivery| match delivery.state {
        state if delivery.channel != *channel || (is_in_doubt && state != DeliveryState::Ambiguous) => false,
        // One that a person has settled in part must not be closed by the same words again.
        DeliveryState::Failed if !was_sent || delivery.history.last().is_some_and(|last| last.note.is_some()) => false,
        DeliveryState::Failed | DeliveryState::Refused | DeliveryState::Partial | DeliveryState::Skipped => {
            revisions.last().is_some_and(|last| last.revision == delivery.revision)
        }
        state => state == DeliveryState::Ambiguous,
    };
    deliveries.into_iter().filter(is_meant).map(|delivery| delivery.operation).collect()
}

#[derive(Default)]
pub(super) struct Patience {
    has_ever_worked: bool,
    failures: u64,
    refusals_in_a_row: u64,
    doubts_in_a_row: u32,
}

impl Patience {
    /// Returns why the run should give up, if it should.
    pub(super) fn note(&mut self, verdict: &Verdict) -> Option<String> {
        match verdict {
            Verdict::Sent | Verdict::Partial { is_new: true, .. } => {
                *self = Self { has_ever_worked: true, ..Self::default() };
                None
            }
            Verdict::SentBefore => {
                self.has_ever_worked = true;
                None
            }
            Verdict::Unknown { is_new: true, cause } | Verdict::Blocked(cause) => {
                self.doubts_in_a_row += 1;
                let count = self.doubts_in_a_row;
                (count >= DOUBTS_IN_A_ROW_BEFORE_GIVING_UP).then(|| {
                    format!("{count} deliveries ended without an answer, with none sent between them ({cause})")
                })
            }
            Verdict::Failed(cause) => {
                self.failures += 1;
                (self.failures >= FAILURES_BEFORE_GIVING_UP && !self.has_ever_worked)
                    .then(|| format!("the delivery failed {} times and never worked ({cause})", self.failures))
            }
            Verdict::Refused { is_new: true, cause } => {
                self.refusals_in_a_row += 1;
                let count = self.refusals_in_a_row;
                (count >= FAILURES_BEFORE_GIVING_UP)
                    .then(|| format!("{count} deliveries in a row were refused ({cause})"))
            }
            _ => None,
        }
    }
}
