//! The one way out for a user's value: every scalar passes the number rule here.

use std::fmt::Display;

use serde::ser::{self, Serialize};

use super::{MAX_DEPTH, MAX_INTEGER, Payload, PayloadError, transcode};
use crate::msgpack::{self, ArrayWriter, Bin, Encode, MapWriter, Nil, Value};

type Written = Result<(), PayloadError>;

pub(super) struct Writer<'a> {
    out: &'a mut Vec<u8>,
    depth: usize,
}

pub(super) fn inexact(integer: impl Display) -> PayloadError {
    PayloadError::new(format_args!(
        "the integer {integer} is beyond 2^53, where the protocol's numbers stop being exact; send it as a string"
    ))
}

impl<'a> Writer<'a> {
    pub(super) fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, depth: 0 }
    }

    fn write(self, value: impl Encode) -> Written {
        value.encode(self.out);
        Ok(())
    }

    fn integer(self, value: impl TryInto<i64> + Display + Copy) -> Written {
        match value.try_into() {
            Ok(exact) if exact.unsigned_abs() <= MAX_INTEGER => self.write(exact),
            _ => Err(inexact(value)),
        }
    }

    fn nested(self) -> Result<Self, PayloadError> {
        if self.depth == MAX_DEPTH {
            return Err(PayloadError::new(format_args!("lists and maps nest deeper than {MAX_DEPTH} levels")));
        }
        Ok(Self { depth: self.depth + 1, ..self })
    }

    /// Opens `{variant: ...}`.
    fn tagged(self, variant: &str) -> Result<Self, PayloadError> {
        msgpack::map_header(self.out, 1);
        variant.encode(self.out);
        self.nested()
    }

    pub(super) fn list(self) -> Result<List<'a>, PayloadError> {
        let Self { out, depth } = self.nested()?;
        Ok(List { items: ArrayWriter::new(out), len: 0, depth })
    }

    pub(super) fn map(self) -> Result<Map<'a>, PayloadError> {
        let Self { out, depth } = self.nested()?;
        Ok(Map { entries: MapWriter::new(out), key: Vec::new(), depth })
    }
}

macro_rules! integers {
    ($($method:ident: $type:ty),*) => {$(
        fn $method(self, value: $type) -> Written {
            self.integer(value)
        }
    )*};
}

impl<'a> ser::Serializer for Writer<'a> {
    type Ok = ();
    type Error = PayloadError;
    type SerializeSeq = List<'a>;
    type SerializeTuple = List<'a>;
    type SerializeTupleStruct = List<'a>;
    type SerializeTupleVariant = List<'a>;
    type SerializeMap = Map<'a>;
    type SerializeStruct = Struct<'a>;
    type SerializeStructVariant = Map<'a>;

