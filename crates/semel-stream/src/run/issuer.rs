//! Render, then commit: the part of a run that needs no ledger, and so can happen on any machine.

use std::num::NonZero;
use std::thread;

use semel_core::{Digest, RetryPolicy};
use serde::{Deserialize, Serialize};

use super::RunError;
use crate::commit::{Commit, Committer, Receipt, Refusal, Target};
use crate::engine::{EngineError, RenderEngine};
use crate::finish::{Companion, Extent, Unlock};
use crate::record::{Exports, check_exports};
use crate::{Document, Failure, Finding, Manifest, OutputKey, Sources, code};

/// Turns manifests into committed documents without replacing any. Several threads may call it at once.
pub trait Issuer: Sync {
    /// Returns one outcome for each manifest, in their order.
    fn issue(&self, manifests: &[Manifest]) -> Result<Vec<Outcome>, RunError>;

    /// Like [`issue`](Self::issue), but shows each document to `approve`, with its manifest's index, before it is
    /// committed, and rejects it on an error. The default is for an issuer that never sees documents, and asks nothing.
    fn issue_if(
        &self,
        manifests: &[Manifest],
        _approve: &mut dyn FnMut(usize, &Document) -> Result<(), Failure>,
    ) -> Result<Vec<Outcome>, RunError> {
        self.issue(manifests)
    }

    /// Renders without committing, for documents whose numbers are provisional. With `None`, the run does that itself.
    fn draft(&self, _manifests: &[Manifest]) -> Option<Result<Vec<Outcome<Document>>, RunError>> {
        None
    }

    /// The most manifests that one call may hold.
    fn max_batch_size(&self) -> usize;

    /// How many calls at once keep it busy. Three let one batch render and one wait while a third is synced.
    fn batches_in_flight(&self) -> usize {
        3
    }
}

/// What became of one manifest.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome<T = Issued> {
    /// It succeeded.
    Done(T),
    /// It failed for good, after this many attempts.
    Rejected(Failure, NonZero<u32>),
    /// The run was stopped first.
    Abandoned,
}

impl<T> Outcome<T> {
    pub(super) fn rejected(failure: impl Into<Failure>) -> Self {
        Self::Rejected(failure.into(), NonZero::<u32>::MIN)
    }

    pub(crate) fn done(&self) -> Option<&T> {
        if let Self::Done(value) = self { Some(value) } else { None }
    }

    pub(crate) fn and_then<U>(self, next: impl FnOnce(T) -> Outcome<U>) -> Outcome<U> {
        match self {
            Self::Done(value) => next(value),
            Self::Rejected(failure, attempts) => Outcome::Rejected(failure, attempts),
            Self::Abandoned => Outcome::Abandoned,
        }
    }
}

/// A committed document. As JSON it is the receipt with the further fields beside its own.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Issued {
    /// The proof of its commit.
    #[serde(flatten)]
    pub receipt: Receipt,
    /// How many pages it has.
    pub page_count: u32,
    /// What its bytes depend on besides the manifest.
    pub sources: Sources,
    /// What the template's author should hear.
    pub warnings: Vec<String>,
    /// What looks wrong on its pages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<Finding>,
    /// What its template has exported.
    #[serde(default, skip_serializing_if = "Exports::is_empty")]
    pub exports: Exports,
}

/// The issuer that renders with an engine and commits with a committer, retrying timeouts.
#[derive(Clone, Copy)]
pub struct LocalIssuer<'a> {
    engine: &'a dyn RenderEngine,
    pub(crate) committer: &'a dyn Committer,
    retry: RetryPolicy,
    pub(crate) denies_warnings: bool,
    pub(super) unlock: Option<Unlock>,
    pub(super) extent: Extent,
}

/// A rendered document, and where it may go.
pub(super) struct Rendered {
    pub document: Document,
    pub target: Target,
}

impl Rendered {
    pub(super) fn commit<'a>(&'a self, manifest: &'a Manifest) -> Commit<'a> {
        Commit::new(&manifest.job_id, self.target.clone(), &self.document.bytes, self.document.sha256)
    }

    pub(super) fn xml(&self) -> Option<Companion> {
        let text = self.document.xml.as_ref()?;
        Some(Companion { key: self.target.key.xml()?, sha256: Digest::of(text), size_bytes: text.len() as u64 })
    }

