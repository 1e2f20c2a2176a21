//! Reading a record's JSON without changing the order of its fields or the spelling of its numbers.

mod exports;
mod name;
mod number;
mod outline;
mod pattern;
mod secret;
mod sums;

use std::borrow::Cow;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

pub use exports::Exports;
pub(crate) use exports::with_exports;
pub use name::NamePattern;
pub use number::Series;
pub(crate) use number::{Number, awaits_number};
pub(crate) use outline::{Outline, PASSWORD_OPTION, identity};
pub use pattern::{Pattern, PatternError};
pub use secret::PasswordPattern;
pub use sums::{Amount, Sums, Totals};
pub(crate) use sums::{Amounts, check_exports};

/// The field of a grouped record that holds its rows.
const LINES: &str = "lines";
const MAX_FIELDS_IN_A_MESSAGE: usize = 30;

/// The fields of a JSON object, in order.
struct Object<'a>(Vec<(Cow<'a, str>, &'a RawValue)>);

impl<'a> Object<'a> {
    /// Anything but an object has no fields.
    fn of(value: &'a RawValue) -> Self {
        serde_json::from_str(value.get()).unwrap_or(Self(Vec::new()))
    }

    /// The last field of this name, which is the one that a template sees.
    fn get(&self, name: &str) -> Option<&'a RawValue> {
        self.0.iter().rfind(|(field, _)| field == name).map(|&(_, value)| value)
    }

    /// A field by its name, or by a dotted path through objects.
    fn find(&self, path: &str) -> Option<&'a RawValue> {
        self.get(path).or_else(|| path.split_once('.').and_then(|(first, rest)| Self::of(self.get(first)?).find(rest)))
    }

    /// A table's columns reach records in lower snake case, and may be named as the file has them.
    fn find_as_typed(&self, path: &str) -> Option<&'a RawValue> {
        let bare = |name: &str| name.to_lowercase().replace(|letter: char| !letter.is_alphanumeric(), "");
        let mut alike = self.0.iter().filter(|(name, _)| bare(name) == bare(path));
        self.find(path).or_else(|| alike.next().filter(|_| alike.next().is_none()).map(|&(_, value)| value))
    }

    fn lacks(&self, path: &str) -> String {
        let names: Vec<_> = self.0.iter().take(MAX_FIELDS_IN_A_MESSAGE).map(|(name, _)| name.as_ref()).collect();
        format!("there is no field `{path}`; the fields are: {}", names.join(", "))
    }
}

impl<'de> Deserialize<'de> for Object<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Name<'a>(#[serde(borrow)] Cow<'a, str>);
        struct Fields;

        impl<'de> Visitor<'de> for Fields {
            type Value = Object<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut fields = Vec::new();
                while let Some((Name(name), value)) = map.next_entry()? {
                    fields.push((name, value));
                }
                Ok(Object(fields))
            }
        }

        deserializer.deserialize_map(Fields)
    }
}

/// The text of a field, which may be named by a dotted path. A list or an object is given as JSON.
pub(crate) fn field(record: &RawValue, path: &str) -> Option<String> {
    Object::of(record).find_as_typed(path).map(|value| text(value).map_or_else(|| value.get().into(), Cow::into_owned))
}

/// The name and text of the first field, at any depth, whose text `is_wanted`.
pub(crate) fn search(record: &RawValue, is_wanted: &dyn Fn(&str) -> bool) -> Option<(String, String)> {
    fn within(name: &str, value: &RawValue, is_wanted: &dyn Fn(&str) -> bool) -> Option<(String, String)> {
        match (text(value), items(value)) {
            (Some(text), _) => is_wanted(&text).then(|| (name.into(), text.into_owned())),
            (None, Some(items)) => items.into_iter().find_map(|item| within(name, item, is_wanted)),
            (None, None) => search(value, is_wanted),
        }
    }
    Object::of(record).0.iter().find_map(|(name, value)| within(name, value, is_wanted))
}

/// Whether the record has this field, by its name or a dotted path, and it is not empty.
pub fn has_value(record: &RawValue, path: &str) -> bool {
    Object::of(record).find(path).is_some_and(|value| !is_empty(value))
}

/// The items of a JSON list.
fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    value.get().starts_with('[').then(|| serde_json::from_str(value.get()).ok())?
}

/// The rows of a grouped record.
fn lines(record: &RawValue) -> Vec<&RawValue> {
    Object::of(record).get(LINES).and_then(items).unwrap_or_default()
}

fn is_empty(value: &RawValue) -> bool {
    matches!(value.get(), "\"\"" | "null")
}

/// A string's text, a number or boolean as it is spelt, or nothing for `null`. A list or object has no text.
fn text(value: &RawValue) -> Option<Cow<'_, str>> {
    match value.get().as_bytes().first()? {
        b'"' => serde_json::from_str::<String>(value.get()).ok().map(Cow::Owned),
        b'[' | b'{' => None,
        b'n' => Some("".into()),
        _ => Some(value.get().into()),
    }
}
