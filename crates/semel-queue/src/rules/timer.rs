//! Whatever happens because time has passed.
//!
//! Delays, leases and retention need no timer a job: those lists are ordered by time, so a queue has one timer, for
//! the first of their heads.

use bytes::Bytes;

use super::ending::REMOVED_KEPT_MS;
use super::{Done, STEP_JOBS, Tx};
use crate::Config;
use crate::model::job::Phase;
use crate::model::keys::{self, Timer};
use crate::model::lists;
use crate::model::queue::{Queue, QueueId};
use crate::overlay::Wanted;

const TIMED: [Phase; 5] = [Phase::Active, Phase::Delayed, Phase::Failed, Phase::Completed, Phase::Removed];

/// Rounds up, so that housekeeping wakes an idle broker once a second at most.
pub(super) fn whole_second(at: i64) -> i64 {
    at.saturating_add(999).div_euclid(1000) * 1000
}

/// When the first job of a list needs attention, given its rank.
pub(super) fn due_at(config: &Config, queue: &Queue, phase: Phase, rank: i64, now: i64) -> Option<i64> {
    let (max_age, max_count) = match phase {
        Phase::Ready | Phase::Blocked => return None,
        Phase::Delayed | Phase::Active => return Some(rank).filter(|&rank| rank < i64::MAX),
        Phase::Completed => (config.completed_max_age_ms, config.completed_max_count),
        Phase::Failed => (queue.dlq.max_age, queue.dlq.max_entries),
        Phase::Removed => (Some(REMOVED_KEPT_MS), None),
    };
    if max_count.is_some_and(|max| queue.counts.of(phase) > max) {
        return Some(now);
    }
    max_age.map(|age| whole_second(rank.saturating_add(age)))
}

