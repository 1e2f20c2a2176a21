//! Filling the overlay from the store, in as few round trips as it can.
//!
//! Rules ask for one thing at a time, and what they ask about one job they will ask about the next. So the overlay
//! notes the jobs that a batch has looked at, and whatever is missing for one of them is fetched for all. Round trips
//! then grow with the kinds of things that a batch needs, and not with their number. Nothing here changes an outcome.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use semel_wire::job::Body;

use super::table::{READ_AHEAD, Shape, Table};
use super::{Cache, Overlay};
use crate::model::codec;
use crate::model::job::{Job, Phase, Returned};
use crate::model::keys::{self, Key, Kind, Owner};
use crate::model::lists;
use crate::model::queue::QueueId;
use crate::store::{Found, JobKey, JobRow, Keys, Position, Reads, Scan, StoreError};

/// About how many bytes of one kind are fetched because one thing of that kind was missing.
const ALONG_BYTES: usize = 8 << 20;
/// What a row or a record counts for, besides a payload.
const ROW_BYTES: usize = 400;

/// What to fetch in one round trip. Repeats and things that are known already cost nothing.
#[derive(Default)]
pub(crate) struct Wanted {
    pub jobs: Vec<JobKey>,
    pub bodies: Vec<JobKey>,
    pub records: Vec<Key>,
    pub queues: Vec<QueueId>,
    /// The first so many jobs of each span.
    pub job_scans: Vec<(Range<Position>, usize)>,
    pub record_scans: Vec<(Range<Key>, usize)>,
}

/// A kind of thing that a job leads to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Need {
    Waiters,
    Body,
    Queue,
    Record(Kind),
}

/// What the rest of a batch may ask for.
#[derive(Default)]
pub(super) struct Expected {
    /// The jobs that it has looked at, in order.
    seen: Vec<JobKey>,
    /// For how many of those each need has been met.
    met: BTreeMap<Need, usize>,
    /// The jobs that the records which it has looked at point to.
    named: Vec<JobKey>,
    job_scans: Vec<(Range<Position>, usize)>,
    record_scans: Vec<(Range<Key>, usize)>,
}

