//! The store as the rules see it: what is committed, with the batch's changes on top.
//!
//! Its one promise is that a batch of n commands leaves what n batches of one would. Between batches it is a cache,
//! which may be dropped at any time.

mod table;

use std::ops::Range;

use bytes::Bytes;

use self::table::{Change, Shape, Table};
use crate::model::codec::{self, Stored};
use crate::model::job::Job;
use crate::model::keys::{self, Key};
use crate::model::queue::{Meta, Queue, QueueId};
use crate::store::{Changes, JobKey, JobRow, Keys, Position, Scan, Snapshot, StoreError};

const JOB_CACHE_BYTES: usize = 12 << 20;
const RECORD_CACHE_BYTES: usize = 6 << 20;
const QUEUE_CACHE_BYTES: usize = 4 << 20;

struct Jobs;
impl Shape for Jobs {
    type Key = JobKey;
    type Place = Position;
    /// Boxed, because a slot is moved several times a change.
    type Value = Box<Job>;

    fn place(_: &JobKey, job: &Self::Value) -> Option<Position> {
        Some(job.position)
    }
    fn after(place: &Position) -> Position {
        place.next()
    }
    fn bytes(_: &JobKey, job: Option<&Self::Value>) -> usize {
        64 + job.map_or(0, |job| size_of::<Job>() + job.heap_bytes())
    }
    fn is_hot(job: &Self::Value) -> bool {
        job.lease.is_some()
    }
}

struct Bodies;
impl Shape for Bodies {
    type Key = JobKey;
    type Place = ();
    type Value = Bytes;

    fn place(_: &JobKey, _: &Bytes) -> Option<()> {
        None
    }
    fn after((): &()) {}
    fn bytes(_: &JobKey, body: Option<&Bytes>) -> usize {
        64 + body.map_or(0, Bytes::len)
    }
    fn is_hot(_: &Bytes) -> bool {
        true
    }
}

struct Records;
impl Shape for Records {
    type Key = Key;
    type Place = Key;
    type Value = Bytes;

    fn place(key: &Key, _: &Bytes) -> Option<Key> {
        keys::is_scanned(key).then(|| key.clone())
    }
    fn after(key: &Key) -> Key {
        keys::after(key)
    }
    fn bytes(key: &Key, value: Option<&Bytes>) -> usize {
        160 + 2 * key.len() + value.map_or(0, Bytes::len)
    }
    fn is_hot(_: &Bytes) -> bool {
        true
    }
}

/// Queues are records too, but every job that moves changes one, so they stay decoded.
struct Queues;
impl Shape for Queues {
    type Key = QueueId;
    type Place = ();
    type Value = Queue;

    fn place(_: &QueueId, _: &Queue) -> Option<()> {
        None
    }
    fn after((): &()) {}
    fn bytes(_: &QueueId, _: Option<&Queue>) -> usize {
        size_of::<Queue>() + 128
    }
    fn is_hot(_: &Queue) -> bool {
        true
    }
}

/// What the overlay keeps from one batch to the next.
#[derive(Default)]
pub(crate) struct Cache {
    jobs: Table<Jobs>,
    bodies: Table<Bodies>,
    records: Table<Records>,
    queues: Table<Queues>,
    stored_meta: Option<Meta>,
}

/// A point in a batch to return to.
pub(crate) struct Mark([usize; 4], Meta);

/// Keys to fetch in one round trip. Repeats and keys that are known already cost nothing.
#[derive(Default)]
pub(crate) struct Wanted {
    pub jobs: Vec<JobKey>,
    pub bodies: Vec<JobKey>,
    pub records: Vec<Key>,
    pub queues: Vec<QueueId>,
}

pub(crate) struct Overlay<'a> {
    /// For reads that change nothing and would only flood the cache.
    pub store: &'a mut dyn Snapshot,
    cache: &'a mut Cache,
    pub meta: Meta,
    /// How many rows and records have been written, as a measure of work.
    pub writes: usize,
}

fn unknown<S: Shape>(table: &Table<S>, mut keys: Vec<S::Key>) -> Vec<S::Key> {
    keys.retain(|key| table.get(key).is_none());
    keys.sort_unstable();
    keys.dedup();
    keys
}

impl<'a> Overlay<'a> {
    pub(crate) fn new(store: &'a mut dyn Snapshot, cache: &'a mut Cache) -> Result<Self, StoreError> {
        let mut overlay = Self { store, cache, meta: Meta::default(), writes: 0 };
        overlay.meta = match overlay.cache.stored_meta {
            Some(meta) => meta,
            None => overlay.record(&keys::meta())?.unwrap_or_default(),
        };
        overlay.cache.stored_meta = Some(overlay.meta);
        Ok(overlay)
    }

