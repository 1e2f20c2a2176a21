//! `/healthz`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::http::header;
use axum::response::IntoResponse;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::info::Info;
use prometheus_client::registry::Registry;
use tokio::time::timeout;

use super::Site;
use super::limits::{PROBE_TIME, SCRAPE_TIME};
use super::problem::Problem;
use crate::Caller;
use crate::handle::Handle;

pub(super) const MEDIA_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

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
pub(super) async fn metrics(
    State(site): State<Arc<Site>>,
    Extension(caller): Extension<Caller>,
) -> Result<impl IntoResponse, Problem> {
    let text = stored_metrics(&site.handle, &caller).await;
    let failing = text.is_none() || site.handle.health.fault().is_some();

    let (health, mut own) = (&site.handle.health, Registry::with_prefix("semel"));
    let failing = ConstGauge::new(u32::from(failing));
    own.register("storage_failing", "Whether this broker cannot read or write its store", failing);
    own.register("build", "This broker's version", Info::new([("version", env!("CARGO_PKG_VERSION"))]));
    own.register("commit_duration_seconds", "The time to write and sync a batch", health.commit_seconds.clone());
    own.register("commit_batch_jobs", "The jobs that the commands of a batch named", health.commit_jobs.clone());
    if let Some(failing) = site.handle.tokens.file_is_failing() {
        let help = "Whether the file of named tokens is missing, empty or unusable";
        own.register("token_file_failing", help, ConstGauge::new(u32::from(failing)));
    }
    let mut text = text.unwrap_or_default();
    // Writing to a string cannot fail.
    _ = prometheus_text::encode(&mut text, &own);
    Ok(([(header::CONTENT_TYPE, MEDIA_TYPE)], site.memory.send(text.into_bytes())?))
}

async fn stored_metrics(handle: &Arc<Handle>, caller: &Caller) -> Option<String> {
    let page = handle
        .look(caller, |snapshot, now, rules, host| semel_queue::metrics(snapshot, now, rules, host).map(Vec::from));
    String::from_utf8(unless_store_is_gone(handle, caller, page).await?).ok()
}

/// A store that answers a small question is only slow with a large one, and is waited for.
pub(super) async fn unless_store_is_gone<T>(
    handle: &Arc<Handle>,
    caller: &Caller,
    read: impl Future<Output = Option<T>>,
) -> Option<T> {
    let mut read = std::pin::pin!(read);
    match timeout(SCRAPE_TIME, &mut read).await {
        Ok(found) => found,
        Err(_) => tokio::select! {
            found = &mut read => found,
            probe = timeout(PROBE_TIME, handle.look(caller, |_, _, _, _| Ok(Vec::new()))) => {
                probe.ok().flatten()?;
                read.await
            }
        },
    }
}
