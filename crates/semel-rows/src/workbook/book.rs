//! What the readers of XLSX, XLS and ODS have in common.

use std::ops::{ControlFlow, Range};

use super::cell::Cell;
use crate::{Error, Progress};

/// A row and a column, counted from zero.
pub(super) type Place = (u32, u32);
pub(super) type Visit<'a> = dyn FnMut(Place, Cell<'_>) -> ControlFlow<()> + 'a;

pub(super) trait Book: Send {
    /// The worksheets, without charts and macros.
    fn sheets(&self) -> Vec<SheetName>;

    fn layout(&mut self, sheet: &str) -> Result<Layout, Error>;

    /// Calls `visit` with the cells, row by row, until it breaks. Starts `progress` at the number of rows, if known.
    fn cells(&mut self, sheet: &str, progress: &Progress, visit: &mut Visit<'_>) -> Result<(), Error>;
}

#[derive(Clone)]
pub(super) struct SheetName {
    pub(super) name: String,
    pub(super) is_visible: bool,
}

/// What must be known of a sheet before its first cell, and is stored apart from the cells or after them.
#[derive(Clone, Default)]
pub(super) struct Layout {
    /// Cells with a formula and no value, in order.
    pub(super) uncalculated: Vec<Place>,
    /// In order.
    pub(super) hidden_rows: Vec<Range<u32>>,
    /// Each cell that is merged with some below it, and the last row of those.
    pub(super) merges: Vec<(Place, u32)>,
}

impl Layout {
    pub(super) fn hide(&mut self, rows: Range<u32>) {
        match self.hidden_rows.last_mut() {
            Some(last) if last.end == rows.start => last.end = rows.end,
            _ => self.hidden_rows.push(rows),
        }
    }

    pub(super) fn merge(&mut self, first: Place, last_row: u32) {
        self.merges.extend((last_row > first.0).then_some((first, last_row)));
    }

    pub(super) fn is_hidden(&self, row: u32) -> bool {
        let index = self.hidden_rows.partition_point(|rows| rows.end <= row);
        self.hidden_rows.get(index).is_some_and(|rows| rows.contains(&row))
    }
}

/// The visible and hidden worksheets, as calamine lists them.
pub(super) fn sheet_names(sheets: &[calamine::Sheet]) -> Vec<SheetName> {
    let worksheets = sheets.iter().filter(|sheet| sheet.typ == calamine::SheetType::WorkSheet);
    let is_visible = |sheet: &calamine::Sheet| sheet.visible == calamine::SheetVisible::Visible;
    worksheets.map(|sheet| SheetName { name: sheet.name.clone(), is_visible: is_visible(sheet) }).collect()
}
