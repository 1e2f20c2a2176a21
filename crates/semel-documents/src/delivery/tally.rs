//! What became of a run's deliveries. No I/O.

use serde::Serialize;

use super::Verdict;

/// Every document that the run could deliver is in one of the first seven fields.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Deliveries {
    /// By this run.
    pub sent: u64,
    /// By an earlier run, or taken to be on the caller's word.
    pub sent_before: u64,
    /// Certainly not sent, so the next run tries again.
    pub failed: u64,
    /// The keys that the carrier has refused for good, now or earlier.
    pub refused: Vec<String>,
    /// The keys for which the carrier had no address. Each is tried again once its record has changed.
    pub no_address: Vec<String>,
    /// Every delivery of this output that may or may not have happened. None is repeated until someone settles it.
    pub ambiguous: Vec<Ambiguity>,
    /// Left for the next run, because this one was stopped.
    #[serde(rename = "skipped")]
    pub not_started: u64,
    /// Keys that were issued and never delivered, and cannot be until their records come again.
    pub not_in_input: Vec<String>,
    /// The same, for keys that this input has with a record other than the one issued.
    pub held_back: Vec<String>,
    /// Why the run stopped delivering, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gave_up: Option<String>,
}

/// A delivery that may or may not have happened. [`semel_once::resolve`] settles it, in the ledger's database.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ambiguity {
    /// The operation's scope.
    pub scope: String,
    /// The operation's key, which starts with the document's.
    pub operation: String,
    /// What the carrier was given for its provider.
    pub provider_key: String,
}

impl Deliveries {
    pub(crate) fn is_clean(&self) -> bool {
        self.failed == 0 && self.refused.is_empty() && self.ambiguous.is_empty() && self.held_back.is_empty()
    }

    /// Ambiguous deliveries are counted at the end, from the database.
    pub(super) fn count(&mut self, key: &str, verdict: &Verdict) {
        match verdict {
            Verdict::Sent => self.sent += 1,
            Verdict::SentBefore => self.sent_before += 1,
            Verdict::Failed(_) | Verdict::Blocked(_) | Verdict::Halted(_) => self.failed += 1,
            Verdict::Refused { .. } | Verdict::Partial { .. } => self.refused.push(key.into()),
            Verdict::Skipped(_) => self.no_address.push(key.into()),
            Verdict::NotStarted => self.not_started += 1,
            Verdict::Unknown { .. } => {}
        }
    }
}
