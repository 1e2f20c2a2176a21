//! The one place where a job moves, so that its position, the counters and the timers cannot disagree.

use bytes::Bytes;
use semel_wire::job::FailureReason;

use super::{Done, Tx};
use crate::model::codec;
use crate::model::history::History;
use crate::model::job::{Death, Job, Phase};
use crate::model::keys::{self, Timer};
use crate::model::lists;

/// Everything about a job that is counted, or that has a timer of its own.
#[derive(Clone, Copy, PartialEq)]
struct Standing {
    phase: Phase,
    priority: i32,
    expires_at: Option<i64>,
    death: Option<Death>,
    unrecoverable: bool,
    /// The session that holds it on its last chance.
    suspect: Option<u64>,
}

impl Standing {
    fn of(job: &Job) -> Self {
        Self {
            phase: job.phase,
            priority: job.priority,
            expires_at: job.expires_at().filter(|_| job.phase.is_pending()),
            death: job.extra().death.filter(|_| job.phase == Phase::Failed),
            unrecoverable: job.is_unrecoverable(),
            suspect: job.lease.as_ref().filter(|lease| lease.last_chance).map(|lease| lease.session),
        }
    }

    /// The priority that it is counted under, unless that is zero, which is counted as the remainder.
    fn counted_priority(self) -> Option<i32> {
        (matches!(self.phase, Phase::Ready | Phase::Delayed) && self.priority != 0).then_some(self.priority)
    }
}

pub(super) fn adjust(count: &mut u64, by: i64) {
    *count = count.saturating_add_signed(by);
}

