//! A record on its way through a run: an [`Item`] becomes a [`Task`], whose [`Job`] is planned and then booked.

use std::num::NonZero;

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::seen::{Seen, Sighting};
use super::{Body, Item};
use crate::finish::{Finish, IssuedAs, Terms};
use crate::ledger::{Binding, Entry, Listing, Origin};
use crate::record::{Amounts, Exports, Number, Outline, Series, identity};
use crate::{Failure, Manifest, OutputKey, code};

/// Keys that come with a fault may be of any length.
const MAX_KEY_BYTES_IN_A_DEAD_LETTER: usize = 1024;

#[derive(Serialize, Deserialize)]
pub(super) struct Task {
    pub place: Place,
    pub content: Content,
}

/// Which record this is.
#[derive(Serialize, Deserialize)]
pub(super) struct Place {
    /// Counts records from 1.
    pub offset: u64,
    pub line: u64,
    pub job_id: String,
    /// Empty if it could not be read.
    pub key: String,
    pub sighting: Sighting,
}

/// What can be said of a record from the input alone.
#[derive(Serialize, Deserialize)]
pub(super) enum Content {
    Job(Box<Job>),
    /// It shares the fate of the first row with its key.
    Repeat,
    Invalid(Failure),
    /// Its document was erased, and nothing of the record may be stored again.
    Erased,
}

/// A valid record, the first with its key. The planner fills in the fields that are not serialised.
#[derive(Serialize, Deserialize)]
pub(super) struct Job {
    pub manifest: Manifest,
    pub is_grouped: bool,
    pub name: OutputKey,
    /// It leaves out the number, as `manifest` does until the job is planned.
    pub fingerprint: Digest,
    pub series: Option<Series>,
    #[serde(skip)]
    pub number: Option<Number>,
    #[serde(skip)]
    pub step: Step,
    #[serde(skip)]
    pub prior: Prior,
    /// Whether a file has its name.
    #[serde(skip)]
    pub has_file: bool,
    /// That file's digest, if the job needs a number.
    #[serde(skip)]
    pub found: Option<Digest>,
    /// What the ledger has on its file name.
    #[serde(skip)]
    pub binding: Option<Binding>,
    #[serde(skip)]
    pub amounts: Option<Amounts>,
    /// The exports that its sums wait for.
    #[serde(skip)]
    pub awaited: (Vec<String>, Option<String>),
    /// Those of an intact document, if its sums need them.
    #[serde(skip)]
    pub exports: Exports,
    /// Empty for an intact document, which needs none.
    #[serde(skip)]
    pub outline: Outline,
}

/// What is to be done with a job.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Step {
    /// Nothing yet. A reissue waits like this until no other record can turn up with its key.
    #[default]
    Wait,
    Reuse,
    /// Render it, and commit it unless that would change anything issued.
    Issue,
    /// The same, for a record that gets a number if it renders.
    Number,
    /// Its document is void.
    PassOver,
    Reissue,
    Reject(Failure, NonZero<u32>),
}

impl Step {
    pub(super) fn reject(failure: Failure) -> Self {
        Self::Reject(failure, NonZero::<u32>::MIN)
    }
}

/// What there is of a job's document before the run acts.
#[derive(Debug, Default)]
pub(super) enum Prior {
    #[default]
    Nothing,
    /// A file has its name, and no receipt speaks for it.
    FileOnly,
    /// Its ledger and its file are both lost, and this is what `SHA256SUMS` says of it.
    ListedOnly(Listing),
    /// Its receipt holds and its file is there.
    Intact(Entry),
    /// It was issued, and its record, its sources or its file are not what they were. Only a render can tell more.
    Outdated {
        entry: Entry,
        /// The fields, options and sources that differ.
        changes: Vec<String>,
        /// Whether the record is the one that it was made from.
        has_same_record: bool,
    },
}

impl Prior {
    pub(super) fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Intact(entry) | Self::Outdated { entry, .. } => Some(entry),
            Self::Nothing | Self::FileOnly | Self::ListedOnly(_) => None,
        }
    }

    /// How what was issued was finished.
    pub(super) fn finish(&self) -> Option<Finish> {
        match self {
            Self::ListedOnly(listing) => listing.finish,
            _ => self.entry()?.receipt.finish,
        }
    }

    /// The name and digest of what was issued.
    pub(super) fn issued(&self) -> Option<(&OutputKey, Digest)> {
        match self {
            Self::ListedOnly(listing) => Some((&listing.name, listing.sha256)),
            _ => self.entry().map(|entry| (&entry.receipt.target.key, entry.receipt.sha256)),
        }
    }
}

