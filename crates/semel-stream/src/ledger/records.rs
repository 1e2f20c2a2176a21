//! What the ledger holds. Reading any of it from JSON refuses a missing or malformed field.

use std::collections::BTreeMap;
use std::num::NonZero;

use jiff::Timestamp;
use jiff::civil::Date;
use semel_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Channel;
use crate::commit::Receipt;
use crate::finish::{Finish, FinishedLine};
use crate::record::Number;
use crate::{Failure, OutputKey};

/// How far an unfinished run has come.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Checkpoint {
    schema_version: SchemaVersion,
    /// The run that it belongs to.
    pub run_id: RunId,
    /// Every record up to this one, counting from 1, has its receipt or its dead letter.
    pub committed_offset: u64,
    /// State that the caller keeps with the checkpoint. Being JSON values, it can always be stored again.
    pub keyed_state: Map<String, Value>,
    /// When it was made.
    pub updated_at: Timestamp,
}

impl Checkpoint {
    /// The version written. Any `1.x` is read, and fields that a later `1.x` adds are ignored.
    pub const SCHEMA_VERSION: &str = "1.0";

    /// The checkpoint of a run that has done nothing yet.
    pub fn start(run_id: RunId, at: Timestamp) -> Self {
        let schema_version = SchemaVersion(Self::SCHEMA_VERSION.into());
        Self { schema_version, run_id, committed_offset: 0, keyed_state: Map::new(), updated_at: at }
    }

    /// The same run's checkpoint, further on.
    pub fn advanced_to(&self, committed_offset: u64, keyed_state: Map<String, Value>, at: Timestamp) -> Self {
        Self { committed_offset, keyed_state, ..Self::start(self.run_id.clone(), at) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct SchemaVersion(String);

impl TryFrom<String> for SchemaVersion {
    type Error = String;

    fn try_from(version: String) -> Result<Self, String> {
        match version.strip_prefix("1.").map(str::parse::<u32>) {
            Some(Ok(_)) => Ok(Self(version)),
            _ => Err(format!("the checkpoint has schema version {version:?}, and this semel reads 1.x")),
        }
    }
}

/// The name of a run: 1 to 128 of `A-Z a-z 0-9 . _ -`, without `..`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct RunId(String);

/// A text that is not a [`RunId`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a run id: use 1 to 128 letters, digits, `.`, `_` or `-`, without `..`")]
pub struct RunIdError(String);

impl RunId {
    /// Checks `id`.
    pub fn new(id: impl Into<String>) -> Result<Self, RunIdError> {
        let id = id.into();
        let is_plain = id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_plain && (1..=128).contains(&id.len()) && !id.contains("..") { Ok(Self(id)) } else { Err(RunIdError(id)) }
    }

    /// The id of the run whose input, template and options have this digest.
    pub fn of(identity: Digest) -> Self {
        Self(identity.to_string()[..32].into())
    }

    /// An id that no other run has.
    pub fn random() -> Self {
        Self(format!("{:032x}", fastrand::u128(..)))
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for RunId {
    type Error = RunIdError;

    fn try_from(id: String) -> Result<Self, RunIdError> {
        Self::new(id)
    }
}

/// A record that did not become a document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The job's id; empty if the row could not be read.
    pub job_id: String,
    /// The business key; empty if it could not be read.
    pub key: String,
    /// How often it was tried.
    pub attempts: NonZero<u32>,
    /// What went wrong the last time.
    pub failure: Failure,
    /// When.
    pub failed_at: Timestamp,
    /// The run that met it.
    pub run_id: Option<RunId>,
    /// Its place among that run's records, counting from 1.
    pub source_offset: Option<NonZero<u64>>,
    /// Its line in the input, as an editor counts.
    pub line: Option<u64>,
}

impl DeadLetter {
    /// A dead letter after one attempt, outside any run.
    pub fn new(job_id: impl Into<String>, key: impl Into<String>, failure: Failure, failed_at: Timestamp) -> Self {
        Self {
            job_id: job_id.into(),
            key: key.into(),
            attempts: NonZero::<u32>::MIN,
            failure,
            failed_at,
            run_id: None,
            source_offset: None,
            line: None,
        }
    }

    /// What makes two dead letters the same one: `RUN:OFFSET` where both are known, or else the business key.
    pub fn dedup_key(&self) -> String {
        match (&self.run_id, self.source_offset) {
            (Some(run), Some(offset)) => format!("{}:{offset}", run.as_str()),
            _ => self.key.clone(),
        }
    }
}

/// The stored result of issuing one business key.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub receipt: Receipt,
    /// 1, and one more for each reissue.
    pub revision: u32,
    /// Names a row of the sources table. Without it the document is always rendered again and compared.
    pub sources: Option<Digest>,
    /// Kept so that a run which reuses the document reports what the first did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<crate::Finding>,
    /// Whether this revision has a `Recipe`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_archived: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<Date>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub number: Option<Number>,
    /// Whether its template exported anything. Only a `Recipe` has the values.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_exports: bool,
}

impl Entry {
    /// Of a document that is known by its receipt alone.
    pub(crate) fn bare(receipt: Receipt, revision: u32) -> Self {
        Self {
            receipt,
            revision,
            sources: None,
            findings: Vec::new(),
            is_archived: false,
            date: None,
            number: None,
            has_exports: false,
        }
    }
}

/// What a file name stands for. It is written before the file is, so a file without one was never ours.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// For the default channel.
    pub origin: Origin,
    #[serde(default, skip_serializing_if = "OtherChannels::is_blank")]
    pub others: OtherChannels,
    /// The last revision of which `origin` speaks. Later ones were made by this ledger.
    #[serde(default = "first_revision", skip_serializing_if = "is_first_revision")]
    pub revision: u32,
    pub issued: Option<Listing>,
    /// Who means to write the file, until it has a receipt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// Its document came as a single request, so no input is expected to hold its key.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_single: bool,
}

/// What the user says of a found file holds for one channel, so each asks for itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct OtherChannels {
    /// Set when the default channel has had its answer.
    was_found: bool,
    answers: BTreeMap<Channel, Origin>,
}

impl OtherChannels {
    fn is_blank(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub key_sha256: Digest,
    /// What the document is dated, which a later run could not tell from its own clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<Date>,
    /// Whether an XML is to follow the file.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_xml: bool,
}

impl Binding {
    /// For a name whose file this ledger has not issued yet.
    pub(crate) fn announced(origin: Origin) -> Self {
        let others = OtherChannels::default();
        Self { origin, others, revision: first_revision(), issued: None, claim: None, is_single: false }
    }

