//! The description of one document, and the rules that it must meet before anything is rendered.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::civil::Date;
use semel_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::finish::{E_INVOICE_FORMATS, Extent, Password, SIGNED, TIME_STAMPED, Terms, null_as_empty};
use crate::{Failure, KeyError, OutputKey};

/// The most JSON that one manifest's variables may hold: 16 MiB.
pub const MAX_VARIABLES_BYTES: usize = 16 << 20;
const MAX_NAME_BYTES: usize = 1024;
const MAX_METADATA_BYTES: usize = 64 << 10;

/// The PDF/A and PDF/UA profiles that a manifest may ask for.
pub const CONFORMANCE_PROFILES: &[&str] =
    &["a-1b", "a-1a", "a-2b", "a-2u", "a-2a", "a-3b", "a-3u", "a-3a", "a-4", "a-4f", "a-4e", "ua-1"];

/// Everything that decides one document's bytes and name. As JSON it has these fields and no others.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Manifest {
    /// Names this request in results and receipts. It need not be unique, and does not identify the document.
    pub job_id: String,
    /// The template's path inside the templates folder, with `/` between its parts.
    pub template: String,
    /// The record, any JSON, which the template reads as `data.json`.
    pub variables: Arc<RawValue>,
    /// The document's path inside the output; see [`OutputKey`].
    pub output_key: String,
    /// A BCP 47 tag such as `de-CH`: the language and region of text for which the template sets none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub locale: Option<String>,
    /// Profiles from [`CONFORMANCE_PROFILES`] with commas between them, such as `a-2a,ua-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub conformance: Option<String>,
    /// The signature policy: `none`, [`SIGNED`] or [`TIME_STAMPED`]. It never gets less than it asks for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<String>,
    /// The day that the template sees as today, and the PDF's creation date. Rendering reads no clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<Date>,
    /// The caller's own labels. They do not reach the document.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// The SHA-256 that the PDF must have, in hex. Other bytes are not committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_hash: Option<String>,
    /// The document's business key; see [`Manifest::key`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub idempotency_key: Option<String>,
    /// The [digest](crate::Sources::digest) of the template, fonts and engine that a queue worker must have.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub template_digest: Option<String>,
    /// One of [`E_INVOICE_FORMATS`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub e_invoice: Option<String>,
    /// What opens the document, which is then encrypted. In JSON, `null` is an empty password, and so is refused.
    #[serde(default, deserialize_with = "null_as_empty", skip_serializing_if = "Option::is_none")]
    pub password: Option<Password>,
    /// The digest of the filter that the PDF goes through. A worker runs only a filter of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<Digest>,
    /// How the record also reaches the template as its inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<Inputs>,
    #[serde(default, skip_serializing_if = "Terms::is_plain")]
    pub(crate) terms: Terms,
}

/// The ways to give a record to a template that reads inputs, which are texts by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Inputs {
    /// One for each field. A list or an object is its JSON.
    Fields,
    /// One, `data`, with the whole record as JSON.
    Json,
}

