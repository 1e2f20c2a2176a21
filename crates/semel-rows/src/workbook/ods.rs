//! ODS, streamed from its one XML part.
//!
//! calamine is not used for it: that holds the whole workbook in memory, and drops the text that a number showed, the
//! hidden rows and the merges.

use std::collections::HashSet;
use std::ops::ControlFlow;

use quick_xml::escape::resolve_xml_entity;
use quick_xml::events::{BytesStart, Event};

use super::book::{Book, Layout, SheetName, Visit};
use super::cell::{Cell, SECONDS_A_DAY, clock};
use super::damaged;
use super::number::like_saved_text;
use super::xml::{self, Archive, attribute};
use crate::limits::{MAX_COLUMNS, MAX_REPEATED_CELLS, MAX_ROW_BYTES};
use crate::{Error, Progress};

pub(super) struct OdsBook {
    archive: Archive,
    part: usize,
    sheets: Vec<Sheet>,
}

struct Sheet {
    name: SheetName,
    layout: Layout,
    /// Down to the last that holds something.
    rows: u32,
}

impl OdsBook {
    pub(super) fn open(mut archive: Archive, part: usize) -> Result<Self, Error> {
        let (mut sheets, mut repeats) = (Vec::<Sheet>::new(), 0_u64);
        walk(&mut archive, part, |name, row| {
            if sheets.last().is_none_or(|sheet| sheet.name.name != name.name) {
                sheets.push(Sheet { name: name.clone(), layout: Layout::default(), rows: 0 });
            }
            let Some(sheet) = sheets.last_mut().filter(|_| !row.cells.is_empty()) else {
                return ControlFlow::Continue(());
            };
            sheet.rows = row.first.saturating_add(row.count);
            if row.is_hidden {
                sheet.layout.hide(row.first..sheet.rows);
            }
            for run in &row.cells {
                repeats = repeats.saturating_add(u64::from(run.count) * u64::from(row.count) - 1);
                sheet.layout.merge((row.first, run.column), row.first.saturating_add(run.height - 1));
            }
            ControlFlow::Continue(())
        })?;
        if repeats > MAX_REPEATED_CELLS {
            return Err(Error::Workbook(format!(
                "the workbook repeats its values over {MAX_REPEATED_CELLS} times; clear the cells outside the table"
            )));
        }
        Ok(Self { archive, part, sheets })
    }

    fn sheet(&self, name: &str) -> Option<&Sheet> {
        self.sheets.iter().find(|sheet| sheet.name.name == name)
    }
}

impl Book for OdsBook {
    fn sheets(&self) -> Vec<SheetName> {
        self.sheets.iter().map(|sheet| sheet.name.clone()).collect()
    }

    fn layout(&mut self, sheet: &str) -> Result<Layout, Error> {
        Ok(self.sheet(sheet).map(|sheet| sheet.layout.clone()).unwrap_or_default())
    }

    fn cells(&mut self, sheet: &str, progress: &Progress, visit: &mut Visit<'_>) -> Result<(), Error> {
        progress.start(self.sheet(sheet).map_or(0, |sheet| sheet.rows.into()));
        walk(&mut self.archive, self.part, |name, row| {
            if name.name != sheet || row.cells.is_empty() {
                return ControlFlow::Continue(());
            }
            for index in row.first..row.first.saturating_add(row.count) {
                for run in &row.cells {
                    let cell = run.cell();
                    let mut columns = run.column..run.column.saturating_add(run.count);
                    columns.try_for_each(|column| visit((index, column), cell.clone()))?;
                }
            }
            ControlFlow::Continue(())
        })
    }
}

/// Equal rows that follow one another are stored once.
#[derive(Default)]
struct RowRun {
    first: u32,
    count: u32,
    is_hidden: bool,
    /// Those that hold something.
    cells: Vec<CellRun>,
}

/// And so are equal cells.
struct CellRun {
    column: u32,
    count: u32,
    /// How many rows it is merged over.
    height: u32,
    /// The type of its value, and the value unless that is text.
    kind: String,
    value: Option<String>,
    has_formula: bool,
    /// LibreOffice saves a truth value that has no format of its own as a number with a formula.
    is_truth: bool,
    has_failed: bool,
    /// What it showed, if anything was saved.
    text: Option<String>,
}

impl CellRun {
    fn new(element: &BytesStart<'_>, column: u32) -> Self {
        let mut run = Self {
            column,
            count: 1,
            height: 1,
            kind: String::new(),
            value: None,
            has_formula: false,
            is_truth: false,
            has_failed: false,
            text: None,
        };
        for found in element.attributes().with_checks(false).flatten() {
            let count = || found.value.parse().unwrap_or(1).max(1);
            match found.key.local_name().as_ref() {
                "number-columns-repeated" => run.count = count(),
                "number-rows-spanned" => run.height = count(),
                "formula" => {
                    run.has_formula = true;
                    run.is_truth = matches!(&*found.value, "of:=TRUE()" | "of:=FALSE()");
                }
                "value-type" if found.value == "error" => run.has_failed = true,
                "value-type" => run.kind = found.value.to_string(),
                "value" | "date-value" | "time-value" | "boolean-value" => run.value = Some(found.value.to_string()),
                _ => {}
            }
        }
        run
    }

    fn holds_something(&self) -> bool {
        self.has_formula || self.value.is_some() || self.text.as_ref().is_some_and(|text| !text.is_empty())
    }

