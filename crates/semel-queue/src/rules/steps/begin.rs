//! `BeginStep`: whether a step runs, replays, is undone, or ends the run.

use semel_wire::command::{JobRef, ReqId, StepPlan, StepTerms};
use semel_wire::msgpack::Raw;

use super::{provider_key, wait_reply};
use crate::model::job::Job;
use crate::model::steps::{Attempt, Caller, Cause, Hold, Kind, Status, Step};
use crate::rules::lease::bad_token;
use crate::rules::{Done, Frame, Ruled, Tx, ok_with};

fn kind_of(plan: &StepPlan) -> Kind {
    match plan {
        StepPlan::Sleep(_) => Kind::Sleep,
        StepPlan::Wait(signal, _) => Kind::Wait(signal.clone()),
        _ => Kind::Run,
    }
}

/// Refuses a call that is not the one that the step was stored for, since replaying it would be a wrong answer.
fn check_same(step: &Step, plan: &StepPlan, input_is_free: bool) -> Ruled<()> {
    let describe = |kind: &Kind| match kind {
        Kind::Sleep => "a sleep".to_owned(),
        Kind::Wait(signal) => format!("a wait for the signal {signal:?}"),
        Kind::Run | Kind::Signal => "work".to_owned(),
    };
    let name = &step.name;
    if step.kind != kind_of(plan) {
        let (was, is) = (describe(&step.kind), describe(&kind_of(plan)));
        refuse!("Step {name:?} was {was} in an earlier run, and is {is} now; a changed step needs a new name");
    }
    if matches!(plan, StepPlan::Run(input, _) if *input != step.input && !input_is_free) {
        refuse!(
            "Step {name:?} had other input in an earlier run; take input only from the job and from earlier steps, \
             and never from a clock or by chance"
        );
    }
    Ok(())
}

/// Tells the worker to run the step, or its undo if that has begun.
fn run_reply(id: &ReqId, job: &Job, step: &Step) -> Ruled<Frame> {
    let undo = step.undo.is_some();
    ok_with(id, |reply| {
        reply.put("state", if undo { "undo" } else { "run" }).put("key", provider_key(job, step, undo));
        reply.put("attempt", step.latest().number).put_some("result", step.result.as_deref().map(Raw));
    })
}