    /// `receipt` is that of the PDF alone.
    pub(super) fn issued(&self, receipt: Receipt) -> Issued {
        let Document { page_count, sources, warnings, findings, exports, finish, edition, .. } = &self.document;
        Issued {
            receipt: Receipt { xml: self.xml(), finish: *finish, edition: *edition, ..receipt },
            page_count: *page_count,
            sources: sources.clone(),
            warnings: warnings.clone(),
            findings: findings.clone(),
            exports: exports.clone(),
        }
    }
}

impl<'a> LocalIssuer<'a> {
    /// An issuer with the default [`RetryPolicy`].
    pub fn new(engine: &'a dyn RenderEngine, committer: &'a dyn Committer) -> Self {
        Self {
            engine,
            committer,
            retry: RetryPolicy::default(),
            denies_warnings: false,
            unlock: None,
            extent: Extent::Whole,
        }
    }

    /// Sets how timeouts are retried. Each wait is between half and all of the policy's.
    pub fn with_retry(self, retry: RetryPolicy) -> Self {
        Self { retry, ..self }
    }

    /// Sets whether a document with a warning or a finding is rejected, as [`code::RENDER_WARNING`].
    pub fn with_warnings_denied(self, denies_warnings: bool) -> Self {
        Self { denies_warnings, ..self }
    }

    /// Lets it issue documents that have a password.
    pub fn with_unlock(self, unlock: Unlock) -> Self {
        Self { unlock: Some(unlock), ..self }
    }

    /// Leaves out signatures, for a dry run. It has no effect with a committer that is durable.
    pub fn without_signing(self) -> Self {
        if self.committer.is_durable() { self } else { Self { extent: Extent::Unsigned, ..self } }
    }

    /// A finished document whose file is there already has that file's bytes. Bytes other than a manifest's
    /// `content_hash` are rejected.
    pub(super) fn render(&self, manifests: &[Manifest]) -> Result<Vec<Outcome<Rendered>>, RunError> {
        let recognised = self.recognise(manifests)?;
        let open = manifests.iter().zip(&recognised).filter(|(_, outcome)| outcome.is_none());
        let open: Vec<_> = open.map(|(manifest, _)| manifest).collect();
        let mut rendered = self.attempt(open.iter().copied(), self.extent)?;
        self.keep_issued_bytes(&open, &mut rendered)?;
        let mut rendered = rendered.into_iter();
        let conclude = |(manifest, outcome): (&Manifest, Option<Outcome<Document>>)| {
            let outcome = outcome.or_else(|| rendered.next()).unwrap_or(Outcome::Abandoned);
            outcome.and_then(|document| self.approve(manifest, document).map_or_else(Outcome::rejected, Outcome::Done))
        };
        Ok(manifests.iter().zip(recognised).map(conclude).collect())
    }

