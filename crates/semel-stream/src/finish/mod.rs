//! Documents that are finished after rendering: made into e-invoices, filtered, signed or encrypted.
//!
//! A [`Renderer`](crate::Renderer) does the finishing, as `semel_documents::Finisher` does, and says so with
//! [`Document::finished_as`](crate::Document::finished_as). Such bytes may differ every time, so a file is tied to the
//! render behind it by a *seal*. The seal is announced in the output before the file is committed, and is kept in the
//! receipt and the proof. Whoever meets the file later renders its record again, and compares seals.

mod list;
mod password;
mod seal;

use semel_core::Digest;
use serde::{Deserialize, Serialize};

pub use list::FINISHED_FILE;
pub(crate) use list::{FINISHED_HEADING, FinishedLine};
pub use password::Password;
pub(crate) use password::{null_as_empty, with_password};
pub use seal::{Finish, Unlock};

use crate::{Failure, OutputKey};

/// The e-invoice formats that a manifest may ask for. The first is embedded in the PDF, and the others stand beside it.
pub const E_INVOICE_FORMATS: &[&str] = &["factur-x", "xrechnung", "peppol"];
/// The signature policy for PAdES B-B.
pub const SIGNED: &str = "pades-b-b";
/// The signature policy for PAdES B-T, which adds a time stamp.
pub const TIME_STAMPED: &str = "pades-b-t";

/// How much of its finishing a render needs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Extent {
    /// All of it.
    #[default]
    Whole,
    /// All but the signature, which may cost money. It is for a dry run.
    Unsigned,
    /// Only the [XML](crate::Document::xml). The render is to be compared with a file that exists.
    Render,
}

/// A file that is issued with a document's PDF.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Companion {
    /// Its path in the output.
    pub key: OutputKey,
    /// The digest of its bytes.
    pub sha256: Digest,
    /// How many bytes it has.
    pub size_bytes: u64,
}

/// What a run asks of one render besides the manifest's own fields. It travels to the worker, and is never stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Terms {
    pub extent: Extent,
    /// What the ledger has on the file.
    pub issued: Option<IssuedAs>,
    pub may_replace: bool,
    /// Exports that must be amounts.
    pub summed: Vec<String>,
    /// An export that must be there.
    pub by: Option<String>,
    /// The number that the run gives the document.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub number: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edition: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IssuedAs {
    pub sha256: Digest,
    pub seal: Option<Digest>,
    pub xml: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<u32>,
}

impl Terms {
    pub(crate) fn is_plain(&self) -> bool {
        *self == Self::default()
    }
}

pub(crate) fn unfinished() -> Failure {
    Failure::invalid("it asks for an e-invoice, a filter, a signature or a password, and this renderer gives none")
}
