//! A named queue: adding jobs, reading them and steering their flow.

mod add;
mod dead_letters;
mod group;
mod limits;

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use semel_wire::options::{millis, unix_millis};
use serde::{Deserialize, Serialize};

use crate::connection::{Reply, Request};
use crate::error::found;
use crate::{Connection, Error, JobHandle, JobInfo, JobState};
pub(crate) use add::keyed;
pub use add::{NewJob, Submitted};
pub use dead_letters::{DeadLetter, DeadLetterConfig, DeadLetterFilter, DeadLetterStats, FailedAttempt};
pub use group::Group;
pub use limits::{Limits, RateLimit, StallConfig};

/// A queue whose jobs carry a `T`. It exists on the broker from its first use; making or cloning this sends nothing.
pub struct Queue<T = serde_json::Value> {
    connection: Connection,
    name: Arc<str>,
    data: PhantomData<fn(T) -> T>,
}

impl<T> Clone for Queue<T> {
    fn clone(&self) -> Self {
        Self { connection: self.connection.clone(), name: Arc::clone(&self.name), data: PhantomData }
    }
}

impl<T> fmt::Debug for Queue<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Queue").field("name", &self.name).field("connection", &self.connection).finish()
    }
}

impl Connection {
    /// The queue called `name`: 1 to 256 of `A-Z a-z 0-9 _ - . :`.
    pub fn queue<T>(&self, name: impl AsRef<str>) -> Queue<T> {
        Queue { connection: self.clone(), name: name.as_ref().into(), data: PhantomData }
    }
}

/// How many jobs of a queue are in each state.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Counts {
    /// Ready, with no priority above 0.
    pub waiting: u64,
    /// Ready, with a priority above 0.
    pub prioritized: u64,
    /// Ready, in a paused queue.
    pub paused: u64,
    /// Waiting for a time.
    pub delayed: u64,
    /// Waiting for other jobs.
    pub waiting_children: u64,
    /// With a worker.
    pub active: u64,
    /// Completed and still kept.
    pub completed: u64,
    /// Dead letters.
    pub failed: u64,
}

impl Counts {
    /// The jobs that wait for nothing but a worker, or for their queue to be resumed.
    pub fn ready(&self) -> u64 {
        self.waiting + self.prioritized + self.paused
    }
}

/// Which jobs [`Queue::jobs`] lists. The default is the oldest 100 in any state.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Listing {
    states: Vec<JobState>,
    offset: Option<u32>,
    limit: Option<u32>,
    ascending: Option<bool>,
}

impl Listing {
    /// The default listing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lists jobs in this state. Call it again to add another.
    pub fn state(mut self, state: JobState) -> Self {
        self.states.push(state);
        self
    }

    /// Skips this many jobs.
    pub fn offset(self, jobs: u32) -> Self {
        Self { offset: Some(jobs), ..self }
    }

    /// Lists this many jobs at most.
    pub fn limit(self, jobs: u32) -> Self {
        Self { limit: Some(jobs), ..self }
    }

    /// Starts with the newest job.
    pub fn newest_first(self) -> Self {
        Self { ascending: Some(false), ..self }
    }
}