impl Tx<'_> {
    /// Stores a new or changed job.
    pub(super) fn save(&mut self, mut job: Job) -> Done {
        let old = self.db.known_job(job.key()).map(|old| (Standing::of(old), old.lifo, old.run_at));
        let new = Standing::of(&job);
        let group = self.recount(&job, old.map(|old| old.0), Some(new))?;
        let keeps_its_turn = job.phase == Phase::Ready && old == Some((new, job.lifo, job.run_at));
        if !keeps_its_turn {
            self.place(&mut job, group)?;
        }
        self.db.put_job(job);
        Ok(())
    }

    /// Deletes a job's row, and nothing else of it.
    pub(super) fn delete_row(&mut self, job: &Job) -> Done {
        let old = self.db.known_job(job.key()).map(Standing::of);
        self.recount(job, old, None)?;
        adjust(&mut self.db.meta.journals, -i64::from(job.steps.is_some()));
        self.db.delete_job(job.key());
        Ok(())
    }

    fn place(&mut self, job: &mut Job, group: Option<u64>) -> Done {
        let now = self.now;
        let queue = self.db.queue_mut(job.queue)?;
        job.position.list = lists::list(job.queue, job.phase);
        job.position.rank = match job.phase {
            Phase::Ready => {
                queue.clock = queue.clock.max(now);
                self.news.wake(queue.id, &queue.name);
                job.position.list = group.map_or(job.position.list, |group| lists::group_list(job.queue, group));
                let since = if job.run_at >= now { queue.clock } else { job.run_at };
                lists::ready_rank(job.priority, group.is_some(), job.lifo, job.key(), since)
            }
            Phase::Delayed => job.run_at,
            Phase::Active => super::lease::deadline(job, queue),
            Phase::Blocked => job.created_at,
            Phase::Completed | Phase::Failed | Phase::Removed => job.ended_at.unwrap_or(now),
        };
        match super::timer::due_at(&self.local.config, queue, job.phase, job.position.rank, now) {
            Some(at) if queue.due_at.is_none_or(|due_at| at < due_at) => self.set_queue_timer(job.queue, Some(at)),
            _ => Ok(()),
        }
    }

    /// Moves a job from one standing to another in every count. Returns the number of its group, if it is in one.
    fn recount(&mut self, job: &Job, old: Option<Standing>, new: Option<Standing>) -> Done<Option<u64>> {
        let phases = [old, new].map(|standing| standing.map(|standing| standing.phase));
        let group = job.group().map(|name| self.recount_group(job.queue, name, phases)).transpose()?;
        if old == new {
            return Ok(group);
        }
        let queue = self.db.queue_mut(job.queue)?;
        for (standing, by) in [(old, -1), (new, 1)] {
            let Some(Standing { phase, priority, death, unrecoverable, suspect, .. }) = standing else { continue };
            let counts = &mut queue.counts;
            adjust(&mut counts.by_phase[phase as usize], by);
            adjust(&mut counts.prioritized, by * i64::from(phase == Phase::Ready && priority > 0));
            adjust(&mut counts.grouped, by * i64::from(phase.is_pending() && group.is_some()));
            if let Some(death) = death {
                if counts.dead_by_reason[FailureReason::MaxAttemptsExceeded as usize] == 0 {
                    queue.unrecoverable = Some(0);
                }
                if let Some(count) = &mut queue.unrecoverable {
                    adjust(count, by * i64::from(unrecoverable));
                }
                adjust(&mut counts.dead_by_reason[death.reason as usize], by);
                adjust(&mut counts.dead_retrying, by * i64::from(death.retry_at.is_some()));
            }
            if let Some(session) = suspect {
                queue.suspects.retain(|suspect| *suspect != session);
                queue.suspects.extend((by > 0).then_some(session));
            }
            let held_others_back = queue.concurrency.is_some() || group.is_some() || suspect.is_some();
            if by < 0 && phase == Phase::Active && held_others_back {
                self.news.wake(queue.id, &queue.name);
            }
        }
        if phases[0].is_some_and(Phase::is_unfinished) && !phases[1].is_some_and(Phase::is_unfinished) {
            self.news.ended.push(job.key());
        }

        let [was, is] = [old, new].map(|standing| standing?.counted_priority());
        if was != is {
            self.count_priority(job, was, -1)?;
            self.count_priority(job, is, 1)?;
        }
        let [was, is] = [old, new].map(|standing| standing?.expires_at);
        self.move_timer(was, is, || Timer::Expire(job.key()));
        let [was, is] = [old, new].map(|standing| standing?.death?.retry_at);
        self.move_timer(was, is, || Timer::RetryDead(job.key()));
        Ok(group)
    }

    fn count_priority(&mut self, job: &Job, priority: Option<i32>, by: i64) -> Done {
        let Some(priority) = priority else { return Ok(()) };
        adjust(&mut self.db.queue_mut(job.queue)?.counts.with_priority, by);
        let key = keys::priority(job.queue, priority);
        match self.db.record::<u64>(&key)?.unwrap_or(0).saturating_add_signed(by) {
            0 => self.db.delete_record(key),
            count => self.db.put_record(key, &count),
        }
        Ok(())
    }

    pub(crate) fn history(&mut self, job: &Job) -> Done<History> {
        match job.extra().history_bytes {
            0 => Ok(History::default()),
            _ => Ok(self.db.record(&keys::history(job.key()))?.unwrap_or_default()),
        }
    }

    /// Changes a job's history. The job must be saved afterwards.
    pub(super) fn edit_history(&mut self, job: &mut Job, edit: impl FnOnce(&mut History, &Job)) -> Done {
        let mut history = self.history(job)?;
        edit(&mut history, job);
        let encoded = codec::encode(&history);
        job.extra_mut().history_bytes = encoded.len() as u32;
        self.db.put_raw_record(keys::history(job.key()), encoded.into());
        Ok(())
    }

    /// Replaces a job's body. The job must be saved afterwards.
    pub(super) fn replace_body(&mut self, job: &mut Job, body: Bytes) {
        job.body_bytes = body.len() as u32;
        self.db.set_body(job.key(), Some(body));
    }

    /// Puts a job back in its queue, due at `run_at`. Its history must have been closed.
    pub(super) fn requeue(&mut self, mut job: Job, run_at: i64) -> Done {
        job.run_at = run_at;
        let phase = job.queued_phase(self.now);
        self.requeue_in(job, phase)
    }

    pub(super) fn requeue_in(&mut self, mut job: Job, phase: Phase) -> Done {
        let (key, ran_with_blockers) = (job.key(), job.phase == Phase::Active && job.extra().blockers > 0);
        (job.phase, job.started_at, job.ended_at) = (phase, None, None);
        (job.queued_at, job.queued_as) = (self.now, job.state());
        self.save(job)?;
        if ran_with_blockers { self.heed_deferred_failure(key) } else { Ok(()) }
    }
}
