//! The JSON API. Each operation turns a request into wire commands, so the rules and limits are those of TCP.
//!
//! The routes and the OpenAPI description are both made from one list of operations, and requests are checked against
//! that description.

mod call;
mod caller;
mod dead;
mod description;
mod engine;
mod flow;
mod jobs;
mod operation;
mod push;
mod queues;
mod services;
mod steps;
mod view;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::header;
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;

pub use self::call::Call;
pub(super) use self::description::Components;
pub(super) use self::engine::problem;
pub use self::operation::Operation;
pub(super) use self::push::idempotency_key;
use super::Site;
use super::problem::Problem;

const ROOT: &str = "/api/v1";
const JSON: &str = "application/json";

/// A response's JSON, which is empty if the operation has none.
type Answer = Result<Vec<u8>, Problem>;

pub(super) fn operations() -> impl Iterator<Item = Operation> {
    [
        push::operations,
        queues::operations,
        jobs::operations,
        steps::operations,
        dead::operations,
        services::operations,
        webhooks::operations,
        caller::operations,
    ]
    .into_iter()
    .flat_map(|list| list())
}

pub(super) fn routes(operations: Vec<Operation>) -> Router<Arc<Site>> {
    operations.into_iter().map(Arc::new).fold(Router::new(), |router, operation| {
        let method = MethodFilter::try_from(operation.method.clone()).expect("operations use the standard methods");
        let path = format!("{ROOT}{}", operation.path);
        router.route(&path, on(method, async move |State(site), request| operation.respond(site, request).await))
    })
}

/// It tells nothing about a broker's jobs, so it needs no token.
pub(super) fn description_route(components: &Components, operations: &[Operation]) -> Router<Arc<Site>> {
    let text = Bytes::from(format!("{:#}\n", components.describe(operations)));
    Router::new().route(&format!("{ROOT}/openapi.json"), get(async move || ([(header::CONTENT_TYPE, JSON)], text)))
}
