//! The order of a run's steps. Several batches are with the issuer at once, and they are settled in input order.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::thread;

use super::archivist::Archivist;
use super::batches::Batches;
use super::books::Books;
use super::drafting::Draft;
use super::numbering::Numbering;
use super::planner::Planner;
use super::precedent::Watch;
use super::rules::OnChange;
use super::seen::Seen;
use super::stride::Stride;
use super::task::{Content, Job, Prior, Step, Task};
use super::{
    BoxError, CommittedDocument, Delivery, Ending, Issuer, Item, LocalIssuer, Observer, Outcome, Processor, Records,
    RunError, RunOptions, Summary, Turn, closing, reissue, unrecorded,
};
use crate::ledger::marks::{Marks, MarksFile, Status};
use crate::ledger::{Changes, Ledger};
use crate::{Failure, code};

/// A batch ends at this much record text, however few records that is.
const BATCH_BYTES: usize = 8 << 20;
/// Finished batches wait behind a slow one, so that a record that hangs holds up only its worker. This bounds them.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// What a planned record takes besides its text.
const RECORD_OVERHEAD_BYTES: usize = 2048;

/// From this many on, a reissue of unchanged records is more likely an accident than a correction.
const MANY_REISSUES: u64 = 10;

/// The next task, or `None` at the end.
type Next = Result<Option<Task>, RunError>;
type Source<'s> = dyn FnMut(&mut Seen) -> Poll<Next> + 's;

/// Everything here happens on the caller's thread.
struct Pipeline<'a, 'b> {
    local: LocalIssuer<'a>,
    ledger: &'a mut Ledger,
    delivery: Option<&'a mut dyn Delivery>,
    seen: Seen,
    planner: Planner<'b>,
    books: Books<'b>,
    marks: &'b Marks,
    numbering: Numbering,
    archivist: Archivist,
    watch: Watch,
    /// The documents of the batches that are booked, until they are offered.
    undelivered: VecDeque<Vec<CommittedDocument>>,
    /// Whether it has made way since the last batch was planned.
    has_made_way: bool,
}

/// A run while it delivers.
struct Delivering<'r, 'a, 'b, 'scope, 'env>(&'r mut Pipeline<'a, 'b>, &'r mut Batches<'scope, 'env>);

impl Turn for Delivering<'_, '_, '_, '_, '_> {
    fn ledger(&mut self) -> &mut Ledger {
        self.0.ledger
    }

    fn make_way(&mut self) -> Result<bool, RunError> {
        self.0.make_way(self.1)
    }
}

