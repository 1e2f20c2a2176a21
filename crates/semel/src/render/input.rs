//! The flags that say how to read the input.

use std::path::PathBuf;

use clap::Args;
use semel_rows::{Column, DateOrder, DecimalMark, Format, Options};

const HEADING: &str = "Input";

#[derive(Args, Debug)]
pub(crate) struct InputArgs {
    /// A CSV, TSV, XLSX, XLS, ODS, JSON Lines or JSON file, or - for standard input. With --query, an SQLite file or postgres://...
    #[arg(value_name = "ROWS")]
    pub(crate) rows: PathBuf,

    /// Read the result of the SELECT in this file, as one snapshot of the database
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub(crate) query: Option<PathBuf>,

    /// Add to each row the one row of FILE with its value in COLUMN; write COLUMN:KEY if FILE calls it otherwise; may be repeated
    #[arg(long, value_name = "FILE=COLUMN", help_heading = HEADING)]
    pub(crate) join: Vec<String>,

    /// The column that identifies a document, such as the invoice number; in JSON, a field or a dotted path. Repeat it for a key of several columns
    #[arg(long, value_name = "FIELD", help_heading = HEADING)]
    key: Vec<String>,

    /// Make one document of the rows that share a key: each field's first value, plus `lines` with every row
    #[arg(long, requires = "key", help_heading = HEADING)]
    pub(crate) group: bool,

    /// Reject a document whose rows differ in this field, such as the customer or the currency; may be repeated
    #[arg(long, value_name = "FIELD", requires = "group", help_heading = HEADING)]
    same: Vec<String>,

    /// Check a column and give it one spelling: amount:decimal (1234.50) or issued:date (2026-12-31); may be repeated
    #[arg(long = "column", value_name = "NAME:TYPE", help_heading = HEADING)]
    columns: Vec<Column>,

    /// What comes before the cents, which settles 1,234: point or comma
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    decimal_mark: Option<DecimalMark>,

    /// The order of day, month and year, which settles 01/02/2026: dmy, mdy or ymd
    #[arg(long, value_name = "ORDER", help_heading = HEADING)]
    date_order: Option<DateOrder>,

    /// Leave a column out of the records, and do not check it; may be repeated
    #[arg(long, value_name = "COLUMN", help_heading = HEADING)]
    ignore: Vec<String>,

    /// Read a row that has this text in a cell as a record, even if it looks like a total; may be repeated
    #[arg(long, value_name = "TEXT", help_heading = HEADING)]
    keep: Vec<String>,

    /// The line of the header [default: the row that holds the key column]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = HEADING)]
    header_row: Option<u64>,

    /// Leave out the rows of a sheet that are hidden or filtered out
    #[arg(long, help_heading = HEADING)]
    visible_rows: bool,

    /// The sheet of a workbook [default: the one that has the key column]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    sheet: Option<String>,

    /// The encoding of a text file without a byte-order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    encoding: Option<String>,

    /// csv, tsv, xlsx, xls, ods, jsonl or json [default: told by the file's name and first bytes]
    #[arg(long, help_heading = HEADING)]
    format: Option<Format>,
}

impl InputArgs {
    pub(crate) fn options(&self) -> Options {
        let mut options = Options::default();
        options.key = self.key.first().cloned();
        options.further_keys = self.key.iter().skip(1).cloned().collect();
        options.same.clone_from(&self.same);
        options.ignore.clone_from(&self.ignore);
        options.keep.clone_from(&self.keep);
        options.header_row = self.header_row;
        options.visible_rows = self.visible_rows;
        options.group = self.group;
        options.columns.clone_from(&self.columns);
        options.spelling.decimal_mark = self.decimal_mark;
        options.spelling.date_order = self.date_order;
        options.sheet.clone_from(&self.sheet);
        options.encoding.clone_from(&self.encoding);
        options.format = self.format;
        options
    }
}
