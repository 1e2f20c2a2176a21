//! How attempts and jobs end: completion, retry, the dead letters, removal, and the way back.

use bytes::Bytes;
use semel_wire::command::Ack;
use semel_wire::event::EventKind;
use semel_wire::job::{BackoffKind, FailureReason, State};
use semel_wire::limits::YEAR_MS;

use super::flow::ChildFailure;
use super::{Done, Tx};
use crate::model::history::{Loss, Return};
use crate::model::id::Id;
use crate::model::job::{Death, Job, Phase, Returned, Settlement};
use crate::model::keys::{self, LinkState};
use crate::store::JobKey;

/// A result up to this size is kept in the job's row, which saves a write.
const ROW_RESULT_BYTES: usize = 200;
/// How long after its end the row of a job that is not kept stays, unlisted.
pub(super) const REMOVED_KEPT_MS: i64 = 60_000;
const DEFAULT_MAX_BACKOFF_MS: i64 = 3_600_000;

/// What went wrong.
pub(crate) struct Setback {
    pub reason: FailureReason,
    pub error: Option<String>,
    pub stack: Option<Vec<String>>,
    /// Removes the job if this is its end, even if its own options do not.
    pub remove: bool,
    /// Whether no retry could help.
    pub unrecoverable: bool,
    /// The lease, if what went wrong is that it was lost.
    pub loss: Option<Loss>,
}

impl Setback {
    pub(super) fn new(reason: FailureReason, error: Option<String>) -> Self {
        Self { reason, error, stack: None, remove: false, unrecoverable: false, loss: None }
    }
}

