//! Finds objects, and parses each only when it is asked for. Most of a tagged document is never looked at.

use std::cell::{Cell, OnceCell};
use std::collections::HashMap;

use super::index::{Index, Place};
use super::parser::Parser;
use super::{Dict, Id, IndexStyle, Object, Value, inflate};
use crate::error::{Error, Result, malformed};

/// For all of a file's object streams together.
const MAX_UNPACKED_BYTES: usize = 256 << 20;

pub(crate) struct Reader<'a> {
    bytes: &'a [u8],
    index: Index<'a>,
    object_streams: HashMap<u32, OnceCell<ObjectStream>>,
    unpacked_bytes: Cell<usize>,
}

struct ObjectStream {
    data: Vec<u8>,
    offsets: HashMap<u32, usize>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Result<Self> {
        if !bytes.starts_with(b"%PDF-") {
            return Err(malformed("it does not start with %PDF"));
        }
        let index = Index::read(bytes)?;
        let object_streams = index.places.values().filter_map(|place| match place {
            Place::Packed { stream } => Some((*stream, OnceCell::new())),
            _ => None,
        });
        Ok(Self { bytes, object_streams: object_streams.collect(), index, unpacked_bytes: Cell::new(0) })
    }

    pub(crate) fn trailer(&self) -> &Dict<'a> {
        &self.index.trailer
    }

    pub(crate) fn bytes(&self) -> &'a [u8] {
        self.bytes
    }

    /// Where the newest section of the index starts, and how it is written.
    pub(crate) fn newest_section(&self) -> (usize, IndexStyle) {
        (self.index.start, self.index.style)
    }

    /// The lowest number above all objects.
    pub(crate) fn unused_number(&self) -> u32 {
        let listed = self.index.places.keys().max().map_or(1, |highest| highest + 1);
        listed.max(self.trailer().get("Size").number().unwrap_or(0))
    }

    /// Every object, in order.
    pub(crate) fn ids(&self) -> Vec<Id> {
        let ids = self.index.places.iter().filter_map(|(&number, place)| match *place {
            Place::Free => None,
            Place::At { generation, .. } => Some(Id { number, generation }),
            Place::Packed { .. } => Some(Id::new(number)),
        });
        let mut ids: Vec<_> = ids.filter(|id| id.number > 0).collect();
        ids.sort_unstable();
        ids
    }

    /// What stands between `obj` and `endobj` for each object, in the file's order and without parsing it. The file
    /// must have one revision and a table, and nothing between its objects.
    pub(crate) fn written_objects(&self) -> Result<Vec<(Id, &'a [u8])>> {
        let edited = || Error::Unsupported("it is not as an exporter writes it".into());
        let mut starts = Vec::with_capacity(self.index.places.len());
        for (&number, place) in &self.index.places {
            match *place {
                Place::Free => {}
                Place::At { offset, generation: 0 } => starts.push((offset, Id::new(number))),
                _ => return Err(edited()),
            }
        }
        let has_gaps = self.unused_number() as usize > self.index.places.len();
        if self.trailer().has("Prev") || self.index.style != IndexStyle::Table || has_gaps {
            return Err(edited());
        }
        starts.sort_unstable();
        let ends = starts.iter().skip(1).map(|&(offset, _)| offset).chain([self.index.start]);
        let written = |(&(start, id), end): (&(usize, Id), usize)| {
            let mut parser = Parser::new(self.bytes.get(start..end)?.trim_ascii_end().strip_suffix(b"endobj")?, 0);
            (parser.object_header().ok()? == id).then(|| (id, parser.rest().trim_ascii()))
        };
        starts.iter().zip(ends).map(written).collect::<Option<_>>().ok_or_else(edited)
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.trailer().has("Encrypt")
    }

    pub(crate) fn catalog(&self) -> Result<Dict<'_>> {
        self.dict(self.trailer().get("Root"))?.ok_or_else(|| malformed("it has no catalog"))
    }

    /// Such as `1.7`.
    pub(crate) fn version(&self) -> Result<[u8; 3]> {
        let version = |text: &[u8]| match *text {
            [major @ b'1'..=b'9', b'.', minor @ b'0'..=b'9', ..] => Some([major, b'.', minor]),
            _ => None,
        };
        let raised = if let Value::Name(name) = self.catalog()?.get("Version") { version(name) } else { None };
        version(&self.bytes["%PDF-".len()..]).max(raised).ok_or_else(|| malformed("it has no version"))
    }

    /// An object that does not exist is null, as the standard says.
    pub(crate) fn object(&self, id: Id) -> Result<Object<'_>> {
        self.object_with(id, |length| Ok(self.resolve(length)?.number()))
    }

    fn object_with<'r>(
        &'r self,
        id: Id,
        length_of: impl FnOnce(&Value<'r>) -> Result<Option<usize>>,
    ) -> Result<Object<'r>> {
        let Some(mut parser) = self.find(id)? else { return Ok(Value::Null.into()) };
        match parser.value()? {
            Value::Dict(dict) if parser.eat("stream") => {
                let length = length_of(dict.get("Length"))?.ok_or_else(|| parser.expected("a stream with a length"))?;
                Ok(Object::stream(dict, parser.stream_data(length)?))
            }
            value => Ok(value.into()),
        }
    }

    /// Follows a reference. Of a stream it gives the dictionary.
    pub(crate) fn resolve<'r>(&'r self, value: &Value<'r>) -> Result<Value<'r>> {
        match value {
            Value::Ref(id) => self.find(*id)?.map_or(Ok(Value::Null), |mut parser| parser.value()),
            direct => Ok(direct.clone()),
        }
    }

    pub(crate) fn dict<'r>(&'r self, value: &Value<'r>) -> Result<Option<Dict<'r>>> {
        Ok(if let Value::Dict(dict) = self.resolve(value)? { Some(dict) } else { None })
    }

    pub(crate) fn array<'r>(&'r self, value: &Value<'r>) -> Result<Vec<Value<'r>>> {
        Ok(if let Value::Array(items) = self.resolve(value)? { items } else { Vec::new() })
    }

    fn find(&self, id: Id) -> Result<Option<Parser<'_>>> {
        match self.index.places.get(&id.number) {
            Some(&Place::At { offset, generation }) if generation == id.generation => {
                let mut parser = Parser::new(self.bytes, offset);
                if parser.object_header().ok() != Some(id) {
                    return Err(malformed(format!("object {} is not at byte {offset}", id.number)));
                }
                Ok(Some(parser))
            }
            Some(&Place::Packed { stream }) if id.generation == 0 => {
                let ObjectStream { data, offsets } = self.object_stream(stream)?;
                let offset =
                    offsets.get(&id.number).ok_or_else(|| malformed(format!("object {} is lost", id.number)))?;
                Ok(Some(Parser::new(data, *offset)))
            }
            _ => Ok(None),
        }
    }

    fn object_stream(&self, number: u32) -> Result<&ObjectStream> {
        let cell = &self.object_streams[&number];
        if let Some(unpacked) = cell.get() {
            return Ok(unpacked);
        }
        if self.is_encrypted() {
            return Err(Error::Encrypted);
        }
        // Neither the stream nor its length may be packed in turn, which rules out loops.
        let is_packed = |number| matches!(self.index.places.get(&number), Some(Place::Packed { .. }));
        let damaged = || malformed(format!("object stream {number} is damaged"));
        if is_packed(number) {
            return Err(damaged());
        }
        let object = self.object_with(Id::new(number), |length| match length {
            Value::Ref(id) if is_packed(id.number) => Ok(None),
            length => Ok(self.resolve(length)?.number()),
        })?;
        let Object { value: Value::Dict(dict), stream: Some(data) } = object else { return Err(damaged()) };
        let data = inflate::decode(&dict, &data)?.into_owned();
        self.unpacked_bytes.update(|bytes| bytes + data.len());
        if self.unpacked_bytes.get() > MAX_UNPACKED_BYTES {
            return Err(Error::Unsupported(format!("its objects unpack to over {} MiB", MAX_UNPACKED_BYTES >> 20)));
        }

        let (count, first) = dict.get("N").number::<u32>().zip(dict.get("First").number()).ok_or_else(damaged)?;
        let mut parser = Parser::new(&data, 0);
        let offsets = (0..count).map(|_| Ok((parser.integer()?, parser.integer::<usize>()?.saturating_add(first))));
        let offsets = offsets.collect::<Result<_>>()?;
        Ok(cell.get_or_init(|| ObjectStream { data, offsets }))
    }
}
