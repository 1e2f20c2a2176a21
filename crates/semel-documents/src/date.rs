//! The ways to date a document.

use std::fmt;
use std::str::FromStr;

use jiff::civil::Date;
use serde::{Deserialize, Serialize};

/// The day that a template sees as today. It is written `2026-12-31`, `today` or `{issued}`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum DocumentDate {
    /// The same for every document.
    Fixed(Date),
    /// The day on which a document is first issued, in this machine's time zone. It keeps that date.
    Today,
    /// The value of this field.
    Field(String),
}

impl FromStr for DocumentDate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')).map(str::trim) {
            Some(field) if !field.is_empty() && !field.contains(['{', '}']) => Ok(Self::Field(field.into())),
            _ if text.eq_ignore_ascii_case("today") => Ok(Self::Today),
            _ => text
                .parse()
                .map(Self::Fixed)
                .map_err(|_| "write a date like 2026-12-31, today, or a field like {issued}".into()),
        }
    }
}

impl fmt::Display for DocumentDate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(date) => date.fmt(f),
            Self::Today => f.write_str("today"),
            Self::Field(field) => write!(f, "{{{field}}}"),
        }
    }
}

impl TryFrom<String> for DocumentDate {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<DocumentDate> for String {
    fn from(date: DocumentDate) -> Self {
        date.to_string()
    }
}