fn unknown<K: Ord>(mut keys: Vec<K>, is_known: impl Fn(&K) -> bool) -> Vec<K> {
    keys.retain(|key| !is_known(key));
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// The parts of these scans that the store must answer. The fewer there are, the further each reads ahead.
fn gaps<S: Shape>(table: &Table<S>, scans: &[(Range<S::Place>, usize)]) -> Vec<(Range<S::Place>, usize)> {
    let gap = |(span, limit): &(Range<S::Place>, usize)| {
        let (found, rest) = table.known(span, *limit);
        Some((rest?, (limit - found.len()).max(READ_AHEAD / scans.len())))
    };
    let mut gaps: Vec<_> = scans.iter().filter_map(gap).collect();
    gaps.sort_by(|one, other| (&one.0.start, other.1).cmp(&(&other.0.start, one.1)));
    gaps.dedup_by(|later, first| later.0 == first.0);
    gaps
}

impl Overlay<'_> {
    /// Says that these scans may follow. They are made along with the first one of their shape that needs the store.
    pub(crate) fn expect(&mut self, scans: Wanted) {
        self.expected.job_scans.extend(scans.job_scans);
        self.expected.record_scans.extend(scans.record_scans);
    }

    /// Fetches what is wanted and, but for bodies, the same for the other jobs that the batch has looked at.
    pub(crate) fn fetch(&mut self, wanted: Wanted) -> Result<(), StoreError> {
        let Wanted { jobs, bodies, records, queues, job_scans, record_scans } = wanted;
        let cache = &*self.cache;
        let mut missing = Wanted {
            jobs: jobs.iter().copied().filter(|key| self.lacks_job(*key)).collect(),
            bodies,
            records: records.iter().filter(|key| self.lacks_record(key)).cloned().collect(),
            queues: unknown(queues, |id| cache.queues.get(id).is_some()),
            job_scans: job_scans.clone(),
            record_scans: record_scans.clone(),
        };
        missing.job_scans.retain(|(span, limit)| cache.jobs.known(span, *limit).1.is_some());
        missing.record_scans.retain(|(span, limit)| cache.records.known(span, *limit).1.is_some());

        let (mut jobs, mut job_scans, mut record_scans) = (jobs, job_scans, record_scans);
        let first_along = (missing.jobs.len(), missing.records.len());
        self.add_the_rest(&mut missing);
        jobs.extend(&missing.jobs[first_along.0..]);
        let pointers =
            records.iter().chain(&missing.records[first_along.1..]).filter(|key| Kind::of(key).names_a_job());
        let mut pointers: Vec<_> = pointers.cloned().collect();
        job_scans.extend(missing.job_scans.iter().cloned());
        record_scans.extend(missing.record_scans.iter().cloned());
        self.read(missing)?;

        self.expected.seen.extend(jobs);
        job_scans.dedup();
        for (span, limit) in job_scans {
            self.expected.seen.extend(self.cache.jobs.known(&span, limit).0.iter().map(|position| position.key));
        }
        record_scans.dedup();
        for (span, limit) in record_scans.iter().filter(|(span, _)| Kind::of(&span.start).names_a_job()) {
            pointers.extend(self.cache.records.known(span, *limit).0);
        }
        for value in pointers.iter().filter_map(|key| self.cache.records.get(key).flatten()) {
            self.expected.named.push(codec::decode(value)?);
        }
        Ok(())
    }

    /// The same, with the bodies of the other jobs if one is missing.
    pub(crate) fn fetch_with_bodies(&mut self, mut wanted: Wanted) -> Result<(), StoreError> {
        if wanted.bodies.iter().any(|key| self.cache.bodies.get(key).is_none()) {
            self.add_for_others(Need::Body, &mut wanted);
        }
        self.fetch(wanted)
    }

    pub(super) fn note_seen(&mut self, jobs: &[Position]) {
        self.expected.seen.extend(jobs.iter().map(|position| position.key));
    }

    pub(crate) fn lacks_job(&self, key: JobKey) -> bool {
        key <= self.meta.last_job && self.cache.jobs.get(&key).is_none()
    }

    pub(crate) fn lacks_record(&self, key: &Key) -> bool {
        let records = &self.cache.records;
        records.get(key).is_none() && !self.is_new(Owner::of(key)) && !(keys::is_scanned(key) && records.covers(key))
    }

    /// Whether this batch made the job or queue, so that the store can hold nothing of it.
    fn is_new(&self, owner: Option<Owner>) -> bool {
        self.cache.stored_meta.as_ref().zip(owner).is_some_and(|(stored, owner)| match owner {
            Owner::Job(key) => key > stored.last_job,
            Owner::Queue(id) => id > stored.last_queue,
        })
    }

    /// Adds what is expected, of each kind of which something is missing.
    fn add_the_rest(&mut self, missing: &mut Wanted) {
        let scanned = missing.record_scans.iter().map(|(span, _)| &span.start);
        let kinds = missing.records.iter().chain(scanned).map(|key| Need::Record(Kind::of(key)));
        let mut needs = unknown(kinds.collect(), |need| *need == Need::Record(Kind::Other));
        if !missing.jobs.is_empty() {
            let named = &mut self.expected.named;
            missing.jobs.extend(named.drain(..named.len().min(ALONG_BYTES / ROW_BYTES)));
            needs.push(Need::Waiters);
        }
        needs.extend((!missing.queues.is_empty()).then_some(Need::Queue));
        if !missing.job_scans.is_empty() {
            missing.job_scans.append(&mut self.expected.job_scans);
        }
        if !missing.record_scans.is_empty() {
            missing.record_scans.append(&mut self.expected.record_scans);
        }
        needs.into_iter().for_each(|need| self.add_for_others(need, missing));
    }

    fn add_for_others(&mut self, need: Need, wanted: &mut Wanted) {
        let (met, mut bytes) = (self.expected.met.entry(need).or_default(), 0);
        while let Some(key) = self.expected.seen.get(*met).filter(|_| bytes < ALONG_BYTES) {
            *met += 1;
            if let Some(job) = self.cache.jobs.get(key).flatten() {
                bytes += add_need(self.cache, need, job, wanted);
            }
        }
    }

    /// One round trip at most.
    fn read(&mut self, wanted: Wanted) -> Result<(), StoreError> {
        let Wanted { jobs, bodies, mut records, queues, job_scans, record_scans } = wanted;
        let queues = unknown(queues, |id| self.cache.queues.get(id).is_some());
        records.extend(queues.iter().map(|&id| keys::queue(id)));
        let keys = Keys {
            jobs: unknown(jobs, |key| !self.lacks_job(*key)),
            bodies: unknown(bodies, |key| self.cache.bodies.get(key).is_some()),
            records: unknown(records, |key| !self.lacks_record(key)),
        };
        let (new_lists, job_gaps): (Vec<_>, Vec<_>) = (gaps(&self.cache.jobs, &job_scans).into_iter())
            .partition(|(span, _)| self.is_new(Some(Owner::Queue(lists::queue_of(span.start.list)))));
        let (new_spans, record_scans): (Vec<_>, Vec<_>) = (gaps(&self.cache.records, &record_scans).into_iter())
            .partition(|(span, _)| self.is_new(Owner::of(&span.start)));
        new_lists.into_iter().for_each(|(span, limit)| self.cache.jobs.adopt_scan(span, limit, Vec::new()));
        new_spans.into_iter().for_each(|(span, limit)| self.cache.records.adopt_scan(span, limit, Vec::new()));

        let scan = |(span, limit): &(Range<Position>, usize)| Scan {
            span: span.start..=span.end,
            reverse: false,
            skip: 0,
            limit: *limit,
        };
        let reads = Reads { keys, job_scans: job_gaps.iter().map(scan).collect(), record_scans };
        let found = if reads.is_empty() { Found::default() } else { self.store.read_all(&reads)? };

        let Cache { jobs, bodies, records, queues: known_queues, .. } = &mut *self.cache;
        let decode = |row: &JobRow| Ok((row.position.key, Box::new(Job::from_row(row)?)));
        for row in &found.loaded.jobs {
            decode(row).map(|(key, job)| jobs.adopt(key, Some(job)))?;
        }
        found.loaded.bodies.into_iter().for_each(|(key, body)| bodies.adopt(key, Some(body)));
        found.loaded.records.into_iter().for_each(|(key, value)| records.adopt(key, Some(value)));
        reads.keys.jobs.into_iter().for_each(|key| jobs.adopt(key, None));
        reads.keys.records.into_iter().for_each(|key| records.adopt(key, None));
        for ((span, limit), rows) in job_gaps.into_iter().zip(found.job_scans) {
            jobs.adopt_scan(span, limit, rows.iter().map(decode).collect::<Result<_, StoreError>>()?);
        }
        for ((span, limit), found) in reads.record_scans.into_iter().zip(found.record_scans) {
            records.adopt_scan(span, limit, found);
        }
        for id in queues {
            let queue = records.get(&keys::queue(id)).flatten().map(|value| codec::decode(value)).transpose()?;
            known_queues.adopt(id, queue);
        }
        Ok(())
    }
}

