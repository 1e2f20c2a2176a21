//! The rows of a table that hold something, with a view of those to come.

use std::collections::VecDeque;

use super::{Row, TableRows};
use crate::Error;

/// It reads no further than it is asked to, so that a row from a pipe seldom waits for the next.
pub(super) struct Lookahead {
    rows: TableRows,
    ahead: VecDeque<Result<Row, Error>>,
    last_line: u64,
}

impl Lookahead {
    pub(super) fn new(rows: TableRows, header_line: u64) -> Self {
        Self { rows, ahead: VecDeque::new(), last_line: header_line }
    }

    /// The row that comes after `skipped` others, unless the table or its reader ends first.
    pub(super) fn peek(&mut self, skipped: usize) -> Option<&Row> {
        while self.ahead.len() <= skipped && self.ahead.back().is_none_or(Result::is_ok) {
            let row = self.read()?;
            self.ahead.push_back(row);
        }
        self.ahead.get(skipped)?.as_ref().ok()
    }

    fn read(&mut self) -> Option<Result<Row, Error>> {
        let mut follows_gap = false;
        loop {
            let mut row = self.rows.next()?;
            if let Ok(row) = &mut row {
                // A worksheet does not store its empty rows, and in text a row may take several lines.
                follows_gap |= row.from_workbook && row.line > self.last_line + 1 + row.unseen_rows;
                self.last_line = row.line;
                if row.is_blank() || row.is_rule() {
                    follows_gap = true;
                    continue;
                }
                row.follows_gap = follows_gap;
            }
            return Some(row);
        }
    }
}

impl Iterator for Lookahead {
    type Item = Result<Row, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.ahead.pop_front().or_else(|| self.read())
    }
}
