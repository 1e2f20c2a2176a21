//! The commands that only read.

use std::process::ExitCode;

use semel_client::{Connection, Event, EventKind, Queue, QueueSummary, WorkerInfo};
use serde::Serialize;

use crate::exit;
use crate::terminal::{self, Format, Table, harmless, when};

#[derive(Serialize)]
struct Line {
    #[serde(flatten)]
    summary: QueueSummary,
    workers: usize,
}

fn serves(worker: &WorkerInfo, queue: &str) -> bool {
    worker.queues.iter().any(|served| served == queue)
}

pub(super) async fn list(connection: &Connection, format: Format) -> exit::Outcome {
    let (queues, workers) = tokio::try_join!(connection.queues(), connection.workers())?;
    let live = |queue: &str| workers.iter().filter(|worker| worker.status == "active" && serves(worker, queue)).count();
    let lines: Vec<_> = queues.into_iter().map(|summary| Line { workers: live(&summary.name), summary }).collect();
    let header =
        ["QUEUE", "STATUS", "READY", "DELAYED", "BLOCKED", "ACTIVE", "COMPLETED", "FAILED", "WORKERS", "OLDEST READY"];
    let row = |table: &mut Table, Line { summary, workers }: &Line| {
        let counts = summary.counts;
        table.row(&[
            &summary.name,
            &if summary.paused { "paused" } else { "open" },
            &counts.ready(),
            &counts.delayed,
            &counts.waiting_children,
            &counts.active,
            &counts.completed,
            &counts.failed,
            workers,
            &summary.oldest_ready_at.map(when::relative).unwrap_or_default(),
        ]);
    };
    format.list(&lines, &header, row, "no queues yet; `semel push` makes one")
}

pub(super) async fn workers(connection: &Connection, queue: Option<String>, format: Format) -> exit::Outcome {
    let mut workers = connection.workers().await?;
    workers.retain(|worker| queue.as_ref().is_none_or(|queue| serves(worker, queue)));
    let header = ["WORKER", "QUEUES", "STATUS", "SLOTS", "ACTIVE", "COMPLETED", "FAILED", "SEEN"];
    let row = |table: &mut Table, worker: &WorkerInfo| {
        table.row(&[
            &worker.id,
            &worker.queues.join(","),
            &worker.status,
            &worker.concurrency,
            &worker.active_jobs,
            &worker.processed_jobs,
            &worker.failed_jobs,
            &when::relative(worker.last_seen),
        ]);
    };
    format.list(&workers, &header, row, "no workers; `semel work` starts one")
}

pub(super) async fn follow(queue: &Queue, format: Format) -> exit::Outcome {
    let mut events = queue.events().await?;
    eprintln!("following {}; Ctrl-C ends it", queue.name());
    loop {
        match events.next().await {
            Ok(event) if terminal::print(format.choose(&event, describe(&event))?)? => {}
            Ok(_) => return Ok(ExitCode::SUCCESS),
            Err(error) if error.is_transient() => eprintln!("warning: {}", harmless(&error.to_string())),
            Err(error) => return Err(error.into()),
        }
    }
}

fn describe(event: &Event) -> String {
    let Some(time) = event.timestamp.filter(|_| event.kind != EventKind::Gap) else {
        return "connected again; events in between were missed\n".into();
    };
    let kind = serde_json::json!(event.kind);
    let detail = match (&event.error, event.progress, &event.data) {
        (Some(error), ..) if event.terminal == Some(true) => format!("for good: {error}"),
        (Some(error), ..) => error.clone(),
        (_, Some(percent), _) => format!("{percent}%"),
        (.., data) => data.as_ref().map(|result| result.to_json()).unwrap_or_default(),
    };
    let (kind, id) = (kind.as_str().unwrap_or_default(), event.job_id.as_deref().unwrap_or_default());
    harmless(format!("{}  {kind:10} {id}  {}", when::absolute(time), Table::excerpt(&detail)).trim_end()) + "\n"
}
