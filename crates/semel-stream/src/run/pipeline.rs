//! The order of a run's steps. Several batches are with the issuer at once, and they are settled in input order.

use std::sync::atomic::Ordering;
use std::thread;

use super::batches::Batches;
use super::books::Books;
use super::planner::Planner;
use super::rules::OnChange;
use super::seen::Seen;
use super::summary::TIMEOUTS_BEFORE_GIVING_UP;
use super::task::{Step, Task};
use super::{
    BoxError, Delivery, Ending, Issuer, Item, LocalIssuer, Observer, Processor, RunError, RunOptions, Summary, closing,
    reissue, unrecorded,
};
use crate::ledger::{Changes, Ledger};

/// A batch ends at this much record text, however few records that is.
const BATCH_BYTES: usize = 8 << 20;
/// Finished batches wait behind a slow one, so that a record that hangs holds up only its worker. This bounds them.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// What a planned record takes besides its text.
const RECORD_OVERHEAD_BYTES: usize = 2048;

/// The next task, or `None` at the end.
type Source<'s> = dyn FnMut(&mut Seen) -> Result<Option<Task>, RunError> + 's;

/// Everything here happens on the caller's thread.
struct Pipeline<'a, 'b> {
    local: LocalIssuer<'a>,
    ledger: &'a mut Ledger,
    delivery: Option<&'a mut dyn Delivery>,
    seen: Seen,
    planner: Planner<'b>,
    books: Books<'b>,
}

pub(super) fn run(
    Processor { local, issuer, ledger, renderer, delivery }: Processor<'_>,
    items: &mut dyn Iterator<Item = Result<Item, BoxError>>,
    options: &RunOptions,
    observer: &mut dyn Observer,
) -> Result<Summary, RunError> {
    ledger.stop_waiting_on(&options.stop);
    let mut books = Books::open(ledger, options, observer)?;
    let mut changes = Changes::new();
    for booking in reissue::recover(local.committer, ledger, &mut changes)? {
        books.book(ledger, &booking, &mut changes)?;
    }
    ledger.commit(&changes)?;
    // Those sources are not this input's.
    books.sources.clear();
    ledger.catch_up(local.committer)?;
    ledger.notices.drain(..).for_each(|notice| books.observer.warning(&notice));
    if let Some(assumption) = options.delivery {
        unrecorded::settle(local.committer, ledger, assumption)?;
    }

    let earlier_rejects = books.earlier_letters.range(..=books.resumed_from).map(|(&at, letter)| (at, letter.clone()));
    let planner = Planner::new(local.committer, options, renderer, earlier_rejects.collect());
    let mut pipeline = Pipeline { local, ledger, delivery, seen: Seen::default(), planner, books };
    pipeline.first_pass(issuer.unwrap_or(&local), items)?;
    // By now every rival of a key is known, so `overwrite` never picks a winner among two records.
    if let Some(mut tasks) = pipeline.books.waiting.take()?.filter(|_| !pipeline.books.is_ending()) {
        pipeline.pass(&local, &mut |_| Ok(tasks.next().transpose()?), OnChange::Reissue)?;
    }
    closing::close(pipeline.books, pipeline.ledger, &pipeline.seen)
}

impl Pipeline<'_, '_> {
    fn first_pass(
        &mut self,
        issuer: &dyn Issuer,
        items: &mut dyn Iterator<Item = Result<Item, BoxError>>,
    ) -> Result<(), RunError> {
        let (options, mut offset, mut is_limited) = (self.books.options, 0, false);
        let mut source = |seen: &mut Seen| {
            let item = items.next().transpose().map_err(RunError::Input)?;
            offset += 1;
            is_limited = item.is_some() && options.limit.is_some_and(|limit| offset > limit);
            let task = item.filter(|_| !is_limited).map(|item| Task::of(item, offset, seen));
            Ok(task.map(|task| if let Some(survey) = &options.survey { survey.judge(task) } else { task }))
        };
        self.pass(issuer, &mut source, if options.overwrite { OnChange::Wait } else { OnChange::Reject })?;
        if is_limited {
            self.books.end_as(Ending::Limited);
        }
        Ok(())
    }

    fn pass(&mut self, issuer: &dyn Issuer, source: &mut Source<'_>, on_change: OnChange) -> Result<(), RunError> {
        thread::scope(|scope| {
            let mut batches = Batches::new(scope, issuer);
            let result = self.feed(&mut batches, source, on_change);
            if result.is_err() && batches.running > 0 {
                self.books.options.stop.store(true, Ordering::Relaxed);
            }
            result
        })
    }

    fn feed(
        &mut self,
        batches: &mut Batches<'_, '_>,
        source: &mut Source<'_>,
        on_change: OnChange,
    ) -> Result<(), RunError> {
        // The first batch is small and goes alone, so that a template that always hangs is found out in minutes.
        let (mut batch_size, mut window) = (TIMEOUTS_BEFORE_GIVING_UP as usize, 1);
        let max_batch_size = batches.issuer.max_batch_size();
        let mut next = source(&mut self.seen);
        while matches!(next, Ok(Some(_))) && self.may_go_on() {
            let (mut batch, mut size_bytes) = (Vec::new(), 0);
            while batch.len() < batch_size.min(max_batch_size) && size_bytes < BATCH_BYTES {
                let Some(task) = next.as_mut().ok().and_then(Option::take) else { break };
                size_bytes += task.size_bytes() + RECORD_OVERHEAD_BYTES;
                batch.push(task);
                next = source(&mut self.seen);
            }
            self.planner.plan(self.ledger, &mut self.seen, &mut batch, on_change)?;
            batches.start(batch, size_bytes)?;
            self.settle(batches, window)?;
            (batch_size, window) = (batch_size.saturating_mul(4), batches.issuer.batches_in_flight().max(1));
        }
        // What came before a fault in the input is still settled.
        self.settle(batches, 1)?;
        next.map(drop)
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

    /// Settles what has finished, waiting until fewer than `window` batches are with the issuer.
    fn settle(&mut self, batches: &mut Batches<'_, '_>, window: usize) -> Result<(), RunError> {
        loop {
            while let Some((tasks, issued)) = batches.pop_finished() {
                let jobs: Vec<_> = tasks.iter().filter_map(Task::job).filter(|job| job.step == Step::Reissue).collect();
                let reissued = reissue::reissue(&self.local, self.ledger, &jobs)?;
                let documents = self.books.settle(self.ledger, &mut self.seen, tasks, issued, reissued)?;
                self.ledger.show_life()?;
                let delivered = match &mut self.delivery {
                    _ if documents.is_empty() => Ok(()),
                    Some(delivery) => delivery.deliver(&documents, self.ledger),
                    None => self.books.observer.deliver(&documents),
                };
                delivered.map_err(RunError::Caller)?;
            }
            let must_wait = batches.running >= window || batches.size_bytes > MAX_WAITING_BYTES;
            if !batches.receive(must_wait)? {
                return Ok(());
            }
        }
    }
}
