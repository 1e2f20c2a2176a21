//! Replacing issued documents on purpose: intent first, and only the digest expected.

use std::io::Read;

use jiff::Timestamp;

use super::booking::Booking;
use super::issuer::Rendered;
use super::task::Job;
use super::{Issued, LocalIssuer, Outcome, Records, RunError};
use crate::commit::{Action, Commit, CommitError, Committer, Receipt};
use crate::ledger::archive::Kept;
use crate::ledger::{Changes, Ledger, Table};

/// Commits what was `rendered` for `jobs`, and answers in their order. Their intents stay until they are booked.
pub(super) fn reissue(
    local: &LocalIssuer<'_>,
    ledger: &mut Ledger,
    jobs: &[&Job],
    rendered: Vec<Outcome<Rendered>>,
    records: Records,
) -> Result<Vec<Outcome<(Booking, Issued)>>, RunError> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let (mut intents, mut commits, mut bookings) = (Changes::new(), Vec::new(), Vec::new());
    for (job, outcome) in jobs.iter().zip(&rendered) {
        let Outcome::Done(rendered) = outcome else { continue };
        let mut commit = rendered.commit(&job.manifest);
        commit.replaces = local.committer.digest(commit.target.key.as_str())?;
        let action = commit.decide(commit.replaces).unwrap_or(Action::Replace);
        let (receipt, sources) = (commit.receipt(action, Timestamp::now()), rendered.document.sources.clone());
        let mut booking =
            Booking::new(job, receipt, sources, rendered.document.findings.clone(), action == Action::Replace, records);
        if let Some(old) = job.prior.entry().filter(|old| old.revision < booking.entry.revision) {
            booking.history = ledger.history(&booking.key)?;
            booking.history.push(old.receipt.clone());
        }
        let mut leaving =
            Vec::from_iter(commit.replaces.filter(|_| action == Action::Replace).map(|old| (job.name.clone(), old)));
        if let Some(old) = booking.vacated()
            && local.committer.digest(old.target.key.as_str())? == Some(old.sha256)
        {
            leaving.push((old.target.key.clone(), old.sha256));
        }
        for (name, sha256) in leaving {
            let kept = Kept::planned(&booking.key, sha256);
            kept.announce(ledger, &mut intents)?;
            booking.kept.push((name, kept));
        }
        intents.put(Table::Intent, &booking.key, &booking);
        commits.push(commit);
        bookings.push(booking);
    }
    ledger.commit(&intents)?;
    ledger.check_hold()?;
    Kept::make(local.committer, &bookings.iter().flat_map(|booking| &booking.kept).collect::<Vec<_>>())?;
    let mut answers = local.committer.commit_batch(&commits)?.into_iter().zip(bookings);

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
            vacate(local.committer, booking)?;
        }
    }
    Ok(outcomes)
}

/// Finishes each reissue whose file was replaced before a crash, and returns those to be booked.
///
/// An intent whose file is not in place stays until its key has moved on. Its run may be frozen rather than dead, and
/// still replace the file when it wakes.
pub(super) fn recover(
    committer: &dyn Committer,
    ledger: &mut Ledger,
    changes: &mut Changes,
) -> Result<Vec<Booking>, RunError> {
    let mut finished = Vec::new();
    for (key, booking) in ledger.scan::<Booking>(Table::Intent, "").collect::<Result<Vec<_>, _>>()? {
        let has_moved_on = ledger.revision(&key)?.is_some_and(|(revision, _)| revision >= booking.entry.revision);
        if has_moved_on {
            changes.remove(Table::Intent, &key);
        } else if is_in_place(committer, &booking.entry.receipt)? {
            changes.remove(Table::Intent, &key);
            vacate(committer, &booking)?;
            finished.push(booking);
        }
    }
    Ok(finished)
}

/// The same outside a run, with nobody to tell.
pub(crate) fn finish_reissues(committer: &dyn Committer, ledger: &mut Ledger) -> Result<(), RunError> {
    let mut changes = Changes::new();
    for booking in recover(committer, ledger, &mut changes)? {
        booking.write(changes.put(Table::Sources, &booking.sources.digest().to_string(), &booking.sources));
    }
    Ok(ledger.commit(&changes)?)
}

/// Committing it again checks its digest, and makes it durable if the crash came before the sync.
fn is_in_place(committer: &dyn Committer, receipt: &Receipt) -> Result<bool, CommitError> {
    let Some(file) = committer.read(receipt.target.key.as_str())? else { return Ok(false) };
    let mut bytes = Vec::new();
    (file.take(receipt.size_bytes + 1).read_to_end(&mut bytes))
        .map_err(|error| CommitError::storage("read", &receipt.target.key, error))?;
    Ok(committer.commit(Commit::new(&receipt.job_id, receipt.target.clone(), &bytes, receipt.sha256))?.is_ok())
}

fn vacate(committer: &dyn Committer, booking: &Booking) -> Result<(), CommitError> {
    booking.vacated().map_or(Ok(()), |old| committer.remove(&old.target.key, old.sha256))
}
