//! `/prometheus`: our figures under the names that bunqueue's alert rules and dashboards use.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;

use super::client::{Client, Reply, at, count, sum};
use super::views::is_live;
use super::{Answer, Surface};
use crate::Caller;
use crate::clock::system_time_ms;
use crate::handle::resident_bytes;
use crate::http::monitoring::{MEDIA_TYPE, unless_store_is_gone};

const STATES: [(&str, &str); 5] = [
    ("waiting", "Jobs that are due and have no priority"),
    ("prioritized", "Jobs that are due and have a priority"),
    ("delayed", "Jobs that are not yet due"),
    ("active", "Jobs that a worker holds"),
    ("dlq", "Dead letters"),
];

/// A store that cannot be read costs only its own series, so that the one which says so still arrives.
pub(super) async fn page(State(surface): State<Arc<Surface>>, Extension(caller): Extension<Caller>) -> Answer {
    let client = Client::new(&surface, caller);
    let read = async { Some([client.ask("DashboardQueues").await.ok()?, client.ask("DashboardOverview").await.ok()?]) };
    let stored = unless_store_is_gone(&client.handle, &client.caller, read).await;

    let mut registry = Registry::default();
    let page = registry.sub_registry_with_prefix("bunqueue");
    if let Some([queues, overview]) = &stored {
        add_queues(page, queues, surface.labelled_queues);
        add_totals(page, overview);
        add_workers(page, overview);
    }
    let fault = client.handle.health.fault();
    let (degraded, full) = (stored.is_none() || fault.is_some(), fault.is_some_and(|fault| fault.disk_full));
    gauge(page, "storage_degraded", "Whether this broker cannot read or write its store", degraded.into());
    gauge(page, "storage_disk_full", "Whether the store has no room left", full.into());
    add_process(&mut registry, &surface);

    let mut text = String::new();
    // Writing to a string cannot fail.
    _ = prometheus_text::encode(&mut text, &registry);
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], surface.site.memory.send(text.into_bytes())?).into_response())
}

fn gauge(page: &mut Registry, name: &str, help: &str, value: u64) {
    page.register(name, help, ConstGauge::new(value));
}

fn counter(page: &mut Registry, name: &str, help: &str, value: u64) {
    page.register(name, help, ConstCounter::new(value));
}

/// A queue's name has no character that would need escaping in a label.
fn add_queues(page: &mut Registry, queues: &Reply, most: usize) {
    let all = || queues.list("data.queues");
    for (state, help) in STATES {
        gauge(page, &format!("jobs_{state}"), help, sum(all(), state));
        let each = Family::<[(&str, String); 1], Gauge>::default();
        for queue in all().take(most) {
            let name = at(queue, "name").as_str().unwrap_or_default().to_owned();
            each.get_or_create(&[("queue", name)]).set(count(at(queue, state)) as i64);
        }
        page.register(format!("queue_jobs_{state}"), help, each);
    }
    gauge(page, "jobs_completed", "Completed jobs that are kept", sum(all(), "completed"));
    let labelled = all().len().min(most);
    gauge(page, "queue_metrics_exported", "Queues that have series of their own", labelled as u64);
    gauge(page, "queue_metrics_omitted", "Queues that count only in the sums", (all().len() - labelled) as u64);
}

fn add_totals(page: &mut Registry, overview: &Reply) {
    let total = |key| count(at(overview.at("data.stats"), key));
    counter(page, "jobs_pushed", "Jobs added", total("totalPushed"));
    counter(page, "jobs_pulled", "Deliveries to workers", total("totalPulled"));
    counter(page, "jobs_completed", "Jobs completed", total("totalCompleted"));
    counter(page, "jobs_failed", "Jobs that failed for good", total("totalFailed"));
    gauge(page, "cron_jobs_registered", "Schedules", overview.list("data.crons").len() as u64);
    gauge(page, "webhooks_registered", "Webhooks", count(overview.at("data.webhooks.total")));
    gauge(page, "webhooks_enabled", "Webhooks that are switched on", count(overview.at("data.webhooks.enabled")));
    gauge(page, "sqlite_database_size_bytes", "The size of the store", count(overview.at("data.storage.bytes")));
}

fn add_workers(page: &mut Registry, overview: &Reply) {
    let all = || overview.list("data.workers.list");
    let live = || all().filter(is_live);
    gauge(page, "workers_registered", "Registered workers", all().len() as u64);
    gauge(page, "workers_active", "Registered workers that are not stale", live().count() as u64);
    gauge(page, "worker_active_jobs", "Jobs that those say they are running", sum(live(), "activeJobs"));
    gauge(page, "worker_concurrency_slots", "Jobs that those can run at once", sum(live(), "concurrency"));
    counter(page, "workers_processed", "Jobs that registered workers say they ran", sum(all(), "processedJobs"));
    counter(page, "workers_failed", "Jobs that registered workers say they failed", sum(all(), "failedJobs"));
}

fn add_process(registry: &mut Registry, surface: &Surface) {
    let handle = &surface.site.handle;
    let uptime = handle.started.elapsed();
    let started = (system_time_ms() - uptime.as_millis() as i64) as f64 / 1000.0;
    registry.register("process_start_time_seconds", "When this broker started", ConstGauge::new(started.round()));
    if let Some(bytes) = resident_bytes() {
        for name in ["process_resident_memory_bytes", "bunqueue_process_resident_memory_bytes"] {
            gauge(registry, name, "The memory that this broker holds", bytes);
        }
    }
    let page = registry.sub_registry_with_prefix("bunqueue");
    gauge(page, "uptime_seconds", "How long this broker has run", uptime.as_secs());
    // `semel backup` has the same series, with its own figures.
    gauge(page, "backup_enabled", "Whether this broker was told to make backups", surface.lacks_backups.into());
    let help = "Always 0, as the broker makes no backups itself";
    for name in ["scheduler_running", "interval_seconds", "last_success_timestamp_seconds"] {
        gauge(page, &format!("backup_{name}"), help, 0);
    }
    counter(page, "backup_failures", help, 0);
    let build = [("server", "semel"), ("version", env!("CARGO_PKG_VERSION"))];
    page.register("build", "This broker's version", Info::new(build));
    let connections = Family::<[(&str, &str); 1], Gauge>::default();
    for (transport, open) in
        [("tcp", handle.connections.load(Relaxed)), ("sse", surface.open_streams()), ("websocket", 0)]
    {
        connections.get_or_create(&[("transport", transport)]).set(open as i64);
    }
    page.register("connections", "Clients connected to this broker", connections);
    for (command, seconds) in ["push", "pull", "ack"].into_iter().zip(&handle.health.reply_seconds) {
        let help = "The time from a command's arrival to its reply, with the sync";
        page.register(format!("{command}_duration_seconds"), help, seconds.clone());
    }
}
