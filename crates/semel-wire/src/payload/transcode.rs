//! A payload to and from any other serde format, with no tree of values in between.

use std::fmt;

use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Serialize, Serializer};

use super::de::{key_text, whole};
use super::ser::{self, List, Writer};
use super::{ENCODED, MAX_INTEGER, Payload, PayloadError};
use crate::msgpack::{Kind, Value};

pub(super) fn json(text: &str, writer: Writer<'_>) -> Result<(), PayloadError> {
    if let Some(integer) = inexact_integer(text) {
        return Err(ser::inexact(integer));
    }
    let mut parser = serde_json::Deserializer::from_str(text);
    writer.deserialize(&mut parser).and_then(|()| parser.end()).map_err(PayloadError::new)
}

/// The first integer in JSON text that is beyond the exact range.
///
/// `serde_json` reads an integer that overflows 64 bits as the nearest float, so only the text can show one.
fn inexact_integer(text: &str) -> Option<&str> {
    let (mut quoted, mut escaped) = (false, false);
    let ends_number = |next: char| {
        let was_quoted = quoted;
        quoted ^= next == '"' && !escaped;
        escaped = quoted && next == '\\' && !escaped;
        was_quoted || !matches!(next, '0'..='9' | '-' | '+' | '.' | 'e' | 'E')
    };
    text.split(ends_number).find(|number| {
        let digits = number.trim_start_matches('-');
        digits.len() > 15
            && digits.bytes().all(|byte| byte.is_ascii_digit())
            && !digits.parse().is_ok_and(|magnitude: u64| magnitude <= MAX_INTEGER)
    })
}

impl<'de> DeserializeSeed<'de> for Writer<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self)
    }
}

/// A list counts an item only once the source turns out to have one.
impl<'de> DeserializeSeed<'de> for &mut List<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, source: D) -> Result<(), D::Error> {
        source.deserialize_any(self.item())
    }
}

macro_rules! scalars {
    ($($visit:ident => $write:ident($type:ty)),*) => {$(
        fn $visit<E: de::Error>(self, value: $type) -> Result<(), E> {
            self.$write(value).map_err(E::custom)
        }
    )*};
}

impl<'de> Visitor<'de> for Writer<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    scalars!(visit_bool => serialize_bool(bool), visit_f64 => serialize_f64(f64));
    scalars!(visit_i64 => serialize_i64(i64), visit_u64 => serialize_u64(u64));
    scalars!(visit_str => serialize_str(&str), visit_bytes => serialize_bytes(&[u8]));

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        self.serialize_unit().map_err(E::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let mut list = self.list().map_err(de::Error::custom)?;
        while items.next_element_seed(&mut list)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let mut map = self.map().map_err(de::Error::custom)?;
        while let Some(key) = entries.next_key::<String>()? {
            entries.next_value_seed(map.entry(&key))?;
        }
        Ok(())
    }
}

impl<'de> Deserialize<'de> for Payload {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_newtype_struct(ENCODED, Capture)
    }
}

struct Capture;

impl<'de> Visitor<'de> for Capture {
    type Value = Payload;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_bytes<E>(self, encoded: &[u8]) -> Result<Payload, E> {
        Ok(Payload(encoded.to_vec()))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, source: D) -> Result<Payload, D::Error> {
        let mut out = Vec::new();
        source.deserialize_any(Writer::new(&mut out))?;
        Payload::bounded(out).map_err(de::Error::custom)
    }
}

impl Serialize for Payload {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.value().serialize(out)
    }
}

impl Serialize for Value<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self.kind() {
            Kind::Nil => out.serialize_unit(),
            Kind::Bool(value) => out.serialize_bool(value),
            Kind::Int(value) if value < 0 => out.serialize_i64(value as i64),
            Kind::Int(value) => out.serialize_u64(value as u64),
            Kind::Float(value) => match whole(value) {
                Some(value) => out.serialize_i64(value),
                None => out.serialize_f64(value),
            },
            Kind::Str(bytes) => out.serialize_str(&String::from_utf8_lossy(bytes)),
            Kind::Bin(bytes) | Kind::Ext(_, bytes) => out.serialize_bytes(bytes),
            Kind::Array(items) => out.collect_seq(items),
            Kind::Map(entries) => out.collect_map(entries.map(|(key, value)| (key_text(key), value))),
        }
    }
}
