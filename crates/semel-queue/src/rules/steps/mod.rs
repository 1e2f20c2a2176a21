//! Durable steps. A handler runs again from the top, asks before each step, and does what the answer says.
//!
//! Workers keep nothing between their questions, so every rule is here: [`begin`] answers them, [`outcome`] takes in
//! what became of a step, [`hold`] decides what the end of a run means, and [`undo`] winds up a job that cannot go on.

mod begin;
mod hold;
mod outcome;
mod undo;
mod view;

use std::fmt::Write;

use semel_wire::command::{ReqId, StepAction, StepCommand};
use semel_wire::limits::{JOB_STEP_BYTES, JOB_STEPS};
use sha2::{Digest, Sha256};

use super::{Done, Frame, NOT_FOUND, Ruled, Tx, ok_with};
use crate::model::codec;
use crate::model::job::Job;
use crate::model::keys::{self, Key};
use crate::model::steps::{Journal, Kind, Step};

fn key_of(job: &Job, step: &Step) -> Key {
    keys::step(job.key(), step.kind == Kind::Signal, &step.name)
}

/// Tells a worker to end its run.
fn wait_reply(id: &ReqId, reason: &str) -> Ruled<Frame> {
    ok_with(id, |reply| _ = reply.put("state", "wait").put("reason", reason))
}

/// The same in every attempt. Another for the step's undo, and for a later job with the same custom id.
fn provider_key(job: &Job, step: &Step, undo: bool) -> String {
    let mut hash = Sha256::new();
    for number in [job.key(), job.created_at, step.round.into(), undo.into(), job.id().len() as i64] {
        hash.update(number.to_be_bytes());
    }
    hash.update(job.id().as_bytes());
    hash.update(&step.name);
    hash.finalize()[..16].iter().fold(String::with_capacity(32), |mut key, byte| {
        _ = write!(key, "{byte:02x}");
        key
    })
}

impl Tx<'_> {
    pub(crate) fn step_command(&mut self, id: &ReqId, command: &StepCommand) -> Ruled<Frame> {
        let StepCommand { job: claim, name, action, .. } = command;
        match action {
            StepAction::Begin(call, plan) => self.begin_step(id, claim, name, *call, plan),
            StepAction::End(call, outcome) => self.end_step(id, claim, name, *call, outcome),
            StepAction::Settle(finding) => self.settle_step(id, claim, name, finding),
            StepAction::Signal(data) => self.signal(id, &claim.id, name, data),
            StepAction::List => match self.find(&claim.id)? {
                Some(job) => self.list_steps(id, &job),
                None => refuse!("{NOT_FOUND}"),
            },
            _ => refuse!("Unknown command"),
        }
    }

    fn step_record(&mut self, job: &Job, key: Key) -> Done<Option<Step>> {
        if job.steps.is_none() { Ok(None) } else { self.db.record(&key) }
    }

    fn step(&mut self, job: &Job, name: &str) -> Done<Option<Step>> {
        self.step_record(job, keys::step(job.key(), false, name))
    }

    fn signal_of(&mut self, job: &Job, name: &str) -> Done<Option<Step>> {
        self.step_record(job, keys::step(job.key(), true, name))
    }

    /// With its signals, in order.
    fn all_steps(&mut self, job: &Job) -> Done<Vec<Step>> {
        let Some((span, limit)) = keys::scan_of_steps(job) else { return Ok(Vec::new()) };
        let mut steps: Vec<Step> = self.db.records(span, limit)?.into_iter().map(|(_, step)| step).collect();
        steps.sort_by_key(|step| step.number);
        Ok(steps)
    }

    /// Refuses a step or signal that the job has no room for, or else gives it its place.
    fn admit_step(&mut self, job: &mut Job, step: &mut Step, is_new: bool) -> Ruled<()> {
        if job.steps.is_none() {
            self.db.meta.journals += 1;
            self.db.know_empty(keys::steps(job.key()));
        }
        let (journal, name) = (job.journal_mut(), &step.name);
        if is_new && journal.records as usize >= JOB_STEPS {
            refuse!("Step {name:?} is one too many: a job has at most {JOB_STEPS} steps and signals; use child jobs");
        }
        if is_new && journal.bytes as usize >= JOB_STEP_BYTES {
            refuse!("Step {name:?} has no room: the job's steps hold 16 MiB, which is the limit; keep results small");
        }
        journal.last_number += 1;
        step.number = journal.last_number;
        Ok(())
    }

    /// The job must be saved afterwards.
    fn put_step(&mut self, job: &mut Job, step: &Step) -> Done {
        let (key, value) = (key_of(job, step), codec::encode(step));
        self.uncount_step(job, &key)?;
        let journal = job.journal_mut();
        journal.records += 1;
        journal.bytes += value.len() as u32;
        journal.doubts += u32::from(step.is_in_doubt());
        journal.undoable += u32::from(step.is_undoable());
        self.db.put_raw_record(key, value.into());
        Ok(())
    }

    fn uncount_step(&mut self, job: &mut Job, key: &Key) -> Done {
        let Some(value) = self.db.raw_record(key)? else { return Ok(()) };
        let (old, journal) = (codec::decode::<Step>(value)?, job.journal_mut());
        journal.records = journal.records.saturating_sub(1);
        journal.bytes = journal.bytes.saturating_sub(value.len() as u32);
        journal.doubts = journal.doubts.saturating_sub(old.is_in_doubt().into());
        journal.undoable = journal.undoable.saturating_sub(old.is_undoable().into());
        Ok(())
    }

    /// Deletes the steps of a job that is being removed.
    pub(super) fn delete_steps(&mut self, job: &mut Job) -> Done {
        let Some((span, limit)) = keys::scan_of_steps(job) else { return Ok(()) };
        for key in self.db.scan_records(span, limit)? {
            self.db.delete_record(key);
        }
        *job.journal_mut() = Journal::default();
        Ok(())
    }
}
