//! One batch, from its begin to its replies, and what becomes of its calls when it fails.

use std::collections::{HashSet, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use semel_queue::store::StoreError;
use semel_queue::{Answer, Outcome, SkipReason, SkippedTicks};
use semel_wire::reply;

use super::Writer;
use super::decide::Decisions;
use super::parked::Subject;
use super::subscribers::is_watched;
use crate::clock::system_time_ms;
use crate::inbox::Pending;
use crate::limits::OUTAGE_PATIENCE;
use crate::news::{EventFrame, News};
use crate::session::INTERNAL_ERROR;
use crate::store::is_overtaken;

/// The pause before the loop tries a failing database again.
const REST: Duration = Duration::from_millis(100);

impl Writer {
    pub(super) fn run_batch(&mut self, calls: VecDeque<Pending>) {
        let now = match self.begin() {
            Ok(now) => now,
            Err(error) => return self.wait_out(&error, calls),
        };
        let mut decisions = Decisions::new(calls, now);
        let committed = self.decide(now, &mut decisions).and_then(|outcome| self.commit(outcome, decisions.jobs));
        self.held.append(&mut decisions.held);
        match committed {
            Ok((outcome, events)) => self.publish(outcome, &events, decisions),
            Err(error) => self.recover(&error, decisions),
        }
    }

    fn begin(&mut self) -> Result<i64, StoreError> {
        let begun = self.database.begin()?;
        if begun.stale {
            self.engine.forget();
        }
        if let Some(now) = begun.now {
            self.clock_offset_ms = now - system_time_ms();
        }
        self.hear_peers();
        let own_time = system_time_ms();
        let now = begun.now.unwrap_or(own_time);
        self.outage.step(own_time, Duration::ZERO);
        if let Some(lasted) = self.outage.report() {
            self.engine.note_outage(now - lasted..now);
        }
        Ok(now)
    }

    fn decide(&mut self, now: i64, decisions: &mut Decisions) -> Result<Outcome, StoreError> {
        let elsewhere = self.watched_elsewhere().unwrap_or_default();
        let wanted = |queue: &str| self.subscribers.want(queue) || is_watched(&elsewhere, queue);
        let (began, last_chance) = (Instant::now(), decisions.open.front().is_some_and(|pending| pending.suspect));
        self.engine.set_short_of_room(self.health.fault().is_some_and(|fault| fault.disk_full));
        // A bug that one command trips must not take the broker from everyone else. Nothing has been written yet, and
        // the engine's caches are dropped after any failure.
        let decide = AssertUnwindSafe(|| {
            let mut batch = self.engine.begin(&mut *self.database, now, &wanted)?;
            decisions.decide(&mut batch, &mut self.parked)?;
            batch.take_woken().into_iter().for_each(|queue| self.parked.wake(Subject::Queue(queue)));
            let next_call = self.webhooks.decide(&mut batch, began.into(), last_chance)?;
            let mut outcome = batch.finish()?;
            outcome.next_timer = outcome.next_timer.into_iter().chain(next_call).min();
            Ok(outcome)
        });
        catch_unwind(decide).unwrap_or_else(|_| Err(StoreError::Failed("the engine panicked".into())))
    }

    fn commit(&mut self, outcome: Outcome, jobs: usize) -> Result<(Outcome, Vec<EventFrame>), StoreError> {
        let events: Vec<_> = (outcome.events.iter())
            .map(|event| EventFrame { queue: event.queue.clone(), kind: event.kind, frame: event.frame().into() })
            .collect();
        let wrote = !outcome.changes.is_empty();
        if let Some(peers) = self.database.peers() {
            self.subscribers.take_change().into_iter().for_each(|queues| peers.watch(queues));
            if let Some(watched) = peers.watched().filter(|_| wrote) {
                peers.tell(News {
                    woken: outcome.woken.clone(),
                    ended: outcome.ended.clone(),
                    events: events.iter().filter(|event| is_watched(&watched, &event.queue)).cloned().collect(),
                    next_timer: outcome.next_timer,
                    gap: false,
                });
            }
        }
        let started = Instant::now();
        self.database.commit(&outcome.changes)?;
        self.outage.step(system_time_ms(), Duration::ZERO);
        if wrote {
            self.untidy = true;
            self.outage.wrote();
            self.health.committed(started.elapsed(), jobs);
        }
        Ok((outcome, events))
    }

    fn publish(&mut self, outcome: Outcome, events: &[EventFrame], decisions: Decisions) {
        for requester in self.unconfirmed.drain(..) {
            requester.session.outbox.send(reply::ok(&requester.id, |_| {}).into());
        }
        let (mut again, now) = (Vec::new(), Instant::now());
        for (pending, answer) in decisions.decided {
            match answer {
                Answer::Reply(frame) => {
                    self.health.replied(pending.timed, now - pending.arrived);
                    pending.answer(frame);
                }
                Answer::Again(call) => again.push(pending.continued_by(call)),
                _ => {}
            }
        }
        events.iter().for_each(|event| self.subscribers.publish(event));
        self.webhooks.committed();
        outcome.ended.into_iter().for_each(|key| self.parked.wake(Subject::Job(key)));
        outcome.skipped_ticks.iter().for_each(log_skipped_ticks);
        self.next_timer = outcome.next_timer;
        let stepping: HashSet<_> = again.iter().map(|pending| pending.call.session()).collect();
        self.requeue(again.into_iter().chain(decisions.deferred).chain(decisions.open));
        if !stepping.is_empty() {
            // Everyone else goes before the next step. The calls of each connection keep their order.
            self.backlog.make_contiguous().sort_by_cached_key(|pending| stepping.contains(&pending.call.session()));
        }
    }

    fn requeue(&mut self, calls: impl DoubleEndedIterator<Item = Pending>) {
        calls.rev().for_each(|pending| self.backlog.push_front(pending));
    }

    /// Keeps calls through a short outage, such as a database restart. None of them has been tried.
    fn wait_out(&mut self, error: &StoreError, calls: VecDeque<Pending>) {
        self.note_failure(error);
        self.requeue(calls.into_iter());
        let patience = if self.stopping { Duration::ZERO } else { OUTAGE_PATIENCE };
        while let Some(overdue) = self.backlog.pop_front_if(|pending| pending.arrived.elapsed() >= patience) {
            overdue.refuse(INTERNAL_ERROR);
        }
        std::thread::sleep(REST);
    }

    fn recover(&mut self, error: &StoreError, decisions: Decisions) {
        self.database.rollback();
        self.engine.forget();
        // Calls may have parked on what turned out not to happen.
        self.parked.wake_all();
        let tried = decisions.decided.into_iter().map(|(pending, _)| pending);
        if is_overtaken(error) {
            return self.requeue(tried.chain(decisions.deferred).chain(decisions.open));
        }
        self.note_failure(error);
        self.rest_until = Instant::now() + REST;

        let mut retry = Vec::new();
        if matches!(error, StoreError::Unknown(_)) {
            // Neither a success nor an error would be true, and running them again could do them twice.
            self.next_timer = Some(0);
            tried.for_each(|pending| pending.session().into_iter().for_each(|session| session.outbox.close()));
        } else {
            retry.extend(tried);
        }
        retry.extend(decisions.deferred.into_iter().chain(decisions.open));
        // A suspect had the batch to itself. The others are now tried alone, so that one cannot fail its neighbours.
        let message = if matches!(error, StoreError::Full(_)) { "Storage is full" } else { INTERNAL_ERROR };
        retry.extract_if(.., |pending| pending.suspect).for_each(|pending| pending.refuse(message));
        self.requeue(retry.into_iter().map(|pending| Pending { suspect: true, ..pending }));
    }
}

fn log_skipped_ticks(skipped: &SkippedTicks) {
    let SkippedTicks { schedule, queue, due_at, ticks, reason, .. } = skipped;
    match reason {
        // The schedule asked for these.
        SkipReason::Overlap | SkipReason::NoWorker => {
            tracing::info!(schedule, %queue, due_at, ticks, "a schedule skipped a run: {reason}");
        }
        _ => tracing::warn!(schedule, %queue, due_at, ticks, "a schedule missed a run: {reason}"),
    }
}
