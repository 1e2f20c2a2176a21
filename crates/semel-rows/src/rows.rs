//! Opening a file: which reader it needs, and the stream of its items.

use std::fmt;
use std::io::{Cursor, Read};
use std::path::Path;

use crate::input_file::{self, CheckedReader};
use crate::item::{Draft, Items};
use crate::join::Joins;
use crate::lines::{Input, Lines, Text};
use crate::table::{self, Delimited};
use crate::workbook::{self, COMPOUND_SIGNATURE, ZIP_SIGNATURE};
use crate::{Error, Fields, Format, InputFile, Item, Options, Progress, group, json};

/// The items of a file, in the order of their first lines. It ends after an [`Error`].
pub struct Rows {
    items: Option<Items>,
    fields: Fields,
    progress: Progress,
    file: Option<CheckedReader>,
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
        let (mut file, bytes) = input_file::open(path)?;
        let head = Head::read(&mut file)?;
        if head.is_workbook() && bytes.is_some() {
            return InputFile::new(file, path)?.rows(options);
        }
        Self::of_stream(&head, Box::new(file), bytes, Format::of_path(path), options)
    }

    /// Like [`open`](Self::open), for a stream such as standard input. A workbook is first copied to a scratch file.
    ///
    /// # Errors
    /// If the stream cannot be read, or lacks a column that the options name.
    pub fn from_reader(mut reader: impl Read + Send + 'static, options: &Options) -> Result<Self, Error> {
        Self::of_stream(&Head::read(&mut reader)?, Box::new(reader), None, None, options)
    }

    /// A handle that tells how far the reading has come.
    pub fn progress(&self) -> Progress {
        self.progress.clone()
    }

    /// The fields of the records.
    pub fn fields(&self) -> Fields {
        self.fields.clone()
    }

    pub(crate) fn of_checked(file: CheckedReader, by_name: Option<Format>, options: &Options) -> Result<Self, Error> {
        let mut reader = file.clone();
        let rows = Head::read(&mut reader).and_then(|head| {
            if !head.is_workbook() {
                return Self::of_stream(&head, Box::new(reader), Some(file.size()), by_name, options);
            }
            Self::start(options, |progress| {
                table::read(workbook::open(reader, &head.0, options, progress)?, options, progress)
            })
        });
        file.verdict()?;
        Ok(Self { file: Some(file), ..rows? })
    }

    /// `rest` is what follows `head`, and `bytes` the length of both.
    fn of_stream(
        head: &Head,
        rest: Input,
        bytes: Option<u64>,
        by_name: Option<Format>,
        options: &Options,
    ) -> Result<Self, Error> {
        let input: Input = Box::new(Cursor::new(head.0.clone()).chain(rest));
        if head.is_workbook() {
            return InputFile::copy_of(input, options)?.rows(options);
        }
        Self::start(options, |progress| {
            if options.format == Some(Format::Xlsx) {
                return Err(Error::Workbook("the input is not a workbook; leave out --format".into()));
            } else if options.sheet.is_some() || options.visible_rows {
                let flag = if options.visible_rows { "--visible-rows" } else { "--sheet" };
                return Err(Error::Options(format!("{flag} is for workbooks, and the input is text; leave it out")));
            }
            progress.start(bytes.unwrap_or(0));
            let text = Text::new(input, &head.0, options.encoding.as_deref(), progress.clone())?;
            read_text(text, options.format.or(by_name), options, progress)
        })
    }

    fn start(options: &Options, read: impl FnOnce(&Progress) -> Result<(Fields, Items), Error>) -> Result<Self, Error> {
        options.check()?;
        let progress = Progress::default();
        let (mut fields, items) = read(&progress)?;
        let joins = Joins::new(&mut fields, options, &progress)?;
        let items = joins.extend(items, options.group);
        let items =
            if options.group { joins.check_groups(group::group(items, &fields, options, &progress)?) } else { items };
        Ok(Self { items: Some(items), fields, progress, file: None })
    }
}

/// The first bytes, which outrank the name: exports called `.xlsx` are often text, and the reverse happens too.
struct Head(Vec<u8>);

impl Head {
    fn read(input: &mut impl Read) -> Result<Self, Error> {
        let mut head = Vec::new();
        input.take(4).read_to_end(&mut head).map_err(Error::Read)?;
        Ok(Self(head))
    }

    fn is_workbook(&self) -> bool {
        self.0 == ZIP_SIGNATURE || self.0 == COMPOUND_SIGNATURE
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
        let is_markup = text.peek()?.trim_ascii_start().starts_with(b"<");
        let grid = Delimited::open(Lines::new(text), options).map_err(|error| match error {
            // Many systems export a web page under the name `.xls`.
            Error::NoColumn { .. } if is_markup => Error::Workbook(
                "the input is HTML or XML; open it in a spreadsheet program and save it as XLSX or CSV".into(),
            ),
            error => error,
        })?;
        table::read(grid, options, progress)
    } else if options.header_row.is_some() {
        Err(Error::Options("--header-row is for tables, and the input is JSON; leave it out".into()))
    } else {
        json::read(text, format, options)
    }
}

impl Iterator for Rows {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let item = self.items.as_mut()?.next().map(|draft| draft.map(Draft::finish));
        let item = self.file.as_ref().and_then(|file| file.verdict().err()).map(Err).or(item);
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
