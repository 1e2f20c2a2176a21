use std::any::TypeId;
use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use semel_wire::msgpack::Value;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::error::Fate;
use crate::{Error, JobError, JobHandle, JobInfo, Lease, LogLevel, Payload};

/// One run of a job, as its handler gets it.
#[derive(Debug)]
pub struct Job<T = serde_json::Value> {
    /// What the producer sent.
    pub data: T,
    info: Box<JobInfo>,
    lease: Lease,
}

impl<T> Job<T> {
    /// The job's id, which is the same in every run: the natural key for making its effects happen once.
    pub fn id(&self) -> &str {
        &self.info.id
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.info.name
    }

    /// The number of this run, from 1.
    pub fn attempt(&self) -> u32 {
        self.info.attempts.saturating_add(1)
    }

    /// The job as the broker handed it out.
    pub fn info(&self) -> &JobInfo {
        &self.info
    }

    /// The lease on this run, which says when the job is no longer ours.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// The job on the broker.
    pub fn handle(&self) -> JobHandle {
        self.lease.connection().job(self.id())
    }

    /// Reports how far the job has come, from 0 to 100.
    pub async fn progress(&self, percent: f64, message: Option<&str>) -> Result<(), Error> {
        let request = self.lease.request("Progress").put("progress", Payload::new(&percent)?);
        self.lease.connection().run(request.put_some("message", message)).await
    }

    /// Adds a line to the job's log.
    pub async fn log(&self, message: &str) -> Result<(), Error> {
        self.handle().log(LogLevel::Info, message).await
    }

    /// The results of the job's children, by `QUEUE:ID`.
    pub async fn children_results<R: DeserializeOwned>(&self) -> Result<BTreeMap<String, R>, Error> {
        self.handle().children_results().await
    }
}

/// What a run came to: its result, if the handler has one, or its error.
pub(super) type Verdict = Result<Option<Payload>, JobError>;

/// A handler with its types erased. It takes the job still encoded, so that decoding runs in the job's own task.
pub(super) type Handler = Box<dyn Fn(Bytes, Lease) -> BoxFuture<'static, Verdict> + Send + Sync>;

pub(super) fn erase<T, R, F>(handler: impl Fn(Job<T>) -> F + Send + Sync + 'static) -> Handler
where
    T: DeserializeOwned + Send + 'static,
    R: Serialize + 'static,
    F: Future<Output = Result<R, JobError>> + Send + 'static,
{
    let handler = Arc::new(handler);
    Box::new(move |encoded, lease| {
        let handler = Arc::clone(&handler);
        let run = async move {
            let job = decode(encoded, lease.clone())?;
            encode(handler(job).await.map_err(|error| excuse(error, &lease))?)
        };
        AssertUnwindSafe(run)
            .catch_unwind()
            .map(|run| run.unwrap_or_else(|panic| Err(JobError::from_panic(&*panic))))
            .boxed()
    })
}

/// A handler that stopped because it was told that its lease was lost has not failed.
fn excuse(error: JobError, lease: &Lease) -> JobError {
    if error.fate() != Fate::Retry || !lease.was_told_lost() {
        return error;
    }
    if lease.is_lost() {
        // Only the broker knows whether it was away, or the run too slow. Told nothing, it charges just the second.
        lease.revoke();
    }
    JobError::hand_back(Duration::ZERO, error)
}

fn hopeless(what: &str, error: crate::PayloadError) -> JobError {
    JobError::new(format!("{what}: {error}"), [], Fate::GiveUp)
}

fn decode<T: DeserializeOwned>(encoded: Bytes, lease: Lease) -> Result<Job<T>, JobError> {
    let info =
        JobInfo::read(Value::trusted(&encoded)).map_err(|error| hopeless("the worker cannot read this job", error))?;
    let data = info.data.decode().map_err(|error| hopeless("the job's data does not fit its handler", error))?;
    Ok(Job { data, info: Box::new(info), lease })
}

fn encode<R: Serialize + 'static>(result: R) -> Verdict {
    // `()` is no result at all, where `None` is the result null.
    if TypeId::of::<R>() == TypeId::of::<()>() {
        return Ok(None);
    }
    Payload::new(&result)
        .map(Some)
        .map_err(|error| hopeless("the handler finished, but its result cannot be sent", error))
}
