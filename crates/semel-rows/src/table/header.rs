//! Which row is the header, and what its columns are called.

use std::collections::{HashMap, HashSet};

use super::Row;
use crate::error::quoted;
use crate::limits::{HEAD_ROWS, MAX_ROW_BYTES};
use crate::names::{column_name, matching_form, position};
use crate::{ColumnType, Error, Options};

const MAX_HEADING_BYTES: usize = 1024;

/// Looks down the first rows for the one that holds the key column.
pub(crate) struct Search {
    /// As typed, and in its matching form.
    key: Option<(String, String)>,
    best: Option<(Rank, Row)>,
    rows_seen: usize,
    bytes_seen: usize,
}

/// How much a row looks like the header.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    holds_key: bool,
    cells: usize,
}

#[derive(PartialEq)]
pub(crate) enum Verdict {
    BestSoFar,
    Passed,
}

impl Search {
    pub(crate) fn new(key: Option<&str>) -> Self {
        Self { key: key.map(|key| (key.to_owned(), matching_form(key))), best: None, rows_seen: 0, bytes_seen: 0 }
    }

    pub(crate) fn rank(&self, row: &Row) -> Rank {
        let is_key = |text: &str| {
            text.len() <= MAX_HEADING_BYTES && self.key.as_ref().is_none_or(|(_, form)| matching_form(text) == *form)
        };
        let holds_key = row.fault.is_none() && row.filled().any(|(_, text)| is_key(text));
        Rank { holds_key, cells: row.filled().count() }
    }

    /// A row with the key alone does not end the search: it may be the title, as "Invoice" often is.
    pub(crate) fn goes_on(&self) -> bool {
        let found = self.best.as_ref().is_some_and(|(rank, _)| rank.holds_key && rank.cells > 1);
        !found && self.rows_seen < HEAD_ROWS && self.bytes_seen < MAX_ROW_BYTES
    }

    pub(crate) fn consider(&mut self, row: Row) -> Verdict {
        self.rows_seen += 1;
        self.bytes_seen += row.bytes();
        let rank = self.rank(&row);
        let best = self.best.as_ref().map_or_else(Rank::default, |(rank, _)| *rank);
        // Without the key, a row is only kept to list its columns. A ragged row one cell wider must not take its place.
        let margin = usize::from(!rank.holds_key && best.cells > 2);
        if rank <= (Rank { cells: best.cells + margin, ..best }) {
            return Verdict::Passed;
        }
        self.best = Some((rank, row));
        Verdict::BestSoFar
    }

    pub(crate) fn finish(self) -> Result<Row, Error> {
        match (self.best, self.key) {
            (None, _) => Err(Error::Empty),
            (Some((rank, row)), Some((name, _))) if !rank.holds_key => {
                Err(Error::NoColumn { name, columns: row.filled().map(|(_, text)| text.to_owned()).collect() })
            }
            (Some((_, row)), _) => Ok(row),
        }
    }
}

pub(super) struct Header {
    /// Up to the last named column. A column without a heading has an empty name.
    pub(super) names: Vec<String>,
    pub(super) kinds: Vec<ColumnType>,
    pub(super) key: Option<usize>,
    /// How many cells the header's row has, counting empty ones at its end.
    pub(super) width: usize,
    /// The matching forms of the names.
    forms: HashSet<String>,
    has_digits: bool,
}

impl Header {
    pub(super) fn new(row: &Row, options: &Options) -> Result<Self, Error> {
        let mut seen = HashMap::new();
        for heading in row.texts() {
            if heading.len() > MAX_HEADING_BYTES {
                let cause = format!("the heading {} is over {MAX_HEADING_BYTES} bytes; shorten it", quoted(heading));
                return Err(Error::Structure { line: row.line, cause });
            }
            let form = matching_form(heading);
            if let Some(first) = seen.insert(form.clone(), heading).filter(|_| !form.is_empty()) {
                return Err(Error::SameName { line: row.line, first: first.into(), second: heading.into() });
            }
        }
        let mut names: Vec<String> = row.texts().map(column_name).collect();
        names.truncate(row.filled_len());
        if options.group && names.iter().any(|name| name == "lines") {
            let cause = "--group puts a document's rows under \"lines\", and a column has that name; rename it".into();
            return Err(Error::Structure { line: row.line, cause });
        }

        let mut kinds = vec![None; names.len()];
        for column in &options.columns {
            if kinds[position(&names, &column.name)?].replace(column.kind).is_some_and(|kind| kind != column.kind) {
                return Err(Error::Options(format!("--column gives {} two types; keep one", quoted(&column.name))));
            }
        }
        Ok(Self {
            key: options.key.as_deref().map(|key| position(&names, key)).transpose()?,
            kinds: kinds.into_iter().map(|kind| kind.unwrap_or(ColumnType::Text)).collect(),
            has_digits: names.iter().any(|name| has_digit(name)),
            forms: seen.into_keys().filter(|form| !form.is_empty()).collect(),
            names,
            width: row.len(),
        })
    }

    /// Whether `row` is the header over again, as at each page of a report or where two exports were joined.
    ///
    /// It is an error if the row is a header with other columns, because the rows below it would be misread.
    pub(super) fn is_repeated_by(&self, row: &Row) -> Result<bool, Error> {
        let is_heading = |text: &str| {
            // Nearly every row ends at this cheap test, since keys have digits and headings seldom do.
            let is_possible = text.len() <= MAX_HEADING_BYTES && (self.has_digits || !has_digit(text));
            is_possible && self.forms.contains(&matching_form(text))
        };
        if !is_heading(row.cell(self.key.unwrap_or(0)).0) {
            return Ok(false);
        }
        if row.filled_len() == self.names.len()
            && row.texts().zip(&self.names).all(|(text, name)| matching_form(text) == matching_form(name))
        {
            return Ok(true);
        }
        let headings = row.filled().filter(|(_, text)| is_heading(text)).count();
        if headings < 2 || 2 * headings <= row.filled().count() {
            return Ok(false);
        }
        let cause = "a second header has other columns than the first; give each table a file of its own".into();
        Err(Error::Structure { line: row.line, cause })
    }
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}
