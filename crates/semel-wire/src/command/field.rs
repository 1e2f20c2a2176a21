//! Typed access to a command's fields, with the protocol's wording for what is wrong.

use std::fmt::Display;
use std::ops::RangeInclusive;

use bytes::Bytes;

use super::Refusal;
use crate::limits;
use crate::msgpack::{Entries, Items, Value};

pub(super) type Parsed<T> = Result<T, Refusal>;

/// The largest integer that every peer can hold exactly.
pub(super) const SAFE: i64 = (1 << 53) - 1;

/// A field that is present.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// The field that holds it, if it is nested.
    pub within: &'a str,
    pub key: &'a str,
    pub value: Value<'a>,
}

impl<'a> Field<'a> {
    #[cold]
    pub(super) fn refuse(self, problem: impl Display) -> Refusal {
        let dot = if self.within.is_empty() { "" } else { "." };
        Refusal::new(format!("{}{dot}{} {problem}", self.within, self.key))
    }

    pub(super) fn bool(self) -> Parsed<bool> {
        self.value.as_bool().ok_or_else(|| self.refuse("must be a boolean"))
    }

    pub(super) fn float(self) -> Parsed<f64> {
        match self.value.as_f64() {
            Some(number) if number.is_finite() => Ok(number),
            Some(_) => Err(self.refuse("must be a finite number")),
            None => Err(self.refuse("must be a number")),
        }
    }

    /// A time or a duration. Clients compute these, so a fraction of a millisecond is rounded.
    pub(super) fn millis(self, range: RangeInclusive<i64>) -> Parsed<i64> {
        self.rounded(self.float()?, range)
    }

    pub(super) fn rounded(self, number: f64, range: RangeInclusive<i64>) -> Parsed<i64> {
        match number.round() as i64 {
            number if number < *range.start() => Err(self.refuse(format_args!("must be at least {}", range.start()))),
            number if number > *range.end() => Err(self.refuse(format_args!("must be at most {}", range.end()))),
            number => Ok(number),
        }
    }

    pub(super) fn integer(self, range: RangeInclusive<i64>) -> Parsed<i64> {
        if self.float()?.fract() != 0.0 { Err(self.refuse("must be an integer")) } else { self.millis(range) }
    }

    pub(super) fn time(self) -> Parsed<i64> {
        self.millis(0..=limits::LAST_TIME_MS)
    }

    /// A duration that may be zero.
    pub(super) fn delay(self) -> Parsed<i64> {
        self.millis(0..=limits::YEAR_MS)
    }

    /// A duration that may not be zero.
    pub(super) fn interval(self) -> Parsed<i64> {
        self.millis(1..=limits::YEAR_MS)
    }

    pub(super) fn count(self) -> Parsed<u64> {
        Ok(self.integer(0..=SAFE)? as u64)
    }

    pub(super) fn positive(self) -> Parsed<u64> {
        Ok(self.integer(1..=SAFE)? as u64)
    }

