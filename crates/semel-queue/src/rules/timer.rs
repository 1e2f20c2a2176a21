//! Whatever happens because time has passed.
//!
//! Delays, leases and retention need no timer a job: those lists are ordered by time, so a queue has one timer, for
//! the first of their heads.

use bytes::Bytes;

use super::control::want_dismantled;
use super::ending::REMOVED_KEPT_MS;
use super::prefetch::Named;
use super::schedule::Schedule;
use super::{Done, STEP_ENTRIES, STEP_JOBS, Tx};
use crate::Config;
use crate::model::job::Phase;
use crate::model::keys::{self, Timer};
use crate::model::lists;
use crate::model::queue::{Queue, QueueId};
use crate::overlay::Wanted;

const TIMED: [Phase; 5] = [Phase::Active, Phase::Delayed, Phase::Failed, Phase::Completed, Phase::Removed];

/// How many heads of a list are loaded, as long as all before were due. Under a count limit one is the usual case.
const STEPS: [usize; 3] = [2, STEP_JOBS / 10, STEP_JOBS];
/// The most jobs that are loaded ahead for the lists of many queues.
const TENDED_JOBS: usize = 25_000;

/// Rounds up, so that housekeeping wakes an idle broker once a second at most.
pub(super) fn whole_second(at: i64) -> i64 {
    at.saturating_add(999).div_euclid(1000) * 1000
}

/// When the first job of a list needs attention, given its rank.
pub(super) fn due_at(config: &Config, queue: &Queue, phase: Phase, rank: i64, now: i64) -> Option<i64> {
    due_behind(config, queue, phase, (0, rank), now)
}

/// The same for the job that has so many `ahead` of it.
fn due_behind(config: &Config, queue: &Queue, phase: Phase, (ahead, rank): (u64, i64), now: i64) -> Option<i64> {
    let (max_age, max_count) = match phase {
        Phase::Ready | Phase::Blocked => return None,
        Phase::Delayed | Phase::Active => return Some(rank).filter(|&rank| rank < i64::MAX),
        Phase::Completed => (config.completed_max_age_ms, config.completed_max_count),
        Phase::Failed => (queue.dlq.max_age, queue.dlq.max_entries),
        Phase::Removed => (Some(REMOVED_KEPT_MS), None),
    };
    if max_count.is_some_and(|max| queue.counts.of(phase).saturating_sub(ahead) > max) {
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
            self.timer_budget += 4 * jobs.min(STEP_ENTRIES);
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
        let (mut wanted, mut queues, mut schedules) = (Wanted::default(), Vec::new(), Vec::new());
        for timer in timers {
            match timer {
                Timer::Queue(queue) => queues.push(*queue),
                Timer::Expire(job) | Timer::RetryDead(job) => wanted.jobs.push(*job),
                Timer::Group(queue, name) => {
                    wanted.queues.push(*queue);
                    wanted.records.push(keys::group(*queue, name));
                }
                Timer::Schedule(name) => {
                    wanted.records.extend([keys::schedule(name), keys::schedule_body(name)]);
                    schedules.push(keys::schedule(name));
                }
                Timer::Worker(id) => wanted.records.extend([keys::worker(id), keys::departure(id)]),
                Timer::Operation(_) => {}
            }
        }
        let jobs = wanted.jobs.clone();
        wanted.queues.extend(&queues);
        self.db.fetch(wanted)?;
        self.prefetch_moves(jobs)?;
        if !schedules.is_empty() {
            let schedules = schedules.iter().map(|key| self.db.record::<Schedule>(key)).collect::<Done<Vec<_>>>()?;
            let mut named = Named::default();
            schedules.iter().flatten().for_each(|schedule| schedule.name_job(&mut named));
            self.prefetch_named(named)?;
        }
        if queues.len() > 1 { self.prefetch_tending(queues) } else { Ok(()) }
    }

    /// Loads the due heads of these queues' lists together.
    fn prefetch_tending(&mut self, queues: Vec<QueueId>) -> Done {
        let (mut timed, mut doomed) = (Vec::new(), Vec::new());
        for id in queues {
            if self.db.queue(id)?.doomed {
                doomed.push(id);
                continue;
            }
            for phase in TIMED {
                timed.extend(self.is_timed(id, phase)?.then_some((id, phase)));
            }
        }
        for size in STEPS {
            timed.truncate(TENDED_JOBS / size);
            let job_scans = timed.iter().map(|&(id, phase)| (lists::phase(id, phase), size)).collect();
            self.db.fetch(Wanted { job_scans, ..Wanted::default() })?;
            for (id, phase) in std::mem::take(&mut timed) {
                let Some(&last) = self.db.scan_jobs(lists::phase(id, phase), size)?.get(size - 1) else { continue };
                let due_at =
                    due_behind(&self.local.config, self.db.queue(id)?, phase, (size as u64 - 1, last.rank), self.now);
                timed.extend(due_at.is_some_and(|at| at <= self.now).then_some((id, phase)));
            }
        }
        self.expect_tending(&[], &doomed);
        Ok(())
    }

    /// Says that the timers of these queues may come due: of the `doomed` ones, to delete all that they hold.
    pub(super) fn expect_tending(&mut self, tended: &[QueueId], doomed: &[QueueId]) {
        let (mut scans, lists) = (Wanted::default(), TIMED.len() * tended.len() + 2 * doomed.len());
        let limit = (TENDED_JOBS / lists.max(1)).clamp(2, STEP_JOBS);
        if tended.len() + doomed.len() > 1 {
            scans.job_scans.extend(tended.iter().flat_map(|&id| TIMED.map(|phase| (lists::phase(id, phase), limit))));
            doomed.iter().for_each(|&id| want_dismantled(&mut scans, id, limit));
        }
        self.db.expect(scans);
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

    /// Whether a list has a job that will ever need attention.
    fn is_timed(&mut self, id: QueueId, phase: Phase) -> Done<bool> {
        let queue = self.db.queue(id)?;
        Ok(queue.counts.of(phase) > 0 && due_at(&self.local.config, queue, phase, 0, self.now).is_some())
    }

    fn head_due_at(&mut self, id: QueueId, phase: Phase) -> Done<Option<i64>> {
        if !self.is_timed(id, phase)? {
            return Ok(None);
        }
        let Some(head) = self.db.scan_jobs(lists::phase(id, phase), 1)?.pop() else { return Ok(None) };
        Ok(due_at(&self.local.config, self.db.queue(id)?, phase, head.rank, self.now))
    }

    /// Says whether there may be more to do.
    fn tend_step(&mut self, id: QueueId, phase: Phase) -> Done<bool> {
        let stop_at = self.db.writes + self.local.step_work();
        for size in STEPS {
            if self.head_due_at(id, phase)?.is_none_or(|at| at > self.now) {
                return Ok(false);
            }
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
