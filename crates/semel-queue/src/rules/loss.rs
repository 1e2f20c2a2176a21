//! Leases that end without a word from their worker, and what that costs the job.

use std::collections::BTreeSet;

use semel_wire::event::EventKind;
use semel_wire::job::FailureReason;

use super::ending::Setback;
use super::lease::{deadline, timeout_at};
use super::{Done, Ruled, STEP_JOBS, STEP_WORK, Tx};
use crate::call::Work;
use crate::model::history::{Charge, Loss};
use crate::model::job::{Job, Phase, Settlement};
use crate::model::lists;
use crate::model::queue::QueueId;
use crate::store::Position;
use crate::{Answer, Call};

/// The longest that a lease outlasts an outage in which its worker could not be heard.
const REPRIEVE_MS: i64 = 30_000;
/// A connection that is lost this soon after an outage may have been lost to it.
const AFTERMATH_MS: i64 = 5000;

/// Where a connection may have left something.
#[derive(Clone, Default)]
pub(super) struct Session {
    pub queues: BTreeSet<QueueId>,
    pub workers: BTreeSet<String>,
    /// Whether its last worker has unregistered, so that its end is no crash.
    pub leaving: bool,
}

/// How far the search for a lost connection's leases has come.
#[derive(Debug, Clone)]
pub(crate) struct Abandoned {
    /// The queues still to search, the current one last.
    queues: Vec<QueueId>,
    resume_at: Option<Position>,
    leaving: bool,
    /// Leases from before this time met an outage a moment ago, and are left to run.
    spared_before: i64,
}

/// Why a lost lease is not the job's fault.
#[derive(Clone, Copy)]
enum Excuse {
    Outage,
    CleanExit,
}

impl Excuse {
    /// How often it is accepted for one job, which may after all be what takes down the broker or makes workers leave.
    fn limit(self) -> u8 {
        match self {
            Self::Outage => 3,
            Self::CleanExit => 50,
        }
    }

    fn text(self) -> &'static str {
        match self {
            Self::Outage => "Its worker was not heard from after an outage of the broker",
            Self::CleanExit => "Its worker shut down",
        }
    }
}

