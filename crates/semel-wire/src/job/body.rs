use bytes::Bytes;

use crate::msgpack::{Encode, MapWriter, Value, take};

/// The first byte of a packed body, so that a stored one says which layout it has.
const LAYOUT: u8 = 1;

/// The parts of a job that may be large and that running it does not change.
///
/// They are packed once, as the command is parsed, and afterwards only copied into replies.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Body<'a> {
    /// The name: a string.
    pub name: Value<'a>,
    /// A boolean that is only echoed, since every job is stored durably.
    pub durable: Value<'a>,
    /// An array, nearly always of strings.
    pub tags: Value<'a>,
    /// The ids of the jobs that it waits for: an array of strings.
    pub depends_on: Value<'a>,
    /// The ids of its children: an array of strings.
    pub children_ids: Value<'a>,
    /// The id of its parent: a string or nil.
    pub parent_id: Value<'a>,
    /// The payload, byte for byte as it was sent.
    pub data: Value<'a>,
}

impl Default for Body<'_> {
    fn default() -> Self {
        let none = Value::trusted(&[0x90]);
        Self {
            name: Value::trusted(b"\xa7default"),
            durable: Value::trusted(&[0xc2]),
            tags: none,
            depends_on: none,
            children_ids: none,
            parent_id: Value::NIL,
            data: Value::trusted(&[0xd4, 0, 0]),
        }
    }
}

impl<'a> Body<'a> {
    /// Packs the fields into one buffer.
    pub fn pack(&self) -> Bytes {
        let Self { name, durable, tags, depends_on, children_ids, parent_id, data } = *self;
        let fields = [name, durable, tags, depends_on, children_ids, parent_id, data].map(Value::bytes);
        let mut packed = Vec::with_capacity(1 + fields.iter().map(|field| field.len()).sum::<usize>());
        packed.push(LAYOUT);
        fields.iter().for_each(|field| packed.extend_from_slice(field));
        packed.into()
    }

    /// Reads what [`pack`](Self::pack) wrote, without walking the payload.
    pub fn unpack(packed: &'a [u8]) -> Option<Self> {
        let rest = &mut packed.strip_prefix(&[LAYOUT])?;
        Some(Self {
            name: take(rest)?,
            durable: take(rest)?,
            tags: take(rest)?,
            depends_on: take(rest)?,
            children_ids: take(rest)?,
            parent_id: take(rest)?,
            data: Value::trusted(rest),
        })
    }

    /// The ids in [`depends_on`](Self::depends_on).
    pub fn dependencies(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.depends_on.as_array().unwrap_or_default().filter_map(Value::as_str)
    }

    /// The ids in [`children_ids`](Self::children_ids).
    pub fn children(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.children_ids.as_array().unwrap_or_default().filter_map(Value::as_str)
    }
}

/// Copies a map with some keys set or, for `None`, removed. Any other value is copied unchanged.
pub fn with_entries(data: Value<'_>, entries: &[(&str, Option<&dyn Encode>)]) -> Vec<u8> {
    let Some(existing) = data.as_map() else { return data.bytes().to_vec() };
    let mut out = Vec::with_capacity(data.bytes().len() + 64);
    let mut map = MapWriter::new(&mut out);
    for (key, value) in existing.filter(|(key, _)| !entries.iter().any(|(name, _)| key.as_str() == Some(name))) {
        let out = map.entries(1);
        key.encode(out);
        value.encode(out);
    }
    for (key, value) in entries {
        map.put_some(key, *value);
    }
    drop(map);
    out
}
