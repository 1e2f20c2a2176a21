//! `/healthz`, `/readyz` and `/metrics`.

use std::fmt::Write;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;

use super::Site;
use super::api::ask;
use super::limits::SCRAPE_TIME;
use super::problem::Problem;
use crate::health::Histogram;

/// Says nothing of the storage: a restart would not mend it.
pub(super) async fn health() -> &'static str {
    "ok\n"
}

pub(super) async fn readiness(State(site): State<Arc<Site>>) -> Result<&'static str, Problem> {
    match site.handle.health.fault() {
        Some(fault) => Err(Problem::NotReady(fault.summary())),
        None if site.handle.stopping.is_cancelled() => Err(Problem::NotReady("The broker is stopping")),
        None => Ok("ok\n"),
    }
}

/// A store that cannot be read costs only its own metrics, so that the one which says so still arrives.
pub(super) async fn metrics(State(site): State<Arc<Site>>) -> Result<impl IntoResponse, Problem> {
    let stored = tokio::time::timeout(SCRAPE_TIME, ask(&site.handle, "Prometheus", |_| {})).await;
    let stored = stored.ok().and_then(Result::ok);
    let text = stored.as_ref().and_then(|reply| reply.field("data").get("metrics")?.as_str());
    let failing = text.is_none() || site.handle.health.fault().is_some();

    let (mut text, commits) = (text.unwrap_or_default().to_owned(), site.handle.health.commits());
    let mut gauge = |name: &str, help: &str, labels: &str, value: u8| {
        _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} gauge\n{name}{labels} {value}");
    };
    gauge("semel_storage_failing", "Whether this broker cannot read or write its store.", "", failing.into());
    gauge("semel_build_info", "This broker's version.", concat!("{version=\"", env!("CARGO_PKG_VERSION"), "\"}"), 1);
    histogram(&mut text, "semel_commit_duration_seconds", "The time to write and sync a batch.", &commits.seconds);
    histogram(&mut text, "semel_commit_batch_jobs", "The jobs that the commands of a batch named.", &commits.jobs);
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], site.memory.send(text.into_bytes())?))
}

fn histogram(text: &mut String, name: &str, help: &str, Histogram { buckets, count, sum }: &Histogram) {
    _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} histogram");
    for (bound, count) in buckets {
        _ = writeln!(text, "{name}_bucket{{le=\"{bound}\"}} {count}");
    }
    _ = writeln!(text, "{name}_bucket{{le=\"+Inf\"}} {count}\n{name}_sum {sum}\n{name}_count {count}");
}
