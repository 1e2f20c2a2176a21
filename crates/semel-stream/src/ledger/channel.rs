//! The ways by which one document may go out, once by each.

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::Ledger;

const MAX_NAME_BYTES: usize = 32;
const DEFAULT_NAME: &str = "default";

/// The name of one way to deliver documents, such as `portal`. Letter case does not matter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Channel(String);

/// A text that is not a [`Channel`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is no name for a channel: use 1 to {MAX_NAME_BYTES} letters, digits, `_` or `-`")]
pub struct ChannelError(String);

impl Channel {
    /// Checks `name`.
    pub fn new(name: &str) -> Result<Self, ChannelError> {
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
        let is_name = is_plain && (1..=MAX_NAME_BYTES).contains(&name.len());
        is_name.then(|| Self(name.to_lowercase())).ok_or_else(|| ChannelError(name.into()))
    }

    /// Its name, unless it is the default channel.
    pub fn name(&self) -> Option<&str> {
        Some(self.0.as_str()).filter(|name| *name != DEFAULT_NAME)
    }

    /// The key, in the [scope of deliveries](Ledger::delivery_scope), under which a revision goes out by this channel
    /// after it has done so `copies` times.
    pub fn operation(&self, key: &str, revision: u32, sha256: Digest, copies: usize) -> String {
        let mut operation = Ledger::delivery_key(key, revision, sha256);
        operation.extend(self.name().into_iter().flat_map(|name| ["/", name]));
        if copies > 0 { format!("{operation}+{copies}") } else { operation }
    }
}

impl Default for Channel {
    fn default() -> Self {
        Self(DEFAULT_NAME.into())
    }
}

impl std::fmt::Display for Channel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&self.0)
    }
}

impl TryFrom<String> for Channel {
    type Error = ChannelError;

    fn try_from(name: String) -> Result<Self, ChannelError> {
        Self::new(&name)
    }
}
