//! The syntax of one object (ISO 32000-1, 7.2 and 7.3).

use std::borrow::Cow;
use std::str::FromStr;

use super::{Dict, Id, MAX_DEPTH, Value};
use crate::error::{Error, Result, malformed};

#[derive(Clone)]
pub(super) struct Parser<'a> {
    bytes: &'a [u8],
    at: usize,
}

fn is_space(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n' | b'\r' | b'\t' | b'\x0C' | 0)
}

pub(super) fn is_regular(byte: u8) -> bool {
    !is_space(byte) && !matches!(byte, b'(' | b')' | b'<' | b'>' | b'[' | b']' | b'{' | b'}' | b'/' | b'%')
}

fn digit(byte: u8, radix: u32) -> Option<u8> {
    char::from(byte).to_digit(radix).map(|digit| digit as u8)
}

impl<'a> Parser<'a> {
    pub(super) fn new(bytes: &'a [u8], at: usize) -> Self {
        Self { bytes, at: at.min(bytes.len()) }
    }

    pub(super) fn expected(&self, what: &str) -> Error {
        malformed(format!("{what} was expected at byte {}", self.at))
    }

    pub(super) fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    fn next(&mut self) -> Option<u8> {
        self.rest().first().copied().inspect(|_| self.at += 1)
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = self.rest();
        let length = rest.iter().position(|&byte| !wanted(byte)).unwrap_or(rest.len());
        self.at += length;
        &rest[..length]
    }

    fn take(&mut self, text: &str) -> bool {
        let found = self.rest().starts_with(text.as_bytes());
        self.at += if found { text.len() } else { 0 };
        found
    }

    fn skip_space(&mut self) {
        self.take_while(is_space);
        while self.take("%") {
            self.take_while(|byte| byte != b'\n' && byte != b'\r');
            self.take_while(is_space);
        }
    }

    /// Steps over `text` if it comes next.
    pub(super) fn eat(&mut self, text: &str) -> bool {
        self.skip_space();
        self.take(text)
    }

