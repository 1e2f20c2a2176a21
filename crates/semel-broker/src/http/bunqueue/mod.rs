//! bunqueue's HTTP surface, at its own paths. `docs/bunqueue.md` describes it.
//!
//! Whatever is said here about jobs comes from wire commands, run in the caller's name. So this folder has no rule
//! about queues, and none about who may do what.

mod client;
mod events;
mod health;
mod metrics;
mod route;
mod table;
mod views;

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Router, middleware};
use semel_wire::msgpack::{MapWriter, Value};
use tokio::sync::Semaphore;

use super::limits::EVENT_STREAMS;
use super::problem::Problem;
use super::{Site, guard};
use crate::Options;

/// These need no token, and answer under any host name.
pub(super) const PROBES: [&str; 3] = ["/health", "/live", "/ready"];

const JSON: HeaderValue = HeaderValue::from_static("application/json");

type Answer = Result<Response, Problem>;

/// What the requests to these routes share.
struct Surface {
    site: Arc<Site>,
    /// A permit for each event stream.
    streams: Arc<Semaphore>,
    /// How many queues have series of their own.
    labelled_queues: usize,
    lacks_backups: bool,
}

impl Surface {
    fn open_streams(&self) -> usize {
        EVENT_STREAMS - self.streams.available_permits()
    }

    fn respond(&self, status: StatusCode, value: Value<'_>) -> Answer {
        Ok((status, [(header::CONTENT_TYPE, JSON)], self.site.memory.send(json(value))?).into_response())
    }
}

pub(super) fn routes(site: &Arc<Site>, options: &Options) -> Router<Arc<Site>> {
    let surface = Surface {
        site: site.clone(),
        streams: Arc::new(Semaphore::new(EVENT_STREAMS)),
        labelled_queues: options.prometheus_queues,
        lacks_backups: options.lacks_backups,
    };
    let [health, live, ready] = PROBES;
    (table::ROUTES.iter().fold(Router::new(), |router, route| route.add_to(router)))
        .route("/prometheus", get(metrics::page))
        .route("/events", get(events::of_all))
        .route("/events/queues/{queue}", get(events::of_one))
        .route_layer(middleware::from_fn_with_state(site.clone(), guard::authenticate))
        .route(health, get(health::report))
        .route(live, get(async || "OK"))
        .route(ready, get(health::readiness))
        .route_layer(middleware::map_response(restate))
        .with_state(Arc::new(surface))
}

/// Gives our own refusals the `ok` and `error` that bunqueue's users look for.
async fn restate(response: Response) -> Response {
    if response.headers().get(header::CONTENT_TYPE).is_none_or(|kind| kind != "application/problem+json") {
        return response;
    }
    let (mut head, body) = response.into_parts();
    let body = axum::body::to_bytes(body, usize::MAX).await.unwrap_or_default();
    let problem: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
    let error = &problem[if head.status == StatusCode::UNAUTHORIZED { "title" } else { "detail" }];
    let body = serde_json::json!({"ok": false, "error": error, "code": problem["code"], "detail": problem["detail"]});
    head.headers.insert(header::CONTENT_TYPE, JSON);
    head.headers.remove(header::CONTENT_LENGTH);
    Response::from_parts(head, body.to_string().into())
}

/// A map, as MessagePack.
fn packed(fields: impl FnOnce(&mut MapWriter<'_>)) -> Vec<u8> {
    let mut bytes = Vec::new();
    fields(&mut MapWriter::new(&mut bytes));
    bytes
}

/// On one line, whatever its strings hold.
fn json(value: Value<'_>) -> Vec<u8> {
    serde_json::to_vec(&value).expect("a value gives its map keys as strings")
}
