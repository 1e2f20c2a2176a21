//! Workbooks: choosing the sheet, and streaming its rows.

mod archive;
mod book;
mod cell;
mod format;
mod number;
mod ods;
mod sheet;
mod xls;
mod xlsx;
mod xml;

use std::fmt::Display;
use std::io::Seek;
use std::ops::ControlFlow;
use std::sync::mpsc;
use std::thread;

use self::book::Book;
use self::sheet::Scan;
use crate::error::{listed, quoted};
use crate::input_file::CheckedReader;
use crate::table::{Grid, Row, Search};
use crate::{Error, Options, Progress};

pub(crate) const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// Starts both an encrypted workbook and the old binary format.
pub(crate) const COMPOUND_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";

const BATCH_ROWS: usize = 256;
const BATCH_BYTES: usize = 1 << 20;

/// The table on the right sheet of a file that starts with `signature`.
pub(crate) fn open(
    file: CheckedReader,
    signature: &[u8],
    options: &Options,
    progress: &Progress,
) -> Result<Grid, Error> {
    let mut book = open_book(file, signature)?;
    let (sheet, header) = choose_sheet(&mut *book, options)?;
    let mut layout = book.layout(&sheet)?;
    layout.merges.sort_unstable();
    layout.hidden_rows.sort_unstable_by_key(|rows| rows.start);

    let progress = progress.clone();
    let scan =
        Scan { layout, header_line: header.line, skips_hidden_rows: options.visible_rows, progress: progress.clone() };
    let rows = stream(book, sheet, scan)?.inspect(move |row| {
        if let Ok(row) = row {
            progress.advance_to(row.line - 1);
        }
    });
    Ok(Grid { header, rows: Box::new(rows) })
}

fn open_book(mut file: CheckedReader, signature: &[u8]) -> Result<Box<dyn Book>, Error> {
    file.rewind().map_err(Error::Read)?;
    if signature == COMPOUND_SIGNATURE {
        return Ok(Box::new(xls::XlsBook::open(file)?));
    }
    let mut archive = xml::Archive::new(file.clone()).map_err(damaged)?;
    let survey = archive::survey(&mut archive, file.size())?;
    if survey.is_ods() {
        return Ok(Box::new(ods::OdsBook::open(archive, survey.part(archive::ODS_CONTENT)?)?));
    }
    Ok(Box::new(xlsx::XlsxBook::open(file, archive, survey)?))
}

fn damaged(cause: impl Display) -> Error {
    let cause = quoted(&cause.to_string());
    Error::Workbook(format!("the input is not a whole XLSX, XLS or ODS workbook ({cause}); save or download it again"))
}

fn protected() -> Error {
    Error::Workbook("the workbook is protected by a password; save a copy without one".into())
}

fn choose_sheet(book: &mut dyn Book, options: &Options) -> Result<(String, Row), Error> {
    let sheets = book.sheets();
    let names: Vec<String> = sheets.iter().map(|sheet| sheet.name.clone()).collect();
    let candidates: Vec<String> = match &options.sheet {
        Some(wanted) => {
            let name = names.iter().find(|name| name.trim().to_lowercase() == wanted.trim().to_lowercase());
            let missing = || format!("there is no sheet {}; the sheets are {}", quoted(wanted), listed(&names));
            vec![name.ok_or_else(|| Error::Workbook(missing()))?.clone()]
        }
        None => sheets.into_iter().filter(|sheet| sheet.is_visible).map(|sheet| sheet.name).collect(),
    };

    let (mut found, mut failure) = (Vec::new(), Error::Empty);
    for name in candidates {
        let mut search = Search::new(options);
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
    match error {
        Error::NoColumn { columns, .. } => columns.len() + 1,
        error => usize::from(!matches!(error, Error::Empty)),
    }
}

/// Reads on a thread of its own, because a sheet's reader borrows its workbook and so cannot be stored beside it.
/// The thread ends when the rows are dropped.
fn stream(
    mut book: Box<dyn Book>,
    sheet: String,
    scan: Scan,
) -> Result<impl Iterator<Item = Result<Row, Error>>, Error> {
    let (sender, batches) = mpsc::sync_channel(2);
    let read = move || {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let outcome = scan.run(&mut *book, &sheet, |row| {
            bytes += row.bytes() + row.len();
            batch.push(row);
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
