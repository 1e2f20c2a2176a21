//! Leases: whose they are, how long they last, and renewing them.

use std::ops::Range;

use semel_wire::command::{JobRef, Refusal, Renew, RenewStyle, ReqId, StallPatch};
use semel_wire::job::FailureReason;

use super::{Done, Fault, Frame, Ruled, STEP_JOBS, Tx, ok, ok_data, ok_field, ok_with};
use crate::call::Work;
use crate::model::id::Token;
use crate::model::job::{Job, Phase, Settlement};
use crate::model::lists;
use crate::model::queue::Queue;
use crate::store::Position;
use crate::{Answer, Call};

/// What a sender's token, or its lack of one, is worth.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Claim {
    Current,
    /// It is that of a lease that was lost. Nobody has leased the job since, and nothing else has ended it.
    Lapsed,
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
            Some((past, Settlement::Lost)) if past == secret && is_unclaimed(job) => Self::Lapsed,
            Some((past, how)) if past == secret => Self::Past(how),
            _ => Self::None,
        }
    }
}

fn is_unclaimed(job: &Job) -> bool {
    let is_loss = |reason| matches!(reason, FailureReason::Stalled | FailureReason::WorkerLost);
    job.lease.is_none() && job.extra().death.is_none_or(|death| is_loss(death.reason))
}

pub(super) fn bad_token(claim: &JobRef) -> Fault {
    let problem = if claim.token.is_some() { "Invalid or expired lock token" } else { "Lock token required" };
    Refusal::new(format!("{problem} for job {}", claim.id)).into()
}

pub(super) fn timeout_at(job: &Job) -> Option<i64> {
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

/// `count` is how many leases were renewed.
pub(super) fn renewals_reply(id: &ReqId, style: RenewStyle, count: usize) -> Ruled<Frame> {
    match style {
        RenewStyle::Heartbeat if count == 0 => refuse!("Job not found or not active (or invalid token)"),
        RenewStyle::Extend if count == 0 => refuse!("Lock not found or invalid token"),
        RenewStyle::Heartbeat => ok_data(id, "ok", true),
        RenewStyle::Extend => ok(id),
        RenewStyle::Heartbeats => ok_with(id, |reply| _ = reply.map("data").put("ok", true).put("count", count)),
        RenewStyle::ExtendMany => ok_field(id, "count", count),
    }
}

impl Tx<'_> {
    /// Says whether the sender holds the lease.
    pub(super) fn renew(&mut self, style: RenewStyle, renewal: &Renew) -> Done<bool> {
        let Some(mut job) = self.job_to_renew(&renewal.job)? else { return Ok(false) };
        if let Some(lease) = &mut job.lease {
            let until = self.now + renewal.duration.unwrap_or(lease.ttl);
            // A heartbeat must not undo an extension.
            let extends = matches!(style, RenewStyle::Extend | RenewStyle::ExtendMany) && renewal.duration.is_some();
            lease.expires_at = if extends { until } else { lease.expires_at.max(until) };
            lease.tied = false;
        }
        job.heartbeat_at = self.now;
        self.save(job).map(|()| true)
    }

    pub(super) fn job_to_renew(&mut self, claim: &JobRef) -> Done<Option<Job>> {
        let Some(job) = self.find_claimed(claim)? else { return Ok(None) };
        match Claim::on(&job, claim) {
            Claim::Current => Ok(Some(job)),
            Claim::Lapsed if self.has_room_to_run(&job)? => self.reclaim(job),
            _ => Ok(None),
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
}
