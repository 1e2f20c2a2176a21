//! How a row of the table turns a request into commands, and their replies into a response.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::{FromRequestParts, RawPathParams, Request, State};
use axum::http::request::Parts;
use axum::http::{Method, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{MethodFilter, on};
use axum::{Extension, Router};
use semel_wire::limits::WAIT_MS;
use semel_wire::msgpack::{MapWriter, Value};
use semel_wire::payload::Payload;

use super::client::{Client, Reply, at, copy, count};
use super::{Answer, Surface, packed};
use crate::Caller;
use crate::http::api::idempotency_key;
use crate::http::guard;
use crate::http::lifetime::Lifetime;
use crate::http::limits::BODY_BYTES;
use crate::http::problem::Problem;

/// Writes fields of a command that are not simply those of the body.
type Derive = fn(&Input, &mut MapWriter<'_>);
/// Makes a response, as MessagePack, of the replies to a route's commands.
type View = fn(&Input, &[Reply]) -> Vec<u8>;

/// The parameters of the path have the names of the command's fields.
pub(super) struct Route {
    /// The method, a space and the path.
    address: &'static str,
    /// Separated by spaces. Only routes that change nothing have several.
    commands: &'static str,
    body: Body,
    /// The fields of the body that the command is given, separated by spaces. Any other is passed over.
    fields: &'static str,
    derive: Option<Derive>,
    view: Option<View>,
    /// The status if the command is refused.
    refused: StatusCode,
}

#[derive(PartialEq, Eq)]
enum Body {
    Ignored,
    Optional,
    Required,
}

/// What a request has to say.
pub(super) struct Input {
    path: RawPathParams,
    query: Vec<(String, String)>,
    body: Payload,
}

impl Input {
    pub(super) fn queue(&self) -> Option<&str> {
        self.path.iter().find_map(|(name, value)| (name == "queue").then_some(value))
    }

    pub(super) fn parameters(&self, name: &'static str) -> impl Iterator<Item = &str> {
        self.query.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// A parameter that is no number counts as absent.
    pub(super) fn number(&self, name: &'static str) -> Option<f64> {
        self.parameters(name).next()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub(super) fn body(&self) -> Value<'_> {
        self.body.value()
    }
}

impl Route {
    pub(super) const fn new(address: &'static str, commands: &'static str, refused: StatusCode) -> Self {
        Self { address, commands, body: Body::Ignored, fields: "", derive: None, view: None, refused }
    }

    pub(super) const fn takes(self, fields: &'static str) -> Self {
        Self { body: Body::Optional, fields, ..self }
    }

    pub(super) const fn needs(self, fields: &'static str) -> Self {
        Self { body: Body::Required, fields, ..self }
    }

    pub(super) const fn derives(self, derive: Derive) -> Self {
        Self { derive: Some(derive), ..self }
    }

    pub(super) const fn shows(self, view: View) -> Self {
        Self { view: Some(view), ..self }
    }

    pub(super) fn add_to(&'static self, router: Router<Arc<Surface>>) -> Router<Arc<Surface>> {
        let (method, path) = self.address.split_once(' ').expect("an address is a method and a path");
        let method = method.parse::<Method>().ok().and_then(|method| MethodFilter::try_from(method).ok());
        let handler = async move |State(surface): State<Arc<Surface>>, Extension(caller), request: Request| {
            self.respond(&surface, caller, request).await
        };
        router.route(path, on(method.expect("routes use the standard methods"), handler))
    }

    async fn respond(&self, surface: &Surface, caller: Caller, request: Request) -> Answer {
        let (mut head, body) = request.into_parts();
        if self.commands == "PULL" {
            if head.method == Method::HEAD {
                return Ok(([(header::ALLOW, "GET,POST")], Problem::WrongMethod).into_response());
            }
            refuse_unknown_page(&head)?;
        }
        let path = RawPathParams::from_request_parts(&mut head, &()).await;
        let path = path.map_err(|fault| Problem::Invalid(fault.to_string()))?;
        let query = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let received = surface.site.memory.receive(body, BODY_BYTES).await?;
        let input = match self.read(&received) {
            Ok(body) => Input { path, query, body },
            Err(detail) => {
                let map =
                    packed(|map| _ = map.put("ok", false).put("error", "Invalid JSON body").put("detail", detail));
                return surface.respond(StatusCode::BAD_REQUEST, Value::trusted(&map));
            }
        };
        if let ("WaitJob", Some(lifetime)) = (self.commands, head.extensions.get::<Lifetime>()) {
            lifetime.allow(Duration::from_millis(count(at(input.body(), "timeout")).min(WAIT_MS as u64)));
        }

        let key = if self.commands.starts_with("PUSH") { idempotency_key(&head.headers)? } else { None };
        let (client, mut replies) = (Client::new(surface, caller), Vec::new());
        for command in self.commands.split(' ') {
            let reply = client.run(command, |map| self.write_fields(&input, map.put_some("opKey", key))).await?;
            if reply.refusal().is_some() {
                return surface.respond(self.refused, reply.all());
            }
            replies.push(reply);
        }
        match self.view {
            Some(view) => surface.respond(StatusCode::OK, Value::trusted(&view(&input, &replies))),
            None => surface.respond(StatusCode::OK, replies[0].all()),
        }
    }

    /// Any media type will do, as `curl -d` sends that of a form. A form on another site is refused by its `Origin`.
    fn read(&self, bytes: &[u8]) -> Result<Payload, String> {
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii();
        let unread = self.body == Body::Ignored || (self.body == Body::Optional && bytes.is_empty());
        let text = if unread { "{}" } else { str::from_utf8(bytes).map_err(|fault| fault.to_string())? };
        let body = Payload::from_json(text).map_err(|fault| fault.to_string())?;
        if body.value().as_map().is_some() { Ok(body) } else { Err("it must be an object".into()) }
    }

    fn write_fields(&self, input: &Input, command: &mut MapWriter<'_>) {
        input.path.iter().for_each(|(name, value)| _ = command.put(name, value));
        copy(command, input.body(), self.fields);
        if let Some(derive) = self.derive {
            derive(input, command);
        }
    }
}

/// A pull is a GET that changes something. Over plain HTTP a browser does not say which site's `<img>` asks for it, so
/// it must send a header that the page of another site could not.
fn refuse_unknown_page(head: &Parts) -> Result<(), Problem> {
    let is_browser = guard::header(&head.headers, "user-agent").is_some_and(|agent| agent.starts_with("Mozilla/"));
    let vouched = ["authorization", "origin", "sec-fetch-site"].iter().any(|name| head.headers.contains_key(*name));
    if is_browser && !vouched { Err(Problem::CrossSite) } else { Ok(()) }
}
