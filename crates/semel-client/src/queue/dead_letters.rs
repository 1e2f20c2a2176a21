use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use semel_wire::options::unix_millis;
use serde::{Deserialize, Serialize};

use crate::connection::Request;
use crate::{Error, JobInfo, Payload, Queue, Timestamp, time};

/// A job that failed for good.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetter {
    /// The job.
    pub job: JobInfo,
    /// When it was given up.
    pub entered_at: Timestamp,
    /// `max_attempts_exceeded`, `explicit_fail`, `timeout`, `stalled`, `ttl_expired`, `worker_lost` or `unknown`.
    pub reason: String,
    /// Whether it had attempts left, but its worker said that no retry could help. A semel broker knows this.
    #[serde(default)]
    pub unrecoverable: bool,
    /// Its last error.
    pub error: Option<String>,
    /// Its failed runs.
    pub attempts: Vec<FailedAttempt>,
    /// How often it was retried automatically.
    pub retry_count: u32,
    /// When it will be retried automatically.
    pub next_retry_at: Option<Timestamp>,
    /// When it will be deleted.
    pub expires_at: Option<Timestamp>,
}

/// One failed run of a [`DeadLetter`].
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FailedAttempt {
    /// Its number, from 1.
    pub attempt: u32,
    /// When it started.
    pub started_at: Option<Timestamp>,
    /// When it failed.
    pub failed_at: Timestamp,
    /// As [`DeadLetter::reason`].
    pub reason: String,
    /// Its error.
    pub error: Option<String>,
}

/// A summary of a queue's dead letters.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetterStats {
    /// How many there are.
    pub total: u64,
    /// How many there are for each [`DeadLetter::reason`].
    pub by_reason: BTreeMap<String, u64>,
    /// When the oldest was given up.
    pub oldest_entry: Option<Timestamp>,
    /// When the newest was given up.
    pub newest_entry: Option<Timestamp>,
}

/// What a broker does with dead letters by itself. Read it, change it and write it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DeadLetterConfig {
    /// Whether it retries them.
    pub auto_retry: bool,
    /// How long it waits before it does.
    #[serde(with = "time::millis")]
    pub auto_retry_interval: Duration,
    /// How often it retries one.
    pub max_auto_retries: u32,
    /// The age at which it deletes one.
    #[serde(default, with = "time::optional_millis")]
    pub max_age: Option<Duration>,
    /// How many it keeps.
    pub max_entries: Option<u64>,
}

/// Which dead letters a call covers. The default is all of them.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct DeadLetterFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    older_than: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    newer_than: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
}

impl DeadLetterFilter {
    /// All dead letters.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only those with this [`DeadLetter::reason`]. A semel broker also takes `unrecoverable` and `no_retry_left`, the
    /// two kinds of `max_attempts_exceeded`.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: Some(reason.into()), ..self }
    }

    /// Only those given up before `time`.
    pub fn before(self, time: SystemTime) -> Self {
        Self { older_than: Some(unix_millis(time)), ..self }
    }

    /// Only those given up after `time`.
    pub fn after(self, time: SystemTime) -> Self {
        Self { newer_than: Some(unix_millis(time)), ..self }
    }

    /// This many at most.
    pub fn limit(self, letters: u32) -> Self {
        Self { limit: Some(letters), ..self }
    }

    /// The limit goes in both places, because bunqueue ignores `count` when it retries by a filter.
    fn apply(&self, request: Request) -> Result<Request, Error> {
        let selects = *self != Self { limit: self.limit, ..Self::default() };
        Ok(request.put_some("count", self.limit).put_some("filter", selects.then(|| Payload::new(self)).transpose()?))
    }
}

impl<T> Queue<T> {
    /// Lists dead letters.
    pub async fn dead_letters(&self, filter: DeadLetterFilter) -> Result<Vec<DeadLetter>, Error> {
        self.connection.call(filter.apply(self.request("Dlq"))?).await?.field("entries")
    }

    /// Summarises the dead letters.
    pub async fn dead_letter_stats(&self) -> Result<DeadLetterStats, Error> {
        self.call("GetDlqStats").await?.data("stats")
    }

    /// Queues dead letters again, with all their attempts ahead of them, and says how many.
    pub async fn retry_dead_letters(&self, filter: DeadLetterFilter) -> Result<u64, Error> {
        self.connection.call(filter.apply(self.request("RetryDlq"))?).await?.field("count")
    }

    /// Queues one dead letter again, and says whether there was such a one.
    pub async fn retry_dead_letter(&self, id: &str) -> Result<bool, Error> {
        // bunqueue reads an empty id as "all".
        semel_wire::options::check_id("job id", id)?;
        Ok(self.connection.call(self.request("RetryDlq").put("jobId", id)).await?.field::<u64>("count")? > 0)
    }

    /// Deletes one dead letter, and says whether there was such a one.
    pub async fn remove_dead_letter(&self, id: &str) -> Result<bool, Error> {
        self.connection.call(self.request("RemoveDlqJob").put("jobId", id)).await?.data("removed")
    }

    /// Deletes all dead letters, and says how many.
    pub async fn purge_dead_letters(&self) -> Result<u64, Error> {
        self.call("PurgeDlq").await?.field("count")
    }

    /// What the broker does with this queue's dead letters.
    pub async fn dead_letter_config(&self) -> Result<DeadLetterConfig, Error> {
        self.call("GetDlqConfig").await?.field("config")
    }

    /// Changes what the broker does with this queue's dead letters.
    pub async fn set_dead_letter_config(&self, config: DeadLetterConfig) -> Result<(), Error> {
        self.connection.run(self.request("SetDlqConfig").put("config", Payload::new(&config)?)).await
    }
}
