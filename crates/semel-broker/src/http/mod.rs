//! What the broker serves on its HTTP address: the dashboard, the JSON API, health, metrics, and bunqueue's routes.

mod api;
mod assets;
mod bunqueue;
mod catalog;
mod guard;
mod lifetime;
mod limits;
mod memory;
mod monitoring;
mod problem;

use std::sync::Arc;

use axum::routing::get;
use axum::{Router, middleware};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;

use self::api::Components;
pub use self::api::{Call, Operation};
pub(crate) use self::catalog::Catalog;
use self::catalog::Section;
use self::lifetime::Lifetime;
use self::limits::{CONNECTION_TIME, HEAD_BYTES, HEAD_TIME};
use self::memory::Memory;
use self::problem::Problem;
use crate::Options;
use crate::handle::Handle;
use crate::net::Stream;

/// What every request shares.
struct Site {
    handle: Arc<Handle>,
    hosts: Vec<String>,
    memory: Memory,
    components: Components,
    sections: Vec<Section>,
}

pub(crate) fn router(handle: Arc<Handle>, options: &Options, catalog: Catalog) -> Router {
    let Catalog { components, operations, files, sections } = catalog;
    let description = api::description_route(&components, &operations);
    let site =
        Arc::new(Site { handle, hosts: options.http_hosts.clone(), memory: Memory::new(), components, sections });
    let private = api::routes(operations)
        .route("/metrics", get(monitoring::metrics))
        .route_layer(middleware::from_fn_with_state(site.clone(), guard::authenticate));
    private
        .merge(description)
        .merge(bunqueue::routes(&site, options))
        .merge(assets::routes(&files))
        .route("/healthz", get(monitoring::health))
        .route("/readyz", get(monitoring::readiness))
        .fallback(async || Problem::NoRoute)
        .method_not_allowed_fallback(async || Problem::WrongMethod)
        .layer(middleware::from_fn_with_state(site.clone(), guard::keep_other_sites_out))
        .with_state(site)
}

/// Serves one connection, for a limited time, so that a peer that stops reading cannot hold a response for ever.
///
/// When that time is up or the broker stops, the request in progress is answered first.
pub(crate) async fn serve(handle: Arc<Handle>, router: Router, stream: Stream) {
    let (routes, lifetime) = (TowerToHyperService::new(router), Lifetime::new());
    let service = service_fn(|mut request| {
        request.extensions_mut().insert(lifetime.clone());
        routes.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(HEAD_BYTES)
        .serve_connection(TokioIo::new(stream), service);
    let mut connection = std::pin::pin!(connection);
    let ended = handle.stopping.run_until_cancelled(timeout(CONNECTION_TIME, connection.as_mut())).await;
    if !matches!(ended, Some(Ok(_))) {
        connection.as_mut().graceful_shutdown();
        lifetime.run_out(connection).await;
    }
}