pub(super) fn run(
    Processor { local, issuer, ledger, renderer, delivery }: Processor<'_>,
    items: &mut dyn Iterator<Item = Result<Item, BoxError>>,
    options: &RunOptions,
    observer: &mut dyn Observer,
) -> Result<Summary, RunError> {
    ledger.stop_waiting_on(&options.stop);
    let mut books = Books::open(ledger, options, observer)?;
    // A run that delivers must look at every document, to name those that are still owed.
    ledger.balance = ledger.take_balance(local.committer)?.filter(|balance| {
        let has_totals = |wanted| balance.totals.as_ref().is_some_and(|totals| totals.zero() == wanted);
        options.append && options.delivery.is_none() && books.summary.input_totals.clone().is_none_or(has_totals)
    });
    recover(&local, ledger, &mut books)?;
    if ledger.balance.is_none() {
        ledger.catch_up(local.committer)?;
    }
    ledger.notices.drain(..).for_each(|notice| books.observer.warning(&notice));
    if let Some(assumption) = options.delivery {
        unrecorded::settle(local.committer, ledger, assumption, &crate::ledger::Channel::default())?;
    }

    // What finishing depends on may be back, or mended, with nothing in the run's id to show it.
    let is_final = |failure: &Failure| {
        ![code::FINISH_OUTAGE, code::FINISH_FAILED, code::FINISH_UNEQUIPPED].contains(&failure.code.as_str())
    };
    let earlier_rejects = (books.earlier_letters.range(..=books.resumed_from))
        .filter(|(_, letter)| is_final(&letter.failure))
        .map(|(&at, letter)| (at, letter.clone()));
    let mut marks = ledger.marks()?;
    // A dry run cannot store those that its ledger has missed.
    if !ledger.is_durable() {
        marks.0.extend(MarksFile::read(local.committer)?.into_iter().map(|mark| (mark.key_sha256, mark)));
    }
    let marks = &marks;
    let planner = Planner::new(local, options, renderer, marks, earlier_rejects.collect());
    let (numbering, archivist) =
        (Numbering::new(options.number_from), Archivist::new(options.records == Records::Archived));
    let watch = Watch::new(ledger)?;
    let (seen, undelivered, has_made_way) = Default::default();
    let mut pipeline = Pipeline {
        local,
        ledger,
        delivery,
        seen,
        planner,
        books,
        marks,
        numbering,
        archivist,
        watch,
        undelivered,
        has_made_way,
    };
    pipeline.first_pass(issuer, items)?;
    // By now every rival of a key is known, so `overwrite` never picks a winner among two records.
    if let Some(mut tasks) = pipeline.books.waiting.take()?.filter(|_| !pipeline.books.is_ending()) {
        let (count, changes) = &pipeline.books.unchanged;
        let text = format!(
            "up to {count} documents will be reissued though their records are unchanged, and are then due for delivery again. Changed: {changes}"
        );
        let may_reissue = *count < MANY_REISSUES || pipeline.aside(|observer| observer.may_reissue(&text))?;
        let on_change = if may_reissue { OnChange::Reissue } else { OnChange::Reject };
        pipeline.pass(None, &mut |_| Poll::Ready(tasks.next().transpose().map_err(Into::into)), on_change)?;
    }
    closing::close(pipeline.books, pipeline.ledger, &pipeline.seen, marks)
}

/// Books what others left unfinished.
fn recover(local: &LocalIssuer<'_>, ledger: &mut Ledger, books: &mut Books<'_>) -> Result<(), RunError> {
    // Their sources are not this input's.
    let (own_sources, mut changes) = (std::mem::take(&mut books.sources), Changes::new());
    for booking in reissue::recover(local.committer, ledger, &mut changes)? {
        ledger.balance = None;
        books.book(ledger, &booking, &mut changes)?;
    }
    books.sources = own_sources;
    Ok(ledger.commit(&changes)?)
}

impl Pipeline<'_, '_> {
    fn first_pass(
        &mut self,
        issuer: Option<&dyn Issuer>,
        items: &mut dyn Iterator<Item = Result<Item, BoxError>>,
    ) -> Result<(), RunError> {
        let (options, mut offset, mut is_limited) = (self.books.options, 0, false);
        let is_chosen = |item: &Item| options.only.is_empty() || item.is_pause() || options.only.contains(item.key());
        let (mut items, marks) = (items.filter(|item| item.as_ref().map_or(true, is_chosen)), self.marks);
        let mut source = |seen: &mut Seen| {
            let item = match items.next().transpose() {
                Ok(Some(item)) if item.is_pause() => return Poll::Pending,
                Ok(item) => item,
                Err(error) => return Poll::Ready(Err(RunError::Input(error))),
            };
            offset += 1;
            is_limited = item.is_some() && options.limit.is_some_and(|limit| offset > limit);
            let task = item.filter(|_| !is_limited).map(|item| Task::of(item, offset, seen));
            Poll::Ready(Ok(task.map(|task| match &options.survey {
                _ if marks.status(&task.place.key) == Status::Erased => Task { content: Content::Erased, ..task },
                Some(survey) => survey.judge(task),
                None => task,
            })))
        };
        self.pass(issuer, &mut source, if options.overwrite { OnChange::Wait } else { OnChange::Reject })?;
        if is_limited {
            self.books.end_as(Ending::Limited);
        }
        Ok(())
    }

