//! Finding a field of a record, and reading an amount from it.

use std::sync::Arc;

use rust_decimal::Decimal;
use serde_json::value::RawValue;

use crate::names::Columns;
use crate::{DecimalMark, Error, Spelling, ValueError, value};

/// What is known about the fields of a file's records. It is cheap to clone.
#[derive(Clone, Debug)]
pub struct Fields(Arc<Layout>, Vec<crate::Join>);

#[derive(Debug)]
pub(crate) struct Layout {
    /// A table's columns. JSON has none.
    pub(crate) columns: Option<Columns>,
    /// The fields that are already in the one spelling of a decimal.
    pub(crate) decimals: Vec<String>,
    pub(crate) spelling: Spelling,
    pub(crate) from_workbook: bool,
}

/// Writes a number that a merged cell repeats. Its first character is escaped, which no template can tell, and by
/// which [`Fields::decimal`] knows not to count it again.
pub(crate) fn push_echo(json: &mut String, number: &str) {
    match number.split_at_checked(1).filter(|(first, _)| matches!(first.as_bytes(), [b'-' | b'0'..=b'9'])) {
        Some((first, rest)) => {
            let start = json.len() + 1;
            crate::json::push_string(json, rest);
            json.insert_str(start, &format!("\\u00{:x}", first.as_bytes()[0]));
        }
        None => crate::json::push_string(json, number),
    }
}

fn is_echo(json: &str) -> bool {
    json.starts_with(r#""\u002d"#) || json.starts_with(r#""\u003"#)
}

impl Fields {
    pub(crate) fn new(layout: Layout) -> Self {
        Self(Arc::new(layout), Vec::new())
    }

    pub(crate) fn is_table(&self) -> bool {
        self.0.columns.is_some() && self.1.is_empty()
    }

    pub(crate) fn add(&mut self, join: crate::Join) {
        self.1.push(join);
    }

    /// The names of a table's own columns.
    pub(crate) fn columns(&self) -> impl Iterator<Item = &String> {
        self.0.columns.iter().flat_map(|columns| columns.named().map(|index| &columns.names[index]))
    }

    /// The name that records use for what a person typed as `typed`. JSON fields keep their names.
    ///
    /// # Errors
    /// [`Error::NoColumn`], if the file is a table without such a column, or [`Error::SameName`] if it has two.
    pub fn name(&self, typed: &str) -> Result<String, Error> {
        let joined = || self.1.iter().find_map(|join| join.field(typed));
        match &self.0.columns {
            Some(columns) => match columns.position(typed) {
                Ok(index) => Ok(columns.names[index].clone()),
                Err(error) => joined().ok_or(error),
            },
            None => Ok(joined().unwrap_or_else(|| typed.to_owned())),
        }
    }

    /// Whether the file is a table in which `typed` names a column, of its own or joined.
    pub fn has_column(&self, typed: &str) -> bool {
        self.0.columns.is_some() && !matches!(self.name(typed), Err(Error::NoColumn { .. }))
    }

    /// The exact number in `value`, which a record holds under `name`; `None` if it is empty or null, or is a
    /// merged cell that an earlier row has already given.
    ///
    /// # Errors
    /// If the value is not a number, or could be two.
    pub fn decimal(&self, name: &str, value: &RawValue) -> Result<Option<Decimal>, ValueError> {
        if let Some(join) =
            self.1.iter().find(|join| join.field(name).is_some() && !self.columns().any(|own| own == name))
        {
            return join.fields().decimal(name, value);
        }
        if self.0.from_workbook && is_echo(value.get()) {
            return Ok(None);
        }
        let Ok(text) = serde_json::from_str::<Option<String>>(value.get()) else {
            return value::decimal(value.get(), Some(DecimalMark::Point)).map(Some);
        };
        let Some(text) = text.filter(|text| !text.trim().is_empty()) else { return Ok(None) };
        let mark = self.0.spelling.decimal_mark;
        if self.0.decimals.iter().any(|path| path == name || path.strip_prefix("lines.") == Some(name)) {
            value::decimal(&text, Some(DecimalMark::Point)).map(Some)
        } else if self.0.from_workbook && mark != Some(DecimalMark::Point) && !text.contains(',') {
            // A numeric cell always arrives with a point, and by now looks like a text cell.
            value::decimal(&text, None).map(Some).map_err(|error| error.settled_by_typing(&text, name))
        } else {
            value::decimal(&text, mark).map(Some)
        }
    }
}
