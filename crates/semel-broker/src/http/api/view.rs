//! From the engine's replies to JSON. No tree of values is built, so job data keeps the order of its keys.

use semel_wire::msgpack::{MapWriter, Value};

use super::Answer;
use super::engine::field;
use crate::http::limits::PREVIEW_BYTES;

const SUMMARY_FIELDS: &[&str] = &[
    "id",
    "queue",
    "name",
    "priority",
    "attempts",
    "maxAttempts",
    "groupId",
    "progress",
    "createdAt",
    "runAt",
    "startedAt",
];

pub(super) const NOTHING: Answer = Ok(Vec::new());

pub(super) fn json(value: Value<'_>) -> Answer {
    let mut text = serde_json::to_vec(&value).expect("a value gives its map keys as strings");
    text.push(b'\n');
    Ok(text)
}

pub(super) fn object(fields: impl FnOnce(&mut MapWriter<'_>)) -> Answer {
    let mut packed = Vec::new();
    fields(&mut MapWriter::new(&mut packed));
    json(Value::trusted(&packed))
}

pub(super) fn items(list: Value<'_>) -> impl Iterator<Item = Value<'_>> {
    list.as_array().unwrap_or_default()
}

/// Copies these fields, as null where they are missing.
pub(super) fn copy(to: &mut MapWriter<'_>, from: Value<'_>, keys: &[&str]) {
    keys.iter().for_each(|key| _ = to.put(key, field(from, key)));
}

/// A job in a listing, whose size does not depend on its data.
pub(super) fn summary(to: &mut MapWriter<'_>, job: Value<'_>, state: &str, error: Value<'_>) {
    copy(to, job, SUMMARY_FIELDS);
    to.put("state", state).put("endedAt", ended_at(job, state));
    let error = error.as_str().map(|error| shortened(error.as_bytes()));
    to.put("error", error).put("dataPreview", preview(field(job, "data")));
}

pub(super) fn ended_at<'a>(job: Value<'a>, state: &str) -> Option<Value<'a>> {
    match state {
        "failed" => items(field(job, "timeline")).last()?.get("timestamp"),
        _ => job.get("completedAt"),
    }
}

fn preview(data: Value<'_>) -> String {
    let mut buffer = [0; PREVIEW_BYTES + 1];
    let mut room = &mut buffer[..];
    // It fails once the buffer is full, which spares encoding the rest.
    _ = serde_json::to_writer(&mut room, &data);
    let unused = room.len();
    shortened(&buffer[..buffer.len() - unused])
}

fn shortened(text: &[u8]) -> String {
    let start = text[..text.len().min(PREVIEW_BYTES)].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    if start.len() < text.len() { format!("{start}…") } else { start.to_owned() }
}
