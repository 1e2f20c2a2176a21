//! Deduplication keys. A job holds its key until it ends, through any number of retries.

use semel_wire::command::NewJob;
use serde::{Deserialize, Serialize};

use super::{Done, Ruled, Tx};
use crate::model::job::Job;
use crate::model::keys;
use crate::model::queue::QueueId;
use crate::store::JobKey;

#[derive(Serialize, Deserialize)]
struct Holder {
    job: JobKey,
    until: Option<i64>,
}

impl Tx<'_> {
    pub(crate) fn dedup_holder(&mut self, queue: QueueId, key: &str) -> Done<Option<Job>> {
        match self.db.record::<Holder>(&keys::dedup(queue, key))? {
            Some(holder) if holder.until.is_none_or(|until| self.now < until) => self.kept_job(holder.job),
            _ => Ok(None),
        }
    }

    /// Applies a new job's policy. Returns the job that stands in for it, if one does.
    pub(super) fn deduplicate(&mut self, queue: QueueId, new: &NewJob) -> Ruled<Option<Job>> {
        let Some((key, policy)) = new.settings.as_ref().and_then(|it| Some((it.unique_key.as_ref()?, it.dedup))) else {
            return Ok(None);
        };
        let Some(holder) = self.dedup_holder(queue, key)? else { return Ok(None) };
        if policy.replace {
            if !holder.extra().waiters.is_empty() {
                refuse!("Cannot replace deduplicated job {} because live jobs depend on it", &*holder.id());
            }
            if holder.phase.is_pending() {
                self.remove(holder)?;
            }
            return Ok(None);
        }
        if let Some(ttl) = policy.ttl.filter(|_| policy.extend) {
            self.db.put_record(keys::dedup(queue, key), &Holder { job: holder.key(), until: Some(self.now + ttl) });
        }
        Ok(Some(holder))
    }

    pub(super) fn take_dedup_key(&mut self, job: &Job) {
        self.hold_dedup_key(job, job.settings().dedup.ttl.map(|ttl| self.now + ttl));
    }

    pub(super) fn hold_dedup_key(&mut self, job: &Job, until: Option<i64>) {
        if let Some(key) = &job.settings().unique_key {
            self.db.put_record(keys::dedup(job.queue, key), &Holder { job: job.key(), until });
        }
    }

    /// For an ended job that will run again: it gets its key back unless a newer job has it.
    pub(super) fn retake_dedup_key(&mut self, job: &Job) -> Done {
        if let Some(key) = &job.settings().unique_key
            && self.dedup_holder(job.queue, key)?.is_none()
        {
            self.take_dedup_key(job);
        }
        Ok(())
    }

    /// Frees the job's key, unless a newer job has it. Says whether it did.
    pub(super) fn release_dedup_key(&mut self, job: &Job) -> Done<bool> {
        let Some(key) = &job.settings().unique_key else { return Ok(false) };
        let key = keys::dedup(job.queue, key);
        let held = self.db.record::<Holder>(&key)?.is_some_and(|holder| holder.job == job.key());
        if held {
            self.db.delete_record(key);
        }
        Ok(held)
    }
}