    /// Without an `issuer`, the documents are issued here.
    fn pass(
        &mut self,
        issuer: Option<&dyn Issuer>,
        source: &mut Source<'_>,
        on_change: OnChange,
    ) -> Result<(), RunError> {
        let local = self.local;
        let (is_local, issuer) = (issuer.is_none(), issuer.unwrap_or(&local));
        let stride = Stride::new(issuer.max_batch_size(), issuer.batches_in_flight(), is_local);
        thread::scope(|scope| {
            let mut batches = Batches::new(scope, issuer, local);
            let result = self.feed(&mut batches, stride, source, on_change);
            if result.is_err() && batches.running > 0 {
                self.books.options.stop.store(true, Ordering::Relaxed);
            }
            result
        })
    }

    fn feed(
        &mut self,
        batches: &mut Batches<'_, '_>,
        mut stride: Stride,
        source: &mut Source<'_>,
        on_change: OnChange,
    ) -> Result<(), RunError> {
        let mut next = self.next(batches, source)?;
        while matches!(next, Ok(Some(_))) && self.may_go_on() {
            let (mut batch, mut size_bytes) = (Vec::new(), 0);
            while batch.len() < stride.size && size_bytes < BATCH_BYTES {
                let Some(task) = next.as_mut().ok().and_then(Option::take) else { break };
                size_bytes += task.size_bytes() + RECORD_OVERHEAD_BYTES;
                batch.push(task);
                next = self.next(batches, source)?;
            }
            self.planner.plan(self.ledger, &mut self.seen, &mut batch, on_change)?;
            let applicants = self
                .numbering
                .applicants(self.local.committer, self.ledger, &batch, &mut |text| self.books.observer.warning(text))?;
            let renders = batches.start(batch, applicants, size_bytes)?;
            self.settle(batches, stride.window)?;
            self.make_way(batches)?;
            stride.advance(batches.time_for_each.filter(|_| renders), std::mem::take(&mut self.has_made_way));
        }
        // What came before a fault in the input is still settled.
        self.settle(batches, 1)?;
        next.map(drop)
    }

    /// The inner error is the input's.
    fn next(&mut self, batches: &mut Batches<'_, '_>, source: &mut Source<'_>) -> Result<Next, RunError> {
        loop {
            match source(&mut self.seen) {
                Poll::Ready(next) => return Ok(next),
                Poll::Pending => _ = self.make_way(batches)?,
            }
        }
    }

    /// If someone waits with a single document, books all that is in flight and lets them have a turn.
    fn make_way(&mut self, batches: &mut Batches<'_, '_>) -> Result<bool, RunError> {
        let is_wanted = self.ledger.is_wanted()?;
        if is_wanted {
            while self.book_next(batches)? || batches.receive(true)? {}
            batches.forget_counters();
            self.has_made_way = true;
            self.aside(|_| ())?;
        }
        Ok(is_wanted)
    }

    /// Nothing may be in flight.
    fn aside<T>(&mut self, work: impl FnOnce(&mut dyn Observer) -> T) -> Result<T, RunError> {
        self.ledger.promise_proof()?;
        let (value, has_changed) = self.ledger.aside(|| work(self.books.observer))?;
        self.numbering.start_anew(self.books.options.number_from);
        if has_changed {
            self.ledger.take_balance(self.local.committer)?;
            self.ledger.balance = None;
            recover(&self.local, self.ledger, &mut self.books)?;
            self.watch.reload(self.ledger)?;
        }
        Ok(value)
    }

    fn may_go_on(&mut self) -> bool {
        let Books { options, summary, waiting, .. } = &self.books;
        if options.stop.load(Ordering::Relaxed) {
            self.books.end_as(Ending::Interrupted);
        } else if !options.keep_going && summary.counts.is_hopeless(waiting.count, options.expect_altered) {
            options.stop.store(true, Ordering::Relaxed);
            self.books.end_as(Ending::GaveUp);
        }
        !self.books.is_ending()
    }