impl Task {
    pub(super) fn of(Item { line, body, series }: Item, offset: u64, seen: &mut Seen) -> Self {
        let (job_id, key, record, job) = match body {
            Body::Unreadable { key, failure } => (String::new(), key, Digest::of(offset.to_be_bytes()), Err(failure)),
            Body::Pause => (String::new(), String::new(), Digest::of([]), Err(Failure::invalid("it is no record"))),
            Body::Document { mut manifest, is_grouped } => {
                manifest.terms = Terms::default();
                let (job_id, key) = (manifest.job_id.clone(), manifest.key().to_owned());
                let fingerprint = fingerprint(&manifest, is_grouped);
                // It tells two rows apart that differ only in their passwords, and never leaves memory.
                let password = manifest.password.as_ref().and_then(|password| password.text());
                let record =
                    password.map_or(fingerprint, |text| Digest::of_parts(&[fingerprint.as_bytes(), text.as_bytes()]));
                let job = manifest
                    .validate()
                    .map(|name| Job { series, ..Job::new(*manifest, is_grouped, name, fingerprint) });
                (job_id, key, record, job.map_err(Failure::from))
            }
        };
        let [job_id, key] = [job_id, key].map(|mut text| {
            text.truncate(text.floor_char_boundary(MAX_KEY_BYTES_IN_A_DEAD_LETTER));
            text
        });
        let sighting = if key.is_empty() { Sighting::First } else { seen.sight(&key, record, line) };
        let content = match (job, sighting) {
            (Err(failure), _) => Content::Invalid(failure),
            (Ok(job), Sighting::First) => Content::Job(job.into()),
            (Ok(_), Sighting::Repeat) => Content::Repeat,
            (Ok(_), Sighting::Rival(first)) => Content::Invalid(contested(first)),
        };
        Self { place: Place { offset, line, job_id, key, sighting }, content }
    }

    pub(super) fn job(&self) -> Option<&Job> {
        if let Content::Job(job) = &self.content { Some(job) } else { None }
    }

    /// With its line.
    pub(super) fn job_mut(&mut self) -> Option<(u64, &mut Job)> {
        if let Content::Job(job) = &mut self.content { Some((self.place.line, job)) } else { None }
    }

    pub(super) fn size_bytes(&self) -> usize {
        self.job().map_or(0, |job| job.manifest.variables.get().len())
    }
}

impl Job {
    pub(super) fn new(manifest: Manifest, is_grouped: bool, name: OutputKey, fingerprint: Digest) -> Self {
        let (step, prior, outline) = Default::default();
        Self {
            manifest,
            is_grouped,
            name,
            fingerprint,
            series: None,
            number: None,
            found: None,
            step,
            prior,
            has_file: false,
            binding: None,
            amounts: None,
            awaited: Default::default(),
            exports: Exports::new(),
            outline,
        }
    }

    pub(super) fn needs_number(&self) -> bool {
        self.series.is_some() && self.number.is_none() && self.prior.entry().is_none()
    }

    pub(super) fn redate(&mut self, date: Option<jiff::civil::Date>) {
        if self.manifest.date != date {
            self.manifest.date = date;
            self.fingerprint = fingerprint(&self.manifest, self.is_grouped);
        }
    }

    pub(super) fn awaits_exports(&self) -> bool {
        self.awaited != Default::default()
    }

    /// Its manifest, with what the issuer must know of the ledger and the sums.
    pub(super) fn manifest_with_terms(&self) -> Manifest {
        let mut manifest = self.manifest.clone();
        (manifest.terms.summed, manifest.terms.by) = self.awaited.clone();
        manifest.terms.number = self.number.as_ref().map(|number| number.number.clone());
        if manifest.needs_finishing() || self.step == Step::Reissue {
            let booked = self.prior.entry().map(|entry| Listing::of(None, &entry.receipt));
            let listing = booked.as_ref().or(self.binding.as_ref().and_then(|binding| binding.issued.as_ref()));
            let edition = self.edition();
            let issued =
                |it: &Listing| IssuedAs { sha256: it.sha256, seal: it.finish.map(|it| it.seal), xml: it.xml, edition };
            manifest.terms.issued = listing.map(issued);
            manifest.terms.may_replace = self.step == Step::Reissue;
        }
        manifest
    }

    /// For a document that was issued, only the same bytes will do.
    pub(super) fn pinned_manifest(&self) -> Manifest {
        let mut manifest = self.manifest_with_terms();
        if let Some((_, sha256)) = self.prior.issued() {
            manifest.content_hash = Some(sha256.to_string());
            manifest.terms.edition = self.edition();
        }
        manifest
    }

    fn edition(&self) -> Option<u32> {
        self.prior.entry()?.receipt.edition
    }

    /// What the ledger can say of the past of this revision.
    pub(super) fn origin_of(&self, revision: u32) -> Origin {
        self.binding.as_ref().map_or(Origin::Known, |binding| binding.origin_of(revision))
    }
}

/// The rejection of a record whose key has another record on `line`.
pub(super) fn contested(line: u64) -> Failure {
    let message = format!(
        "line {line} has the same key and other content; give one another key, or add --group if they are lines of one \
         document"
    );
    Failure::new(code::DUPLICATE_KEY, message)
}

/// Covers the record and every option that shapes the bytes or the name. It is stored, and may be stricter than it
/// need be: a mismatch costs a render, and only other bytes make a document altered.
fn fingerprint(manifest: &Manifest, is_grouped: bool) -> Digest {
    let record = identity(&manifest.variables, is_grouped);
    let date = manifest.date.map(|date| date.to_string());
    let [locale, conformance, date, content_hash] =
        [&manifest.locale, &manifest.conformance, &date, &manifest.content_hash]
            .map(|text| text.as_deref().unwrap_or("").as_bytes());
    let (template, name) = (manifest.template.as_bytes(), manifest.output_key.as_bytes());
    let digest = Digest::of_parts(&[record.as_bytes(), template, name, locale, conformance, date, content_hash]);
    if !manifest.needs_finishing() && manifest.inputs.is_none() {
        return digest;
    }
    let later_options = serde_json::json!([manifest.inputs, manifest.finishing()]).to_string();
    Digest::of_parts(&[digest.as_bytes(), later_options.as_bytes()])
}
