//! Keeps several batches with the issuer, and settles them in input order.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering;
use std::sync::mpsc;
use std::thread;

use super::intake::{Intake, Place, take_in};
use super::plan::{OnChange, Step};
use super::seen::Seen;
use super::summary::TIMEOUTS_BEFORE_GIVING_UP;
use super::{BoxError, Ending, Issuer, Item, Outcome, Run, RunError};

/// A batch ends at this much record text, however few records that is.
const BATCH_BYTES: usize = 8 << 20;
/// Finished batches wait behind a slow one, so that a record that hangs holds up only its worker. This bounds them.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// What a planned record takes besides its text.
const RECORD_OVERHEAD_BYTES: usize = 2048;

type Steps = Vec<(Place, Step)>;

struct Flight {
    steps: Steps,
    size_bytes: usize,
    /// `None` while the issuer has it.
    outcomes: Option<Vec<Outcome>>,
}

/// The next record, or `None` at the end.
pub(super) type Source<'s> = dyn FnMut(&mut Seen) -> Result<Option<(Place, Intake)>, RunError> + 's;

impl Run<'_> {
    pub(super) fn first_pass(
        &mut self,
        issuer: &dyn Issuer,
        items: &mut dyn Iterator<Item = Result<Item, BoxError>>,
    ) -> Result<(), RunError> {
        let (limit, mut offset, mut is_limited) = (self.options.limit, 0, false);
        let mut source = |seen: &mut Seen| {
            let item = items.next().transpose().map_err(RunError::Input)?;
            offset += 1;
            is_limited = item.is_some() && limit.is_some_and(|limit| offset > limit);
            Ok(item.filter(|_| !is_limited).map(|item| take_in(seen, offset, item)))
        };
        self.pass(issuer, &mut source, if self.options.overwrite { OnChange::Defer } else { OnChange::Reject })?;
        if is_limited {
            self.end_as(Ending::Limited);
        }
        Ok(())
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

    pub(super) fn pass(
        &mut self,
        issuer: &dyn Issuer,
        source: &mut Source<'_>,
        on_change: OnChange,
    ) -> Result<(), RunError> {
        thread::scope(|scope| {
            let mut flights = Flights::new(scope, issuer);
            let result = self.feed(&mut flights, source, on_change);
            if result.is_err() && flights.running > 0 {
                self.options.stop.store(true, Ordering::Relaxed);
            }
            result
        })
    }

    fn feed(
        &mut self,
        flights: &mut Flights<'_, '_>,
        source: &mut Source<'_>,
        on_change: OnChange,
    ) -> Result<(), RunError> {
        // The first batch is small and flies alone, so that a template that always hangs is found out in minutes.
        let (mut batch_size, mut window) = (TIMEOUTS_BEFORE_GIVING_UP as usize, 1);
        let max_batch_size = flights.issuer.max_batch_size();
        let mut next = source(&mut self.seen);
        while let Ok(Some(_)) = next {
            if self.options.stop.load(Ordering::Relaxed) {
                self.end_as(Ending::Interrupted);
            } else if !self.options.keep_going
                && self.summary.counts.is_hopeless(self.deferred_count, self.options.expect_altered)
            {
                self.end_as(Ending::GaveUp);
                self.options.stop.store(true, Ordering::Relaxed);
            }
            if self.is_ending() {
                break;
            }
            let (mut batch, mut size_bytes) = (Vec::new(), 0);
            while batch.len() < batch_size.min(max_batch_size) && size_bytes < BATCH_BYTES {
                let Some(record) = next.as_mut().ok().and_then(Option::take) else { break };
                size_bytes += record.1.size_bytes() + RECORD_OVERHEAD_BYTES;
                batch.push(record);
                next = source(&mut self.seen);
            }
            flights.launch(self.plan(batch, on_change)?, size_bytes)?;
            self.land(flights, window)?;
            (batch_size, window) = (batch_size.saturating_mul(4), flights.issuer.batches_in_flight().max(1));
        }
        // What came before a fault in the input is still settled.
        self.land(flights, 1)?;
        next.map(drop)
    }

    /// Settles what has finished, waiting until fewer than `window` batches are with the issuer.
    fn land(&mut self, flights: &mut Flights<'_, '_>, window: usize) -> Result<(), RunError> {
        loop {
            while let Some((steps, outcomes)) = flights.pop_finished() {
                self.settle(steps, outcomes)?;
            }
            let must_wait = flights.running >= window || flights.size_bytes > MAX_WAITING_BYTES;
            if !flights.receive(must_wait)? {
                return Ok(());
            }
        }
    }
}

type Answer = (usize, thread::Result<Result<Vec<Outcome>, RunError>>);

/// The batches that are planned and not yet settled, oldest first.
struct Flights<'scope, 'env> {
    scope: &'scope thread::Scope<'scope, 'env>,
    issuer: &'env dyn Issuer,
    queue: VecDeque<Flight>,
    /// How many batches have left the queue, which is the number of its first.
    settled: usize,
    running: usize,
    size_bytes: usize,
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
}

impl<'scope, 'env> Flights<'scope, 'env> {
    fn new(scope: &'scope thread::Scope<'scope, 'env>, issuer: &'env dyn Issuer) -> Self {
        Self { scope, issuer, queue: VecDeque::new(), settled: 0, running: 0, size_bytes: 0, answers: mpsc::channel() }
    }

    fn launch(&mut self, steps: Vec<(Place, Step)>, size_bytes: usize) -> Result<(), RunError> {
        let manifests: Vec<_> = (steps.iter())
            .filter_map(|(_, step)| if let Step::Issue(order) = step { Some(order.pinned_manifest()) } else { None })
            .collect();
        let outcomes = manifests.is_empty().then(Vec::new);
        if outcomes.is_none() {
            let (number, issuer, sender) = (self.settled + self.queue.len(), self.issuer, self.answers.0.clone());
            thread::Builder::new().spawn_scoped(self.scope, move || {
                let _ = sender.send((number, catch_unwind(AssertUnwindSafe(|| issuer.issue(&manifests)))));
            })?;
            self.running += 1;
        }
        self.size_bytes += size_bytes;
        self.queue.push_back(Flight { steps, size_bytes, outcomes });
        Ok(())
    }

    /// Whether a batch came back.
    fn receive(&mut self, must_wait: bool) -> Result<bool, RunError> {
        let answer =
            if must_wait && self.running > 0 { self.answers.1.recv().ok() } else { self.answers.1.try_recv().ok() };
        let Some((number, answer)) = answer else { return Ok(false) };
        self.running -= 1;
        self.queue[number - self.settled].outcomes = Some(answer.unwrap_or_else(|panic| resume_unwind(panic))?);
        Ok(true)
    }

    fn pop_finished(&mut self) -> Option<(Steps, Vec<Outcome>)> {
        let flight = self.queue.pop_front_if(|flight| flight.outcomes.is_some())?;
        self.settled += 1;
        self.size_bytes -= flight.size_bytes;
        Some((flight.steps, flight.outcomes?))
    }
}