    fn cell(&self) -> Cell<'_> {
        let (text, value) = (self.text.as_deref().unwrap_or_default(), self.value.as_deref().unwrap_or_default());
        let typed = match self.kind.as_str() {
            _ if self.has_failed => Some(Cell::failed(text)),
            _ if self.has_formula && self.value.is_none() && self.text.is_none() => Some(Cell::uncalculated()),
            kind if kind == "boolean" || self.is_truth => Some(Cell::truth(matches!(value, "true" | "1"))),
            kind @ ("float" | "currency" | "percentage") => value
                .parse()
                .ok()
                .map(|number| Cell::number(number, like_saved_text(number, kind == "percentage", text))),
            "date" => Cell::moment(value, text.is_empty() || text.contains(':')),
            "time" => time(value, text).map(Cell::text),
            _ => None,
        };
        typed.unwrap_or_else(|| Cell::text(text))
    }
}

/// A length of time such as `PT36H00M00S`, or the time of day that it comes to if its hours were not shown.
fn time(value: &str, shown: &str) -> Option<String> {
    let length = value.parse::<jiff::SignedDuration>().ok()?;
    let seconds = length.as_secs_f64().abs().round() as u64;
    let first = shown.split(|letter: char| !letter.is_ascii_digit()).find_map(|digits| digits.parse::<u64>().ok());
    let is_length = length.is_negative() || first.is_none_or(|first| first >= seconds / 3600);
    Some(clock(if is_length { seconds } else { seconds % SECONDS_A_DAY }, length.is_negative()))
}

/// Calls `visit` with each run of rows and its sheet, until it breaks.
fn walk(
    archive: &mut Archive,
    part: usize,
    mut visit: impl FnMut(&SheetName, &RowRun) -> ControlFlow<()>,
) -> Result<(), Error> {
    let mut walker = Walker::default();
    xml::read(archive, part, |event| {
        match event {
            Event::Start(element) => walker.start(&element),
            Event::End(element) if walker.cell.is_none() && element.local_name().as_ref() == "table-row" => {
                return Ok(walker.sheet.as_ref().map_or(ControlFlow::Continue(()), |sheet| visit(sheet, &walker.row)));
            }
            Event::End(_) => walker.end(),
            Event::Text(text) => walker.write(&text.xml10_content()),
            Event::CData(text) => walker.write(&text.xml10_content()),
            Event::GeneralRef(name) => match name.resolve_char_ref().map_err(damaged)? {
                Some(letter) => walker.write(letter.encode_utf8(&mut [0; 4])),
                None => walker.write(resolve_xml_entity(&name).ok_or_else(|| damaged("it has an unknown entity"))?),
            },
            _ => {}
        }
        if walker.row_bytes > MAX_ROW_BYTES || walker.row.cells.len() > MAX_COLUMNS {
            return Err(super::archive::huge_cell());
        }
        Ok(ControlFlow::Continue(()))
    })
}

#[derive(Default)]
struct Walker {
    /// The style that is being defined, and those that hide a sheet.
    style: String,
    hiding_styles: HashSet<String>,
    sheet: Option<SheetName>,
    row: RowRun,
    row_bytes: usize,
    column: u32,
    cell: Option<CellRun>,
    /// How many elements are open inside the cell.
    depth: usize,
    /// Whether the outermost is a paragraph. Comments and drawings have paragraphs of their own, further in.
    is_in_text: bool,
}

impl Walker {
    fn start(&mut self, element: &BytesStart<'_>) {
        let text = |name| attribute(element, name).unwrap_or_default().into_owned();
        let count = |name| attribute(element, name).and_then(|count| count.parse().ok()).unwrap_or(1_u32).max(1);
        let name = element.local_name();
        if let Some(cell) = &mut self.cell {
            self.depth += 1;
            match name.as_ref() {
                "p" | "h" if self.depth == 1 => {
                    self.is_in_text = true;
                    cell.text = Some(cell.text.take().map_or_else(String::new, |before| before + "\n"));
                }
                "s" => self.write(&" ".repeat((count("c") as usize).min(MAX_ROW_BYTES))),
                "tab" => self.write("\t"),
                "line-break" => self.write("\n"),
                _ => {}
            }
            return;
        }
        match name.as_ref() {
            "style" => self.style = text("name"),
            "table-properties" if text("display") == "false" => _ = self.hiding_styles.insert(self.style.clone()),
            "table" => {
                let is_visible = !self.hiding_styles.contains(&text("style-name"));
                (self.sheet, self.row) = (Some(SheetName { name: text("name"), is_visible }), RowRun::default());
            }
            "table-row" => {
                let first = self.row.first.saturating_add(self.row.count);
                let is_hidden = matches!(text("visibility").as_str(), "collapse" | "filter");
                self.row = RowRun { first, count: count("number-rows-repeated"), is_hidden, cells: Vec::new() };
                (self.column, self.row_bytes) = (0, 0);
            }
            "table-cell" => self.cell = Some(CellRun::new(element, self.column)),
            "covered-table-cell" => self.column = self.column.saturating_add(count("number-columns-repeated")),
            _ => {}
        }
    }

    fn end(&mut self) {
        if self.depth > 0 {
            self.depth -= 1;
            self.is_in_text &= self.depth > 0;
        } else if let Some(cell) = self.cell.take() {
            self.column = self.column.saturating_add(cell.count);
            self.row.cells.extend(Some(cell).filter(CellRun::holds_something));
        }
    }

    fn write(&mut self, part: &str) {
        if let Some(text) = self.cell.as_mut().and_then(|cell| cell.text.as_mut()).filter(|_| self.is_in_text) {
            text.push_str(part);
            self.row_bytes += part.len();
        }
    }
}
