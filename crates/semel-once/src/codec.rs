//! How a result becomes bytes and back.
//!
//! A record names its codec, and replaying it with another is a [`CodecError::Mismatch`], never a guess.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::BoxError;

/// The most that an encoded result may take.
pub const MAX_RESULT_BYTES: usize = 16 * 1024 * 1024;

/// A stored form for values of type `T`.
pub trait Codec<T> {
    /// Stored with every result. Change it whenever old bytes would no longer decode correctly.
    const NAME: &'static str;

    /// Turns a value into bytes.
    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError>;

    /// Turns those bytes back into the value.
    fn decode(&self, bytes: Vec<u8>) -> Result<T, BoxError>;
}

/// A result could not be stored or replayed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CodecError {
    /// The record was written with another codec.
    #[error("the result was stored with the codec {stored:?}, and cannot be replayed with {requested:?}")]
    Mismatch {
        /// The record's codec.
        stored: String,
        /// The caller's.
        requested: &'static str,
    },
    /// The codec refused the value.
    #[error("cannot encode the result: {0}")]
    Encode(#[source] BoxError),
    /// The stored bytes are not a value of the requested type.
    #[error("cannot decode the stored result: {0}")]
    Decode(#[source] BoxError),
    /// The encoded result is over [`MAX_RESULT_BYTES`].
    #[error("the result has {0} bytes, and the limit is {MAX_RESULT_BYTES}; store it elsewhere and return a reference")]
    TooLarge(usize),
}

pub(crate) fn encode<T, C: Codec<T>>(codec: &C, value: &T) -> Result<Vec<u8>, CodecError> {
    let bytes = codec.encode(value).map_err(CodecError::Encode)?;
    if bytes.len() > MAX_RESULT_BYTES {
        return Err(CodecError::TooLarge(bytes.len()));
    }
    Ok(bytes)
}

/// Catches an operator's result that no caller could replay, as far as the codec is one of ours.
pub(crate) fn check_decodable(codec: &str, bytes: &[u8]) -> Result<(), CodecError> {
    let bytes = bytes.to_vec();
    let decoded = match codec {
        "json" => Codec::<serde_json::Value>::decode(&Json, bytes).map(drop),
        "integer" => Codec::<i128>::decode(&Scalar, bytes).map(drop),
        "float" => Codec::<f64>::decode(&Scalar, bytes).map(drop),
        "boolean" => Codec::<bool>::decode(&Scalar, bytes).map(drop),
        "string" => Codec::<String>::decode(&Scalar, bytes).map(drop),
        "http" if bytes.is_empty() => Err("it must start with a status, such as 201".into()),
        _ => Ok(()),
    };
    decoded.map_err(|cause| CodecError::Encode(format!("callers expect {codec} ({cause})").into()))
}

pub(crate) fn check_name<T, C: Codec<T>>(stored: &str) -> Result<(), CodecError> {
    if stored == C::NAME { Ok(()) } else { Err(CodecError::Mismatch { stored: stored.to_owned(), requested: C::NAME }) }
}

/// Any serde type, as JSON. NaN and infinity are refused, since they would replay as `null`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    const NAME: &'static str = "json";

    fn encode(&self, value: &T) -> Result<Vec<u8>, BoxError> {
        Ok(semel_core::to_json(value)?.into_bytes())
    }

    fn decode(&self, bytes: Vec<u8>) -> Result<T, BoxError> {
        Ok(serde_json::from_slice(&bytes)?)
    }
}

/// A number, boolean or string, as plain text. The kind is stored too, so `1` never replays as `"1"`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Scalar;

macro_rules! scalars {
    ($($name:literal: $($type:ty),+;)*) => {$($(
        impl Codec<$type> for Scalar {
            const NAME: &'static str = $name;

            fn encode(&self, value: &$type) -> Result<Vec<u8>, BoxError> {
                Ok(value.to_string().into_bytes())
            }

            fn decode(&self, bytes: Vec<u8>) -> Result<$type, BoxError> {
                Ok(str::from_utf8(&bytes)?.parse()?)
            }
        }
    )+)*};
}

scalars! {
    "integer": i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize;
    "float": f32, f64;
    "boolean": bool;
    "string": String;
}

/// No result: `()`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unit;

impl Codec<()> for Unit {
    const NAME: &'static str = "unit";

    fn encode(&self, (): &()) -> Result<Vec<u8>, BoxError> {
        Ok(Vec::new())
    }

    fn decode(&self, _: Vec<u8>) -> Result<(), BoxError> {
        Ok(())
    }
}

/// A `Vec<u8>`, as it is.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bytes;

impl Codec<Vec<u8>> for Bytes {
    const NAME: &'static str = "bytes";

    fn encode(&self, value: &Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value.clone())
    }

    fn decode(&self, bytes: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(bytes)
    }
}
