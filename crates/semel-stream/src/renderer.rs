//! What a document language must provide: one record in, one PDF out.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use crate::{Failure, Manifest};

/// Renders one document at a time. `semel-typst` implements it.
///
/// The bytes must depend on nothing but the manifest and the [`Sources`] reported with them, and rendering must have
/// no side effect: a record may be rendered any number of times, on any machine.
pub trait Renderer: Send {
    /// Renders a manifest that has passed [`Manifest::validate`].
    fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure>;

    /// Finds what is wrong with a template or the manifest's options whatever the record, without running it.
    ///
    /// Returns the sources that can be known by reading the template.
    fn check(&mut self, manifest: &Manifest) -> Result<Sources, Failure>;

    /// The digest that `source` would be reported with if `template` read it now, or `None` if it cannot be read.
    fn source_digest(&mut self, template: &str, source: &str) -> Option<Digest>;

    /// Whether it has used up something that only a new process gets back. A pool then replaces its worker.
    fn is_spent(&self) -> bool {
        false
    }
}

/// A rendered document. It says nothing of where it will be stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Document {
    /// The PDF. Serialising a document leaves it out.
    #[serde(skip)]
    pub bytes: Vec<u8>,
    /// The digest of `bytes`.
    pub sha256: Digest,
    /// How many pages it has.
    pub page_count: u32,
    /// How long each named phase took.
    pub timings: BTreeMap<String, Duration>,
    /// What the bytes depend on besides the manifest.
    pub sources: Sources,
    /// What the template's author should hear. A run reports each distinct text once.
    pub warnings: Vec<String>,
}

impl Document {
    /// A document with its digest computed, and no timings, sources or warnings yet.
    pub fn new(bytes: Vec<u8>, page_count: u32) -> Self {
        Self {
            sha256: Digest::of(&bytes),
            bytes,
            page_count,
            timings: BTreeMap::new(),
            sources: Sources::default(),
            warnings: Vec::new(),
        }
    }
}

/// The files, fonts and engine version behind a document, by names that are the same on every machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Sources(BTreeMap<String, Digest>);

impl Sources {
    /// Adds a source.
    pub fn insert(&mut self, name: impl Into<String>, digest: Digest) {
        self.0.insert(name.into(), digest);
    }

    /// The sources, ordered by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, Digest)> {
        self.0.iter().map(|(name, digest)| (name.as_str(), *digest))
    }

    /// One digest for the whole set.
    pub fn digest(&self) -> Digest {
        let parts: Vec<&[u8]> = self.0.iter().flat_map(|(name, digest)| [name.as_bytes(), digest.as_bytes()]).collect();
        Digest::of_parts(&parts)
    }
}
