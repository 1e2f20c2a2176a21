//! Giving the engine a wire command, and its refusals a status.

use std::sync::Arc;

use bytes::Bytes;
use semel_wire::msgpack::{MapWriter, Value};

use crate::access::{Caller, FORBIDDEN};
use crate::handle::Handle;
use crate::http::problem::Problem;
use crate::request::Request;
use crate::session::INTERNAL_ERROR;

/// The map with which the engine accepted a command.
pub(super) struct Reply(Bytes);

impl Reply {
    pub(super) fn field(&self, key: &str) -> Value<'_> {
        field(self.all(), key)
    }

    pub(super) fn all(&self) -> Value<'_> {
        Value::trusted(&self.0)
    }
}

/// Nil if the map lacks it.
pub(super) fn field<'a>(map: Value<'a>, key: &str) -> Value<'a> {
    map.get(key).unwrap_or(Value::NIL)
}

pub(super) async fn ask(
    handle: &Arc<Handle>,
    caller: &Caller,
    command: &str,
    fields: impl FnOnce(&mut MapWriter<'_>),
) -> Result<Reply, Problem> {
    let (request, bytes) = {
        let mut body = Vec::new();
        fields(MapWriter::new(&mut body).put("cmd", command));
        (Request::parse(&body), body.len())
    };
    if let Err(refusal) = &request.asked {
        return Err(Problem::Invalid(refusal.to_string()));
    }
    let why = || if caller.is_revoked() { "The token was revoked or changed" } else { "The broker is stopping" };
    let reply = Reply(handle.call(caller, request, bytes).await.ok_or_else(|| Problem::Unavailable(why()))?);
    reply.field("error").as_str().map(problem).map_or(Ok(reply), Err)
}

/// The wire protocol has no error codes. Its clients match these words too, so they do not change.
pub(in crate::http) fn problem(refusal: &str) -> Problem {
    match refusal {
        INTERNAL_ERROR => Problem::Unavailable("Storage is failing"),
        _ if refusal.starts_with(FORBIDDEN) => Problem::Forbidden(refusal.into()),
        "Storage is full" => Problem::Unavailable("Storage is full"),
        "Job not found" => Problem::NotFound("There is no job with this id. It may have been removed.".into()),
        "Cron job not found" => Problem::NotFound("There is no schedule with this name.".into()),
        "Webhook not found" => Problem::NotFound("There is no webhook with this id.".into()),
        _ if refusal.starts_with("Webhook call not found") => {
            Problem::NotFound("The webhook has no failed call with this delivery id.".into())
        }
        _ if refusal.starts_with("Step not found") => Problem::NotFound("The job has no step with this name.".into()),
        _ if refusal.starts_with("Operation key ") => Problem::KeyReused,
        _ if refusal.starts_with("Invalid ") => Problem::Invalid(refusal.into()),
        _ => Problem::Conflict(refusal.into()),
    }
}
