//! Requests and replies.

use std::fmt::Display;
use std::time::Duration;

use bytes::Bytes;
use semel_wire::frame;
use semel_wire::msgpack::{self, Encode, MapWriter, Value};
use semel_wire::options::millis;
use serde::Deserialize;

use crate::{Error, Payload};

/// A command with its arguments encoded, so that every local fault is known before a socket is needed.
pub(crate) struct Request {
    pub(crate) command: &'static str,
    /// How long the broker may rightly hold the request, on top of the connection's timeout.
    pub(super) parks_for: Duration,
    /// What the broker must have announced. An older one would ignore the argument that relies on it.
    pub(super) capability: Option<&'static str>,
    entries: Vec<u8>,
    len: u32,
}

impl Request {
    pub(crate) fn new(command: &'static str) -> Self {
        Self { command, parks_for: Duration::ZERO, capability: None, entries: Vec::new(), len: 0 }
    }

    pub(crate) fn put(mut self, key: &str, value: impl Encode) -> Self {
        key.encode(&mut self.entries);
        value.encode(&mut self.entries);
        self.len += 1;
        self
    }

    pub(crate) fn put_some(self, key: &str, value: Option<impl Encode>) -> Self {
        match value {
            Some(value) => self.put(key, value),
            None => self,
        }
    }

    /// Adds every entry of an encoded map.
    pub(crate) fn put_all(self, map: Value<'_>) -> Self {
        map.as_map().unwrap_or_default().named().fold(self, |request, (key, value)| request.put(key, value))
    }

    /// Makes this a long poll.
    pub(crate) fn park(self, timeout: Duration) -> Self {
        Self { parks_for: timeout, ..self.put("timeout", millis(timeout)) }
    }

    pub(crate) fn needs(self, capability: &'static str) -> Self {
        Self { capability: Some(capability), ..self }
    }

    pub(super) fn frame(&self, id: u64) -> Result<Vec<u8>, Error> {
        let mut out = Vec::with_capacity(self.entries.len() + 80);
        frame::write(&mut out, |body| {
            msgpack::map_header(body, self.len as usize + 2);
            ["cmd", self.command, "reqId", &id.to_string()].iter().for_each(|text| text.encode(body));
            body.extend_from_slice(&self.entries);
        })
        .map_err(|too_large| Error::TooLarge { command: self.command, bytes: too_large.bytes })?;
        Ok(out)
    }
}

/// Encodes the map that `write` fills.
pub(crate) fn map<E>(write: impl FnOnce(&mut MapWriter<'_>) -> Result<(), E>) -> Result<Payload, E> {
    let mut out = Vec::new();
    write(&mut MapWriter::new(&mut out))?;
    Ok(Value::trusted(&out).into())
}

/// A frame from the broker, with its top-level fields found once: a pull's reply can be megabytes long.
pub(crate) struct Message {
    body: Bytes,
    fields: Vec<(Bytes, Bytes)>,
}

impl Message {
    pub(super) fn parse(body: Bytes) -> Result<Self, String> {
        let value = Value::parse(&body).map_err(|malformed| malformed.to_string())?;
        let entries = value.as_map().ok_or("a frame is not a map")?.named();
        let fields = entries.map(|(key, value)| (body.slice_ref(key.as_bytes()), body.slice_ref(value.bytes())));
        Ok(Self { fields: fields.collect(), body: body.clone() })
    }

    /// A top-level field, which may be nil or "undefined".
    fn field(&self, key: &str) -> Option<Value<'_>> {
        self.fields.iter().find(|(name, _)| name == key.as_bytes()).map(|(_, value)| Value::trusted(value))
    }

    pub(crate) fn get(&self, key: &str) -> Option<Value<'_>> {
        self.field(key).filter(|value| !value.is_nil())
    }
}

/// The answer to a command that the broker accepted.
pub(crate) struct Reply {
    command: &'static str,
    message: Message,
}

impl Reply {
    pub(super) fn new(command: &'static str, message: Message) -> Result<Self, Error> {
        let reply = Self { command, message };
        if reply.field("ok")? {
            return Ok(reply);
        }
        match reply.field::<String>("error")? {
            message if command == "Auth" || message == "Not authenticated" => Err(Error::Auth(message)),
            message => Err(Error::Refused { command, message }),
        }
    }

    pub(crate) fn malformed(&self, problem: impl Display) -> Error {
        Error::Protocol { command: self.command, problem: problem.to_string() }
    }

    /// A top-level field that is not nil, still encoded.
    pub(crate) fn get(&self, key: &str) -> Option<Value<'_>> {
        self.message.get(key)
    }

    pub(crate) fn whole(&self) -> Value<'_> {
        Value::trusted(&self.message.body)
    }

    /// A part of this reply, sharing its memory.
    pub(crate) fn share(&self, part: Value<'_>) -> Bytes {
        self.message.body.slice_ref(part.bytes())
    }

    pub(crate) fn decode<'a, T: Deserialize<'a>>(&self, what: &str, value: Value<'a>) -> Result<T, Error> {
        T::deserialize(value).map_err(|error| self.malformed(format_args!("{what}: {error}")))
    }

    /// A top-level field. One that is missing reads as nil, which only an `Option` accepts.
    pub(crate) fn field<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, Error> {
        self.decode(key, self.message.field(key).unwrap_or(Value::NIL))
    }

    /// A field of the `data` envelope, which must be there even if the field is optional.
    pub(crate) fn data<'a, T: Deserialize<'a>>(&'a self, key: &str) -> Result<T, Error> {
        let data = self.get("data").filter(|data| data.as_map().is_some());
        let data = data.ok_or_else(|| self.malformed("`data` is not a map"))?;
        self.decode(key, data.get(key).unwrap_or(Value::NIL))
    }
}
