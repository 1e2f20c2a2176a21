//! What only the whole of an input can tell, found out before any of it is issued.

use std::collections::HashMap;

use super::seen::{Seen, Sighting};
use super::task::{Content, Job, Task, contested};
use super::{BoxError, Issuer, Item, LocalIssuer, Outcome, RunError};
use crate::Failure;
use crate::engine::EngineError;
use crate::finish::Extent;
use crate::record::{Exports, Sums, Totals};

/// What an input holds, as far as that can be said without a ledger and without issuing.
///
/// A run that is not given one in [`RunOptions::survey`](super::RunOptions::survey) issues the first record of a key
/// before it can know of a second.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Survey {
    /// How many documents the records make. One that is repeated exactly counts once, and a faulty one not at all.
    pub documents: u64,
    /// The sums over those documents.
    pub totals: Option<Totals>,
    /// How many records are faulty.
    pub faulty: u64,
    /// The line and the fault of the first.
    pub first_fault: Option<(u64, Failure)>,
    /// How many records repeat an earlier one exactly.
    pub repeats: u64,
    /// The line of the first.
    pub first_repeat: Option<u64>,
    /// For each key that has different records, the lines of the first two.
    rivals: HashMap<String, [u64; 2]>,
}

impl Survey {
    /// Reads the items that `read` gives: once, or twice if a key has different records.
    pub fn of<I: Iterator<Item = Result<Item, BoxError>>>(
        read: impl FnMut() -> Result<I, BoxError>,
        sums: Option<&Sums>,
    ) -> Result<Self, RunError> {
        Self::take(read, sums, None)
    }

    /// The same for sums of [exports](Sums::with_exports): `issuer` renders each record that needs it, and commits none.
    pub fn rendering<I: Iterator<Item = Result<Item, BoxError>>>(
        read: impl FnMut() -> Result<I, BoxError>,
        sums: Option<&Sums>,
        issuer: &LocalIssuer<'_>,
    ) -> Result<Self, RunError> {
        Self::take(read, sums, Some(issuer))
    }

    fn take<I: Iterator<Item = Result<Item, BoxError>>>(
        mut read: impl FnMut() -> Result<I, BoxError>,
        sums: Option<&Sums>,
        issuer: Option<&LocalIssuer<'_>>,
    ) -> Result<Self, RunError> {
        let survey = Self::default().count(read().map_err(RunError::Input)?, sums, issuer)?;
        if survey.rivals.is_empty() {
            return Ok(survey);
        }
        // The first record of such a key was counted before its rival came.
        Self { rivals: survey.rivals, ..Self::default() }.count(read().map_err(RunError::Input)?, sums, issuer)
    }

    fn count(
        mut self,
        items: impl Iterator<Item = Result<Item, BoxError>>,
        sums: Option<&Sums>,
        issuer: Option<&LocalIssuer<'_>>,
    ) -> Result<Self, RunError> {
        let (mut seen, mut unrendered) = (Seen::default(), Vec::new());
        self.totals = sums.map(Sums::zero);
        for (item, offset) in items.filter(|item| !item.as_ref().is_ok_and(Item::is_pause)).zip(1..) {
            let Task { place, content } = self.judge(Task::of(item.map_err(RunError::Input)?, offset, &mut seen));
            if let Sighting::Rival(first) = place.sighting {
                self.rivals.entry(place.key).or_insert([first, place.line]);
            }
            let awaits = |job: &Job| sums.is_some_and(|it| it.awaited(&job.manifest.variables) != Default::default());
            match (content, issuer) {
                (Content::Job(job), Some(issuer)) if awaits(&job) => {
                    unrendered.push((place.line, *job));
                    if unrendered.len() >= issuer.max_batch_size() {
                        self.render(issuer, std::mem::take(&mut unrendered), sums)?;
                    }
                }
                (Content::Job(job), _) => self.add(place.line, &job, &Exports::new(), sums)?,
                (Content::Invalid(failure), _) => self.note_fault(place.line, failure),
                (Content::Erased, _) => {}
                (Content::Repeat, _) => {
                    self.repeats += 1;
                    self.first_repeat.get_or_insert(place.line);
                }
            }
        }
        issuer.map_or(Ok(()), |issuer| self.render(issuer, unrendered, sums)).map(|()| self)
    }

    /// A record that is to be numbered gets the first number of its series.
    fn render(
        &mut self,
        issuer: &LocalIssuer<'_>,
        mut jobs: Vec<(u64, Job)>,
        sums: Option<&Sums>,
    ) -> Result<(), RunError> {
        for (_, Job { series, manifest, .. }) in &mut jobs {
            let numbered = series.as_ref().map_or(Ok(()), |series| series.number(1).apply(manifest));
            numbered.map_err(|failure| RunError::Input(failure.into()))?;
        }
        let outcomes = issuer.attempt(jobs.iter().map(|(_, job)| &job.manifest), Extent::Render)?;
        for ((line, job), outcome) in jobs.iter().zip(outcomes) {
            match outcome {
                Outcome::Done(document) => self.add(*line, job, &document.exports, sums)?,
                Outcome::Rejected(failure, _) => self.note_fault(*line, failure),
                Outcome::Abandoned => return Err(EngineError::Interrupted.into()),
            }
        }
        Ok(())
    }

    fn add(&mut self, line: u64, job: &Job, exports: &Exports, sums: Option<&Sums>) -> Result<(), RunError> {
        match sums.map(|sums| sums.of(&job.manifest.variables, Some(exports), job.is_grouped)).transpose() {
            Ok(amounts) => {
                self.documents += 1;
                if let Some((totals, amounts)) = self.totals.as_mut().zip(amounts) {
                    totals.add(&amounts).ok_or(RunError::TotalTooLarge)?;
                }
            }
            Err(failure) => self.note_fault(line, failure),
        }
        Ok(())
    }

    fn note_fault(&mut self, line: u64, failure: Failure) {
        self.faulty += 1;
        if self.first_fault.as_ref().is_none_or(|(first, _)| line < *first) {
            self.first_fault = Some((line, failure));
        }
    }

    /// Refuses every record of a key that has different ones. Any of them may be only a part of its document.
    pub(super) fn judge(&self, mut task: Task) -> Task {
        if let (Content::Job(_) | Content::Repeat, Some(&[_, second])) =
            (&task.content, self.rivals.get(&task.place.key))
        {
            task.content = Content::Invalid(contested(second));
        }
        task
    }
}
