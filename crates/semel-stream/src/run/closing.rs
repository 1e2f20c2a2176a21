//! The end of a run: closing old rejects, and summing up the whole output.

use super::books::Books;
use super::seen::{Fate, Seen};
use super::{Ending, RunError, RunOptions, Summary};
use crate::Sources;
use crate::ledger::marks::{Marks, Status};
use crate::ledger::{Binding, Changes, DeadLetter, Ledger, Origin, Table};
use crate::record::Amounts;

pub(super) fn close(books: Books<'_>, ledger: &mut Ledger, seen: &Seen, marks: &Marks) -> Result<Summary, RunError> {
    let Books { options, mut summary, checkpoint, earlier_letters, sources, .. } = books;
    let is_complete = summary.ending == Ending::Complete;
    summary.not_found.extend(options.only.iter().filter(|key| is_complete && seen.first(key).is_none()).cloned());
    summary.void = marks.count(Status::Void);
    let mut changes = Changes::new();
    for row in ledger.scan::<DeadLetter>(Table::DeadLetter, "") {
        let (_, letter) = row?;
        let is_superseded = match seen.fate(&letter.key) {
            _ if letter.run_id.as_ref() == Some(&checkpoint.run_id) => continue,
            Some(Fate::Accepted | Fate::Rejected) => true,
            // A row without a key cannot be followed into another file.
            _ => is_complete && options.only.is_empty() && (letter.key.is_empty() || options.dismiss_old_rejects),
        };
        if is_superseded {
            changes.close_dead_letter(&letter);
        } else {
            summary.open_rejects += 1;
        }
    }
    summary.open_rejects += summary.counts.rejected + earlier_letters.len() as u64;
    if summary.ending != Ending::Interrupted {
        changes.remove(Table::Checkpoint, checkpoint.run_id.as_str());
    }
    ledger.commit(&changes)?;

    summary.warnings.sort_by_key(|warning| warning.line);
    match &ledger.balance {
        Some(balance) => {
            (summary.issued, summary.totals) =
                (balance.issued, summary.input_totals.as_ref().and(balance.totals.clone()))
        }
        None => sum_up(&mut summary, options, ledger, seen, marks)?,
    }
    for (digest, set) in sources {
        let set = set.map_or_else(|| ledger.get_one(Table::Sources, &digest.to_string()), |set| Ok(Some(set)))?;
        for (name, digest) in set.iter().flat_map(Sources::iter) {
            summary.sources.entry(name.into()).or_default().insert(digest);
        }
    }
    Ok(summary)
}

/// Goes through every document of the output.
fn sum_up(
    summary: &mut Summary,
    options: &RunOptions,
    ledger: &mut Ledger,
    seen: &Seen,
    marks: &Marks,
) -> Result<(), RunError> {
    let is_complete = summary.ending == Ending::Complete;
    let is_whole = is_complete && !options.append && options.only.is_empty();
    let mut unoffered = Vec::new();
    for row in ledger.scan::<Binding>(Table::Name, "") {
        let (_, binding) = row?;
        if binding.issued.is_none() {
            continue;
        }
        summary.issued += 1;
        if binding.key().is_some_and(|key| marks.of(key).is_some()) {
            continue;
        }
        let first = binding.key().and_then(|key| seen.first(key));
        let has_vanished = is_whole && first.is_none() && !binding.is_single;
        summary.vanished.extend(binding.key().filter(|_| has_vanished).map(String::from));
        let is_settled = first.map_or(is_complete, |first| matches!(first.fate, Fate::Accepted | Fate::Rejected));
        if options.delivery.is_some() && is_settled && !first.is_some_and(|first| first.is_offered) {
            unoffered.push(binding);
        }
    }
    for binding in unoffered {
        let revision = binding.key().map(|key| ledger.revision(key)).transpose()?.flatten();
        if binding.origin_of(revision.map_or(1, |(revision, _)| revision)) != Origin::Delivered {
            summary.held_back.extend(binding.key().filter(|key| seen.first(key).is_some()).map(String::from));
            summary.unoffered.extend(binding.issued.map(|listing| listing.key.unwrap_or(listing.name.into())));
        }
    }
    summary.vanished.sort();
    summary.unoffered.sort();
    summary.held_back.sort();

    if let Some(mut totals) = summary.input_totals.clone() {
        for row in ledger.scan::<Amounts>(Table::State, Amounts::STATE_PREFIX) {
            let (key, amounts) = row?;
            if seen.fate(&key[Amounts::STATE_PREFIX.len()..]) != Some(Fate::Accepted) {
                totals.add(&amounts).ok_or(RunError::TotalTooLarge)?;
            }
        }
        summary.totals = Some(totals);
    }
    Ok(())
}
