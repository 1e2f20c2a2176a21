//! The elements of a JSON array, or values that follow one another, cut apart without being parsed.
//!
//! Cutting first lets one bad element be a reject with a line number, and bounds the memory that it takes.

use crate::Error;
use crate::lines::{Line, Text, gather};

pub(super) struct Values {
    pub(super) text: Text,
    in_array: bool,
}

impl Values {
    pub(super) fn new(text: Text) -> Self {
        Self { text, in_array: false }
    }

    pub(super) fn read(&mut self) -> Result<Option<Line>, Error> {
        loop {
            match (self.text.skip_space()?, self.in_array) {
                (None, false) => return Ok(None),
                (None, true) => return Err(cut_short(self.text.line(), "the array")),
                (Some(b'['), false) | (Some(b']'), true) => self.in_array = !self.in_array,
                (Some(b','), _) => {}
                (Some(b'{'), _) | (Some(_), true) => return self.read_value().map(Some),
                (Some(_), false) => {
                    let cause = "expected a JSON array or object; remove anything around it, or pass --format".into();
                    return Err(Error::Structure { line: self.text.line(), cause });
                }
            }
            self.text.skip(1);
        }
    }

    fn read_value(&mut self) -> Result<Line, Error> {
        let line = self.text.line();
        let mut value = Vec::new();
        let mut scanner = Scanner::default();
        loop {
            let bytes = self.text.peek()?;
            if bytes.is_empty() {
                return Err(cut_short(line, "the record that starts here"));
            }
            let end = scanner.find_end(bytes);
            let count = end.unwrap_or(bytes.len());
            gather(&mut value, &bytes[..count]);
            self.text.skip(count);
            if end.is_some() {
                return Ok(self.text.finish(line, value));
            }
        }
    }
}

fn cut_short(line: u64, what: &str) -> Error {
    let cause = format!("the file ends inside {what}; look for a missing quote or bracket, or export it again");
    Error::Structure { line, cause }
}

#[derive(Default)]
struct Scanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Scanner {
    /// How many of `bytes` belong to the value, if it ends among them.
    fn find_end(&mut self, bytes: &[u8]) -> Option<usize> {
        for (at, &byte) in bytes.iter().enumerate() {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            match byte {
                b'"' => self.in_string = true,
                b'{' | b'[' => self.depth += 1,
                b',' | b']' if self.depth == 0 => return Some(at),
                b'}' | b']' if self.depth <= 1 => return Some(at + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
        }
        None
    }
}
