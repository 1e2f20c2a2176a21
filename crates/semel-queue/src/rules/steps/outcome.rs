//! What became of a step, from whoever ran it or whoever found out, and the signals that a job is sent.

use bytes::Bytes;
use semel_wire::command::{JobRef, ReqId, StepCommand, StepFinding, StepOutcome};
use semel_wire::limits::JOB_STEP_BYTES;
use semel_wire::msgpack::Value;

use super::wait_reply;
use crate::model::id::Token;
use crate::model::job::{Job, Phase};
use crate::model::steps::{Attempt, Caller, Cause, Hold, Kind, Status, Step};
use crate::rules::lease::bad_token;
use crate::rules::{Done, Frame, NOT_FOUND, Ruled, Tx, ok_field, ok_with};

const NO_ROOM: &str = "the job's steps hold too much to keep its result; give a small one";

/// Steps that began side by side may together pass the limit that keeps a further one from beginning.
fn has_room(job: &Job, result: &[u8]) -> bool {
    result.len() <= 1024 || job.steps.as_ref().is_none_or(|journal| (journal.bytes as usize) < 2 * JOB_STEP_BYTES)
}

fn is_same(stored: Option<&[u8]>, given: &[u8]) -> bool {
    let digest = |value| StepCommand::digest(Value::trusted(value));
    stored.is_some_and(|stored| digest(stored) == digest(given))
}