impl<T> Queue<T> {
    /// The queue's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The connection that the queue uses.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    pub(crate) fn request(&self, command: &'static str) -> Request {
        Request::new(command).put("queue", self.name())
    }

    async fn call(&self, command: &'static str) -> Result<Reply, Error> {
        self.connection.call(self.request(command)).await
    }

    /// The job with this id. Ids are unique across queues, so this is [`Connection::job`].
    pub fn job(&self, id: impl Into<String>) -> JobHandle {
        self.connection.job(id)
    }

    /// The job that was added with this id of your own. bunqueue 2.9.5 finds it only until it completes.
    pub async fn job_by_custom_id(&self, id: &str) -> Result<Option<JobInfo>, Error> {
        let reply = found(self.connection.call(self.request("GetJobByCustomId").put("customId", id)).await)?;
        reply.map(|reply| JobInfo::from_field(&reply, "job")).transpose()
    }

    /// Lists jobs.
    pub async fn jobs(&self, listing: Listing) -> Result<Vec<JobInfo>, Error> {
        let states: Vec<_> = listing.states.iter().map(|state| state.as_str()).collect();
        let request = self
            .request("GetJobs")
            .put_some("state", Some(states).filter(|states| !states.is_empty()))
            .put_some("offset", listing.offset)
            .put_some("limit", listing.limit)
            .put_some("asc", listing.ascending);
        let reply = self.connection.call(request).await?;
        let jobs =
            reply.get("jobs").and_then(|jobs| jobs.as_array()).ok_or_else(|| reply.malformed("no list of jobs"))?;
        jobs.map(|job| JobInfo::from_reply(&reply, job)).collect()
    }

    /// How many jobs are in each state.
    pub async fn counts(&self) -> Result<Counts, Error> {
        self.call("GetJobCounts").await?.field("counts")
    }

    /// How many jobs are ready or delayed.
    pub async fn count(&self) -> Result<u64, Error> {
        self.call("Count").await?.field("count")
    }

    /// How many pending jobs have each priority.
    pub async fn counts_by_priority(&self) -> Result<BTreeMap<i32, u64>, Error> {
        let reply = self.call("GetCountsPerPriority").await?;
        let counts = reply.field::<BTreeMap<&str, u64>>("counts")?.into_iter();
        counts.map(|(priority, count)| Ok((priority.parse().map_err(|error| reply.malformed(error))?, count))).collect()
    }

    /// Stops handing out jobs. Active ones finish, and new ones are still accepted.
    pub async fn pause(&self) -> Result<(), Error> {
        self.call("Pause").await.map(drop)
    }

    /// Hands out jobs again.
    pub async fn resume(&self) -> Result<(), Error> {
        self.call("Resume").await.map(drop)
    }

    /// Whether the queue is paused.
    pub async fn is_paused(&self) -> Result<bool, Error> {
        self.call("IsPaused").await?.field("paused")
    }

    /// Deletes every ready and delayed job, and says how many.
    pub async fn drain(&self) -> Result<u64, Error> {
        self.call("Drain").await?.field("count")
    }

    /// Deletes the queue with all its jobs and settings.
    pub async fn obliterate(&self) -> Result<(), Error> {
        self.call("Obliterate").await.map(drop)
    }

    /// Deletes up to `limit` jobs in `state` that are at least `age` old, and gives their ids.
    pub async fn clean(&self, state: JobState, age: Duration, limit: u32) -> Result<Vec<String>, Error> {
        // bunqueue reads a limit of 0 as "the default".
        if limit == 0 {
            return Ok(Vec::new());
        }
        let request = self.request("Clean").put("state", state.as_str()).put("grace", millis(age)).put("limit", limit);
        self.connection.call(request).await?.field("ids")
    }

    /// Makes delayed jobs ready now, all or up to `limit`, and says how many.
    pub async fn promote_all(&self, limit: Option<u32>) -> Result<u64, Error> {
        self.connection.call(self.request("PromoteJobs").put_some("count", limit)).await?.field("count")
    }

    /// Runs one completed job again, and says whether there was such a job.
    pub async fn rerun(&self, id: &str) -> Result<bool, Error> {
        // bunqueue reads an empty id as "all".
        semel_wire::options::check_id("job id", id)?;
        Ok(self.connection.call(self.request("RetryCompleted").put("id", id)).await?.field::<u64>("count")? > 0)
    }

    /// Runs the jobs that completed up to `until` again, all or up to `limit`, and says how many.
    pub async fn rerun_all(&self, until: std::time::SystemTime, limit: Option<u32>) -> Result<u64, Error> {
        let request = self.request("RetryCompleted").put("timestamp", unix_millis(until)).put_some("count", limit);
        self.connection.call(request).await?.field("count")
    }

    /// The id of the job that holds a deduplication key.
    pub async fn deduplication_holder(&self, key: &str) -> Result<Option<String>, Error> {
        self.connection.call(self.request("GetDeduplicationJobId").put("deduplicationId", key)).await?.data("jobId")
    }

    /// Frees a deduplication key, and says whether it was held.
    pub async fn release_deduplication(&self, key: &str) -> Result<bool, Error> {
        let request = self.request("RemoveDeduplicationKey").put("deduplicationId", key);
        Ok(self.connection.call(request).await?.data::<u64>("count")? > 0)
    }
}
