//! What the end of a run means for a job with steps, and how a job that waits goes on.
//!
//! A run that was told to stop may end in any way, even by an acknowledgement: a script can miss an exit code, and a
//! handler can catch too much. The job waits all the same.

use semel_wire::event::EventKind;
use semel_wire::job::FailureReason;

use crate::model::id::Token;
use crate::model::job::{Job, Phase, Settlement};
use crate::model::steps::{Cause, Hold, Step};
use crate::rules::ending::Setback;
use crate::rules::{Done, Tx};

impl Tx<'_> {
    /// Takes over an active job whose run ends as `how`, if its steps have a say, and says whether they had.
    ///
    /// `setback` is there if the run would be charged. If this returns `false`, the caller must save the job.
    #[inline]
    pub(crate) fn divert(&mut self, job: &mut Job, how: Settlement, setback: Option<&Setback>) -> Done<bool> {
        if job.steps.is_none() { Ok(false) } else { self.divert_by_steps(job, how, setback) }
    }

    fn divert_by_steps(&mut self, job: &mut Job, how: Settlement, setback: Option<&Setback>) -> Done<bool> {
        let is_cut_short = setback.is_some() || how == Settlement::Lost;
        if job.journal_mut().hold.take_if(|hold| hold.cause == Cause::Reconcile && is_cut_short).is_some() {
            job.settle(Settlement::Suspended);
        }
        let journal = job.journal_mut();
        let (has_doubts, was_stopped) = (journal.doubts > 0, journal.hold.is_some());
        let gave_no_undo = matches!(how, Settlement::Completed | Settlement::MovedToChildren) || setback.is_some();
        let missed_undo = journal.ending.as_ref().map(|ending| ending.strayed || gave_no_undo);
        // A late worker may take back a lease that was lost, but not to finish a run that was told to stop.
        let is_silent = matches!(how, Settlement::Completed | Settlement::Lost);
        let settlement = if is_silent { Settlement::Suspended } else { how };
        match missed_undo {
            _ if was_stopped => job.settle(settlement),
            Some(true) => {
                job.settle(settlement);
                return self.retry_undo(job.clone(), setback).map(|()| true);
            }
            Some(false) if how == Settlement::Lost => {
                job.settle(settlement);
                return self.undo_next(job.clone(), self.now).map(|()| true);
            }
            None if has_doubts && how != Settlement::Failed => {
                let needs_word = |step: &Step| how == Settlement::Completed || !step.terms.reconcile;
                let doubt = self.all_steps(job)?.into_iter().find(|step| step.is_in_doubt() && needs_word(step));
                let Some(doubt) = doubt else { return Ok(false) };
                job.journal_mut().hold = Some(Hold::new(&doubt.name, Cause::Doubt, None));
                job.settle(if how == Settlement::Lost { how } else { settlement });
            }
            _ => return Ok(false),
        }
        self.park(job.clone()).map(|()| true)
    }

    /// Gives back what lost workers have cost a job, once it has finished a step and so was not what killed them.
    /// The job must be saved afterwards.
    pub(super) fn forgive_losses(&mut self, job: &mut Job) -> Done {
        if job.stalls == 0 || job.ending().is_some() || !job.phase.is_unfinished() {
            return Ok(());
        }
        let reasons = self.history(job)?.failures.into_iter().rev().map(|failure| failure.reason);
        let losses = reasons.filter(|reason| matches!(reason, FailureReason::Stalled | FailureReason::WorkerLost));
        let attempts = losses.take(job.stalls as usize).filter(|reason| *reason == FailureReason::Stalled).count();
        (job.attempts, job.stalls) = (job.attempts.saturating_sub(attempts as u32), 0);
        Ok(())
    }

    /// Keeps the run with this token from going on, whether it holds the job or could take it back as a late one.
    pub(super) fn stop_run(&mut self, token: Token, step: &str) -> Done {
        let Some(mut job) = self.kept_job(token.job)? else { return Ok(()) };
        if job.lease.as_ref().is_some_and(|lease| lease.secret == Some(token.secret)) {
            job.journal_mut().hold.get_or_insert(Hold::new(step, Cause::NextRun, Some(self.now)));
        } else if job.settled == Some((Some(token.secret), Settlement::Lost)) {
            job.settled = Some((Some(token.secret), Settlement::Suspended));
        }
        self.save(job)
    }

    /// Puts a job away until its hold ends, at no cost in attempts.
    fn park(&mut self, mut job: Job) -> Done {
        let (now, hold) = (self.now, job.hold().cloned());
        job.journal_mut().hold.take_if(|hold| hold.cause == Cause::NextRun);
        if job.hold().is_none() && job.ending().is_some() {
            return self.undo_next(job, now);
        }
        let until = hold.as_ref().and_then(|hold| hold.until).map_or(now, |until| until.max(now));
        if until > now {
            self.emit(EventKind::Delayed, &job, |event| event.delay = Some(until - now))?;
        }
        self.requeue_for(job, hold.map(|hold| hold.reason()), until)
    }

    pub(super) fn requeue_for(&mut self, mut job: Job, reason: Option<String>, run_at: i64) -> Done {
        self.edit_history(&mut job, |history, job| {
            history.close(job);
            reason.into_iter().for_each(|reason| history.hand_back(reason));
        })?;
        self.requeue(job, run_at)
    }

    /// Saves a job after news about one of its steps, and lets it go on if it waited for that.
    pub(super) fn go_on_after(&mut self, mut job: Job, step: &str) -> Done {
        let (is_ending, was_held) = (job.ending().is_some(), job.hold().is_some_and(|hold| hold.step == step));
        if !(is_ending || was_held) || !job.phase.is_unfinished() {
            return self.save(job);
        }
        job.journal_mut().hold = (job.phase == Phase::Active).then(|| Hold::new(step, Cause::NextRun, Some(self.now)));
        match job.phase {
            Phase::Active => self.save(job),
            _ if is_ending => self.undo_next(job, self.now),
            Phase::Ready => self.save(job),
            _ => self.requeue_for(job, None, self.now),
        }
    }

    /// Sleeping is a delay, so whoever changes the delay of a sleeping job changes its sleep. Save the job afterwards.
    pub(crate) fn move_sleep(&mut self, job: &mut Job, until: i64) -> Done {
        let Some(Hold { step: name, cause: Cause::Sleep, .. }) = job.hold().cloned() else { return Ok(()) };
        job.journal_mut().hold = Some(Hold::new(&name, Cause::Sleep, Some(until)));
        // All of them, because that is what a batch loads together for its jobs.
        match self.all_steps(job)?.into_iter().find(|step| step.name == name && step.work.is_open()) {
            Some(step) => self.put_step(job, &Step { until: Some(until), ..step }),
            None => Ok(()),
        }
    }
}
