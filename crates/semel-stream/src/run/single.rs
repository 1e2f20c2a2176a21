//! The steps of a run for records that come one at a time: plan each, render it elsewhere, and commit several at once.
//!
//! One transaction announces the names, reserves the numbers and stores each booking as an intent. From then on anyone
//! can finish the documents. A reject is told to whoever asked, and is not stored.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::slice;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use jiff::Timestamp;
use semel_core::Digest;

use super::archivist::Archivist;
use super::booking::Booking;
use super::books::{carry_balance, to_booking};
use super::issuer::Rendered;
use super::numbering::Numbering;
use super::planner::Planner;
use super::precedent::Watch;
use super::rules::OnChange;
use super::seen::Seen;
use super::task::{Content, Job, Prior, Step, Task};
use super::{Item, LocalIssuer, NumberError, Outcome, Precedent, Records, RunError, RunOptions};
use crate::commit::{Action, Committer, Receipt};
use crate::finish::Extent;
use crate::ledger::marks::{Marks, Status};
use crate::ledger::{Changes, DeadLetter, Entry, Ledger, Table, to_json};
use crate::record::{Amounts, Number, Series, has_value};
use crate::{Document, Failure, Manifest, Renderer};

/// A larger document that a crash keeps from the output waits for its request to come again.
const MAX_INTENT_BYTES: usize = 16 << 20;

/// What became of a single record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Answer {
    /// Its document is new.
    Issued(Single),
    /// It had its document already.
    Repeated(Single),
    /// It has no document, or would alter the one that it has.
    Rejected(Failure),
    /// The document with its key is void.
    Void,
    /// The document with its key was erased.
    Erased,
}

/// The document of a single record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Single {
    /// Its business key.
    pub key: String,
    /// The number that the ledger gave it.
    pub number: Option<String>,
    /// 1, and one more for each reissue.
    pub revision: u32,
    /// The receipt in the ledger.
    pub receipt: Receipt,
    /// What looks wrong on its pages and, if it was rendered now, what its template warned of.
    pub warnings: Vec<String>,
    /// Its bytes, if it was rendered now.
    pub pdf: Option<Vec<u8>>,
}

impl Single {
    pub(crate) fn of(key: &str, entry: &Entry) -> Self {
        Self {
            key: key.into(),
            number: entry.number.as_ref().map(|number| number.number.clone()),
            revision: entry.revision,
            receipt: entry.receipt.clone(),
            warnings: entry.findings.iter().map(ToString::to_string).collect(),
            pdf: None,
        }
    }
}

/// What holds until another writes to the ledger.
pub(crate) struct Memory {
    archivist: Archivist,
    watch: Watch,
    password_fields: Vec<String>,
    rejects: HashMap<String, Vec<DeadLetter>>,
}

impl Memory {
    pub(crate) fn of(ledger: &mut Ledger, committer: &dyn Committer) -> Result<Self, RunError> {
        let password_fields = Precedent::recall(ledger, committer)?.password_fields.into_iter().collect();
        let mut rejects = HashMap::<_, Vec<_>>::new();
        ledger.dead_letters()?.into_iter().for_each(|it| rejects.entry(it.key.clone()).or_default().push(it));
        Ok(Self { archivist: Archivist::new(true), watch: Watch::new(ledger)?, password_fields, rejects })
    }
}

pub(crate) enum Plan {
    Answer(Box<Answer>),
    Render(Box<Order>),
}

impl From<Answer> for Plan {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer.into())
    }
}

/// A record that must be rendered.
pub(crate) struct Order {
    job: Box<Job>,
    options: Arc<RunOptions>,
    announced: Changes,
    /// Without its number, if it is yet to get one.
    manifest: Manifest,
    /// If it is, the series and its next count.
    pub series: Option<(Series, u64)>,
}

impl Order {
    /// Equal for two plans that the same render serves, but for its number.
    pub(crate) fn basis(&self) -> Digest {
        Digest::of(to_json(&(&self.manifest, self.series.is_some())))
    }

