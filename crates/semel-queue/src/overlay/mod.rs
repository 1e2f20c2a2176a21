//! The store as the rules see it: what is committed, with the batch's changes on top.
//!
//! Its one promise is that a batch of n commands leaves what n batches of one would. Between batches it is a cache,
//! which may be dropped at any time.

mod fetch;
mod table;

use std::ops::Range;

use bytes::Bytes;

use self::fetch::Expected;
pub(crate) use self::fetch::Wanted;
use self::table::{Change, Shape, Table};
use crate::model::codec::{self, Stored};
use crate::model::job::Job;
use crate::model::keys::{self, Key};
use crate::model::queue::{Meta, Queue, QueueId};
use crate::store::{Changes, JobKey, JobRow, Position, Snapshot, StoreError};

const JOB_CACHE_BYTES: usize = 12 << 20;
const RECORD_CACHE_BYTES: usize = 6 << 20;
const QUEUE_CACHE_BYTES: usize = 4 << 20;
/// Writing so many bytes is about as much work as writing a row.
const BYTES_A_WRITE: usize = 1024;
/// How much further a scan reads each time that the batch's changes hid what it had read.
const SCAN_GROWTH: usize = 64;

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

pub(crate) struct Overlay<'a> {
    /// For reads that change nothing and would only flood the cache.
    pub store: &'a mut dyn Snapshot,
    cache: &'a mut Cache,
    pub meta: Meta,
    /// How many rows and records have been written, as a measure of work. A large one counts for several.
    pub writes: usize,
    expected: Expected,
}

/// How far past its limit a scan reads next, after a read of `wanted` values of which `changes` hid too many.
fn further(wanted: usize, changes: usize) -> usize {
    changes.min(wanted.max(table::READ_AHEAD).saturating_mul(SCAN_GROWTH))
}

impl<'a> Overlay<'a> {
    pub(crate) fn new(store: &'a mut dyn Snapshot, cache: &'a mut Cache) -> Result<Self, StoreError> {
        let mut overlay = Self { store, cache, meta: Meta::default(), writes: 0, expected: Expected::default() };
        overlay.meta = match overlay.cache.stored_meta {
            Some(meta) => meta,
            None => match overlay.raw_record(&keys::meta())?.map(|value| codec::decode_with(value)).transpose()? {
                Some((journals, meta)) => Meta { journals: journals.unwrap_or(0), ..meta },
                None => Meta::default(),
            },
        };
        overlay.cache.stored_meta = Some(overlay.meta);
        Ok(overlay)
    }

    pub(crate) fn job(&mut self, key: JobKey) -> Result<Option<&Job>, StoreError> {
        if self.lacks_job(key) {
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
        let mut ahead = 0;
        loop {
            let (found, rest) = self.cache.jobs.known(&span, limit);
            let Some(rest) = rest else {
                self.note_seen(&found);
                return Ok(found);
            };
            let wanted = limit - found.len() + ahead;
            self.fetch(Wanted { job_scans: vec![(rest, wanted)], ..Wanted::default() })?;
            ahead = further(wanted, self.cache.jobs.changes());
        }
    }

    pub(crate) fn body(&mut self, key: JobKey) -> Result<Bytes, StoreError> {
        if self.cache.bodies.get(&key).is_none() {
            self.fetch_with_bodies(Wanted { bodies: vec![key], ..Wanted::default() })?;
        }
        self.cache.bodies.get(&key).flatten().cloned().ok_or_else(|| codec::missing("the body of job", key))
    }

    pub(crate) fn add_body(&mut self, key: JobKey, body: Bytes) {
        self.writes += body.len() / BYTES_A_WRITE;
        self.cache.bodies.set(key, Some(body), false);
    }

    /// Replaces or deletes a body that exists.
    pub(crate) fn set_body(&mut self, key: JobKey, body: Option<Bytes>) {
        self.cache.bodies.set(key, body, true);
    }

    pub(crate) fn raw_record(&mut self, key: &Key) -> Result<Option<&Bytes>, StoreError> {
        if self.lacks_record(key) {
            self.fetch(Wanted { records: vec![key.clone()], ..Wanted::default() })?;
        }
        Ok(self.cache.records.get(key).flatten())
    }

    pub(crate) fn record<T: Stored>(&mut self, key: &Key) -> Result<Option<T>, StoreError> {
        self.raw_record(key)?.map(|value| codec::decode(value)).transpose()
    }

    pub(crate) fn count_write(&mut self, bytes: usize) {
        self.writes += 1 + bytes / BYTES_A_WRITE;
    }

    pub(crate) fn put_raw_record(&mut self, key: Key, value: Bytes) {
        self.count_write(value.len());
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
        let mut ahead = 0;
        loop {
            let (found, rest) = self.cache.records.known(&span, limit);
            let Some(rest) = rest else { return Ok(found) };
            let wanted = limit - found.len() + ahead;
            self.fetch(Wanted { record_scans: vec![(rest, wanted)], ..Wanted::default() })?;
            ahead = further(wanted, self.cache.records.changes());
        }
    }

    /// Says that the store has no record in `span`, which spares asking it about those that are added there.
    pub(crate) fn know_empty(&mut self, span: Range<Key>) {
        self.cache.records.adopt_scan(span, 1, Vec::new());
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
            let journals = Some(&self.meta.journals).filter(|journals| **journals > 0);
            self.put_raw_record(keys::meta(), codec::encode_with(journals, &self.meta).into());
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
