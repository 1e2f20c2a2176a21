//! Leases: whose they are, renewing them, and what happens when they run out or their connection is lost.

use std::collections::BTreeSet;
use std::ops::Range;

use semel_wire::command::{JobRef, Refusal, Renew, RenewStyle, ReqId, StallPatch};
use semel_wire::event::EventKind;
use semel_wire::job::FailureReason;

use super::ending::Setback;
use super::{Done, Fault, Frame, Ruled, STEP_JOBS, STEP_WORK, Tx, ok, ok_data, ok_field, ok_with};
use crate::call::Work;
use crate::model::id::Token;
use crate::model::job::{Job, Phase, Settlement};
use crate::model::lists;
use crate::model::queue::{Queue, QueueId};
use crate::store::Position;
use crate::{Answer, Call};

/// The longest that a lease is prolonged because it ran out while no broker was there to renew it.
const REPRIEVE_MS: i64 = 30_000;

/// Where a connection may have left something.
#[derive(Clone, Default)]
pub(super) struct Session {
    pub queues: BTreeSet<QueueId>,
    pub workers: BTreeSet<String>,
}

/// How far the search for a lost connection's leases has come.
#[derive(Debug, Clone)]
pub(crate) struct Abandoned {
    /// The queues still to search, the current one last.
    queues: Vec<QueueId>,
    resume_at: Option<Position>,
}

/// What a sender's token, or its lack of one, is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Current,
    /// It is that of the last lease to end.
    Past(Settlement),
    None,
}

impl Claim {
    pub(super) fn on(job: &Job, claim: &JobRef) -> Self {
        let secret = match claim.token.as_deref().map(Token::parse) {
            None => None,
            Some(Some(token)) if token.job == job.key() => Some(token.secret),
            Some(_) => return Self::None,
        };
        match job.settled {
            _ if job.lease.as_ref().is_some_and(|lease| lease.secret == secret) => Self::Current,
            Some((past, how)) if past == secret => Self::Past(how),
            _ => Self::None,
        }
    }
}

pub(super) fn bad_token(claim: &JobRef) -> Fault {
    let problem = if claim.token.is_some() { "Invalid or expired lock token" } else { "Lock token required" };
    Refusal::new(format!("{problem} for job {}", claim.id)).into()
}

fn timeout_at(job: &Job) -> Option<i64> {
    Some(job.started_at? + job.settings().timeout?)
}

/// When an active job's worker counts as gone.
fn stall_at(job: &Job, queue: &Queue) -> Option<i64> {
    let lease = job.lease.as_ref()?;
    let (config, own_interval) = (queue.stall.unwrap_or_default(), job.settings().stall_timeout);
    let watched = config.enabled && (lease.secret.is_none() || queue.stall.is_some() || own_interval.is_some());
    let silent_at = job.heartbeat_at + own_interval.unwrap_or(config.interval);
    let silent_at = watched.then_some(silent_at.max(job.started_at? + config.grace_period));
    silent_at.into_iter().chain(lease.secret.map(|_| lease.expires_at)).min()
}

/// When an active job stops being so by itself, or `i64::MAX`.
pub(crate) fn deadline(job: &Job, queue: &Queue) -> i64 {
    timeout_at(job).unwrap_or(i64::MAX).min(stall_at(job, queue).unwrap_or(i64::MAX))
}

