//! The bytes of any revision: from the output if they are there, and otherwise made again from the archive.

use std::collections::{BTreeMap, HashSet};

use semel_core::Digest;
use serde::Serialize;

use super::look::borrowed;
use super::{Archive, ArchiveError, Query, Status};
use crate::audit::refresh_proof;
use crate::commit::{Commit, Receipt, Target, digests, read_all};
use crate::finish::Extent;
use crate::ledger::archive::{Kept, Recipe};
use crate::ledger::{Binding, Changes, Entry, Table, no_fingerprint};
use crate::{OutputKey, Renderer, Sources};

const BATCH: usize = 500;

/// What [`Archive::restore`] did.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Restoration {
    /// How many files were as they should be.
    pub intact: u64,
    /// The files that were put back.
    pub restored: Vec<OutputKey>,
    /// Where the other bytes are that stood in the place of some.
    pub displaced: Vec<OutputKey>,
    /// Why each of the rest could not be.
    pub failed: Vec<String>,
}

/// Keeps the renderer for the last set of sources, which most documents share.
struct Workshop<'a> {
    model: &'a dyn Renderer,
    revived: Option<(Digest, Box<dyn Renderer>)>,
}

/// One file of a revision.
struct Part {
    name: OutputKey,
    sha256: Digest,
    is_xml: bool,
    edition: Option<u32>,
}

impl Part {
    /// The PDF, and then its XML.
    fn all_of(receipt: Receipt) -> impl Iterator<Item = Self> {
        let Receipt { target, sha256, xml, edition, .. } = receipt;
        let xml = xml.map(|xml| Self { name: xml.key, sha256: xml.sha256, is_xml: true, edition });
        [Self { name: target.key, sha256, is_xml: false, edition }].into_iter().chain(xml)
    }

    /// Where its copy is, once it has been superseded.
    fn copy(&self, key: &str) -> OutputKey {
        Kept::planned(key, &self.name, self.sha256).name()
    }
}

impl Archive {
    /// The bytes of a revision, by default the current one. `renderer` only has to be of the kind that made them.
    pub fn bytes(
        &mut self,
        key: &str,
        revision: Option<u32>,
        renderer: &dyn Renderer,
    ) -> Result<Vec<u8>, ArchiveError> {
        Ok(self.part(key, revision, false, renderer)?.unwrap_or_default())
    }

    /// The same for the e-invoice that was issued beside it, if there is one.
    pub fn xml(
        &mut self,
        key: &str,
        revision: Option<u32>,
        renderer: &dyn Renderer,
    ) -> Result<Option<Vec<u8>>, ArchiveError> {
        self.part(key, revision, true, renderer)
    }

    fn part(
        &mut self,
        key: &str,
        revision: Option<u32>,
        is_xml: bool,
        renderer: &dyn Renderer,
    ) -> Result<Option<Vec<u8>>, ArchiveError> {
        let entry = self.entry(key)?;
        let wanted = revision.unwrap_or(entry.revision);
        let Some((_, receipt)) = self.receipts(key, &entry)?.into_iter().find(|(revision, _)| *revision == wanted)
        else {
            return Err(match wanted {
                1.. if wanted < entry.revision => lost(key, wanted, "it was issued under a ledger that is lost"),
                _ => ArchiveError::NoRevision { key: key.into(), last: entry.revision },
            });
        };
        let part = Part::all_of(receipt).find(|part| part.is_xml == is_xml);
        part.map(|part| self.obtain(key, wanted, &part, &mut Workshop { model: renderer, revived: None })).transpose()
    }

    /// Puts back each missing or altered file of these documents, or of all for none. Altered bytes are kept.
    pub fn restore(&mut self, keys: &[String], renderer: &dyn Renderer) -> Result<Restoration, ArchiveError> {
        self.catch_up()?;
        keys.iter().try_for_each(|key| self.entry(key).map(drop))?;
        let (mut keys, mut done) = (keys.to_vec(), Restoration::default());
        if keys.is_empty() {
            self.find(&Query::default(), |overview| {
                keys.push(overview.key);
                true
            })?;
            done.failed = self.lost_without_receipt()?;
        }
        let mut workshop = Workshop { model: renderer, revived: None };
        for keys in keys.chunks(BATCH) {
            let (mut files, mut distrusted) = (Vec::new(), HashSet::new());
            for (key, entry) in keys.iter().zip(self.ledger.entries(&borrowed(keys))?) {
                let Some((fingerprint, entry)) = entry else { continue };
                // Catching up has taken its fingerprint, because its file changed while this ledger was away.
                distrusted.extend((fingerprint == no_fingerprint()).then_some((key, entry.revision)));
                let earlier = if entry.revision > 1 { self.receipts(key, &entry)? } else { Vec::new() };
                for (revision, receipt) in earlier.into_iter().filter(|(revision, _)| *revision < entry.revision) {
                    for part in Part::all_of(receipt) {
                        let name = part.copy(key);
                        if self.ledger.get_one::<Kept>(Table::Kept, name.as_str())?.is_some_and(|kept| kept.is_made) {
                            files.push((key, revision, name, part));
                        }
                    }
                }
                files.extend(Part::all_of(entry.receipt).map(|part| (key, entry.revision, part.name.clone(), part)));
            }
            let found = digests(&*self.committer, &files.iter().map(|file| file.2.as_str()).collect::<Vec<_>>())?;
            for ((key, revision, name, part), found) in files.into_iter().zip(found) {
                if found == Some(part.sha256) {
                    done.intact += 1;
                    continue;
                } else if found.is_some() && distrusted.contains(&(key, revision)) {
                    done.failed.push(format!(
                        "{name} may be a reissue that this older ledger has missed; run the input that it was made \
                         from, or move the file away if it is damaged"
                    ));
                    continue;
                }
                match self.obtain(key, revision, &part, &mut workshop) {
                    Ok(bytes) => self.put_back(key, name, &bytes, found, &mut done)?,
                    Err(error @ ArchiveError::Lost { .. }) => done.failed.push(error.to_string()),
                    Err(error) => return Err(error),
                }
            }
        }
        refresh_proof(&mut self.ledger, &*self.committer)?;
        Ok(done)
    }

