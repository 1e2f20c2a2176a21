//! Replacing issued documents on purpose: after the whole input is read, intent first, and only the digest expected.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek};

use jiff::Timestamp;

use super::intake::{Intake, Place};
use super::plan::{OnChange, Order, Step};
use super::press::Rendered;
use super::seen::{Fate, Sighting};
use super::settle::Booking;
use super::{Issued, Outcome, Run, RunError};
use crate::commit::{Action, Commit, CommitError};
use crate::ledger::{Changes, Table};

/// Deferred records, as JSON in an unnamed temporary file.
pub(super) type Spool = BufWriter<File>;

impl Run<'_> {
    pub(super) fn defer(&mut self, place: &Place, intake: &Intake) -> Result<(), RunError> {
        if place.sighting == Sighting::First {
            self.seen.settle(&place.key, Fate::Deferred);
        }
        self.deferred_count += 1;
        let spool = match &mut self.deferred {
            Some(spool) => spool,
            none => none.insert(BufWriter::new(tempfile::tempfile()?)),
        };
        Ok(serde_json::to_writer(spool, &(place, intake)).map_err(io::Error::from)?)
    }

    /// The second pass. By now every rival of a key is known, so `--overwrite` never picks a winner among two records.
    pub(super) fn reissue_deferred(&mut self) -> Result<(), RunError> {
        let Some(spool) = self.deferred.take().filter(|_| !self.is_ending()) else { return Ok(()) };
        let mut file = spool.into_inner().map_err(io::IntoInnerError::into_error)?;
        file.rewind()?;
        let mut records = serde_json::Deserializer::from_reader(BufReader::new(file)).into_iter();
        let press = self.press;
        self.deferred_count = 0;
        self.pass(&press, &mut |_| Ok(records.next().transpose().map_err(io::Error::from)?), OnChange::Reissue)
    }

    /// Renders and commits a batch's [`Step::Reissue`]s, and answers them in order.
    pub(super) fn reissue(&mut self, batch: &[(Place, Step)]) -> Result<Vec<Outcome<(Booking, Issued)>>, RunError> {
        let orders: Vec<&Order> = batch
            .iter()
            .filter_map(|(_, step)| if let Step::Reissue(order) = step { Some(&**order) } else { None })
            .collect();
        if orders.is_empty() {
            return Ok(Vec::new());
        }
        let manifests: Vec<_> = orders.iter().map(|order| order.candidate.request.manifest.clone()).collect();
        let rendered = self.press.render(&manifests)?;

        let (mut intents, mut commits, mut bookings) = (Changes::new(), Vec::new(), Vec::new());
        for ((order, manifest), outcome) in orders.iter().zip(&manifests).zip(&rendered) {
            let Outcome::Done(rendered) = outcome else { continue };
            let mut commit = rendered.commit(manifest);
            commit.replaces = self.press.committer.digest(commit.target.key.as_str())?;
            let booking = self.intend(order, &commit, rendered)?;
            intents.put(Table::Intent, &booking.key, &booking);
            commits.push(commit);
            bookings.push(booking);
        }
        self.ledger.commit(&intents)?;
        let mut answers = self.press.committer.commit_batch(&commits)?.into_iter().zip(bookings);

        let conclude = |outcome: Outcome<Rendered>| {
            outcome.and_then(|rendered| match answers.next() {
                Some((Ok(receipt), booking)) => Outcome::Done((booking, rendered.issued(receipt))),
                Some((Err(refusal), _)) => Outcome::rejected(refusal),
                None => Outcome::Abandoned,
            })
        };
        let outcomes: Vec<_> = rendered.into_iter().map(conclude).collect();
        for outcome in &outcomes {
            if let Outcome::Done((booking, _)) = outcome {
                self.vacate(booking)?;
            }
        }
        Ok(outcomes)
    }

    fn intend(&mut self, order: &Order, commit: &Commit<'_>, rendered: &Rendered) -> Result<Booking, RunError> {
        let action = commit.decide(commit.replaces).unwrap_or(Action::Replace);
        let mut booking =
            Booking::new(order, commit.receipt(action, Timestamp::now()), rendered.document.sources.clone());
        match &order.candidate.entry {
            Some(old) if old.revision < booking.entry.revision => {
                booking.history = self.ledger.history(&booking.key)?;
                booking.history.push(old.receipt.clone());
            }
            // The file that it replaces was issued under a ledger that is lost.
            None if action == Action::Replace => booking.entry.revision = 2,
            _ => {}
        }
        Ok(booking)
    }

    fn vacate(&self, booking: &Booking) -> Result<(), CommitError> {
        booking.vacated().map_or(Ok(()), |old| self.press.committer.remove(&old.target.key, old.sha256))
    }

    /// Finishes each reissue whose file was replaced before a crash, and forgets the others.
    pub(super) fn recover_intents(&mut self) -> Result<(), RunError> {
        let committer = self.press.committer;
        let mut changes = Changes::new();
        for (key, booking) in self.ledger.scan::<Booking>(Table::Intent, "").collect::<Result<Vec<_>, _>>()? {
            changes.remove(Table::Intent, &key);
            let receipt = &booking.entry.receipt;
            let Some(file) = committer.read(receipt.target.key.as_str())? else { continue };
            let mut bytes = Vec::new();
            (file.take(receipt.size_bytes + 1).read_to_end(&mut bytes))
                .map_err(|error| CommitError::storage("read", &receipt.target.key, error))?;
            // Committing it again checks its digest, and makes it durable if the crash came before the sync.
            if committer.commit(Commit::new(&receipt.job_id, receipt.target.clone(), &bytes, receipt.sha256))?.is_ok() {
                self.vacate(&booking)?;
                self.book(&booking, &mut changes);
            }
        }
        Ok(self.ledger.commit(&changes)?)
    }
}
