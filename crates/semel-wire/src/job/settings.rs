//! A broker stores these types field by field, so changing one changes its stored format.

use serde::{Deserialize, Serialize};

use crate::msgpack::{Encode, MapWriter};

/// The options of a job that steer how it runs. Durations are milliseconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Settings {
    /// How often it may run, the first time included.
    pub max_attempts: u32,
    /// The wait before a retry.
    pub backoff: Backoff,
    /// How long one attempt may take.
    pub timeout: Option<i64>,
    /// How long after its creation it may still start.
    pub ttl: Option<i64>,
    /// How long it may run without a heartbeat.
    pub stall_timeout: Option<i64>,
    /// Whether to remove it when it completes.
    pub remove_on_complete: bool,
    /// Whether to remove it when it fails for good.
    pub remove_on_fail: bool,
    /// The key that no other unfinished job of its queue may share.
    pub unique_key: Option<String>,
    /// What a push does when that key is taken.
    pub dedup: Dedup,
    /// What its final failure does to its parent.
    pub on_failure: OnFailure,
    /// The group that it takes turns with.
    pub group: Option<String>,
    /// When a successor follows its completion.
    pub repeat: Option<Box<Repeat>>,
    /// How many lines of a failure's stack to keep.
    pub stack_trace_limit: u32,
    /// How many log lines to keep.
    pub keep_logs: Option<i64>,
    /// Only echoed.
    pub size_limit: Option<i64>,
    /// Only echoed.
    pub debounce_id: Option<String>,
    /// Only echoed.
    pub debounce_ttl: Option<i64>,
}

impl Settings {
    /// The settings of a job that names none.
    pub const DEFAULT: Self = Self {
        max_attempts: 3,
        backoff: Backoff { delay: 1000, kind: None, max_delay: None },
        timeout: None,
        ttl: None,
        stall_timeout: None,
        remove_on_complete: false,
        remove_on_fail: false,
        unique_key: None,
        dedup: Dedup { ttl: None, extend: false, replace: false },
        on_failure: OnFailure { fail_parent: false, continue_parent: false, ignore: false, remove: false },
        group: None,
        repeat: None,
        stack_trace_limit: 10,
        keep_logs: None,
        size_limit: None,
        debounce_id: None,
        debounce_ttl: None,
    };

    /// Adds the settings to a job's map.
    pub(super) fn write(&self, job: &mut MapWriter<'_>) {
        job.put("maxAttempts", self.max_attempts)
            .put("backoff", self.backoff.delay)
            .put("backoffConfig", self.backoff.kind.map(|_| self.backoff))
            .put("timeout", self.timeout)
            .put("ttl", self.ttl)
            .put("stallTimeout", self.stall_timeout)
            .put("removeOnComplete", self.remove_on_complete)
            .put("removeOnFail", self.remove_on_fail)
            .put("uniqueKey", &self.unique_key)
            .put("deduplicationTtl", self.dedup.ttl)
            .put("deduplicationExtend", self.dedup.extend)
            .put("deduplicationReplace", self.dedup.replace)
            .put("failParentOnFailure", self.on_failure.fail_parent)
            .put("continueParentOnFailure", self.on_failure.continue_parent)
            .put("ignoreDependencyOnFailure", self.on_failure.ignore)
            .put("removeDependencyOnFailure", self.on_failure.remove)
            .put("groupId", &self.group)
            .put("repeat", self.repeat.as_deref())
            .put("stackTraceLimit", self.stack_trace_limit)
            .put("keepLogs", self.keep_logs)
            .put("sizeLimit", self.size_limit)
            .put("debounceId", &self.debounce_id)
            .put("debounceTtl", self.debounce_ttl);
    }
}

named_enum! {
    /// How the wait before a retry grows.
    pub enum BackoffKind {
        /// It does not.
        Fixed = "fixed",
        /// It doubles with every attempt.
        Exponential = "exponential",
    }
}

/// The wait before a retry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Backoff {
    /// The wait that growth and jitter start from.
    pub delay: i64,
    /// How it grows. `None` is a bare number on the wire, and grows exponentially.
    pub kind: Option<BackoffKind>,
    /// The longest wait, if not an hour.
    pub max_delay: Option<i64>,
}

impl Encode for Backoff {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out).put("type", self.kind).put("delay", self.delay).put_some("maxDelay", self.max_delay);
    }
}

/// What a push does when its deduplication key is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dedup {
    /// Frees the key after this long, even if its job has not ended.
    pub ttl: Option<i64>,
    /// Restarts the holder's `ttl`.
    pub extend: bool,
    /// Takes the key, and removes the holder unless it is running.
    pub replace: bool,
}

/// What a child's final failure does to its parent. The first that is set decides; with none, the parent waits on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct OnFailure {
    /// The parent fails too.
    pub fail_parent: bool,
    /// The parent runs at once, and can read the error.
    pub continue_parent: bool,
    /// The parent stops waiting for this child, and can read the error.
    pub ignore: bool,
    /// The parent stops waiting for this child.
    pub remove: bool,
}

/// When something recurs.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Timing {
    /// At this interval, in milliseconds.
    Every(i64),
    /// At the times of a cron pattern.
    Pattern(String),
}

impl Timing {
    /// The interval, if it is one.
    pub fn every(&self) -> Option<i64> {
        if let Self::Every(interval) = self { Some(*interval) } else { None }
    }

    /// The pattern, if it is one.
    pub fn pattern(&self) -> Option<&str> {
        if let Self::Pattern(pattern) = self { Some(pattern) } else { None }
    }
}

/// A chain of jobs in which each completion adds the next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Repeat {
    /// When.
    pub timing: Timing,
    /// The time zone of a pattern, if not UTC.
    pub tz: Option<String>,
    /// How many successors the first job may have.
    pub limit: Option<i64>,
    /// How many jobs came before this one.
    pub count: i64,
    /// No successor runs before this time.
    pub start_date: Option<i64>,
    /// No successor runs after this time.
    pub end_date: Option<i64>,
    /// When this job was due, if it is a successor.
    pub prev_millis: Option<i64>,
    /// Shifts the times.
    pub offset: Option<i64>,
    /// Only echoed.
    pub immediately: Option<bool>,
    /// Only echoed.
    pub job_id: Option<String>,
}

impl Encode for Repeat {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out)
            .put_some("every", self.timing.every())
            .put_some("pattern", self.timing.pattern())
            .put_some("tz", self.tz.as_ref())
            .put_some("limit", self.limit)
            .put("count", self.count)
            .put_some("startDate", self.start_date)
            .put_some("endDate", self.end_date)
            .put_some("prevMillis", self.prev_millis)
            .put_some("offset", self.offset)
            .put_some("immediately", self.immediately)
            .put_some("jobId", self.job_id.as_ref());
    }
}
