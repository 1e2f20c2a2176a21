//! The keys of records: a letter for the kind, then big-endian numbers, then at most one name.
//!
//! Kinds that are scanned have capital letters.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::codec;
use super::id::Id;
use super::job::{Job, Returned};
use super::queue::QueueId;
use crate::store::{JobKey, StoreError};

pub(crate) type Key = Vec<u8>;

fn key(kind: u8, parts: &[&[u8]]) -> Key {
    let mut key = Vec::with_capacity(1 + parts.iter().map(|part| part.len()).sum::<usize>());
    key.push(kind);
    parts.iter().for_each(|part| key.extend_from_slice(part));
    key
}

/// Bytes that sort as the signed number does.
fn ordered(number: i64) -> [u8; 8] {
    (number ^ i64::MIN).to_be_bytes()
}

/// The number that [`ordered`] wrote at `at`.
fn number_at(key: &[u8], at: usize) -> i64 {
    key.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| i64::from_be_bytes(*bytes) ^ i64::MIN)
}

pub(crate) fn is_scanned(key: &[u8]) -> bool {
    key.first().is_some_and(u8::is_ascii_uppercase)
}

/// The kinds of records that a job leads to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    CustomId,
    Dedup,
    Group,
    Priority,
    History,
    Result,
    Link,
    DeferredFailure,
    Departure,
    /// All the steps of a job. A single one is of no kind, so that asking for it does not load the others.
    Steps,
    Other,
}

impl Kind {
    pub(crate) fn of(key: &[u8]) -> Self {
        match key.first() {
            Some(b'i') => Self::CustomId,
            Some(b'u') => Self::Dedup,
            Some(b'G') => Self::Group,
            Some(b'P') => Self::Priority,
            Some(b'h') => Self::History,
            Some(b'r') => Self::Result,
            Some(b'D') => Self::Link,
            Some(b'f') => Self::DeferredFailure,
            Some(b'd') => Self::Departure,
            Some(b'E') if key.len() == 1 + size_of::<JobKey>() => Self::Steps,
            _ => Self::Other,
        }
    }

    /// Whether such a record's first field is the key of a job.
    pub(crate) fn names_a_job(self) -> bool {
        matches!(self, Self::CustomId | Self::Dedup | Self::Link)
    }

    /// The one record of this kind that `job` may have.
    pub(crate) fn key_for(self, job: &Job) -> Option<Key> {
        match self {
            Self::CustomId => {
                if let Id::Custom(id) = &job.id {
                    Some(custom_id(id))
                } else {
                    None
                }
            }
            Self::Dedup => Some(dedup(job.queue, job.settings().unique_key.as_ref()?)),
            Self::Group => Some(group(job.queue, job.group()?)),
            Self::Priority => (job.priority != 0).then(|| priority(job.queue, job.priority)),
            Self::History => (job.extra().history_bytes > 0).then(|| history(job.key())),
            Self::Result => matches!(job.result, Some(Returned::Apart(_))).then(|| result(job.key())),
            Self::DeferredFailure => job.extra().linked.then(|| deferred_failure(job.key())),
            Self::Departure => Some(departure(job.lease.as_ref()?.owner.as_ref()?)),
            Self::Link | Self::Steps | Self::Other => None,
        }
    }
}

/// The job or queue that a record cannot be older than.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Owner {
    Job(JobKey),
    Queue(QueueId),
}

impl Owner {
    pub(crate) fn of(key: &[u8]) -> Option<Self> {
        match key.split_first()? {
            (b'h' | b'r' | b'D' | b'f' | b'E', rest) => Some(Self::Job(JobKey::from_be_bytes(*rest.first_chunk()?))),
            (b'u' | b'P' | b'G' | b'R' | b'M', rest) => Some(Self::Queue(QueueId::from_be_bytes(*rest.first_chunk()?))),
            _ => None,
        }
    }
}

/// The next possible key.
pub(crate) fn after(key: &[u8]) -> Key {
    [key, &[0]].concat()
}

