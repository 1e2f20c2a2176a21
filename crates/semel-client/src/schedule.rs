use std::time::Duration;

use semel_wire::options::{Target, check_name, millis};
use serde::{Deserialize, Serialize};

use crate::connection::{self, Request};
use crate::error::found;
use crate::{Connection, Error, JobOptions, Payload, Queue, Timestamp, time};

/// When a broker adds jobs by itself, and with which name and options.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Schedule {
    pattern: Option<String>,
    interval: Option<Duration>,
    time_zone: Option<String>,
    job_name: Option<String>,
    options: JobOptions,
    limit: Option<u32>,
    immediately: Option<bool>,
    skip_missed: Option<bool>,
    skip_without_worker: Option<bool>,
    prevent_overlap: Option<bool>,
}

impl Schedule {
    /// At the times of a cron pattern: five fields, six with seconds in front, or a shortcut such as `@daily`.
    pub fn cron(pattern: impl Into<String>) -> Self {
        Self { pattern: Some(pattern.into()), ..Self::default() }
    }

    /// At a fixed interval.
    pub fn every(interval: Duration) -> Self {
        Self { interval: Some(interval), ..Self::default() }
    }

    /// The IANA time zone in which the pattern is read. The default is the broker's.
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: Some(name.into()), ..self }
    }

    /// The name of the jobs. The default is the schedule's name.
    pub fn job_name(self, name: impl Into<String>) -> Self {
        Self { job_name: Some(name.into()), ..self }
    }

    /// The options of the jobs: priority, delay, attempts, backoff, the timeouts, deduplication and removal. Any other
    /// is an error, because brokers would drop it.
    pub fn options(self, options: JobOptions) -> Self {
        Self { options, ..self }
    }

    /// Deletes the schedule after this many jobs. With 0, as by default, it runs for good.
    pub fn limit(self, jobs: u32) -> Self {
        Self { limit: Some(jobs), ..self }
    }

    /// Whether the first job is added now. The default is no.
    pub fn immediately(self, immediately: bool) -> Self {
        Self { immediately: Some(immediately), ..self }
    }

    /// Whether a time that passed while the broker was stopped is skipped, and counted as missed. The default is yes.
    ///
    /// Otherwise one job makes up for all such times.
    pub fn skip_missed(self, skip: bool) -> Self {
        Self { skip_missed: Some(skip), ..self }
    }

    /// Whether a time is skipped if no worker is registered for the queue. The default is no.
    pub fn skip_without_worker(self, skip: bool) -> Self {
        Self { skip_without_worker: Some(skip), ..self }
    }

    /// Whether a time is skipped while the previous job is unfinished. The default is yes.
    pub fn prevent_overlap(self, prevent: bool) -> Self {
        Self { prevent_overlap: Some(prevent), ..self }
    }
}

/// A schedule as the broker has it. As JSON it has the protocol's keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ScheduleInfo {
    /// Its name.
    pub name: String,
    /// The queue that gets its jobs.
    pub queue: String,
    /// The name of its jobs.
    pub job_name: Option<String>,
    /// Its cron pattern.
    #[serde(rename = "schedule")]
    pub pattern: Option<String>,
    /// Its interval.
    #[serde(default, rename = "repeatEvery", with = "time::optional_millis")]
    pub interval: Option<Duration>,
    /// The time zone of its pattern.
    #[serde(rename = "timezone")]
    pub time_zone: Option<String>,
    /// When it adds its next job.
    pub next_run: Timestamp,
    /// How many jobs it has added.
    pub executions: u64,
    /// How many of its times passed while no broker was at work. bunqueue counts neither these nor the skipped.
    #[serde(default)]
    pub missed: u64,
    /// The first time that was missed in the latest outage.
    pub last_missed_at: Option<Timestamp>,
    /// How many of its times added no job because the last was unfinished, or because there was no worker.
    #[serde(default)]
    pub skipped: u64,
    /// The latest of those.
    pub last_skipped_at: Option<Timestamp>,
    /// After how many jobs it is deleted.
    #[serde(rename = "maxLimit")]
    pub limit: Option<u64>,
}

impl<T: Serialize> Queue<T> {
    /// Creates or replaces the schedule called `name`, whose jobs go to this queue with `data`.
    ///
    /// Names are shared by all queues of a broker. It is safe to call this at every start of an application.
    pub async fn schedule(&self, name: &str, schedule: Schedule, data: &T) -> Result<ScheduleInfo, Error> {
        let job_name = schedule.job_name.as_deref().unwrap_or(name);
        check_name("schedule name", name)?;
        check_name("job name", job_name)?;
        let options = connection::map(|fields| schedule.options.write(Target::Schedule, fields))?;
        let request = self
            .request("Cron")
            .put("name", name)
            .put("jobName", job_name)
            .put("data", Payload::new(data)?)
            .put_some("schedule", schedule.pattern)
            .put_some("repeatEvery", schedule.interval.map(millis))
            .put_some("timezone", schedule.time_zone)
            .put_some("maxLimit", schedule.limit)
            .put_some("immediately", schedule.immediately)
            .put_some("skipMissedOnRestart", schedule.skip_missed)
            .put_some("skipIfNoWorker", schedule.skip_without_worker)
            .put_some("preventOverlap", schedule.prevent_overlap)
            .put_all(options.value());
        self.connection().call(request).await?.field("cron")
    }
}

impl Connection {
    /// The schedules of all queues.
    pub async fn schedules(&self) -> Result<Vec<ScheduleInfo>, Error> {
        self.call(Request::new("CronList")).await?.field("crons")
    }

    /// The schedule called `name`, if there is one.
    pub async fn schedule(&self, name: &str) -> Result<Option<ScheduleInfo>, Error> {
        found(self.call(Request::new("CronGet").put("name", name)).await)?.map(|reply| reply.field("cron")).transpose()
    }

    /// Deletes a schedule, and says whether there was such a one. The jobs that it has added stay.
    pub async fn remove_schedule(&self, name: &str) -> Result<bool, Error> {
        Ok(found(self.run(Request::new("CronDelete").put("name", name)).await)?.is_some())
    }
}