    pub(crate) fn fetch(&mut self, wanted: Wanted) -> Result<(), StoreError> {
        let Cache { jobs, bodies, records, queues, .. } = &mut *self.cache;
        let Wanted { jobs: mut job_keys, bodies: body_keys, records: mut record_keys, queues: queue_ids } = wanted;
        job_keys.retain(|&key| key <= self.meta.last_job);
        let queue_ids = unknown(queues, queue_ids);
        record_keys.extend(queue_ids.iter().map(|&id| keys::queue(id)));
        let keys = Keys {
            jobs: unknown(jobs, job_keys),
            bodies: unknown(bodies, body_keys),
            records: unknown(records, record_keys),
        };
        if !(keys.jobs.is_empty() && keys.bodies.is_empty() && keys.records.is_empty()) {
            let loaded = self.store.load(&keys)?;
            for row in loaded.jobs {
                jobs.adopt(row.position.key, Some(Job::from_row(&row)?.into()));
            }
            loaded.bodies.into_iter().for_each(|(key, body)| bodies.adopt(key, Some(body)));
            loaded.records.into_iter().for_each(|(key, value)| records.adopt(key, Some(value)));
            keys.jobs.into_iter().for_each(|key| jobs.adopt(key, None));
            keys.records.into_iter().for_each(|key| records.adopt(key, None));
        }
        for id in queue_ids {
            queues.adopt(id, records.get(&keys::queue(id)).flatten().map(|value| codec::decode(value)).transpose()?);
        }
        Ok(())
    }

    pub(crate) fn job(&mut self, key: JobKey) -> Result<Option<&Job>, StoreError> {
        if key <= self.meta.last_job && self.cache.jobs.get(&key).is_none() {
            self.fetch(Wanted { jobs: vec![key], ..Wanted::default() })?;
        }
        Ok(self.known_job(key))
    }

    /// A job that this batch has read or written already.
    pub(crate) fn known_job(&self, key: JobKey) -> Option<&Job> {
        self.cache.jobs.get(&key).flatten().map(Box::as_ref)
    }

    /// Stores a job that is new, or that this batch has read.
    pub(crate) fn put_job(&mut self, job: Job) {
        self.writes += 1;
        self.cache.jobs.set(job.key(), Some(job.into()), false);
    }

    pub(crate) fn delete_job(&mut self, key: JobKey) {
        self.writes += 1;
        self.cache.jobs.set(key, None, true);
    }

    /// The positions of the first jobs in `span`. No job may stand at its very end.
    pub(crate) fn scan_jobs(&mut self, span: Range<Position>, limit: usize) -> Result<Vec<Position>, StoreError> {
        self.cache.jobs.scan(span, limit, |span, limit| {
            let rows = self.store.scan_jobs(&Scan { span: *span.start..=*span.end, reverse: false, skip: 0, limit })?;
            rows.iter().map(|row| Ok((row.position.key, Job::from_row(row)?.into()))).collect()
        })
    }

    pub(crate) fn body(&mut self, key: JobKey) -> Result<Bytes, StoreError> {
        if self.cache.bodies.get(&key).is_none() {
            self.fetch(Wanted { bodies: vec![key], ..Wanted::default() })?;
        }
        self.cache.bodies.get(&key).flatten().cloned().ok_or_else(|| codec::missing("the body of job", key))
    }

    pub(crate) fn add_body(&mut self, key: JobKey, body: Bytes) {
        self.cache.bodies.set(key, Some(body), false);
    }

    /// Replaces or deletes a body that exists.
    pub(crate) fn set_body(&mut self, key: JobKey, body: Option<Bytes>) {
        self.cache.bodies.set(key, body, true);
    }

    pub(crate) fn raw_record(&mut self, key: &Key) -> Result<Option<&Bytes>, StoreError> {
        if self.cache.records.get(key).is_none() {
            self.fetch(Wanted { records: vec![key.clone()], ..Wanted::default() })?;
        }
        Ok(self.cache.records.get(key).flatten())
    }

    pub(crate) fn record<T: Stored>(&mut self, key: &Key) -> Result<Option<T>, StoreError> {
        self.raw_record(key)?.map(|value| codec::decode(value)).transpose()
    }

    pub(crate) fn put_raw_record(&mut self, key: Key, value: Bytes) {
        self.writes += 1;
        self.cache.records.set(key, Some(value), true);
    }

