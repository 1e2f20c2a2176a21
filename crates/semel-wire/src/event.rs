//! What a broker tells subscribers and webhooks.

use std::sync::Arc;

use bytes::Bytes;

use crate::frame;
use crate::job::State;
use crate::msgpack::{Encode, MapWriter, Raw};

named_enum! {
    /// What happened.
    #[non_exhaustive]
    pub enum EventKind {
        /// A job was added.
        Pushed = "pushed",
        /// A job was handed to a worker.
        Pulled = "pulled",
        /// A job reported progress.
        Progress = "progress",
        /// A job was acknowledged.
        Completed = "completed",
        /// An attempt failed, or the job became a dead letter.
        Failed = "failed",
        /// A job will run again.
        Retried = "retried",
        /// A job's lease ran out, or its worker was lost.
        Stalled = "stalled",
        /// A job was removed before it ended.
        Removed = "removed",
        /// A job was put off.
        Delayed = "delayed",
        /// A push found its job there already.
        Duplicated = "duplicated",
        /// A running job went back to wait for its children.
        WaitingChildren = "waiting-children",
        /// The queue was drained.
        Drained = "drained",
        /// The queue was paused.
        Paused = "paused",
        /// The queue was resumed.
        Resumed = "resumed",
    }
}

impl EventKind {
    /// The name under which a webhook asks for this kind, if it can.
    pub fn webhook_name(self) -> Option<&'static str> {
        Some(match self {
            Self::Pushed => "job.pushed",
            Self::Pulled => "job.started",
            Self::Progress => "job.progress",
            Self::Completed => "job.completed",
            Self::Failed => "job.failed",
            _ => return None,
        })
    }
}

/// One thing that happened in a queue.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// Where.
    pub queue: Arc<str>,
    /// To which job. Empty when it happened to the whole queue.
    pub job_id: String,
    /// When, in Unix milliseconds.
    pub timestamp: i64,
    /// A completed job's result or a failed job's data, as MessagePack.
    pub data: Option<Bytes>,
    /// Why an attempt failed.
    pub error: Option<String>,
    /// The progress that was reported.
    pub progress: Option<f64>,
    /// The state that the job left.
    pub prev: Option<State>,
    /// How long the job was put off, in milliseconds.
    pub delay: Option<i64>,
    /// For a failure: whether no retry follows.
    pub terminal: Option<bool>,
}

impl Event {
    /// An event with none of the optional fields.
    pub fn new(kind: EventKind, queue: Arc<str>, job_id: String, timestamp: i64) -> Self {
        let (data, error, progress, prev, delay, terminal) = Default::default();
        Self { kind, queue, job_id, timestamp, data, error, progress, prev, delay, terminal }
    }

    /// The frame that a subscriber is sent. Empty if it would pass the frame limit, as none from the engine does.
    pub fn frame(&self) -> Vec<u8> {
        let mut out = Vec::with_capacity(160);
        let _ = frame::write(&mut out, |body| {
            MapWriter::new(body).put("type", "event").put("event", self);
        });
        out
    }
}

impl Encode for Event {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out)
            .put("eventType", self.kind)
            .put("queue", &*self.queue)
            .put("jobId", &self.job_id)
            .put("timestamp", self.timestamp)
            .put_some("data", self.data.as_deref().map(Raw))
            .put_some("error", self.error.as_ref())
            .put_some("progress", self.progress)
            .put_some("prev", self.prev)
            .put_some("delay", self.delay)
            .put_some("terminal", self.terminal);
    }
}
