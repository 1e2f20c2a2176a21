//! `/health` and `/ready`. Both answer anyone, so `/health` has counts only for a caller who could ask for them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use semel_wire::msgpack::{MapWriter, Value};
use tokio::time::timeout;

use super::client::{Client, Reply};
use super::{Answer, Surface, packed, views};
use crate::handle::{Handle, resident_bytes};
use crate::http::guard;
use crate::http::limits::COUNTING_TIME;

/// There is no `version`, which `bunqueue doctor` would compare with its own and report as a fault.
pub(super) async fn report(State(surface): State<Arc<Surface>>, headers: HeaderMap) -> Answer {
    let caller = guard::caller(&surface.site, &headers).filter(|_| guard::knows_host(&surface.site, &headers));
    let client = caller.map(|caller| Client::new(&surface, caller));
    let queues = match &client {
        Some(client) => queues(client).await,
        None => None,
    };
    respond(&surface, |map, healthy| {
        map.put("status", if healthy { "healthy" } else { "degraded" }).put("server", "semel");
        if client.is_some() {
            write_process(map.put("serverVersion", env!("CARGO_PKG_VERSION")), &surface);
        }
        if let Some(queues) = &queues {
            views::write_counts(&mut map.map("queues"), queues);
        }
    })
}

/// A probe does not wait for a store that is slow or gone.
async fn queues(client: &Client) -> Option<Reply> {
    if client.handle.health.fault().is_some_and(|fault| !fault.disk_full) {
        return None;
    }
    timeout(COUNTING_TIME, client.ask("DashboardQueues")).await.ok()?.ok()
}

pub(super) async fn readiness(State(surface): State<Arc<Surface>>) -> Answer {
    respond(&surface, |map, ready| _ = map.put("ready", ready))
}

pub(super) fn is_healthy(handle: &Handle) -> bool {
    handle.health.fault().is_none() && !handle.stopping.is_cancelled()
}

pub(super) fn write_process(to: &mut MapWriter<'_>, surface: &Surface) {
    let handle = &surface.site.handle;
    to.put("uptime", handle.started.elapsed().as_secs());
    to.map("connections").put("tcp", handle.connections.load(Relaxed)).put("ws", 0).put("sse", surface.open_streams());
    to.map("memory").put_some("rss", resident_bytes().map(|bytes| bytes >> 20));
}

fn respond(surface: &Surface, fields: impl FnOnce(&mut MapWriter<'_>, bool)) -> Answer {
    let (healthy, fault) = (is_healthy(&surface.site.handle), surface.site.handle.health.fault());
    let body = packed(|map| {
        fields(map.put("ok", healthy), healthy);
        if let Some(fault) = fault {
            map.map("storage").put("diskFull", fault.disk_full).put("error", fault.summary()).put("since", fault.since);
        }
    });
    surface.respond(if healthy { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Value::trusted(&body))
}
