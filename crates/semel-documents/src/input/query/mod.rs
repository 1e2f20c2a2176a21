//! The result of a query, copied to a scratch file as JSON Lines.
//!
//! The database is held only while it is copied, however long the run takes, and every reading sees the same rows.

mod postgres;
mod sqlite;

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufWriter, PipeWriter, Read, Write};
use std::panic::resume_unwind;
use std::path::Path;
use std::thread;

use semel_core::Digest;
use semel_rows::{InputFile, Options};
use semel_stream::run::BoxError;
use serde_json::Value;

use crate::Error;

const MAX_QUERY_BYTES: u64 = 1 << 20;
const ONE_SELECT: &str = "it must be one SELECT, without parameters";

pub(super) struct Snapshot {
    pub file: InputFile,
    /// The columns that hold exact numbers. The file has them as JSON numbers, which no decimal mark can misread.
    pub decimals: Vec<String>,
    /// Of the query's text.
    pub digest: Digest,
}

/// `database` if it is a server's address, which may hold a password, and not a file.
pub(super) fn address(database: &Path) -> Option<&str> {
    database.to_str().filter(|text| (text.contains("://") || text.contains("password=")) && !database.exists())
}

pub(super) fn snapshot(database: &Path, query: &Path, options: &Options) -> Result<Snapshot, Error> {
    let failed = |source: BoxError| Error::Query { path: query.into(), source };
    let mut text = String::new();
    let read = File::open(query).and_then(|file| file.take(MAX_QUERY_BYTES + 1).read_to_string(&mut text));
    if read.map_err(|source| Error::Open { path: query.into(), source })? as u64 > MAX_QUERY_BYTES {
        return Err(failed("it is over 1 MiB; make a view of it".into()));
    }
    let sql = text.trim_start_matches('\u{feff}');

    let (reader, writer) = io::pipe().map_err(|error| failed(error.into()))?;
    let (file, decimals) = thread::scope(|scope| {
        let copying = scope.spawn(move || {
            let mut sink = Sink { out: BufWriter::new(writer), labels: Vec::new(), rows: 0 };
            let decimals = match address(database) {
                Some(url) => postgres::copy(url, sql, &mut sink)?,
                None => sqlite::copy(database, sql, &mut sink)?,
            };
            sink.finish()?;
            Ok::<_, BoxError>(decimals)
        });
        (InputFile::copy_of(reader, options), copying.join().unwrap_or_else(|panic| resume_unwind(panic)))
    });
    Ok(Snapshot { file: file?, decimals: decimals.map_err(failed)?, digest: Digest::of(&text) })
}

/// Takes the result, row by row.
struct Sink {
    out: BufWriter<PipeWriter>,
    /// What comes before each column's value.
    labels: Vec<String>,
    rows: u64,
}

impl Sink {
    fn start(&mut self, columns: &[String]) -> Result<(), BoxError> {
        let mut seen = HashSet::new();
        for name in columns {
            if !seen.insert(name) {
                return Err(format!("two columns are called {name:?}; rename one with AS").into());
            }
            let opening = if self.labels.is_empty() { '{' } else { ',' };
            self.labels.push(format!("{opening}{}:", Value::from(name.as_str())));
        }
        if columns.is_empty() { Err(ONE_SELECT.into()) } else { Ok(()) }
    }

    /// `json` gives the value of a column.
    fn row<T: AsRef<str>>(&mut self, json: impl Fn(usize) -> Result<T, BoxError>) -> Result<(), BoxError> {
        self.rows += 1;
        for (index, label) in self.labels.iter().enumerate() {
            self.out.write_all(label.as_bytes())?;
            let value = json(index).map_err(|cause| format!("in row {}, {cause}", self.rows))?;
            // In JSON a line end can only stand between tokens.
            value.as_ref().split(['\n', '\r']).try_for_each(|part| self.out.write_all(part.as_bytes()))?;
        }
        Ok(self.out.write_all(b"}\n")?)
    }

    fn finish(mut self) -> io::Result<()> {
        // An empty file would be taken for an export that broke off.
        if self.rows == 0 {
            self.out.write_all(b"[]")?;
        }
        self.out.flush()
    }
}
