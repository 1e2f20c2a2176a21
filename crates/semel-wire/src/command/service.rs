//! Schedules, workers and webhooks.

use super::field::{Field, Fields, Parsed};
use super::push::{new_job, pattern};
use super::{NewJob, Refusal, Write};
use crate::event::EventKind;
use crate::job::Timing;
use crate::limits;

/// The options that a schedule's `jobOptions` may set.
const JOB_OPTIONS: [&str; 7] =
    ["maxAttempts", "backoff", "timeout", "delay", "stallTimeout", "removeOnComplete", "removeOnFail"];

/// A change to something that belongs to the whole broker.
#[derive(Debug, Clone)]
pub enum ServiceAction {
    /// `Cron`.
    PutSchedule(Box<NewSchedule>),
    /// `CronDelete`: the schedule's name.
    DeleteSchedule(String),
    /// `RegisterWorker`.
    RegisterWorker(NewWorker),
    /// `Heartbeat`.
    WorkerHeartbeat(WorkerReport),
    /// `UnregisterWorker`: the worker's id.
    UnregisterWorker(String),
    /// `AddWebhook`.
    AddWebhook(NewWebhook),
    /// `RemoveWebhook`: its id.
    RemoveWebhook(String),
    /// `SetWebhookEnabled`: its id, and whether to call it.
    SetWebhookEnabled(String, bool),
}

/// A schedule to create or replace.
#[derive(Debug, Clone)]
pub struct NewSchedule {
    /// Its name, unique in the broker.
    pub name: String,
    /// When it fires.
    pub timing: Timing,
    /// The time zone of a pattern, if not the broker's.
    pub timezone: Option<String>,
    /// The job that it adds.
    pub job: NewJob,
    /// After how many runs it is deleted.
    pub max_limit: Option<u64>,
    /// Whether a new schedule also fires at once.
    pub immediately: bool,
    /// Whether it passes over a tick when its queue has no worker.
    pub skip_if_no_worker: bool,
    /// Whether it passes over the ticks at which no broker was running.
    pub skip_missed: bool,
    /// Whether it passes over a tick while its last job is unfinished.
    pub prevent_overlap: bool,
}

/// A worker that announces itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewWorker {
    /// Its id, if it chose one.
    pub id: Option<String>,
    /// Its name.
    pub name: String,
    /// The queues that it pulls from.
    pub queues: Vec<String>,
    /// How many jobs it runs at once.
    pub concurrency: u64,
    /// Its machine.
    pub hostname: Option<String>,
    /// Its process.
    pub pid: u64,
    /// When it started.
    pub started_at: Option<i64>,
}

/// A worker's sign of life, with its own counts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct WorkerReport {
    /// The worker.
    pub id: String,
    /// The jobs that it is running.
    pub active: Option<u64>,
    /// The jobs that it has completed.
    pub processed: Option<u64>,
    /// The jobs that it has failed.
    pub failed: Option<u64>,
}

/// A webhook to add.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NewWebhook {
    /// What to call. Not vetted yet.
    pub url: String,
    /// For which events. Each has a [`webhook_name`](EventKind::webhook_name).
    pub events: Vec<EventKind>,
    /// For which queue, if not all.
    pub queue: Option<String>,
    /// What to sign the calls with.
    pub secret: Option<String>,
}

pub(super) fn parse(name: &str, fields: &Fields<'_>) -> Parsed<Option<Write>> {
    Ok(Some(Write::Service(match name {
        "Cron" => ServiceAction::PutSchedule(Box::new(schedule(fields)?)),
        "CronDelete" => ServiceAction::DeleteSchedule(fields.id("name")?),
        "RegisterWorker" => ServiceAction::RegisterWorker(NewWorker {
            id: fields.id_if_any("workerId")?,
            name: fields.id("name")?,
            queues: fields.need("queues")?.items(limits::LABELS)?.map(Field::queue).collect::<Parsed<_>>()?,
            concurrency: fields.optional("concurrency", Field::amount)?.unwrap_or(1),
            hostname: fields.id_if_any("hostname")?,
            pid: fields.optional("pid", Field::amount)?.unwrap_or(0),
            started_at: fields.optional("startedAt", Field::time)?,
        }),
        "Heartbeat" => ServiceAction::WorkerHeartbeat(WorkerReport {
            id: fields.id("id")?,
            active: fields.optional("activeJobs", Field::amount)?,
            processed: fields.optional("processed", Field::amount)?,
            failed: fields.optional("failed", Field::amount)?,
        }),
        "UnregisterWorker" => ServiceAction::UnregisterWorker(fields.id("workerId")?),
        "AddWebhook" => ServiceAction::AddWebhook(webhook(fields)?),
        "RemoveWebhook" => ServiceAction::RemoveWebhook(fields.id("webhookId")?),
        "SetWebhookEnabled" => ServiceAction::SetWebhookEnabled(fields.id("id")?, fields.need("enabled")?.switch()?),
        _ => return Ok(None),
    })))
}

fn schedule(fields: &Fields<'_>) -> Parsed<NewSchedule> {
    let every = fields.optional("repeatEvery", Field::interval)?.map(Timing::Every);
    let timing = fields.optional("schedule", pattern)?.flatten().or(every);

    let own = fields.entries.iter().filter_map(|&(key, value)| match key {
        "jobName" => Some(("name", value)),
        "data" | "priority" | "uniqueKey" | "dedup" => Some((key, value)),
        _ => None,
    });
    let options = fields.map("jobOptions")?.entries.into_iter().filter(|(key, _)| JOB_OPTIONS.contains(key));
    let max_limit = fields.optional("maxLimit", Field::amount)?;
    Ok(NewSchedule {
        name: fields.need("name")?.name()?,
        timing: timing.ok_or_else(|| Refusal::new("Cron job must have either schedule or repeatEvery"))?,
        timezone: fields.id_if_any("timezone")?,
        job: new_job(fields.queue()?.into(), own.chain(options), "customId", None)?,
        max_limit: max_limit.filter(|&limit| limit > 0),
        immediately: fields.flag("immediately")?,
        skip_if_no_worker: fields.flag("skipIfNoWorker")?,
        skip_missed: fields.optional("skipMissedOnRestart", Field::switch)?.unwrap_or(true),
        prevent_overlap: fields.optional("preventOverlap", Field::switch)?.unwrap_or(true),
    })
}

fn webhook(fields: &Fields<'_>) -> Parsed<NewWebhook> {
    let names: Vec<_> = EventKind::ALL.iter().filter_map(|kind| kind.webhook_name()).collect();
    let known = |name: &str| EventKind::ALL.iter().copied().find(|kind| kind.webhook_name() == Some(name));
    let events = fields.need("events")?;
    let kinds: Vec<_> = events.items(limits::FIELDS)?.map(|name| name.choice(known, &names)).collect::<Parsed<_>>()?;
    if kinds.is_empty() {
        return Err(events.refuse("must name at least one event"));
    }
    Ok(NewWebhook {
        url: fields.need("url")?.bounded(limits::LINE_BYTES)?.to_owned(),
        events: kinds,
        queue: fields.optional("queue", Field::queue)?,
        secret: fields.id_if_any("secret")?,
    })
}
