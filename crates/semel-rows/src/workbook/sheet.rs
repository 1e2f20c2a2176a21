//! A worksheet's cells, streamed and gathered into rows.

use std::collections::HashSet;
use std::io::BufReader;
use std::ops::ControlFlow;

use calamine::{DataRef, Xlsx};

use super::cell::Cell;
use super::damaged;
use super::number::NumberFormat;
use crate::input_file::CheckedReader;
use crate::item::Fault;
use crate::limits::{MAX_COLUMNS, MAX_ROW_BYTES};
use crate::table::{Kind, Row};
use crate::{Error, Progress};

pub(super) type Book = Xlsx<BufReader<CheckedReader>>;

/// A row and a column, counted from zero.
type Place = (u32, u32);

#[derive(Default)]
pub(super) struct Scan {
    /// Cells with a formula and no value, in order.
    pub(super) uncalculated: Vec<Place>,
    /// Where to report, and below which line: rows above the header are not worth a note.
    pub(super) report: Option<(Progress, u64)>,
}

impl Scan {
    /// Calls `visit` with each row that holds anything, until it breaks.
    pub(super) fn run(
        &self,
        book: &mut Book,
        sheet: &str,
        mut visit: impl FnMut(Row) -> ControlFlow<()>,
    ) -> Result<(), Error> {
        let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
        let formats = cells.styles().iter().map(|style| style.number_format.as_ref());
        let formats: Vec<_> =
            formats.map(|format| format.map(|format| NumberFormat::parse(&format.format_code))).collect();
        let general = NumberFormat::default();
        if let Some((progress, _)) = &self.report {
            // Writers that do not know the size in advance declare a single cell.
            progress.start(u64::from(cells.dimensions().end.0));
        }

        let mut rounded_columns = HashSet::new();
        let mut row = Row::in_workbook(0);
        while let Some((stored, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
            let place = stored.get_position();
            let (line, column) = (u64::from(place.0) + 1, place.1 as usize);
            let cell = match stored.get_value() {
                _ if self.uncalculated.binary_search(&place).is_ok() => Cell::uncalculated(),
                value => Cell::new(value, formats.get(style).and_then(Option::as_ref).unwrap_or(&general)),
            };
            if cell.text.is_empty() {
                continue;
            }
            if (line, column) < (row.line, row.len()) || column >= MAX_COLUMNS {
                return Err(damaged(format!("a cell of row {line} is out of place")));
            }
            if line != row.line {
                let finished = std::mem::replace(&mut row, Row::in_workbook(line));
                if !finished.is_blank() && visit(finished).is_break() {
                    return Ok(());
                }
            }
            if let (Some(exact), Some((progress, header_line))) = (cell.rounded_from, &self.report)
                && line > *header_line
                && rounded_columns.insert(column)
            {
                let (column, shown, unit) = (column + 1, &cell.text, if cell.text.ends_with('%') { "%" } else { "" });
                progress.note(format!(
                    "column {column} is read as the sheet shows it: {exact}{unit} on line {line} is {shown}"
                ));
            }
            put(&mut row, column, &cell);
        }
        if !row.is_blank() {
            _ = visit(row);
        }
        Ok(())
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

/// Programs that write formulas do not calculate them. Read as they are, such cells would pass for empty ones,
/// or for the zero that some put there in a workbook that `awaits_calculation`.
pub(super) fn find_uncalculated(book: &mut Book, sheet: &str, awaits_calculation: bool) -> Result<Vec<Place>, Error> {
    let mut cells = book.worksheet_cells_reader(sheet).map_err(damaged)?;
    let mut places = Vec::new();
    while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
        let is_zero = match &cell.value {
            DataRef::DateTime(serial) => serial.as_f64() == 0.0,
            value => matches!(value, DataRef::Int(0) | DataRef::Float(0.0)),
        };
        if cell.formula.is_some() && (cell.value == DataRef::Empty || (awaits_calculation && is_zero)) {
            places.push(cell.pos);
        }
    }
    Ok(places)
}
