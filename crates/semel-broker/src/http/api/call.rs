//! A request that has been read, and checked against its operation's description.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{FromRequestParts, RawPathParams, Request};
use axum::http::HeaderMap;
use bytes::Bytes;
use semel_wire::msgpack::{MapWriter, Value};
use semel_wire::payload::Payload;

use super::Operation;
use super::description::{Parameter, check_fields};
use super::engine::{Reply, ask};
use crate::handle::Handle;
use crate::http::Site;
use crate::http::guard::header;
use crate::http::problem::Problem;

pub(super) struct Call {
    handle: Arc<Handle>,
    /// Those of the path and of the query, by name.
    parameters: HashMap<String, serde_json::Value>,
    pub(super) headers: HeaderMap,
    body: Payload,
    /// Keeps the body counted against the limit on memory.
    _received: Bytes,
}

fn invalid(fault: impl ToString) -> Problem {
    Problem::Invalid(fault.to_string())
}

impl Call {
    pub(super) async fn receive(site: &Site, operation: &Operation, request: Request) -> Result<Self, Problem> {
        let (mut head, body) = request.into_parts();
        let mut parameters = read_query(operation, head.uri.query().unwrap_or_default())?;
        let path = RawPathParams::from_request_parts(&mut head, &()).await.map_err(invalid)?;
        parameters.extend(path.iter().map(|(name, value)| (name.to_owned(), value.into())));

        let received = site.memory.receive(body).await?;
        let body = match operation.body {
            Some(schema) => read_json(&head.headers, &received, schema)?,
            None if received.is_empty() || received == "{}" => Payload::default(),
            // Ignoring `{"group": "a"}` would pause a whole queue.
            None => return Err(invalid("This operation takes no body.")),
        };
        Ok(Self { handle: site.handle.clone(), parameters, headers: head.headers, body, _received: received })
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.parameters.get(name)?.as_str()
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.parameters.get(name)?.as_u64()
    }

    pub(super) fn list(&self, name: &str) -> Option<Vec<&str>> {
        self.parameters.get(name)?.as_array()?.iter().map(serde_json::Value::as_str).collect()
    }

    pub(super) fn body(&self) -> Value<'_> {
        self.body.value()
    }

    /// Runs a command, which is given the request's `queue` and `group` if it has them.
    pub(super) async fn ask(&self, command: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> Result<Reply, Problem> {
        let (queue, group) = (self.text("queue"), self.text("group"));
        ask(&self.handle, command, |map| fields(map.put_some("queue", queue).put_some("groupId", group))).await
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

fn read_query(operation: &Operation, query: &str) -> Result<HashMap<String, serde_json::Value>, Problem> {
    let mut given = HashMap::new();
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        if !Parameter::all_of(operation).any(|known| known.name() == name) {
            let known: Vec<_> = Parameter::all_of(operation).map(Parameter::name).collect();
            let known = if known.is_empty() { "none".into() } else { known.join(", ") };
            return Err(invalid(format!("There is no parameter {name:?}. This operation takes {known}.")));
        }
        if given.insert(name.clone(), value).is_some() {
            return Err(invalid(format!("The parameter {name} is given twice.")));
        }
    }
    let read = |known: Parameter| Ok((known.name().into(), known.read(given.get(known.name()).map(AsRef::as_ref))?));
    Parameter::all_of(operation).map(read).collect()
}

/// Insists on the media type, which a form on another site cannot send.
fn read_json(headers: &HeaderMap, bytes: &[u8], schema: &str) -> Result<Payload, Problem> {
    let media_type = header(headers, "content-type").and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|media_type| media_type.trim().eq_ignore_ascii_case("application/json")) {
        return Err(Problem::NotJson);
    }
    let unreadable = |fault: &dyn std::fmt::Display| invalid(format!("The body cannot be read: {fault}"));
    let text = str::from_utf8(bytes).map_err(|fault| unreadable(&fault))?;
    let body = Payload::from_json(text).map_err(|fault| unreadable(&fault))?;
    check_fields(body.value(), schema)?;
    Ok(body)
}
