use std::time::Duration;

use semel_wire::options::millis;
use serde::{Deserialize, Serialize};

use crate::{Error, Payload, Queue, time};

/// At most `max` deliveries in each `per`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RateLimit {
    /// The deliveries allowed.
    #[serde(deserialize_with = "crate::saturating::count")]
    pub max: u32,
    /// The length of the window.
    #[serde(rename = "duration", with = "time::millis")]
    pub per: Duration,
}

impl RateLimit {
    /// At most `max` deliveries in each `per`.
    pub fn new(max: u32, per: Duration) -> Self {
        Self { max, per }
    }
}

/// The limits on a queue, across all its workers.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Limits {
    /// The rate of deliveries.
    pub rate_limit: Option<RateLimit>,
    /// The most active jobs.
    #[serde(default, deserialize_with = "crate::saturating::optional")]
    pub concurrency_limit: Option<u32>,
    /// Whether as many jobs are active as may be.
    pub maxed: bool,
}

/// When an active job counts as abandoned. Read it, change it and write it back.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StallConfig {
    /// Whether the broker looks for stalled jobs.
    pub enabled: bool,
    /// How long a job may go without a heartbeat.
    #[serde(with = "time::millis")]
    pub stall_interval: Duration,
    /// How many stalls make it a dead letter.
    #[serde(deserialize_with = "crate::saturating::count")]
    pub max_stalls: u32,
    /// How long a job that has just started is left alone.
    #[serde(with = "time::millis")]
    pub grace_period: Duration,
}

impl<T> Queue<T> {
    /// The queue's rate and concurrency limits.
    pub async fn limits(&self) -> Result<Limits, Error> {
        self.call("GetQueueLimits").await?.data("limits")
    }

    /// Limits the rate of deliveries, for good or until `lifts_after` has passed.
    pub async fn set_rate_limit(&self, limit: RateLimit, lifts_after: Option<Duration>) -> Result<(), Error> {
        let request = self.request("RateLimit").put("limit", limit.max).put("duration", millis(limit.per));
        self.connection.run(request.put_some("ttl", lifts_after.map(millis))).await
    }

    /// Removes the rate limit.
    pub async fn clear_rate_limit(&self) -> Result<(), Error> {
        self.call("RateLimitClear").await.map(drop)
    }

    /// Limits how many jobs are active at once.
    pub async fn set_concurrency(&self, jobs: u32) -> Result<(), Error> {
        self.connection.run(self.request("SetConcurrency").put("limit", jobs)).await
    }

    /// Removes the concurrency limit.
    pub async fn clear_concurrency(&self) -> Result<(), Error> {
        self.call("ClearConcurrency").await.map(drop)
    }

    /// When the queue's jobs count as stalled.
    pub async fn stall_config(&self) -> Result<StallConfig, Error> {
        self.call("GetStallConfig").await?.field("config")
    }

    /// Changes when the queue's jobs count as stalled.
    pub async fn set_stall_config(&self, config: StallConfig) -> Result<(), Error> {
        self.connection.run(self.request("SetStallConfig").put("config", Payload::new(&config)?)).await
    }
}
