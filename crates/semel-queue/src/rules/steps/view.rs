//! `GetSteps`, and what steps add to `Why`.

use semel_wire::command::ReqId;
use semel_wire::msgpack::{MapWriter, Raw};

use super::provider_key;
use crate::model::job::{Job, Phase};
use crate::model::steps::{Attempt, Cause, Hold, Kind, Status, Step};
use crate::rules::{Done, Frame, Ruled, Tx, ok_with};

fn state_of(job: &Job, step: &Step, attempt: &Attempt) -> &'static str {
    let is_leased = job.lease.as_ref().is_some_and(|lease| lease.secret == Some(attempt.by.lease));
    match (attempt.status, step.kind == Kind::Run) {
        (Status::Done, _) => "done",
        (Status::Running, true) if is_leased => "running",
        (Status::Running | Status::Unknown, true) => "unknown",
        (Status::Failed, true) => "failed",
        (Status::Failed, false) => "timed-out",
        (_, false) if job.ending().is_some() || !job.phase.is_unfinished() => "abandoned",
        (_, false) => "waiting",
    }
}

fn write_attempt(map: &mut MapWriter<'_>, job: &Job, step: &Step, undo: Option<&Attempt>) {
    let attempt = undo.unwrap_or(&step.work);
    map.put("state", state_of(job, step, attempt)).put("attempts", attempt.number).put("settled", attempt.settled);
    map.put("startedAt", attempt.started_at).put("endedAt", attempt.ended_at).put("error", &attempt.error);
    map.put("key", (step.kind == Kind::Run).then(|| provider_key(job, step, undo.is_some())));
}

fn write_step(map: &mut MapWriter<'_>, job: &Job, step: &Step) {
    let (kind, signal) = match &step.kind {
        Kind::Run => ("run", None),
        Kind::Sleep => ("sleep", None),
        Kind::Wait(signal) => ("wait", Some(signal)),
        Kind::Signal => ("signal", None),
    };
    map.put("name", &step.name).put("kind", kind).put("signal", signal).put("until", step.until);
    write_attempt(map, job, step, None);
    map.put("repeatable", step.terms.repeatable).put("hasUndo", step.terms.undo);
    map.put("result", step.result.as_deref().map(Raw));
    match &step.undo {
        Some(undo) => write_attempt(&mut map.map("undo"), job, step, Some(undo)),
        None => _ = map.put("undo", None::<bool>),
    }
}

impl Tx<'_> {
    pub(super) fn list_steps(&mut self, id: &ReqId, job: &Job) -> Ruled<Frame> {
        let steps = self.all_steps(job)?;
        ok_with(id, |reply| {
            let mut list = reply.array("steps");
            steps.iter().for_each(|step| write_step(&mut list.map(), job, step));
        })
    }

    /// Says that the job is being wound up, if it is. Names the step that holds it, and returns whether one does.
    pub(crate) fn write_step_cause(&mut self, data: &mut MapWriter<'_>, job: &Job) -> Done<bool> {
        if let Some(ending) = job.ending() {
            data.map("undoing")
                .put("step", &ending.step)
                .put("cancelled", ending.cancelled)
                .put("error", &ending.error);
        }
        let holds_it = |hold: &&Hold| job.phase == if hold.until.is_some() { Phase::Delayed } else { Phase::Blocked };
        let Some(hold) = job.hold().filter(holds_it) else {
            return Ok(false);
        };
        let Some(step) = self.step(job, &hold.step)? else { return Ok(false) };
        let (attempt, undo) = (step.latest(), step.undo.is_some());
        match &hold.cause {
            Cause::Sleep => data.put("cause", "sleep").put("until", hold.until),
            Cause::Signal(signal) => data.put("cause", "signal").put("signal", signal).put("until", hold.until),
            Cause::Doubt | Cause::Reconcile => {
                data.put("cause", "unknown").put("undo", undo).put("attempt", attempt.number);
                data.put("since", attempt.started_at).put("error", &attempt.error);
                data.put("key", provider_key(job, &step, undo))
            }
            Cause::UndoFailed => {
                data.put("cause", "undo-failed").put("error", job.ending().and_then(|ending| ending.problem.as_ref()))
            }
            Cause::NextRun => return Ok(false),
        }
        .put("step", &hold.step);
        Ok(true)
    }
}
