use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{JobState, Timestamp, saturating, time};

/// Why a job is not running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Why {
    /// The job's id.
    pub id: String,
    /// Its queue.
    pub queue: String,
    /// Its state.
    pub state: JobState,
    /// The one thing that holds it now. Another may hold it next.
    #[serde(flatten)]
    pub cause: Cause,
    /// There if it has failed for good or was cancelled, and ends once its steps are undone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undoing: Option<Undoing>,
}

/// Why a job's steps are being undone.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Undoing {
    /// The step whose turn it is.
    pub step: String,
    /// Whether the job will then be removed, and not be a dead letter.
    pub cancelled: bool,
    /// What it failed of.
    pub error: Option<String>,
}

/// What holds a job, or that nothing does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "cause", rename_all = "kebab-case", rename_all_fields = "camelCase")]
#[non_exhaustive]
pub enum Cause {
    /// It was added or handed back with a delay.
    #[non_exhaustive]
    Delay {
        /// When that ends.
        until: Timestamp,
        /// What the worker that handed it back said.
        reason: Option<String>,
    },
    /// It failed, and waits to be tried again.
    #[non_exhaustive]
    Backoff {
        /// When it will be.
        until: Timestamp,
        /// Its failed runs.
        attempts: u32,
        /// Its last error.
        error: Option<String>,
    },
    /// It waits for other jobs.
    #[non_exhaustive]
    Children {
        /// How many.
        count: u64,
        /// The first few, those that will never complete by themselves first.
        children: Vec<Child>,
    },
    /// Its queue is paused.
    QueuePaused,
    /// Its queue has used up its rate.
    #[non_exhaustive]
    QueueRateLimit {
        /// The deliveries allowed.
        #[serde(deserialize_with = "saturating::count")]
        max: u32,
        /// In how long a window.
        #[serde(with = "time::millis")]
        duration: Duration,
        /// When the next is allowed.
        until: Timestamp,
    },
    /// Its queue has as many active jobs as it may.
    #[non_exhaustive]
    QueueConcurrency {
        /// How many it may have.
        #[serde(deserialize_with = "saturating::count")]
        limit: u32,
        /// How many it has.
        active: u64,
    },
    /// Its group is paused.
    #[non_exhaustive]
    GroupPaused {
        /// The group.
        group_id: String,
    },
    /// Its group has used up its rate, or is held.
    #[non_exhaustive]
    GroupRateLimit {
        /// The group.
        group_id: String,
        /// When that ends.
        until: Timestamp,
    },
    /// Its group has as many active jobs as it may.
    #[non_exhaustive]
    GroupConcurrency {
        /// The group.
        group_id: String,
        /// How many it may have.
        #[serde(deserialize_with = "saturating::count")]
        limit: u32,
        /// How many it has.
        active: u64,
    },
    /// No worker serves its queue.
    #[non_exhaustive]
    NoWorker {
        /// The jobs that would run before it.
        ahead: u64,
        /// When a worker last asked for a job.
        last_pull_at: Option<Timestamp>,
    },
    /// Other jobs are ahead of it.
    #[non_exhaustive]
    JobsAhead {
        /// How many, counted up to a million.
        ahead: u64,
    },
    /// It goes to the first worker that has room.
    Next,
    /// It is running.
    #[non_exhaustive]
    Running {
        /// The worker that holds it.
        owner: Option<String>,
        /// When it started.
        since: Timestamp,
        /// When its lease ends unless it is renewed.
        until: Option<Timestamp>,
    },
    /// It has completed.
    #[non_exhaustive]
    Completed {
        /// When.
        at: Timestamp,
    },
    /// It is a dead letter.
    #[non_exhaustive]
    Failed {
        /// Since when.
        at: Timestamp,
        /// As [`DeadLetter::reason`](crate::DeadLetter::reason).
        reason: String,
        /// As [`DeadLetter::unrecoverable`](crate::DeadLetter::unrecoverable).
        #[serde(default)]
        unrecoverable: bool,
        /// Its last error.
        error: Option<String>,
        /// When it will be retried automatically.
        retry_at: Option<Timestamp>,
    },
    /// It sleeps in a step.
    #[non_exhaustive]
    Sleep {
        /// The step.
        step: String,
        /// When it wakes.
        until: Timestamp,
    },
    /// It waits for a signal.
    #[non_exhaustive]
    Signal {
        /// The step.
        step: String,
        /// The signal's name.
        signal: String,
        /// When it stops waiting.
        until: Option<Timestamp>,
    },
    /// The outcome of a step is unknown, and must be settled.
    #[non_exhaustive]
    Unknown {
        /// The step.
        step: String,
        /// Whether it is that of the step's undo.
        undo: bool,
        /// The number of the attempt.
        attempt: u32,
        /// When that began.
        since: Timestamp,
        /// Its error, unless it was interrupted.
        error: Option<String>,
        /// Its provider key, by which to look for it.
        key: String,
    },
    /// The undo of a step has had its last try, and must be settled.
    #[non_exhaustive]
    UndoFailed {
        /// The step.
        step: String,
        /// Why the last try failed.
        error: Option<String>,
    },
    /// A cause that this version does not know.
    #[serde(other)]
    Other,
}

/// A job that another waits for.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Child {
    /// Its id.
    pub id: String,
    /// Its queue, unless it was removed.
    pub queue: Option<String>,
    /// The protocol's word for its state, or `removed`.
    pub state: String,
}
