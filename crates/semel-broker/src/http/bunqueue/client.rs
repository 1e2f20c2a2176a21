//! Running wire commands in a caller's name, and reading their replies.

use std::sync::Arc;

use bytes::Bytes;
use semel_wire::msgpack::{Items, MapWriter, Value};

use super::{Surface, packed};
use crate::Caller;
use crate::handle::Handle;
use crate::http::api::problem;
use crate::http::problem::Problem;
use crate::request::Request;

pub(super) struct Client {
    pub(super) handle: Arc<Handle>,
    pub(super) caller: Caller,
}

/// The map with which the engine accepted or refused a command.
pub(super) struct Reply(pub(super) Bytes);

impl Client {
    pub(super) fn new(surface: &Surface, caller: Caller) -> Self {
        Self { handle: surface.site.handle.clone(), caller }
    }

    /// A refusal is a reply like any other, unless it is about the token or the storage.
    pub(super) async fn run(&self, command: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> Result<Reply, Problem> {
        let (request, bytes) = request(command, fields);
        let reply = self.handle.call(&self.caller, request, bytes).await;
        let why = if self.caller.is_revoked() { "The token was revoked or changed" } else { "The broker is stopping" };
        let reply = Reply(reply.ok_or(Problem::Unavailable(why))?);
        match reply.refusal().map(problem) {
            Some(problem @ (Problem::Forbidden(_) | Problem::Unavailable(_))) => Err(problem),
            _ => Ok(reply),
        }
    }

    /// Runs a command that takes no field, and for which any refusal is a fault.
    pub(super) async fn ask(&self, command: &str) -> Result<Reply, Problem> {
        let reply = self.run(command, |_| {}).await?;
        reply.refusal().map(problem).map_or(Ok(reply), Err)
    }
}

/// The command, and its size in bytes.
pub(super) fn request(command: &str, fields: impl FnOnce(&mut MapWriter<'_>)) -> (Request, usize) {
    let body = packed(|map| fields(map.put("cmd", command)));
    (Request::parse(&body), body.len())
}

impl Reply {
    pub(super) fn all(&self) -> Value<'_> {
        Value::trusted(&self.0)
    }

    pub(super) fn at(&self, path: &str) -> Value<'_> {
        at(self.all(), path)
    }

    pub(super) fn list(&self, path: &str) -> Items<'_> {
        self.at(path).as_array().unwrap_or_default()
    }

    pub(super) fn refusal(&self) -> Option<&str> {
        self.at("error").as_str().filter(|_| self.at("ok").as_bool() == Some(false))
    }
}

/// What is under keys such as `data.stats`, or nil.
pub(super) fn at<'a>(map: Value<'a>, path: &str) -> Value<'a> {
    path.split('.').try_fold(map, Value::get).unwrap_or(Value::NIL)
}

pub(super) fn count(value: Value<'_>) -> u64 {
    value.as_f64().unwrap_or(0.0) as u64
}

pub(super) fn sum<'a>(maps: impl Iterator<Item = Value<'a>>, key: &str) -> u64 {
    maps.map(|map| count(at(map, key))).fold(0, u64::saturating_add)
}

/// Copies those of the keys, which spaces separate, that the map has.
pub(super) fn copy(to: &mut MapWriter<'_>, from: Value<'_>, keys: &str) {
    keys.split_whitespace().for_each(|key| _ = to.put_some(key, from.get_nullable(key)));
}
