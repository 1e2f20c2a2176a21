//! The options that have parts of their own.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{millis, unix_millis};

/// The wait between two attempts of a job. Brokers add jitter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
#[must_use]
pub struct Backoff(pub(super) Shape);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, rename_all_fields = "camelCase")]
#[serde(expecting = r#"expected milliseconds, or {"type": "fixed" or "exponential", "delay": milliseconds}"#)]
pub(super) enum Shape {
    Delay(u64),
    Policy {
        #[serde(rename = "type")]
        growth: Growth,
        delay: u64,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max_delay: Option<u64>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Growth {
    Fixed,
    Exponential,
}

impl Backoff {
    /// The same wait every time, up to 24 hours.
    pub fn fixed(delay: Duration) -> Self {
        Self(Shape::Policy { growth: Growth::Fixed, delay: millis(delay), max_delay: None })
    }

    /// A wait that doubles with every failed attempt, up to an hour.
    pub fn exponential(delay: Duration) -> Self {
        Self(Shape::Policy { growth: Growth::Exponential, delay: millis(delay), max_delay: None })
    }

    /// A wait that doubles with every failed attempt, up to `max`. bunqueue 2.9.5 ignores `max`.
    pub fn exponential_up_to(delay: Duration, max: Duration) -> Self {
        Self(Shape::Policy { growth: Growth::Exponential, delay: millis(delay), max_delay: Some(millis(max)) })
    }
}

/// At most one unfinished job with a key, enforced by the broker. Adding a duplicate gives the holder's id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with an `id`")]
#[must_use]
pub struct Deduplication {
    pub(super) id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) ttl: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) extend: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) replace: Option<bool>,
}

impl Deduplication {
    /// Holds `key` until the job ends.
    pub fn new(key: impl Into<String>) -> Self {
        Self { id: key.into(), ttl: None, extend: None, replace: None }
    }

    /// Frees the key after this long at the latest.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(millis(ttl)), ..self }
    }

    /// Whether a duplicate starts the [`ttl`](Self::ttl) again.
    pub fn extend(self, extend: bool) -> Self {
        Self { extend: Some(extend), ..self }
    }

    /// Whether a duplicate takes the place of a holder that has not started.
    pub fn replace(self, replace: bool) -> Self {
        Self { replace: Some(replace), ..self }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with an `id` and a `ttl`")]
pub(super) struct Debounce {
    pub(super) id: String,
    pub(super) ttl: u64,
}

/// What a child's final failure does to its parent.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// The parent fails too.
    FailParent,
    /// The parent runs at once, and can read the failure.
    ContinueParent,
    /// The parent runs when its other children are done, and can read the failure.
    IgnoreDependency,
    /// The parent runs when its other children are done, as if this one had never been there.
    RemoveDependency,
}

/// When a job runs again after completing.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, expecting = "a map with `every` or `pattern`")]
#[must_use]
pub struct Repeat {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) every: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) pattern: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tz: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limit: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    start_date: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    end_date: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    immediately: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    offset: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prev_millis: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    job_id: Option<String>,
}

impl Repeat {
    /// At a fixed interval.
    pub fn every(interval: Duration) -> Self {
        Self { every: Some(millis(interval)), ..Self::default() }
    }

    /// At the times of a cron pattern.
    pub fn cron(pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..Self::default() }
    }

    /// The id that names the series, in place of the job's own id, which a repeating job cannot have.
    pub fn id(self, id: impl Into<String>) -> Self {
        Self { job_id: Some(id.into()), ..self }
    }

    /// The IANA time zone in which the pattern is read.
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { tz: Some(name.into()), ..self }
    }

    /// The most repetitions.
    pub fn limit(self, runs: u32) -> Self {
        Self { limit: Some(runs), ..self }
    }

    /// No repetition before this time.
    pub fn start(self, time: SystemTime) -> Self {
        Self { start_date: Some(unix_millis(time)), ..self }
    }

    /// No repetition after this time.
    pub fn end(self, time: SystemTime) -> Self {
        Self { end_date: Some(unix_millis(time)), ..self }
    }

    /// Whether the first run is now.
    pub fn immediately(self, immediately: bool) -> Self {
        Self { immediately: Some(immediately), ..self }
    }
}