impl Tx<'_> {
    pub(crate) fn renew(&mut self, id: &ReqId, style: RenewStyle, renewals: &[Renew]) -> Ruled<Frame> {
        let mut count = 0_usize;
        for renewal in renewals {
            let job = self.find_claimed(&renewal.job)?.filter(|job| Claim::on(job, &renewal.job) == Claim::Current);
            let Some(mut job) = job else { continue };
            if let Some(lease) = &mut job.lease {
                // A routine heartbeat must not undo an extension.
                let routine = lease.expires_at.max(self.now + lease.ttl);
                lease.expires_at = renewal.duration.map_or(routine, |duration| self.now + duration);
                lease.tied = false;
            }
            job.heartbeat_at = self.now;
            self.save(job)?;
            count += 1;
        }
        match style {
            RenewStyle::Heartbeat if count == 0 => refuse!("Job not found or not active (or invalid token)"),
            RenewStyle::Extend if count == 0 => refuse!("Lock not found or invalid token"),
            RenewStyle::Heartbeat => ok_data(id, "ok", true),
            RenewStyle::Extend => ok(id),
            RenewStyle::Heartbeats => ok_with(id, |reply| _ = reply.map("data").put("ok", true).put("count", count)),
            RenewStyle::ExtendMany => ok_field(id, "count", count),
        }
    }

    pub(crate) fn set_stall_config(&mut self, call: &Call, name: &str, patch: StallPatch) -> Ruled<Answer> {
        let id = self.open_queue(name)?;
        let config = self.db.queue_mut(id)?.stall.get_or_insert_default();
        config.enabled = patch.enabled.unwrap_or(config.enabled);
        config.interval = patch.stall_interval.unwrap_or(config.interval);
        config.max_stalls = patch.max_stalls.unwrap_or(config.max_stalls);
        config.grace_period = patch.grace_period.unwrap_or(config.grace_period);
        self.wake(id)?;
        self.move_deadlines(call, lists::phase(id, Phase::Active))
    }

    /// Brings new stall settings to the jobs that are running, a step at a time, and then replies.
    pub(crate) fn move_deadlines(&mut self, call: &Call, mut active: Range<Position>) -> Ruled<Answer> {
        let positions = self.db.scan_jobs(active.clone(), STEP_JOBS)?;
        for position in &positions {
            active.start = position.next();
            if let Some(job) = self.kept_job(position.key)?
                && deadline(&job, self.db.queue(job.queue)?) != position.rank
            {
                self.save(job)?;
            }
        }
        if positions.len() == STEP_JOBS {
            return Ok(Answer::Again(call.followed_by(Work::MoveDeadlines(active))));
        }
        ok(&call.id).map(Answer::Reply)
    }

    /// Deals with an active job whose deadline has come.
    pub(super) fn expire(&mut self, mut job: Job) -> Done {
        let deadline = deadline(&job, self.db.queue(job.queue)?);
        if deadline > self.now {
            // The queue's stall settings have changed since the job was placed.
            return self.save(job);
        }
        if timeout_at(&job) == Some(deadline) {
            job.settle(Settlement::TimedOut);
            let setback = Setback::new(FailureReason::Timeout, Some("Job timeout exceeded".into()));
            return self.fail_attempt(job, setback, false);
        }
        // A running broker would have dealt with it on time, so there was none that its worker could have reached.
        if self.local.started_at.is_some_and(|started_at| deadline < started_at)
            && let Some(lease) = &mut job.lease
        {
            lease.expires_at = lease.expires_at.max(self.now + lease.ttl.min(REPRIEVE_MS));
            job.heartbeat_at = self.now;
            return self.save(job);
        }
        job.attempts += 1;
        self.stall(job, FailureReason::Stalled, "Job stalled: its worker did not renew the lease in time")
    }

    /// Takes a job from a worker that is gone. It keeps its place in the queue.
    fn stall(&mut self, mut job: Job, reason: FailureReason, error: &str) -> Done {
        job.settle(Settlement::Lost);
        job.stalls += 1;
        self.emit(EventKind::Stalled, &job, |_| {})?;
        let setback = Setback::new(reason, Some(error.to_owned()));
        let max_stalls = self.db.queue(job.queue)?.stall.unwrap_or_default().max_stalls;
        if u64::from(job.stalls) >= max_stalls || job.attempts >= job.settings().max_attempts {
            return self.give_up(job, setback);
        }
        self.record_failure(&mut job, setback)?;
        let run_at = job.run_at.min(self.now);
        self.requeue(job, run_at)
    }

    pub(crate) fn disconnect(&mut self, call: &Call) -> Ruled<Answer> {
        let Some(Session { queues, workers }) = self.local.sessions.get(&call.session).cloned() else {
            return Ok(Answer::Silent);
        };
        for worker in &workers {
            self.forget_worker(worker, |worker| worker.session == call.session)?;
        }
        self.free_leases(call, Abandoned { queues: queues.into_iter().collect(), resume_at: None })
    }

    pub(crate) fn free_leases(&mut self, call: &Call, mut search: Abandoned) -> Ruled<Answer> {
        let (writes, mut seen) = (self.db.writes, 0);
        while let Some(&queue) = search.queues.last() {
            if seen + self.db.writes - writes >= STEP_WORK {
                return Ok(Answer::Again(call.followed_by(Work::FreeLeases(search))));
            }
            let span = lists::phase(queue, Phase::Active);
            let mut active = Vec::new();
            if self.db.queue_if_any(queue)?.is_some_and(|queue| !queue.doomed && queue.counts.of(Phase::Active) > 0) {
                active = self.db.scan_jobs(search.resume_at.unwrap_or(span.start)..span.end, STEP_JOBS)?;
            }
            seen += active.len();
            search.resume_at = active.get(STEP_JOBS - 1).map(|last| last.next());
            search.queues.pop_if(|_| search.resume_at.is_none());

            let is_tied =
                |job: &Job| job.lease.as_ref().is_some_and(|lease| lease.tied && lease.session == call.session);
            active.retain(|position| self.db.known_job(position.key).is_some_and(is_tied));
            self.prefetch_moves(active.iter().map(|position| position.key))?;
            for position in active {
                let job = self.job_at(position.key)?;
                self.stall(
                    job,
                    FailureReason::WorkerLost,
                    "Worker lost: the connection that pulled the job was closed",
                )?;
            }
        }
        // Not yet: this batch may be rolled back and run again.
        Ok(Answer::Again(call.followed_by(Work::ForgetSession)))
    }

    pub(crate) fn forget_session(&mut self, session: u64) -> Answer {
        self.local.sessions.remove(&session);
        Answer::Silent
    }
}
