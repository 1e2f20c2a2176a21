//! XLS, the binary format of Excel 95 to 2003. calamine gives the values, and a walk over the same records gives what
//! it leaves out: number formats and hidden rows. The records are those of the specification MS-XLS.

use std::collections::HashMap;
use std::io::{self, Read};

use calamine::{Data, DataRef, Reader, Xls, XlsError, XlsOptions};
use cfb::CompoundFile;

use super::book::{Book, Layout, Place, SheetName, Visit, sheet_names};
use super::cell::Cell;
use super::format::NumberFormat;
use super::{damaged, protected};
use crate::input_file::CheckedReader;
use crate::limits::{MAX_XLS_BYTES, MAX_XLS_CELLS};
use crate::{Error, Progress};

const FORMULA: u16 = 0x0006;
const END: u16 = 0x000a;
const FILE_PASS: u16 = 0x002f;
const SHEET: u16 = 0x0085;
const MULTIPLE_RK: u16 = 0x00bd;
const STYLE: u16 = 0x00e0;
const NUMBER: u16 = 0x0203;
const ROW: u16 = 0x0208;
const RK: u16 = 0x027e;
const FORMAT: u16 = 0x041e;
const BEGIN: u16 = 0x0809;
const VERSION_97: u16 = 0x0600;
const ROW_IS_HIDDEN: u16 = 0x20;

pub(super) struct XlsBook {
    book: Xls<CheckedReader>,
    stream: Vec<u8>,
    /// Where each sheet starts in the stream, in calamine's order.
    starts: Vec<usize>,
    /// By style.
    formats: Vec<NumberFormat>,
}

impl XlsBook {
    pub(super) fn open(file: CheckedReader) -> Result<Self, Error> {
        let mut container = CompoundFile::open(file.clone()).map_err(damaged)?;
        // That is how an XLSX workbook with a password is stored.
        if container.is_stream("EncryptedPackage") {
            return Err(protected());
        }
        if file.size() > MAX_XLS_BYTES {
            return Err(too_large());
        }
        let mut stream = Vec::new();
        let part = container.open_stream("Workbook").or_else(|_| container.open_stream("Book"));
        part.and_then(|part| io::copy(&mut part.take(file.size()), &mut stream)).map_err(damaged)?;

        let (mut starts, mut codes, mut format_ids) = (Vec::new(), HashMap::new(), Vec::new());
        let is_unicode = word(&stream, 4) == Some(VERSION_97);
        for (kind, data) in records(&stream) {
            match kind {
                FILE_PASS => return Err(protected()),
                SHEET => starts.push(data.first_chunk().map_or(0, |start| u32::from_le_bytes(*start) as usize)),
                FORMAT => codes.extend(word(data, 0).zip(format_code(data, is_unicode))),
                STYLE => format_ids.push(word(data, 2).unwrap_or(0)),
                _ => {}
            }
        }
        let formats = format_ids.iter().map(|id| NumberFormat::new((*id).into(), codes.get(id).map(String::as_str)));

        let mut options = XlsOptions::default();
        options.max_cells = MAX_XLS_CELLS;
        let book = Xls::new_with_options(file, options).map_err(|error| match error {
            XlsError::CellLimitExceeded { .. } => too_large(),
            error => damaged(error),
        })?;
        Ok(Self { book, stream, starts, formats: formats.collect() })
    }

    fn records_of(&self, sheet: &str) -> impl Iterator<Item = (u16, &[u8])> {
        let index = self.book.sheets_metadata().iter().position(|found| found.name == sheet);
        records(index.and_then(|index| self.stream.get(*self.starts.get(index)?..)).unwrap_or_default())
    }

