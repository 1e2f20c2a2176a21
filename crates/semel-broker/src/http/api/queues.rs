//! Reading and steering queues and their groups.

use axum::http::Method;
use semel_wire::msgpack::{MapWriter, Value};

use super::engine::field;
use super::view::{NOTHING, copy, items, json, object};
use super::{Answer, Call, Operation};
use crate::http::problem::Problem;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/queues", "listQueues", list)
            .summary("Every queue, with its counts and limits")
            .gives("Queues"),
        Operation::new(Method::GET, "/queues/{queue}", "getQueue", show).summary("One queue").gives("Queue"),
        Operation::new(Method::DELETE, "/queues/{queue}", "deleteQueue", delete)
            .summary("Delete a queue with all its jobs"),
        Operation::new(Method::GET, "/throughput", "getThroughput", throughput)
            .summary("How many jobs completed, and failed for good, in each of the last minutes")
            .parameters(&["onlyQueue", "minutes"])
            .gives("Throughput"),
        Operation::new(Method::POST, "/queues/{queue}/pause", "pause", |call| steer(call, "Pause", "PauseGroup"))
            .summary("Stop handing out the jobs of a queue or group")
            .parameters(&["group"]),
        Operation::new(Method::POST, "/queues/{queue}/resume", "resume", |call| steer(call, "Resume", "ResumeGroup"))
            .summary("Hand them out again")
            .parameters(&["group"]),
        Operation::new(Method::PUT, "/queues/{queue}/rate-limit", "setRateLimit", set_rate)
            .summary("Limit how fast the jobs of a queue or group are handed out")
            .parameters(&["group"])
            .takes("Rate"),
        Operation::new(Method::DELETE, "/queues/{queue}/rate-limit", "clearRateLimit", |call| {
            steer(call, "RateLimitClear", "RemoveGroupRateLimit")
        })
        .summary("Remove that limit")
        .parameters(&["group"]),
        Operation::new(Method::PUT, "/queues/{queue}/concurrency", "setConcurrency", set_concurrency)
            .summary("Limit how many jobs of a queue or group run at once")
            .parameters(&["group"])
            .takes("Concurrency"),
        Operation::new(Method::DELETE, "/queues/{queue}/concurrency", "clearConcurrency", |call| {
            steer(call, "ClearConcurrency", "RemoveGroupConcurrency")
        })
        .summary("Remove that limit")
        .parameters(&["group"]),
        Operation::new(Method::POST, "/queues/{queue}/lift", "liftGroupWait", lift)
            .summary("End the wait that a group's rate limit, or a hold, now imposes")
            .parameters(&["requiredGroup"]),
        Operation::new(Method::POST, "/queues/{queue}/drain", "drain", |call| sweep(call, "Drain"))
            .summary("Delete a queue's ready and delayed jobs")
            .gives("Count"),
        Operation::new(Method::POST, "/queues/{queue}/clean", "clean", clean)
            .summary("Delete a queue's old completed or failed jobs")
            .takes("Clean")
            .gives("Count"),
    ]
}

async fn list(call: Call) -> Answer {
    json(call.ask("QueueOverview", |_| {}).await?.field("data"))
}

async fn show(call: Call) -> Answer {
    let reply = call.existing_queue().await?;
    json(items(field(reply.field("data"), "queues")).next().unwrap_or(Value::NIL))
}

async fn delete(call: Call) -> Answer {
    call.existing_queue().await?;
    call.ask("Obliterate", |_| {}).await.and(NOTHING)
}

async fn throughput(call: Call) -> Answer {
    json(call.ask("Throughput", |map| _ = map.put("minutes", call.number("minutes"))).await?.field("data"))
}

async fn steer(call: Call, for_queue: &str, for_group: &str) -> Answer {
    call.ask(if call.text("group").is_some() { for_group } else { for_queue }, |_| {}).await.and(NOTHING)
}

async fn set_rate(call: Call) -> Answer {
    let (command, max) =
        if call.text("group").is_some() { ("SetGroupRateLimit", "max") } else { ("RateLimit", "limit") };
    let (jobs, duration) = (positive(&call, "max")?, positive(&call, "duration")?);
    call.ask(command, |map| _ = map.put(max, jobs).put("duration", duration)).await.and(NOTHING)
}

async fn set_concurrency(call: Call) -> Answer {
    let in_group = call.text("group").is_some();
    let (command, limit) = if in_group { ("SetGroupConcurrency", "concurrency") } else { ("SetConcurrency", "limit") };
    let jobs = positive(&call, "limit")?;
    call.ask(command, |map| _ = map.put(limit, jobs)).await.and(NOTHING)
}

/// The commands for a queue and for a group differ in what they accept, and in the names that their refusals use.
fn positive(call: &Call, key: &str) -> Result<i64, Problem> {
    let number = field(call.body(), key).as_i64().filter(|&number| number > 0);
    number.ok_or_else(|| Problem::Invalid(format!("body.{key} must be a whole number above zero.")))
}

async fn lift(call: Call) -> Answer {
    call.ask("LiftGroupWait", |_| {}).await.and(NOTHING)
}

async fn clean(call: Call) -> Answer {
    let body = call.body();
    if !matches!(field(body, "state").as_str(), Some("completed" | "failed")) {
        return Err(Problem::Invalid("body.state must be \"completed\" or \"failed\".".into()));
    }
    sweep_with(&call, "Clean", |map| copy(map, body, &["state", "grace", "limit"])).await
}

pub(super) async fn sweep(call: Call, command: &str) -> Answer {
    sweep_with(&call, command, |_| {}).await
}

/// Runs a command on many of a queue's jobs, and answers with how many.
pub(super) async fn sweep_with(call: &Call, command: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> Answer {
    call.existing_queue().await?;
    let reply = call.ask(command, fields).await?;
    object(|map| copy(map, reply.all(), &["count"]))
}
