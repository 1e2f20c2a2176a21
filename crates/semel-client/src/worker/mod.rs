//! Running jobs.
//!
//! One task does it all: `run` pulls jobs and starts their handlers, `settle` reports how they ended, and `session`
//! keeps the registration and the leases alive.

mod error;
mod job;
mod lease;
mod run;
mod session;
mod settle;
mod step;
mod step_call;

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::connection::lock;
use crate::{Connection, Error, Queue, RateLimit};
pub use error::JobError;
pub use job::Job;
pub use lease::Lease;
pub use step::{Step, StepRun};

/// What a worker tells [`Worker::on_event`]. An outcome is told only after the broker has applied it.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub enum WorkerEvent<'a> {
    /// A job completed.
    #[non_exhaustive]
    Completed {
        /// The job's id.
        id: &'a str,
    },
    /// A run failed. The broker retries the job or makes it a dead letter.
    #[non_exhaustive]
    Failed {
        /// The job's id.
        id: &'a str,
        /// Why.
        error: &'a JobError,
    },
    /// A job went back without spending an attempt.
    #[non_exhaustive]
    HandedBack {
        /// The job's id.
        id: &'a str,
        /// Why.
        reason: &'a JobError,
    },
    /// A handler ended after the broker had taken its job away, so its outcome was dropped.
    #[non_exhaustive]
    LeaseLost {
        /// The job's id.
        id: &'a str,
    },
    /// A command failed. The worker goes on.
    #[non_exhaustive]
    Error {
        /// The job whose outcome is now unknown or refused, if it was about one.
        id: Option<&'a str>,
        /// What went wrong.
        error: &'a Error,
    },
}

/// The outcomes that the broker has applied for a worker.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerStats {
    /// Jobs completed.
    pub completed: u64,
    /// Runs failed.
    pub failed: u64,
    /// Jobs handed back.
    pub handed_back: u64,
}

type Listener = Box<dyn Fn(WorkerEvent<'_>) + Send + Sync>;

/// Runs the jobs of one queue through a handler, on a socket of its own.
///
/// A handler is an async function from a [`Job`] to a result or a [`JobError`]; a panic fails the attempt. A job can be
/// delivered more than once, so its effects should be keyed by [`Job::id`]. A handler that computes for long should do
/// so in `spawn_blocking`, or it may hold up the heartbeats.
///
/// The first worker of a process wraps the panic hook, to learn where a handler panicked.
#[must_use = "a worker does nothing until it is run or spawned"]
pub struct Worker {
    connection: Connection,
    queue: String,
    handler: job::Handler,
    name: String,
    concurrency: usize,
    lease: Duration,
    heartbeat: Option<Duration>,
    poll: Duration,
    grace: Duration,
    until_empty: bool,
    waits_for_limits: bool,
    group_concurrency: Option<u32>,
    group_rate_limit: Option<RateLimit>,
    listener: Option<Listener>,
    stats: Arc<Mutex<WorkerStats>>,
}

impl fmt::Debug for Worker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Worker").field("queue", &self.queue).field("name", &self.name).finish_non_exhaustive()
    }
}

impl Worker {
    /// The most handlers that one worker runs at once.
    pub const MAX_CONCURRENCY: usize = 100_000;

    /// A worker that runs one job at a time. A job whose data is not a `T` becomes a dead letter that says why.
    pub fn new<T, R, F>(queue: &Queue<T>, handler: impl Fn(Job<T>) -> F + Send + Sync + 'static) -> Self
    where
        T: DeserializeOwned + Send + 'static,
        R: Serialize + 'static,
        F: Future<Output = Result<R, JobError>> + Send + 'static,
    {
        Self {
            connection: queue.connection().sibling(None),
            queue: queue.name().to_owned(),
            handler: job::erase(handler),
            name: "worker".to_owned(),
            concurrency: 1,
            lease: Duration::from_secs(30),
            heartbeat: None,
            poll: Duration::from_secs(1),
            grace: Duration::MAX,
            until_empty: false,
            waits_for_limits: false,
            group_concurrency: None,
            group_rate_limit: None,
            listener: None,
            stats: Arc::default(),
        }
    }

    /// The name under which the broker lists the worker.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }

    /// How many handlers run at once, from 1 to [`MAX_CONCURRENCY`](Self::MAX_CONCURRENCY).
    pub fn concurrency(self, handlers: usize) -> Self {
        Self { concurrency: handlers, ..self }
    }

    /// How long a job stays ours without a heartbeat: from 100 ms to 24 hours. The default is 30 seconds.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease, ..self }
    }

