//! Replacing issued documents on purpose: intent first, and only the digest expected.

use std::io::Read;

use jiff::Timestamp;

use super::booking::Booking;
use super::issuer::Rendered;
use super::task::Job;
use super::{Issued, LocalIssuer, Outcome, RunError};
use crate::commit::{Action, Commit, CommitError, Committer, Receipt};
use crate::ledger::{Changes, Ledger, Table};

/// Renders and commits `jobs`, and answers in their order. Their intents stay until they are booked.
pub(super) fn reissue(
    local: &LocalIssuer<'_>,
    ledger: &mut Ledger,
    jobs: &[&Job],
) -> Result<Vec<Outcome<(Booking, Issued)>>, RunError> {
    if jobs.is_empty() {
        return Ok(Vec::new());
    }
    let manifests: Vec<_> = jobs.iter().map(|job| job.manifest.clone()).collect();
    let rendered = local.render(&manifests)?;

    let (mut intents, mut commits, mut bookings) = (Changes::new(), Vec::new(), Vec::new());
    for (job, outcome) in jobs.iter().zip(&rendered) {
        let Outcome::Done(rendered) = outcome else { continue };
        let mut commit = rendered.commit(&job.manifest);
        commit.replaces = local.committer.digest(commit.target.key.as_str())?;
        let action = commit.decide(commit.replaces).unwrap_or(Action::Replace);
        let (receipt, sources) = (commit.receipt(action, Timestamp::now()), rendered.document.sources.clone());
        let mut booking =
            Booking::new(job, receipt, sources, rendered.document.findings.clone(), action == Action::Replace);
        if let Some(old) = job.prior.entry().filter(|old| old.revision < booking.entry.revision) {
            booking.history = ledger.history(&booking.key)?;
            booking.history.push(old.receipt.clone());
        }
        intents.put(Table::Intent, &booking.key, &booking);
        commits.push(commit);
        bookings.push(booking);
    }
    ledger.commit(&intents)?;
    ledger.check_hold()?;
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
