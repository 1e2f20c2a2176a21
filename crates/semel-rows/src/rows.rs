//! Opening a file: which reader it needs, and the stream of its items.

use std::fmt;
use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use crate::item::Items;
use crate::lines::{Input, Lines, Text};
use crate::table::{self, Delimited};
use crate::workbook::{self, COMPOUND_SIGNATURE, ZIP_SIGNATURE};
use crate::{Error, Fields, Format, Item, Options, Progress, group, json};

/// The items of a file, in the order of their first lines. It ends after an [`Error`].
pub struct Rows {
    items: Option<Items>,
    fields: Fields,
    progress: Progress,
}

impl Rows {
    /// Opens a file, finds its header and checks the options against it.
    ///
    /// With [`Options::group`] it reads the whole file, so that a row which could belong to any record is found
    /// before the first one is handed out.
    ///
    /// # Errors
    /// If the file cannot be read, or lacks a column that the options name.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let path = path.as_ref();
        let cannot_open = |source| Error::Open { path: path.to_owned(), source };
        let file = File::open(path).map_err(cannot_open)?;
        let metadata = file.metadata().map_err(cannot_open)?;
        if metadata.is_dir() {
            return Err(cannot_open(io::ErrorKind::IsADirectory.into()));
        }
        let by_name = path.extension().and_then(|extension| extension.to_str()?.parse().ok());
        let seekable = metadata.is_file().then(|| file.try_clone()).transpose().map_err(cannot_open)?;
        let progress = Progress::default();
        progress.start(if metadata.is_file() { metadata.len() } else { 0 });
        Self::start(Box::new(file), seekable, by_name, options, progress)
    }

    /// Like [`open`](Self::open), for a stream such as standard input. A workbook is first copied to a scratch file.
    ///
    /// # Errors
    /// If the stream cannot be read, or lacks a column that the options name.
    pub fn from_reader(reader: impl Read + Send + 'static, options: &Options) -> Result<Self, Error> {
        Self::start(Box::new(reader), None, None, options, Progress::default())
    }

    /// A handle that tells how far the reading has come.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// The fields of the records.
    pub fn fields(&self) -> Fields {
        self.fields.clone()
    }

    fn start(
        mut input: Input,
        seekable: Option<File>,
        by_name: Option<Format>,
        options: &Options,
        progress: Progress,
    ) -> Result<Self, Error> {
        if options.group && options.key.is_none() {
            return Err(Error::Options("--group needs --key, the column that the rows of a document share".into()));
        }
        let mut head = Vec::new();
        input.by_ref().take(4).read_to_end(&mut head).map_err(Error::Read)?;
        let input: Input = Box::new(Cursor::new(head.clone()).chain(input));

        // The first bytes outrank the name: exports called `.xlsx` are often text, and the reverse happens too.
        let (fields, items) = if head == ZIP_SIGNATURE || head == COMPOUND_SIGNATURE {
            let file = seekable.map_or_else(|| copy_to_scratch(input, options), Ok)?;
            let (header, rows) = workbook::open(file, options, &progress)?;
            table::read(&header, rows, options, &progress)?
        } else if options.format == Some(Format::Xlsx) {
            return Err(Error::Workbook("the input is not an XLSX workbook; leave out --format".into()));
        } else if options.sheet.is_some() {
            return Err(Error::Options("--sheet is for workbooks, and the input is text; leave it out".into()));
        } else {
            let text = Text::new(input, &head, options.encoding.as_deref(), progress.clone())?;
            read_text(text, options.format.or(by_name), options, &progress)?
        };
        let items = if options.group { group::group(items, spill_dir(options), &progress)? } else { items };
        Ok(Self { items: Some(items), fields, progress })
    }
}

fn read_text(
    mut text: Text,
    format: Option<Format>,
    options: &Options,
    progress: &Progress,
) -> Result<(Fields, Items), Error> {
    let format = match (format, text.peek()?.trim_ascii_start()) {
        (Some(format @ (Format::Csv | Format::Json | Format::JsonLines)), _) => format,
        (_, [b'{', ..]) => Format::JsonLines,
        (_, [b'[', rest @ ..]) if matches!(rest.trim_ascii_start(), [] | [b'{' | b']', ..]) => Format::Json,
        _ => Format::Csv,
    };
    if format == Format::Csv {
        let (header, rows) = Delimited::open(Lines::new(text), options.key.as_deref())?;
        table::read(&header, Box::new(rows), options, progress)
    } else {
        json::read(text, format, options)
    }
}

fn spill_dir(options: &Options) -> PathBuf {
    options.spill_dir.clone().unwrap_or_else(std::env::temp_dir)
}

fn copy_to_scratch(mut input: Input, options: &Options) -> Result<File, Error> {
    let folder = spill_dir(options);
    tempfile::tempfile_in(&folder)
        .and_then(|mut file| io::copy(&mut input, &mut file).map(|_| file))
        .map_err(|source| Error::Spill { folder, source })
}

impl Iterator for Rows {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.items.as_mut()?.next();
        if item.is_none() {
            self.progress.finish();
        }
        if !matches!(item, Some(Ok(_))) {
            self.items = None;
        }
        item
    }
}

impl fmt::Debug for Rows {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rows").field("fields", &self.fields).field("progress", &self.progress).finish_non_exhaustive()
    }
}
