//! Schedules and workers.

use axum::http::Method;
use semel_wire::msgpack::MapWriter;

use super::engine::field;
use super::view::{NOTHING, copy, items, json, object};
use super::{Answer, Call, Operation};
use crate::Role;

const SCHEDULE_FIELDS: &[&str] =
    &["queue", "schedule", "repeatEvery", "timezone", "jobName", "data", "priority", "maxLimit", "preventOverlap"];
const WORKER_FIELDS: &[&str] = &[
    "id",
    "name",
    "queues",
    "concurrency",
    "hostname",
    "pid",
    "status",
    "registeredAt",
    "lastSeen",
    "activeJobs",
    "processedJobs",
    "failedJobs",
];

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(Method::GET, "/schedules", "listSchedules", schedules)
            .summary("Every schedule")
            .gives("Schedules"),
        Operation::new(Method::PUT, "/schedules/{name}", "putSchedule", put_schedule)
            .summary("Create or replace a schedule")
            .needs(Role::Produce)
            .takes("NewSchedule")
            .gives("Schedule"),
        Operation::new(Method::DELETE, "/schedules/{name}", "deleteSchedule", delete_schedule)
            .summary("Delete a schedule. The jobs that it has added stay"),
        Operation::new(Method::GET, "/workers", "listWorkers", workers)
            .summary("The workers that have registered")
            .gives("Workers"),
    ]
}

async fn schedules(call: Call) -> Answer {
    let reply = call.ask("CronList", |_| {}).await?;
    object(|map| _ = map.put("schedules", reply.field("crons")))
}

async fn put_schedule(call: Call) -> Answer {
    let fields = |map: &mut MapWriter<'_>| copy(map.put("name", call.text("name")), call.body(), SCHEDULE_FIELDS);
    json(call.ask("Cron", fields).await?.field("cron"))
}

async fn delete_schedule(call: Call) -> Answer {
    call.ask("CronDelete", |map| _ = map.put("name", call.text("name"))).await.and(NOTHING)
}

async fn workers(call: Call) -> Answer {
    let reply = call.ask("ListWorkers", |_| {}).await?;
    object(|map| {
        let mut list = map.array("workers");
        items(field(reply.field("data"), "workers")).for_each(|worker| copy(&mut list.map(), worker, WORKER_FIELDS));
    })
}
