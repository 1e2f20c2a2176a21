//! Writes what became of a batch to the ledger, in one transaction, and only then tells anyone.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::num::NonZero;

use jiff::Timestamp;
use semel_core::Digest;
use serde::de::IgnoredAny;

use super::booking::Booking;
use super::rules::altered;
use super::seen::{Fate, Seen, Sighting};
use super::task::{Content, Job, Place, Prior, Step, Task};
use super::waiting::Waiting;
use super::{
    CommittedDocument, Ending, Issued, Observer, Outcome, PageWarning, Records, RunError, RunOptions, Summary,
};
use crate::key::fold;
use crate::ledger::archive::Recipe;
use crate::ledger::{
    BatchState, Binding, Changes, Checkpoint, DeadLetter, Entry, Ledger, LedgerError, Listing, Origin, RunId, Table,
    to_json,
};
use crate::record::Amounts;
use crate::{Failure, Manifest, Sources, code};

/// A template that puts a record's values into its warnings must not fill the screen or the memory.
const MAX_WARNINGS: usize = 50;
const FINDINGS_TOLD: usize = 10;
const FINDINGS_KEPT: usize = 1000;

/// The accounts of one run.
pub(super) struct Books<'a> {
    pub observer: &'a mut dyn Observer,
    pub options: &'a RunOptions,
    pub summary: Summary,
    pub waiting: Waiting,
    /// How many of those that wait have unchanged records, and what has changed for the last.
    pub unchanged: (u64, String),
    pub checkpoint: Checkpoint,
    /// The offset of the checkpoint that this start found.
    pub resumed_from: u64,
    /// The dead letters left under this run's id by earlier starts, by offset.
    pub earlier_letters: BTreeMap<u64, DeadLetter>,
    /// The sets of sources behind this input's documents. Those that this run has stored are at hand.
    pub sources: HashMap<Digest, Option<Sources>>,
    warnings: HashSet<String>,
}

/// A batch on its way into the ledger.
struct Settlement<'a> {
    ledger: &'a mut Ledger,
    seen: &'a mut Seen,
    changes: Changes,
    letters: Vec<DeadLetter>,
    offered: Vec<CommittedDocument>,
    /// The state keys and amounts of documents that were reused by their receipts.
    reused_amounts: Vec<(String, Amounts)>,
}

impl<'a> Books<'a> {
    /// Takes over from an unfinished run with the same id.
    pub(super) fn open(
        ledger: &mut Ledger,
        options: &'a RunOptions,
        observer: &'a mut dyn Observer,
    ) -> Result<Self, LedgerError> {
        let run_id = options.run_id.clone().filter(|_| options.limit.is_none()).unwrap_or_else(RunId::random);
        let mut earlier_letters = BTreeMap::new();
        for row in ledger.scan::<DeadLetter>(Table::DeadLetter, &format!("{}:", run_id.as_str())) {
            let (_, letter) = row?;
            earlier_letters.extend(letter.source_offset.map(|offset| (offset.get(), letter)));
        }
        // This run may change what another's checkpoint speaks for.
        let mut changes = Changes::new();
        for row in ledger.scan::<IgnoredAny>(Table::Checkpoint, "") {
            let (other, _) = row?;
            if other != run_id.as_str() {
                changes.remove(Table::Checkpoint, &other);
            }
        }
        ledger.commit(&changes)?;

        let mut checkpoint = ledger.checkpoint(&run_id)?.unwrap_or_else(|| Checkpoint::start(run_id, Timestamp::now()));
        Ok(Self {
            observer,
            options,
            summary: Summary::new(options.sums.as_ref()),
            waiting: Waiting::default(),
            unchanged: Default::default(),
            resumed_from: std::mem::take(&mut checkpoint.committed_offset),
            checkpoint,
            earlier_letters,
            sources: HashMap::new(),
            warnings: HashSet::new(),
        })
    }

