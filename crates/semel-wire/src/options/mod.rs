//! The options of a job, as a producer states them.
//!
//! ```
//! use std::time::Duration;
//! use semel_wire::options::{Backoff, JobOptions};
//!
//! let typed = JobOptions::new().id("order-7").attempts(5).backoff(Backoff::fixed(Duration::from_secs(2)));
//! let json = JobOptions::from_json(r#"{"jobId": "order-7", "attempts": 5, "backoff": {"type": "fixed", "delay": 2000}}"#)?;
//! assert_eq!(typed, json);
//! # Ok::<(), semel_wire::payload::PayloadError>(())
//! ```

mod encode;
mod parts;

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::payload::{Payload, PayloadError};
pub use encode::{OptionError, Target, check_id, check_name, check_queue};
use parts::Debounce;
pub use parts::{Backoff, Deduplication, OnFailure, Repeat};

/// A duration as the protocol's milliseconds, rounded up so that a short one never turns into zero.
pub fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX)
}

/// A time as Unix milliseconds. A time before 1970 gives zero.
pub fn unix_millis(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().try_into().unwrap_or(u64::MAX)
}

/// How a job is queued, retried and kept. An option that is not set is not sent, and the broker's default holds.
///
/// As JSON, keys are in camel case, durations are milliseconds and times are Unix milliseconds. Null means not set,
/// and an unknown key is an error.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map of job options")]
#[must_use]
pub struct JobOptions {
    #[serde(alias = "customId", skip_serializing_if = "Option::is_none")]
    pub(crate) job_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    priority: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lifo: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delay: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timestamp: Option<u64>,
    #[serde(alias = "maxAttempts", skip_serializing_if = "Option::is_none")]
    attempts: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    backoff: Option<Backoff>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ttl: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stall_timeout: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    durable: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remove_on_complete: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remove_on_fail: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deduplication: Option<Deduplication>,
    #[serde(skip_serializing_if = "Option::is_none")]
    debounce: Option<Debounce>,
    #[serde(skip_serializing_if = "Option::is_none")]
    repeat: Option<Box<Repeat>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    depends_on: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    children_ids: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    parent_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    fail_parent_on_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    continue_parent_on_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ignore_dependency_on_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    remove_dependency_on_failure: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_max_size: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack_trace_limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tags: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    keep_logs: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    size_limit: Option<u32>,
}

fn strings(items: impl IntoIterator<Item = impl Into<String>>) -> Option<Vec<String>> {
    Some(items.into_iter().map(Into::into).collect())
}

impl JobOptions {
    /// No option set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads options from JSON text. An error names the key, and suggests the nearest one for a misspelling.
    pub fn from_json(text: &str) -> Result<Self, PayloadError> {
        Payload::from_json(text)?.decode()
    }