/// The first rule that a manifest breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ManifestError {
    /// The named field is blank, over 1,024 bytes, or holds a NUL.
    #[error("`{0}` must be text of 1 to {MAX_NAME_BYTES} bytes with no NUL, and not only spaces")]
    Name(&'static str),
    /// The template's path leaves the templates folder.
    #[error("the template {0:?} must be a relative path inside the templates folder")]
    Template(String),
    /// The variables are over [`MAX_VARIABLES_BYTES`].
    #[error("the record has {0} bytes and the limit is 16 MiB; keep large assets in files beside the template")]
    VariablesTooLarge(usize),
    /// The metadata is over 64 KiB.
    #[error("`metadata` has {0} bytes and the limit is 64 KiB")]
    MetadataTooLarge(usize),
    /// The output key is not a safe relative path.
    #[error(transparent)]
    OutputKey(#[from] KeyError),
    /// The locale is not a BCP 47 tag.
    #[error("the locale {0:?} is not a BCP 47 tag; write it like `en` or `de-CH`")]
    Locale(String),
    /// A conformance profile is not in [`CONFORMANCE_PROFILES`].
    #[error("the PDF standard {:?} is not one of {}", .0, CONFORMANCE_PROFILES.join(", "))]
    Conformance(String),
    /// The signature policy is unknown.
    #[error("the signature policy {0:?} is not one of none, {SIGNED}, {TIME_STAMPED}")]
    Signature(String),
    /// The named field is not a SHA-256.
    #[error("`{0}` must be a SHA-256 written as 64 lower-case hex digits")]
    Digest(&'static str),
    /// The e-invoice format is not in [`E_INVOICE_FORMATS`].
    #[error("the e-invoice format {:?} is not one of {}", .0, E_INVOICE_FORMATS.join(", "))]
    EInvoice(String),
    /// The password is empty.
    #[error("its password is empty")]
    EmptyPassword,
    /// Two options exclude each other, as the text says.
    #[error("{0}")]
    Contradiction(&'static str),
}

impl Manifest {
    /// A manifest with the four fields that are required.
    pub fn new(
        job_id: impl Into<String>,
        template: impl Into<String>,
        variables: impl Into<Arc<RawValue>>,
        output_key: impl Into<String>,
    ) -> Self {
        Self {
            job_id: job_id.into(),
            template: template.into(),
            variables: variables.into(),
            output_key: output_key.into(),
            locale: None,
            conformance: None,
            signature: None,
            date: None,
            metadata: BTreeMap::new(),
            content_hash: None,
            idempotency_key: None,
            template_digest: None,
            e_invoice: None,
            password: None,
            filter: None,
            inputs: None,
            terms: Terms::default(),
        }
    }

    /// What the ledger knows the document by: the idempotency key, or else the output key.
    ///
    /// The job id is never part of it, so the same document asked for by another job is still issued once.
    pub fn key(&self) -> &str {
        self.idempotency_key.as_deref().unwrap_or(&self.output_key)
    }

    /// The conformance profiles asked for. Factur-X implies PDF/A-3.
    pub fn profiles(&self) -> impl Iterator<Item = &str> {
        let named = self.conformance.iter().flat_map(|list| list.split(',')).map(str::trim);
        let is_implied = self.embeds_invoice() && !named.clone().any(|profile| profile.starts_with("a-"));
        named.chain(is_implied.then_some("a-3b"))
    }

    /// The signature policy, unless it is `none`.
    pub fn signature_policy(&self) -> Option<&str> {
        self.signature.as_deref().filter(|&policy| policy != "none")
    }

    /// Whether it asks for an e-invoice, a filter, a signature or a password.
    pub fn needs_finishing(&self) -> bool {
        self.e_invoice.is_some()
            || self.filter.is_some()
            || self.signature_policy().is_some()
            || self.password.is_some()
    }

    /// How much of that this render needs.
    pub fn extent(&self) -> Extent {
        self.terms.extent
    }

    /// The edition of the renderer that must make it, counted from 1. Without one, the newest does.
    ///
    /// A renderer that comes to write other bytes for the same pages does so in a new edition, and keeps the earlier
    /// ones. An issuer asks for those when it must make what was issued before.
    pub fn edition(&self) -> Option<u32> {
        self.terms.edition
    }

    /// The same manifest, for a renderer to make in that [edition](Self::edition). A run chooses editions itself.
    #[must_use]
    pub fn in_edition(mut self, edition: u32) -> Self {
        self.terms.edition = Some(edition);
        self
    }

    /// The number that the run gives a new or reissued document. An invoice that states another must fail.
    pub fn given_number(&self) -> Option<&str> {
        self.terms.number.as_deref().filter(|_| self.content_hash.is_none())
    }

    /// Each step of its finishing as text that may be stored, in an order that never changes.
    pub(crate) fn finishing(&self) -> [Option<String>; 4] {
        [
            self.e_invoice.clone(),
            self.filter.map(|digest| digest.to_string()),
            self.signature_policy().map(String::from),
            self.password.as_ref().map(|_| "encrypted".into()),
        ]
    }

    /// Whether finishing gives it other bytes each time.
    pub(crate) fn is_unique(&self) -> bool {
        self.signature_policy().is_some() || self.password.is_some()
    }

    pub(crate) fn has_xml_beside(&self) -> bool {
        self.e_invoice.is_some() && !self.embeds_invoice()
    }

    fn embeds_invoice(&self) -> bool {
        self.e_invoice.as_deref() == Some(E_INVOICE_FORMATS[0])
    }

    /// A manifest with which [`Renderer::check`](crate::Renderer::check) judges this one's template and nothing else.
    pub fn probe(&self) -> Self {
        Self {
            date: Some(Date::default()),
            ..Self::new(&self.job_id, &self.template, RawValue::NULL.to_owned(), &self.output_key)
        }
    }

    /// Checks every rule, and returns the checked output key. What is not known to be allowed is refused.
    pub fn validate(&self) -> Result<OutputKey, ManifestError> {
        let output_key = OutputKey::new(&*self.output_key)?;
        for (field, text) in [("idempotency_key", self.key()), ("job_id", &self.job_id), ("template", &self.template)] {
            if text.trim().is_empty() || text.len() > MAX_NAME_BYTES || text.contains('\0') {
                return Err(ManifestError::Name(field));
            }
        }
        if self.template.contains('\\') || self.template.split('/').any(|part| matches!(part, "" | "..")) {
            return Err(ManifestError::Template(self.template.clone()));
        }
        if self.variables.get().len() > MAX_VARIABLES_BYTES {
            return Err(ManifestError::VariablesTooLarge(self.variables.get().len()));
        }
        let metadata_bytes = self.metadata.iter().map(|(name, value)| name.len() + value.len()).sum();
        if metadata_bytes > MAX_METADATA_BYTES {
            return Err(ManifestError::MetadataTooLarge(metadata_bytes));
        }
        if let Some(locale) = self.locale.as_ref().filter(|tag| language_tags::LanguageTag::parse(tag).is_err()) {
            return Err(ManifestError::Locale(locale.clone()));
        }
        if let Some(profile) = self.profiles().find(|profile| !CONFORMANCE_PROFILES.contains(profile)) {
            return Err(ManifestError::Conformance(profile.into()));
        }
        self.validate_finishing(&output_key)?;
        for (field, digest) in [("content_hash", &self.content_hash), ("template_digest", &self.template_digest)] {
            if digest.as_ref().is_some_and(|text| text.parse::<Digest>().is_err()) {
                return Err(ManifestError::Digest(field));
            }
        }
        Ok(output_key)
    }

    fn validate_finishing(&self, name: &OutputKey) -> Result<(), ManifestError> {
        if let Some(policy) = self.signature_policy().filter(|policy| ![SIGNED, TIME_STAMPED].contains(policy)) {
            return Err(ManifestError::Signature(policy.into()));
        }
        if let Some(format) = self.e_invoice.as_deref().filter(|format| !E_INVOICE_FORMATS.contains(format)) {
            return Err(ManifestError::EInvoice(format.into()));
        }
        if self.password.as_ref().is_some_and(|password| password.text().is_some_and(|text| text.trim().is_empty())) {
            return Err(ManifestError::EmptyPassword);
        }
        let archival = self.profiles().find(|profile| profile.starts_with("a-"));
        let stands_alone = self.has_xml_beside();
        Err(ManifestError::Contradiction(match (self.password.is_some(), archival) {
            (true, _) if self.embeds_invoice() => "Factur-X is PDF/A, which forbids a password; leave one of them out",
            (true, Some(_)) => "PDF/A forbids a password; leave one of them out",
            (true, _) if stands_alone => {
                "the e-invoice's XML would show all that the password hides; leave one of them out"
            }
            (_, Some(profile)) if self.embeds_invoice() && !profile.starts_with("a-3") => {
                "Factur-X is PDF/A-3; leave out the PDF standard, or ask for a-3b, a-3u or a-3a"
            }
            _ if stands_alone && name.xml().is_none() => "the file name must end in .pdf, so that its XML has a name",
            _ => return Ok(()),
        }))
    }
}

impl From<ManifestError> for Failure {
    fn from(error: ManifestError) -> Self {
        Self::invalid(error.to_string())
    }
}