    /// Whether its key has neither a document nor a file.
    pub(crate) fn is_new(&self) -> bool {
        matches!(self.job.prior, Prior::Nothing)
    }

    pub(crate) fn manifest(&self, number: Option<&Number>) -> Result<Manifest, Failure> {
        let mut manifest = self.manifest.clone();
        if let Some(number) = number {
            number.apply(&mut manifest)?;
            manifest.terms.number = Some(number.number.clone());
        }
        Ok(manifest)
    }

    /// Whether `document` was made from the files that `renderer` sees now, which are those that it would archive.
    pub(crate) fn is_current(&self, document: &Document, renderer: &mut dyn Renderer) -> bool {
        document
            .sources
            .iter()
            .all(|(name, digest)| renderer.source_digest(&self.manifest.template, name) == Some(digest))
    }

    /// The answer to a render that failed.
    pub(crate) fn rejection(&self, failure: Failure) -> Answer {
        match to_booking(&self.job, Outcome::rejected(failure.clone()), &self.options) {
            Outcome::Rejected(explained, _) => Answer::Rejected(explained),
            _ => Answer::Rejected(failure),
        }
    }
}

/// What is left to do for a group whose files are in place.
pub(crate) struct Placed {
    /// One for each record that was added.
    pub answers: Vec<Answer>,
    /// The caller must commit them.
    pub bookings: Changes,
    /// Whether the intents hold the same bookings, and the bytes.
    pub is_foretold: bool,
}

/// The records that share one commit.
pub(crate) struct Group<'a> {
    local: LocalIssuer<'a>,
    seen: Seen,
    numbering: Option<Numbering>,
    /// The next count of each series that has given a number here.
    next: HashMap<String, u64>,
    spellings: HashSet<String>,
    changes: Changes,
    jobs: Vec<(Box<Job>, Arc<RunOptions>)>,
    rendered: Vec<Outcome<Rendered>>,
}

impl<'a> Group<'a> {
    pub(crate) fn new(local: LocalIssuer<'a>) -> Self {
        let (seen, numbering, next, spellings, changes, jobs, rendered) = Default::default();
        Self { local, seen, numbering, next, spellings, changes, jobs, rendered }
    }