    pub(super) fn word(&mut self) -> &'a [u8] {
        self.skip_space();
        self.take_while(is_regular)
    }

    pub(super) fn integer<T: FromStr>(&mut self) -> Result<T> {
        parse(self.word()).ok_or_else(|| self.expected("a number"))
    }

    /// Reads `12 0 obj`.
    pub(super) fn object_header(&mut self) -> Result<Id> {
        let id = Id { number: self.integer()?, generation: self.integer()? };
        if self.eat("obj") { Ok(id) } else { Err(self.expected("an object")) }
    }

    /// Reads what follows the word `stream`.
    pub(super) fn stream_data(&mut self, length: usize) -> Result<&'a [u8]> {
        self.take("\r");
        self.take("\n");
        let data = self.rest().get(..length).ok_or_else(|| self.expected("a longer stream"))?;
        self.at += length;
        if self.eat("endstream") { Ok(data) } else { Err(self.expected("the end of a stream")) }
    }

    pub(super) fn value(&mut self) -> Result<Value<'a>> {
        self.nested_value(0)
    }

    fn nested_value(&mut self, depth: usize) -> Result<Value<'a>> {
        if depth > MAX_DEPTH {
            return Err(Error::Unsupported(format!("its objects nest more than {MAX_DEPTH} deep")));
        }
        self.skip_space();
        match self.rest() {
            [b'/', ..] => self.name().map(Value::Name),
            [b'(', ..] => self.literal_string().map(Value::string),
            [b'<', b'<', ..] => {
                self.at += 2;
                let mut entries = Vec::new();
                while !self.eat(">>") {
                    entries.push((self.name()?, self.nested_value(depth + 1)?));
                }
                Ok(Dict(entries).into())
            }
            [b'<', ..] => self.hex_string().map(Value::string),
            [b'[', ..] => {
                self.at += 1;
                let mut items = Vec::new();
                while !self.eat("]") {
                    items.push(self.nested_value(depth + 1)?);
                }
                Ok(items.into())
            }
            _ => match self.word() {
                b"null" => Ok(Value::Null),
                word @ (b"true" | b"false") => Ok(Value::Word(word.into())),
                word @ [_, ..] if word.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'+' | b'-' | b'.')) => {
                    Ok(self.reference_to(word).map_or(Value::Word(word.into()), Value::Ref))
                }
                _ => Err(self.expected("a value")),
            },
        }
    }

    /// Only what follows a number tells it from the start of a reference.
    fn reference_to(&mut self, number: &[u8]) -> Option<Id> {
        let mut ahead = self.clone();
        let generation = ahead.word();
        if ahead.word() != b"R" {
            return None;
        }
        let id = Id { number: parse(number)?, generation: parse(generation)? };
        *self = ahead;
        Some(id)
    }

    fn name(&mut self) -> Result<Cow<'a, [u8]>> {
        if !self.take("/") {
            return Err(self.expected("a name"));
        }
        let mut written = self.take_while(is_regular);
        if !written.contains(&b'#') {
            return Ok(written.into());
        }
        let mut name = Vec::new();
        while let [first, rest @ ..] = written {
            let escaped = match written {
                [b'#', high, low, rest @ ..] => digit(*high, 16).zip(digit(*low, 16)).map(|(h, l)| (h << 4 | l, rest)),
                _ => None,
            };
            let (byte, rest) = escaped.unwrap_or((*first, rest));
            name.push(byte);
            written = rest;
        }
        Ok(name.into())
    }

    fn hex_string(&mut self) -> Result<Vec<u8>> {
        self.at += 1;
        let written = self.take_while(|byte| byte.is_ascii_hexdigit() || is_space(byte));
        if !self.take(">") {
            return Err(self.expected("the end of a string"));
        }
        let digits: Vec<u8> = written.iter().filter_map(|&byte| digit(byte, 16)).collect();
        Ok(digits.chunks(2).map(|pair| pair[0] << 4 | pair.get(1).unwrap_or(&0)).collect())
    }

    fn literal_string(&mut self) -> Result<Vec<u8>> {
        self.at += 1;
        let (mut string, mut open) = (Vec::new(), 0_usize);
        loop {
            match self.next().ok_or_else(|| self.expected("the end of a string"))? {
                b')' if open == 0 => return Ok(string),
                b'\\' => string.extend(self.escaped()),
                b'\r' => {
                    self.take("\n");
                    string.push(b'\n');
                }
                byte => {
                    open = open + usize::from(byte == b'(') - usize::from(byte == b')');
                    string.push(byte);
                }
            }
        }
    }

    /// What follows a backslash. An escaped line break stands for nothing.
    fn escaped(&mut self) -> Option<u8> {
        match self.next()? {
            b'n' => Some(b'\n'),
            b'r' => Some(b'\r'),
            b't' => Some(b'\t'),
            b'b' => Some(b'\x08'),
            b'f' => Some(b'\x0C'),
            b'\n' => None,
            b'\r' => {
                self.take("\n");
                None
            }
            first @ b'0'..=b'7' => {
                let more = self.rest().iter().take(2).map_while(|&byte| digit(byte, 8));
                Some(more.inspect(|_| self.at += 1).fold(first - b'0', |code, digit| code << 3 | digit))
            }
            byte => Some(byte),
        }
    }
}

fn parse<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten(source: &str) -> Result<String> {
        let mut out = Vec::new();
        Parser::new(source.as_bytes(), 0).value()?.write(&mut out);
        Ok(String::from_utf8(out).unwrap())
    }

    #[test]
    fn every_spelling_keeps_its_meaning() {
        for (source, expected) in [
            ("[1 2 3 0 R 4 -.50 true null]", "[1 2 3 0 R 4 -.50 true null]"),
            ("<</A#20b/text#2Fxml%note\n/C[/]/#<<>>>>", "<</A#20b /text#2Fxml/C [/]/#23 <<>>>>"),
            ("(a(b)\\)\\\\\\101\\0612\\\r\nc)", "(a\\(b\\)\\)\\\\A12c)"),
            ("(\r\n\\r\\777)", "<0A0DFF>"),
            ("<4 1a>", "<41A0>"),
        ] {
            assert_eq!(rewritten(source).unwrap(), expected);
        }
    }

    #[test]
    fn unfinished_and_bottomless_values_are_refused() {
        for source in ["", "(a", "(a\\", "<4", "<4x>", "[1", "<</A", "<<1 2>>", "endobj"] {
            assert!(matches!(rewritten(source), Err(Error::Malformed(_))), "{source}");
        }
        assert!(matches!(rewritten(&"[".repeat(100_000)), Err(Error::Unsupported(_))));
    }
}