    pub(super) fn str(self) -> Parsed<&'a str> {
        self.value.as_str().ok_or_else(|| self.refuse("must be a string"))
    }

    pub(super) fn bounded(self, max_bytes: usize) -> Parsed<&'a str> {
        let text = self.str()?;
        if text.len() > max_bytes {
            Err(self.refuse(format_args!("must be at most {max_bytes} bytes")))
        } else {
            Ok(text)
        }
    }

    pub(super) fn name_str(self) -> Parsed<&'a str> {
        match self.str()? {
            "" => Err(self.refuse("must be a non-empty string")),
            name if name.len() > limits::NAME_CHARS && name.chars().nth(limits::NAME_CHARS).is_some() => {
                Err(self.refuse(format_args!("must be at most {} characters", limits::NAME_CHARS)))
            }
            name => Ok(name),
        }
    }

    pub(super) fn name(self) -> Parsed<String> {
        self.name_str().map(str::to_owned)
    }

    /// An id or a key. A whole number stands for its digits, as it does in JavaScript.
    pub(super) fn id(self) -> Parsed<String> {
        self.bounded(limits::ID_BYTES).map(str::to_owned).or_else(|refusal| match self.value.as_i64() {
            Some(number) => Ok(number.to_string()),
            None => Err(refusal),
        })
    }

    /// An id or a key where clients send an empty string for none.
    pub(super) fn id_if_any(self) -> Parsed<Option<String>> {
        Ok(if self.value.is_nil() { None } else { Some(self.id()?).filter(|id| !id.is_empty()) })
    }

    pub(super) fn queue(self) -> Parsed<String> {
        let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.:".contains(&byte);
        match self.str()? {
            "" => Err(Refusal::new("Queue name is required")),
            name if name.len() > limits::NAME_CHARS => Err(Refusal::new("Queue name too long (max 256 characters)")),
            name if !name.bytes().all(allowed) => Err(Refusal::new("Queue name contains invalid characters")),
            name => Ok(name.to_owned()),
        }
    }

    /// A job's data or result.
    pub(super) fn payload(self) -> Parsed<Value<'a>> {
        let what = if self.key == "data" { "data" } else { "result" };
        match self.value.bytes().len() {
            ..=limits::PAYLOAD_BYTES => Ok(self.value),
            _ => Err(Refusal::new(format!("Job {what} too large (max 10MB)"))),
        }
    }

    /// Copies a payload, so that keeping it does not keep the whole frame.
    pub(super) fn owned_payload(self) -> Parsed<Bytes> {
        Ok(Bytes::copy_from_slice(self.payload()?.bytes()))
    }

    pub(super) fn choice<T>(self, from_name: fn(&str) -> Option<T>, all: &[impl Display]) -> Parsed<T> {
        from_name(self.str()?).ok_or_else(|| {
            let names: Vec<_> = all.iter().map(ToString::to_string).collect();
            self.refuse(format_args!("must be one of {}", names.join(", ")))
        })
    }

    /// The items of an array, each under this field's name.
    pub(super) fn items(self, max: usize) -> Parsed<impl ExactSizeIterator<Item = Field<'a>>> {
        let items: Items<'a> = self.value.as_array().ok_or_else(|| self.refuse("must be an array"))?;
        if items.len() > max {
            return Err(self.refuse(format_args!("must have at most {max} entries")));
        }
        Ok(items.map(move |value| Field { value, ..self }))
    }

    pub(super) fn entries(self) -> Parsed<Entries<'a>> {
        match self.value.as_map() {
            Some(entries) if entries.len() <= limits::FIELDS => Ok(entries),
            Some(_) => Err(self.refuse(format_args!("must have at most {} fields", limits::FIELDS))),
            // PHP and Lua cannot tell an empty map from an empty list.
            None if self.value.as_array().is_some_and(|items| items.len() == 0) => Ok(Entries::default()),
            None => Err(self.refuse("must be an object")),
        }
    }

    pub(super) fn map(self) -> Parsed<Fields<'a>> {
        Ok(Fields { within: self.key, entries: self.entries()?.named().collect() })
    }
}

/// The fields of one map, walked once.
#[derive(Default)]
pub(super) struct Fields<'a> {
    pub within: &'a str,
    pub entries: Vec<(&'a str, Value<'a>)>,
}

impl<'a> Fields<'a> {
    /// A field for which nil is a value. Only "undefined" is absent.
    pub(super) fn nullable(&self, key: &str) -> Option<Field<'a>> {
        let &(key, value) = self.entries.iter().find(|(name, _)| *name == key)?;
        is_defined(value).then_some(Field { within: self.within, key, value })
    }

    pub(super) fn get(&self, key: &str) -> Option<Field<'a>> {
        self.nullable(key).filter(|field| !field.value.is_nil())
    }

    pub(super) fn need(&self, key: &str) -> Parsed<Field<'a>> {
        self.get(key).ok_or_else(|| Field { within: self.within, key, value: Value::NIL }.refuse("is required"))
    }

    pub(super) fn optional<T>(&self, key: &str, read: impl FnOnce(Field<'a>) -> Parsed<T>) -> Parsed<Option<T>> {
        self.get(key).map(read).transpose()
    }

    pub(super) fn flag(&self, key: &str) -> Parsed<bool> {
        Ok(self.optional(key, Field::switch)?.unwrap_or(false))
    }

    /// A switch that deletes a job against its own options, which nothing but `true` does.
    pub(super) fn is_true(&self, key: &str) -> bool {
        self.get(key).is_some_and(|field| field.value.as_bool() == Some(true))
    }

    pub(super) fn text(&self, key: &str) -> Option<String> {
        self.get(key).map(Field::text)
    }

    /// A nested map that may be left out.
    pub(super) fn map(&self, key: &str) -> Parsed<Fields<'a>> {
        Ok(self.optional(key, Field::map)?.unwrap_or_default())
    }

    pub(super) fn id(&self, key: &str) -> Parsed<String> {
        self.need(key)?.id()
    }

    pub(super) fn id_if_any(&self, key: &str) -> Parsed<Option<String>> {
        Ok(self.optional(key, Field::id_if_any)?.flatten())
    }

    pub(super) fn queue(&self) -> Parsed<String> {
        self.get("queue").ok_or_else(|| Refusal::new("Queue name is required"))?.queue()
    }
}

pub(super) fn is_defined(value: Value<'_>) -> bool {
    value == Value::NIL || !value.is_nil()
}