    /// Why each missing or altered file that only a lost ledger knew cannot be restored.
    fn lost_without_receipt(&mut self) -> Result<Vec<String>, ArchiveError> {
        let mut listings = Vec::new();
        for row in self.ledger.scan::<Binding>(Table::Name, "") {
            listings.extend(row?.1.issued.filter(|listing| listing.key.is_none()));
        }
        let found = digests(&*self.committer, &listings.iter().map(|it| it.name.as_str()).collect::<Vec<_>>())?;
        let lost = listings.iter().zip(found).filter(|(listing, found)| *found != Some(listing.sha256));
        Ok(lost.map(|(it, _)| format!("{} was issued under a ledger that is lost; run its input", it.name)).collect())
    }

    fn put_back(
        &mut self,
        key: &str,
        name: OutputKey,
        bytes: &[u8],
        found: Option<Digest>,
        done: &mut Restoration,
    ) -> Result<(), ArchiveError> {
        if let Some(kept) = found.map(|found| Kept::planned(key, &name, found)) {
            let mut changes = Changes::new();
            kept.announce(&mut self.ledger, &mut changes)?;
            self.ledger.commit(&changes)?;
            Kept::make(&*self.committer, &[&(name.clone(), kept.clone())])?;
            kept.confirm(&mut changes);
            self.ledger.commit(&changes)?;
            done.displaced.push(kept.name());
        }
        self.ledger.check_hold()?;
        let mut commit = Commit::new(key, Target::new(self.committer.scheme(), name.clone()), bytes, Digest::of(bytes));
        commit.replaces = found;
        match self.committer.commit(commit)? {
            Ok(_) => done.restored.push(name),
            Err(refusal) => done.failed.push(refusal.to_string()),
        }
        Ok(())
    }

    pub(super) fn entry(&mut self, key: &str) -> Result<Entry, ArchiveError> {
        if self.ledger.mark(key)?.is_some_and(|mark| mark.status == Status::Erased) {
            return Err(ArchiveError::Erased(key.into()));
        }
        Ok(self.ledger.entries(&[key])?.pop().flatten().ok_or_else(|| ArchiveError::NoDocument(key.into()))?.1)
    }

    fn obtain(
        &mut self,
        key: &str,
        revision: u32,
        part: &Part,
        workshop: &mut Workshop<'_>,
    ) -> Result<Vec<u8>, ArchiveError> {
        for name in [&part.name, &part.copy(key)] {
            if let Some(bytes) = read_all(&*self.committer, name.as_str())?.filter(|it| Digest::of(it) == part.sha256) {
                return Ok(bytes);
            }
        }
        let lost = |cause: &str| lost(key, revision, cause);
        let recipe = self.ledger.get_one::<Recipe>(Table::Recipe, &Recipe::row(key, revision))?;
        let recipe =
            recipe.ok_or_else(|| lost("its record is not in the archive; run the input that it was made from"))?;
        let mut manifest = recipe.manifest(key)?;
        if part.is_xml {
            manifest.terms.extent = Extent::Render;
        } else if manifest.is_unique() {
            return Err(lost(
                "a signed or encrypted file has other bytes each time; put it back from a backup, or reissue it",
            ));
        } else if manifest.filter.is_some() {
            return Err(lost("it went through a filter, which the archive does not keep; run its input again"));
        } else {
            manifest.content_hash = Some(part.sha256.to_string());
        }
        let (_, renderer) = match workshop.revived.take().filter(|(set, _)| *set == recipe.sources) {
            Some(same) => workshop.revived.insert(same),
            None => {
                let sources = self.ledger.get_one::<Sources>(Table::Sources, &recipe.sources.to_string())?;
                let mut files = BTreeMap::new();
                for (name, digest) in
                    sources.iter().flat_map(Sources::iter).filter(|it| !workshop.model.is_engine(it.0))
                {
                    files.insert(
                        name.into(),
                        self.ledger.kit(digest)?.ok_or_else(|| lost(&format!("{name} is not in the archive")))?,
                    );
                }
                let renderer = workshop.model.revived(files).ok_or_else(|| lost("this renderer reads no archive"))?;
                workshop.revived.insert((recipe.sources, renderer))
            }
        };
        // A receipt that names no edition leaves each to be tried, from the newest on.
        manifest.terms.edition = part.edition;
        loop {
            let document = renderer.render(&manifest).map_err(|failure| lost(&failure.message))?;
            let bytes = if part.is_xml { document.xml.unwrap_or_default().into() } else { document.bytes };
            match document.edition {
                _ if Digest::of(&bytes) == part.sha256 => return Ok(bytes),
                Some(edition @ 2..) if manifest.edition().is_none_or(|asked| asked == edition) => {
                    manifest.terms.edition = Some(edition - 1);
                }
                _ => return Err(lost("this version renders it with other bytes")),
            }
        }
    }
}

fn lost(key: &str, revision: u32, cause: &str) -> ArchiveError {
    ArchiveError::Lost { key: key.into(), revision, cause: cause.into() }
}