/// Every key that starts with `prefix`.
fn under(prefix: Key) -> Range<Key> {
    let mut end = prefix.clone();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    if let Some(byte) = end.last_mut() {
        *byte += 1;
    }
    prefix..end
}

pub(crate) fn meta() -> Key {
    key(b'm', &[])
}

/// Says that the source with this digest was imported.
pub(crate) fn import(digest: &[u8]) -> Key {
    key(b'I', &[digest])
}

pub(crate) fn imports() -> Range<Key> {
    under(import(&[]))
}

/// Leads from a queue's name to its id.
pub(crate) fn queue_name(name: &str) -> Key {
    key(b'n', &[name.as_bytes()])
}

pub(crate) fn queue(id: QueueId) -> Key {
    key(b'Q', &[&id.to_be_bytes()])
}

pub(crate) fn queues() -> Range<Key> {
    under(key(b'Q', &[]))
}

/// Leads from a custom id to its job.
pub(crate) fn custom_id(id: &str) -> Key {
    key(b'i', &[id.as_bytes()])
}

pub(crate) fn operation(name: &str) -> Key {
    key(b'o', &[name.as_bytes()])
}

pub(crate) fn dedup(queue: QueueId, name: &str) -> Key {
    key(b'u', &[&queue.to_be_bytes(), name.as_bytes()])
}

/// Counts a queue's ready and delayed jobs of one priority other than zero.
pub(crate) fn priority(queue: QueueId, priority: i32) -> Key {
    key(b'P', &[&queue.to_be_bytes(), &ordered(priority.into())])
}

pub(crate) fn priorities(queue: QueueId) -> Range<Key> {
    under(key(b'P', &[&queue.to_be_bytes()]))
}

pub(crate) fn priority_of(key: &[u8]) -> i64 {
    number_at(key, 5)
}

pub(crate) fn group(queue: QueueId, name: &str) -> Key {
    key(b'G', &[&queue.to_be_bytes(), name.as_bytes()])
}

pub(crate) fn groups(queue: QueueId) -> Range<Key> {
    under(group(queue, ""))
}

/// A group's place in the line of groups that have ready jobs.
pub(crate) fn turn(queue: QueueId, not_before: i64, number: u64) -> Key {
    key(b'R', &[&queue.to_be_bytes(), &ordered(not_before), &number.to_be_bytes()])
}

pub(crate) fn turns(queue: QueueId) -> Range<Key> {
    under(key(b'R', &[&queue.to_be_bytes()]))
}

pub(crate) fn turn_time(key: &[u8]) -> i64 {
    number_at(key, 5)
}

pub(crate) fn turn_number(key: &[u8]) -> u64 {
    key.last_chunk().map_or(0, |bytes| u64::from_be_bytes(*bytes))
}

/// One place in a queue's ring of per-minute counts.
pub(crate) fn minute(queue: QueueId, slot: u16) -> Key {
    key(b'M', &[&queue.to_be_bytes(), &slot.to_be_bytes()])
}

pub(crate) fn minutes(queue: QueueId) -> Range<Key> {
    under(key(b'M', &[&queue.to_be_bytes()]))
}

pub(crate) fn history(job: JobKey) -> Key {
    key(b'h', &[&job.to_be_bytes()])
}

/// A result too large for its job's row, as bare MessagePack.
pub(crate) fn result(job: JobKey) -> Key {
    key(b'r', &[&job.to_be_bytes()])
}

pub(crate) fn log_line(job: JobKey, line: u64) -> Key {
    key(b'l', &[&job.to_be_bytes(), &line.to_be_bytes()])
}

pub(crate) fn step(job: JobKey, is_signal: bool, name: &str) -> Key {
    key(b'E', &[&job.to_be_bytes(), &[is_signal.into()], name.as_bytes()])
}

