use std::fmt;

use super::cipher;
use crate::error::Result;
use crate::file::Reader;

/// Readers ignore what comes after this many bytes.
const MAX_BYTES: usize = 127;

/// A password for opening a document. It never shows in a message or in `Debug`.
#[derive(Clone)]
pub struct Password(String);

/// Why a text cannot be a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PasswordError {
    /// It would protect nothing.
    #[error("the password is empty")]
    Empty,
    /// Its start alone would open the document.
    #[error("the password is longer than the {MAX_BYTES} bytes that a PDF allows")]
    TooLong,
    /// SASLprep refuses it, and so would a reader.
    #[error(
        "the password has a character that a PDF does not allow, such as a line break or an emoji, or mixes writing \
         directions"
    )]
    Character,
    /// SASLprep changes a character, and some readers do not, so the password would not open the file as it is typed.
    #[error(
        "the password has a character that PDF readers do not agree on, such as \u{ba}, \u{bd}, \u{b2}, a ligature or a \
         no-break space; use plain letters, digits and signs, with accents if you like"
    )]
    Variant,
}

impl Password {
    /// Joins accents to their letters, and refuses whatever else SASLprep would change. Spaces around it are part of it.
    pub fn new(text: &str) -> Result<Self, PasswordError> {
        if text.trim().is_empty() {
            return Err(PasswordError::Empty);
        }
        let is_changed = |alone: &str| stringprep::saslprep(alone).is_ok_and(|prepared| prepared != alone);
        match stringprep::saslprep(text).map_err(|_| PasswordError::Character)? {
            prepared if prepared.trim().is_empty() => Err(PasswordError::Empty),
            _ if text.matches(|_| true).any(is_changed) => Err(PasswordError::Variant),
            prepared if prepared.len() > MAX_BYTES => Err(PasswordError::TooLong),
            prepared => Ok(Self(prepared.into_owned())),
        }
    }

    /// The random key that a file's contents are encrypted with, if this password opens it. It is as secret as they.
    ///
    /// A file that is not encrypted with AES-256 gives `None`, as another password does. No page is read.
    pub fn file_key(&self, pdf: &[u8]) -> Result<Option<[u8; 32]>> {
        let reader = Reader::new(pdf)?;
        Ok(reader.dict(reader.trailer().get("Encrypt"))?.and_then(|lock| cipher::unlock(&lock, self)))
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.0.as_bytes()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_tuple("Password").finish_non_exhaustive()
    }
}
