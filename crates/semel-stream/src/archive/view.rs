//! What the archive tells of a document. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::civil::Date;
use semel_core::Digest;
use semel_once::Record;
use serde::Serialize;
use serde_json::value::RawValue;

use super::{Attempt, Channel, DeliveryState, Status, Trail};
use crate::OutputKey;
use crate::finish::{Companion, Finish};
use crate::record::Exports;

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
    /// How far the delivery of that revision has come, by the query's channel.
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
    /// Each one that has been tried, by revision and channel.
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
    /// The renderer's edition that made it, if its receipt names one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edition: Option<u32>,
    /// When it was committed.
    pub issued_at: Timestamp,
    /// What it was made from, if that was archived.
    pub manifest: Option<crate::Manifest>,
    /// The record that it was issued from, if that has changed since in fields that are not printed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_record: Option<Arc<RawValue>>,
    /// The files and fonts that it was made with, if they were archived.
    pub sources: Option<crate::Sources>,
    /// What its template exported, likewise.
    #[serde(skip_serializing_if = "Exports::is_empty")]
    pub exports: Exports,
    /// The fields, options and files in which it differs from the revision before, if both were archived.
    pub changed: Option<Vec<String>>,
}

/// One copy of a revision, on its way by one channel.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Delivery {
    /// Which revision.
    pub revision: u32,
    /// Which channel.
    pub channel: Channel,
    /// How far it has come.
    pub state: DeliveryState,
    /// How often it was tried.
    pub attempts: u64,
    /// When its state last changed.
    pub updated_at: Timestamp,
    /// What the carrier was given for its provider.
    pub provider_key: Option<String>,
    /// The last attempt's message.
    pub message: Option<String>,
    /// What was noted by whoever settled it.
    pub note: Option<String>,
    /// The key of its operation, in the [scope of deliveries](crate::ledger::Ledger::delivery_scope).
    pub operation: String,
    /// Every attempt, oldest first.
    pub history: Vec<Attempt>,
}

impl Delivery {
    pub(super) fn of(revision: u32, channel: &Channel, record: Record) -> Self {
        let Trail { earlier: history, .. } = Trail::after(&record);
        let (state, message) = (DeliveryState::of(&record), history.last().and_then(|last| last.message.clone()));
        let Record { id, attempt: attempts, updated_at, provider_key, note, .. } = record;
        let (channel, operation) = (channel.clone(), id.key);
        Self { revision, channel, state, attempts, updated_at, provider_key, message, note, operation, history }
    }
}
