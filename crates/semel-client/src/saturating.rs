//! Limits that another client set above what a `u32` holds. They read as the largest that it does.

use serde::{Deserialize, Deserializer};

pub(crate) fn narrow(limit: u64) -> u32 {
    limit.try_into().unwrap_or(u32::MAX)
}

pub(crate) fn count<'d, D: Deserializer<'d>>(from: D) -> Result<u32, D::Error> {
    u64::deserialize(from).map(narrow)
}

pub(crate) fn optional<'d, D: Deserializer<'d>>(from: D) -> Result<Option<u32>, D::Error> {
    Ok(Option::deserialize(from)?.map(narrow))
}
