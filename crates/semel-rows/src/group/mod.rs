//! One record from the rows that share a key, wherever they stand in the file, in bounded memory.
//!
//! Rows are sorted by key and line, gathered into documents, and the documents sorted back by their first lines.
//! All of that happens before the first is handed out, since the last row of a file can change any of them.

mod document;
mod head;
mod sorter;

use std::collections::HashSet;
use std::io;

use self::document::{Content, Document, Flaw};
use self::head::HeadRules;
use self::sorter::{Sorted, Sorter};
use crate::item::{Draft, Fault, Items};
use crate::{Error, Fields, Options, Progress, Reject};

/// For each of the two sorts.
const SORT_MEMORY_BYTES: usize = 8 << 20;
const MAX_KEY_SHAPES: usize = 1000;
/// Ends a key inside a sort key. UTF-8 never has this byte.
const END: u8 = 0xff;
/// Starts a stored [`Flaw`]. A record starts with a brace.
const FLAWED: u8 = b'!';

pub(crate) fn group(items: Items, fields: &Fields, options: &Options, progress: &Progress) -> Result<Items, Error> {
    let folder = options.scratch_folder();
    let same = options.same.iter().map(|name| fields.name(name)).collect::<Result<_, _>>()?;
    let mut grouper = Grouper {
        rules: HeadRules { same, is_table: fields.is_table() },
        by_first_line: Sorter::new(folder.clone(), SORT_MEMORY_BYTES),
        documents: 0,
        key_shapes: HashSet::new(),
        stray: None,
    };
    let mut by_key = Sorter::new(folder.clone(), SORT_MEMORY_BYTES);
    let spill_error = move |source| Error::Spill { folder: folder.clone(), source };
    for item in items {
        let pushed = match item? {
            Draft::Record { line, key, json, .. } => {
                grouper.learn_shape(&key);
                push_row(&mut by_key, &key, line, Ok([json.as_bytes()]))
            }
            Draft::Reject(Reject { line, key, code, cause, doubtful_key, .. }) => {
                let key_in_doubt = doubtful_key.is_some();
                let Some(key) = doubtful_key.or(key) else { return Err(Error::StrayRow { line, cause }) };
                push_row(&mut by_key, &key, line, Err(Flaw { line, code, cause, key_in_doubt }))
            }
        };
        pushed.map_err(&spill_error)?;
    }
    by_key.finish().and_then(|rows| grouper.gather(rows)).map_err(&spill_error)?;
    if let Some(Flaw { line, cause, .. }) = grouper.stray {
        return Err(Error::StrayRow { line, cause });
    }

    progress.start(grouper.documents);
    let (progress, mut done) = (progress.clone(), 0);
    let mut documents = grouper.by_first_line.finish().map_err(&spill_error)?;
    Ok(Box::new(std::iter::from_fn(move || {
        done += 1;
        progress.advance_to(done);
        read_document(&mut documents).map_err(&spill_error).transpose()
    })))
}

struct Grouper {
    rules: HeadRules,
    by_first_line: Sorter,
    documents: u64,
    /// What the keys of good rows look like, to tell a key from another value that has slipped into its place.
    key_shapes: HashSet<String>,
    /// The first bad row that cannot be charged to a document.
    stray: Option<Flaw>,
}

impl Grouper {
    fn learn_shape(&mut self, key: &str) {
        if self.key_shapes.len() < MAX_KEY_SHAPES {
            self.key_shapes.insert(shape(key));
        }
    }

    fn gather(&mut self, mut rows: Sorted) -> io::Result<()> {
        let (mut sort_key, mut value) = (Vec::new(), Vec::new());
        let mut current: Option<Document> = None;
        while rows.read(&mut sort_key, &mut value)? {
            let (keys, line) = sort_key.split_last_chunk().ok_or_else(damaged)?;
            let key = keys.split(|&byte| byte == END).nth(1).ok_or_else(damaged)?;
            if current.as_ref().is_none_or(|document| document.key.as_bytes() != key) {
                let mut next = Document::new(text(key.to_vec())?, u64::from_be_bytes(*line));
                if let Some(mut done) = current.take() {
                    if done.key.to_lowercase() == next.key.to_lowercase() {
                        done.clash_with(&next.key, next.first_line);
                        next.clash_with(&done.key, done.first_line);
                    }
                    self.keep(&done)?;
                }
                current = Some(next);
            }
            current.as_mut().ok_or_else(damaged)?.add(
                u64::from_be_bytes(*line),
                flaw_in(&value)?.map_or(Ok(&value), Err),
                &self.rules,
            )?;
        }
        current.map_or(Ok(()), |done| self.keep(&done))
    }

    fn keep(&mut self, document: &Document) -> io::Result<()> {
        let content = document.content();
        if let Err(flaw) = &content
            && !document.key_is_certain
            && !self.key_shapes.contains(&shape(&document.key))
            && self.stray.as_ref().is_none_or(|stray| flaw.line < stray.line)
        {
            self.stray = Some(flaw.clone());
        }
        self.documents += 1;
        let (line, rows) = (document.first_line.to_be_bytes(), document.rows.to_be_bytes());
        push(&mut self.by_first_line, &[&line, &rows, document.key.as_bytes()], content)
    }
}

/// `INV-0042` and `INV-1937` have one shape.
fn shape(key: &str) -> String {
    key.chars().map(|letter| if letter.is_ascii_digit() { '0' } else { letter }).collect()
}

fn push_row(sorter: &mut Sorter, key: &str, line: u64, row: Content<[&[u8]; 1]>) -> io::Result<()> {
    // Sorting by the lower case first brings the spellings of one key together.
    push(sorter, &[key.to_lowercase().as_bytes(), &[END], key.as_bytes(), &[END], &line.to_be_bytes()], row)
}

fn push<const N: usize>(sorter: &mut Sorter, sort_key: &[&[u8]], content: Content<[&[u8]; N]>) -> io::Result<()> {
    match content {
        Ok(json) => sorter.push(sort_key, &json),
        Err(flaw) => sorter.push(sort_key, &[&[FLAWED], &serde_json::to_vec(&flaw)?]),
    }
}

fn flaw_in(value: &[u8]) -> io::Result<Option<Flaw>> {
    Ok(value.strip_prefix(&[FLAWED]).map(serde_json::from_slice).transpose()?)
}

fn read_document(documents: &mut Sorted) -> io::Result<Option<Draft>> {
    let (mut sort_key, mut value) = (Vec::new(), Vec::new());
    if !documents.read(&mut sort_key, &mut value)? {
        return Ok(None);
    }
    let (line, rest) = sort_key.split_first_chunk().ok_or_else(damaged)?;
    let (rows, key) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (line, rows, key) = (u64::from_be_bytes(*line), u64::from_be_bytes(*rows), text(key.to_vec())?);
    let item = match flaw_in(&value)? {
        Some(flaw) => Draft::Reject(Fault::new(flaw.code, flaw.cause).at(flaw.line, Some(key))),
        None => Draft::new(line, key, Ok(text(value)?)),
    };
    Ok(Some(match item {
        Draft::Record { line, key, json, .. } => Draft::Record { line, key, json, rows },
        Draft::Reject(reject) => Draft::Reject(Reject { rows, ..reject }),
    }))
}

fn text(bytes: Vec<u8>) -> io::Result<String> {
    String::from_utf8(bytes).map_err(|_| damaged())
}

fn damaged() -> io::Error {
    io::Error::other("it does not hold what was written to it")
}
