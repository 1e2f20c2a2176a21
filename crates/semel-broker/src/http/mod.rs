//! What the broker serves on its HTTP address.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;

use crate::handle::Handle;
use crate::limits::{AUTHENTICATION_TIME, SMALL_FRAME_BYTES};
use crate::net::Stream;

pub(crate) fn router(handle: Arc<Handle>) -> Router {
    Router::new().route("/healthz", get(async || "ok\n")).with_state(handle)
}

/// Serves one connection. When the broker stops, the request in progress is answered first.
pub(crate) async fn serve(handle: Arc<Handle>, router: Router, stream: Stream) {
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(AUTHENTICATION_TIME)
        .max_buf_size(4 * SMALL_FRAME_BYTES)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
    let mut connection = std::pin::pin!(connection);
    if handle.stopping.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
