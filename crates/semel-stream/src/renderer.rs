//! What a document language must provide: one record in, one PDF out.

use std::collections::BTreeMap;
use std::panic::RefUnwindSafe;
use std::time::Duration;
use std::{fmt, io};

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use crate::finish::{Extent, Finish, unfinished};
use crate::record::Exports;
use crate::{Failure, Manifest};

/// Renders one document at a time. `semel-typst` implements it.
///
/// The bytes must depend on nothing but the manifest and the [`Sources`] reported with them, and rendering must have
/// no side effect: a record may be rendered any number of times, on any machine. Only
/// [finishing](crate::finish) may give other bytes each time.
pub trait Renderer: Send {
    /// Renders a manifest that has passed [`Manifest::validate`].
    fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure>;

    /// Finds what is wrong with a template or the manifest's options whatever the record, without running it.
    ///
    /// Returns the sources that can be known by reading the template.
    fn check(&mut self, manifest: &Manifest) -> Result<Sources, Failure>;

    /// The digest that `source` would be reported with if `template` read it now, or `None` if it cannot be read.
    fn source_digest(&mut self, template: &str, source: &str) -> Option<Digest>;

    /// Whether this source stands for the renderer's own version. An intact document is reused whatever has happened
    /// to such a source.
    fn is_engine(&self, _source: &str) -> bool {
        false
    }

    /// Whether it has used up something that only a new process gets back. A pool then replaces its worker.
    fn is_spent(&self) -> bool {
        false
    }

    /// Lets a renderer that keeps to one version of its files see them as they are now.
    fn refresh(&mut self) {}

    /// The files that `source` consists of as `template` reads it now, for the archive.
    fn source_files(&mut self, _template: &str, _source: &str) -> Option<Vec<Vec<u8>>> {
        None
    }

    /// A renderer that reads nothing but these sources, each with what [`source_files`](Self::source_files) gave.
    fn revived(&self, _sources: BTreeMap<String, Vec<Vec<u8>>>) -> Option<Box<dyn Renderer>> {
        None
    }

    /// Whether `template` may [export](Document::exports) a value under `name`, as far as reading it can tell.
    fn may_export(&mut self, _template: &str, _name: &str) -> bool {
        false
    }

    /// Whether `template` may ask for the field `name` in a way that does not fail where a record lacks it.
    fn may_read(&mut self, _template: &str, _name: &str) -> bool {
        false
    }

    /// Another renderer that sees the same versions of the same files, if there can be one.
    fn twin(&self) -> Option<Box<dyn Renderer>> {
        None
    }
}

/// One version of each file, for all the renderers of a run. A pool [passes it on](crate::engine::PoolOptions::files)
/// to its workers.
pub trait SharedFiles: fmt::Debug + Send + Sync + RefUnwindSafe {
    /// The same bytes every time, until a refresh. Names mean whatever the renderer takes them to mean.
    fn read(&self, name: &str) -> io::Result<Vec<u8>>;

    /// Changes with each refresh. What was read under another generation must be read again.
    fn generation(&self) -> u64;

    /// Lets go of the versions, so that each file is fixed anew when it is next read.
    fn refresh(&self) {}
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
    /// The renderer's [edition](Manifest::edition) that made it, if the renderer has editions.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub edition: Option<u32>,
    /// How long each named phase took.
    pub timings: BTreeMap<String, Duration>,
    /// What the bytes depend on besides the manifest.
    pub sources: Sources,
    /// What the template's author should hear. A run reports each distinct text once.
    pub warnings: Vec<String>,
    /// What looks wrong on this document's pages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What its template has computed for sums, patterns and the archive.
    #[serde(default, skip_serializing_if = "Exports::is_empty")]
    pub exports: Exports,
    /// What its template says of the invoices on its pages, if the manifest asks for an e-invoice. The bytes must differ
    /// whenever this does. Serialising a document leaves it out.
    #[serde(skip)]
    pub invoices: Vec<serde_json::Value>,
    /// The e-invoice that is issued beside it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xml: Option<String>,
    /// The digest that it had before it was finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) render_sha256: Option<Digest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) finish: Option<Finish>,
}

/// Text on a page that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// What is wrong.
    pub kind: FindingKind,
    /// The page, counted from 1.
    pub page: u32,
    /// The same for a person, quoting the text.
    pub message: String,
}

/// The ways in which text is lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FindingKind {
    /// It runs past an edge of the page.
    OffPage,
    /// It is printed over other text.
    Overlap,
}

impl Finding {
    /// A finding on `page`.
    pub fn new(kind: FindingKind, page: u32, message: impl Into<String>) -> Self {
        Self { kind, page, message: message.into() }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "page {}: {}", self.page, self.message)
    }
}

impl Document {
    /// A document with its digest computed, and no timings, sources, warnings or findings yet.
    pub fn new(bytes: Vec<u8>, page_count: u32) -> Self {
        Self {
            sha256: Digest::of(&bytes),
            bytes,
            page_count,
            edition: None,
            timings: BTreeMap::new(),
            sources: Sources::default(),
            warnings: Vec::new(),
            findings: Vec::new(),
            exports: Exports::new(),
            invoices: Vec::new(),
            xml: None,
            render_sha256: None,
            finish: None,
        }
    }

    /// The same document, finished as its manifest asks and to its [extent](Manifest::extent).
    #[must_use]
    pub fn finished_as(self, bytes: Vec<u8>) -> Self {
        let render_sha256 = self.render_sha256.or(Some(self.sha256));
        Self { sha256: Digest::of(&bytes), bytes, render_sha256, ..self }
    }

    /// A renderer that knows nothing of finishing must not answer a request for a signature with an unsigned document.
    pub(crate) fn require_finish(&self, manifest: &Manifest) -> Result<(), Failure> {
        if self.render_sha256.is_some() || !manifest.needs_finishing() || manifest.extent() == Extent::Render {
            return Ok(());
        }
        Err(unfinished())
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

    /// The digest of one source.
    pub fn get(&self, name: &str) -> Option<Digest> {
        self.0.get(name).copied()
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