impl Tx<'_> {
    /// Only the call that began the latest attempt may end it. It knows best, so it is heard after its lease has ended.
    pub(super) fn end_step(
        &mut self,
        id: &ReqId,
        claim: &JobRef,
        name: &str,
        call: u64,
        outcome: &StepOutcome,
    ) -> Ruled<Frame> {
        let token = claim.token.as_deref().and_then(Token::parse);
        let job = self.find_claimed(claim)?.zip(token).filter(|(job, token)| job.key() == token.job);
        let Some((mut job, token)) = job else { return Err(bad_token(claim)) };
        let by = Caller { lease: token.secret, call };
        let step = self.step(&job, name)?.filter(|step| step.kind == Kind::Run && step.latest().by == by);
        let Some(mut step) = step else { return Err(bad_token(claim)) };

        let (status, result, error) = match outcome {
            StepOutcome::Done(result) if !has_room(&job, result) => {
                (Status::Unknown, None, Some(format!("it finished, but {NO_ROOM}")))
            }
            StepOutcome::Done(result) => (Status::Done, Some(result.to_vec()), None),
            StepOutcome::Failed(error) if step.repeats_doubt && step.undo.is_none() => {
                (Status::Unknown, None, Some(error.clone()))
            }
            StepOutcome::Failed(error) => (Status::Failed, None, Some(error.clone())),
            StepOutcome::Unknown(error) => (Status::Unknown, None, Some(error.clone())),
            _ => refuse!("Unknown command"),
        };
        let (is_undo, attempt) = (step.undo.is_some(), step.undo.as_mut().unwrap_or(&mut step.work));
        let overturns = attempt.settled && (attempt.status, status) == (Status::Failed, Status::Done);
        if attempt.status == Status::Running || overturns {
            attempt.end(status, error, self.now);
            if !is_undo {
                step.result = result;
            }
            if status == Status::Done {
                self.forgive_losses(&mut job)?;
            }
            self.put_step(&mut job, &step)?;
            self.heed_end(job, &step, by)?;
        } else if attempt.settled {
            self.stop_run(token, name)?;
            return wait_reply(id, &format!("Step {name:?} was settled meanwhile"));
        }
        if step.is_in_doubt() {
            self.stop_run(token, name)?;
        }

        match step.latest().status {
            Status::Done if is_undo => wait_reply(id, &format!("Undid step {name:?}")),
            Status::Done => ok_field(id, "state", "done"),
            _ if step.is_in_doubt() && (is_undo || !step.terms.reconcile) => {
                wait_reply(id, &Hold::new(name, Cause::Doubt, None).reason())
            }
            _ => ok_with(id, |reply| _ = reply.put("state", "failed").put("error", &step.latest().error)),
        }
    }

    fn heed_end(&mut self, mut job: Job, step: &Step, by: Caller) -> Done {
        let lease = job.lease.as_ref().map(|lease| lease.secret);
        let (is_current, journal) = (lease == Some(Some(by.lease)), job.journal_mut());
        if step.has_failed() && (is_current || lease.is_none()) && !journal.just_failed.contains(&step.name) {
            journal.just_failed.push(step.name.clone());
        }
        if step.is_in_doubt() {
            let cause = if step.terms.reconcile && step.undo.is_none() { Cause::Reconcile } else { Cause::Doubt };
            if is_current {
                journal.hold = Some(Hold::new(&step.name, cause, None));
            }
            return self.save(job);
        }
        if is_current && !step.is_undone() { self.save(job) } else { self.go_on_after(job, &step.name) }
    }

    pub(super) fn settle_step(
        &mut self,
        id: &ReqId,
        claim: &JobRef,
        name: &str,
        finding: &StepFinding,
    ) -> Ruled<Frame> {
        let job = if claim.token.is_some() { Some(self.leased_job(claim)?.0) } else { self.find(&claim.id)? };
        let Some(mut job) = job else { refuse!("{NOT_FOUND}") };
        let Some(mut step) = self.step(&job, name)? else { refuse!("Step not found: {name}") };
        // A worker that looked into a step may have been overtaken by the one that ran it.
        let is_overtaken = claim.token.is_some() && !step.work.is_open();
        if is_overtaken || !self.apply_finding(&job, &mut step, finding)? {
            return ok_field(id, "changed", false);
        }
        if step.work.status == Status::Done {
            self.forgive_losses(&mut job)?;
        }
        self.put_step(&mut job, &step)?;
        job.journal_mut().ending.iter_mut().for_each(|ending| ending.tries = 0);
        self.go_on_after(job, name)?;
        ok_field(id, "changed", true)
    }

    /// Says whether the finding is news.
    fn apply_finding(&self, job: &Job, step: &mut Step, finding: &StepFinding) -> Ruled<bool> {
        let name = step.name.clone();
        if step.kind != Kind::Run {
            refuse!("Step {name:?} only waits, so it has no outcome to settle; promote the job, or send its signal");
        }
        let what = if finding.undo { format!("The undo of step {name:?}") } else { format!("Step {name:?}") };
        if finding.undo && step.work.is_open() {
            refuse!("Step {name:?} must be settled before its undo");
        }
        if finding.undo && !step.is_undone() && !(job.ending().is_some() && step.is_undoable()) {
            refuse!("Step {name:?} has no undo that is due");
        }
        if !finding.undo && step.undo.is_some() {
            refuse!("Step {name:?} is done, and its undo has begun; only that can be settled");
        }
        if finding.result.as_ref().is_some_and(|result| !has_room(job, result)) {
            refuse!("Step {name:?} cannot be settled so: {NO_ROOM}");
        }
        let has_result = finding.result.as_ref().is_some_and(|result| is_same(step.result.as_deref(), result));
        let attempt = match finding.undo {
            true => step.undo.get_or_insert(Attempt::new(0, Caller::default(), self.now)),
            false => &mut step.work,
        };
        if finding.attempt.is_some_and(|number| number != u64::from(attempt.number)) {
            refuse!("{what} has had another attempt since; look into attempt {}", attempt.number);
        }
        let lease = job.lease.as_ref().and_then(|lease| lease.secret);
        let status = match (attempt.status, &finding.result) {
            (Status::Running, _) if lease == Some(attempt.by.lease) => refuse!("{what} is still running"),
            (Status::Done, Some(_)) if finding.undo || has_result => return Ok(false),
            // A finding may be corrected, since its result can be one that the handler cannot read.
            (Status::Done, Some(_)) if attempt.settled => Status::Done,
            (Status::Done, _) => refuse!("{what} is done already"),
            (_, Some(_)) => Status::Done,
            (_, None) => Status::Failed,
        };
        let error = attempt.error.take().or(Some("it was interrupted, and did not happen".into()));
        attempt.end(status, error.filter(|_| status == Status::Failed), self.now);
        attempt.settled = true;
        if !finding.undo {
            (step.result, step.passed) = (finding.result.as_deref().map(<[u8]>::to_vec), false);
        }
        Ok(true)
    }

    /// A job has each signal once, so sending one again is harmless.
    pub(super) fn signal(&mut self, id: &ReqId, job: &str, name: &str, data: &Bytes) -> Ruled<Frame> {
        let Some(mut job) = self.find(job)? else { refuse!("{NOT_FOUND}") };
        let (key, earlier) = (job.key(), self.signal_of(&job, name)?);
        match &earlier {
            Some(earlier) if is_same(earlier.result.as_deref(), data) => {}
            Some(_) => refuse!("The job has had the signal {name:?} already, with other data; the first one stands"),
            None if job.phase == Phase::Completed => refuse!("The job has completed, so it takes no more signals"),
            None if job.ending().is_some_and(|ending| ending.cancelled) => {
                refuse!("The job was cancelled, so it takes no more signals")
            }
            None => {
                let mut signal = Step::new(name, Kind::Signal, Caller::default(), self.now);
                signal.work.end(Status::Done, None, self.now);
                signal.result = Some(data.to_vec());
                self.admit_step(&mut job, &mut signal, true)?;
                self.put_step(&mut job, &signal)?;
                let is_awaited = |hold: &&Hold| matches!(&hold.cause, Cause::Signal(awaited) if awaited == name);
                match job.hold().filter(is_awaited).map(|hold| hold.step.clone()) {
                    Some(step) => self.go_on_after(job, &step)?,
                    None => self.save(job)?,
                }
            }
        }
        let state = self.job_at(key)?.state();
        ok_with(id, |reply| _ = reply.put("duplicate", earlier.is_some()).put("state", state))
    }
}
