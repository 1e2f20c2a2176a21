//! Objects, borrowed from the file where possible, and their written form.

use std::borrow::Cow;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Id {
    pub(crate) number: u32,
    pub(crate) generation: u16,
}

impl Id {
    pub(crate) const fn new(number: u32) -> Self {
        Self { number, generation: 0 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    /// A number or a boolean as it was written, so that nothing is rounded on the way through.
    Word(Cow<'a, [u8]>),
    Name(Cow<'a, [u8]>),
    String(Cow<'a, [u8]>),
    Array(Vec<Value<'a>>),
    Dict(Dict<'a>),
    Ref(Id),
}

/// An indirect object. A stream's data is still encoded, and its value is its dictionary.
#[derive(Clone, Debug)]
pub(crate) struct Object<'a> {
    pub(crate) value: Value<'a>,
    pub(crate) stream: Option<Cow<'a, [u8]>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Dict<'a>(pub(crate) Vec<(Cow<'a, [u8]>, Value<'a>)>);

impl<'a> Dict<'a> {
    /// A key that is absent has the value null, as the standard says.
    pub(crate) fn get(&self, key: &str) -> &Value<'a> {
        self.0.iter().rfind(|(name, _)| **name == *key.as_bytes()).map_or(&Value::Null, |(_, value)| value)
    }

    pub(crate) fn has(&self, key: &str) -> bool {
        !matches!(self.get(key), Value::Null)
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| **name != *key.as_bytes());
    }

    /// Null removes the key.
    pub(crate) fn set(&mut self, key: &'a str, value: impl Into<Value<'a>>) {
        self.remove(key);
        match value.into() {
            Value::Null => {}
            value => self.0.push((key.as_bytes().into(), value)),
        }
    }

    pub(crate) fn with(mut self, key: &'a str, value: impl Into<Value<'a>>) -> Self {
        self.set(key, value);
        self
    }

    pub(crate) fn of_type(name: &'a str) -> Self {
        Self::default().with("Type", Value::name(name))
    }

    /// A copy with these keys alone.
    pub(crate) fn only(&self, keys: &[&'a str]) -> Self {
        keys.iter().fold(Self::default(), |kept, key| kept.with(key, self.get(key).clone()))
    }
}

impl<'a> Value<'a> {
    pub(crate) fn name(name: &'a str) -> Self {
        Self::Name(name.as_bytes().into())
    }

    pub(crate) fn word(word: impl ToString) -> Self {
        Self::Word(word.to_string().into_bytes().into())
    }

    pub(crate) fn string(bytes: impl Into<Cow<'a, [u8]>>) -> Self {
        Self::String(bytes.into())
    }

    /// A string for people to read.
    pub(crate) fn text(text: &'a str) -> Self {
        if is_printable(text.as_bytes()) {
            return Self::string(text.as_bytes());
        }
        Self::string([0xFEFF].into_iter().chain(text.encode_utf16()).flat_map(u16::to_be_bytes).collect::<Vec<_>>())
    }

    pub(crate) fn is_name(&self, name: &str) -> bool {
        matches!(self, Self::Name(own) if **own == *name.as_bytes())
    }

    pub(crate) fn number<T: FromStr>(&self) -> Option<T> {
        match self {
            Self::Word(word) => str::from_utf8(word).ok()?.parse().ok(),
            _ => None,
        }
    }

    /// The bytes of a string, or none.
    pub(crate) fn bytes(&self) -> &[u8] {
        match self {
            Self::String(bytes) => bytes,
            _ => &[],
        }
    }

    /// The items of an array, or none.
    pub(crate) fn items(&self) -> &[Self] {
        match self {
            Self::Array(items) => items,
            _ => &[],
        }
    }

    pub(crate) fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Word(word) => out.extend_from_slice(word),
            Self::Name(name) => write_name(name, out),
            Self::String(bytes) => write_string(bytes, out),
            Self::Ref(id) => out.extend(format!("{} {} R", id.number, id.generation).bytes()),
            Self::Array(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b' '));
                    item.write(out);
                }
                out.push(b']');
            }
            Self::Dict(dict) => {
                out.extend(b"<<");
                for (key, value) in &dict.0 {
                    write_name(key, out);
                    out.push(b' ');
                    value.write(out);
                }
                out.extend(b">>");
            }
        }
    }
}

impl From<Id> for Value<'_> {
    fn from(id: Id) -> Self {
        Self::Ref(id)
    }
}

impl<'a> From<Dict<'a>> for Value<'a> {
    fn from(dict: Dict<'a>) -> Self {
        Self::Dict(dict)
    }
}

impl<'a> From<Vec<Value<'a>>> for Value<'a> {
    fn from(items: Vec<Value<'a>>) -> Self {
        Self::Array(items)
    }
}

impl<'a, T: Into<Value<'a>>> From<Option<T>> for Value<'a> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

impl<'a, T: Into<Value<'a>>> From<T> for Object<'a> {
    fn from(value: T) -> Self {
        Self { value: value.into(), stream: None }
    }
}

impl<'a> Object<'a> {
    pub(crate) fn stream(dict: Dict<'a>, data: impl Into<Cow<'a, [u8]>>) -> Self {
        let data = data.into();
        Self { value: dict.with("Length", Value::word(data.len())).into(), stream: Some(data) }
    }
}

pub(crate) fn write_name(name: &[u8], out: &mut Vec<u8>) {
    out.push(b'/');
    for &byte in name {
        if byte.is_ascii_graphic() && byte != b'#' && super::parser::is_regular(byte) {
            out.push(byte);
        } else {
            out.push(b'#');
            out.extend(hex_digits(byte));
        }
    }
}

fn write_string(bytes: &[u8], out: &mut Vec<u8>) {
    if is_printable(bytes) {
        out.push(b'(');
        for &byte in bytes {
            out.extend(b"()\\".contains(&byte).then_some(b'\\'));
            out.push(byte);
        }
        out.push(b')');
    } else {
        out.push(b'<');
        out.extend(bytes.iter().flat_map(|&byte| hex_digits(byte)));
        out.push(b'>');
    }
}

fn is_printable(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| (b' '..=b'~').contains(byte))
}

pub(crate) fn hex_digits(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| b"0123456789ABCDEF"[usize::from(digit)])
}
