//! From the names and ids in a command to queues and jobs.

use semel_wire::command::JobRef;

use super::{Done, Ruled, Tx};
use crate::model::codec;
use crate::model::id::{Id, Token};
use crate::model::job::{Job, Phase};
use crate::model::keys;
use crate::model::lists::MAX_QUEUE_ID;
use crate::model::queue::{Queue, QueueId};
use crate::store::JobKey;

const MAX_QUEUES: u32 = 100_000;

impl Tx<'_> {
    pub(crate) fn find_queue(&mut self, name: &str) -> Done<Option<QueueId>> {
        self.db.record(&keys::queue_name(name))
    }

    /// The queue with this name, which is made if it does not exist.
    pub(super) fn open_queue(&mut self, name: &str) -> Ruled<QueueId> {
        if let Some(id) = self.find_queue(name)? {
            return Ok(id);
        }
        let meta = &mut self.db.meta;
        if meta.queues >= MAX_QUEUES {
            refuse!("There are {MAX_QUEUES} queues, which is the limit; obliterate unused ones, or use groups");
        }
        if meta.last_queue >= MAX_QUEUE_ID {
            refuse!("This store has made {MAX_QUEUE_ID} queues, which is the limit");
        }
        meta.queues += 1;
        meta.last_queue += 1;
        let id = meta.last_queue;
        self.db.put_record(keys::queue_name(name), &id);
        self.db.set_queue(id, Some(Queue { id, name: name.into(), ..Queue::default() }));
        Ok(id)
    }

    /// A job that something just read says is there.
    pub(crate) fn job_at(&mut self, key: JobKey) -> Done<Job> {
        self.db.job(key)?.cloned().ok_or_else(|| codec::missing("job", key))
    }

    /// The job with this key, unless it or its queue was removed.
    pub(crate) fn kept_job(&mut self, key: JobKey) -> Done<Option<Job>> {
        self.job_where(key, |job| job.phase != Phase::Removed)
    }

    fn job_where(&mut self, key: JobKey, wanted: impl FnOnce(&Job) -> bool) -> Done<Option<Job>> {
        let Some(job) = self.db.job(key)?.filter(|job| wanted(job)).cloned() else { return Ok(None) };
        Ok((!self.db.queue(job.queue)?.doomed).then_some(job))
    }

    pub(crate) fn find(&mut self, id: &str) -> Done<Option<Job>> {
        Ok(self.find_even_removed(id)?.filter(|job| job.phase != Phase::Removed))
    }

    /// Also finds a job that was removed as it ended, a moment ago.
    pub(crate) fn find_even_removed(&mut self, id: &str) -> Done<Option<Job>> {
        let job = self.find_in_any_scope(id)?;
        self.if_in_scope(job)
    }

    /// Its queue was read when it was found, so this costs no round trip.
    fn if_in_scope(&mut self, job: Option<Job>) -> Done<Option<Job>> {
        match &job {
            Some(found) if !self.scope.is_everything() && !self.scope.covers(&self.db.queue(found.queue)?.name) => {
                Ok(None)
            }
            _ => Ok(job),
        }
    }

    /// Only for keeping ids unique. What it finds may be none of the sender's business.
    pub(super) fn find_in_any_scope(&mut self, id: &str) -> Done<Option<Job>> {
        if let Some((key, generated)) = Id::parse(id)
            && let Some(job) = self.job_where(key, |job| job.id == generated && job.phase != Phase::Removed)?
        {
            return Ok(Some(job));
        }
        let custom = self.db.record(&keys::custom_id(id))?;
        match custom.or_else(|| Some(Id::parse(id)?.0)) {
            Some(key) => self.job_where(key, |job| job.id.is(key, id)),
            None => Ok(None),
        }
    }

    /// The job that a worker means. The token decides, since a removed job's custom id may be another's by now.
    pub(super) fn find_claimed(&mut self, claim: &JobRef) -> Done<Option<Job>> {
        if let Some(Token { job: key, .. }) = claim.token.as_deref().and_then(Token::parse)
            && let Some(job) = self.job_where(key, |job| job.id.is(key, &claim.id))?
        {
            return self.if_in_scope(Some(job));
        }
        self.find_even_removed(&claim.id)
    }
}
