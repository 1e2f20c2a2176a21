//! Writes what became of a batch to the ledger, in one transaction, and only then tells anyone.

use std::num::NonZero;

use jiff::Timestamp;
use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::intake::{Intake, Place};
use super::plan::{Candidate, Order, Step};
use super::seen::{Fate, Sighting};
use super::{Ending, Issued, Outcome, Parcel, Run, RunError};
use crate::commit::Receipt;
use crate::key::fold;
use crate::ledger::{Binding, Changes, DeadLetter, Entry, Listing, Origin, Table};
use crate::record::{Amounts, Outline};
use crate::{Failure, Manifest, Sources, code};

/// A template that puts a record's values into its warnings must not fill the screen or the memory.
const MAX_WARNINGS: usize = 50;

/// Everything that the ledger learns when one document is in place. A reissue stores it beforehand, as its intent.
#[derive(Serialize, Deserialize)]
pub(super) struct Booking {
    pub key: String,
    pub entry: Entry,
    fingerprint: Digest,
    outline: Outline,
    sources: Sources,
    amounts: Option<Amounts>,
    origin: Origin,
    /// If this is a reissue, the key's earlier receipts, the one that it supersedes last.
    pub history: Vec<Receipt>,
}

impl Booking {
    /// Bytes that were issued before keep their receipt.
    pub(super) fn new(order: &Order, receipt: Receipt, sources: Sources) -> Self {
        let Candidate { request, entry, lost, origin, amounts } = &order.candidate;
        let (receipt, revision) = match entry {
            Some(old) if (old.receipt.sha256, &old.receipt.target.key) == (receipt.sha256, &receipt.target.key) => {
                (old.receipt.clone(), old.revision)
            }
            Some(old) => (receipt, old.revision + 1),
            None if lost.as_ref().is_some_and(|listing| listing.sha256 != receipt.sha256) => (receipt, 2),
            None => (receipt, 1),
        };
        Self {
            key: request.manifest.key().into(),
            entry: Entry { receipt, revision, sources: Some(sources.digest()) },
            fingerprint: request.fingerprint,
            outline: order.outline.clone(),
            sources,
            amounts: amounts.clone(),
            origin: *origin,
            history: Vec::new(),
        }
    }

    /// The superseded document, if it has another name than the new one and so has to go.
    pub(super) fn vacated(&self) -> Option<&Receipt> {
        self.history.last().filter(|old| old.target.key != self.entry.receipt.target.key)
    }
}

/// A batch on its way into the ledger.
#[derive(Default)]
pub(super) struct Settlement {
    pub changes: Changes,
    letters: Vec<DeadLetter>,
    parcels: Vec<Parcel>,
    /// The state keys and amounts of documents that were reused by their receipts.
    reused_amounts: Vec<(String, Amounts)>,
}

