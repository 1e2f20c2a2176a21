//! A worker's verdict on a job. Only its last lease settles one, and saying the same thing twice is harmless.

use semel_wire::command::{Ack, Failure, JobRef, ReqId};
use semel_wire::job::FailureReason;
use semel_wire::msgpack::Raw;

use super::ending::Setback;
use super::lease::{Claim, bad_token};
use super::{Done, Frame, NOT_FOUND, Ruled, Tx, ok, ok_field, ok_with};
use crate::model::job::{Job, Phase, Settlement};
use crate::{Answer, Wake};

#[expect(clippy::large_enum_variant, reason = "it is matched at once, and the large variant is the usual one")]
enum Verdict {
    Apply(Job),
    /// The sender has said this already.
    Repeated,
    /// The job's timeout came first, or its steps say that it is not done.
    TooLate,
    WrongToken,
    NotActive,
}

pub(super) fn acks_reply(id: &ReqId, acks: &[Ack], ignored: &[usize]) -> Ruled<Frame> {
    if ignored.is_empty() {
        return ok(id);
    }
    let ids: Vec<_> = ignored.iter().map(|&index| &acks[index].job.id).collect();
    ok_with(id, |reply| _ = reply.map("data").put("ignoredIds", ids).put("ignoredIndices", ignored))
}

impl Tx<'_> {
    fn judge(&mut self, claim: &JobRef, wanted: Settlement) -> Done<Verdict> {
        let Some(job) = self.find_claimed(claim)? else { return Ok(Verdict::NotActive) };
        let mut verdict = match Claim::on(&job, claim) {
            Claim::Current => Verdict::Apply(job),
            Claim::Lapsed if job.phase == Phase::Removed && wanted == Settlement::Failed => Verdict::Repeated,
            Claim::Lapsed => self.reclaim(job)?.map_or(Verdict::NotActive, Verdict::Apply),
            Claim::Past(how) if how == wanted && claim.token.is_some() => Verdict::Repeated,
            Claim::Past(Settlement::TimedOut | Settlement::Suspended) => Verdict::TooLate,
            _ if job.phase == Phase::Active || (job.phase.is_pending() && claim.token.is_some()) => Verdict::WrongToken,
            _ => Verdict::NotActive,
        };
        if let (Verdict::Apply(job), Settlement::Completed) = (&mut verdict, wanted)
            && job.phase == Phase::Active
            && self.divert(job, wanted, None)?
        {
            return Ok(Verdict::TooLate);
        }
        Ok(verdict)
    }

    fn settle(
        &mut self,
        id: &ReqId,
        claim: &JobRef,
        wanted: Settlement,
        apply: impl FnOnce(&mut Self, Job) -> Done,
    ) -> Ruled<Frame> {
        match self.judge(claim, wanted)? {
            Verdict::Apply(job) => apply(self, job)?,
            Verdict::Repeated => {}
            Verdict::TooLate => {
                return ok_with(id, |reply| {
                    _ = reply.map("data").put("applied", false).put("reason", "already-finalized")
                });
            }
            Verdict::WrongToken => return Err(bad_token(claim)),
            Verdict::NotActive => refuse!("Job not found or not in processing state: {}", claim.id),
        }
        ok(id)
    }

    pub(crate) fn ack(&mut self, id: &ReqId, ack: &Ack) -> Ruled<Frame> {
        self.settle(id, &ack.job, Settlement::Completed, |tx, job| tx.complete(job, ack))
    }

    /// Says whether the job has completed under this lease, now or before.
    pub(super) fn ack_entry(&mut self, ack: &Ack) -> Done<bool> {
        match self.judge(&ack.job, Settlement::Completed)? {
            Verdict::Apply(job) => self.complete(job, ack).map(|()| true),
            Verdict::Repeated => Ok(true),
            Verdict::TooLate | Verdict::WrongToken | Verdict::NotActive => Ok(false),
        }
    }

    pub(crate) fn fail(&mut self, id: &ReqId, failure: &Failure) -> Ruled<Frame> {
        self.settle(id, &failure.job, Settlement::Failed, |tx, mut job| {
            job.settle(Settlement::Failed);
            let lines = failure.stack.len().min(job.settings().stack_trace_limit as usize);
            let setback = Setback {
                stack: (lines > 0).then(|| failure.stack[..lines].to_vec()),
                remove: failure.remove,
                unrecoverable: failure.unrecoverable,
                ..Setback::new(FailureReason::ExplicitFail, failure.error.clone())
            };
            tx.fail_attempt(job, setback)
        })
    }

    pub(crate) fn wait_for_job(&mut self, id: &ReqId, job: &str, timeout_ms: i64) -> Ruled<Answer> {
        let Some(job) = self.find_even_removed(job)? else { refuse!("{NOT_FOUND}") };
        let frame = if job.phase.is_unfinished() {
            let otherwise = ok_field(id, "completed", false)?;
            if timeout_ms > 0 {
                return Ok(Answer::Park { on: Wake::Job(job.key()), timeout_ms, retry_at: None, otherwise });
            }
            otherwise
        } else if job.succeeded() {
            let result = self.result(&job)?;
            ok_with(id, |reply| _ = reply.put("completed", true).put_some("result", result.as_deref().map(Raw)))?
        } else {
            let history = self.history(&job)?;
            ok_with(id, |reply| {
                _ = reply.put("completed", false).put("failed", true).put("error", history.last_error())
            })?
        };
        Ok(Answer::Reply(frame))
    }
}
