//! What became of the documents that were chosen for a channel. No I/O.

use std::collections::BTreeMap;

use semel_stream::OutputKey;
use semel_stream::archive::DeliveryState;
use serde::Serialize;
use serde_json::json;

use crate::delivery::{Envelope, Verdict};

/// Each chosen document is in one of the six counts.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Outcomes {
    /// By this call. For a dry run, those that would be.
    pub sent: u64,
    /// By an earlier one, or taken to be on the caller's word.
    pub sent_before: u64,
    /// Certainly not sent, or not yet to everyone, so the next call tries again. After a stop, also those not begun.
    pub failed: u64,
    /// Refused for good, now or earlier.
    pub refused: u64,
    /// Without an address, or held back by an open reject.
    pub skipped: u64,
    /// May or may not have gone out. None is repeated until someone settles it.
    pub ambiguous: u64,
    /// The documents of the last four counts, and those that were sent to only some of their recipients.
    pub problems: Vec<Problem>,
    /// What was asked for, or is owed, and could not be chosen.
    pub doubts: Vec<String>,
    /// Why it stopped before its end, if it did.
    pub stopped: Option<String>,
    /// The CSV file that lists what needs a person, if there is one.
    pub list: Option<String>,
}

/// A document that needs a person, or another try.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// Its business key.
    pub key: String,
    /// Its name in the output.
    pub file: OutputKey,
    /// Failed, refused, skipped, ambiguous or partial, or unsent if it was not begun.
    pub outcome: DeliveryState,
    /// The addresses, if it is a mail that was tried.
    pub to: Vec<String>,
    /// What happened, in the server's words if it had any.
    pub cause: String,
}

impl Outcomes {
    /// How many documents were chosen.
    pub fn chosen(&self) -> u64 {
        self.sent + self.sent_before + self.failed + self.refused + self.skipped + self.ambiguous
    }

    /// The six counts, by their names.
    pub fn counts(&self) -> BTreeMap<&'static str, u64> {
        let Self { sent, sent_before, failed, refused, skipped, ambiguous, .. } = *self;
        let names = ["sent", "sent_before", "failed", "refused", "skipped", "ambiguous"];
        names.into_iter().zip([sent, sent_before, failed, refused, skipped, ambiguous]).collect()
    }

    /// Whether it finished with nothing that needs a person or another try.
    pub fn is_clean(&self) -> bool {
        self.problems.is_empty() && self.doubts.is_empty() && self.stopped.is_none()
    }

    pub(crate) fn count(&mut self, envelope: &Envelope, to: Vec<String>, verdict: Verdict) {
        let (count, outcome, cause) = match verdict {
            Verdict::Sent => return self.sent += 1,
            Verdict::SentBefore => return self.sent_before += 1,
            Verdict::Partial { is_new: true, cause } => (&mut self.sent, DeliveryState::Partial, cause),
            Verdict::Partial { cause, .. } => (&mut self.sent_before, DeliveryState::Partial, cause),
            Verdict::Failed(cause) | Verdict::Blocked(cause) | Verdict::Halted(cause) => {
                (&mut self.failed, DeliveryState::Failed, cause)
            }
            Verdict::NotStarted => {
                self.stopped.get_or_insert_with(|| "it was asked to stop".into());
                (&mut self.failed, DeliveryState::Unsent, "the run stopped before its turn".into())
            }
            Verdict::Refused { cause, .. } => (&mut self.refused, DeliveryState::Refused, cause),
            Verdict::Skipped(cause) => (&mut self.skipped, DeliveryState::Skipped, cause),
            Verdict::Unknown { cause, .. } => (&mut self.ambiguous, DeliveryState::Ambiguous, cause),
        };
        *count += 1;
        let (key, file) = (envelope.key.clone(), envelope.receipt.target.key.clone());
        self.problems.push(Problem { key, file, outcome, to, cause });
    }

    /// One that was not begun needs nobody.
    pub(crate) fn rows(&self) -> Vec<[String; 5]> {
        let row = |Problem { key, file, outcome, to, cause }: &Problem| {
            [
                key.clone(),
                file.to_string(),
                json!(outcome).as_str().unwrap_or_default().into(),
                to.join(", "),
                cause.clone(),
            ]
        };
        self.problems.iter().filter(|problem| problem.outcome != DeliveryState::Unsent).map(row).collect()
    }
}
