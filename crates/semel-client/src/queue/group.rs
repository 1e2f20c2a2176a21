use std::time::Duration;

use semel_wire::options::millis;

use crate::connection::{Reply, Request};
use crate::{Connection, Error, Queue, RateLimit};

/// One group of a queue, such as a tenant. Ungrouped jobs go first, then the groups take turns.
///
/// A limit stored here replaces the one that a worker sets for every group, with
/// [`group_concurrency`](crate::Worker::group_concurrency) or [`group_rate_limit`](crate::Worker::group_rate_limit).
/// It has no effect on a worker that sets none of its kind.
#[derive(Debug, Clone)]
pub struct Group {
    connection: Connection,
    queue: String,
    id: String,
}

impl<T> Queue<T> {
    /// The group with this id.
    pub fn group(&self, id: impl Into<String>) -> Group {
        Group { connection: self.connection.clone(), queue: self.name().to_owned(), id: id.into() }
    }

    /// How many pending jobs are in any group.
    pub async fn grouped_count(&self) -> Result<u64, Error> {
        self.call("GetGroupsJobsCount").await?.data("count")
    }
}

impl Group {
    fn request(&self, command: &'static str) -> Request {
        Request::new(command).put("queue", &self.queue).put("groupId", &self.id)
    }

    async fn call(&self, command: &'static str) -> Result<Reply, Error> {
        self.connection.call(self.request(command)).await
    }

    /// How many of its jobs are pending.
    pub async fn pending(&self) -> Result<u64, Error> {
        self.call("GetGroupJobsCount").await?.data("count")
    }

    /// How many of its jobs are active.
    pub async fn active(&self) -> Result<u64, Error> {
        self.call("GetGroupActiveCount").await?.data("count")
    }

    /// Stops handing out its jobs, and says whether that changed anything.
    pub async fn pause(&self) -> Result<bool, Error> {
        self.call("PauseGroup").await?.data("changed")
    }

    /// Hands out its jobs again, and says whether that changed anything.
    pub async fn resume(&self) -> Result<bool, Error> {
        self.call("ResumeGroup").await?.data("changed")
    }

    /// Whether it is paused.
    pub async fn is_paused(&self) -> Result<bool, Error> {
        self.call("IsGroupPaused").await?.data("paused")
    }

    /// Hands out none of its jobs for a while, as after a provider's "too many requests".
    pub async fn hold(&self, duration: Duration) -> Result<(), Error> {
        self.connection.run(self.request("RateLimitGroup").put("duration", millis(duration))).await
    }

    /// Ends the wait that its rate limit or a [`hold`](Self::hold) now imposes. Only semel has this command.
    pub async fn lift(&self) -> Result<(), Error> {
        self.connection.run(self.request("LiftGroupWait")).await
    }

    /// How long its rate limit or a [`hold`](Self::hold) still runs.
    pub async fn limited_for(&self) -> Result<Option<Duration>, Error> {
        let millis: f64 = self.call("GetGroupRateLimitTtl").await?.data("ttl")?;
        Ok((millis > 0.0).then(|| Duration::from_millis(millis as u64)))
    }

    /// Its own rate limit.
    pub async fn rate_limit(&self) -> Result<Option<RateLimit>, Error> {
        self.call("GetGroupRateLimit").await?.data("limit")
    }

    /// Gives it a rate limit of its own.
    pub async fn set_rate_limit(&self, limit: RateLimit) -> Result<(), Error> {
        let request = self.request("SetGroupRateLimit").put("max", limit.max).put("duration", millis(limit.per));
        self.connection.run(request).await
    }

    /// Removes its own rate limit, and says whether it had one.
    pub async fn clear_rate_limit(&self) -> Result<bool, Error> {
        Ok(self.call("RemoveGroupRateLimit").await?.data::<u64>("removed")? > 0)
    }

    /// Its own limit on active jobs.
    pub async fn concurrency(&self) -> Result<Option<u32>, Error> {
        Ok(self.call("GetGroupConcurrency").await?.data::<Option<u64>>("concurrency")?.map(crate::saturating::narrow))
    }

    /// Gives it a limit of its own on active jobs.
    pub async fn set_concurrency(&self, jobs: u32) -> Result<(), Error> {
        self.connection.run(self.request("SetGroupConcurrency").put("concurrency", jobs)).await
    }

    /// Removes its own limit on active jobs, and says whether it had one.
    pub async fn clear_concurrency(&self) -> Result<bool, Error> {
        Ok(self.call("RemoveGroupConcurrency").await?.data::<u64>("removed")? > 0)
    }
}