    /// The job's id, unique across all queues. Adding it again gives the job that is there and creates none.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { job_id: Some(id.into()), ..self }
    }

    /// From -1,000,000 to 1,000,000, highest first. In a group: from 0 to 2,097,151, lowest first.
    pub fn priority(self, priority: i32) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Whether the job goes ahead of the others of its priority.
    pub fn lifo(self, lifo: bool) -> Self {
        Self { lifo: Some(lifo), ..self }
    }

    /// How long the job waits before its first run, up to 365 days.
    pub fn delay(self, delay: Duration) -> Self {
        Self { delay: Some(millis(delay)), ..self }
    }

    /// The time of creation, from which [`delay`](Self::delay) and [`ttl`](Self::ttl) count. The default is now.
    pub fn timestamp(self, time: SystemTime) -> Self {
        Self { timestamp: Some(unix_millis(time)), ..self }
    }

    /// How often the job may run, the first run included: from 1 to 1,000. The default is 3.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// The wait between attempts. The default is exponential, from one second.
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self { backoff: Some(backoff), ..self }
    }

    /// The longest that one attempt may take, up to 24 hours.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(millis(timeout)), ..self }
    }

    /// Drops the job if it still waits this long after its creation, up to 365 days.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(millis(ttl)), ..self }
    }

    /// How long the job may go without a heartbeat, in place of the queue's setting. Up to 24 hours.
    pub fn stall_timeout(self, timeout: Duration) -> Self {
        Self { stall_timeout: Some(millis(timeout)), ..self }
    }

    /// Whether bunqueue writes the job before it replies. A semel broker always does.
    pub fn durable(self, durable: bool) -> Self {
        Self { durable: Some(durable), ..self }
    }

    /// Whether the job is deleted when it completes.
    pub fn remove_on_complete(self, remove: bool) -> Self {
        Self { remove_on_complete: Some(remove), ..self }
    }

    /// Whether the job is deleted, and not kept as a dead letter, when it fails for good.
    pub fn remove_on_fail(self, remove: bool) -> Self {
        Self { remove_on_fail: Some(remove), ..self }
    }

    /// Has the broker keep at most one unfinished job with this key in the queue.
    pub fn deduplication(self, deduplication: Deduplication) -> Self {
        Self { deduplication: Some(deduplication), ..self }
    }

    /// A debounce key and window, which brokers store and return but do not enforce. To debounce, combine a
    /// [`delay`](Self::delay) with [`Deduplication::replace`].
    pub fn debounce(self, id: impl Into<String>, ttl: Duration) -> Self {
        Self { debounce: Some(Debounce { id: id.into(), ttl: millis(ttl) }), ..self }
    }

    /// Queues the job again each time that it completes.
    pub fn repeat(self, repeat: Repeat) -> Self {
        Self { repeat: Some(Box::new(repeat)), ..self }
    }

    /// Existing jobs that must complete first. Not allowed in a flow, which makes its own links.
    pub fn depends_on(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { depends_on: strings(ids), ..self }
    }

    /// Existing jobs whose results this job may read. Not allowed in a flow.
    pub fn children_ids(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { children_ids: strings(ids), ..self }
    }

    /// The existing job that waits for this one. Not allowed in a flow.
    pub fn parent_id(self, id: impl Into<String>) -> Self {
        Self { parent_id: Some(id.into()), ..self }
    }

    /// What happens to the parent if this job fails for good. Without it, the parent goes on waiting.
    pub fn on_failure(self, policy: OnFailure) -> Self {
        let flag = |wanted| (policy == wanted).then_some(true);
        Self {
            fail_parent_on_failure: flag(OnFailure::FailParent),
            continue_parent_on_failure: flag(OnFailure::ContinueParent),
            ignore_dependency_on_failure: flag(OnFailure::IgnoreDependency),
            remove_dependency_on_failure: flag(OnFailure::RemoveDependency),
            ..self
        }
    }

    /// The job's group, such as a tenant. The groups of a queue take turns.
    pub fn group(self, id: impl Into<String>) -> Self {
        Self { group_id: Some(id.into()), ..self }
    }

    /// Refuses the job if its group has this many pending already.
    pub fn group_max_size(self, jobs: u32) -> Self {
        Self { group_max_size: Some(jobs), ..self }
    }

    /// How many lines of a failure's stack are kept, up to 10,000. The default is 10.
    pub fn stack_trace_limit(self, lines: u32) -> Self {
        Self { stack_trace_limit: Some(lines), ..self }
    }

    /// Labels of up to 256 characters each, stored with the job.
    pub fn tags(self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: strings(tags), ..self }
    }

    /// How many log lines to keep, up to 1,000,000.
    pub fn keep_logs(self, lines: u32) -> Self {
        Self { keep_logs: Some(lines), ..self }
    }

    /// A size for the job's data, up to 10 MiB, which brokers store and return but do not enforce.
    pub fn size_limit(self, bytes: u32) -> Self {
        Self { size_limit: Some(bytes), ..self }
    }
}