impl Run<'_> {
    /// `outcomes` answers the batch's [`Step::Issue`]s, in order.
    pub(super) fn settle(&mut self, batch: Vec<(Place, Step)>, outcomes: Vec<Outcome>) -> Result<(), RunError> {
        let mut settlement = Settlement::default();
        let mut reissued = self.reissue(&batch)?.into_iter();
        let mut outcomes = outcomes.into_iter();
        for (place, step) in batch {
            match step {
                Step::Reject(failure, attempts) => self.reject(&place, failure, attempts, &mut settlement),
                Step::Repeat => self.repeat(&place, &mut settlement)?,
                Step::Defer(request) => self.defer(&place, &Intake::Request(request))?,
                Step::Reuse(candidate) => {
                    let Candidate { request, entry, origin, amounts, .. } = *candidate;
                    let entry = entry.expect("only a document with a receipt is reused");
                    self.accept(&place, request.manifest, &entry, origin, amounts.as_ref(), &mut settlement)?;
                    self.summary.counts.reused += 1;
                    settlement.reused_amounts.extend(amounts.map(|amounts| (Amounts::state_key(&place.key), amounts)));
                }
                Step::Issue(order) => {
                    let outcome = match (outcomes.next().unwrap_or(Outcome::Abandoned), order.candidate.issued()) {
                        (Outcome::Rejected(failure, _), Some((name, _))) if failure.code == code::COMMIT_INTEGRITY => {
                            Outcome::rejected(order.altered(name))
                        }
                        (outcome, _) => outcome.and_then(|issued| {
                            Outcome::Done((
                                Booking::new(&order, issued.receipt.clone(), issued.sources.clone()),
                                issued,
                            ))
                        }),
                    };
                    self.conclude(&place, *order, outcome, &mut settlement)?;
                }
                Step::Reissue(order) => {
                    settlement.changes.remove(Table::Intent, &place.key);
                    self.conclude(&place, *order, reissued.next().unwrap_or(Outcome::Abandoned), &mut settlement)?;
                }
            }
        }
        self.commit(settlement)
    }

    fn conclude(
        &mut self,
        place: &Place,
        order: Order,
        outcome: Outcome<(Booking, Issued)>,
        settlement: &mut Settlement,
    ) -> Result<(), RunError> {
        match outcome {
            Outcome::Abandoned => self.end_as(Ending::Interrupted),
            Outcome::Rejected(failure, attempts) => self.reject(place, failure, attempts, settlement),
            Outcome::Done((booking, issued)) => {
                self.book(&booking, &mut settlement.changes);
                let Candidate { request, entry, amounts, .. } = order.candidate;
                self.accept(place, request.manifest, &booking.entry, booking.origin, amounts.as_ref(), settlement)?;
                let counts = &mut self.summary.counts;
                if issued.receipt.reused {
                    counts.reused += 1;
                } else {
                    counts.rendered += 1;
                    counts.reissued += u64::from(booking.entry.revision > entry.map_or(1, |entry| entry.revision));
                }
                for warning in issued.warnings {
                    if self.warnings.len() < MAX_WARNINGS && self.warnings.insert(warning.clone()) {
                        self.observer.warning(&warning);
                    }
                }
            }
        }
        Ok(())
    }

    pub(super) fn book(&mut self, booking: &Booking, changes: &mut Changes) {
        let Booking { key, entry, fingerprint, outline, sources, amounts, origin, history } = booking;
        let name = &entry.receipt.target.key;
        let listing = Listing { key: Some(key.clone()), name: name.clone(), sha256: entry.receipt.sha256 };
        self.sources.store(sources, changes);
        changes.put_entry(key, *fingerprint, entry).put(Table::Outline, key, outline);
        changes.put(Table::Name, &fold(name.as_str()), &Binding { origin: *origin, issued: Some(listing) });
        if let Some(old) = booking.vacated() {
            changes.remove(Table::Name, &fold(old.target.key.as_str()));
        }
        if !history.is_empty() {
            changes.put(Table::History, key, history).remove(Table::State, &Amounts::state_key(key));
        }
        if let Some(amounts) = amounts {
            changes.put(Table::State, &Amounts::state_key(key), amounts);
        }
    }

    fn accept(
        &mut self,
        place: &Place,
        manifest: Manifest,
        entry: &Entry,
        origin: Origin,
        amounts: Option<&Amounts>,
        settlement: &mut Settlement,
    ) -> Result<(), RunError> {
        self.count(place, Fate::Accepted, settlement);
        self.sources.mark_used(entry.sources);
        if let (Some(totals), Some(amounts)) = (&mut self.summary.input_totals, amounts) {
            totals.add(amounts).ok_or(RunError::TotalTooLarge)?;
        }
        if self.options.delivery.is_some() && (origin == Origin::Known || entry.revision > 1) {
            settlement.parcels.push(Parcel { manifest, receipt: entry.receipt.clone(), revision: entry.revision });
        }
        Ok(())
    }

    fn repeat(&mut self, place: &Place, settlement: &mut Settlement) -> Result<(), RunError> {
        match self.seen.first(&place.key).map(|first| (first.fate, first.line)) {
            Some((Fate::Accepted, _)) => {
                self.count(place, Fate::Accepted, settlement);
                self.summary.counts.reused += 1;
            }
            Some((Fate::Rejected, line)) => {
                let failure = Failure::new(code::DUPLICATE_KEY, format!("it repeats line {line}, which was rejected"));
                self.reject(place, failure, NonZero::<u32>::MIN, settlement);
            }
            Some((Fate::Deferred, _)) => self.defer(place, &Intake::Repeat)?,
            // The first row was abandoned, so the run is ending.
            Some((Fate::Open, _)) | None => {}
        }
        Ok(())
    }

    fn reject(&mut self, place: &Place, failure: Failure, attempts: NonZero<u32>, settlement: &mut Settlement) {
        self.count(place, Fate::Rejected, settlement);
        let counts = &mut self.summary.counts;
        counts.rejected += 1;
        counts.altered += u64::from(failure.code == code::COMMIT_CONFLICT);
        counts.timed_out += u64::from(failure.code == code::ENGINE_TIMEOUT);
        let letter = DeadLetter {
            attempts,
            run_id: Some(self.checkpoint.run_id.clone()),
            source_offset: NonZero::new(place.offset),
            line: Some(place.line),
            ..DeadLetter::new(&place.job_id, &place.key, failure, Timestamp::now())
        };
        settlement.changes.add_dead_letter(&letter);
        settlement.letters.push(letter);
    }

    fn count(&mut self, place: &Place, fate: Fate, settlement: &mut Settlement) {
        self.summary.counts.documents += 1;
        if place.sighting == Sighting::First {
            self.seen.settle(&place.key, fate);
        }
        if let Some(letter) = self.earlier_letters.remove(&place.offset) {
            settlement.changes.close_dead_letter(&letter);
        }
        // It stands still at a record that was deferred or abandoned.
        if place.offset == self.checkpoint.committed_offset + 1 {
            self.checkpoint.committed_offset = place.offset;
        }
    }

    fn commit(&mut self, settlement: Settlement) -> Result<(), RunError> {
        let Settlement { mut changes, letters, parcels, reused_amounts } = settlement;
        let keys: Vec<_> = reused_amounts.iter().map(|(key, _)| key.as_str()).collect();
        for ((key, amounts), stored) in reused_amounts.iter().zip(self.ledger.get(Table::State, &keys)?) {
            if stored.as_ref() != Some(amounts) {
                changes.put(Table::State, key, amounts);
            }
        }
        // A batch that receipts alone have settled is as quick to settle again as its checkpoint would be to sync.
        if !changes.is_empty() && self.checkpoint.committed_offset > self.resumed_from {
            self.checkpoint.updated_at = Timestamp::now();
            changes.save_checkpoint(&self.checkpoint);
        }
        self.ledger.commit(&changes)?;

        letters.iter().for_each(|letter| self.observer.rejected(letter));
        self.observer.progress(&self.summary.counts);
        if parcels.is_empty() { Ok(()) } else { self.observer.deliver(&parcels).map_err(RunError::Caller) }
    }
}
