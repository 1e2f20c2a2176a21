//! Reading files through the public API.
#![allow(clippy::unwrap_used)]

mod book;
mod csv_files;
mod exports;
mod fuzz;
mod groups;
mod headers;
mod input_files;
mod json_files;
mod keys;
mod libreoffice;
mod ods_files;
mod totals;
mod values;
mod vectors;
mod workbooks;

use std::io::Cursor;

use semel_rows::{Code, Error, Item, Options, Reject, Rows};
use serde_json::Value;

fn keyed(key: &str) -> Options {
    let mut options = Options::default();
    options.key = Some(key.into());
    options
}

fn typed(key: &str, columns: &[&str]) -> Options {
    let mut options = keyed(key);
    options.columns = columns.iter().map(|column| column.parse().unwrap()).collect();
    options
}

fn grouped(key: &str) -> Options {
    let mut options = keyed(key);
    options.group = true;
    options
}

fn open(bytes: impl AsRef<[u8]>, options: &Options) -> Result<Rows, Error> {
    Rows::from_reader(Cursor::new(bytes.as_ref().to_vec()), options)
}

/// Everything that a file gave.
#[derive(Debug, Default)]
struct Read {
    /// Line, key and JSON.
    records: Vec<(u64, String, String)>,
    rejects: Vec<Reject>,
    notes: Vec<String>,
}

impl Read {
    fn of(rows: Rows) -> Result<Self, Error> {
        let (progress, mut read) = (rows.progress(), Self::default());
        for item in rows {
            match item? {
                Item::Record(record) => read.records.push((record.line, record.key, record.data.get().into())),
                Item::Reject(reject) => read.rejects.push(reject),
            }
        }
        Ok(Self { notes: progress.notes(), ..read })
    }

    /// The records of a file that must have no rejects.
    #[track_caller]
    fn values(&self) -> Vec<Value> {
        assert_eq!(self.rejects, []);
        self.records.iter().map(|(_, _, json)| serde_json::from_str(json).unwrap()).collect()
    }

    fn keys(&self) -> Vec<(u64, &str)> {
        self.records.iter().map(|(line, key, _)| (*line, key.as_str())).collect()
    }

    fn faults(&self) -> Vec<(u64, Option<&str>, Code)> {
        self.rejects.iter().map(|reject| (reject.line, reject.key.as_deref(), reject.code)).collect()
    }
}

#[track_caller]
fn read(bytes: impl AsRef<[u8]>, options: &Options) -> Read {
    open(bytes, options).and_then(Read::of).unwrap()
}

/// The message of the error that stops the file.
#[track_caller]
fn refusal(bytes: impl AsRef<[u8]>, options: &Options) -> String {
    open(bytes, options).and_then(Read::of).unwrap_err().to_string()
}

#[track_caller]
fn assert_says(message: &str, part: &str) {
    assert!(message.contains(part), "{message:?} lacks {part:?}");
}