    /// The style of each cell that may hold a number.
    fn styles(&self, sheet: &str) -> HashMap<Place, u16> {
        let mut styles = HashMap::new();
        for (kind, data) in self.records_of(sheet) {
            let cells = match kind {
                NUMBER | RK | FORMULA => 1,
                MULTIPLE_RK => data.len().saturating_sub(6) / 6,
                _ => continue,
            };
            styles.extend((0..cells).filter_map(|index| {
                let place = (word(data, 0)?.into(), u32::from(word(data, 2)?) + index as u32);
                Some((place, word(data, 4 + 6 * index)?))
            }));
        }
        styles
    }
}

impl Book for XlsBook {
    fn sheets(&self) -> Vec<SheetName> {
        sheet_names(self.book.sheets_metadata())
    }

    fn layout(&mut self, sheet: &str) -> Result<Layout, Error> {
        let mut layout = Layout::default();
        for (_, data) in self.records_of(sheet).filter(|(kind, _)| *kind == ROW) {
            if let Some(row) = word(data, 0).filter(|_| word(data, 12).is_some_and(|flags| flags & ROW_IS_HIDDEN != 0))
            {
                layout.hide(row.into()..u32::from(row) + 1);
            }
        }
        for area in self.book.merge_cells_by_sheet_name(sheet).map_err(damaged)? {
            layout.merge(area.start, area.end.0);
        }
        Ok(layout)
    }

    fn cells(&mut self, sheet: &str, progress: &Progress, visit: &mut Visit<'_>) -> Result<(), Error> {
        let range = self.book.worksheet_range(sheet).map_err(damaged)?;
        let (Some(start), Some(end)) = (range.start(), range.end()) else { return Ok(()) };
        let (styles, general) = (self.styles(sheet), NumberFormat::default());
        progress.start(end.0.into());
        for (row, column, value) in range.used_cells() {
            let place = (start.0 + row as u32, start.1 + column as u32);
            let format = styles.get(&place).and_then(|&style| self.formats.get(usize::from(style)));
            let value = match value {
                Data::Int(number) => DataRef::Int(*number),
                Data::Float(number) => DataRef::Float(*number),
                Data::DateTime(serial) => DataRef::DateTime(*serial),
                Data::Bool(truth) => DataRef::Bool(*truth),
                Data::Error(error) => DataRef::Error(error.clone()),
                Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => DataRef::SharedString(text),
                Data::Empty => continue,
            };
            if visit(place, Cell::new(&value, format.unwrap_or(&general), self.book.has_1904_epoch())).is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn too_large() -> Error {
    Error::Workbook(format!(
        "the XLS workbook is over {} MiB or spans over {MAX_XLS_CELLS} cells, and would be held in memory; save it as \
         XLSX or CSV",
        MAX_XLS_BYTES >> 20
    ))
}

/// The kinds and contents of the records of the substream at the start of `stream`, without those of its charts.
fn records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    let mut depth = 0_usize;
    let all = std::iter::from_fn(move || {
        let (kind, length) = (word(stream, 0)?, word(stream, 2)?);
        let (data, rest) = stream[4..].split_at_checked(length.into())?;
        stream = rest;
        depth = (depth + usize::from(kind == BEGIN)).saturating_sub(usize::from(kind == END));
        (depth > 0).then_some((depth, kind, data))
    });
    all.fuse().filter(|(depth, ..)| *depth == 1).map(|(_, kind, data)| (kind, data))
}

fn word(data: &[u8], at: usize) -> Option<u16> {
    Some(u16::from_le_bytes(*data.get(at..)?.first_chunk()?))
}

/// Before Excel 97 the text is in a code page, but all that shapes a number is ASCII.
fn format_code(data: &[u8], is_unicode: bool) -> Option<String> {
    let (text, is_wide) = if is_unicode { (data.get(5..)?, data[4] & 1 == 1) } else { (data.get(3..)?, false) };
    let encoding = if is_wide { encoding_rs::UTF_16LE } else { encoding_rs::WINDOWS_1252 };
    Some(encoding.decode_without_bom_handling(text).0.into_owned())
}
