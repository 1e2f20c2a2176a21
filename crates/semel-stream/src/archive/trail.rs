//! What a delivery's operation says: its state, whom it has reached, and its earlier attempts. No I/O.
//!
//! An operation holds only its latest attempt. Each claim therefore carries the earlier ones along in a label, so they
//! commit with it and are erased with it.

use jiff::Timestamp;
use semel_once::{Record, Resolution, State};
use serde::{Deserialize, Serialize};

/// How the stored failure of a delivery begins if its carrier had no address.
pub const NO_ADDRESS: &str = "no address in the record";
/// How it begins if some recipients have the document. Their addresses follow, up to a semicolon.
const REACHED: &str = "it reached ";
/// The same, if those only got a copy.
const COPIED: &str = "only copies reached ";
/// Below the limit for an operation's labels.
const MAX_TRAIL_BYTES: usize = 60 << 10;
const MAX_MESSAGE_BYTES: usize = 1000;

/// How far a delivery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliveryState {
    /// It has not been tried.
    Unsent,
    /// A run has it in hand.
    Sending,
    /// It went out, or is taken to have on a person's word.
    Sent,
    /// It went out, and the carrier refused some of its recipients for good.
    Partial,
    /// It did not, or not yet to everyone, and the next run tries again.
    Failed,
    /// The carrier refused it for good.
    Refused,
    /// The carrier had no address.
    Skipped,
    /// It may or may not have gone out.
    Ambiguous,
    /// It may have gone out under a ledger that is lost.
    Unrecorded,
}

impl DeliveryState {
    /// The state of the delivery whose operation this is.
    pub fn of(record: &Record) -> Self {
        match record.state {
            State::Done => Self::Sent,
            State::Running => Self::Sending,
            State::Retryable => Self::Failed,
            State::Failed => Self::of_refusal(record.failure.as_deref().unwrap_or_default()),
            _ => Self::Ambiguous,
        }
    }

    /// The state in which this final failure leaves a delivery.
    pub fn of_refusal(failure: &str) -> Self {
        match failure {
            _ if failure.starts_with(NO_ADDRESS) => Self::Skipped,
            _ if failure.starts_with(REACHED) => Self::Partial,
            _ => Self::Refused,
        }
    }
}

/// One try at a delivery.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attempt {
    /// When it began.
    pub at: Timestamp,
    /// The addresses, if the carrier is mail.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    /// How it ended, or was settled.
    pub state: DeliveryState,
    /// The server's words, the end of what the command printed, or why it failed.
    pub message: Option<String>,
    /// What was noted by whoever settled it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// What an attempt stores with its claim.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Trail {
    /// The addresses of this attempt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub to: Vec<String>,
    /// Those of them that the server turned down before the claim.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<String>,
    /// Those that have the document from an earlier one, and must be left out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reached: Vec<String>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Attempt>,
    /// The operation's note when this attempt began, which is about an earlier one.
    #[serde(skip_serializing_if = "Option::is_none")]
    old_note: Option<String>,
}

impl Trail {
    /// The name of its label on the operation.
    pub const LABEL: &str = "trail";

    /// Of the attempt that `record` holds.
    pub fn of(record: &Record) -> Self {
        record.metadata.get(Self::LABEL).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The addresses that the attempt may reach, unless those are all of the message's.
    pub fn in_doubt(&self) -> Option<Vec<String>> {
        let taken = self.to.iter().filter(|address| !self.left_out.contains(address));
        (!self.reached.is_empty() || !self.left_out.is_empty()).then(|| taken.cloned().collect())
    }

    /// How to settle `record` on a person's word. An ambiguous attempt that left some out is not all there is to do,
    /// even if it was sent.
    pub fn resolution(record: &Record, was_sent: bool, note: &str) -> Resolution<Vec<u8>> {
        match was_sent {
            true if record.state == State::Ambiguous && !Self::of(record).left_out.is_empty() => {
                Resolution::not_done(format!("{}{note}", confirmation(record)))
            }
            true => Resolution::done(Vec::new(), note),
            false => Resolution::not_done(note),
        }
    }

    /// For the attempt after the one that `record` holds.
    pub fn after(record: &Record) -> Self {
        let Self { to, left_out, mut reached, mut earlier, old_note } = Self::of(record);
        if record.note.as_ref().is_some_and(|note| note.starts_with(&confirmation(record))) {
            reached.extend(to.iter().filter(|address| !left_out.contains(address)).cloned());
        }
        let failure = record.failure.as_deref().unwrap_or_default();
        if let Some((listed, _)) = [REACHED, COPIED].iter().find_map(|it| failure.strip_prefix(it)?.split_once(';')) {
            reached = listed.split(", ").map(String::from).collect();
        }
        let printed = record.result.as_ref().map(|bytes| String::from_utf8_lossy(bytes).trim().to_owned());
        earlier.push(Attempt {
            at: record.started_at,
            to,
            state: DeliveryState::of(record),
            message: printed.filter(|text| !text.is_empty()).or(record.failure.clone()),
            note: record.note.clone().filter(|note| Some(note) != old_note.as_ref()),
        });
        Self { reached, earlier, old_note: record.note.clone(), ..Self::default() }
    }

    /// Has `note`, with which the program reopens the operation, not pass for a person's.
    pub fn overlook(&mut self, note: &str) {
        self.old_note = Some(note.into());
    }

    /// The failure to store when only the addresses `reached` have the document. It is never sent to them again.
    pub fn failure_after(reached: &[String], are_all_copies: bool, cause: &str) -> String {
        match reached {
            [] => cause.into(),
            _ => format!("{}{}; {cause}", if are_all_copies { COPIED } else { REACHED }, reached.join(", ")),
        }
    }

    /// The label's value. If it would be too long, the oldest attempts after the first give way.
    pub fn into_label(mut self) -> String {
        for message in self.earlier.iter_mut().flat_map(|attempt| &mut attempt.message) {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        }
        loop {
            let label = crate::ledger::to_json(&self);
            if label.len() <= MAX_TRAIL_BYTES || self.earlier.len() < 2 {
                return label;
            }
            self.earlier.remove(1);
        }
    }
}

/// How the note begins which says that the attempt reached those whom it did not leave out.
fn confirmation(record: &Record) -> String {
    format!("attempt {} reached some: ", record.attempt)
}
