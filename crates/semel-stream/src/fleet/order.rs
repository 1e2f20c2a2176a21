//! How a coordinator and a worker agree on the files behind a document, before it is committed. No I/O.
//!
//! A manifest's template digest covers the files that can be known by reading the template. A worker whose document
//! read others commits nothing, and answers with a [`Question`]. The coordinator pushes the job again as an [`Order`],
//! with its own digests of those files.

use std::collections::{HashMap, HashSet};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use semel_core::Digest;
use serde::{Deserialize, Serialize};

use crate::finish::with_password;
use crate::{Document, Manifest, Sources};

/// The name of a job whose producer answers a [`Question`].
pub(super) const CONFIRMING_JOB: &str = "render-confirming";
/// How many files go with every job of a template, so that only a file of a record's own costs a second render.
const MAX_COMMON_FILES: usize = 64;
const MAX_REMEMBERED_NAMES: usize = 4096;
/// As text, it stays under the limit on a result.
const MAX_DRAFT_BYTES: usize = 7 << 20;

/// Padded, so that the least id is the oldest job.
pub(super) fn job_id(run: &str, count: u64) -> String {
    format!("render-{run}-{count:09}")
}

/// Whether a coordinator has pushed the job with this id. Its name does not tell, as any producer may use `render`.
pub(super) fn is_coordinators(id: &str) -> bool {
    let parts = id.strip_prefix("render-").and_then(|rest| rest.rsplit_once('-'));
    parts.is_some_and(|(run, count)| count.parse().is_ok_and(|count| job_id(run, count) == id))
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Order {
    #[serde(serialize_with = "with_password")]
    pub manifest: Manifest,
    pub sources: Sources,
    pub denies_warnings: bool,
    /// The worker commits nothing, and answers with a [`Draft`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_draft: bool,
}

impl Order {
    /// As JSON text, because the wire would turn `7.00` into `7`, and refuses a 20-digit number. An order that says no
    /// more than its manifest is that manifest, which a worker of any version reads.
    pub(super) fn encode(&self) -> String {
        let is_plain = !self.denies_warnings && !self.is_draft && self.sources == Sources::default();
        let is_plain = is_plain && self.manifest.password.is_none();
        let json = if is_plain { serde_json::to_string(&self.manifest) } else { serde_json::to_string(self) };
        json.expect("an order has text keys and no fallible field")
    }

    pub(super) fn decode(json: &str) -> serde_json::Result<Self> {
        let plain = |manifest| Self { manifest, sources: Sources::default(), denies_warnings: false, is_draft: false };
        serde_json::from_str(json).or_else(|_| serde_json::from_str(json).map(plain))
    }
}

/// A document on its way back to the coordinator.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Draft {
    document: Document,
    /// Empty for one that is too large for a result.
    pdf: String,
}

impl Draft {
    pub(super) fn of(document: &Document) -> Self {
        let (mut document, xml_bytes) = (document.clone(), document.xml.as_ref().map_or(0, String::len));
        let fits = document.bytes.len() + 2 * xml_bytes <= MAX_DRAFT_BYTES;
        document.xml.take_if(|_| !fits);
        Self { pdf: if fits { BASE64.encode(&document.bytes) } else { String::new() }, document }
    }

    /// `None` unless the bytes have come whole.
    pub(super) fn open(self) -> Option<Document> {
        let bytes = BASE64.decode(self.pdf).ok().filter(|bytes| Digest::of(bytes) == self.document.sha256)?;
        Some(Document { bytes, ..self.document })
    }
}

/// A job's result in place of a receipt.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Question {
    /// With the worker's digests.
    pub unconfirmed: Sources,
}

/// Why a document may not be committed.
pub(super) enum Doubt {
    /// It read another version of this source.
    Differs(String),
    Unconfirmed(Question),
}

pub(super) fn doubt(read: &Sources, confirmed: [&Sources; 2]) -> Option<Doubt> {
    let mut unconfirmed = Sources::default();
    for (name, digest) in read.iter() {
        match confirmed.iter().find_map(|sources| sources.get(name)) {
            Some(wanted) if wanted == digest => {}
            Some(_) => return Some(Doubt::Differs(name.into())),
            None => unconfirmed.insert(name, digest),
        }
    }
    (unconfirmed != Sources::default()).then_some(Doubt::Unconfirmed(Question { unconfirmed }))
}

/// The files that workers have asked about more than once, by template.
#[derive(Default)]
pub(super) struct CommonFiles {
    asked: HashSet<String>,
    by_template: HashMap<String, Sources>,
}

impl CommonFiles {
    pub(super) fn of(&self, template: &str) -> Sources {
        self.by_template.get(template).cloned().unwrap_or_default()
    }

    pub(super) fn note(&mut self, template: &str, name: &str, digest: Digest) {
        if self.asked.len() >= MAX_REMEMBERED_NAMES {
            self.asked.clear();
        }
        if !self.asked.insert(name.into()) {
            let common = self.by_template.entry(template.into()).or_default();
            if common.iter().count() < MAX_COMMON_FILES {
                common.insert(name, digest);
            }
        }
    }
}
