//! Committing finished documents, whose bytes may differ every time: the seal, then the PDF, then its XML.
//!
//! The PDF alone decides who has issued a document. Its XML follows from the record, so anyone can add that later.

use semel_core::Digest;

use super::editions::Sought;
use super::issuer::Rendered;
use super::{LocalIssuer, Outcome, RunError};
use crate::commit::{Commit, CommitError, Receipt, Refusal, Target, in_parallel, read_all};
use crate::finish::{Extent, Finish, unfinished};
use crate::{Document, Failure, Manifest, OutputKey, code};

impl LocalIssuer<'_> {
    /// Settles, without finishing anything, each manifest whose file is there and speaks for itself.
    pub(super) fn recognise(&self, manifests: &[Manifest]) -> Result<Vec<Option<Outcome<Document>>>, RunError> {
        let mut outcomes: Vec<_> = manifests.iter().map(|_| None).collect();
        let finished = manifests.iter().enumerate().filter(|(_, manifest)| manifest.needs_finishing());
        let named: Vec<_> = finished.filter_map(|(index, it)| Some((index, it.validate().ok()?))).collect();
        if named.is_empty() {
            return Ok(outcomes);
        }
        let sizes = self.committer.sizes(&named.iter().map(|(_, name)| name).collect::<Vec<_>>())?;
        let present: Vec<_> = named.into_iter().zip(sizes).filter_map(|(named, size)| size.map(|_| named)).collect();
        let rendered = self.attempt(present.iter().map(|(index, _)| &manifests[*index]), Extent::Render)?;
        let pairs: Vec<_> = present.iter().zip(rendered).collect();
        let mut judged = in_parallel(&pairs, |((index, name), outcome)| match outcome {
            Outcome::Done(document) => self.judge(&manifests[*index], name, document),
            failed => Ok(Some(failed.clone())),
        })?;
        let unknown = pairs.iter().enumerate().filter(|(at, _)| !matches!(judged[*at], Some(Outcome::Done(_))));
        let sought = unknown.filter_map(|(at, ((index, _), it))| Sought::new(at, &manifests[*index], it.done()?));
        let recognised = |at: usize, document| {
            let (index, name) = &present[at];
            Ok(self.judge(&manifests[*index], name, &document)?.and_then(|outcome| outcome.done().cloned()))
        };
        for (at, outcome) in self.seek(sought.collect(), Extent::Render, recognised)? {
            judged[at] = Some(outcome);
        }
        present.iter().zip(judged).for_each(|((index, _), outcome)| outcomes[*index] = outcome);
        Ok(outcomes)
    }

    /// The document with the bytes of the file `name`, if those were made from the same render. `None` if it takes
    /// newly finished bytes to go on.
    fn judge(
        &self,
        manifest: &Manifest,
        name: &OutputKey,
        document: &Document,
    ) -> Result<Option<Outcome<Document>>, CommitError> {
        let Some(bytes) = read_all(self.committer, name.as_str())? else { return Ok(None) };
        let (sha256, render) = (Digest::of(&bytes), document.render_sha256.unwrap_or(document.sha256));
        let issued_seal = manifest.terms.issued.filter(|issued| issued.sha256 == sha256).and_then(|issued| issued.seal);
        if let Some(finish) = Finish::of(manifest, render, (&bytes, sha256), self.unlock)
            && (issued_seal == Some(finish.seal) || self.committer.sizes(&[&finish.announcement()])? != [None])
        {
            return Ok(Some(Outcome::Done(Document { bytes, sha256, finish: Some(finish), ..document.clone() })));
        }
        if manifest.terms.may_replace || !(manifest.is_unique() || issued_seal.is_some()) {
            return Ok(None);
        }
        let message = format!(
            "{name} already exists, and is not known to be made from this record in this way; move it away, or \
             overwrite it on purpose"
        );
        let code = if manifest.content_hash.is_some() { code::COMMIT_INTEGRITY } else { code::COMMIT_CONFLICT };
        Ok(Some(Outcome::rejected(Failure::new(code, message))))
    }

    /// Seals what was just finished. Whatever the engine does, a document that was to be finished and is not, or that
    /// its password does not open, goes no further.
    pub(super) fn seal(&self, manifest: &Manifest, mut document: Document) -> Result<Document, Failure> {
        if manifest.needs_finishing() && document.finish.is_none() {
            let render = document.render_sha256.ok_or_else(unfinished)?;
            let finish = Finish::of(manifest, render, (&document.bytes, document.sha256), self.unlock);
            let unchecked = || Failure::new(code::FINISH_UNEQUIPPED, "it cannot be seen to open with its password");
            document.finish = Some(finish.ok_or_else(unchecked)?);
        }
        let xml = document.xml.as_ref().map(Digest::of);
        match manifest.terms.issued.filter(|_| !manifest.terms.may_replace) {
            Some(issued) if issued.sha256 == document.sha256 && issued.xml.is_some() && issued.xml != xml => {
                Err(Failure::new(code::COMMIT_CONFLICT, "its XML would differ from the one that is issued; reissue it"))
            }
            _ => Ok(document),
        }
    }

    /// Rejects each document whose XML could not follow it, so that no PDF is left without one.
    pub(super) fn check_xml(&self, rendered: &mut [Outcome<Rendered>]) -> Result<(), CommitError> {
        let xml = |(index, outcome): (usize, &Outcome<Rendered>)| Some((index, outcome.done()?.xml()?));
        let companions: Vec<_> = rendered.iter().enumerate().filter_map(xml).collect();
        let found = in_parallel(&companions, |(_, xml)| self.committer.digest(xml.key.as_str()))?;
        for ((index, xml), found) in companions.into_iter().zip(found) {
            if let Some(found) = found.filter(|&found| found != xml.sha256) {
                rendered[index] = Outcome::rejected(Refusal::Conflict { key: xml.key, found });
            }
        }
        Ok(())
    }

    /// From here on, whoever finds one of these files can tell what it was made from.
    pub(super) fn announce_seals(&self, rendered: &[Outcome<Rendered>]) -> Result<(), CommitError> {
        let seals = rendered.iter().filter_map(|outcome| outcome.done()?.document.finish);
        let empty = Digest::of([]);
        let commits: Vec<_> = seals.map(|it| Commit::new("", self.target(it.announcement()), &[], empty)).collect();
        if commits.is_empty() {
            return Ok(());
        }
        for answer in self.committer.commit_batch(&commits)? {
            answer.map_err(|refusal| CommitError::storage("announce files in", self.committer.location(), refusal))?;
        }
        Ok(())
    }

    /// For a document that lost the race for its name, as when two workers had its job.
    pub(super) fn commit_found(
        &self,
        manifest: &Manifest,
        rendered: &mut Rendered,
    ) -> Result<Option<Receipt>, CommitError> {
        let judged = self.judge(manifest, &rendered.target.key, &rendered.document)?;
        let Some(Outcome::Done(found)) = judged else { return Ok(None) };
        if manifest.content_hash.as_ref().is_some_and(|hash| *hash != found.sha256.to_string()) {
            return Ok(None);
        }
        rendered.document = found;
        Ok(self.committer.commit(rendered.commit(manifest))?.ok())
    }

    /// Commits the XML of the documents whose PDFs are in place.
    pub(super) fn commit_xml(&self, placed: &mut [Outcome<(Rendered, Receipt)>]) -> Result<(), CommitError> {
        let (mut indexes, mut commits) = (Vec::new(), Vec::new());
        for (index, (rendered, receipt)) in placed.iter().enumerate().filter_map(|(at, it)| Some((at, it.done()?))) {
            if let Some((xml, text)) = rendered.xml().zip(rendered.document.xml.as_ref()) {
                indexes.push(index);
                commits.push(Commit::new(&receipt.job_id, self.target(xml.key), text.as_bytes(), xml.sha256));
            }
        }
        if commits.is_empty() {
            return Ok(());
        }
        for (index, answer) in indexes.into_iter().zip(self.committer.commit_batch(&commits)?) {
            if let Err(refusal) = answer {
                placed[index] = Outcome::rejected(refusal);
            }
        }
        Ok(())
    }

    pub(super) fn target(&self, key: OutputKey) -> Target {
        Target::new(self.committer.scheme(), key)
    }
}