    /// How often all held leases are renewed. The default is a third of the lease, and 10 seconds at most.
    ///
    /// Zero, or any interval that is not shorter than the lease, switches renewal off. A handler that may outlast its
    /// lease must then call [`Lease::extend`].
    pub fn heartbeat(self, interval: Duration) -> Self {
        Self { heartbeat: Some(interval), ..self }
    }

    /// How long a request for jobs is parked on the broker, up to 60 seconds. The default is one second.
    ///
    /// New jobs arrive at once whatever this is. A shutdown waits for the request, so that no job is lost in transit.
    pub fn poll_timeout(self, timeout: Duration) -> Self {
        Self { poll: timeout, ..self }
    }

    /// How long a shutdown waits for handlers before it cancels them and hands their jobs back. The default is for good.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Stops as soon as no job is running and the broker hands out none, even if only a limit holds some back.
    /// Delayed jobs, retries among them, are not waited for.
    pub fn until_empty(self) -> Self {
        Self { until_empty: true, ..self }
    }

    /// Like [`until_empty`](Self::until_empty), but waits for the ready jobs that a rate or concurrency limit holds
    /// back. Those of a paused queue or group are not waited for.
    pub fn until_drained(self) -> Self {
        Self { waits_for_limits: true, ..self.until_empty() }
    }

    /// Takes no job of a group that has this many active, on any worker.
    pub fn group_concurrency(self, jobs: u32) -> Self {
        Self { group_concurrency: Some(jobs), ..self }
    }

    /// Takes no job of a group that has used up this rate.
    pub fn group_rate_limit(self, limit: RateLimit) -> Self {
        Self { group_rate_limit: Some(limit), ..self }
    }

    /// Calls `listener` for every event. It should return quickly; a panic in it affects nothing.
    pub fn on_event(self, listener: impl Fn(WorkerEvent<'_>) + Send + Sync + 'static) -> Self {
        Self { listener: Some(Box::new(listener)), ..self }
    }

    /// Runs for good, or with [`until_empty`](Self::until_empty) until there is nothing to do.
    ///
    /// It rides out a broker that is away, and fails only for what waiting cannot mend: a bad setting, token or
    /// certificate. Dropping the future cancels the handlers, and their jobs count as stalled.
    pub async fn run(self) -> Result<WorkerStats, Error> {
        self.run_until(std::future::pending::<()>()).await
    }

    /// Runs until `shutdown` completes. Then it takes no more jobs, lets the handlers finish and reports their outcomes.
    pub async fn run_until(self, shutdown: impl Future) -> Result<WorkerStats, Error> {
        error::note_panic_places();
        run::run(&session::Session::new(self)?, shutdown).await
    }

    /// Runs in a task of its own.
    pub fn spawn(self) -> RunningWorker {
        let (stop, stopped) = oneshot::channel();
        RunningWorker { stats: Arc::clone(&self.stats), task: tokio::spawn(self.run_until(stopped)), stop }
    }
}

/// A worker in its own task. Dropping this starts a shutdown and does not wait for it.
#[derive(Debug)]
#[must_use = "the worker shuts down when this is dropped"]
pub struct RunningWorker {
    stats: Arc<Mutex<WorkerStats>>,
    task: JoinHandle<Result<WorkerStats, Error>>,
    stop: oneshot::Sender<()>,
}

impl RunningWorker {
    /// Its outcomes so far.
    pub fn stats(&self) -> WorkerStats {
        *lock(&self.stats)
    }

    /// Whether it has ended by itself. [`shutdown`](Self::shutdown) then says why.
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// Takes no more jobs, lets the handlers finish and reports their outcomes.
    pub async fn shutdown(self) -> Result<WorkerStats, Error> {
        drop(self.stop);
        match self.task.await {
            Ok(ended) => ended,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            Err(_runtime_stopped) => Ok(*lock(&self.stats)),
        }
    }
}