    pub(crate) fn put_record(&mut self, key: Key, value: &impl Stored) {
        self.put_raw_record(key, codec::encode(value).into());
    }

    pub(crate) fn delete_record(&mut self, key: Key) {
        self.writes += 1;
        self.cache.records.set(key, None, true);
    }

    /// The keys of the first records in `span`, which must be of a kind that [`keys::is_scanned`].
    pub(crate) fn scan_records(&mut self, span: Range<Key>, limit: usize) -> Result<Vec<Key>, StoreError> {
        debug_assert!(keys::is_scanned(&span.start));
        self.cache
            .records
            .scan(span, limit, |span, limit| self.store.scan_records(&span.start[..]..&span.end[..], limit))
    }

    /// The first records in `span`, decoded.
    pub(crate) fn records<T: Stored>(&mut self, span: Range<Key>, limit: usize) -> Result<Vec<(Key, T)>, StoreError> {
        let mut records = Vec::new();
        for key in self.scan_records(span, limit)? {
            records.extend(self.record(&key)?.map(|value| (key, value)));
        }
        Ok(records)
    }

    pub(crate) fn queue_if_any(&mut self, id: QueueId) -> Result<Option<&Queue>, StoreError> {
        if self.cache.queues.get(&id).is_none() {
            self.fetch(Wanted { queues: vec![id], ..Wanted::default() })?;
        }
        Ok(self.cache.queues.get(&id).flatten())
    }

    #[inline]
    pub(crate) fn queue(&mut self, id: QueueId) -> Result<&Queue, StoreError> {
        self.queue_if_any(id)?.ok_or_else(|| codec::missing("queue", id))
    }

    #[inline]
    pub(crate) fn queue_mut(&mut self, id: QueueId) -> Result<&mut Queue, StoreError> {
        self.queue_if_any(id)?;
        self.cache.queues.modify(&id).ok_or_else(|| codec::missing("queue", id))
    }

    pub(crate) fn set_queue(&mut self, id: QueueId, queue: Option<Queue>) {
        self.cache.queues.set(id, queue, true);
    }

    pub(crate) fn mark(&mut self) -> Mark {
        let Cache { jobs, bodies, records, queues, .. } = &mut *self.cache;
        Mark([jobs.mark(), bodies.mark(), records.mark(), queues.mark()], self.meta)
    }

    pub(crate) fn undo_to(&mut self, Mark([jobs, bodies, records, queues], meta): Mark) {
        self.cache.jobs.undo_to(jobs);
        self.cache.bodies.undo_to(bodies);
        self.cache.records.undo_to(records);
        self.cache.queues.undo_to(queues);
        self.meta = meta;
    }

    /// Gives up every mark.
    pub(crate) fn keep(&mut self) {
        self.cache.jobs.keep();
        self.cache.bodies.keep();
        self.cache.records.keep();
        self.cache.queues.keep();
    }

    /// The batch's net changes. From here on the cache counts on them being stored.
    pub(crate) fn finish(mut self) -> Changes {
        if self.cache.stored_meta.replace(self.meta) != Some(self.meta) {
            self.put_record(keys::meta(), &{ self.meta });
        }
        let Cache { jobs, bodies, records, queues, .. } = self.cache;
        let mut changes = Changes::default();
        let row = |job: &Job| JobRow { position: job.position, state: job.to_state() };
        jobs.flush(JOB_CACHE_BYTES, |&key, change| match change {
            Change::New(job) => changes.new_jobs.push(row(job)),
            Change::Changed(job) => changes.changed_jobs.push(row(job)),
            Change::Deleted => changes.deleted_jobs.push(key),
        });
        bodies.flush(0, |&key, change| match change {
            Change::New(body) => changes.new_bodies.push((key, body.clone())),
            Change::Changed(body) => changes.changed_bodies.push((key, body.clone())),
            Change::Deleted => changes.deleted_bodies.push(key),
        });
        queues.flush(QUEUE_CACHE_BYTES, |&id, change| match change {
            Change::New(queue) | Change::Changed(queue) => {
                records.set(keys::queue(id), Some(codec::encode(queue).into()), true)
            }
            Change::Deleted => records.set(keys::queue(id), None, true),
        });
        records.flush(RECORD_CACHE_BYTES, |key, change| match change {
            Change::New(value) | Change::Changed(value) => changes.put_records.push((key.clone(), value.clone())),
            Change::Deleted => changes.deleted_records.push(key.clone()),
        });
        changes
    }
}
