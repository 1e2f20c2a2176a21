//! XLSX workbooks: choosing the sheet, and streaming its rows.

mod archive;
mod cell;
mod number;
mod sheet;

use std::fmt::Display;
use std::io::{BufReader, Read, Seek};
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use calamine::{Reader, SheetType, SheetVisible, Xlsx, XlsxError};

use self::sheet::{Book, Scan};
use crate::error::{listed, quoted};
use crate::input_file::CheckedReader;
use crate::table::{Row, Search, TableRows};
use crate::{Error, Options, Progress};

pub(crate) const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Starts both an encrypted workbook and the old binary format.
pub(crate) const COMPOUND_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

/// The header of the right sheet, and the rows below it.
pub(crate) fn open(mut file: CheckedReader, options: &Options, progress: &Progress) -> Result<(Row, TableRows), Error> {
    let mut signature = [0; 4];
    file.rewind().and_then(|()| file.read_exact(&mut signature)).and_then(|()| file.rewind()).map_err(Error::Read)?;
    if signature == COMPOUND_SIGNATURE {
        return Err(Error::Workbook(match Xlsx::new(BufReader::new(file)) {
            Err(XlsxError::Password) => "the workbook is protected by a password; save a copy without one".into(),
            _ => "the input is in the old XLS format; save it as XLSX or CSV".into(),
        }));
    }
    let survey = archive::survey(file.clone())?;
    let mut book = Xlsx::new(BufReader::new(file)).map_err(damaged)?;
    let (sheet, header) = choose_sheet(&mut book, options)?;
    let uncalculated = if survey.has_formulas {
        sheet::find_uncalculated(&mut book, &sheet, survey.awaits_calculation)?
    } else {
        Vec::new()
    };
    let scan = Scan { uncalculated, report: Some((progress.clone(), header.line)) };
    let progress = progress.clone();
    let rows = stream(book, sheet, scan, header.line)?.inspect(move |row| {
        if let Ok(row) = row {
            progress.advance_to(row.line - 1);
        }
    });
    Ok((header, Box::new(rows)))
}

fn damaged(cause: impl Display) -> Error {
    let cause = quoted(&cause.to_string());
    Error::Workbook(format!("the input is not a whole XLSX workbook ({cause}); save or download it again"))
}

fn choose_sheet(book: &mut Book, options: &Options) -> Result<(String, Row), Error> {
    let sheets = book.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
    let names: Vec<String> = sheets.clone().map(|sheet| sheet.name.clone()).collect();
    let candidates: Vec<String> = match &options.sheet {
        Some(wanted) => {
            let name = names.iter().find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
            let missing = || format!("there is no sheet {}; the sheets are {}", quoted(wanted), listed(&names));
            vec![name.ok_or_else(|| Error::Workbook(missing()))?.clone()]
        }
        None => sheets.filter(|sheet| sheet.visible == SheetVisible::Visible).map(|sheet| sheet.name.clone()).collect(),
    };

    let (mut found, mut failure) = (Vec::new(), Error::Empty);
    for name in candidates {
        let mut search = Search::new(options.key.as_deref());
        Scan::default().run(book, &name, |row| {
            search.consider(row);
            if search.goes_on() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        match search.finish() {
            Ok(header) => found.push((name, header)),
            // The columns worth listing are those of the widest sheet, not of a cover page.
            Err(error) if width(&error) > width(&failure) => failure = error,
            Err(_) => {}
        }
    }
    if found.iter().any(|(_, header)| header.filled().count() > 1) {
        found.retain(|(_, header)| header.filled().count() > 1);
    }
    if found.len() > 1 {
        let names: Vec<String> = found.into_iter().map(|(name, _)| name).collect();
        return Err(Error::Workbook(format!(
            "the sheets {} could each be meant; choose one with --sheet",
            listed(&names)
        )));
    }
    found.pop().ok_or(failure)
}

fn width(error: &Error) -> usize {
    if let Error::NoColumn { columns, .. } = error { columns.len() } else { 0 }
}

/// Reads on a thread of its own, because a sheet's reader borrows its workbook and so cannot be stored beside it.
/// The thread ends when the rows are dropped.
fn stream(
    mut book: Book,
    sheet: String,
    scan: Scan,
    header_line: u64,
) -> Result<impl Iterator<Item = Result<Row, Error>>, Error> {
    let (sender, batches) = mpsc::sync_channel(2);
    let read = move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let outcome = scan.run(&mut book, &sheet, |row| {
            if row.line > header_line {
                bytes += row.bytes() + row.len();
                batch.push(row);
            }
            if batch.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                return ControlFlow::Continue(());
            }
            bytes = 0;
            sender.send(std::mem::take(&mut batch)).map_or(ControlFlow::Break(()), ControlFlow::Continue)
        });
        _ = sender.send(batch);
        outcome
    };
    let reader = thread::Builder::new().name("workbook".into()).spawn(read).map_err(Error::Read)?;
    // Only the thread's own word shows that the sheet has ended, rather than the thread.
    let ending = std::iter::once_with(move || reader.join().unwrap_or_else(|_| Err(damaged("its reader failed"))));
    Ok(batches.into_iter().flatten().map(Ok).chain(ending.filter_map(|outcome| outcome.err().map(Err))))
}
