//! Why one record did not become a document.

use serde::{Deserialize, Serialize};

use crate::code;

/// The longest message kept. A template can put a whole record into its error.
const MAX_MESSAGE_BYTES: usize = 4096;

/// What went wrong with one record. It never stops the records around it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    /// A stable name for the kind of failure; see [`code`].
    pub code: String,
    /// Where, what, and what to try.
    pub message: String,
}

impl Failure {
    /// A failure with any code. The message is cut at 4 KiB.
    pub fn new(code: impl Into<String>, message: impl Into<String>) -> Self {
        let mut message = message.into();
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES - '…'.len_utf8()));
            message.push('…');
        }
        Self { code: code.into(), message }
    }

    /// A template that failed: [`code::RENDER_EXCEPTION`].
    pub fn render(message: impl Into<String>) -> Self {
        Self::new(code::RENDER_EXCEPTION, message)
    }

    /// A manifest or record that broke a rule: [`code::MANIFEST_INVALID`].
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(code::MANIFEST_INVALID, message)
    }
}
