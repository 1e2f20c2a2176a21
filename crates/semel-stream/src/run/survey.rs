//! What only the whole of an input can tell, found out before any of it is issued.

use std::collections::HashMap;

use super::seen::{Seen, Sighting};
use super::task::{Content, Task, contested};
use super::{BoxError, Item, RunError};
use crate::Failure;
use crate::record::{Sums, Totals};

/// What an input holds, as far as that can be said without a ledger and without rendering.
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
        mut read: impl FnMut() -> Result<I, BoxError>,
        sums: Option<&Sums>,
    ) -> Result<Self, RunError> {
        let survey = Self::default().count(read().map_err(RunError::Input)?, sums)?;
        if survey.rivals.is_empty() {
            return Ok(survey);
        }
        // The first record of such a key was counted before its rival came.
        Self { rivals: survey.rivals, ..Self::default() }.count(read().map_err(RunError::Input)?, sums)
    }

    fn count(
        mut self,
        items: impl Iterator<Item = Result<Item, BoxError>>,
        sums: Option<&Sums>,
    ) -> Result<Self, RunError> {
        let mut seen = Seen::default();
        self.totals = sums.map(Sums::zero);
        for (item, offset) in items.zip(1..) {
            let Task { place, content } = self.judge(Task::of(item.map_err(RunError::Input)?, offset, &mut seen));
            if let Sighting::Rival(first) = place.sighting {
                self.rivals.entry(place.key).or_insert([first, place.line]);
            }
            let amounts = match content {
                Content::Job(job) => sums.map(|sums| sums.of(&job.manifest.variables, job.is_grouped)).transpose(),
                Content::Invalid(failure) => Err(failure),
                Content::Erased => continue,
                Content::Repeat => {
                    self.repeats += 1;
                    self.first_repeat.get_or_insert(place.line);
                    continue;
                }
            };
            match amounts {
                Ok(amounts) => {
                    self.documents += 1;
                    if let Some((totals, amounts)) = self.totals.as_mut().zip(amounts) {
                        totals.add(&amounts).ok_or(RunError::TotalTooLarge)?;
                    }
                }
                Err(failure) => {
                    self.faulty += 1;
                    self.first_fault.get_or_insert((place.line, failure));
                }
            }
        }
        Ok(self)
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
