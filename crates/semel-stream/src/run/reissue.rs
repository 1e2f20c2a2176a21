//! Replacing issued documents on purpose: intent first, and only the digest expected.

use std::collections::BTreeSet;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use semel_core::Digest;

use super::booking::Booking;
use super::issuer::Rendered;
use super::task::Job;
use super::{Issued, LocalIssuer, Outcome, RunError, RunOptions};
use crate::OutputKey;
use crate::commit::{Action, Commit, CommitError, Committer, Receipt, Refusal, Target};
use crate::ledger::archive::Kept;
use crate::ledger::{Binding, Changes, Ledger, Table};

/// Commits what was `rendered` for `jobs`, and answers in their order. Their intents stay until they are booked.
pub(super) fn reissue(
    local: &LocalIssuer<'_>,
    ledger: &mut Ledger,
    jobs: &[&Job],
    rendered: Vec<Outcome<Rendered>>,
    options: &RunOptions,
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
        let issued = rendered.issued(commit.receipt(action, Timestamp::now()));
        let mut booking = Booking::new(job, &issued, action == Action::Replace, options);
        if let Some(old) = job.prior.entry().filter(|old| old.revision < booking.entry.revision) {
            booking.history = ledger.history(&booking.key)?;
            booking.history.push(old.receipt.clone());
        }
        let mut leaving =
            Vec::from_iter(commit.replaces.filter(|_| action == Action::Replace).map(|old| (job.name.clone(), old)));
        if let Some((xml, text)) = issued.receipt.xml.zip(rendered.document.xml.clone()) {
            let replaces = local.committer.digest(xml.key.as_str())?;
            leaving.extend(replaces.filter(|&old| old != xml.sha256).map(|old| (xml.key, old)));
            booking.xml = Some((text, replaces));
        }
        booking.stale_xml = stale_xml(local.committer, job, &booking.entry.receipt)?;
        for (name, sha256) in vacated(&booking) {
            if local.committer.digest(name.as_str())? == Some(sha256) {
                leaving.push((name.clone(), sha256));
            }
        }
        for (name, sha256) in leaving {
            let kept = Kept::planned(&booking.key, &name, sha256);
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
    local.announce_seals(&rendered)?;
    let mut answers = local.committer.commit_batch(&commits)?.into_iter().zip(bookings);

    let conclude = |outcome: Outcome<Rendered>| {
        outcome.and_then(|rendered| match answers.next() {
            Some((Ok(receipt), booking)) => Outcome::Done((booking, rendered.issued(receipt))),
            Some((Err(refusal), _)) => Outcome::rejected(refusal),
            None => Outcome::Abandoned,
        })
    };
    let outcomes: Vec<_> = rendered.into_iter().map(conclude).collect();
    let done: Vec<_> = outcomes.iter().filter_map(|outcome| Some(&outcome.done()?.0)).collect();
    if let Some(refusal) = commit_xml(local.committer, &done)? {
        return Err(CommitError::storage("reissue into", local.committer.location(), refusal).into());
    }
    done.into_iter().try_for_each(|booking| vacate(local.committer, booking))?;
    Ok(outcomes)
}

/// Finishes each reissue whose file was replaced before a crash, and each single document. Returns those to be booked.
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
        let has_moved_on = ledger.entries(&[&key])?.pop().flatten().is_some_and(|(_, entry)| {
            // The key had no receipt when the intent was stored, and has got one for another file since.
            let is_elsewhere = booking.history.is_empty() && entry.receipt.target != booking.entry.receipt.target;
            entry.revision >= booking.entry.revision || is_elsewhere
        });
        let Receipt { job_id, target, sha256, .. } = &booking.entry.receipt;
        // What an older copy of the ledger intends may have been done, and then moved or erased.
        let is_stale = booking.pdf.is_some() && ledger.is_behind()? && !is_in_place(committer, &booking.entry.receipt)?;
        let has_moved_on = has_moved_on || is_stale;
        let pdf = booking.pdf.as_ref().filter(|_| !has_moved_on).map(|text| BASE64.decode(text).unwrap_or_default());
        let placed = pdf.map(|pdf| committer.commit(Commit::new(job_id, target.clone(), &pdf, *sha256))).transpose()?;
        if has_moved_on || matches!(placed, Some(Err(_))) {
            changes.remove(Table::Intent, &key);
        } else if placed.is_some() || is_in_place(committer, &booking.entry.receipt)? {
            changes.remove(Table::Intent, &key);
            // The reissue has happened, so a refusal must not keep it from its receipt. It shows when the XML is checked.
            commit_xml(committer, &[&booking])?;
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

/// Commits the XML of reissues whose PDFs are in place. Returns the first refusal.
fn commit_xml(committer: &dyn Committer, bookings: &[&Booking]) -> Result<Option<Refusal>, CommitError> {
    let mut commits = Vec::new();
    for booking in bookings {
        if let Some((xml, (text, replaces))) = booking.entry.receipt.xml.as_ref().zip(booking.xml.as_ref()) {
            let target = Target::new(committer.scheme(), xml.key.clone());
            commits.push(Commit { replaces: *replaces, ..Commit::new("", target, text.as_bytes(), xml.sha256) });
        }
    }
    Ok(if commits.is_empty() { None } else { committer.commit_batch(&commits)?.into_iter().find_map(Result::err) })
}

/// An XML must not stay beside a PDF that says something else, also if it never got a receipt.
fn stale_xml(committer: &dyn Committer, job: &Job, new: &Receipt) -> Result<Vec<(OutputKey, Digest)>, CommitError> {
    let booked = job.prior.entry().and_then(|old| Some(old.receipt.xml.as_ref()?.key.clone()));
    let beside = job.name.xml().filter(|_| job.binding.as_ref().is_some_and(Binding::has_xml));
    let mut stale = Vec::new();
    for name in BTreeSet::from_iter(booked.into_iter().chain(beside)) {
        if new.xml.as_ref().is_none_or(|xml| xml.key != name) {
            stale.extend(committer.digest(name.as_str())?.map(|found| (name, found)));
        }
    }
    Ok(stale)
}

/// The superseded files that no new one replaces.
fn vacated(booking: &Booking) -> impl Iterator<Item = (&OutputKey, Digest)> {
    let pdf = booking.vacated().map(|old| (&old.target.key, old.sha256));
    pdf.into_iter().chain(booking.stale_xml.iter().map(|(name, sha256)| (name, *sha256)))
}

fn vacate(committer: &dyn Committer, booking: &Booking) -> Result<(), CommitError> {
    vacated(booking).try_for_each(|(name, sha256)| committer.remove(name, sha256))
}
