//! A worksheet's cells, streamed and gathered into rows.

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;

use super::book::{Book, Layout, Place};
use super::cell::Cell;
use super::damaged;
use crate::item::Fault;
use crate::limits::{MAX_COLUMNS, MAX_ROW_BYTES};
use crate::table::{Kind, Row};
use crate::{Error, Progress};

/// One pass over a sheet.
#[derive(Default)]
pub(super) struct Scan {
    /// Its merges must be in order.
    pub(super) layout: Layout,
    /// Rows down to this one are passed over.
    pub(super) header_line: u64,
    pub(super) skips_hidden_rows: bool,
    pub(super) progress: Progress,
}

impl Scan {
    /// Calls `visit` with each row that holds anything, until it breaks.
    pub(super) fn run(
        &self,
        book: &mut dyn Book,
        sheet: &str,
        mut visit: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut gatherer = Gatherer {
            scan: self,
            row: Row::in_workbook(0),
            merged: BTreeMap::new(),
            rounded_columns: HashSet::new(),
            hidden: None,
            unseen_rows: 0,
        };
        let (mut misplaced, mut flow) = (None, ControlFlow::Continue(()));
        book.cells(sheet, &self.progress, &mut |place, cell| {
            let cell = if self.layout.uncalculated.binary_search(&place).is_ok() { Cell::uncalculated() } else { cell };
            if cell.text.is_empty() {
                return ControlFlow::Continue(());
            }
            let (line, column) = (u64::from(place.0) + 1, place.1 as usize);
            if (line, column) < (gatherer.row.line, gatherer.row.len()) || column >= MAX_COLUMNS {
                misplaced = Some(line);
                return ControlFlow::Break(());
            }
            if line != gatherer.row.line {
                flow = gatherer.start_row(line).map_or(ControlFlow::Continue(()), &mut visit);
            }
            gatherer.add(place, cell);
            flow
        })?;
        if let Some(line) = misplaced {
            return Err(damaged(format!("a cell of row {line} is out of place")));
        }
        if flow.is_continue() {
            _ = gatherer.start_row(0).map(visit);
            gatherer.note_hidden();
        }
        Ok(())
    }
}

struct Gatherer<'a> {
    scan: &'a Scan,
    row: Row,
    /// By column, a merged cell that reaches into later rows, and the last line of those.
    merged: BTreeMap<usize, (Cell<'static>, u64)>,
    rounded_columns: HashSet<usize>,
    /// The first hidden row with something in it, and how many there are.
    hidden: Option<(u64, u64)>,
    /// The rows left out since the last that was handed on.
    unseen_rows: u64,
}

impl Gatherer<'_> {
    /// Gives the row before, unless it is to be left out.
    fn start_row(&mut self, line: u64) -> Option<Row> {
        let has_own_cells = !self.row.is_blank();
        self.fill_to(MAX_COLUMNS);
        self.merged.retain(|_, (_, last_line)| *last_line >= line);
        let mut row = std::mem::replace(&mut self.row, Row::in_workbook(line));
        if !has_own_cells || row.line <= self.scan.header_line {
            return None;
        }
        if self.scan.layout.is_hidden((row.line - 1) as u32) {
            self.hidden.get_or_insert((row.line, 0)).1 += 1;
            if self.scan.skips_hidden_rows {
                self.unseen_rows += 1;
                return None;
            }
        }
        row.unseen_rows = std::mem::take(&mut self.unseen_rows);
        Some(row)
    }

    fn add(&mut self, place: Place, cell: Cell<'_>) {
        let (line, column) = (self.row.line, place.1 as usize);
        // What a merged cell covers is not shown, and may be a stale value.
        if self.merged.contains_key(&column) {
            return;
        }
        if let Some(exact) = cell.rounded_from.filter(|_| line > self.scan.header_line)
            && self.rounded_columns.insert(column)
        {
            let (column, shown, unit) = (column + 1, &cell.text, if cell.text.ends_with('%') { "%" } else { "" });
            let note =
                format!("column {column} is read as the sheet shows it: {exact}{unit} on line {line} is {shown}");
            self.scan.progress.note(note);
        }
        self.fill_to(column);
        put(&mut self.row, column, &cell);
        let merges = &self.scan.layout.merges;
        if let Ok(index) = merges.binary_search_by_key(&place, |&(first, _)| first) {
            let kind = if cell.kind == Kind::Number { Kind::MergedNumber } else { cell.kind };
            self.merged.insert(column, (Cell { kind, ..cell.into_owned() }, u64::from(merges[index].1) + 1));
        }
    }

    /// Puts in the merged values that belong before `column`.
    fn fill_to(&mut self, column: usize) {
        for (&column, (cell, _)) in self.merged.range(self.row.len().min(column)..column) {
            put(&mut self.row, column, cell);
        }
    }

    fn note_hidden(&self) {
        let Some((first, count)) = self.hidden else { return };
        let rows = match count {
            1 => format!("line {first} is hidden or filtered out, and was"),
            _ => format!("{count} rows from line {first} on are hidden or filtered out, and were"),
        };
        let fate =
            if self.scan.skips_hidden_rows { "left out" } else { "read too; --visible-rows leaves such rows out" };
        self.scan.progress.note(format!("{rows} {fate}"));
    }
}

fn put(row: &mut Row, column: usize, cell: &Cell<'_>) {
    // Many cells can share one long string, so a row may be far larger than the file.
    if row.bytes() + cell.text.len() > MAX_ROW_BYTES {
        row.fault = Some(Fault::too_large());
        return;
    }
    for _ in row.len()..column {
        row.push("", Kind::Text);
    }
    row.push(&cell.text, cell.kind);
}
