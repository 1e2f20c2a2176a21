//! What the caller says about a file.

use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Error;

/// How to read a file. It serializes to everything that can change the records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Options {
    /// The column that identifies a record; for JSON, a field or a dotted path. Without one, every key is empty.
    pub key: Option<String>,
    /// The format, where neither the file's name nor its first bytes tell.
    pub format: Option<Format>,
    /// The sheet of a workbook. The default is the one visible sheet that has the key column.
    pub sheet: Option<String>,
    /// The encoding of text without a byte-order mark, such as `windows-1252`. The default is UTF-8.
    pub encoding: Option<String>,
    /// Columns whose values are checked and given one spelling.
    pub columns: Vec<Column>,
    /// What settles a number or date that could mean two things.
    pub spelling: Spelling,
    /// Make one record of the rows that share a key: each field's first value that is not empty, plus `lines` with
    /// every row.
    pub group: bool,
    /// Further columns of a key that has several. Its parts are joined by `+`, with `%2B` and `%25` for a `+` or `%`
    /// inside one, so that different parts never give one key.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub further_keys: Vec<String>,
    /// Fields in which the rows of a group must not have two values. Empty ones do not count.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same: Vec<String>,
    /// Columns or fields to leave out, unchecked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ignore: Vec<String>,
    /// Texts that mark a row as a record, however much it looks like a total. One must be the whole of a cell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keep: Vec<String>,
    /// The line of a table's header, from 1. The default is to look for the row that holds the key column.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header_row: Option<u64>,
    /// Leave out the rows of a sheet that are hidden or filtered out.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub visible_rows: bool,
    /// An existing folder for nameless scratch files. The default is the system's temporary folder.
    #[serde(skip)]
    pub spill_dir: Option<PathBuf>,
    /// Set by [`InputFile::rows_with`](crate::InputFile::rows_with).
    #[serde(skip)]
    pub(crate) joins: Vec<crate::Join>,
}

impl Options {
    /// All columns of the key.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(&self.further_keys)
    }

    /// Refuses options that contradict each other, whatever the file.
    pub(crate) fn check(&self) -> Result<(), Error> {
        let problem = if self.group && self.key.is_none() {
            "--group needs --key, the column that the rows of a document share"
        } else if !self.further_keys.is_empty() && self.key.is_none() {
            "a key of several columns needs its first"
        } else if !self.same.is_empty() && !self.group {
            "--same compares the rows of a document, so it needs --group"
        } else if self.header_row == Some(0) {
            "--header-row counts from 1"
        } else {
            return Ok(());
        };
        Err(Error::Options(problem.into()))
    }

    pub(crate) fn scratch_folder(&self) -> PathBuf {
        self.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
    }
}

/// The kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Format {
    /// A table separated by commas, semicolons, tabs or bars.
    Csv,
    /// A workbook. Its first bytes tell whether it is XLSX, XLS or ODS.
    Xlsx,
    /// One JSON object a line.
    JsonLines,
    /// A JSON array of objects.
    Json,
}

impl Format {
    pub(crate) fn of_path(path: &Path) -> Option<Self> {
        path.extension()?.to_str()?.parse().ok()
    }
}

/// A typed column, written `NAME:TYPE`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Column {
    /// The column; for JSON, a field or a dotted path, which passes through arrays.
    pub name: String,
    /// What its values must be.
    pub kind: ColumnType,
}

impl Column {
    /// A column called `name` whose values are all of one `kind`.
    pub fn new(name: impl Into<String>, kind: ColumnType) -> Self {
        Self { name: name.into(), kind }
    }
}

/// What a column holds. Values stay JSON strings, so that money never passes through a float.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum ColumnType {
    /// Anything, as typed. This is what every column is unless told otherwise.
    Text,
    /// An exact number, given as `-1234.50`.
    Decimal,
    /// A calendar date, given as `2026-12-31`.
    Date,
}

/// How a file writes numbers and dates. What is left open is accepted only where it can mean one thing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Spelling {
    /// Settles `1,234` and `1.234`.
    pub decimal_mark: Option<DecimalMark>,
    /// Settles `01/02/2026`.
    pub date_order: Option<DateOrder>,
}

/// The character before the fraction of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DecimalMark {
    /// `1,234.50`
    Point,
    /// `1.234,50`
    Comma,
}

/// The order of the parts of a date written in digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DateOrder {
    /// `31/12/2026`
    DayFirst,
    /// `12/31/2026`
    MonthFirst,
    /// `26/12/31`
    YearFirst,
}

/// The text given for an option is not one of its values.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected {0}")]
pub struct OptionError(&'static str);

impl FromStr for Format {
    type Err = OptionError;

    /// Reads a format's name or a file extension.
    fn from_str(text: &str) -> Result<Self, OptionError> {
        match text.to_ascii_lowercase().as_str() {
            "csv" | "tsv" => Ok(Self::Csv),
            "xlsx" | "xlsm" | "xls" | "ods" => Ok(Self::Xlsx),
            "jsonl" | "ndjson" => Ok(Self::JsonLines),
            "json" => Ok(Self::Json),
            _ => Err(OptionError("csv, tsv, xlsx, xls, ods, jsonl or json")),
        }
    }
}

impl FromStr for Column {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        const EXPECTED: OptionError = OptionError("NAME:decimal, NAME:date or NAME:text");
        let (name, kind) = text.rsplit_once(':').filter(|(name, _)| !name.trim().is_empty()).ok_or(EXPECTED)?;
        let kind = match kind.trim().to_ascii_lowercase().as_str() {
            "text" => ColumnType::Text,
            "decimal" => ColumnType::Decimal,
            "date" => ColumnType::Date,
            _ => return Err(EXPECTED),
        };
        Ok(Self::new(name.trim(), kind))
    }
}

impl FromStr for DecimalMark {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        match text.to_ascii_lowercase().as_str() {
            "point" | "dot" | "." => Ok(Self::Point),
            "comma" | "," => Ok(Self::Comma),
            _ => Err(OptionError("point or comma")),
        }
    }
}

impl FromStr for DateOrder {
    type Err = OptionError;

    fn from_str(text: &str) -> Result<Self, OptionError> {
        match text.to_ascii_lowercase().as_str() {
            "dmy" => Ok(Self::DayFirst),
            "mdy" => Ok(Self::MonthFirst),
            "ymd" => Ok(Self::YearFirst),
            _ => Err(OptionError("dmy, mdy or ymd")),
        }
    }
}
