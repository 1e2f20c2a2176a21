//! Names of documents inside an output folder or bucket.

use std::fmt;

use serde::{Deserialize, Serialize};
use unicode_normalization::UnicodeNormalization;

const MAX_KEY_BYTES: usize = 768;
const MAX_PART_BYTES: usize = 255;

/// A relative path with `/` between its parts that stays inside its root and is valid on Linux, macOS, Windows and S3.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct OutputKey(String);

/// Why a text is not an [`OutputKey`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum KeyError {
    /// It holds a character that some file system forbids or gives a meaning to.
    #[error("the file name {key:?} holds {character:?}; use a relative path without that character")]
    #[non_exhaustive]
    Character {
        /// The refused name.
        key: String,
        /// The first such character.
        character: char,
    },
    /// It is empty or absolute, or has an empty, `.` or `..` part.
    #[error("the file name {0:?} must be a path inside the output, with no empty, `.` or `..` part")]
    Escapes(String),
    /// Windows would drop its last character, or open a device for it.
    #[error(
        "the file name {0:?} has a part that is a device name or ends in a dot or space, which Windows cannot store"
    )]
    Unportable(String),
    /// It is one of the names that semel keeps for itself.
    #[error("the file name {0:?} is reserved (`.semel`, `SHA256SUMS` and `semel-*`); give it a prefix or a folder")]
    Reserved(String),
    /// It is over 768 bytes, or a part is over 255.
    #[error("a file name of {0} bytes is too long: the limits are {MAX_PART_BYTES} a part and {MAX_KEY_BYTES} in all")]
    TooLong(usize),
}

impl OutputKey {
    /// Checks `key`, and changes nothing in it.
    pub fn new(key: impl Into<String>) -> Result<Self, KeyError> {
        let key = key.into();
        if key.len() > MAX_KEY_BYTES || key.split('/').any(|part| part.len() > MAX_PART_BYTES) {
            Err(KeyError::TooLong(key.len()))
        } else if let Some(character) = key.chars().find(|&c| c != '/' && is_unsafe(c)) {
            Err(KeyError::Character { key, character })
        } else if key.split('/').any(|part| matches!(part, "" | "." | "..")) {
            Err(KeyError::Escapes(key))
        } else if key.split('/').any(|part| part.ends_with(['.', ' ']) || is_device(part)) {
            Err(KeyError::Unportable(key))
        } else if is_reserved(&key) {
            Err(KeyError::Reserved(key))
        } else {
            Ok(Self(key))
        }
    }

    /// The name of one of semel's own files, which no document can have.
    pub(crate) fn reserved(name: &str) -> Self {
        Self(name.into())
    }

    /// The name of the XML that stands beside this PDF.
    pub(crate) fn xml(&self) -> Option<Self> {
        let (stem, extension) = self.0.rsplit_once('.')?;
        extension.eq_ignore_ascii_case("pdf").then(|| Self(format!("{stem}.xml")))
    }

    /// The path as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// One spelling for all the names that a file system blind to letter case and Unicode form takes for the same file.
pub(crate) fn fold(name: &str) -> String {
    if name.is_ascii() {
        name.to_ascii_lowercase()
    } else {
        name.nfd()
            .flat_map(char::to_lowercase)
            .flat_map(char::to_uppercase)
            .flat_map(char::to_lowercase)
            .nfd()
            .collect()
    }
}

/// Whether a path belongs to semel rather than to a document.
pub(crate) fn is_reserved(path: &str) -> bool {
    let first = fold(path.split('/').next().unwrap_or_default());
    first == ".semel" || first == "sha256sums" || first.starts_with("semel-")
}

/// Whether a character cannot stand in one part of a path. Direction marks can disguise a name's extension.
pub(crate) fn is_unsafe(character: char) -> bool {
    character.is_control()
        || matches!(character, '/' | '\\' | ':' | '*' | '?' | '"' | '<' | '>' | '|')
        || matches!(character, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether Windows opens a device for this name, whatever its extension.
pub(crate) fn is_device(part: &str) -> bool {
    let stem = part.split('.').next().unwrap_or_default().as_bytes();
    let starts_with_any = |names: &[&str]| names.iter().any(|name| stem[..3].eq_ignore_ascii_case(name.as_bytes()));
    match stem {
        [_, _, _] => starts_with_any(&["con", "prn", "aux", "nul"]),
        [_, _, _, b'1'..=b'9'] => starts_with_any(&["com", "lpt"]),
        _ => false,
    }
}

impl fmt::Display for OutputKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl TryFrom<String> for OutputKey {
    type Error = KeyError;

    fn try_from(key: String) -> Result<Self, KeyError> {
        Self::new(key)
    }
}

impl From<OutputKey> for String {
    fn from(key: OutputKey) -> Self {
        key.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_could_leave_the_root_or_mean_something_else_are_refused() {
        for key in ["", "/etc/x.pdf", "../x.pdf", "a/../../x.pdf", "a//b.pdf", "./x.pdf", "a/"] {
            assert!(matches!(OutputKey::new(key), Err(KeyError::Escapes(_))), "{key}");
        }
        for key in ["x.pdf:stream", "s3://bucket/x.pdf", "a\\b.pdf", "a\nb.pdf", "a\0.pdf", "x\u{202e}fdp.exe"] {
            assert!(matches!(OutputKey::new(key), Err(KeyError::Character { .. })), "{key}");
        }
        for key in [".semel/ledger.db", ".SEMEL/x", "sha256sums", "Semel-report.json"] {
            assert!(matches!(OutputKey::new(key), Err(KeyError::Reserved(_))), "{key}");
        }
        for key in ["NUL.pdf", "a/com1.pdf", "a./b.pdf", "a.pdf "] {
            assert!(matches!(OutputKey::new(key), Err(KeyError::Unportable(_))), "{key}");
        }
        assert_eq!(OutputKey::new("x".repeat(256)), Err(KeyError::TooLong(256)));
    }

    #[test]
    fn ordinary_keys_are_kept_as_they_are() {
        for key in ["INV_2026_7.pdf", "2026/12/Müller & Söhne.pdf", "请求书.pdf", "a/semel-1.pdf", "console.pdf"] {
            assert_eq!(OutputKey::new(key).unwrap().as_str(), key);
        }
    }

    #[test]
    fn names_fold_as_the_strictest_file_system_compares_them() {
        assert_eq!(fold("INV-1.PDF"), fold("inv-1.pdf"));
        assert_eq!(fold("\u{c9}.pdf"), fold("e\u{301}.pdf"));
        assert_eq!(fold("Straße.pdf"), fold("STRASSE.pdf"));
        assert_ne!(fold("é.pdf"), fold("e.pdf"));
    }
}