impl Tx<'_> {
    pub(super) fn complete(&mut self, mut job: Job, ack: &Ack) -> Done {
        // A late acknowledgement may find the job removed, and its body gone.
        let removed = job.phase == Phase::Removed;
        job.settle(Settlement::Completed);
        (job.phase, job.ended_at) = (Phase::Completed, Some(self.now));
        job.result = ack.result.as_ref().map(|result| self.keep_result(job.key(), result));
        self.tally_ending(&job, true)?;
        self.emit(EventKind::Completed, &job, |event| event.data.clone_from(&ack.result))?;
        self.release_dedup_key(&job)?;
        self.release_waiters(&mut job, ack.result.as_ref())?;
        if removed {
            return self.save(Job { phase: Phase::Removed, ..job });
        }
        if job.settings().repeat.is_some() && !job.extra().repeated {
            job.extra_mut().repeated = true;
            self.repeat(&job)?;
        }
        if ack.remove || job.settings().remove_on_complete {
            self.strip(&mut job)?;
        }
        self.save(job)
    }

    pub(super) fn keep_result(&mut self, job: JobKey, result: &Bytes) -> Returned {
        if result.len() <= ROW_RESULT_BYTES {
            return Returned::Here(result[..].into());
        }
        self.db.put_raw_record(keys::result(job), result.clone());
        Returned::Apart(result.len() as u32)
    }

    /// Charges an attempt whose lease has been settled, then retries the job after its backoff or gives it up.
    pub(super) fn fail_attempt(&mut self, mut job: Job, mut setback: Setback) -> Done {
        if self.divert(&mut job, Settlement::Failed, Some(&setback))? {
            return Ok(());
        }
        job.attempts += 1;
        if setback.unrecoverable || job.attempts >= job.settings().max_attempts {
            if setback.reason == FailureReason::ExplicitFail {
                setback.reason = FailureReason::MaxAttemptsExceeded;
            }
            return self.give_up(job, setback);
        }
        self.emit(EventKind::Failed, &job, |event| {
            (event.error, event.terminal) = (setback.error.clone(), Some(false))
        })?;
        self.emit(EventKind::Retried, &job, |event| event.prev = Some(State::Failed))?;
        self.record_failure(&mut job, setback)?;
        let run_at = self.now + self.backoff(&job, job.attempts);
        self.requeue(job, run_at)
    }

    pub(super) fn record_failure(&mut self, job: &mut Job, setback: Setback) -> Done {
        let now = self.now;
        self.edit_history(job, |history, job| {
            history.fail(job, now, setback.reason, setback.error);
            history.stack = setback.stack.or(history.stack.take());
            (history.returned_for, history.losses.last) = (Return::Retry, setback.loss);
        })
    }

    pub(super) fn backoff(&mut self, job: &Job, failures: u32) -> i64 {
        let (backoff, jitter) = (job.settings().backoff, self.local.random.f64());
        let factor = match backoff.kind {
            Some(BackoffKind::Fixed) => 0.8 + 0.4 * jitter,
            Some(BackoffKind::Exponential) | None => (1_u64 << failures.min(40)) as f64 * (0.5 + jitter),
        };
        ((backoff.delay as f64 * factor) as i64).min(backoff.max_delay.unwrap_or(DEFAULT_MAX_BACKOFF_MS))
    }

    /// Fails a job for good, and with it the parents whose policy says so.
    pub(super) fn give_up(&mut self, job: Job, setback: Setback) -> Done {
        let parents = self.bury(job, setback)?;
        self.fail_parents(parents)
    }

    /// A loop and not a recursion, because a flow may be thousands deep.
    pub(super) fn fail_parents(&mut self, mut parents: Vec<(JobKey, ChildFailure)>) -> Done {
        let mut missing = 0;
        while let Some((key, failure)) = parents.pop() {
            self.prefetch_along(key, &mut missing)?;
            match self.kept_job(key)? {
                Some(parent) if parent.phase.is_pending() => {
                    parents.extend(self.bury(parent, Setback::new(FailureReason::Unknown, Some(failure.error)))?);
                }
                // Only its lease settles a running job.
                Some(parent) if parent.phase == Phase::Active => {
                    self.db.put_record(keys::deferred_failure(key), &failure);
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Fails a job that has stopped running, if a child failed it meanwhile and it still waits for that child.
    pub(super) fn heed_deferred_failure(&mut self, parent: JobKey) -> Done {
        let Some(failure) = self.db.record::<ChildFailure>(&keys::deferred_failure(parent))? else { return Ok(()) };
        self.db.delete_record(keys::deferred_failure(parent));
        match self.db.raw_record(&keys::link(parent, LinkState::Pending, failure.child))? {
            Some(_) => self.fail_parents(vec![(parent, failure)]),
            None => Ok(()),
        }
    }

    /// Makes one job a dead letter, and returns the parents that must follow it. Its steps are undone first.
    fn bury(&mut self, mut job: Job, setback: Setback) -> Done<Vec<(JobKey, ChildFailure)>> {
        if job.has_debts() {
            return self.wind_up(job, Some(setback)).map(|()| Vec::new());
        }
        job.drop_hold();
        // Only a discarded job ends for this reason, and whoever discards one asks for a dead letter.
        let (reason, is_discarded) = (setback.reason, setback.reason == FailureReason::ExplicitFail);
        let remove = setback.remove || (job.settings().remove_on_fail && !is_discarded);
        self.tally_ending(&job, false)?;
        self.emit(EventKind::Failed, &job, |event| {
            (event.error, event.terminal) = (setback.error.clone(), Some(true))
        })?;
        self.release_dedup_key(&job)?;
        let parents = self.apply_failure_policy(&mut job, setback.error.as_deref())?;
        self.record_failure(&mut job, setback)?;

        let (config, retries) = (self.db.queue(job.queue)?.dlq, job.extra().auto_retries);
        let wait = config.auto_retry_interval.saturating_mul(1 << retries.saturating_sub(1).min(40)).min(YEAR_MS);
        let retry_at = (config.auto_retry && u64::from(retries) < config.max_auto_retries).then_some(self.now + wait);
        job.extra_mut().death = Some(Death { reason, retry_at });
        (job.phase, job.ended_at) = (Phase::Failed, Some(self.now));
        if remove {
            self.strip(&mut job)?;
        }
        self.save(job)?;
        Ok(parents)
    }

    /// Deletes what only a kept job needs, leaving what a repeated verdict or a late `WaitJob` does.
    fn strip(&mut self, job: &mut Job) -> Done {
        job.phase = Phase::Removed;
        self.db.set_body(job.key(), None);
        self.trim_logs(job, 0);
        self.delete_steps(job)?;
        self.delete_links(job)
    }

    /// Drops an ended job that is past a retention limit. A low limit must not make a lost reply ambiguous.
    pub(super) fn retire(&mut self, mut job: Job) -> Done {
        if job.ended_at.is_none_or(|at| at + REMOVED_KEPT_MS <= self.now) {
            return self.remove(job);
        }
        self.strip(&mut job)?;
        self.save(job)
    }

    /// Removes a job in any phase, once its steps are undone. To a parent that waits for it, that is a final failure.
    pub(super) fn remove(&mut self, job: Job) -> Done {
        if job.has_debts() { self.wind_up(job, None) } else { self.remove_at_once(job) }
    }

    pub(super) fn remove_at_once(&mut self, mut job: Job) -> Done {
        if job.phase.is_unfinished() {
            self.emit(EventKind::Removed, &job, |event| event.prev = Some(job.state()))?;
            self.release_dedup_key(&job)?;
        }
        let parents = match job.phase.is_unfinished() {
            true => self.apply_failure_policy(&mut job, Some("Job was removed"))?,
            false => Vec::new(),
        };
        if job.phase != Phase::Removed {
            self.strip(&mut job)?;
        }
        self.delete_result(&mut job);
        if job.extra().history_bytes > 0 {
            self.db.delete_record(keys::history(job.key()));
        }
        if let Id::Custom(id) = &job.id {
            let id = keys::custom_id(id);
            if self.db.record(&id)? == Some(job.key()) {
                self.db.delete_record(id);
            }
        }
        self.delete_row(&job)?;
        self.fail_parents(parents)
    }

    fn delete_result(&mut self, job: &mut Job) {
        if let Some(Returned::Apart(_)) = job.result.take() {
            self.db.delete_record(keys::result(job.key()));
        }
    }

    /// Queues a completed job or a dead letter again, with all its attempts.
    pub(super) fn revive(&mut self, mut job: Job) -> Done {
        self.emit(EventKind::Retried, &job, |event| event.prev = Some(job.state()))?;
        self.edit_history(&mut job, |history, job| {
            history.close(job);
            (history.progress_message, history.losses.excused) = Default::default();
        })?;
        self.delete_result(&mut job);
        self.retake_dedup_key(&job)?;
        if job.phase == Phase::Failed {
            self.reopen_steps(&mut job)?;
        }
        (job.attempts, job.stalls) = (0, 0);
        // A worker that is only late may still spare it another run.
        job.settled.take_if(|(_, how)| *how != Settlement::Lost);
        let extra = job.extra_mut();
        (extra.death, extra.progress) = (None, 0.0);
        // Or it would be dropped the moment that someone asked for it to run.
        if job.expires_at().is_some_and(|at| at <= self.now) {
            job.settings_mut().ttl = None;
        }
        self.requeue(job, self.now)
    }

    pub(super) fn retry_automatically(&mut self, mut job: Job) -> Done {
        let (enabled, extra) = (self.db.queue(job.queue)?.dlq.auto_retry, job.extra_mut());
        if !enabled {
            extra.death = extra.death.map(|death| Death { retry_at: None, ..death });
            return self.save(job);
        }
        (extra.auto_retries, extra.last_auto_retry_at) = (extra.auto_retries.saturating_add(1), Some(self.now));
        self.revive(job)
    }
}
