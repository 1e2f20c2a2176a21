//! What can be said of a record from the input alone: whether it is valid, and whether its key has come before.

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::seen::{Seen, Sighting};
use super::{Body, Item};
use crate::record::identity;
use crate::{Failure, Manifest, OutputKey, code};

/// Keys that come with a fault may be of any length.
const MAX_KEY_BYTES_IN_A_DEAD_LETTER: usize = 1024;

/// Which record this is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Place {
    /// Counts records from 1.
    pub offset: u64,
    pub line: u64,
    pub job_id: String,
    /// Empty if it could not be read.
    pub key: String,
    pub sighting: Sighting,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub manifest: Manifest,
    pub is_grouped: bool,
    pub name: OutputKey,
    pub fingerprint: Digest,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Intake {
    Request(Box<Request>),
    /// It shares the fate of the first row with its key.
    Repeat,
    Reject(Failure),
}

impl Intake {
    pub(super) fn size_bytes(&self) -> usize {
        if let Self::Request(request) = self { request.manifest.variables.get().len() } else { 0 }
    }
}

pub(super) fn take_in(seen: &mut Seen, offset: u64, Item { line, body }: Item) -> (Place, Intake) {
    let (job_id, key, record, request) = match body {
        Body::Unreadable { key, failure } => (String::new(), key, Digest::of(offset.to_be_bytes()), Err(failure)),
        Body::Document { manifest, is_grouped } => {
            let (job_id, key) = (manifest.job_id.clone(), manifest.key().to_owned());
            let fingerprint = fingerprint(&manifest, is_grouped);
            let request =
                manifest.validate().map(|name| Request { manifest: *manifest, is_grouped, name, fingerprint });
            (job_id, key, fingerprint, request.map_err(Failure::from))
        }
    };
    let [job_id, key] = [job_id, key].map(|mut text| {
        text.truncate(text.floor_char_boundary(MAX_KEY_BYTES_IN_A_DEAD_LETTER));
        text
    });
    let sighting = if key.is_empty() { Sighting::First } else { seen.sight(&key, record, line) };
    let intake = match (request, sighting) {
        (Err(failure), _) => Intake::Reject(failure),
        (Ok(request), Sighting::First) => Intake::Request(request.into()),
        (Ok(_), Sighting::Repeat) => Intake::Repeat,
        (Ok(_), Sighting::Rival(first)) => Intake::Reject(Failure::new(
            code::DUPLICATE_KEY,
            format!(
                "line {first} has the same key and other content; give one another key, or group them if they are lines of one document"
            ),
        )),
    };
    (Place { offset, line, job_id, key, sighting }, intake)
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
    Digest::of_parts(&[record.as_bytes(), template, name, locale, conformance, date, content_hash])
}
