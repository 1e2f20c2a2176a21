//! Replies, as whole frames that are ready to send.

use crate::command::ReqId;
use crate::frame::{self, TooLarge};
use crate::msgpack::MapWriter;

/// A success with the fields that `fields` adds, or an error reply if that would not fit in a frame.
pub fn ok(id: &ReqId, fields: impl FnOnce(&mut MapWriter<'_>)) -> Vec<u8> {
    try_ok(id, fields).map_or_else(|too_large| error(id, &too_large.to_string()), |(frame, ())| frame)
}

/// A success with the fields that `fields` adds, and what `fields` returned.
pub fn try_ok<T>(id: &ReqId, fields: impl FnOnce(&mut MapWriter<'_>) -> T) -> Result<(Vec<u8>, T), TooLarge> {
    build(id, true, fields)
}

/// A refusal. A very long message is cut.
pub fn error(id: &ReqId, message: &str) -> Vec<u8> {
    let message = &message[..message.floor_char_boundary(crate::limits::TEXT_BYTES)];
    let built = build(id, false, |reply| {
        reply.put("error", message);
    });
    built.map(|(frame, ())| frame).expect("a request id and a cut message are far smaller than a frame")
}

fn build<T>(id: &ReqId, ok: bool, fields: impl FnOnce(&mut MapWriter<'_>) -> T) -> Result<(Vec<u8>, T), TooLarge> {
    let mut out = Vec::with_capacity(128);
    let value =
        frame::write(&mut out, |body| fields(MapWriter::new(body).put("ok", ok).put_some("reqId", id.value())))?;
    Ok((out, value))
}
