//! What the ledger keeps so that a document can be made again: its manifest, its sources, and files that were replaced.

use std::io::{Read, Write};
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use flate2::Compression;
use flate2::read::DeflateDecoder;
use flate2::write::DeflateEncoder;
use semel_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Changes, Ledger, LedgerError, Table};
use crate::commit::{Commit, CommitError, Committer, Target};
use crate::record::{Exports, with_exports};
use crate::{Manifest, OutputKey};

const CHUNK_BYTES: usize = 1 << 20;

/// What one revision was made from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Recipe {
    /// Names a row of [`Table::Sources`].
    pub sources: Digest,
    manifest: Packed,
    #[serde(default, skip_serializing_if = "Exports::is_empty")]
    pub exports: Exports,
}

impl Recipe {
    pub(crate) fn new(manifest: &Manifest, sources: Digest, exports: &Exports) -> Self {
        Self { sources, manifest: Packed::of(super::to_json(manifest).as_bytes()), exports: exports.clone() }
    }

    pub(crate) fn row(key: &str, revision: u32) -> String {
        format!("{revision}:{key}")
    }

    /// Holds the recipe that a revision was issued from, if a later one has given the same bytes.
    pub(crate) fn first_row(key: &str, revision: u32) -> String {
        format!("{revision}.first:{key}")
    }

    pub(crate) fn has_manifest_of(&self, other: &Self) -> bool {
        self.manifest.0 == other.manifest.0
    }

    pub(crate) fn manifest(&self, key: &str) -> Result<Manifest, LedgerError> {
        super::parse(Table::Recipe.name(), key, &self.manifest.unpack())
    }

    /// Its record with its exports, as conditions and patterns see it.
    pub(crate) fn record(&self, key: &str) -> Result<Arc<RawValue>, LedgerError> {
        Ok(with_exports(&self.manifest(key)?.variables, &self.exports))
    }
}

/// Bytes, deflated and written as text.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Packed(String);

impl Packed {
    fn of(bytes: &[u8]) -> Self {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
        let deflated = encoder.write_all(bytes).and_then(|()| encoder.finish());
        Self(BASE64.encode(deflated.expect("a Vec has room")))
    }

    /// Damage gives other bytes, which whoever reads them finds out.
    fn unpack(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let _ = DeflateDecoder::new(&BASE64.decode(&self.0).unwrap_or_default()[..]).read_to_end(&mut bytes);
        bytes
    }
}

/// The files that one source consists of: each one's digest, and how many rows of [`Table::Chunk`] hold it.
pub(crate) type Kit = Vec<(Digest, usize)>;

pub(crate) fn chunk_rows(kit: &Kit) -> impl Iterator<Item = String> {
    kit.iter().flat_map(|&(file, chunks)| (0..chunks).map(move |index| format!("{file}:{index}")))
}

impl Ledger {
    /// Adds the files of a source to `changes`, but for those that are stored already.
    pub(crate) fn put_kit(
        &mut self,
        source: Digest,
        files: &[Vec<u8>],
        changes: &mut Changes,
    ) -> Result<(), LedgerError> {
        let mut kit = Kit::new();
        for bytes in files {
            let file = vec![(Digest::of(bytes), bytes.len().div_ceil(CHUNK_BYTES))];
            for (row, chunk) in chunk_rows(&file).zip(bytes.chunks(CHUNK_BYTES)) {
                if self.get_one::<serde::de::IgnoredAny>(Table::Chunk, &row)?.is_none() {
                    changes.put(Table::Chunk, &row, &Packed::of(chunk));
                }
            }
            kit.extend(file);
        }
        changes.put(Table::Kit, &source.to_string(), &kit);
        Ok(())
    }

    /// The files of a source, if all are there and whole.
    pub(crate) fn kit(&mut self, source: Digest) -> Result<Option<Vec<Vec<u8>>>, LedgerError> {
        let Some(kit) = self.get_one::<Kit>(Table::Kit, &source.to_string())? else { return Ok(None) };
        let mut files = Vec::new();
        for file in kit {
            let mut bytes = Vec::new();
            for row in chunk_rows(&vec![file]) {
                bytes.extend(self.get_one::<Packed>(Table::Chunk, &row)?.iter().flat_map(Packed::unpack));
            }
            if Digest::of(&bytes) != file.0 {
                return Ok(None);
            }
            files.push(bytes);
        }
        Ok(Some(files))
    }
}

/// The copy of a file that was replaced. Its row is written before it is, so an erasure finds every one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Kept {
    /// The digest of the document's key.
    pub owner: Digest,
    pub sha256: Digest,
    /// False while the copy may not have been made.
    pub is_made: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_xml: bool,
}

impl Kept {
    pub(crate) fn planned(key: &str, original: &OutputKey, sha256: Digest) -> Self {
        Self { owner: Digest::of(key), sha256, is_made: false, is_xml: original.as_str().ends_with(".xml") }
    }

    pub(crate) fn name(&self) -> OutputKey {
        let extension = if self.is_xml { "xml" } else { "pdf" };
        OutputKey::reserved(&format!("{}-{}.{extension}", Self::stem(self.owner), self.sha256))
    }

    /// What the names of all of an owner's copies have before their hyphen.
    pub(crate) fn stem(owner: Digest) -> String {
        format!("{}/{:.16}", crate::commit::ARCHIVE_FOLDER, owner.to_string())
    }

    /// Leaves alone a row that is there, whose copy may have been made for an earlier revision.
    pub(crate) fn announce(&self, ledger: &mut Ledger, changes: &mut Changes) -> Result<(), LedgerError> {
        if ledger.get_one::<Self>(Table::Kept, self.name().as_str())?.is_none() {
            changes.put(Table::Kept, self.name().as_str(), self);
        }
        Ok(())
    }

    pub(crate) fn confirm(&self, changes: &mut Changes) {
        changes.put(Table::Kept, self.name().as_str(), &Self { is_made: true, ..self.clone() });
    }

    /// Copies each of the named files. It fails if one is no longer what was seen, so nothing is replaced uncopied.
    pub(crate) fn make(committer: &dyn Committer, files: &[&(OutputKey, Self)]) -> Result<(), CommitError> {
        let contents = files.iter().map(|(name, _)| crate::commit::read_all(committer, name.as_str()));
        let contents = contents.collect::<Result<Vec<_>, _>>()?;
        let commits: Vec<_> = (files.iter().zip(&contents))
            .map(|((_, kept), bytes)| {
                let target = Target::new(committer.scheme(), kept.name());
                Commit::new("", target, bytes.as_deref().unwrap_or_default(), kept.sha256)
            })
            .collect();
        for (answer, (name, _)) in committer.commit_batch(&commits)?.into_iter().zip(files) {
            answer.map_err(|refusal| CommitError::storage("keep a copy of", name, refusal))?;
        }
        Ok(())
    }
}