    /// Commits what is left to this thread, stores the sources, and books the batch. Returns the documents to deliver.
    fn finish(
        &mut self,
        mut tasks: Vec<Task>,
        issued: Vec<Outcome>,
        drafts: Vec<Draft>,
    ) -> Result<Vec<CommittedDocument>, RunError> {
        let mut numbered =
            self.numbering.commit(&self.local, self.ledger, &mut self.seen, &mut tasks, drafts)?.into_iter();
        let with_step = |wanted: fn(&Step) -> bool| -> Vec<&Job> {
            tasks.iter().filter_map(Task::job).filter(|job| wanted(&job.step)).collect()
        };
        let (new, mut issued) = (with_step(|step| matches!(step, Step::Issue | Step::Number)), issued.into_iter());
        let next = |job: &&Job| if job.step == Step::Issue { issued.next() } else { numbered.next() };
        let issued: Vec<_> = new.iter().map(next).map(|outcome| outcome.unwrap_or(Outcome::Abandoned)).collect();
        let changing = with_step(|step| *step == Step::Reissue);
        let rendered = self.local.render(&changing.iter().map(|job| job.manifest_with_terms()).collect::<Vec<_>>())?;

        let mut late = Vec::new();
        for job in with_step(|step| *step == Step::Reuse) {
            if let Prior::Intact(entry) = &job.prior
                && let Some(set) = entry.sources.filter(|_| !entry.is_archived)
            {
                late.extend(self.archivist.unseen(self.ledger, set)?.map(|sources| (job, sources)));
            }
        }
        let sets = (new.iter().zip(&issued).filter_map(|(job, outcome)| Some((*job, &outcome.done()?.sources))))
            .chain(changing.iter().zip(&rendered).filter_map(|(job, it)| Some((*job, &it.done()?.document.sources))))
            .chain(late.iter().map(|(job, sources)| (*job, sources)));
        self.archivist.keep(self.planner.renderer, self.ledger, sets.map(|(job, it)| (&*job.manifest.template, it)))?;

        let done = (new.iter().zip(&issued).filter_map(|(job, outcome)| outcome.done().map(|_| *job)))
            .chain(changing.iter().zip(&rendered).filter_map(|(job, outcome)| outcome.done().map(|_| *job)))
            .chain(with_step(|step| *step == Step::Reuse));
        if let Some(warning) = self.watch.note(self.ledger, done, &self.books.options.password_fields)? {
            self.books.observer.warning(&warning);
        }

        let reissued = reissue::reissue(&self.local, self.ledger, &changing, rendered, self.books.options)?;
        self.books.settle(self.ledger, &mut self.seen, tasks, issued, reissued)
    }

    /// Books the oldest batch, if it has finished.
    fn book_next(&mut self, batches: &mut Batches<'_, '_>) -> Result<bool, RunError> {
        let Some((tasks, (issued, drafts))) = batches.pop_finished() else { return Ok(false) };
        let documents = self.finish(tasks, issued, drafts)?;
        self.undelivered.extend(Some(documents).filter(|documents| !documents.is_empty()));
        self.ledger.show_life()?;
        Ok(true)
    }

    fn deliver(&mut self, batches: &mut Batches<'_, '_>) -> Result<(), RunError> {
        while let Some(documents) = self.undelivered.pop_front() {
            let mut delivery = self.delivery.take();
            let delivered = match &mut delivery {
                Some(delivery) => delivery.deliver_in_turns(&documents, &mut Delivering(self, batches)),
                None => self.books.observer.deliver(&documents),
            };
            self.delivery = delivery;
            delivered.map_err(RunError::Caller)?;
        }
        Ok(())
    }

    /// Settles what has finished, waiting until fewer than `window` batches are with the issuer.
    fn settle(&mut self, batches: &mut Batches<'_, '_>, window: usize) -> Result<(), RunError> {
        loop {
            self.deliver(batches)?;
            if self.book_next(batches)? {
                continue;
            }
            let must_wait = batches.running >= window || batches.size_bytes > MAX_WAITING_BYTES;
            if !batches.receive(must_wait)? {
                return Ok(());
            }
        }
    }
}
