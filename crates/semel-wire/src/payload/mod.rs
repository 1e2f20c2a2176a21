//! Job data and results: any serde value, as MessagePack that every peer reads alike.
//!
//! ```
//! use semel_wire::payload::Payload;
//!
//! let payload = Payload::from_json(r#"{"order": 4000000000, "tags": []}"#)?;
//! assert_eq!(payload.to_json(), r#"{"order":4000000000,"tags":[]}"#);
//!
//! // A JavaScript worker would read this id as 9007199254740992.
//! assert!(Payload::new(&9_007_199_254_740_993_u64).is_err());
//! # Ok::<(), semel_wire::payload::PayloadError>(())
//! ```

mod de;
mod error;
mod ser;
mod transcode;

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::msgpack::{self, Encode, Value};
pub use error::PayloadError;

/// The largest payload, in its encoded form.
pub const MAX_BYTES: usize = 10 * 1024 * 1024;

/// How deeply lists and maps may nest in a payload.
pub const MAX_DEPTH: usize = 128;

/// Up to this magnitude, 2⁵³, a float64 holds every integer.
pub const MAX_INTEGER: u64 = 1 << 53;

/// The newtype name by which a [`Payload`] asks our own deserializer for a value's bytes.
const ENCODED: &str = "$semel_wire::Payload";

/// One encoded value. Two payloads are equal when their bytes are.
#[derive(Clone, PartialEq, Eq)]
pub struct Payload(Vec<u8>);

impl Payload {
    /// Encodes `value` in the shape that `serde_json` would give it, except that bytes stay bytes.
    ///
    /// Refuses what a peer would read as something else: an integer beyond [`MAX_INTEGER`], NaN, an infinity, or a map
    /// key that is not a string. Also refuses a value past [`MAX_DEPTH`] or [`MAX_BYTES`].
    pub fn new<T: Serialize + ?Sized>(value: &T) -> Result<Self, PayloadError> {
        let mut out = Vec::with_capacity(128);
        value.serialize(ser::Writer::new(&mut out))?;
        Self::bounded(out)
    }

    /// Encodes JSON text, keeping the order of its keys, under the rules of [`new`](Self::new).
    pub fn from_json(text: &str) -> Result<Self, PayloadError> {
        let mut out = Vec::with_capacity(text.len());
        transcode::json(text, ser::Writer::new(&mut out))?;
        Self::bounded(out)
    }

    fn bounded(bytes: Vec<u8>) -> Result<Self, PayloadError> {
        if bytes.len() > MAX_BYTES {
            return Err(PayloadError::new(format_args!(
                "{} bytes is more than the limit of 10 MiB; store the content elsewhere and send its address",
                bytes.len()
            )));
        }
        Ok(Self(bytes))
    }

    /// Decodes the payload. "Undefined" reads as null, and a whole float as an integer, at any depth.
    pub fn decode<'a, T: Deserialize<'a>>(&'a self) -> Result<T, PayloadError> {
        T::deserialize(self.value())
    }

    /// The payload as compact JSON. Bytes become a list of numbers.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a payload gives its map keys as strings, and nothing else can fail")
    }

    /// Whether the payload is null.
    pub fn is_null(&self) -> bool {
        self.value().is_nil()
    }

    /// The encoded value.
    pub fn value(&self) -> Value<'_> {
        Value::trusted(&self.0)
    }
}

/// Null.
impl Default for Payload {
    fn default() -> Self {
        Self(msgpack::to_vec(msgpack::Nil))
    }
}

impl From<Value<'_>> for Payload {
    fn from(value: Value<'_>) -> Self {
        Self(value.bytes().to_vec())
    }
}

impl Encode for Payload {
    fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.0);
    }
}

impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value().fmt(f)
    }
}
