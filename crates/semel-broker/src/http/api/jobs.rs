//! Reading and steering jobs.

use axum::http::Method;
use semel_wire::limits::PRIORITY;
use semel_wire::msgpack::MapWriter;

use super::engine::{Reply, field};
use super::view::{NOTHING, copy, ended_at, items, json, object, summary};
use super::{Answer, Call, Operation, flow};
use crate::http::problem::Problem;

const JOB_FIELDS: &[&str] = &[
    "id",
    "queue",
    "name",
    "state",
    "data",
    "priority",
    "lifo",
    "groupId",
    "uniqueKey",
    "tags",
    "attempts",
    "maxAttempts",
    "stallCount",
    "backoff",
    "timeout",
    "ttl",
    "progress",
    "progressMessage",
    "createdAt",
    "runAt",
    "startedAt",
    "parentId",
    "dependsOn",
    "stacktrace",
    "timeline",
];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/queues/{queue}/jobs", "listJobs", list)
            .summary("A page of a queue's jobs")
            .parameters(&["state", "by", "order", "offset", "limit"])
            .gives("Jobs"),
        Operation::new(Method::GET, "/jobs/{id}", "getJob", show)
            .summary("A job with its data, result and attempts")
            .gives("Job"),
        Operation::new(Method::GET, "/jobs/{id}/why", "getWhy", why)
            .summary("The one thing that keeps a job from running now")
            .gives("Why"),
        Operation::new(Method::GET, "/jobs/{id}/logs", "getLogs", logs).summary("A job's log").gives("Logs"),
        Operation::new(Method::GET, "/jobs/{id}/flow", "getFlow", flow::tree)
            .summary("The tree of jobs that a job belongs to")
            .gives("Flow"),
        Operation::new(Method::POST, "/jobs/{id}/retry", "retryJob", retry).summary("Run a failed job again"),
        Operation::new(Method::POST, "/jobs/{id}/promote", "promoteJob", promote)
            .summary("Make a delayed job ready now"),
        Operation::new(Method::POST, "/jobs/{id}/expedite", "expediteJob", expedite)
            .summary("Put a ready job first in its queue or group"),
        Operation::new(Method::POST, "/jobs/{id}/unblock", "unblockJob", unblock)
            .summary("Let a blocked job go on, and delete those of its children that have not started"),
        Operation::new(Method::DELETE, "/jobs/{id}", "deleteJob", delete)
            .summary("Delete a job that is not running, once its steps are undone"),
    ]
}

async fn list(call: Call) -> Answer {
    call.existing_queue().await?;
    let page = |map: &mut MapWriter<'_>| {
        map.put("state", call.list("state")).put("asc", call.text("order") == Some("asc"));
        map.put("offset", call.number("offset")).put("limit", call.number("limit"));
    };
    let reply = call.ask(if call.text("by") == Some("turn") { "ListJobs" } else { "GetJobs" }, page).await?;
    object(|map| {
        let mut list = map.put("truncated", !reply.field("truncated").is_nil()).array("jobs");
        for job in items(reply.field("jobs")) {
            let state = field(job, "state").as_str().unwrap_or_default();
            summary(&mut list.map(), job, state, field(job, "failedReason"));
        }
    })
}

/// The job that the path names.
struct Subject {
    call: Call,
    found: Reply,
}

impl Subject {
    async fn find(call: Call) -> Result<Self, Problem> {
        Ok(Self { found: call.job(call.text("id").unwrap_or_default()).await?, call })
    }

    fn text(&self, key: &str) -> Option<&str> {
        self.found.field("job").get(key)?.as_str()
    }

    fn state(&self) -> &str {
        self.text("state").unwrap_or_default()
    }

    fn in_state(self, fitting: &[&str], rule: &str) -> Result<Self, Problem> {
        match self.state() {
            state if fitting.contains(&state) => Ok(self),
            state => Err(Problem::Conflict(format!("Only {rule}, and this one is {state}."))),
        }
    }

    async fn ask(&self, command: &str, more: impl FnOnce(&mut MapWriter<'_>)) -> Result<Reply, Problem> {
        self.call.ask(command, |map| more(map.put("id", self.text("id")))).await
    }

    /// The commands for a dead letter name it in their own way.
    async fn ask_of_dead_letter(&self, command: &str) -> Result<Reply, Problem> {
        self.call.ask(command, |map| _ = map.put("queue", self.text("queue")).put("jobId", self.text("id"))).await
    }
}

/// Those commands report success when they find nothing to do.
fn unless_overtaken(done: bool) -> Answer {
    if done { NOTHING } else { Err(Problem::Conflict("The job has just been retried or deleted.".into())) }
}

async fn show(call: Call) -> Answer {
    let subject = Subject::find(call).await?;
    let job = subject.found.field("job");
    object(|map| {
        copy(map, job, JOB_FIELDS);
        map.put("endedAt", ended_at(job, subject.state()))
            .put("stepCount", field(job, "stepCount").as_i64().unwrap_or(0));
        map.put("result", field(job, "returnvalue")).put("error", field(job, "failedReason"));
    })
}

async fn why(call: Call) -> Answer {
    json(call.ask("Why", |map| _ = map.put("id", call.text("id"))).await?.field("data"))
}

async fn logs(call: Call) -> Answer {
    let reply = Subject::find(call).await?.ask("GetLogs", |_| {}).await?;
    object(|map| copy(map, reply.field("data"), &["logs"]))
}

async fn retry(call: Call) -> Answer {
    let job = Subject::find(call).await?.in_state(&["failed"], "a failed job can be retried")?;
    unless_overtaken(job.ask_of_dead_letter("RetryDlq").await?.field("count").as_i64() == Some(1))
}

async fn promote(call: Call) -> Answer {
    let job = Subject::find(call).await?.in_state(&["delayed"], "a delayed job can be promoted")?;
    job.ask("Promote", |_| {}).await.and(NOTHING)
}

async fn expedite(call: Call) -> Answer {
    let job = Subject::find(call).await?.in_state(&["waiting", "prioritized"], "a ready job can be expedited")?;
    // Within a group the lowest number goes first.
    let first = if job.text("groupId").is_some() { 0 } else { PRIORITY };
    job.ask("ChangePriority", |map| _ = map.put("priority", first).put("lifo", true)).await.and(NOTHING)
}

async fn unblock(call: Call) -> Answer {
    let job = Subject::find(call).await?.in_state(&["waiting-children"], "a blocked job can be unblocked")?;
    job.ask("RemoveUnprocessedChildren", |_| {}).await.and(NOTHING)
}

async fn delete(call: Call) -> Answer {
    let job = Subject::find(call).await?;
    if job.state() != "failed" {
        return job.ask("Cancel", |_| {}).await.and(NOTHING);
    }
    let reply = job.ask_of_dead_letter("RemoveDlqJob").await?;
    unless_overtaken(field(reply.field("data"), "removed").as_bool() == Some(true))
}
