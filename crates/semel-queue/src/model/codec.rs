//! Stored values: a version byte, then the fields in order, as postcard.

use std::any::type_name;
use std::fmt::Display;

use semel_wire::job::Body;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::store::StoreError;

const VERSION: u8 = 1;

pub(crate) trait Stored: Serialize + DeserializeOwned {}
impl<T: Serialize + DeserializeOwned> Stored for T {}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(96);
    bytes.push(VERSION);
    postcard::to_extend(value, bytes).expect("every stored type has a known length, and a Vec has room")
}

pub(crate) fn decode<T: Stored>(bytes: &[u8]) -> Result<T, StoreError> {
    let unreadable = |why: &dyn Display| StoreError::Unreadable(format!("{}: {why}", type_name::<T>()));
    match bytes.split_first() {
        Some((&VERSION, fields)) => postcard::from_bytes(fields).map_err(|error| unreadable(&error)),
        _ => Err(unreadable(&format_args!("not format version {VERSION}"))),
    }
}

pub(crate) fn unpack(body: &[u8]) -> Result<Body<'_>, StoreError> {
    Body::unpack(body).ok_or_else(|| StoreError::Unreadable("a job's body has an unknown layout".into()))
}

#[cold]
pub(crate) fn missing(what: &str, which: impl Display) -> StoreError {
    StoreError::Unreadable(format!("{what} {which} is missing"))
}
