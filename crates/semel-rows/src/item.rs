//! What comes out of a file: records and rejects.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::Error;
use crate::limits::{MAX_KEY_BYTES, MAX_RECORD_BYTES};

pub(crate) type Items = Box<dyn Iterator<Item = Result<Draft, Error>> + Send>;

/// One document's worth of input.
#[derive(Clone, Debug)]
pub enum Item {
    /// It could be read.
    Record(Record),
    /// It could not, and the rest of the file is unaffected.
    Reject(Reject),
}

/// A row, or a group of rows, as a JSON object.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Record {
    /// Where it starts: the line that an editor shows, or the row that a spreadsheet does.
    pub line: u64,
    /// The key as it was typed, without the spaces around it.
    pub key: String,
    /// Compact JSON, with fields and lines in the order of the file and numbers in the file's spelling.
    pub data: Box<RawValue>,
    /// How many rows of the file it stands for: one, unless it is a group.
    pub rows: u64,
}

/// A row, or a group of rows, that could not be read.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reject {
    /// The line at fault, as an editor or a spreadsheet shows it.
    pub line: u64,
    /// The key, if it could be read.
    pub key: Option<String>,
    /// The kind of fault.
    pub code: Code,
    /// What is wrong, and what to try.
    pub cause: String,
    /// How many rows of the file it stands for: one, unless it is a group.
    pub rows: u64,
    /// What stands in the key's place in a row whose cells may have moved.
    pub(crate) doubtful_key: Option<String>,
}

/// The kinds of reject.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Code {
    /// Not a JSON object, or a quote that is never closed.
    Malformed,
    /// More or fewer cells than the header has.
    Ragged,
    /// The key is missing or unusable.
    Key,
    /// A cell holds a spreadsheet error, or has lost its value.
    Cell,
    /// A value is not of its column's type.
    Value,
    /// A value or a row could mean two things, and a flag settles which.
    Ambiguous,
    /// Over a limit on size or depth.
    TooLarge,
    /// The rows of a group differ in a field that must be the same.
    Conflict,
    /// No row of a joined file matches, or several do.
    Join,
}

impl Code {
    /// A name that stays the same from release to release.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Malformed => "ROW-MALFORMED",
            Self::Ragged => "ROW-RAGGED",
            Self::Key => "ROW-KEY",
            Self::Cell => "ROW-CELL",
            Self::Value => "ROW-VALUE",
            Self::Ambiguous => "ROW-AMBIGUOUS",
            Self::TooLarge => "ROW-TOO-LARGE",
            Self::Conflict => "ROW-CONFLICT",
            Self::Join => "ROW-JOIN",
        }
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A reject that does not yet know its line and key.
#[derive(Clone, Debug)]
pub(crate) struct Fault {
    pub(crate) code: Code,
    pub(crate) cause: String,
}

impl Fault {
    pub(crate) fn new(code: Code, cause: impl Into<String>) -> Self {
        Self { code, cause: cause.into() }
    }

    pub(crate) fn too_large() -> Self {
        let limit = MAX_RECORD_BYTES >> 20;
        Self::new(Code::TooLarge, format!("the record is over {limit} MiB; split it into several documents"))
    }

    pub(crate) fn at(self, line: u64, key: Option<String>) -> Reject {
        Reject { line, key, code: self.code, cause: self.cause, rows: 1, doubtful_key: None }
    }
}

/// An item whose JSON is still plain text. Parsing it is left to the end, since a row that joins a group needs none.
pub(crate) enum Draft {
    Record { line: u64, key: String, json: String, rows: u64 },
    Reject(Reject),
}

impl Draft {
    /// The outcome for a row whose key is known. An empty key means that none was asked for.
    pub(crate) fn new(line: u64, key: String, json: Result<String, Fault>) -> Self {
        match json.and_then(|json| if json.len() > MAX_RECORD_BYTES { Err(Fault::too_large()) } else { Ok(json) }) {
            Ok(json) => Self::Record { line, key, json, rows: 1 },
            Err(fault) => Self::Reject(fault.at(line, Some(key).filter(|key| !key.is_empty()))),
        }
    }

    pub(crate) fn finish(self) -> Item {
        match self {
            Self::Reject(reject) => Item::Reject(reject),
            Self::Record { line, key, json, rows } => match RawValue::from_string(json) {
                Ok(data) => Item::Record(Record { line, key, data, rows }),
                Err(error) => {
                    let key = Some(key).filter(|key| !key.is_empty());
                    Item::Reject(Reject { rows, ..Fault::new(Code::Malformed, error.to_string()).at(line, key) })
                }
            },
        }
    }
}

/// Accepts `text` as the key found under `name`.
pub(crate) fn checked_key(name: &str, text: &str) -> Result<String, Fault> {
    let problem = match text.len() {
        0 => "is empty; fill it in on every row".to_owned(),
        length if length > MAX_KEY_BYTES => format!("is over {MAX_KEY_BYTES} bytes long; use a shorter one"),
        _ => return Ok(text.to_owned()),
    };
    Err(Fault::new(Code::Key, format!("the key {} {problem}", crate::error::quoted(name))))
}

/// One key from the parts of a key of several columns. No two lists of parts give the same.
pub(crate) fn joined_key(mut parts: impl ExactSizeIterator<Item = Result<String, Fault>>) -> Result<String, Fault> {
    if parts.len() < 2 {
        return parts.next().unwrap_or_else(|| Ok(String::new()));
    }
    let parts = parts.map(|part| Ok(part?.replace('%', "%25").replace('+', "%2B")));
    let key = parts.collect::<Result<Vec<_>, Fault>>()?.join("+");
    if key.len() > MAX_KEY_BYTES {
        return Err(Fault::new(Code::Key, format!("the key is over {MAX_KEY_BYTES} bytes long; use fewer columns")));
    }
    Ok(key)
}
