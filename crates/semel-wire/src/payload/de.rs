//! Reading a [`Value`] through serde, in the shapes that the serializer writes.

use std::borrow::Cow;

use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, Deserializer, Error, IntoDeserializer, MapAccess, SeqAccess, Unexpected, Visitor};

use super::{ENCODED, MAX_INTEGER, PayloadError};
use crate::msgpack::{Entries, Items, Kind, Value};

/// The integer that a float stands for. The wire does not tell `2.0` from `2`, and large integers travel as floats.
pub(super) fn whole(float: f64) -> Option<i64> {
    (float.fract() == 0.0 && float.abs() <= MAX_INTEGER as f64).then_some(float as i64)
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = PayloadError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, PayloadError> {
        match self.kind() {
            Kind::Nil => visitor.visit_unit(),
            Kind::Bool(value) => visitor.visit_bool(value),
            Kind::Int(value) if value < 0 => visitor.visit_i64(value as i64),
            Kind::Int(value) => visitor.visit_u64(value as u64),
            Kind::Float(value) => match whole(value) {
                Some(value) if value < 0 => visitor.visit_i64(value),
                Some(value) => visitor.visit_u64(value.unsigned_abs()),
                None => visitor.visit_f64(value),
            },
            Kind::Str(bytes) => match str::from_utf8(bytes) {
                Ok(text) => visitor.visit_borrowed_str(text),
                Err(_) => visitor.visit_str(&String::from_utf8_lossy(bytes)),
            },
            Kind::Bin(bytes) => visitor.visit_borrowed_bytes(bytes),
            Kind::Array(items) => {
                let mut list = List { items, read: 0 };
                let value = visitor.visit_seq(&mut list)?;
                match list.items.len() {
                    0 => Ok(value),
                    left => Err(Error::invalid_length(list.read + left, &"a shorter list")),
                }
            }
            Kind::Map(entries) => visitor.visit_map(Map::new(entries)),
            Kind::Ext(..) => Err(Error::invalid_type(Unexpected::Other("a MessagePack extension"), &visitor)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, PayloadError> {
        if self.is_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &str, visitor: V) -> Result<V::Value, PayloadError> {
        if name == ENCODED { visitor.visit_bytes(self.bytes()) } else { visitor.visit_newtype_struct(self) }
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, PayloadError> {
        match self.kind() {
            // serde would fill the fields from a list by position, and so accept `[]` for a map of options.
            Kind::Array(_) => Err(Error::invalid_type(Unexpected::Seq, &"a map")),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value, PayloadError> {
        match (self.as_str(), self.as_map()) {
            (Some(variant), _) => visitor.visit_enum(StrDeserializer::new(variant)),
            (_, Some(entries)) if entries.len() == 1 => {
                visitor.visit_enum(MapAccessDeserializer::new(Map::new(entries)))
            }
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, PayloadError> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit unit_struct seq tuple
        tuple_struct map identifier
    }
}

impl<'de> IntoDeserializer<'de, PayloadError> for Value<'de> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct List<'de> {
    items: Items<'de>,
    read: usize,
}

impl<'de> SeqAccess<'de> for List<'de> {
    type Error = PayloadError;

    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, PayloadError> {
        let Some(item) = self.items.next() else { return Ok(None) };
        self.read += 1;
        seed.deserialize(item).map(Some).map_err(|error| error.in_item(self.read - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

struct Map<'de> {
    entries: Entries<'de>,
    key: Value<'de>,
    value: Value<'de>,
}

impl<'de> Map<'de> {
    fn new(entries: Entries<'de>) -> Self {
        Self { entries, key: Value::NIL, value: Value::NIL }
    }

    fn located(&self, error: PayloadError) -> PayloadError {
        error.in_field(&key_text(self.key))
    }
}

/// A map key as JSON would have it. Only a client that breaks the rules sends one that is not a string.
pub(super) fn key_text(key: Value<'_>) -> Cow<'_, str> {
    key.as_text().unwrap_or_else(|| format!("{key:?}").into())
}

impl<'de> MapAccess<'de> for Map<'de> {
    type Error = PayloadError;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<Option<S::Value>, PayloadError> {
        let Some(entry) = self.entries.next() else { return Ok(None) };
        (self.key, self.value) = entry;
        seed.deserialize(self.key).map(Some).map_err(|error| self.located(error))
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, PayloadError> {
        seed.deserialize(self.value).map_err(|error| self.located(error))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.len())
    }
}
