//! A request that has been read, and checked against its operation's description.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::HeaderMap;
use bytes::Bytes;
use semel_wire::msgpack::{MapWriter, Value};
use semel_wire::payload::Payload;
use serde::de::IgnoredAny;

use super::description::{Components, Parameter};
use super::engine::{Reply, ask};
use super::operation::Takes;
use super::{JSON, Operation};
use crate::Caller;
use crate::http::Site;
use crate::http::guard::header;
use crate::http::problem::Problem;

/// A request that has been permitted, read, and checked against its operation's description.
///
/// Its body counts against the broker's limit on memory until it is dropped.
pub struct Call {
    pub(super) site: Arc<Site>,
    caller: Caller,
    /// Those of the path and of the query, by name.
    parameters: HashMap<String, serde_json::Value>,
    pub(super) headers: HeaderMap,
    body: Payload,
    received: Bytes,
}

fn invalid(fault: impl ToString) -> Problem {
    Problem::Invalid(fault.to_string())
}

impl Call {
    pub(super) async fn receive(site: &Arc<Site>, operation: &Operation, request: Request) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        let caller = head.extensions.remove::<Caller>().ok_or(Problem::Unauthorized)?;
        let path = RawPathParams::from_request_parts(&mut head, &()).await.map_err(invalid)?;
        let set = path.iter().find_map(|(name, value)| (name == "set").then_some(value));
        let permitted = operation.permit(&caller, set, head.uri.path());
        permitted.map_err(|refusal| Problem::Forbidden(refusal.to_string()))?;

        let known = site.components.query_of(operation);
        let mut parameters = read_query(&known, head.uri.query().unwrap_or_default())?;
        parameters.extend(path.iter().map(|(name, value)| (name.to_owned(), value.into())));
        let received = site.memory.receive(body, operation.body_limit).await?;
        // A body may take a minute.
        if caller.is_revoked() {
            return Err(Problem::Unauthorized);
        }
        let body = match operation.body {
            Takes::Json(schema) => read_json(&site.components, &head.headers, &received, schema)?,
            // Ignoring `{"group": "a"}` would pause a whole queue.
            Takes::Nothing if !received.is_empty() && received != "{}" => {
                return Err(invalid("This operation takes no body."));
            }
            Takes::Nothing | Takes::Bytes(_) => Payload::default(),
        };
        Ok(Self { site: site.clone(), caller, parameters, headers: head.headers, body, received })
    }

    /// Who sent it.
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// A parameter of the path or the query, decoded.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name)?.as_str()
    }

    /// A parameter whose schema has a `minimum` and a `maximum`.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.parameters.get(name)?.as_u64()
    }

    /// A parameter that is an array: split at commas, or given repeatedly if it says `"explode": true`.
    pub fn list(&self, name: &str) -> Option<Vec<&str>> {
        self.parameters.get(name)?.as_array()?.iter().map(serde_json::Value::as_str).collect()
    }

    /// A header. One that is not UTF-8 reads as empty.
    pub fn header(&self, name: &str) -> Option<&str> {
        header(&self.headers, name)
    }

    /// The body, as it was sent.
    pub fn bytes(&self) -> &[u8] {
        &self.received
    }

    pub(super) fn body(&self) -> Value<'_> {
        self.body.value()
    }

    /// Runs a command, which is given the request's `queue` and `group` if it has them.
    pub(super) async fn ask(&self, command: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> Result<Reply, Problem> {
        let (queue, group) = (self.text("queue"), self.text("group"));
        ask(&self.site.handle, &self.caller, command, |map| {
            fields(map.put_some("queue", queue).put_some("groupId", group))
        })
        .await
    }

    pub(super) async fn job(&self, id: &str) -> Result<Reply, Problem> {
        self.ask("GetJob", |map| _ = map.put("id", id)).await
    }

    /// The overview of the request's queue. The engine takes any name for an empty queue, which would hide a slip.
    pub(super) async fn existing_queue(&self) -> Result<Reply, Problem> {
        let reply = self.ask("QueueOverview", |_| {}).await?;
        if reply.field("data").get("queues").and_then(Value::as_array).is_none_or(|queues| queues.len() == 0) {
            return Err(Problem::NotFound(format!("There is no queue {}.", self.text("queue").unwrap_or_default())));
        }
        Ok(reply)
    }
}

fn read_query(known: &[Parameter<'_>], query: &str) -> Result<HashMap<String, serde_json::Value>, Problem> {
    let given: Vec<_> = url::form_urlencoded::parse(query.as_bytes()).collect();
    if let Some((name, _)) = given.iter().find(|(name, _)| known.iter().all(|known| known.name() != name)) {
        let known: Vec<_> = known.iter().map(|known| known.name()).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(invalid(format!("There is no parameter {name:?}. This operation takes {known}.")));
    }
    let read = |known: &Parameter<'_>| {
        let values: Vec<&str> = given.iter().filter(|(name, _)| name == known.name()).map(|(_, it)| &**it).collect();
        Ok((known.name().into(), known.read(&values)?))
    };
    known.iter().map(read).collect()
}

/// Insists on the media type, which a form on another site cannot send.
fn read_json(components: &Components, headers: &HeaderMap, bytes: &[u8], schema: &str) -> Result<Payload, Problem> {
    let media_type = header(headers, "content-type").and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case(JSON)) {
        return Err(Problem::NotJson);
    }
    let unreadable = |fault: &dyn std::fmt::Display| invalid(format!("The body cannot be read: {fault}"));
    let text = str::from_utf8(bytes).map_err(|fault| unreadable(&fault))?;
    // With no fields to check, it need not fit a payload's limits on size and numbers.
    if !components.has_fields(schema) {
        return serde_json::from_str::<IgnoredAny>(text)
            .map(|_| Payload::default())
            .map_err(|fault| unreadable(&fault));
    }
    let body = Payload::from_json(text).map_err(|fault| unreadable(&fault))?;
    components.check_fields(body.value(), schema)?;
    Ok(body)
}
