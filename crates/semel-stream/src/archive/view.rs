//! What the archive tells of a document. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use semel_core::Digest;
use semel_once::{Record, State};
use serde::Serialize;
use serde_json::value::RawValue;

use super::Status;
use crate::OutputKey;
use crate::finish::{Companion, Finish};
use crate::record::Exports;

/// How the stored failure of a delivery begins if its carrier had no address.
pub const NO_ADDRESS: &str = "no address in the record";

/// A document as a list shows it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// Its business key.
    pub key: String,
    /// The number that the ledger gave it.
    pub number: Option<String>,
    /// Its own date, or else the day in UTC on which its current revision was committed.
    pub date: Date,
    /// Its current revision.
    pub revision: u32,
    /// Whether it is void.
    pub status: Status,
    /// How far the delivery of that revision has come.
    pub delivery: DeliveryState,
    /// Its name in the output.
    pub file: OutputKey,
    /// The fields that the query asked for, of those that its record has.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fields: BTreeMap<String, String>,
}

/// All that is known of a document.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Dossier {
    /// Its business key.
    pub key: String,
    /// Whether it is void or erased.
    pub status: Status,
    /// When it became so.
    pub withdrawn_at: Option<Timestamp>,
    /// What was noted then.
    pub note: Option<String>,
    /// The number that the ledger gave it. It has one and no revision if its file could not be committed.
    pub number: Option<String>,
    /// The record of its current revision, with its exports as further fields, if that was archived.
    pub record: Option<Arc<RawValue>>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    /// Of each revision whose delivery has been tried.
    pub deliveries: Vec<Delivery>,
}

/// One version of a document.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Revision {
    /// From 1.
    pub revision: u32,
    /// The name under which it was issued.
    pub file: OutputKey,
    /// Of its bytes.
    pub sha256: Digest,
    /// How many bytes it has.
    pub size_bytes: u64,
    /// The e-invoice that was issued beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xml: Option<Companion>,
    /// How it was finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
    /// When it was committed.
    pub issued_at: Timestamp,
    /// What it was made from, if that was archived.
    pub manifest: Option<crate::Manifest>,
    /// The files and fonts that it was made with, likewise.
    pub sources: Option<crate::Sources>,
    /// What its template exported, likewise.
    #[serde(skip_serializing_if = "Exports::is_empty")]
    pub exports: Exports,
    /// The fields, options and files in which it differs from the revision before, if both were archived.
    pub changed: Option<Vec<String>>,
}

/// The delivery of one revision.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// Which.
    pub revision: u32,
    /// How far it has come.
    pub state: DeliveryState,
    /// How often it was tried.
    pub attempts: u64,
    /// When its state last changed.
    pub updated_at: Timestamp,
    /// What the carrier was given for its provider.
    pub provider_key: Option<String>,
    /// The end of what the carrier printed, or why it failed.
    pub message: Option<String>,
    /// What was noted by whoever settled it.
    pub note: Option<String>,
    /// The key of its operation, in the [scope of deliveries](crate::ledger::Ledger::delivery_scope).
    pub operation: String,
}

/// How far a delivery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeliveryState {
    /// It has not been tried.
    Unsent,
    /// A run has it in hand.
    Sending,
    /// It went out, or is taken to have on a person's word.
    Sent,
    /// It did not, and the next run tries again.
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
    pub(super) fn of(record: &Record) -> Self {
        match record.state {
            State::Done => Self::Sent,
            State::Running => Self::Sending,
            State::Retryable => Self::Failed,
            State::Failed if record.failure.as_ref().is_some_and(|text| text.starts_with(NO_ADDRESS)) => Self::Skipped,
            State::Failed => Self::Refused,
            _ => Self::Ambiguous,
        }
    }
}

impl Delivery {
    pub(super) fn of(revision: u32, record: Record) -> Self {
        let (state, Record { id, attempt, updated_at, provider_key, result, failure, note, .. }) =
            (DeliveryState::of(&record), record);
        let printed = result.map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
        let message = printed.filter(|text| !text.is_empty()).or(failure);
        Self { revision, state, attempts: attempt, updated_at, provider_key, message, note, operation: id.key }
    }
}