    /// `issued` answers the batch's [`Step::Issue`]s and [`Step::Number`]s, and `reissued` its [`Step::Reissue`]s, each
    /// in order. Returns the documents to deliver.
    pub(super) fn settle(
        &mut self,
        ledger: &mut Ledger,
        seen: &mut Seen,
        batch: Vec<Task>,
        issued: Vec<Outcome>,
        reissued: Vec<Outcome<(Booking, Issued)>>,
    ) -> Result<Vec<CommittedDocument>, RunError> {
        let (changes, letters, offered, reused_amounts) = Default::default();
        let mut batch_books = Settlement { ledger, seen, changes, letters, offered, reused_amounts };
        let settlement = &mut batch_books;
        let (mut issued, mut reissued) = (issued.into_iter(), reissued.into_iter());
        for Task { place, content } in batch {
            let job = match content {
                Content::Job(job) => job,
                Content::Invalid(failure) => {
                    self.reject(&place, failure, NonZero::<u32>::MIN, settlement);
                    continue;
                }
                Content::Erased => {
                    self.pass_over(&place, settlement);
                    continue;
                }
                Content::Repeat => {
                    self.repeat(place, settlement)?;
                    continue;
                }
            };
            match (&job.step, &job.prior) {
                (Step::Reuse, Prior::Intact(entry)) => {
                    let origin = job.origin_of(entry.revision);
                    self.accept(&place, &job, (entry, job.amounts.as_ref()), origin, settlement)?;
                    self.summary.counts.reused += 1;
                    if self.options.records == Records::Archived && !entry.is_archived {
                        archive_late(&job, entry, &mut settlement.changes);
                    }
                    settlement.reused_amounts.extend(job.amounts.map(|it| (Amounts::state_key(&place.key), it)));
                }
                (Step::PassOver, _) => self.pass_over(&place, settlement),
                (Step::Wait | Step::Reuse, prior) => {
                    if let Prior::Outdated { has_same_record: true, changes, .. } = prior
                        && !changes.is_empty()
                    {
                        self.unchanged = (self.unchanged.0 + 1, changes.join(", "));
                    }
                    self.wait(Task { place, content: Content::Job(job) }, settlement)?;
                }
                (Step::Reject(failure, attempts), _) => {
                    self.conclude(&place, &job, Outcome::Rejected(failure.clone(), *attempts), settlement)?;
                }
                (Step::Issue | Step::Number, _) => {
                    let outcome = to_booking(&job, issued.next().unwrap_or(Outcome::Abandoned), self.options);
                    self.conclude(&place, &job, outcome, settlement)?;
                }
                (Step::Reissue, _) => {
                    let outcome = reissued.next().unwrap_or(Outcome::Abandoned);
                    // If this one failed, the intent may be that of a run which is frozen.
                    if outcome.done().is_some() {
                        settlement.changes.remove(Table::Intent, &place.key);
                    }
                    self.conclude(&place, &job, outcome, settlement)?;
                }
            }
        }
        self.commit(batch_books)
    }

    pub(super) fn book(
        &mut self,
        ledger: &mut Ledger,
        booking: &Booking,
        changes: &mut Changes,
    ) -> Result<(), RunError> {
        booking.keep_first_recipe(ledger, changes)?;
        booking.write(changes);
        let digest = booking.sources.digest();
        if !matches!(self.sources.get(&digest), Some(Some(_))) {
            changes.put(Table::Sources, &digest.to_string(), &booking.sources);
            self.sources.insert(digest, Some(booking.sources.clone()));
        }
        let Some(manifest) = &booking.manifest else { return Ok(()) };
        let document = committed(manifest, &booking.entry);
        self.observer.booking(&document, &mut BatchState { ledger, changes }).map_err(RunError::Caller)
    }

    /// Whatever stops a run first is how it ended.
    pub(super) fn end_as(&mut self, ending: Ending) {
        if !self.is_ending() {
            self.summary.ending = ending;
        }
    }

    pub(super) fn is_ending(&self) -> bool {
        matches!(self.summary.ending, Ending::Interrupted | Ending::GaveUp)
    }

