//! Documents that were voided or erased. The output holds a copy of these marks, so they outlive the ledger.

use std::collections::HashMap;

use jiff::Timestamp;
use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::{Ledger, LedgerError, Table};
use crate::commit::{CommitError, Committer, read_all};

/// The documents that were voided or erased, as JSON.
pub const WITHDRAWN_FILE: &str = "semel-withdrawn.json";
const FORMAT_VERSION: u32 = 1;

/// Whether a document still counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Status {
    /// It counts.
    Issued,
    /// It is kept, and is neither added up nor sent.
    Void,
    /// Nothing is left of it but digests.
    Erased,
}

/// It names its document by a digest, since a key may be personal data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Mark {
    pub key_sha256: Digest,
    pub status: Status,
    /// Only of a void document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// Of each revision.
    pub sha256: Vec<Digest>,
    pub at: Timestamp,
    pub note: Option<String>,
}

/// By the digests of their keys.
#[derive(Default)]
pub(crate) struct Marks(pub HashMap<Digest, Mark>);

impl Marks {
    pub(crate) fn of(&self, key: &str) -> Option<&Mark> {
        if self.0.is_empty() { None } else { self.0.get(&Digest::of(key)) }
    }

    pub(crate) fn status(&self, key: &str) -> Status {
        self.of(key).map_or(Status::Issued, |mark| mark.status)
    }

    pub(crate) fn count(&self, status: Status) -> u64 {
        self.0.values().filter(|mark| mark.status == status).count() as u64
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct MarksFile {
    format_version: u32,
    pub documents: Vec<Mark>,
}

impl MarksFile {
    pub(crate) fn of(marks: Marks) -> Self {
        let mut documents: Vec<_> = marks.0.into_values().collect();
        documents.sort_by_key(|mark| (mark.at, *mark.key_sha256.as_bytes()));
        Self { format_version: FORMAT_VERSION, documents }
    }

    /// A file that cannot be read is an error: passing over it could bring an erased document back.
    pub(crate) fn read(committer: &dyn Committer) -> Result<Vec<Mark>, CommitError> {
        let Some(bytes) = read_all(committer, WITHDRAWN_FILE)? else { return Ok(Vec::new()) };
        let reason = match serde_json::from_slice::<Self>(&bytes) {
            Ok(file) if file.format_version <= FORMAT_VERSION => return Ok(file.documents),
            Ok(_) => format!("{WITHDRAWN_FILE} is from a later version; upgrade semel"),
            Err(error) => {
                format!("{WITHDRAWN_FILE} is damaged ({error}); restore it, or move it away if the ledger is current")
            }
        };
        Err(CommitError::Unusable { location: committer.location(), reason })
    }
}

impl Ledger {
    pub(crate) fn mark(&mut self, key: &str) -> Result<Option<Mark>, LedgerError> {
        self.get_one(Table::Mark, &Digest::of(key).to_string())
    }

    pub(crate) fn marks(&mut self) -> Result<Marks, LedgerError> {
        let marks = self.scan::<Mark>(Table::Mark, "").map(|row| row.map(|(_, mark)| (mark.key_sha256, mark)));
        marks.collect::<Result<_, _>>().map(Marks)
    }
}
