//! Which row is the header.

use super::header::MAX_HEADING_BYTES;
use super::tally::is_number;
use super::{Row, has_digit};
use crate::limits::{HEAD_ROWS, MAX_ROW_BYTES};
use crate::names::matching_form;
use crate::{Error, Options};

/// How far below a row with the key's name a better header is looked for.
const PREAMBLE_ROWS: usize = 30;

/// Looks down the first rows for the one that holds the key column.
///
/// The first such row may be a title, as `Invoice` often is, or a detail of the export, such as `Customer:,All`. So it
/// gives way to a later one as long as no data has come in between.
pub(crate) struct Search {
    /// As typed, and in its matching form.
    key: Option<(String, String)>,
    /// The line that the caller has named.
    line: Option<u64>,
    best: Option<(Rank, Row)>,
    /// The rows below the best that hold something.
    rows_below: usize,
    has_numbers_below: bool,
    /// Whether the best has two cells, and so has the row right above it, as in a list of an account's details.
    is_among_pairs: bool,
    /// The line of the last row with two cells.
    last_pair: Option<u64>,
    is_settled: bool,
    rows_seen: usize,
    bytes_seen: usize,
}

/// How much a row looks like the header.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Rank {
    pub(super) holds_key: bool,
    cells: usize,
}

#[derive(PartialEq)]
pub(crate) enum Verdict {
    BestSoFar,
    Passed,
}

impl Search {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            key: options.key.as_ref().map(|key| (key.clone(), matching_form(key))),
            line: options.header_row,
            best: None,
            rows_below: 0,
            has_numbers_below: false,
            is_among_pairs: false,
            last_pair: None,
            is_settled: false,
            rows_seen: 0,
            bytes_seen: 0,
        }
    }

    fn key_place(&self, row: &Row) -> Option<usize> {
        let mut cells = row.filled().filter(|(_, text)| row.fault.is_none() && text.len() <= MAX_HEADING_BYTES);
        let Some((_, form)) = &self.key else { return cells.next().map(|(place, _)| place) };
        let forms: Vec<_> = cells.map(|(place, text)| (place, matching_form(text))).collect();
        let nth = |wanted: &str, skipped| Some(forms.iter().filter(|(_, form)| form == wanted).nth(skipped)?.0);
        // `Account 2` may mean the second column called `Account`.
        nth(form, 0).or_else(|| nth(form.trim_end_matches(|letter: char| letter.is_ascii_digit()), 1))
    }

    pub(super) fn rank(&self, row: &Row) -> Rank {
        Rank { holds_key: self.key_place(row).is_some(), cells: row.filled().count() }
    }

    /// Whether a row has been met that holds the key and more.
    pub(super) fn has_key(&self) -> bool {
        self.best.as_ref().is_some_and(|(rank, _)| rank.holds_key && rank.cells > 1)
    }

    pub(crate) fn goes_on(&self) -> bool {
        !self.is_settled && (self.line.is_some() || self.rows_seen < HEAD_ROWS) && self.bytes_seen < MAX_ROW_BYTES
    }

    pub(crate) fn consider(&mut self, row: Row) -> Verdict {
        self.rows_seen += 1;
        self.bytes_seen += row.bytes() + row.len();
        let rank = self.rank(&row);
        let is_better = if let Some(line) = self.line {
            self.is_settled = row.line >= line;
            row.line == line && !row.is_blank()
        } else if self.has_key() {
            self.outranks_label(&row)
        } else {
            let best = self.best.as_ref().map_or_else(Rank::default, |(rank, _)| *rank);
            // Without the key, a row is only kept to list its columns. A ragged row one cell wider must not take its
            // place.
            let margin = usize::from(!rank.holds_key && best.cells > 2);
            rank > Rank { cells: best.cells + margin, ..best }
        };
        let follows_pair = rank.cells == 2 && self.last_pair.replace(row.line) == Some(row.line - 1);
        if !is_better {
            return Verdict::Passed;
        }
        if let Some(place) = self.key_place(&row).filter(|_| rank.cells > 1) {
            self.is_settled |=
                self.key.is_none() || (rank.cells > 2 && !is_label(&row, place) && !has_value(&row, place));
        }
        self.is_among_pairs = follows_pair;
        (self.best, self.rows_below, self.has_numbers_below) = (Some((rank, row)), 0, false);
        Verdict::BestSoFar
    }

    /// Whether `row` shows that the best so far was only a label. Where it is unclear which of two rows is the header,
    /// the first stays, and the second stops the run when it is read.
    fn outranks_label(&mut self, row: &Row) -> bool {
        let Some((_, best)) = self.best.as_ref().filter(|_| !row.is_blank()) else { return false };
        let Some(place) = self.key_place(best) else { return false };
        let is_label = is_label(best, place);
        if let Some(own_place) = self.key_place(row).filter(|_| row.filled().count() > 1) {
            let is_headings = own_place == place || !row.texts().any(has_digit);
            let is_wider = row.filled().count() > best.filled().count();
            // A number below the best may be an amount, and then the rows down to here would be lost records.
            let is_bare =
                self.rows_below == 0 || self.is_among_pairs || (has_value(best, place) && !self.has_numbers_below);
            if is_headings && (is_label || (is_wider && is_bare)) {
                return true;
            }
        }
        self.rows_below += 1;
        self.has_numbers_below |= row.texts().any(is_number);
        self.is_settled = self.rows_below >= PREAMBLE_ROWS || (!is_label && has_digit(row.cell(place).0));
        false
    }

    pub(crate) fn finish(self) -> Result<Row, Error> {
        match (self.best, self.key, self.line) {
            (None, _, Some(line)) => Err(Error::Options(format!("--header-row is {line}, and that row is empty"))),
            (None, ..) => Err(Error::Empty),
            (Some((rank, row)), Some((name, _)), _) if !rank.holds_key => {
                Err(Error::NoColumn { name, columns: row.filled().map(|(_, text)| text.to_owned()).collect() })
            }
            (Some((_, row)), ..) => Ok(row),
        }
    }
}

/// `Customer:,All`, but not `Customer:,Amount:`.
fn is_label(row: &Row, place: usize) -> bool {
    let has_colon = |text: &str| text.ends_with([':', '：']);
    has_colon(row.cell(place).0) && next_text(row, place).is_some_and(|text| !has_colon(text))
}

/// `Invoice,March 2026`
fn has_value(row: &Row, place: usize) -> bool {
    next_text(row, place).is_some_and(has_digit)
}

fn next_text(row: &Row, place: usize) -> Option<&str> {
    row.filled().find(|(index, _)| *index > place).map(|(_, text)| text)
}
