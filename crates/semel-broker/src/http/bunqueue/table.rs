//! Each route with its command, the status of a refusal, and the fields that it reads from the body.

use axum::http::StatusCode;
use semel_wire::msgpack::{MapWriter, Value};

use super::route::{Input, Route};
use super::views;

const OK: StatusCode = StatusCode::OK;
const BAD: StatusCode = StatusCode::BAD_REQUEST;
const MISSING: StatusCode = StatusCode::NOT_FOUND;

const JOB: &str = "data priority delay backoff timeout jobId removeOnComplete removeOnFail durable ttl uniqueKey \
    groupId dependsOn tags lifo repeat";
const SCHEDULE: &str = "name queue data schedule repeatEvery priority maxLimit timezone uniqueKey dedup \
    skipMissedOnRestart immediately skipIfNoWorker preventOverlap jobOptions";

pub(super) static ROUTES: &[Route] = &[
    // Adding and taking
    Route::new("POST /queues/{queue}/jobs", "PUSH", BAD).needs(JOB).derives(job),
    Route::new("POST /queues/{queue}/jobs/bulk", "PUSHB", BAD).needs("").derives(jobs),
    Route::new("GET /queues/{queue}/jobs", "PULL", OK).derives(poll),
    Route::new("POST /queues/{queue}/jobs/pull-batch", "PULLB", OK).takes("count timeout owner lockTtl"),
    // Working
    Route::new("POST /jobs/{id}/ack", "ACK", BAD).takes("result token"),
    Route::new("POST /jobs/ack-batch", "ACKB", BAD).takes("ids results tokens"),
    Route::new("POST /jobs/{id}/fail", "FAIL", BAD).takes("error token unrecoverable stack"),
    Route::new("POST /jobs/{id}/heartbeat", "JobHeartbeat", BAD).takes("token duration"),
    Route::new("POST /jobs/heartbeat-batch", "JobHeartbeatB", BAD).takes("ids tokens"),
    Route::new("POST /jobs/{id}/extend-lock", "ExtendLock", BAD).takes("token duration"),
    Route::new("POST /jobs/extend-locks", "ExtendLocks", BAD).takes("ids tokens durations"),
    Route::new("POST /jobs/{id}/progress", "Progress", BAD).takes("progress message"),
    Route::new("POST /jobs/{id}/logs", "AddLog", BAD).takes("message level"),
    Route::new("POST /jobs/{id}/move-to-delayed", "MoveToDelayed", BAD).takes("delay token"),
    Route::new("POST /jobs/{id}/move-to-wait", "MoveToWait", BAD).takes("token"),
    // One job
    Route::new("GET /jobs/{id}", "GetJob", MISSING),
    Route::new("GET /jobs/custom/{customId}", "GetJobByCustomId", MISSING),
    Route::new("GET /jobs/{id}/state", "GetState", MISSING),
    Route::new("GET /jobs/{id}/result", "GetResult", MISSING),
    Route::new("GET /jobs/{id}/progress", "GetProgress", MISSING),
    Route::new("GET /jobs/{id}/children", "GetChildrenValues", MISSING),
    Route::new("GET /jobs/{id}/logs", "GetLogs", OK),
    Route::new("POST /jobs/{id}/wait", "WaitJob", OK).takes("timeout"),
    Route::new("DELETE /jobs/{id}", "Cancel", OK),
    Route::new("DELETE /jobs/{id}/logs", "ClearLogs", OK),
    Route::new("POST /jobs/{id}/promote", "Promote", BAD),
    Route::new("POST /jobs/{id}/discard", "Discard", BAD),
    Route::new("PUT /jobs/{id}/data", "Update", BAD).needs("data"),
    Route::new("PUT /jobs/{id}/priority", "ChangePriority", BAD).takes("priority lifo"),
    Route::new("PUT /jobs/{id}/delay", "ChangeDelay", BAD).takes("delay"),
    // Queues
    Route::new("GET /queues", "ListQueues", OK),
    Route::new("GET /queues/summary", "DashboardQueues", OK).shows(views::summary),
    Route::new("GET /queues/{queue}/jobs/list", "GetJobs", OK).derives(page_of_jobs),
    Route::new("GET /queues/{queue}/counts", "GetJobCounts", OK),
    Route::new("GET /queues/{queue}/count", "Count", OK),
    Route::new("GET /queues/{queue}/priority-counts", "GetCountsPerPriority", OK),
    Route::new("GET /queues/{queue}/paused", "IsPaused", OK),
    Route::new("GET /queues/{queue}/workers", "ListWorkers", OK).shows(views::workers_of_queue),
    Route::new("POST /queues/{queue}/pause", "Pause", OK),
    Route::new("POST /queues/{queue}/resume", "Resume", OK),
    Route::new("POST /queues/{queue}/drain", "Drain", OK),
    Route::new("POST /queues/{queue}/obliterate", "Obliterate", OK),
    Route::new("POST /queues/{queue}/clean", "Clean", OK).takes("state limit").derives(grace),
    Route::new("POST /queues/{queue}/promote-jobs", "PromoteJobs", OK).takes("count"),
    Route::new("POST /queues/{queue}/retry-completed", "RetryCompleted", OK).takes("id"),
    // Their limits
    Route::new("PUT /queues/{queue}/rate-limit", "RateLimit", OK).takes("limit duration ttl"),
    Route::new("DELETE /queues/{queue}/rate-limit", "RateLimitClear", OK),
    Route::new("PUT /queues/{queue}/concurrency", "SetConcurrency", OK).takes("").derives(concurrency),
    Route::new("DELETE /queues/{queue}/concurrency", "ClearConcurrency", OK),
    Route::new("GET /queues/{queue}/stall-config", "GetStallConfig", OK),
    Route::new("PUT /queues/{queue}/stall-config", "SetStallConfig", OK).takes("").derives(config),
    // Dead letters
    Route::new("GET /queues/{queue}/dlq", "Dlq GetDlqStats", OK).derives(page_of_dead).shows(views::dead_letters),
    Route::new("GET /queues/{queue}/dlq/stats", "GetDlqStats", OK).shows(views::data),
    Route::new("POST /queues/{queue}/dlq/retry", "RetryDlq", OK).takes("jobId"),
    Route::new("POST /queues/{queue}/dlq/purge", "PurgeDlq", OK),
    Route::new("GET /queues/{queue}/dlq-config", "GetDlqConfig", OK),
    Route::new("PUT /queues/{queue}/dlq-config", "SetDlqConfig", OK).takes("").derives(config),
    // Schedules, webhooks and workers
    Route::new("GET /crons", "CronList", OK),
    Route::new("POST /crons", "Cron", BAD).needs(SCHEDULE).derives(schedule),
    Route::new("GET /crons/{name}", "CronGet", MISSING),
    Route::new("DELETE /crons/{name}", "CronDelete", MISSING),
    Route::new("GET /webhooks", "ListWebhooks", OK),
    Route::new("POST /webhooks", "AddWebhook", BAD).needs("url events queue secret"),
    Route::new("DELETE /webhooks/{webhookId}", "RemoveWebhook", MISSING),
    Route::new("PUT /webhooks/{id}/enabled", "SetWebhookEnabled", BAD).takes("enabled"),
    Route::new("GET /workers", "ListWorkers", OK),
    Route::new("POST /workers", "RegisterWorker", BAD).needs("name queues concurrency workerId hostname pid startedAt"),
    Route::new("DELETE /workers/{workerId}", "UnregisterWorker", MISSING),
    Route::new("POST /workers/{id}/heartbeat", "Heartbeat", OK).takes("activeJobs processed failed"),
    // The broker
    Route::new("GET /ping", "Ping", OK),
    Route::new("GET /storage", "StorageStatus", OK),
    Route::new("GET /stats", "DashboardOverview DashboardQueues", OK).shows(views::stats),
    Route::new("GET /dashboard", "DashboardOverview DashboardQueues StorageStatus", OK).shows(views::overview),
    Route::new("GET /dashboard/queues", "DashboardQueues", OK).shows(views::page_of_queues),
    Route::new("GET /dashboard/queues/{queue}", "DashboardQueue", BAD).derives(previews).shows(views::data),
];

