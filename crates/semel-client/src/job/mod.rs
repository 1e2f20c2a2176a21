//! One job on the broker, by its id.

mod info;
mod steps;
mod why;

use std::collections::BTreeMap;
use std::time::Duration;

use semel_wire::options::millis;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::connection::{Reply, Request};
use crate::error::found;
use crate::{Connection, Error, Payload, Timestamp, time};
pub use info::{JobInfo, JobState, Transition};
pub use steps::{Finding, StepAttempt, StepInfo, StepKind, StepState};
pub use why::{Cause, Child, Undoing, Why};

/// How long one `WaitJob` is parked. bunqueue does not end it when the job fails, so that is looked for in between.
const WAIT_SLICE: Duration = Duration::from_secs(1);

/// A job's id and the way to its broker. Making one sends nothing, and does not mean that the job exists.
#[derive(Debug, Clone)]
pub struct JobHandle {
    connection: Connection,
    id: String,
}

impl Connection {
    /// The job with this id, in whichever queue.
    pub fn job(&self, id: impl Into<String>) -> JobHandle {
        JobHandle { connection: self.clone(), id: id.into() }
    }
}

/// How a job ended.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Outcome<R = Payload> {
    /// It completed with this result. A job without one gives null.
    Completed(R),
    /// It failed for good, with this error.
    Failed(String),
    /// There is no such job: it was cancelled, expired, or removed when it ended.
    Gone,
}

impl Outcome {
    /// Decodes the result, if there is one.
    pub fn decode<R: DeserializeOwned>(self) -> Result<Outcome<R>, Error> {
        Ok(match self {
            Self::Completed(result) => Outcome::Completed(result.decode()?),
            Self::Failed(error) => Outcome::Failed(error),
            Self::Gone => Outcome::Gone,
        })
    }
}

/// How far an active job has come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Progress {
    /// From 0 to 100.
    #[serde(rename = "progress")]
    pub percent: f64,
    /// What the handler said with it.
    pub message: Option<String>,
}

/// A line of a job's log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LogEntry {
    /// When it was added.
    pub timestamp: Timestamp,
    /// How serious it is.
    pub level: LogLevel,
    /// Its text.
    pub message: String,
}

/// How serious a [`LogEntry`] is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum LogLevel {
    /// Something is odd.
    Warn,
    /// Something went wrong.
    Error,
    /// All is well. A level that this version does not know also reads as this.
    #[serde(other)]
    Info,
}

impl JobHandle {
    /// The job's id.
    pub fn id(&self) -> &str {
        &self.id
    }

    fn request(&self, command: &'static str) -> Request {
        Request::new(command).put("id", &self.id)
    }

    async fn call(&self, command: &'static str) -> Result<Reply, Error> {
        self.connection.call(self.request(command)).await
    }

    /// All that the broker knows of the job, or `None` if there is no such job.
    pub async fn info(&self) -> Result<Option<JobInfo>, Error> {
        found(self.call("GetJob").await)?.map(|reply| JobInfo::from_field(&reply, "job")).transpose()
    }

    /// The job's state, or `None` if there is no such job.
    pub async fn state(&self) -> Result<Option<JobState>, Error> {
        let reply = self.call("GetState").await?;
        if reply.field::<&str>("state")? == "unknown" { Ok(None) } else { reply.field("state").map(Some) }
    }

    /// The job's result, or `None` if it has none. Null is a result like any other.
    pub async fn result<R: DeserializeOwned>(&self) -> Result<Option<R>, Error> {
        let Some(reply) = found(self.call("GetResult").await)? else { return Ok(None) };
        Ok(reply.whole().get_nullable("result").map(R::deserialize).transpose()?)
    }

    /// How the job ended, or `None` if it has not.
    pub async fn outcome(&self) -> Result<Option<Outcome>, Error> {
        if self.state().await?.is_some_and(|state| !matches!(state, JobState::Completed | JobState::Failed)) {
            return Ok(None);
        }
        let Some(job) = self.info().await? else { return Ok(Some(Outcome::Gone)) };
        Ok(match job.state {
            Some(JobState::Completed) => Some(Outcome::Completed(job.result.unwrap_or_default())),
            Some(JobState::Failed) => Some(Outcome::Failed(job.failed_reason.unwrap_or_default())),
            _ => None,
        })
    }