    integers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64, serialize_i128: i128);
    integers!(serialize_u8: u8, serialize_u16: u16, serialize_u32: u32, serialize_u64: u64, serialize_u128: u128);

    fn serialize_bool(self, value: bool) -> Written {
        self.write(value)
    }

    fn serialize_f32(self, value: f32) -> Written {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> Written {
        if !value.is_finite() {
            return Err(PayloadError::new(format_args!("{value} is not a number that JSON can hold")));
        }
        self.write(value)
    }

    fn serialize_char(self, value: char) -> Written {
        self.write(&*value.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, value: &str) -> Written {
        self.write(value)
    }

    fn serialize_bytes(self, value: &[u8]) -> Written {
        self.write(Bin(value))
    }

    fn serialize_none(self) -> Written {
        self.write(Nil)
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_unit(self) -> Written {
        self.write(Nil)
    }

    fn serialize_unit_struct(self, _: &'static str) -> Written {
        self.write(Nil)
    }

    fn serialize_unit_variant(self, _: &'static str, _: u32, variant: &'static str) -> Written {
        self.write(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &'static str, value: &T) -> Written {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T>(self, _: &'static str, _: u32, variant: &'static str, value: &T) -> Written
    where
        T: Serialize + ?Sized,
    {
        value.serialize(self.tagged(variant)?)
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<List<'a>, PayloadError> {
        self.list()
    }

    fn serialize_tuple(self, _: usize) -> Result<List<'a>, PayloadError> {
        self.list()
    }

    fn serialize_tuple_struct(self, _: &'static str, _: usize) -> Result<List<'a>, PayloadError> {
        self.list()
    }

    fn serialize_tuple_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<List<'a>, PayloadError> {
        self.tagged(variant)?.list()
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Map<'a>, PayloadError> {
        self.map()
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Struct<'a>, PayloadError> {
        Ok(if name.starts_with("$serde_json::") { Struct::JsonText(self) } else { Struct::Fields(self.map()?) })
    }

    fn serialize_struct_variant(self, _: &str, _: u32, variant: &str, _: usize) -> Result<Map<'a>, PayloadError> {
        self.tagged(variant)?.map()
    }
}

pub(super) struct List<'a> {
    items: ArrayWriter<'a>,
    len: usize,
    depth: usize,
}

impl List<'_> {
    /// Counts an item, which the caller writes.
    pub(super) fn item(&mut self) -> Writer<'_> {
        self.len += 1;
        Writer { out: self.items.item(), depth: self.depth }
    }
}

macro_rules! lists {
    ($($trait:ident::$method:ident),*) => {$(
        impl ser::$trait for List<'_> {
            type Ok = ();
            type Error = PayloadError;

            fn $method<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
                let index = self.len;
                value.serialize(self.item()).map_err(|error| error.in_item(index))
            }

            fn end(self) -> Written {
                Ok(())
            }
        }
    )*};
}
lists!(SerializeSeq::serialize_element, SerializeTuple::serialize_element);
lists!(SerializeTupleStruct::serialize_field, SerializeTupleVariant::serialize_field);

pub(super) struct Map<'a> {
    entries: MapWriter<'a>,
    /// The encoded key that waits for its value.
    key: Vec<u8>,
    depth: usize,
}

impl Map<'_> {
    /// Adds a key, whose value the caller writes.
    pub(super) fn entry(&mut self, key: &str) -> Writer<'_> {
        Writer { out: self.entries.entry(key), depth: self.depth }
    }

    fn field<T: Serialize + ?Sized>(&mut self, key: &str, value: &T) -> Written {
        value.serialize(self.entry(key)).map_err(|error| error.in_field(key))
    }
}

impl ser::SerializeMap for Map<'_> {
    type Ok = ();
    type Error = PayloadError;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> Written {
        self.key.clear();
        key.serialize(Writer { out: &mut self.key, depth: self.depth })
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> Written {
        let key = Value::trusted(&self.key);
        let key = key.as_str().ok_or_else(|| PayloadError::new(format_args!("the map key {key:?} is not a string")))?;
        value.serialize(Writer { out: self.entries.entry(key), depth: self.depth }).map_err(|error| error.in_field(key))
    }

    fn end(self) -> Written {
        Ok(())
    }
}

impl ser::SerializeStructVariant for Map<'_> {
    type Ok = ();
    type Error = PayloadError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Written {
        self.field(key, value)
    }

    fn end(self) -> Written {
        Ok(())
    }
}

pub(super) enum Struct<'a> {
    Fields(Map<'a>),
    /// `serde_json` passes a `RawValue`, and a `Number` of arbitrary precision, as a struct whose one field is JSON text.
    JsonText(Writer<'a>),
}

impl ser::SerializeStruct for Struct<'_> {
    type Ok = ();
    type Error = PayloadError;

    fn serialize_field<T: Serialize + ?Sized>(&mut self, key: &'static str, value: &T) -> Written {
        match self {
            Self::Fields(map) => map.field(key, value),
            Self::JsonText(Writer { out, depth }) => {
                transcode::json(Payload::new(value)?.decode()?, Writer { out, depth: *depth })
            }
        }
    }

    fn end(self) -> Written {
        Ok(())
    }
}
