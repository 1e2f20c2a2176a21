//! Winding up a job that fails for good or is cancelled. It stays unfinished until no step is owed an undo or is in
//! doubt, so no failure, removal or retention limit can lose either.
//!
//! The code of an undo is the handler's, so the job is handed out once for each, and replays up to it.

use semel_wire::job::FailureReason;

use super::key_of;
use crate::model::job::{Job, Phase, Settlement};
use crate::model::steps::{Cause, Ending, Hold, Kind, Status, Step};
use crate::rules::ending::Setback;
use crate::rules::{Done, Tx};

/// An undo is tried as often as its job may be, and at least this often.
const LEAST_TRIES: u32 = 3;

impl Tx<'_> {
    /// Starts to undo the steps of an unfinished job that has debts, and that `setback` ends, or else a removal.
    pub(crate) fn wind_up(&mut self, mut job: Job, setback: Option<Setback>) -> Done {
        let (cancelled, was_ending) = (setback.is_none(), job.ending().is_some());
        let Setback { reason, error, stack, remove, .. } =
            setback.unwrap_or_else(|| Setback::new(FailureReason::Unknown, None));
        let (step, tries, problem, strayed) = Default::default();
        let new = Ending { cancelled, reason, error, remove, step, tries, problem, strayed };
        job.journal_mut().ending.get_or_insert(new).cancelled |= cancelled;
        if was_ending && job.phase != Phase::Active {
            return self.save(job);
        }
        if let Some((_, how @ Settlement::Lost)) = &mut job.settled {
            *how = Settlement::Suspended;
        }
        if job.expires_at().is_some() {
            job.settings_mut().ttl = None;
        }
        if stack.is_some() {
            self.edit_history(&mut job, |history, _| history.stack = stack)?;
        }
        self.undo_next(job, self.now)
    }

    /// Charges a run that ended without undoing the step whose turn it is.
    pub(super) fn retry_undo(&mut self, mut job: Job, setback: Option<&Setback>) -> Done {
        const MISSED: &str = "its handler did not come to it; the handler must take the same way as when the step ran";
        let is_hopeless = setback.is_some_and(|setback| setback.unrecoverable);
        let Some(ending) = &mut job.journal_mut().ending else { return Ok(()) };
        ending.tries = if is_hopeless { u32::MAX } else { ending.tries.saturating_add(1) };
        ending.problem = Some(setback.and_then(|setback| setback.error.clone()).unwrap_or_else(|| MISSED.into()));
        let tries = ending.tries;
        let run_at = self.now + self.backoff(&job, tries);
        self.undo_next(job, run_at)
    }

    /// Queues a job that has no lease for its next undo, holds it if that needs someone's word, or ends it.
    pub(super) fn undo_next(&mut self, mut job: Job, run_at: i64) -> Done {
        let owed = self.all_steps(&job)?.into_iter().filter(|step| step.is_in_doubt() || step.is_undoable());
        let next = owed.max_by_key(|step| (step.latest().is_open(), step.number));
        let (most_tries, journal) = (job.settings().max_attempts.max(LEAST_TRIES), job.journal_mut());
        journal.hold = None;
        let Some(mut ending) = journal.ending.take() else { return self.save(job) };
        let Some(step) = next else {
            let setback = Setback { remove: ending.remove, ..Setback::new(ending.reason, ending.error) };
            return if ending.cancelled { self.remove(job) } else { self.give_up(job, setback) };
        };
        let mut run_at = run_at;
        if ending.step.as_ref() != Some(&step.name) {
            (ending.step, ending.tries, ending.problem, run_at) = (Some(step.name.clone()), 0, None, self.now);
        }
        let is_spent = ending.tries >= most_tries;
        let cause = match step.work.is_open() {
            true => (is_spent || !step.terms.reconcile).then_some(Cause::Doubt),
            false if step.is_in_doubt() => Some(Cause::Doubt),
            false => is_spent.then_some(Cause::UndoFailed),
        };
        journal.hold = cause.map(|cause| Hold::new(&step.name, cause, None));
        let reason = match (&journal.hold, ending.problem.as_ref().or(ending.error.as_ref())) {
            (Some(hold), _) => hold.reason(),
            (None, Some(error)) => format!("Undoing step {:?}, after: {error}", step.name),
            (None, None) => format!("Undoing step {:?}", step.name),
        };
        journal.ending = Some(ending);
        self.requeue_for(job, Some(reason), run_at)
    }

    /// Gives a dead letter that is retried a new chance at what failed or timed out after its last lasting step.
    /// What came before that stays as it was, because that step may have been taken in its place.
    ///
    /// A sleep starts anew if it followed a step that will run again, since it keeps a distance from that step.
    pub(crate) fn reopen_steps(&mut self, job: &mut Job) -> Done {
        let mut sleeps = Vec::new();
        for step in self.all_steps(job)?.into_iter().rev() {
            match step.kind {
                Kind::Run if step.is_undone() => sleeps.drain(..).try_for_each(|it| self.delete_step(job, &it))?,
                Kind::Run if step.work.status == Status::Done => break,
                Kind::Run if step.passed => self.put_step(job, &Step { passed: false, ..step })?,
                Kind::Wait(_) if step.work.status != Status::Done => self.delete_step(job, &step)?,
                Kind::Sleep => sleeps.push(step),
                _ => {}
            }
        }
        Ok(())
    }

    fn delete_step(&mut self, job: &mut Job, step: &Step) -> Done {
        self.uncount_step(job, &key_of(job, step))?;
        self.db.delete_record(key_of(job, step));
        Ok(())
    }
}