/// Adds what `job` has of one kind, and returns about how many bytes that is.
fn add_need(cache: &Cache, need: Need, job: &Job, wanted: &mut Wanted) -> usize {
    let (key, extra) = (job.key(), job.extra());
    match need {
        Need::Waiters => {
            let (before, waiters) = (wanted.jobs.len(), extra.waiters.iter().map(|waiter| waiter.job));
            wanted.jobs.extend(waiters);
            (wanted.jobs.len() - before) * ROW_BYTES
        }
        Need::Body if job.phase != Phase::Removed && cache.bodies.get(&key).is_none() => {
            wanted.bodies.push(key);
            job.body_bytes as usize
        }
        Need::Queue if wanted.queues.last() != Some(&job.queue) => {
            wanted.queues.push(job.queue);
            0
        }
        Need::Record(Kind::Link) if extra.linked => {
            let links = (extra.blockers + extra.children_completed) as usize;
            wanted.record_scans.push((keys::links(key, None), links + READ_AHEAD));
            (1 + links) * ROW_BYTES
        }
        Need::Record(Kind::Steps) => {
            wanted.record_scans.extend(keys::scan_of_steps(job));
            job.steps.as_ref().map_or(0, |journal| journal.bytes as usize + (1 + journal.records as usize) * ROW_BYTES)
        }
        Need::Record(kind) => {
            let body = cache.bodies.get(&key).flatten().filter(|_| kind == Kind::CustomId).map(Bytes::as_ref);
            wanted
                .records
                .extend(body.and_then(Body::unpack).and_then(|body| body.parent_id.as_str()).map(keys::custom_id));
            let Some(record) = kind.key_for(job).filter(|record| cache.records.get(record).is_none()) else { return 0 };
            wanted.records.push(record);
            match (kind, &job.result) {
                (Kind::History, _) => ROW_BYTES + extra.history_bytes as usize,
                (Kind::Result, Some(Returned::Apart(bytes))) => *bytes as usize,
                _ => ROW_BYTES,
            }
        }
        Need::Body | Need::Queue => 0,
    }
}
