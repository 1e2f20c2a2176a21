//! Listing and fetching. None of it waits for a run.

use std::sync::Arc;

use semel_broker::mount::{Call, Problem, Response};
use semel_stream::archive::{ArchiveError, Query};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::key_of;
use super::receipt::{JSON, PDF, XML, respond, wanted};
use crate::{PATIENCE, Set, Sets, on_one_of, problem};

pub(super) async fn sets(sets: Sets, call: Call) -> Result<Response, Problem> {
    let describe = |set: &Arc<Set>| {
        let channel = |send: semel_documents::SendSpec| json!({"name": send.documents.channel.unwrap_or_default(), "mail": send.mail.is_some()});
        let mut channels: Vec<_> = set.carriers().map(channel).collect();
        channels.dedup();
        let (reading, numbered) = (&set.spec.reading, set.spec.number.is_some());
        json!({"name": set.name, "key": reading.key, "grouped": reading.group, "numbered": numbered, "channels": channels})
    };
    let seen: Vec<_> = sets.iter().filter(|set| call.caller().sees_set(&set.name)).map(describe).collect();
    Ok(Response::json(200, &json!({"sets": seen})))
}

fn query_of(call: &Call) -> Result<Query, Problem> {
    fn read<T: DeserializeOwned>(call: &Call, name: &str) -> Result<Option<T>, Problem> {
        let read = call.text(name).map(|text| serde_json::from_value(Value::from(text))).transpose();
        read.map_err(|error| Problem::invalid(format!("`{name}` cannot be read: {error}")))
    }
    let list = |name| call.list(name).unwrap_or_default().into_iter().map(String::from).collect::<Vec<_>>();
    let mut query = Query::default();
    (query.keys, query.conditions, query.fields) = (list("key"), list("where"), list("field"));
    query.keys.sort();
    query.keys.dedup();
    (query.number, query.after) = (read(call, "number")?, read(call, "after")?);
    (query.since, query.until) = (read(call, "since")?, read(call, "until")?);
    (query.status, query.delivery) = (read(call, "status")?, read(call, "delivery")?);
    query.channel = read(call, "channel")?.unwrap_or_default();
    Ok(query)
}

pub(super) async fn list(sets: Sets, call: Call) -> Result<Response, Problem> {
    let (set, query) = (sets.of(&call)?, query_of(&call)?);
    // Those that are named come all at once.
    let limit = call.number("limit").filter(|_| query.keys.is_empty()).map_or(usize::MAX, |limit| limit as usize);
    on_one_of((sets.reading, PATIENCE), move || {
        let (mut documents, mut has_more) = (Vec::new(), false);
        let found = set.on_demand.archive().map_err(problem::of)?.find(&query, |overview| {
            has_more = documents.len() == limit;
            documents.extend((!has_more).then_some(overview));
            !has_more
        });
        let unsearched = match found {
            // An earlier page may have had the field.
            Err(ArchiveError::NoField(_)) if query.after.is_some() => Default::default(),
            found => found.map_err(problem::of)?,
        };
        let next = documents.last().filter(|_| has_more).map(|last| &last.file);
        let unsearched = unsearched.without_record + unsearched.without_receipt;
        Ok(Response::json(200, &json!({"documents": documents, "next": next, "unsearched": unsearched})))
    })
    .await
}

pub(super) async fn fetch(sets: Sets, call: Call) -> Result<Response, Problem> {
    let (set, key, media_type) = (sets.of(&call)?, key_of(&call)?, wanted(&call, &[JSON, PDF, XML]));
    let revision = call.number("revision").map(|revision| revision as u32);
    on_one_of((sets.reading, PATIENCE), move || {
        let mut archive = set.on_demand.archive().map_err(problem::of)?;
        let (document, status) = archive.receipt(&key, revision).map_err(problem::of)?;
        let (revision, no_xml) =
            (Some(document.revision), || Problem::not_found("This revision has no XML beside it."));
        let file = match media_type {
            PDF => Some(archive.bytes(&key, revision, &*set.renderer()).map_err(problem::of)?),
            XML => Some(archive.xml(&key, revision, &*set.renderer()).map_err(problem::of)?.ok_or_else(no_xml)?),
            _ => None,
        };
        Ok(respond(200, &set.name, (&document, status), file.map(|bytes| (media_type, bytes))))
    })
    .await
}

pub(super) async fn history(sets: Sets, call: Call) -> Result<Response, Problem> {
    let (set, key) = (sets.of(&call)?, key_of(&call)?);
    on_one_of((sets.reading, PATIENCE), move || {
        let dossier = set.on_demand.archive().map_err(problem::of)?.dossier(&key).map_err(problem::of)?;
        // Not by way of a `Value`, which would sort a record's fields and round its numbers.
        let body = serde_json::to_vec(&dossier).map_err(|error| Problem::new(500, "failed", error.to_string()))?;
        Ok(Response::bytes(200, JSON, body))
    })
    .await
}
