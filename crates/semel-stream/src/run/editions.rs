//! Telling a changed document from one that an earlier edition of the renderer made.
//!
//! A document is first rendered in the newest edition. If other bytes were issued and no receipt says by which edition,
//! the earlier ones are tried in turn. Only when none gives those bytes has the document changed.

use semel_core::Digest;

use super::issuer::Rendered;
use super::{LocalIssuer, Outcome, RunError};
use crate::commit::{CommitError, Receipt, Refusal, in_parallel};
use crate::finish::Extent;
use crate::{Document, Manifest};

/// A document that an earlier edition may have made.
pub(super) struct Sought {
    index: usize,
    /// It asks for the next edition to try.
    manifest: Manifest,
}

impl Sought {
    /// `None` if `tried` is of the only edition that there is to try.
    pub(super) fn new(index: usize, manifest: &Manifest, tried: &Document) -> Option<Self> {
        let issued_in = manifest.edition().or(manifest.terms.issued.and_then(|issued| issued.edition));
        let tried = tried.edition.filter(|&tried| tried > 1 && issued_in != Some(tried))?;
        Some(Self { index, manifest: manifest.clone().in_edition(tried - 1) })
    }

    /// Tells the renderer which bytes are hoped for, as one edition may have had several ways.
    fn hoping_for(mut self, sha256: Digest) -> Self {
        self.manifest.content_hash = Some(sha256.to_string());
        self
    }

    fn earlier(self) -> Option<Self> {
        let tried = self.manifest.edition().filter(|&tried| tried > 1)?;
        Some(Self { manifest: self.manifest.in_edition(tried - 1), ..self })
    }
}

impl LocalIssuer<'_> {
    /// Answers, by index, for those that `recognised` takes in some edition. It also answers for one whose render
    /// fails or is abandoned, since nothing is then known, and that must not pass for a change.
    pub(super) fn seek(
        &self,
        mut sought: Vec<Sought>,
        extent: Extent,
        recognised: impl Fn(usize, Document) -> Result<Option<Document>, CommitError>,
    ) -> Result<Vec<(usize, Outcome<Document>)>, RunError> {
        let mut found = Vec::new();
        while !sought.is_empty() {
            let outcomes = self.attempt(sought.iter().map(|it| &it.manifest), extent)?;
            for (one, outcome) in std::mem::take(&mut sought).into_iter().zip(outcomes) {
                let outcome = match outcome {
                    Outcome::Done(document) => recognised(one.index, document)?.map(Outcome::Done),
                    failed => Some(failed),
                };
                match outcome {
                    Some(outcome) => found.push((one.index, outcome)),
                    None => sought.extend(one.earlier()),
                }
            }
        }
        Ok(found)
    }

    /// Puts an earlier edition in the place of each render, if that has the bytes which its manifest declares, or those
    /// which it would replace. So a new edition alone reissues nothing.
    pub(super) fn keep_issued_bytes(
        &self,
        manifests: &[&Manifest],
        rendered: &mut [Outcome<Document>],
    ) -> Result<(), RunError> {
        let doubtful = manifests.iter().zip(&*rendered).enumerate().filter(|(_, (manifest, _))| {
            !manifest.is_unique() && (manifest.content_hash.is_some() || manifest.terms.may_replace)
        });
        let sought: Vec<_> =
            doubtful.filter_map(|(index, (manifest, outcome))| Sought::new(index, manifest, outcome.done()?)).collect();
        let digests = in_parallel(&sought, |Sought { manifest, .. }| match &manifest.content_hash {
            Some(declared) => Ok(Vec::from_iter(declared.parse::<Digest>().ok())),
            None => {
                let found = self.committer.digest(&manifest.output_key)?;
                Ok(manifest.terms.issued.map(|issued| issued.sha256).into_iter().chain(found).collect())
            }
        })?;
        let mut issued = vec![Vec::new(); manifests.len()];
        sought.iter().zip(digests).for_each(|(one, digests)| issued[one.index] = digests);
        let is_issued = |index: usize, document: &Document| issued[index].contains(&document.sha256);
        let sought = sought.into_iter().filter_map(|one| {
            let (hoped, newest) = (*issued[one.index].first()?, rendered[one.index].done()?);
            (!is_issued(one.index, newest)).then(|| one.hoping_for(hoped))
        });
        let recognised = |index, document| Ok(Some(document).filter(|it| is_issued(index, it)));
        for (index, outcome) in self.seek(sought.collect(), self.extent, recognised)? {
            rendered[index] = outcome;
        }
        Ok(())
    }

    /// Takes each file that stood in the way of a commit for that document, if an earlier edition made it.
    pub(super) fn adopt_earlier_files(
        &self,
        manifests: &[Manifest],
        rendered: &mut [Outcome<Rendered>],
        answers: &mut [Option<Result<Receipt, Refusal>>],
    ) -> Result<(), RunError> {
        let conflict = |index: usize| match (&answers[index], rendered[index].done()) {
            (Some(Err(Refusal::Conflict { found, .. })), Some(newest)) => Some((*found, &newest.document)),
            _ => None,
        };
        let sought = manifests.iter().enumerate().filter(|(_, manifest)| !manifest.is_unique());
        let sought = sought.filter_map(|(index, manifest)| {
            let (found, newest) = conflict(index)?;
            Some(Sought::new(index, manifest, newest)?.hoping_for(found))
        });
        // The sources of the first render are those that its caller has approved.
        let recognised = |index, document: Document| {
            let is_same =
                |(found, newest): (_, &Document)| document.sha256 == found && document.sources == newest.sources;
            Ok(conflict(index).is_some_and(is_same).then_some(document))
        };
        let mut adopted = Vec::new();
        for (index, outcome) in self.seek(sought.collect(), self.extent, recognised)? {
            let Some(target) = rendered[index].done().map(|newest| newest.target.clone()) else { continue };
            let sealed =
                |document| self.seal(&manifests[index], document).map_or_else(Outcome::rejected, Outcome::Done);
            rendered[index] =
                outcome.and_then(sealed).and_then(|document| Outcome::Done(Rendered { document, target }));
            answers[index] = None;
            adopted.extend(rendered[index].done().map(|_| index));
        }
        if adopted.is_empty() {
            return Ok(());
        }
        self.announce_seals(rendered)?;
        let commit = |&index: &usize| Some(rendered[index].done()?.commit(&manifests[index]));
        let commits: Vec<_> = adopted.iter().filter_map(commit).collect();
        for (index, answer) in adopted.into_iter().zip(self.committer.commit_batch(&commits)?) {
            answers[index] = Some(answer);
        }
        Ok(())
    }
}