fn name<'a>(map: Value<'a>, key: &str) -> &'a str {
    map.get(key).and_then(Value::as_str).unwrap_or("default")
}

fn job(input: &Input, command: &mut MapWriter<'_>) {
    let body = input.body();
    command.put("name", name(body, "name")).put_some("maxAttempts", body.get("maxAttempts").or(body.get("attempts")));
}

/// What is no list, or no job, is passed on as it is, for the command to refuse.
fn jobs(input: &Input, command: &mut MapWriter<'_>) {
    let given = input.body().get("jobs");
    if given.is_some_and(|given| given.as_array().is_none()) {
        command.put("jobs", given);
        return;
    }
    let mut jobs = command.array("jobs");
    for job in given.and_then(Value::as_array).unwrap_or_default() {
        let Some(fields) = job.as_map() else {
            jobs.push(job);
            continue;
        };
        let mut entry = jobs.map();
        entry.put("name", name(job, "name"));
        fields.named().filter(|(key, _)| *key != "name").for_each(|(key, value)| _ = entry.put(key, value));
    }
}

fn poll(input: &Input, command: &mut MapWriter<'_>) {
    command.put_some("timeout", input.number("timeout"));
}

fn page_of_jobs(input: &Input, command: &mut MapWriter<'_>) {
    let lists = ["state", "status", "states"].into_iter().flat_map(|name| input.parameters(name));
    let states = lists.flat_map(|list| list.split(',')).map(str::trim).filter(|state| !state.is_empty());
    command.put("state", states.collect::<Vec<_>>());
    command.put_some("limit", input.number("limit")).put_some("offset", input.number("offset"));
}

fn page_of_dead(input: &Input, command: &mut MapWriter<'_>) {
    command.put_some("count", input.number("limit")).map("filter").put_some("offset", input.number("offset"));
}

fn grace(input: &Input, command: &mut MapWriter<'_>) {
    match input.body().get("grace") {
        Some(grace) => command.put("grace", grace),
        None => command.put("grace", 0),
    };
}

fn concurrency(input: &Input, command: &mut MapWriter<'_>) {
    command.put_some("limit", input.body().get("concurrency").or(input.body().get("limit")));
}

fn config(input: &Input, command: &mut MapWriter<'_>) {
    command.put("config", input.body().get("config").unwrap_or(input.body()));
}

fn schedule(input: &Input, command: &mut MapWriter<'_>) {
    command.put("jobName", name(input.body(), "jobName"));
}

fn previews(input: &Input, command: &mut MapWriter<'_>) {
    command.put("includeJobs", input.parameters("includeJobs").next() == Some("true"));
}
