//! Adding jobs.

use axum::http::{HeaderMap, Method};
use semel_wire::limits::NAME_CHARS;
use semel_wire::msgpack::{MapWriter, Value};

use super::engine::{Reply, field};
use super::view::{items, object};
use super::{Answer, Call, Operation};
use crate::Role;
use crate::http::problem::Problem;

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::POST, "/queues/{queue}/jobs", "pushJob", push_one)
            .summary("Add a job. It is on disk before the response")
            .parameters(&["idempotencyKey"])
            .needs(Role::Produce)
            .takes("NewJob")
            .creates("Pushed"),
        Operation::new(Method::POST, "/queues/{queue}/jobs/batch", "pushJobs", push_batch)
            .summary("Add several jobs, all or none")
            .parameters(&["idempotencyKey"])
            .needs(Role::Produce)
            .takes("NewJobs")
            .creates("PushedBatch"),
    ]
}

async fn push_one(call: Call) -> Answer {
    let key = idempotency_key(&call.headers)?;
    let reply = call.ask("PUSH", |map| write_job(map.put_some("opKey", key), call.body(), "jobId")).await?;
    pushed(&reply, "id", "duplicate")
}

async fn push_batch(call: Call) -> Answer {
    let key = idempotency_key(&call.headers)?;
    let batch = field(call.body(), "jobs");
    if batch.as_array().is_none() {
        return Err(Problem::Invalid("body.jobs must be an array.".into()));
    }
    let fields = |map: &mut MapWriter<'_>| {
        let mut jobs = map.put_some("opKey", key).array("jobs");
        items(batch).for_each(|job| write_job(&mut jobs.map(), job, "customId"));
    };
    let reply = call.ask("PUSHB", fields).await?;
    pushed(&reply, "ids", "duplicates")
}

fn pushed(reply: &Reply, ids: &str, duplicates: &str) -> Answer {
    object(|map| {
        map.put(ids, reply.field(ids)).put("replayed", !reply.field("replayed").is_nil());
        map.put_some(duplicates, Some(reply.field(duplicates)).filter(|found| !found.is_nil()));
    })
}

/// The two commands have different names for a job's own id.
fn write_job(to: &mut MapWriter<'_>, job: Value<'_>, id_key: &str) {
    for (key, value) in job.as_map().unwrap_or_default().named() {
        to.put(if key == "id" { id_key } else { key }, value);
    }
}

pub(in crate::http) fn idempotency_key(headers: &HeaderMap) -> Result<Option<&str>, Problem> {
    let mut values = headers.get_all("idempotency-key").iter();
    let Some(value) = values.next() else { return Ok(None) };
    let key = value.to_str().unwrap_or_default();
    // The header's specification quotes the key, and most clients do not.
    let key = key.strip_prefix('"').and_then(|key| key.strip_suffix('"')).unwrap_or(key);
    if values.next().is_some() || !(1..=NAME_CHARS).contains(&key.len()) {
        return Err(Problem::Invalid(format!(
            "Send one Idempotency-Key of 1 to {NAME_CHARS} visible ASCII characters."
        )));
    }
    Ok(Some(key))
}
