//! XLSX. calamine streams the cells; which rows are hidden, it does not tell.

use calamine::{DataRef, Reader, Xlsx};
use quick_xml::events::BytesStart;

use super::archive::Survey;
use super::book::{Book, Layout, Place, SheetName, Visit, sheet_names};
use super::cell::Cell;
use super::damaged;
use super::format::NumberFormat;
use super::xml::{self, Archive, attribute};
use crate::input_file::CheckedReader;
use crate::{Error, Progress};

pub(super) struct XlsxBook {
    book: Xlsx<CheckedReader>,
    archive: Archive,
    survey: Survey,
}

impl XlsxBook {
    pub(super) fn open(file: CheckedReader, archive: Archive, survey: Survey) -> Result<Self, Error> {
        Ok(Self { book: Xlsx::new(file).map_err(damaged)?, archive, survey })
    }

    /// Programs that write formulas do not calculate them. Read as they are, such cells would pass for empty ones,
    /// or for the zero that some put there in a workbook that awaits calculation.
    fn uncalculated(&mut self, sheet: &str) -> Result<Vec<Place>, Error> {
        let mut cells = self.book.worksheet_cells_reader(sheet).map_err(damaged)?;
        let mut places = Vec::new();
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            let is_zero = match &cell.value {
                DataRef::DateTime(serial) => serial.as_f64() == 0.0,
                value => matches!(value, DataRef::Int(0) | DataRef::Float(0.0)),
            };
            if cell.formula.is_some() && (cell.value == DataRef::Empty || (self.survey.awaits_calculation && is_zero)) {
                places.push(cell.pos);
            }
        }
        Ok(places)
    }

    /// Which part of the archive holds `sheet`.
    fn part_of(&mut self, sheet: &str) -> Result<usize, Error> {
        let id = self.look_up("workbook.xml", ["sheet", "name", "id"], sheet)?;
        let target = self.look_up("_rels/workbook.xml.rels", ["Relationship", "Id", "Target"], &id)?;
        self.survey.part(target.trim_start_matches(['.', '/']))
    }

    /// In `part`, the attribute `wanted` of the element `tag` whose attribute `known` is `value`.
    fn look_up(&mut self, part: &str, [tag, known, wanted]: [&str; 3], value: &str) -> Result<String, Error> {
        let mut found = None;
        xml::elements(&mut self.archive, self.survey.part(part)?, |element| {
            if element.local_name().as_ref() == tag && attribute(element, known).is_some_and(|text| text == value) {
                found = attribute(element, wanted).map(String::from);
            }
        })?;
        found.ok_or_else(|| damaged(format!("{part} lacks {value}")))
    }
}

impl Book for XlsxBook {
    fn sheets(&self) -> Vec<SheetName> {
        sheet_names(self.book.sheets_metadata())
    }

    fn layout(&mut self, sheet: &str) -> Result<Layout, Error> {
        let mut layout = Layout::default();
        if self.survey.has_formulas {
            layout.uncalculated = self.uncalculated(sheet)?;
        }
        if self.survey.hides_or_merges {
            let (part, mut line) = (self.part_of(sheet)?, 0_u32);
            xml::elements(&mut self.archive, part, |element| match element.local_name().as_ref() {
                "row" => {
                    line = attribute(element, "r").and_then(|r| r.parse().ok()).unwrap_or(line.saturating_add(1));
                    if is_hidden(element) {
                        layout.hide(line.saturating_sub(1)..line);
                    }
                }
                "mergeCell" => {
                    let area = attribute(element, "ref").unwrap_or_default();
                    if let Some((first, last)) = area.split_once(':').and_then(|(a, b)| place(a).zip(place(b))) {
                        layout.merge(first, last.0);
                    }
                }
                _ => {}
            })?;
        }
        Ok(layout)
    }

    fn cells(&mut self, sheet: &str, progress: &Progress, visit: &mut Visit<'_>) -> Result<(), Error> {
        let is_from_1904 = self.book.has_1904_epoch();
        let mut cells = self.book.worksheet_cells_reader(sheet).map_err(damaged)?;
        let format_of = |style: &calamine::Style| {
            let format = style.number_format.as_ref()?;
            let id = format.format_id.unwrap_or(0);
            // calamine says `General` for a built-in format that it does not know.
            Some(NumberFormat::new(id, Some(&*format.format_code).filter(|&code| code != "General")))
        };
        let formats: Vec<_> = cells.styles().iter().map(|style| format_of(style).unwrap_or_default()).collect();
        let general = NumberFormat::default();
        // Writers that do not know the size in advance declare a single cell.
        progress.start(u64::from(cells.dimensions().end.0));
        while let Some((stored, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
            let cell = Cell::new(stored.get_value(), formats.get(style).unwrap_or(&general), is_from_1904);
            if visit(stored.get_position(), cell).is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn is_hidden(row: &BytesStart<'_>) -> bool {
    attribute(row, "hidden").is_some_and(|hidden| matches!(&*hidden, "1" | "true"))
}

/// From a reference such as `AB12`.
fn place(reference: &str) -> Option<Place> {
    let (letters, digits) = reference.split_at(reference.find(|letter: char| letter.is_ascii_digit())?);
    let mut letters = letters.chars().filter(|&letter| letter != '$');
    let column = letters.try_fold(0_u32, |sum, letter| sum.checked_mul(26)?.checked_add(letter.to_digit(36)? - 9))?;
    Some((digits.parse::<u32>().ok()?.checked_sub(1)?, column.checked_sub(1)?))
}
