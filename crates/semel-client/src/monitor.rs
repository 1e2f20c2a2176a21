//! What a broker says about itself.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::connection::{Request, hello};
use crate::{Connection, Counts, Error, Timestamp, time};

/// Which broker is at the other end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BrokerInfo {
    /// The product's name.
    pub server: String,
    /// Its version.
    pub version: String,
    /// The protocol that it speaks.
    pub protocol_version: u32,
    /// What it offers beyond the basics, such as `operation-keys`.
    pub capabilities: Vec<String>,
}

/// Totals over all queues.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct BrokerStats {
    /// Ready jobs.
    pub waiting: u64,
    /// Delayed jobs.
    pub delayed: u64,
    /// Active jobs.
    pub active: u64,
    /// Completed jobs that are still kept.
    pub completed: u64,
    /// Dead letters.
    #[serde(rename = "dlq")]
    pub dead_letters: u64,
    /// How long the broker has run.
    #[serde(with = "time::millis")]
    pub uptime: Duration,
    /// The recent rate of additions.
    pub push_per_sec: f64,
    /// The recent rate of deliveries.
    pub pull_per_sec: f64,
}

/// One line of [`Connection::queues`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct QueueSummary {
    /// The queue's name.
    pub name: String,
    /// Whether it is paused.
    pub paused: bool,
    /// Its jobs by state.
    pub counts: Counts,
    /// Since when its oldest ready job has been ready. bunqueue does not tell.
    pub oldest_ready_at: Option<Timestamp>,
}

/// A registered worker.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkerInfo {
    /// Its id.
    pub id: String,
    /// Its name.
    pub name: String,
    /// The queues that it serves.
    pub queues: Vec<String>,
    /// How many jobs it runs at once.
    pub concurrency: u32,
    /// Its process.
    pub pid: Option<u32>,
    /// `active`, or `stale` if it has been silent for 30 seconds.
    pub status: String,
    /// When it last reported.
    pub last_seen: Timestamp,
    /// The jobs that it held then.
    pub active_jobs: u64,
    /// The jobs that it had completed.
    pub processed_jobs: u64,
    /// The runs that had failed.
    pub failed_jobs: u64,
}

impl Connection {
    /// Checks that the broker can be reached and accepts the token.
    pub async fn ping(&self) -> Result<(), Error> {
        self.run(Request::new("Ping")).await
    }

    /// The broker's name, version and capabilities.
    pub async fn broker_info(&self) -> Result<BrokerInfo, Error> {
        let reply = self.call(hello()).await?;
        reply.decode("the broker", reply.whole())
    }

    /// Totals over all queues.
    pub async fn stats(&self) -> Result<BrokerStats, Error> {
        self.call(Request::new("Stats")).await?.field("stats")
    }

    /// The names of all queues.
    pub async fn queue_names(&self) -> Result<Vec<String>, Error> {
        self.call(Request::new("ListQueues")).await?.field("queues")
    }

    /// All queues with their counts, by name.
    pub async fn queues(&self) -> Result<Vec<QueueSummary>, Error> {
        match self.call(Request::new("QueueOverview").needs("queue-overview")).await {
            Err(Error::Unsupported(_)) => {}
            overview => return overview?.data("queues"),
        }
        let mut names = self.queue_names().await?;
        names.sort_unstable();
        let mut queues = Vec::new();
        for name in names {
            let queue = self.queue::<()>(&name);
            let (paused, counts) = tokio::try_join!(queue.is_paused(), queue.counts())?;
            queues.push(QueueSummary { name, paused, counts, oldest_ready_at: None });
        }
        Ok(queues)
    }

    /// The registered workers of all queues.
    pub async fn workers(&self) -> Result<Vec<WorkerInfo>, Error> {
        self.call(Request::new("ListWorkers")).await?.data("workers")
    }
}