    fn conclude(
        &mut self,
        place: &Place,
        job: &Job,
        outcome: Outcome<(Booking, Issued)>,
        settlement: &mut Settlement<'_>,
    ) -> Result<(), RunError> {
        carry_balance(settlement.ledger, job, &outcome)?;
        match outcome {
            Outcome::Abandoned => self.end_as(Ending::Interrupted),
            Outcome::Rejected(failure, attempts) => {
                self.reject(place, failure, attempts, settlement);
                // What was issued is still owed to its recipient, whatever has happened to the template since.
                if let Prior::Intact(entry) | Prior::Outdated { entry, has_same_record: true, .. } = &job.prior
                    && self.options.delivery.is_some()
                {
                    let name = fold(entry.receipt.target.key.as_str());
                    let binding = settlement.ledger.get_one::<Binding>(Table::Name, &name)?;
                    let origin = binding.map_or(Origin::Known, |binding| binding.origin_of(entry.revision));
                    self.offer(place, job, entry, origin, settlement);
                }
            }
            Outcome::Done((booking, issued)) => {
                self.book(settlement.ledger, &booking, &mut settlement.changes)?;
                let revision = booking.entry.revision;
                let origin = booking.binding().origin_of(revision);
                self.accept(place, job, (&booking.entry, booking.amounts.as_ref()), origin, settlement)?;
                let counts = &mut self.summary.counts;
                if issued.receipt.reused {
                    counts.reused += 1;
                } else {
                    counts.rendered += 1;
                    counts.reissued += u64::from(revision > job.prior.entry().map_or(1, |entry| entry.revision));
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

    fn accept(
        &mut self,
        place: &Place,
        job: &Job,
        (entry, amounts): (&Entry, Option<&Amounts>),
        origin: Origin,
        settlement: &mut Settlement<'_>,
    ) -> Result<(), RunError> {
        self.count(place, Fate::Accepted, settlement);
        if let Some(set) = entry.sources {
            self.sources.entry(set).or_default();
        }
        if let (Some(totals), Some(amounts)) = (&mut self.summary.input_totals, amounts) {
            totals.add(amounts).ok_or(RunError::TotalTooLarge)?;
        }
        self.note_findings(place, entry);
        self.offer(place, job, entry, origin, settlement);
        Ok(())
    }

    fn pass_over(&mut self, place: &Place, settlement: &mut Settlement<'_>) {
        self.count(place, Fate::Accepted, settlement);
        self.summary.counts.reused += 1;
        self.summary.withdrawn += 1;
    }

    fn note_findings(&mut self, Place { key, line, .. }: &Place, entry: &Entry) {
        self.summary.documents_with_warnings += u64::from(!entry.findings.is_empty());
        let kept = &mut self.summary.warnings;
        for finding in entry.findings.iter().take(FINDINGS_KEPT - kept.len()) {
            if kept.len() < FINDINGS_TOLD {
                self.observer.warning(&format!("line {line} ({key}): {finding}"));
            }
            kept.push(PageWarning { key: key.clone(), line: *line, finding: finding.clone() });
        }
    }

    fn offer(&mut self, place: &Place, job: &Job, entry: &Entry, origin: Origin, settlement: &mut Settlement<'_>) {
        match origin {
            _ if self.options.delivery.is_none() => return,
            Origin::Found => return,
            Origin::Delivered => self.summary.assumed_delivered += 1,
            Origin::Known => settlement.offered.push(committed(&job.manifest, entry)),
        }
        settlement.seen.mark_offered(&place.key);
    }

    fn repeat(&mut self, place: Place, settlement: &mut Settlement<'_>) -> Result<(), RunError> {
        match settlement.seen.first(&place.key).map(|first| (first.fate, first.line)) {
            Some((Fate::Accepted, _)) => {
                self.count(&place, Fate::Accepted, settlement);
                self.summary.counts.reused += 1;
            }
            Some((Fate::Rejected, line)) => {
                let failure = Failure::new(code::DUPLICATE_KEY, format!("it repeats line {line}, which was rejected"));
                self.reject(&place, failure, NonZero::<u32>::MIN, settlement);
            }
            Some((Fate::Waiting, _)) => self.wait(Task { place, content: Content::Repeat }, settlement)?,
            // The first row was abandoned, so the run is ending.
            Some((Fate::Open, _)) | None => {}
        }
        Ok(())
    }

    fn wait(&mut self, task: Task, settlement: &mut Settlement<'_>) -> Result<(), RunError> {
        if task.place.sighting == Sighting::First {
            settlement.seen.settle(&task.place.key, Fate::Waiting);
        }
        Ok(self.waiting.push(&task)?)
    }

    fn reject(&mut self, place: &Place, failure: Failure, attempts: NonZero<u32>, settlement: &mut Settlement<'_>) {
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

    fn count(&mut self, place: &Place, fate: Fate, settlement: &mut Settlement<'_>) {
        self.summary.counts.documents += 1;
        if place.sighting == Sighting::First {
            settlement.seen.settle(&place.key, fate);
        }
        if let Some(letter) = self.earlier_letters.remove(&place.offset) {
            settlement.changes.close_dead_letter(&letter);
        }
        // It stands still at a record that waits or was abandoned.
        if place.offset == self.checkpoint.committed_offset + 1 {
            self.checkpoint.committed_offset = place.offset;
        }
    }

    fn commit(&mut self, settlement: Settlement<'_>) -> Result<Vec<CommittedDocument>, RunError> {
        let Settlement { ledger, mut changes, letters, offered, reused_amounts, .. } = settlement;
        let keys: Vec<_> = reused_amounts.iter().map(|(key, _)| key.as_str()).collect();
        for ((key, amounts), stored) in reused_amounts.iter().zip(ledger.get(Table::State, &keys)?) {
            if stored.as_ref() != Some(amounts) {
                changes.put(Table::State, key, amounts);
                ledger.balance = None;
            }
        }
        // A batch that receipts alone have settled is as quick to settle again as its checkpoint would be to sync.
        if !changes.is_empty() && self.checkpoint.committed_offset > self.resumed_from {
            self.checkpoint.updated_at = Timestamp::now();
            changes.save_checkpoint(&self.checkpoint);
        }
        ledger.commit(&changes)?;

        letters.iter().for_each(|letter| self.observer.rejected(letter));
        self.observer.progress(&self.summary.counts);
        Ok(offered)
    }
}

/// An issued document is rendered against its digest, so other bytes come back as a failure of integrity.
pub(super) fn to_booking(job: &Job, outcome: Outcome, options: &RunOptions) -> Outcome<(Booking, Issued)> {
    match (outcome, job.prior.issued()) {
        (Outcome::Rejected(failure, _), Some((name, _))) if failure.code == code::COMMIT_INTEGRITY => {
            Outcome::rejected(altered(&job.prior, name))
        }
        (Outcome::Rejected(failure, _), None) if failure.code == code::COMMIT_INTEGRITY && job.found.is_some() => {
            let message = format!(
                "{} already exists, and is not this record with the next number; run the input that it was made from first, or move it away if it was never sent",
                job.name
            );
            Outcome::rejected(Failure::new(code::COMMIT_CONFLICT, message))
        }
        (outcome, _) => outcome.and_then(|issued| Outcome::Done((Booking::new(job, &issued, false, options), issued))),
    }
}

/// Gives its record to a document that was issued without the archive.
fn archive_late(job: &Job, entry: &Entry, changes: &mut Changes) {
    let (key, Some(sources)) = (job.manifest.key(), entry.sources) else { return };
    changes.put(Table::Recipe, &Recipe::row(key, entry.revision), &Recipe::new(&job.manifest, sources, &job.exports));
    changes.put_entry(key, job.fingerprint, &Entry { is_archived: true, date: job.manifest.date, ..entry.clone() });
}

/// Adds a new document to the balance. Anything else that may change the proof drops it.
pub(super) fn carry_balance(
    ledger: &mut Ledger,
    job: &Job,
    outcome: &Outcome<(Booking, Issued)>,
) -> Result<(), RunError> {
    let Some(balance) = &mut ledger.balance else { return Ok(()) };
    let is_new = job.binding.as_ref().is_none_or(|binding| binding.issued.is_none()) && job.prior.entry().is_none();
    match outcome {
        Outcome::Done((booking, _)) if is_new && (job.step == Step::Number || job.number.is_none()) => {
            let listing = Listing::of(None, &booking.entry.receipt);
            balance.issued += 1;
            balance.added[0] += &listing.sums_lines();
            balance.added[2].extend(listing.finished_line());
            balance.added[1].extend(booking.allotment().map(|allotment| to_json(&allotment) + "\n"));
            if let Some((totals, amounts)) = balance.totals.as_mut().zip(booking.amounts.as_ref()) {
                totals.add(amounts).ok_or(RunError::TotalTooLarge)?;
            }
        }
        Outcome::Rejected(..) | Outcome::Abandoned if job.step != Step::Number || job.number.is_none() => {}
        _ => ledger.balance = None,
    }
    Ok(())
}

fn committed(manifest: &Manifest, entry: &Entry) -> CommittedDocument {
    CommittedDocument { manifest: manifest.clone(), receipt: entry.receipt.clone(), revision: entry.revision }
}