impl Tx<'_> {
    /// Tells the other brokers that this one's clients were cut off, if there can be a lease to lose.
    pub(crate) fn share_outages(&mut self) {
        let meta = &mut self.db.meta;
        if let Some(end) = self.local.outages.last_end().filter(|_| meta.totals.pulled > 0) {
            meta.resumed_at = meta.resumed_at.max(end);
        }
    }

    /// Deals with an active job whose deadline has come. The caller must set the queue's timer afterwards.
    pub(super) fn expire(&mut self, mut job: Job) -> Done {
        let (deadline, due) = (deadline(&job, self.db.queue(job.queue)?), job.position.rank);
        // The queue's stall settings may have changed since the job was placed.
        let Some(lease) = job.lease.as_ref().filter(|_| deadline <= self.now) else { return self.save(job) };
        let timed_out = timeout_at(&job) == Some(deadline);
        let since = job.started_at.filter(|_| timed_out).unwrap_or(job.heartbeat_at);
        let outage_end = self.local.outages.explaining(since..deadline, due);
        let reprieve = lease.ttl.min(REPRIEVE_MS).min(deadline.saturating_sub(since));
        if let Some(until) = outage_end.map(|end| end + reprieve).filter(|&until| until > self.now) {
            job.position.rank = until;
            self.db.put_job(job);
            return Ok(());
        }

        // The worker may have given up trying to report, or never have got the reply to its pull.
        let cut_off = job.heartbeat_at < self.db.meta.resumed_at;
        let excuse = if self.has_departed(&job)? { Some(Excuse::CleanExit) } else { cut_off.then_some(Excuse::Outage) };
        match self.accept(excuse, &job)? {
            Some(excuse) => self.put_back(job, excuse),
            None if timed_out => {
                job.settle(Settlement::TimedOut);
                let setback = Setback::new(FailureReason::Timeout, Some("Job timeout exceeded".into()));
                self.fail_attempt(job, setback)
            }
            None => {
                let error = "Job stalled: its worker did not renew the lease in time";
                self.stall(job, Charge::Attempt, Setback::new(FailureReason::Stalled, Some(error.into())))
            }
        }
    }

    fn accept(&mut self, excuse: Option<Excuse>, job: &Job) -> Done<Option<Excuse>> {
        let Some(excuse) = excuse else { return Ok(None) };
        Ok((self.history(job)?.losses.excused[excuse as usize] < excuse.limit()).then_some(excuse))
    }

    /// Takes a job from its worker at no cost. It keeps its place in the queue.
    fn put_back(&mut self, mut job: Job, excuse: Excuse) -> Done {
        if self.divert(&mut job, Settlement::Lost, None)? {
            return Ok(());
        }
        self.edit_history(&mut job, |history, job| {
            history.close(job);
            history.hand_back(excuse.text().to_owned());
            history.losses.last = job.lease.clone().map(|lease| Loss { lease, charge: Charge::Nothing });
            history.losses.excused[excuse as usize] += 1;
        })?;
        job.settle(Settlement::Lost);
        let run_at = job.run_at.min(self.now);
        self.requeue(job, run_at)
    }

    /// Takes a job from a worker that is gone. It keeps its place in the queue, unless that was its last chance.
    fn stall(&mut self, mut job: Job, charge: Charge, mut setback: Setback) -> Done {
        if self.divert(&mut job, Settlement::Lost, Some(&setback))? {
            return Ok(());
        }
        setback.loss = job.lease.clone().map(|lease| Loss { lease, charge });
        job.settle(Settlement::Lost);
        job.stalls += 1;
        job.attempts += u32::from(charge == Charge::Attempt);
        self.emit(EventKind::Stalled, &job, |_| {})?;
        let max_stalls = self.db.queue(job.queue)?.stall.unwrap_or_default().max_stalls;
        if u64::from(job.stalls) >= max_stalls || job.attempts >= job.settings().max_attempts {
            return self.give_up(job, setback);
        }
        self.record_failure(&mut job, setback)?;
        let run_at = job.run_at.min(self.now);
        self.requeue(job, run_at)
    }

    pub(crate) fn disconnect(&mut self, call: &Call) -> Ruled<Answer> {
        let Some(Session { queues, workers, leaving }) = self.local.sessions.get(&call.session).cloned() else {
            return Ok(Answer::Silent);
        };
        for worker in &workers {
            self.forget_worker(worker, |worker| worker.session == call.session)?;
        }
        let spared_before = self.local.outages.last_end().filter(|&end| self.now - end <= AFTERMATH_MS);
        let (queues, spared_before) = (queues.into_iter().collect(), spared_before.unwrap_or(i64::MIN));
        self.free_leases(call, Abandoned { queues, resume_at: None, leaving, spared_before })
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
                self.free_lease(job, &search)?;
            }
        }
        // Not yet: this batch may be rolled back and run again.
        Ok(Answer::Again(call.followed_by(Work::ForgetSession)))
    }

    fn free_lease(&mut self, job: Job, search: &Abandoned) -> Done {
        let left = search.leaving || self.has_departed(&job)?;
        if let Some(excuse) = self.accept(left.then_some(Excuse::CleanExit), &job)? {
            return self.put_back(job, excuse);
        }
        // As through a restart: the worker may be running the job, and about to connect again.
        if job.started_at.is_some_and(|at| at < search.spared_before) {
            return Ok(());
        }
        let error = "Worker lost: the connection that pulled the job was closed";
        self.stall(job, Charge::Stall, Setback::new(FailureReason::WorkerLost, Some(error.into())))
    }

    pub(crate) fn forget_session(&mut self, session: u64) -> Answer {
        self.local.sessions.remove(&session);
        Answer::Silent
    }
}
