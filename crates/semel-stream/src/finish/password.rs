//! A document's password, which is left out wherever its manifest is printed or stored.

use std::fmt;
use std::sync::Arc;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::Manifest;

/// It is read from a JSON string, and written as `true`. Read back from that, it no longer has its text.
#[derive(Clone)]
pub struct Password {
    text: Option<Arc<str>>,
    is_on_its_way: bool,
}

impl Password {
    /// A password with this text.
    pub fn new(text: &str) -> Self {
        Self { text: Some(text.into()), is_on_its_way: false }
    }

    /// Its text, unless it comes from a manifest that was stored.
    pub fn text(&self) -> Option<&str> {
        self.text.as_deref()
    }
}

/// Writes a manifest with its password's text. Only the way to a worker may use it.
pub(crate) fn with_password<S: Serializer>(manifest: &Manifest, serializer: S) -> Result<S::Ok, S::Error> {
    let Some(password) = &manifest.password else { return manifest.serialize(serializer) };
    let password = Some(Password { is_on_its_way: true, ..password.clone() });
    Manifest { password, ..manifest.clone() }.serialize(serializer)
}

/// An export writes `null` for a password that is missing, which must not give a plain file. We never write it.
pub(crate) fn null_as_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Password>, D::Error> {
    Ok(Option::deserialize(deserializer)?.or_else(|| Some(Password::new(""))))
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.text().filter(|_| self.is_on_its_way) {
            Some(text) => serializer.serialize_str(text),
            None => serializer.serialize_bool(true),
        }
    }
}

impl<'de> Deserialize<'de> for Password {
    /// By way of a `Value`, because serde's own error for a wrong type would quote it.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::new(&text)),
            Value::Bool(true) => Ok(Self { text: None, is_on_its_way: false }),
            _ => Err(D::Error::custom("`password` must be text in quotes")),
        }
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password(..)")
    }
}