/// A job's steps and signals.
pub(crate) fn steps(job: JobKey) -> Range<Key> {
    let start = key(b'E', &[&job.to_be_bytes()]);
    start..key(b'E', &[&(job + 1).to_be_bytes()])
}

/// The span and limit of a scan that shows all of them, if it has any.
pub(crate) fn scan_of_steps(job: &Job) -> Option<(Range<Key>, usize)> {
    job.steps.as_ref().map(|journal| (steps(job.key()), journal.records as usize + 1))
}

/// What has become of a job that another waits for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkState {
    Pending = 0,
    Completed = 1,
    /// It failed, and that let its parent continue.
    Failed = 2,
    Ignored = 3,
}

pub(crate) fn link(waiter: JobKey, state: LinkState, dependency: JobKey) -> Key {
    key(b'D', &[&waiter.to_be_bytes(), &[state as u8], &dependency.to_be_bytes()])
}

pub(crate) fn links(waiter: JobKey, state: Option<LinkState>) -> Range<Key> {
    under(key(b'D', &[&waiter.to_be_bytes(), state.map(|state| state as u8).as_slice()]))
}

/// A parent's own copy of a child's result or error, as bare MessagePack.
pub(crate) fn child_value(parent: JobKey, child: JobKey) -> Key {
    key(b'v', &[&parent.to_be_bytes(), &child.to_be_bytes()])
}

/// The failure of a child that would have failed this parent, had the parent not been running.
pub(crate) fn deferred_failure(parent: JobKey) -> Key {
    key(b'f', &[&parent.to_be_bytes()])
}

pub(crate) fn schedule(name: &str) -> Key {
    key(b'S', &[name.as_bytes()])
}

pub(crate) fn schedules() -> Range<Key> {
    under(schedule(""))
}

/// The packed body of the jobs that a schedule adds.
pub(crate) fn schedule_body(name: &str) -> Key {
    key(b's', &[name.as_bytes()])
}

pub(crate) fn worker(id: &str) -> Key {
    key(b'W', &[id.as_bytes()])
}

pub(crate) fn workers() -> Range<Key> {
    under(worker(""))
}

/// Says that the worker with this id unregistered.
pub(crate) fn departure(id: &str) -> Key {
    key(b'd', &[id.as_bytes()])
}

pub(crate) fn webhooks() -> Key {
    key(b'k', &[])
}

pub(crate) fn webhook_tally(id: &str) -> Key {
    key(b'c', &[id.as_bytes()])
}

pub(crate) fn webhook_backlog() -> Key {
    key(b'a', &[])
}

pub(crate) fn webhook_call(webhook: &str, line: u8, due_at: i64, number: u64) -> Key {
    key(b'H', &[webhook.as_bytes(), &[line], &ordered(due_at), &number.to_be_bytes()])
}

/// The ids of webhooks all have one length, so none starts with another.
pub(crate) fn webhook_calls(webhook: &str, line: u8) -> Range<Key> {
    under(key(b'H', &[webhook.as_bytes(), &[line]]))
}

/// The result or error of a stored call's event, as a MessagePack map.
pub(crate) fn webhook_call_details(number: u64) -> Key {
    key(b'b', &[&number.to_be_bytes()])
}

/// Something to look at when a time comes. It is all in the key, so setting one twice makes one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Timer {
    /// The heads of the queue's lists.
    Queue(QueueId),
    Expire(JobKey),
    RetryDead(JobKey),
    Group(QueueId, String),
    Schedule(String),
    Worker(String),
    Operation(String),
}

pub(crate) fn timer(at: i64, timer: &Timer) -> Key {
    key(b'T', &[&ordered(at), &codec::encode(timer)])
}

pub(crate) fn timers() -> Range<Key> {
    under(key(b'T', &[]))
}

pub(crate) fn timer_time(key: &[u8]) -> i64 {
    number_at(key, 1)
}

pub(crate) fn timer_of(key: &[u8]) -> Result<Timer, StoreError> {
    codec::decode(key.get(9..).unwrap_or_default())
}
