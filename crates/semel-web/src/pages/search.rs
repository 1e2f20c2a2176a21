//! Finding documents by what a person types into one box.

use std::sync::Arc;

use semel_broker::Role;
use semel_broker::mount::{Call, Operation, Response};
use semel_stream::archive::{ArchiveError, Query};
use semel_stream::record::Pattern;
use serde_json::json;

use super::{Offices, window};
use crate::Set;
use crate::office::{Office, OfficeError};

const FIELDS_SHOWN: usize = 2;

pub(super) fn operation(offices: &Arc<Offices>) -> Operation {
    Operation::get("/sets/{set}/search", "searchDocuments", Role::Read, offices.serve(search))
        .summary("The documents that have some text in their key, their number or any field")
        .parameters(&["searchText", "searchDelivery", "offset", "limit"])
        .gives("Found")
}

/// The fields that say whom a document is for.
fn telling_fields(set: &Set) -> Vec<String> {
    let addresses = set.sends.iter().filter_map(|send| send.mail.as_ref()).flat_map(|mail| &mail.to);
    let mut fields = Vec::new();
    for mut pattern in addresses.chain(&set.spec.name).filter_map(|text| Pattern::prose(text).ok()) {
        for field in pattern.fields_mut() {
            if !fields.contains(field) && fields.len() < FIELDS_SHOWN {
                fields.push(field.clone());
            }
        }
    }
    fields
}

fn search(office: &Arc<Office>, call: &Call) -> Result<Response, OfficeError> {
    let (set, (offset, limit)) = (&office.set, window(call));
    let mut query = Query::default();
    query.channel = set.carriers().next().and_then(|send| send.documents.channel).unwrap_or_default();
    query.delivery = call.text("delivery").map(|state| serde_json::from_value(json!(state))).transpose()?;
    query.fields = telling_fields(set);
    let text = call.text("text").map(str::trim).filter(|text| !text.is_empty());

    let mut archive = set.on_demand.archive()?;
    let mut find = |query: &Query| {
        let (mut seen, mut documents) = (0_usize, Vec::new());
        let unsearched = archive.find(query, |overview| {
            seen += 1;
            if seen > offset && documents.len() < limit {
                documents.push(overview);
            }
            seen <= offset.saturating_add(limit)
        })?;
        Ok::<_, ArchiveError>(json!({
            "documents": documents,
            "fields": query.fields,
            "total": (seen <= offset.saturating_add(limit)).then_some(seen),
            "unsearched": unsearched.without_record + unsearched.without_receipt,
            "sends": set.carriers().next().is_some(),
        }))
    };
    // `city=York` asks for one field, unless no record has such a field.
    if let Some((field, _)) = text.and_then(|text| text.split_once('=')) {
        let mut query = query.clone();
        query.conditions.extend(text.map(String::from));
        let field = field.trim_end_matches('!').trim().to_owned();
        query.fields.retain(|shown| *shown != field);
        query.fields.push(field);
        match find(&query) {
            Err(ArchiveError::NoField(_)) => {}
            found => return Ok(Response::json(200, &found?)),
        }
    }
    query.text = text.map(String::from);
    Ok(Response::json(200, &find(&query)?))
}