    /// Renders, and tries again what timed out or met an outage.
    pub(super) fn attempt<'m>(
        &self,
        manifests: impl Iterator<Item = &'m Manifest>,
        extent: Extent,
    ) -> Result<Vec<Outcome<Document>>, RunError> {
        let manifests: Vec<_> = manifests.collect();
        let mut outcomes: Vec<_> = manifests.iter().map(|_| Outcome::Abandoned).collect();
        let mut waiting: Vec<usize> = (0..manifests.len()).collect();
        let mut attempt = NonZero::<u32>::MIN;
        while !waiting.is_empty() {
            let mut batch: Vec<_> = waiting.iter().map(|&index| manifests[index].clone()).collect();
            batch.iter_mut().filter(|it| it.needs_finishing()).for_each(|manifest| manifest.terms.extent = extent);
            let results = match self.engine.render_batch(&batch) {
                Err(EngineError::Interrupted) => break,
                Ok(results) if results.len() < batch.len() => {
                    return Err(EngineError::MissingResult(results.len()).into());
                }
                Ok(results) if results.len() > batch.len() => return Err(EngineError::UnknownUnit(batch.len()).into()),
                results => results?,
            };
            for (index, result) in std::mem::take(&mut waiting).into_iter().zip(results) {
                let is_outage = result.outcome.as_ref().is_err_and(|failure| failure.code == code::FINISH_OUTAGE);
                if (result.status().is_retryable() || is_outage) && self.retry.should_retry(attempt.get()) {
                    waiting.push(index);
                    continue;
                }
                outcomes[index] = match result.outcome {
                    Ok(document) => Outcome::Done(document),
                    Err(failure) => Outcome::Rejected(failure, attempt),
                };
            }
            if !waiting.is_empty() {
                thread::sleep(self.retry.delay_for(attempt.get()).mul_f64(0.5 + fastrand::f64() / 2.0));
                attempt = attempt.saturating_add(1);
            }
        }
        Ok(outcomes)
    }

    pub(crate) fn documents(&self, manifests: &[Manifest]) -> Result<Vec<Outcome<Document>>, RunError> {
        let document = |outcome: Outcome<Rendered>| outcome.and_then(|rendered| Outcome::Done(rendered.document));
        Ok(self.render(manifests)?.into_iter().map(document).collect())
    }

    pub(super) fn commit(
        &self,
        mut rendered: Vec<Outcome<Rendered>>,
        manifests: &[Manifest],
    ) -> Result<Vec<Outcome>, RunError> {
        self.check_xml(&mut rendered)?;
        self.announce_seals(&rendered)?;
        let commits: Vec<_> = (rendered.iter().zip(manifests))
            .filter_map(|(outcome, manifest)| Some(outcome.done()?.commit(manifest)))
            .collect();
        let mut answers = self.committer.commit_batch(&commits)?.into_iter();
        let mut answers: Vec<_> = rendered.iter().map(|outcome| outcome.done().and_then(|_| answers.next())).collect();
        self.adopt_earlier_files(manifests, &mut rendered, &mut answers)?;
        let mut placed = Vec::new();
        for ((mut outcome, manifest), mut answer) in rendered.into_iter().zip(manifests).zip(answers) {
            if let (Outcome::Done(rendered), Some(Err(Refusal::Conflict { .. }))) = (&mut outcome, &answer)
                && rendered.document.finish.is_some()
            {
                answer = self.commit_found(manifest, rendered)?.map(Ok).or(answer);
            }
            placed.push(outcome.and_then(|rendered| match answer {
                Some(Ok(receipt)) => Outcome::Done((rendered, receipt)),
                Some(Err(refusal)) => Outcome::rejected(refusal),
                None => Outcome::Abandoned,
            }));
        }
        self.commit_xml(&mut placed)?;
        let issued = |(rendered, receipt): (Rendered, Receipt)| Outcome::Done(rendered.issued(receipt));
        Ok(placed.into_iter().map(|outcome| outcome.and_then(issued)).collect())
    }

    fn approve(&self, manifest: &Manifest, document: Document) -> Result<Rendered, Failure> {
        let key: OutputKey = manifest.validate()?;
        let document = self.seal(manifest, document)?;
        match manifest.content_hash.as_ref().and_then(|hash| hash.parse().ok()) {
            Some(declared) if declared != document.sha256 => {
                Err(Refusal::Integrity { key, declared, actual: document.sha256 }.into())
            }
            _ => {
                if self.denies_warnings {
                    deny_warnings(manifest, &document)?;
                }
                check_exports(&manifest.terms, &document.exports)?;
                Ok(Rendered { document, target: self.target(key) })
            }
        }
    }
}

/// Bytes that a manifest asks for by their digest are let through, so that a lost document can be made again.
pub(crate) fn deny_warnings(manifest: &Manifest, document: &Document) -> Result<(), Failure> {
    let lines: Vec<_> = document.findings.iter().map(Finding::to_string).chain(document.warnings.clone()).collect();
    if lines.is_empty() || manifest.content_hash.is_some() {
        return Ok(());
    }
    Err(Failure::new(code::RENDER_WARNING, lines.join("\n")))
}

impl Issuer for LocalIssuer<'_> {
    fn issue(&self, manifests: &[Manifest]) -> Result<Vec<Outcome>, RunError> {
        self.issue_if(manifests, &mut |_, _| Ok(()))
    }

    fn issue_if(
        &self,
        manifests: &[Manifest],
        approve: &mut dyn FnMut(usize, &Document) -> Result<(), Failure>,
    ) -> Result<Vec<Outcome>, RunError> {
        let approved = |(index, outcome): (usize, Outcome<Rendered>)| {
            outcome.and_then(|rendered| {
                approve(index, &rendered.document).map_or_else(Outcome::rejected, |()| Outcome::Done(rendered))
            })
        };
        let rendered: Vec<_> = self.render(manifests)?.into_iter().enumerate().map(approved).collect();
        self.commit(rendered, manifests)
    }

    fn max_batch_size(&self) -> usize {
        self.engine.max_batch_size()
    }
}
