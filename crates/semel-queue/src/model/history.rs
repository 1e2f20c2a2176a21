//! What is remembered of a job's earlier attempts. A job that simply runs and completes has none of it.

use semel_wire::job::{FailureReason, State, Step};
use semel_wire::msgpack::{Encode, MapWriter};
use serde::{Deserialize, Serialize};

use super::codec;
use super::job::{Job, Lease, Phase};

/// How many of the latest steps, and of the latest failures, are kept.
pub(crate) const KEPT: usize = 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub steps: Vec<Step>,
    pub failures: Vec<FailedAttempt>,
    pub stack: Option<Vec<String>>,
    pub progress_message: Option<String>,
    /// Why it last went back to the queue.
    pub returned_for: Return,
    #[serde(deserialize_with = "codec::appended", skip_serializing_if = "codec::is_default")]
    pub losses: Losses,
}

/// Leases that ended without a word from their worker.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Losses {
    /// Kept while it is the last thing that happened to the job, so that it can be undone.
    pub last: Option<Loss>,
    /// How many cost nothing: after an outage, and after a worker's clean exit.
    pub excused: [u8; 2],
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Loss {
    pub lease: Lease,
    pub charge: Charge,
}

/// What a lost lease cost its job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Charge {
    Nothing,
    Stall,
    /// And a stall.
    Attempt,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Return {
    #[default]
    Other,
    Retry,
    HandedBack(String),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FailedAttempt {
    pub attempt: u32,
    pub started_at: Option<i64>,
    pub failed_at: i64,
    pub reason: FailureReason,
    pub error: Option<String>,
}

impl Encode for FailedAttempt {
    fn encode(&self, out: &mut Vec<u8>) {
        let started_at = self.started_at.unwrap_or(self.failed_at);
        MapWriter::new(out)
            .put("attempt", self.attempt)
            .put("startedAt", started_at)
            .put("failedAt", self.failed_at)
            .put("reason", self.reason)
            .put("error", &self.error)
            .put("duration", self.failed_at - started_at);
    }
}

/// The steps since a job last joined the queue, which its row implies, and how many there are.
pub(crate) fn current_steps(job: &Job) -> ([Step; 3], usize) {
    let step = |state, timestamp| Step { state, timestamp, attempt: None, error: None };
    let steps = [
        step(job.queued_as, job.queued_at),
        step(State::Active, job.started_at.unwrap_or_default()),
        step(State::Completed, job.ended_at.unwrap_or_default()),
    ];
    let len = match job.phase {
        Phase::Ready | Phase::Delayed | Phase::Blocked => 1,
        Phase::Active => 2,
        Phase::Completed => 3,
        Phase::Failed | Phase::Removed => 0,
    };
    (steps, len)
}

impl History {
    /// Takes over the steps that `job` implies, before a change to it loses them.
    pub(crate) fn close(&mut self, job: &Job) {
        let (steps, len) = current_steps(job);
        steps.into_iter().take(len).for_each(|step| self.step(step));
        (self.returned_for, self.losses.last) = (Return::Other, None);
    }

    fn step(&mut self, step: Step) {
        self.steps.push(step);
        self.steps.drain(..self.steps.len().saturating_sub(KEPT));
    }

    pub(crate) fn fail(&mut self, job: &Job, now: i64, reason: FailureReason, error: Option<String>) {
        self.close(job);
        self.step(Step { state: State::Failed, timestamp: now, attempt: Some(job.attempts), error: error.clone() });
        self.failures.push(FailedAttempt {
            attempt: job.attempts,
            started_at: job.started_at,
            failed_at: now,
            reason,
            error,
        });
        self.failures.drain(..self.failures.len().saturating_sub(KEPT));
    }

    pub(crate) fn hand_back(&mut self, reason: String) {
        if let Some(step) = self.steps.last_mut() {
            step.error = Some(reason.clone());
        }
        self.returned_for = Return::HandedBack(reason);
    }

    /// Forgets the last loss. Returns it with the steps of its run: joining the queue, and starting.
    pub(crate) fn undo_loss(&mut self) -> Option<(Loss, [Step; 2])> {
        let loss = self.losses.last.take()?;
        if loss.charge != Charge::Nothing {
            self.failures.pop();
            self.steps.pop();
        }
        self.returned_for = Return::Other;
        let (started, queued) = (self.steps.pop()?, self.steps.pop()?);
        Some((loss, [queued, started]))
    }

    /// How many of its runs are known to have failed or been cut short.
    pub(crate) fn setbacks(&self) -> usize {
        self.failures.len() + self.losses.excused.into_iter().map(usize::from).sum::<usize>()
    }

    pub(crate) fn last_error(&self) -> Option<&str> {
        self.failures.last()?.error.as_deref()
    }
}
