//! One route of the API: what it needs, how it is described, and what runs it.

use std::fmt;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::{self, Method, StatusCode};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryFutureExt};
use semel_wire::command::Refusal;

use super::{Answer, Call, JSON};
use crate::http::Site;
use crate::http::limits::BODY_BYTES;
use crate::http::problem::Problem;
use crate::mount::{self, Response};
use crate::{Caller, Role};

type Handler = Box<dyn Fn(Call) -> BoxFuture<'static, Result<Output, Problem>> + Send + Sync>;

enum Output {
    /// It gets the status that the operation describes.
    Described(Vec<u8>),
    Whole(Response),
}

#[derive(Clone, Copy)]
pub(super) enum Takes {
    Nothing,
    /// The name of a schema.
    Json(&'static str),
    /// Media types.
    Bytes(&'static [&'static str]),
}

/// A response that an operation describes.
pub(super) struct Gives {
    pub(super) status: u16,
    pub(super) media_type: &'static str,
    pub(super) schema: Option<&'static str>,
}

/// A route under `/api/v1`. It names its parameters and schemas as the [components](mount::Mount::components) do, and
/// requests are checked against them.
///
/// A token without the operation's role is refused before the body is read. So is one without the document set, if
/// the path has a parameter `{set}`. An operation that needs an admin and is no `GET` is logged with the token's name.
///
/// A handler runs on the broker's runtime, so it must not block. Its future is dropped when the client leaves.
#[must_use]
pub struct Operation {
    pub(super) method: Method,
    pub(super) path: &'static str,
    pub(super) id: &'static str,
    pub(super) role: Role,
    logged: bool,
    pub(super) summary: &'static str,
    /// Besides those of the path.
    pub(super) parameters: &'static [&'static str],
    pub(super) body: Takes,
    pub(super) body_limit: usize,
    /// With none, it describes a 204.
    pub(super) responses: Vec<Gives>,
    run: Handler,
}

macro_rules! constructors {
    ($($(#[$doc:meta])* $name:ident = $method:ident;)*) => {$(
        $(#[$doc])*
        pub fn $name<H, F>(path: &'static str, id: &'static str, role: Role, handler: H) -> Self
        where
            H: Fn(Call) -> F + Send + Sync + 'static,
            F: Future<Output = Result<Response, mount::Problem>> + Send + 'static,
        {
            let run: Handler = Box::new(move |call| handler(call).map_ok(Output::Whole).map_err(Problem::Mounted).boxed());
            let operation = Self::of(Method::$method, path, id, role, run);
            Self { logged: operation.changes_as_admin(), ..operation }
        }
    )*};
}

impl Operation {
    constructors! {
        /// A `GET`. `id` is its `operationId`.
        get = GET;
        /// A `POST`.
        post = POST;
        /// A `PUT`.
        put = PUT;
        /// A `DELETE`.
        delete = DELETE;
    }

    /// One of the broker's own. Its commands are checked and logged one by one, so its role only refuses sooner.
    pub(super) fn new<F>(method: Method, path: &'static str, id: &'static str, run: fn(Call) -> F) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        let role = if method == Method::GET { Role::Read } else { Role::Admin };
        Self::of(method, path, id, role, Box::new(move |call| run(call).map_ok(Output::Described).boxed()))
    }

    fn of(method: Method, path: &'static str, id: &'static str, role: Role, run: Handler) -> Self {
        let (body, body_limit, responses) = (Takes::Nothing, BODY_BYTES, Vec::new());
        Self { method, path, id, role, logged: false, summary: "", parameters: &[], body, body_limit, responses, run }
    }

    pub(super) fn needs(self, role: Role) -> Self {
        Self { role, ..self }
    }

    /// Logs each request with the token's name, whatever the role.
    pub fn logged(self) -> Self {
        Self { logged: true, ..self }
    }

    /// Says what it does.
    pub fn summary(self, summary: &'static str) -> Self {
        Self { summary, ..self }
    }

    /// Names its parameters, besides those of the path. Any other in a query is refused.
    pub fn parameters(self, parameters: &'static [&'static str]) -> Self {
        Self { parameters, ..self }
    }

    /// It takes JSON. If the schema has `properties`, a field that is unknown or missing is refused.
    pub fn takes(self, schema: &'static str) -> Self {
        Self { body: Takes::Json(schema), ..self }
    }

    /// It takes any bytes. The media types are only for the description.
    pub fn takes_bytes(self, media_types: &'static [&'static str]) -> Self {
        Self { body: Takes::Bytes(media_types), ..self }
    }

    /// Refuses a body of more bytes than this, rather than of more than 10 MiB.
    pub fn body_limit(self, body_limit: usize) -> Self {
        Self { body_limit, ..self }
    }

    /// Describes a 200 with JSON.
    pub fn gives(self, schema: &'static str) -> Self {
        self.answers(200, schema)
    }

    /// Describes a 201 with JSON.
    pub fn creates(self, schema: &'static str) -> Self {
        self.answers(201, schema)
    }

    /// Describes any status with JSON.
    pub fn answers(mut self, status: u16, schema: &'static str) -> Self {
        self.responses.push(Gives { status, media_type: JSON, schema: Some(schema) });
        self
    }

    /// Describes a status with another media type.
    pub fn answers_bytes(mut self, status: u16, media_type: &'static str) -> Self {
        self.responses.push(Gives { status, media_type, schema: None });
        self
    }

    /// The components' names of all its parameters.
    pub(super) fn all_parameters(&self) -> impl Iterator<Item = &'static str> + use<> {
        let in_path = self.path.split('/').filter_map(|segment| segment.strip_prefix('{')?.strip_suffix('}'));
        in_path.chain(self.parameters.iter().copied())
    }

    /// A refused change is logged here even if it is the broker's own, since its commands are never reached.
    pub(super) fn permit(&self, caller: &Caller, set: Option<&str>, path: &str) -> Result<(), Refusal> {
        let logged = self.logged || (self.changes_as_admin() && !caller.may(self.role));
        caller.permit_operation(self.role, set, logged.then_some(self.id), path)
    }

    fn changes_as_admin(&self) -> bool {
        self.role == Role::Admin && self.method != Method::GET
    }

    pub(super) async fn respond(&self, site: Arc<Site>, request: Request) -> Result<axum::response::Response, Problem> {
        let output = (self.run)(Call::receive(&site, self, request).await?).await?;
        let Response { status, headers, body } = match (output, self.responses.first()) {
            (Output::Whole(response), _) => response,
            (Output::Described(json), Some(gives)) => Response::bytes(gives.status, gives.media_type, json),
            (Output::Described(_), None) => Response::empty(StatusCode::NO_CONTENT.as_u16()),
        };
        let head = http::Response::builder().status(status);
        let head = headers.into_iter().fold(head, |head, (name, value)| head.header(name, value));
        head.body(site.memory.send(body)?.into()).map_err(|error| {
            tracing::error!(operation = self.id, %error, "cannot send a response");
            Problem::Unsendable
        })
    }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)
    }
}