    pub(crate) fn origin_on(&self, channel: &Channel) -> Origin {
        match self.others.answers.get(channel) {
            _ if channel.name().is_none() => self.origin,
            Some(&answer) => answer,
            None if self.origin == Origin::Known && !self.others.was_found => Origin::Known,
            None => Origin::Found,
        }
    }

    pub(crate) fn answer(&mut self, channel: &Channel, origin: Origin) {
        match channel.name() {
            None => (self.origin, self.others.was_found) = (origin, true),
            Some(_) => _ = self.others.answers.insert(channel.clone(), origin),
        }
    }

    /// Its file, now at `revision`, may have gone out by any channel of which it is not known that it has.
    pub(crate) fn doubt(&mut self, revision: u32) {
        if self.origin_of(revision) != Origin::Delivered {
            self.origin = Origin::Found;
        }
        self.others.answers.retain(|_, answer| *answer == Origin::Delivered && revision <= self.revision);
        self.revision = self.revision.max(revision);
    }

    pub(crate) fn origin_of(&self, revision: u32) -> Origin {
        if revision > self.revision { Origin::Known } else { self.origin }
    }

    /// Whether the XML beside the file, if there is one, is the document's and not someone else's.
    pub(crate) fn has_xml(&self) -> bool {
        self.issued.as_ref().is_some_and(|it| it.xml.is_some()) || self.claim.as_ref().is_some_and(|it| it.has_xml)
    }

    pub(crate) fn key(&self) -> Option<&str> {
        self.issued.as_ref()?.key.as_deref()
    }
}

pub(crate) fn first_revision() -> u32 {
    1
}

fn is_first_revision(revision: &u32) -> bool {
    *revision == first_revision()
}

/// An issued document, as the proof lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Listing {
    /// `None` for one that is known only from the proof that an earlier ledger left.
    pub key: Option<String>,
    pub name: OutputKey,
    pub sha256: Digest,
    /// The digest of the XML beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xml: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finish: Option<Finish>,
}

impl Listing {
    pub(crate) fn of(key: Option<String>, receipt: &Receipt) -> Self {
        let Receipt { target, sha256, xml, finish, .. } = receipt;
        Self {
            key,
            name: target.key.clone(),
            sha256: *sha256,
            xml: xml.as_ref().map(|xml| xml.sha256),
            finish: *finish,
        }
    }

    /// What `SHA256SUMS` has of it.
    pub(crate) fn sums_lines(&self) -> String {
        let xml = self.xml.and_then(|sha256| Some(format!("{sha256}  {}\n", self.name.xml()?)));
        format!("{}  {}\n{}", self.sha256, self.name, xml.unwrap_or_default())
    }

    pub(crate) fn finished_line(&self) -> Option<String> {
        let line = FinishedLine { finish: self.finish?, file: self.name.clone(), sha256: self.sha256 };
        Some(super::to_json(&line) + "\n")
    }
}

/// Whether the ledger can speak for what happened to a file before now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Origin {
    /// The ledger knew the name before the file existed, or was told that the file has not been delivered.
    Known,
    /// The file was there first, or the ledger has missed deliveries. It may have been delivered.
    Found,
    /// It was found, and the user says that it was delivered.
    Delivered,
}
