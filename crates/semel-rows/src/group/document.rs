//! The rows that share a key, gathered into one record or one reject.

use std::io;

use serde::{Deserialize, Serialize};

use super::head::{Head, HeadRules};
use crate::Code;
use crate::error::quoted;
use crate::item::Fault;
use crate::limits::MAX_RECORD_BYTES;

const FURTHER_LINES_NAMED: usize = 10;

/// What is wrong with a row, as it waits in a scratch file.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Flaw {
    pub(super) line: u64,
    pub(super) code: Code,
    pub(super) cause: String,
    /// The key is only what stood in the key's place.
    pub(super) key_in_doubt: bool,
}

/// A row or a whole document: its JSON, or why there is none.
pub(super) type Content<Json> = Result<Json, Flaw>;

pub(super) struct Document {
    pub(super) key: String,
    pub(super) first_line: u64,
    pub(super) rows: u64,
    /// Whether any row certainly has this key.
    pub(super) key_is_certain: bool,
    /// The rows so far, with commas between them.
    lines: Vec<u8>,
    head: Head,
    flaw: Option<Flaw>,
    further_bad_lines: Vec<u64>,
    further_bad_count: usize,
}

impl Document {
    pub(super) fn new(key: String, first_line: u64) -> Self {
        Self {
            key,
            first_line,
            rows: 0,
            key_is_certain: false,
            lines: Vec::new(),
            head: Head::default(),
            flaw: None,
            further_bad_lines: Vec::new(),
            further_bad_count: 0,
        }
    }

    pub(super) fn add(&mut self, line: u64, row: Content<&[u8]>, rules: &HeadRules) -> io::Result<()> {
        self.rows += 1;
        self.key_is_certain |= !row.as_ref().is_err_and(|flaw| flaw.key_in_doubt);
        match (row, &self.flaw) {
            (Ok(_), Some(_)) => {}
            (Ok(json), None) if self.lines.len() + json.len() < MAX_RECORD_BYTES => {
                if !self.lines.is_empty() {
                    self.lines.push(b',');
                }
                self.lines.extend_from_slice(json);
                let conflict = self.head.add(line, json, rules)?;
                self.flaw = conflict.map(|Fault { code, cause }| Flaw { line, code, cause, key_in_doubt: false });
            }
            (Ok(_), None) => self.reject(Fault::too_large()),
            (Err(flaw), None) => self.flaw = Some(flaw),
            (Err(flaw), Some(_)) => {
                self.further_bad_count += 1;
                if self.further_bad_count <= FURTHER_LINES_NAMED {
                    self.further_bad_lines.push(flaw.line);
                }
            }
        }
        Ok(())
    }

    /// Issued apart, each of two spellings of one key would be a document with lines missing.
    pub(super) fn clash_with(&mut self, key: &str, line: u64) {
        let cause = format!("line {line} has the key {}, which differs only in case; spell both alike", quoted(key));
        self.reject(Fault::new(Code::Key, cause));
    }

    fn reject(&mut self, Fault { code, cause }: Fault) {
        self.flaw.get_or_insert(Flaw { line: self.first_line, code, cause, key_in_doubt: false });
    }

    /// The record's JSON in pieces: its own fields, then all rows under `lines`.
    pub(super) fn content(&self) -> Content<[&[u8]; 4]> {
        let Some(mut flaw) = self.flaw.clone() else {
            return Ok([self.head.unclosed(), b",\"lines\":[", &self.lines, b"]}"]);
        };
        if self.further_bad_count > 0 {
            let lines: Vec<String> = self.further_bad_lines.iter().map(u64::to_string).collect();
            let unnamed = self.further_bad_count - lines.len();
            let rest = if unnamed > 0 { format!(" and {unnamed} more") } else { String::new() };
            flaw.cause = format!("{} (also at fault in this document: line {}{rest})", flaw.cause, lines.join(", "));
        }
        Err(flaw)
    }
}
