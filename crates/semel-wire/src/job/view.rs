use serde::{Deserialize, Serialize};

use super::{Body, Settings, State};
use crate::msgpack::{Encode, MapWriter, array_header};

/// One entry of a job's timeline. A broker stores it field by field.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    /// The state that the job entered. [`State::Failed`] stands for any failed attempt.
    pub state: State,
    /// When, in Unix milliseconds.
    pub timestamp: i64,
    /// Which attempt this was, from 1.
    pub attempt: Option<u32>,
    /// Why the attempt failed, or why its worker handed the job back.
    pub error: Option<String>,
}

impl Encode for Step {
    fn encode(&self, out: &mut Vec<u8>) {
        MapWriter::new(out)
            .put("state", self.state)
            .put("timestamp", self.timestamp)
            .put_some("attempt", self.attempt)
            .put_some("error", self.error.as_ref());
    }
}

/// Everything that the protocol says about a job, borrowed from wherever it is kept. Times are Unix milliseconds.
#[derive(Debug, Clone, Copy)]
pub struct JobView<'a> {
    /// Its id.
    pub id: &'a str,
    /// Whether the producer chose that id.
    pub custom: bool,
    /// Its queue.
    pub queue: &'a str,
    /// Its name, data and links.
    pub body: Body<'a>,
    /// Its options.
    pub settings: &'a Settings,
    /// Its priority.
    pub priority: i32,
    /// Whether it goes ahead of older jobs.
    pub lifo: bool,
    /// When it was made.
    pub created_at: i64,
    /// When it is or was due.
    pub run_at: i64,
    /// When its current or final attempt began.
    pub started_at: Option<i64>,
    /// When it was acknowledged.
    pub completed_at: Option<i64>,
    /// When its worker was last heard from.
    pub last_heartbeat: i64,
    /// How many attempts failed.
    pub attempts: u32,
    /// How often it stalled.
    pub stall_count: u32,
    /// How many of its children completed.
    pub children_completed: u32,
    /// Its progress.
    pub progress: f64,
    /// The message that came with that.
    pub progress_message: Option<&'a str>,
    /// The stack of its last failure.
    pub stacktrace: Option<&'a [String]>,
    /// Its timeline, in two parts that follow one another.
    pub timeline: [&'a [Step]; 2],
}

impl JobView<'_> {
    /// Adds the protocol's 47 job fields to `job`.
    pub fn write(&self, job: &mut MapWriter<'_>) {
        job.put("id", self.id)
            .put("queue", self.queue)
            .put("name", self.body.name)
            .put("data", self.body.data)
            .put("customId", self.custom.then_some(self.id))
            .put("durable", self.body.durable)
            .put("tags", self.body.tags)
            .put("dependsOn", self.body.depends_on)
            .put("childrenIds", self.body.children_ids)
            .put("parentId", self.body.parent_id)
            .put("priority", self.priority)
            .put("lifo", self.lifo)
            .put("createdAt", self.created_at)
            .put("runAt", self.run_at)
            .put("startedAt", self.started_at)
            .put("completedAt", self.completed_at)
            .put("lastHeartbeat", self.last_heartbeat)
            .put("attempts", self.attempts)
            .put("stallCount", self.stall_count)
            .put("childrenCompleted", self.children_completed)
            .put("progress", self.progress)
            .put("progressMessage", self.progress_message)
            .put("stacktrace", self.stacktrace);
        self.settings.write(job);

        let [earlier, latest] = self.timeline;
        let out = job.entry("timeline");
        array_header(out, earlier.len() + latest.len());
        earlier.iter().chain(latest).for_each(|step| step.encode(out));
    }
}
