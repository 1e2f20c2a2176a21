use std::borrow::Cow;

use crate::StoreError;

/// A parameter or a column. A null parameter keeps its type, which PostgreSQL needs; a null column may have any.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// `INTEGER` or `bigint`.
    Integer(Option<i64>),
    /// `TEXT`.
    Text(Option<Cow<'a, str>>),
    /// `BLOB` or `bytea`.
    Bytes(Option<Cow<'a, [u8]>>),
}

impl Value<'_> {
    /// Copies what is borrowed.
    pub fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(value) => Value::Integer(value),
            Self::Text(value) => Value::Text(value.map(|text| text.into_owned().into())),
            Self::Bytes(value) => Value::Bytes(value.map(|bytes| bytes.into_owned().into())),
        }
    }
}

macro_rules! conversions {
    ($($variant:ident: $type:ty),*) => {$(
        impl<'a> From<$type> for Value<'a> {
            fn from(value: $type) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$type>> for Value<'a> {
            fn from(value: Option<$type>) -> Self {
                Self::$variant(value.map(Into::into))
            }
        }
    )*};
}

conversions!(Integer: i64, Text: &'a str, Text: String, Bytes: &'a [u8], Bytes: Vec<u8>);

/// The columns of one row, taken in order. Each method names its column for [`StoreError::Corrupt`].
#[derive(Debug)]
pub struct Row(std::vec::IntoIter<Value<'static>>);

impl FromIterator<Value<'static>> for Row {
    fn from_iter<I: IntoIterator<Item = Value<'static>>>(columns: I) -> Self {
        Self(Vec::from_iter(columns).into_iter())
    }
}

macro_rules! columns {
    ($($required:ident, $optional:ident: $variant:ident => $type:ty;)*) => {$(
        /// Takes the next column, which must not be null.
        pub fn $required(&mut self, column: &'static str) -> Result<$type, StoreError> {
            self.$optional(column)?.ok_or(StoreError::Corrupt(column))
        }

        /// Takes the next column, which may be null.
        pub fn $optional(&mut self, column: &'static str) -> Result<Option<$type>, StoreError> {
            match self.0.next() {
                Some(Value::$variant(Some(value))) => Ok(Some(value.into())),
                Some(Value::Integer(None) | Value::Text(None) | Value::Bytes(None)) => Ok(None),
                _ => Err(StoreError::Corrupt(column)),
            }
        }
    )*};
}

impl Row {
    columns! {
        integer, optional_integer: Integer => i64;
        text, optional_text: Text => String;
        bytes, optional_bytes: Bytes => Vec<u8>;
    }
}