impl Tx<'_> {
    #[inline]
    pub(super) fn move_timer(&mut self, from: Option<i64>, to: Option<i64>, timer: impl FnOnce() -> Timer) {
        if from == to {
            return;
        }
        let timer = timer();
        if let Some(at) = from {
            self.db.delete_record(keys::timer(at, &timer));
        }
        if let Some(at) = to {
            self.db.put_raw_record(keys::timer(at, &timer), Bytes::new());
            self.timers_due |= at <= self.now;
        }
    }

    pub(super) fn set_queue_timer(&mut self, queue: QueueId, at: Option<i64>) -> Done {
        let old = std::mem::replace(&mut self.db.queue_mut(queue)?.due_at, at);
        self.move_timer(old, at, || Timer::Queue(queue));
        Ok(())
    }

    pub(crate) fn next_timer(&mut self) -> Done<Option<i64>> {
        Ok(self.db.scan_records(keys::timers(), 1)?.first().map(|key| keys::timer_time(key)))
    }

    /// After a change of the retention settings, has every queue look at its completed jobs again.
    pub(crate) fn adopt_retention(&mut self) -> Done {
        let retention = (self.local.config.completed_max_age_ms, self.local.config.completed_max_count);
        self.local.retention_adopted |= self.db.meta.retention == retention;
        if !self.local.retention_adopted {
            self.db.meta.retention = retention;
            for (_, queue) in self.db.records::<Queue>(keys::queues(), u32::MAX as usize)? {
                self.set_queue_timer(queue.id, Some(self.now))?;
            }
        }
        Ok(())
    }

    /// Lets housekeeping keep up with the commands that cause it.
    pub(crate) fn allow_timers(&mut self, jobs: usize) {
        if !self.local.short_of_room {
            self.timer_budget += 4 * jobs;
        }
    }

    /// Runs the timers that are due, as far as the batch's budget goes.
    pub(crate) fn run_timers(&mut self) -> Done {
        while self.timers_due && self.timer_budget > 0 {
            self.timers_due = false;
            let due = keys::timers().start..keys::timer(self.now + 1, &Timer::Queue(0));
            let keys = self.db.scan_records(due, STEP_JOBS)?;
            let timers = keys.iter().map(|key| keys::timer_of(key)).collect::<Done<Vec<_>>>()?;
            self.prefetch_timers(&timers)?;
            for (key, timer) in keys.into_iter().zip(timers) {
                self.timers_due = true;
                // An earlier timer may have taken this one away.
                if self.timer_budget > 0 && self.db.raw_record(&key)?.is_some() {
                    let writes = self.db.writes;
                    self.db.delete_record(key);
                    self.fire(timer, writes + self.timer_budget)?;
                    self.timer_budget = self.timer_budget.saturating_sub(self.db.writes - writes);
                    self.db.keep();
                }
            }
        }
        Ok(())
    }

    fn prefetch_timers(&mut self, timers: &[Timer]) -> Done {
        let mut wanted = Wanted::default();
        for timer in timers {
            match timer {
                Timer::Queue(queue) => wanted.queues.push(*queue),
                Timer::Expire(job) | Timer::RetryDead(job) => wanted.jobs.push(*job),
                Timer::Group(queue, name) => wanted.records.push(keys::group(*queue, name)),
                Timer::Schedule(name) => wanted.records.push(keys::schedule(name)),
                Timer::Worker(id) => wanted.records.push(keys::worker(id)),
                Timer::Operation(_) => {}
            }
        }
        let jobs = wanted.jobs.clone();
        self.db.fetch(wanted)?;
        self.prefetch_moves(jobs)
    }

    /// `stop_at` is the count of writes at which open-ended work sets its timer again and returns.
    fn fire(&mut self, timer: Timer, stop_at: usize) -> Done {
        match timer {
            Timer::Queue(id) => {
                let queue = self.db.queue_mut(id)?;
                queue.due_at = None;
                if queue.doomed { self.dismantle(id, stop_at) } else { self.tend(id, stop_at) }
            }
            Timer::Expire(job) => self.kept_job(job)?.map_or(Ok(()), |job| self.remove(job)),
            Timer::RetryDead(job) => self.kept_job(job)?.map_or(Ok(()), |job| self.retry_automatically(job)),
            Timer::Group(queue, name) => self.tidy_group(queue, &name),
            Timer::Schedule(name) => self.fire_schedule(&name),
            Timer::Worker(id) => self.check_on_worker(&id),
            Timer::Operation(key) => {
                self.db.delete_record(keys::operation(&key));
                Ok(())
            }
        }
    }

    /// Deals with the due heads of a queue's lists, then sets its timer for the next.
    fn tend(&mut self, id: QueueId, stop_at: usize) -> Done {
        for phase in TIMED {
            // Every list gets one step, so that a long one cannot starve the others.
            while self.tend_step(id, phase)? && self.db.writes < stop_at {}
        }
        let mut next = None;
        for phase in TIMED {
            next = next.into_iter().chain(self.head_due_at(id, phase)?).min();
        }
        // Not in the past, or a backlog here would always come before the timers of other queues.
        self.set_queue_timer(id, next.map(|at| at.max(self.now)))
    }

    fn head_due_at(&mut self, id: QueueId, phase: Phase) -> Done<Option<i64>> {
        let queue = self.db.queue(id)?;
        if queue.counts.of(phase) == 0 || due_at(&self.local.config, queue, phase, 0, self.now).is_none() {
            return Ok(None);
        }
        let Some(head) = self.db.scan_jobs(lists::phase(id, phase), 1)?.pop() else { return Ok(None) };
        Ok(due_at(&self.local.config, self.db.queue(id)?, phase, head.rank, self.now))
    }

    /// Says whether there may be more to do.
    fn tend_step(&mut self, id: QueueId, phase: Phase) -> Done<bool> {
        if self.head_due_at(id, phase)?.is_none_or(|at| at > self.now) {
            return Ok(false);
        }
        let stop_at = self.db.writes + self.local.step_work();
        // One job too many is the usual case under a count limit, so the steps start small.
        for size in [2, STEP_JOBS / 10, STEP_JOBS] {
            let heads = self.db.scan_jobs(lists::phase(id, phase), size)?;
            self.prefetch_moves(heads.iter().map(|head| head.key))?;
            for head in heads {
                if due_at(&self.local.config, self.db.queue(id)?, phase, head.rank, self.now)
                    .is_none_or(|at| at > self.now)
                {
                    return Ok(false);
                }
                let Some(mut job) = self.db.job(head.key)?.filter(|job| job.position == head).cloned() else {
                    continue;
                };
                match phase {
                    Phase::Active => self.expire(job)?,
                    Phase::Delayed => {
                        job.phase = Phase::Ready;
                        self.save(job)?;
                    }
                    Phase::Completed | Phase::Failed => self.retire(job)?,
                    _ => self.remove(job)?,
                }
                if self.db.writes >= stop_at {
                    return Ok(true);
                }
            }
        }
        Ok(true)
    }
}
