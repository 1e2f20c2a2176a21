//! Sending one more copy, by a carrier that the set names.

use semel_broker::Role;
use semel_broker::mount::{Call, Problem, Response};
use semel_documents::{Channel, Error, SendSpec};
use semel_stream::archive::Query;
use serde::Deserialize;
use serde_json::json;

use super::key_of;
use crate::{PATIENCE, Set, Sets, on_one_of, problem};

const MAX_KEY_BYTES: usize = 256;

#[derive(Deserialize)]
struct NewCopy {
    channel: Option<Channel>,
    to: Option<String>,
    revision: Option<u32>,
    again: Option<bool>,
}

pub(super) async fn send(sets: Sets, call: Call) -> Result<Response, Problem> {
    let (set, key) = (sets.of(&call)?, key_of(&call)?);
    let request = call.header("idempotency-key").filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let request = request.map(String::from).ok_or_else(|| {
        Problem::invalid(format!(
            "Send a header Idempotency-Key of 1 to {MAX_KEY_BYTES} bytes that is new for each copy, so that a repeat \
             of this request sends nothing."
        ))
    })?;
    let NewCopy { channel, to, revision, again } = serde_json::from_slice(call.bytes())
        .map_err(|error| Problem::invalid(format!("The body cannot be read: {error}")))?;
    if to.is_some() && !call.caller().may(Role::Admin) {
        return Err(Problem::new(403, "forbidden", "Only an admin may send a document to another address."));
    }
    if to.as_ref().is_some_and(|to| !to.contains('@') || to.contains(['{', '}'])) {
        return Err(Problem::invalid("`to` must be an address, such as orders@example.com."));
    }
    on_one_of((sets.sending, PATIENCE), move || {
        let mut spec = carrier(&set, channel, &key, to.is_some())?;
        spec.documents.again = again.unwrap_or(true);
        if let Some(to) = &to {
            let mail = spec.mail.as_mut().ok_or_else(|| Problem::invalid("`to` is for a channel that sends mail."))?;
            mail.to = vec![to.clone()];
        }
        match set.on_demand.send(&spec, &key, revision, &request) {
            Err(error @ Error::Mail(_)) if to.is_some() => Err(Problem::invalid(error.to_string())),
            sent => Ok(Response::json(200, &json!(sent.map_err(problem::of)?))),
        }
    })
    .await
}

/// The first of a channel's tables whose conditions the document meets. They choose among the recipients in the
/// records, so a copy that `is_redirected` takes the first table if it meets none.
fn carrier(set: &Set, channel: Option<Channel>, key: &str, is_redirected: bool) -> Result<SendSpec, Problem> {
    let channel_of = |spec: &SendSpec| spec.documents.channel.clone().unwrap_or_default();
    let mut specs: Vec<_> = set.carriers().collect();
    let only = specs.first().map(channel_of).filter(|first| specs.iter().all(|spec| channel_of(spec) == *first));
    let channel = channel.or(only).unwrap_or_default();
    specs.retain(|spec| channel_of(spec) == channel);
    let Some(first) = specs.first().cloned() else {
        let detail =
            format!("This set sends nothing by the channel `{channel}`. /api/v1/documents lists its channels.");
        return Err(Problem::new(409, "conflict", detail));
    };
    if first.documents.conditions.is_empty() {
        return Ok(first);
    }
    let mut archive = set.on_demand.archive().map_err(problem::of)?;
    archive.receipt(key, None).map_err(problem::of)?;
    for spec in specs {
        let (mut query, mut is_met) = (Query::default(), false);
        (query.keys, query.conditions) = (vec![key.into()], spec.documents.conditions.clone());
        let meet = |_| {
            is_met = true;
            false
        };
        archive.find(&query, meet).map_err(problem::of)?;
        if is_met {
            return Ok(spec);
        }
    }
    let detail = format!("The set's `where` leaves this document out of the channel `{channel}`, so it is not sent.");
    if is_redirected { Ok(first) } else { Err(Problem::new(409, "conflict", detail)) }
}