    /// Waits until the job ends, or gives `None` after `timeout`. For many jobs, use [`Results`](crate::Results).
    pub async fn wait<R: DeserializeOwned>(&self, timeout: Duration) -> Result<Option<Outcome<R>>, Error> {
        let deadline = time::after(timeout);
        loop {
            let slice = || deadline.saturating_duration_since(Instant::now()).min(WAIT_SLICE);
            if let Some(_place) = self.connection.parking_place(slice()).await {
                let Some(reply) = found(self.connection.call(self.request("WaitJob").park(slice())).await)? else {
                    return Ok(Some(Outcome::Gone));
                };
                if reply.field("completed")? {
                    return Outcome::Completed(reply.field("result")?).decode().map(Some);
                }
            }
            match self.outcome().await? {
                Some(outcome) => return outcome.decode().map(Some),
                None if Instant::now() >= deadline => return Ok(None),
                None => {}
            }
        }
    }

    /// The progress of an active job, or `None` if there is no such job. A job in another state is an error.
    pub async fn progress(&self) -> Result<Option<Progress>, Error> {
        found(self.call("GetProgress").await)?.map(|reply| reply.decode("progress", reply.whole())).transpose()
    }

    /// The job's log, oldest line first.
    pub async fn logs(&self) -> Result<Vec<LogEntry>, Error> {
        self.call("GetLogs").await?.data("logs")
    }

    /// Adds a line to the job's log.
    pub async fn log(&self, level: LogLevel, message: &str) -> Result<(), Error> {
        self.connection.run(self.request("AddLog").put("level", Payload::new(&level)?).put("message", message)).await
    }

    /// Deletes all but the newest `keep` lines of the job's log.
    pub async fn clear_logs(&self, keep: u32) -> Result<(), Error> {
        self.connection.run(self.request("ClearLogs").put("keepLogs", keep)).await
    }

    /// Deletes a job that has not started. A semel broker also deletes a completed one, and first has the steps of an
    /// unfinished one undone.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.call("Cancel").await.map(drop)
    }

    /// Makes the job a dead letter without running it.
    pub async fn discard(&self) -> Result<(), Error> {
        self.call("Discard").await.map(drop)
    }

    /// Makes a delayed job ready now.
    pub async fn promote(&self) -> Result<(), Error> {
        self.call("Promote").await.map(drop)
    }

    /// Makes a failed or delayed job ready now.
    pub async fn retry(&self) -> Result<(), Error> {
        self.call("MoveToWait").await.map(drop)
    }

    /// Replaces the job's data.
    pub async fn set_data(&self, data: &impl Serialize) -> Result<(), Error> {
        self.connection.run(self.request("Update").put("data", Payload::new(data)?)).await
    }

    /// Changes the priority of a pending job. With `lifo` it goes ahead of the other jobs of that priority.
    pub async fn set_priority(&self, priority: i32, lifo: bool) -> Result<(), Error> {
        self.connection.run(self.request("ChangePriority").put("priority", priority).put("lifo", lifo)).await
    }

    /// Has a pending job run after `delay` from now.
    pub async fn set_delay(&self, delay: Duration) -> Result<(), Error> {
        self.connection.run(self.request("ChangeDelay").put("delay", millis(delay))).await
    }

    /// Frees the deduplication key that this job holds, and says whether it held one.
    pub async fn release_deduplication(&self) -> Result<bool, Error> {
        self.call("RemoveJobDeduplicationKey").await?.data("removed")
    }

    /// The results of the job's children, by `QUEUE:ID`.
    pub async fn children_results<R: DeserializeOwned>(&self) -> Result<BTreeMap<String, R>, Error> {
        let results: BTreeMap<String, Payload> = self.call("GetChildrenValues").await?.data("values")?;
        results.into_iter().map(|(child, result)| Ok((child, result.decode()?))).collect()
    }

    /// The errors of the children that failed with [`ContinueParent`](crate::OnFailure::ContinueParent), by `QUEUE:ID`.
    pub async fn failed_children(&self) -> Result<BTreeMap<String, String>, Error> {
        self.call("GetFailedChildrenValues").await?.field("values")
    }

    /// The errors of the children that failed with [`IgnoreDependency`](crate::OnFailure::IgnoreDependency).
    pub async fn ignored_children(&self) -> Result<BTreeMap<String, String>, Error> {
        self.call("GetIgnoredChildrenFailures").await?.field("values")
    }

    /// Stops the job's parent from waiting for it, and says whether it was.
    pub async fn detach_from_parent(&self) -> Result<bool, Error> {
        self.call("RemoveChildDependency").await?.field("removed")
    }

    /// Deletes the job's children that have not started. On a semel broker it also stops waiting for jobs that are gone.
    pub async fn cancel_children(&self) -> Result<(), Error> {
        self.call("RemoveUnprocessedChildren").await.map(drop)
    }

    /// The one thing that holds the job, or `None` if there is no such job. Needs a semel broker.
    pub async fn why(&self) -> Result<Option<Why>, Error> {
        found(self.connection.call(self.request("Why").needs("why")).await)?
            .map(|reply| reply.field("data"))
            .transpose()
    }
}
