//! Stored values: a version byte, then the fields in order, as postcard.

use std::any::type_name;
use std::fmt::Display;

use postcard::ser_flavors::Flavor;
use semel_wire::job::Body;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize};

use crate::store::StoreError;

const VERSION: u8 = 1;
/// A value that starts with what it has because of steps. Release 0.1.0 refuses it, and so cannot drop that part and
/// have the steps run again.
const VERSION_WITH_STEPS: u8 = 2;

pub(crate) trait Stored: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Stored for T {}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    encode_as(VERSION, value)
}

pub(crate) fn encode_with(steps: Option<&impl Serialize>, value: &impl Serialize) -> Vec<u8> {
    steps.map_or_else(|| encode(value), |steps| encode_as(VERSION_WITH_STEPS, &(steps, value)))
}

fn encode_as(version: u8, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(96);
    bytes.push(version);
    postcard::serialize_with_flavor(value, Appending(bytes))
        .expect("every stored type has a known length, and a Vec has room")
}

/// Most fields are one byte, which a push writes much sooner than postcard's own `Extend` does.
struct Appending(Vec<u8>);

impl Flavor for Appending {
    type Output = Vec<u8>;

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<Vec<u8>> {
        Ok(self.0)
    }
}

pub(crate) fn decode<T: Stored>(bytes: &[u8]) -> Result<T, StoreError> {
    decode_as(VERSION, bytes)
}

pub(crate) fn decode_with<S: Stored, T: Stored>(bytes: &[u8]) -> Result<(Option<S>, T), StoreError> {
    match bytes.first() {
        Some(&VERSION_WITH_STEPS) => decode_as(VERSION_WITH_STEPS, bytes).map(|(steps, value)| (Some(steps), value)),
        _ => decode(bytes).map(|value| (None, value)),
    }
}

fn decode_as<T: Stored>(version: u8, bytes: &[u8]) -> Result<T, StoreError> {
    let unreadable = |why: &dyn Display| StoreError::Unreadable(format!("{}: {why}", type_name::<T>()));
    match bytes.split_first() {
        Some((&found, fields)) if found == version => postcard::from_bytes(fields).map_err(|error| unreadable(&error)),
        _ => Err(unreadable(&format_args!("not format version {version}"))),
    }
}

/// Reads a value's last field, which may be missing. The first release passes over such a field, and drops it when it
/// writes the value, so brokers of both kinds can share a store. Only what is safe to lose belongs in one.
pub(crate) fn appended<'d, D: Deserializer<'d>, T: Deserialize<'d> + Default>(rest: D) -> Result<T, D::Error> {
    Ok(T::deserialize(rest).unwrap_or_default())
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn unpack(body: &[u8]) -> Result<Body<'_>, StoreError> {
    Body::unpack(body).ok_or_else(|| StoreError::Unreadable("a job's body has an unknown layout".into()))
}

#[cold]
pub(crate) fn missing(what: &str, which: impl Display) -> StoreError {
    StoreError::Unreadable(format!("{what} {which} is missing"))
}
