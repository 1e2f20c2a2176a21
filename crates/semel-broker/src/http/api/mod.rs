//! The JSON API. Each operation turns a request into wire commands, so the rules and limits are those of TCP.
//!
//! The routes and the OpenAPI description are both made from one list of operations, and requests are checked against
//! that description.

mod call;
mod dead;
mod description;
mod engine;
mod flow;
mod jobs;
mod push;
mod queues;
mod services;
mod view;
mod webhooks;

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodFilter, get, on};
use bytes::Bytes;
use futures_util::future::BoxFuture;

use self::call::Call;
use super::Site;
use super::problem::Problem;

const ROOT: &str = "/api/v1";
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

/// A response's JSON, which is empty if the operation has none.
type Answer = Result<Vec<u8>, Problem>;

/// Parameters and schemas are named as in `components.json`.
struct Operation {
    method: Method,
    path: &'static str,
    id: &'static str,
    summary: &'static str,
    /// Besides those of the path.
    parameters: &'static [&'static str],
    body: Option<&'static str>,
    status: StatusCode,
    response: Option<&'static str>,
    run: Box<dyn Fn(Call) -> BoxFuture<'static, Answer> + Send + Sync>,
}

impl Operation {
    fn new<F>(method: Method, path: &'static str, id: &'static str, run: fn(Call) -> F) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let (parameters, status) = (&[], StatusCode::NO_CONTENT);
        let run = Box::new(move |call| Box::pin(run(call)) as BoxFuture<'static, Answer>);
        Self { method, path, id, summary: "", parameters, body: None, status, response: None, run }
    }

    fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    fn parameters(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    fn takes(self, schema: &'static str) -> Self {
        Self { body: Some(schema), ..self }
    }

    fn gives(self, schema: &'static str) -> Self {
        Self { status: StatusCode::OK, response: Some(schema), ..self }
    }

    fn creates(self, schema: &'static str) -> Self {
        Self { status: StatusCode::CREATED, response: Some(schema), ..self }
    }

    async fn respond(&self, site: Arc<Site>, request: Request) -> Result<Response, Problem> {
        let json = (self.run)(Call::receive(&site, self, request).await?).await?;
        Ok(match self.response {
            Some(_) => (self.status, JSON, site.memory.send(json)?).into_response(),
            None => self.status.into_response(),
        })
    }
}

fn operations() -> impl Iterator<Item = Operation> {
    [
        push::operations,
        queues::operations,
        jobs::operations,
        dead::operations,
        services::operations,
        webhooks::operations,
    ]
    .into_iter()
    .flat_map(|list| list())
}

pub(super) fn routes() -> Router<Arc<Site>> {
    operations().map(Arc::new).fold(Router::new(), |router, operation| {
        let method = MethodFilter::try_from(operation.method.clone()).expect("operations use the standard methods");
        let path = format!("{ROOT}{}", operation.path);
        router.route(&path, on(method, async move |State(site), request| operation.respond(site, request).await))
    })
}

/// It tells nothing about a broker's jobs, so it needs no token.
pub(super) fn description_route() -> Router<Arc<Site>> {
    let text = Bytes::from(format!("{:#}\n", description::of(operations())));
    Router::new().route(&format!("{ROOT}/openapi.json"), get(async move || (JSON, text)))
}