    /// One for planning alone, whose numbers follow those given here.
    pub(crate) fn sibling(&self) -> Self {
        Self { next: self.next.clone(), ..Self::new(self.local) }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Writes nothing. A key may be planned only once in a group.
    pub(crate) fn plan(
        &mut self,
        (ledger, memory): (&mut Ledger, &Memory),
        renderer: &mut dyn Renderer,
        (item, options): (&Item, &Arc<RunOptions>),
    ) -> Result<Plan, RunError> {
        let reject = |failure| Ok(Plan::from(Answer::Rejected(failure)));
        let mut task = Task::of(item.clone(), 1, &mut Seen::default());
        match ledger.mark(&task.place.key)?.map(|mark| mark.status) {
            Some(Status::Erased) => return Ok(Answer::Erased.into()),
            Some(_) => return Ok(Answer::Void.into()),
            None => {}
        }
        let (marks, mut announced, tasks) = (Marks::default(), Changes::new(), slice::from_mut(&mut task));
        let mut planner = Planner::new(self.local, options, renderer, &marks, BTreeMap::new());
        planner.overlooks_sources = true;
        planner.decide(ledger, &mut self.seen, tasks, OnChange::Reject, &mut announced)?;
        let numbering = self.numbering.get_or_insert_with(|| Numbering::new(options.number_from));
        let applicant = numbering.applicants(self.local.committer, ledger, tasks, &mut |_| ())?.pop();

        let job = match task.content {
            Content::Job(job) => job,
            Content::Invalid(failure) => return reject(failure),
            Content::Repeat | Content::Erased => unreachable!("it was seen alone, and has no mark"),
        };
        let mut forgotten = memory.password_fields.iter().filter(|field| !options.password_fields.contains(field));
        if let Some(field) = forgotten.find(|field| has_value(&job.manifest.variables, field)) {
            return reject(Failure::invalid(format!(
                "documents in this output have their passwords from `{field}`, which would now be stored as it is; \
                 give the set its password as before, or leave the field out"
            )));
        }
        let (manifest, series) = match (&job.step, &job.prior, applicant) {
            (Step::Reject(failure, _), ..) => return reject(failure.clone()),
            (_, Prior::Intact(entry), _) => {
                return Ok(Answer::Repeated(Single::of(job.manifest.key(), entry)).into());
            }
            (.., Some(it)) => {
                let next = self.next.get(&it.series.name).copied().unwrap_or(it.start);
                (it.manifest, Some((it.series, next)))
            }
            (.., None) => (job.pinned_manifest(), None),
        };
        Ok(Plan::Render(Order { job, options: Arc::clone(options), announced, manifest, series }.into()))
    }

    /// Takes what was rendered for an order that was just planned here, with its series' next count if it has a series.
    pub(crate) fn add(&mut self, ledger: &mut Ledger, order: Order, document: Document) -> Result<(), RunError> {
        let Order { job, options, announced, series, .. } = order;
        let mut changes = announced;
        let (job, rendered) = match series.zip(self.numbering.as_mut()) {
            None => {
                let target = self.local.target(job.name.clone());
                (job, Outcome::Done(Rendered { document, target }))
            }
            Some(((series, n), numbering)) => {
                let (number, mut job) = (series.number(n), job);
                if !self.spellings.insert(number.number.clone()) {
                    return Err(NumberError::Taken(number.number).into());
                }
                let (jobs, drafts) = (vec![(1, &mut *job)], vec![Outcome::Done((number, document))]);
                let mut rendered =
                    numbering.reserve(&self.local, ledger, &mut self.seen, jobs, drafts, &mut changes)?;
                self.next.insert(series.name, n + 1);
                (job, rendered.pop().unwrap_or(Outcome::Abandoned))
            }
        };
        self.changes.add(changes);
        self.jobs.push((job, options));
        self.rendered.push(rendered);
        Ok(())
    }

    /// Puts the files in place, and carries the ledger's balance.
    pub(crate) fn commit(
        self,
        (ledger, memory): (&mut Ledger, &mut Memory),
        renderer: &mut dyn Renderer,
        notify: &dyn Fn(&str),
    ) -> Result<Placed, RunError> {
        let Self { local, mut changes, jobs, rendered, .. } = self;
        let (mut pdfs, mut foretold) = (Vec::new(), HashMap::new());
        for ((job, options), outcome) in jobs.iter().zip(&rendered) {
            pdfs.push(outcome.done().map(|rendered| rendered.document.bytes.clone()));
            let Some(rendered) = outcome.done() else { continue };
            if options.records == Records::Archived {
                memory.archivist.keep(renderer, ledger, [(&*job.manifest.template, &rendered.document.sources)])?;
            }
            let warning = memory.watch.note(ledger, [&**job].into_iter(), &options.password_fields)?;
            warning.iter().for_each(|warning| notify(warning));
            if job.prior.issued().is_none() {
                let mut intent = intent(job, rendered, options);
                changes.put(Table::Intent, job.manifest.key(), &intent);
                if intent.pdf.take().is_some() {
                    foretold.insert(job.manifest.key(), intent);
                }
            }
        }
        changes.remove_balance();
        ledger.commit_held(changes)?;
        let manifests: Vec<_> = jobs.iter().map(|(job, _)| job.pinned_manifest()).collect();
        let outcomes = local.commit(rendered, &manifests)?;

        let (mut changes, mut answers, mut is_foretold) = (Changes::new(), Vec::new(), true);
        for (((job, options), outcome), pdf) in jobs.iter().zip(outcomes).zip(pdfs) {
            let key = job.manifest.key();
            let outcome = match (foretold.remove(key), outcome) {
                (Some(intent), Outcome::Done(issued)) if is_as_intended(&issued.receipt, &intent) => {
                    Outcome::Done((intent, issued))
                }
                (_, outcome) => {
                    is_foretold = false;
                    to_booking(job, outcome, options)
                }
            };
            if !outcome.done().map_or(Ok(false), |(booking, _)| leaves_proof_alone(ledger, job, booking))? {
                carry_balance(ledger, job, &outcome)?;
            }
            let is_new = job.prior.issued().is_none();
            if is_new {
                changes.remove(Table::Intent, key);
            }
            answers.push(match outcome {
                Outcome::Done((mut booking, issued)) => {
                    booking.is_single |= job.prior.entry().is_none();
                    booking.keep_first_recipe(ledger, &mut changes)?;
                    booking.write(changes.put(Table::Sources, &booking.sources.digest().to_string(), &booking.sources));
                    // An open reject would hold the document back from being sent.
                    for letter in memory.rejects.remove(key).unwrap_or_default() {
                        changes.close_dead_letter(&letter);
                        ledger.balance = None;
                    }
                    let mut single = Single::of(key, &booking.entry);
                    single.warnings.extend(issued.warnings);
                    single.pdf = pdf.filter(|pdf| Digest::of(pdf) == single.receipt.sha256);
                    if is_new && !issued.receipt.reused { Answer::Issued(single) } else { Answer::Repeated(single) }
                }
                Outcome::Rejected(failure, _) => Answer::Rejected(failure),
                Outcome::Abandoned => return Err(crate::engine::EngineError::Interrupted.into()),
            });
        }
        Ok(Placed { answers, bookings: changes, is_foretold })
    }
}

fn is_as_intended(receipt: &Receipt, intent: &Booking) -> bool {
    let intended = &intent.entry.receipt;
    Receipt { committed_at: intended.committed_at, ..receipt.clone() } == *intended
}

fn intent(job: &Job, rendered: &Rendered, options: &RunOptions) -> Booking {
    let action = if job.has_file { Action::Reuse } else { Action::Create };
    let issued = rendered.issued(rendered.commit(&job.manifest).receipt(action, Timestamp::now()));
    let (mut booking, Document { bytes, xml, .. }) = (Booking::new(job, &issued, false, options), &rendered.document);
    let is_kept = options.records != Records::Never && bytes.len() <= MAX_INTENT_BYTES;
    booking.is_single = true;
    booking.xml = xml.clone().map(|text| (text, None));
    booking.pdf = is_kept.then(|| BASE64.encode(bytes));
    booking
}

/// As for a record that has changed only in what is neither printed nor added up.
fn leaves_proof_alone(ledger: &mut Ledger, job: &Job, booking: &Booking) -> Result<bool, RunError> {
    let is_listed = job.prior.entry().is_some_and(|old| old.receipt == booking.entry.receipt);
    Ok(is_listed && ledger.get_one::<Amounts>(Table::State, &Amounts::state_key(&booking.key))? == booking.amounts)
}

/// Renders a record as it would be issued, but unfinished and with a number whose count is zero.
pub(crate) fn sample(local: &LocalIssuer<'_>, item: Item) -> Result<Outcome<Document>, RunError> {
    let Job { mut manifest, series, .. } = match Task::of(item, 1, &mut Seen::default()).content {
        Content::Job(job) => *job,
        Content::Invalid(failure) => return Ok(Outcome::rejected(failure)),
        Content::Repeat | Content::Erased => unreachable!("it was seen alone"),
    };
    if let Some(Err(failure)) = series.map(|series| series.number(0).apply(&mut manifest)) {
        return Ok(Outcome::rejected(failure));
    }
    Ok(local.attempt([&manifest].into_iter(), Extent::Render)?.pop().unwrap_or(Outcome::Abandoned))
}