impl Tx<'_> {
    pub(super) fn begin_step(
        &mut self,
        id: &ReqId,
        claim: &JobRef,
        name: &str,
        call: u64,
        plan: &StepPlan,
    ) -> Ruled<Frame> {
        let (job, lease) = self.leased_job(claim)?;
        let (by, step) = (Caller { lease, call }, self.step(&job, name)?);
        if let Some(step) = step.as_ref().filter(|step| step.kind == Kind::Run)
            && (step.latest().by, step.latest().status) == (by, Status::Running)
        {
            return run_reply(id, &job, step);
        }
        if let Some(hold) = job.hold() {
            return match &step {
                Some(step) if hold.cause == Cause::Reconcile && hold.step == name && step.met == by => {
                    unknown_reply(id, &job, step)
                }
                _ => wait_reply(id, &hold.reason()),
            };
        }
        if job.ending().is_some() {
            return self.replay_to_undo(id, job, step, by, plan);
        }
        let is_new = step.is_none();
        let mut step = step.unwrap_or_else(|| Step::new(name, kind_of(plan), by, self.now));
        if !is_new {
            let is_this_run = step.met.lease == lease;
            if is_this_run && step.met.call != call && !step.has_failed() {
                refuse!("Step {name:?} is used twice in one run; give each step a name of its own, such as {name}-2");
            }
            let left_nothing = step.is_undone() || step.work.status == Status::Failed;
            check_same(&step, plan, left_nothing && !is_this_run)?;
            step.met = by;
        }
        match plan {
            StepPlan::Run(input, terms) => self.begin_work(id, job, step, *input, *terms),
            StepPlan::Sleep(duration) => self.begin_wait(id, job, step, Some(*duration)),
            StepPlan::Wait(_, timeout) => self.begin_wait(id, job, step, *timeout),
            _ => refuse!("Unknown command"),
        }
    }

    /// The job that the sender runs, and the secret of its lease. A lease that has only lapsed is given back.
    pub(super) fn leased_job(&mut self, claim: &JobRef) -> Ruled<(Job, u64)> {
        let job = if claim.token.is_some() { self.job_to_renew(claim)? } else { None };
        let secret = job.as_ref().and_then(|job| job.lease.as_ref()?.secret);
        job.zip(secret).ok_or_else(|| bad_token(claim))
    }

    fn begin_work(
        &mut self,
        id: &ReqId,
        mut job: Job,
        mut step: Step,
        input: [u8; 32],
        terms: StepTerms,
    ) -> Ruled<Frame> {
        let is_new = step.work.number == 0;
        step.terms = terms;
        if !is_new && !step.is_undone() {
            if step.is_in_doubt() {
                return self.meet_doubt(id, job, &step, terms.reconcile);
            }
            if step.work.status == Status::Done || (step.has_failed() && (step.passed || step.work.by == step.met)) {
                self.put_step(&mut job, &step)?;
                self.save(job.clone())?;
                return self.replay(id, &job, &step);
            }
        }
        step.round += u32::from(!is_new && (step.is_undone() || step.input != input));
        step.repeats_doubt = !is_new && step.work.is_open();
        step.work = Attempt::new(step.work.number.saturating_add(1), step.met, self.now);
        (step.input, step.undo, step.result, step.passed) = (input, None, None, false);
        self.admit_step(&mut job, &mut step, is_new)?;
        self.pass_failures(&mut job, &step.name)?;
        self.put_step(&mut job, &step)?;
        if terms.reconcile {
            untie(&mut job);
        }
        self.save(job.clone())?;
        run_reply(id, &job, &step)
    }

    /// Notes that the handler has caught the errors of the steps that just failed, and goes on to this one.
    fn pass_failures(&mut self, job: &mut Job, next: &str) -> Done {
        for name in std::mem::take(&mut job.journal_mut().just_failed) {
            if let Some(failed) = self.step(job, &name)?.filter(|step| step.has_failed() && name != next) {
                self.put_step(job, &Step { passed: true, ..failed })?;
            }
        }
        Ok(())
    }

    fn meet_doubt(&mut self, id: &ReqId, mut job: Job, step: &Step, can_reconcile: bool) -> Ruled<Frame> {
        let can_reconcile = can_reconcile && step.undo.is_none();
        let hold = Hold::new(&step.name, if can_reconcile { Cause::Reconcile } else { Cause::Doubt }, None);
        let frame = if can_reconcile { unknown_reply(id, &job, step) } else { wait_reply(id, &hold.reason()) };
        job.journal_mut().hold = Some(hold);
        self.put_step(&mut job, step)?;
        self.save(job)?;
        frame
    }

    /// A sleep or a wait. Its time counts from the first call, and what later ones say of it does not matter.
    fn begin_wait(&mut self, id: &ReqId, mut job: Job, mut step: Step, duration: Option<i64>) -> Ruled<Frame> {
        let now = self.now;
        if step.work.number == 0 {
            (step.work.number, step.until) = (1, duration.map(|duration| now + duration));
            self.admit_step(&mut job, &mut step, true)?;
            self.pass_failures(&mut job, &step.name)?;
        }
        if step.work.is_open() {
            let (cause, signal) = match &step.kind {
                Kind::Wait(signal) => (Cause::Signal(signal.clone()), self.signal_of(&job, signal)?),
                _ => (Cause::Sleep, None),
            };
            let came_at = signal.map(|signal| signal.work.started_at);
            match (came_at.filter(|&at| step.until.is_none_or(|until| at <= until)), step.until) {
                (Some(at), _) => step.work.end(Status::Done, None, at.max(step.work.started_at)),
                (None, Some(until)) if until <= now => {
                    step.work.end(if cause == Cause::Sleep { Status::Done } else { Status::Failed }, None, until);
                }
                (None, until) => job.journal_mut().hold = Some(Hold::new(&step.name, cause, until)),
            }
            if !step.work.is_open() {
                self.forgive_losses(&mut job)?;
            }
        }
        self.put_step(&mut job, &step)?;
        self.save(job.clone())?;
        match job.hold() {
            Some(hold) => wait_reply(id, &hold.reason()),
            None => self.replay(id, &job, &step),
        }
    }

    /// What a step that has ended gave its handler.
    fn replay(&mut self, id: &ReqId, job: &Job, step: &Step) -> Ruled<Frame> {
        if step.has_failed() {
            return ok_with(id, |reply| _ = reply.put("state", "failed").put("error", &step.work.error));
        }
        let timed_out = step.work.status == Status::Failed;
        let signal = match &step.kind {
            Kind::Wait(signal) if !timed_out => self.signal_of(job, signal)?,
            _ => None,
        };
        let result = signal.as_ref().unwrap_or(step).result.as_deref();
        ok_with(id, |reply| {
            reply.put("state", "done").put("result", result.map(Raw)).put_some("timedOut", timed_out.then_some(true));
        })
    }

    /// In a job that is being wound up nothing new starts. The handler only finds its way to the step whose turn it is.
    fn replay_to_undo(
        &mut self,
        id: &ReqId,
        mut job: Job,
        step: Option<Step>,
        by: Caller,
        plan: &StepPlan,
    ) -> Ruled<Frame> {
        let turn = job.ending().and_then(|ending| ending.step.clone());
        let has_turn = |step: &Step| turn.as_ref() == Some(&step.name);
        let Some(mut step) = step.filter(|step| has_turn(step) || !step.work.is_open() || step.has_failed()) else {
            job.journal_mut().ending.iter_mut().for_each(|ending| ending.strayed = true);
            self.save(job)?;
            return wait_reply(id, "The job's steps are being undone");
        };
        check_same(&step, plan, step.work.status == Status::Failed)?;
        let (true, StepPlan::Run(_, terms)) = (has_turn(&step), plan) else { return self.replay(id, &job, &step) };
        step.met = by;
        if step.work.is_open() || step.is_in_doubt() {
            return self.meet_doubt(id, job, &step, terms.reconcile);
        }
        if !terms.undo {
            refuse!("Step {:?} had an undo when it ran, and has none now", step.name);
        }
        if let Some(undo) = step.undo.as_ref().filter(|undo| undo.by == by) {
            return ok_with(id, |reply| _ = reply.put("state", "failed").put("error", &undo.error));
        }
        let attempts = step.undo.as_ref().map_or(0, |undo| undo.number);
        step.undo = Some(Attempt::new(attempts.saturating_add(1), by, self.now));
        self.put_step(&mut job, &step)?;
        untie(&mut job);
        self.save(job.clone())?;
        run_reply(id, &job, &step)
    }
}

fn unknown_reply(id: &ReqId, job: &Job, step: &Step) -> Ruled<Frame> {
    ok_with(id, |reply| {
        reply.put("state", "unknown").put("key", provider_key(job, step, false));
        reply.put("attempt", step.work.number).put("startedAt", step.work.started_at);
    })
}

/// A dropped connection must not pass the job on at once, for another worker to act on a step that is still running.
fn untie(job: &mut Job) {
    if let Some(lease) = &mut job.lease {
        lease.tied = false;
    }
}
