//! A text file as the numbered lines that an editor shows, whichever way they end.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::quoted;
use crate::limits::MAX_ROW_BYTES;
use crate::{Error, Progress};

pub(crate) type Input = Box<dyn Read + Send>;

const BUFFER_BYTES: usize = 64 << 10;
const START_BYTES: u64 = 64;

/// Decoded text, which counts its lines and reports how much of it has been used.
pub(crate) struct Text {
    reader: BufReader<Input>,
    encoding: &'static Encoding,
    /// The line that the next byte is on.
    line: u64,
    after_cr: bool,
    used_bytes: u64,
    progress: Progress,
}

impl Text {
    /// `head` is the first bytes of `input`, which must still yield them.
    pub(crate) fn new(input: Input, head: &[u8], label: Option<&str>, progress: Progress) -> Result<Self, Error> {
        let named = label.map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
                let examples = "utf-8, utf-16le, windows-1252, iso-8859-2, shift_jis or gbk";
                Error::Options(format!("--encoding {} is not known; try one such as {examples}", quoted(label)))
            })
        });
        let marked = Encoding::for_bom(head).map(|(encoding, _)| encoding);
        let encoding = marked.or(named.transpose()?);
        let mut decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding.filter(|&encoding| encoding != UTF_8))
            .utf8_passthru(true)
            .strip_bom(true)
            .build(input);
        // The first `peek` tells the format, so it must not depend on how a pipe happens to cut the text.
        let mut start = Vec::new();
        decoded.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(Error::Read)?;
        let reader = BufReader::with_capacity(BUFFER_BYTES, Box::new(Cursor::new(start).chain(decoded)) as Input);
        Ok(Self { reader, encoding: encoding.unwrap_or(UTF_8), line: 1, after_cr: false, used_bytes: 0, progress })
    }

    pub(crate) fn line(&self) -> u64 {
        self.line
    }

    pub(crate) fn encoding(&self) -> &'static str {
        self.encoding.name()
    }

    /// The bytes that come next, which are none only at the end.
    pub(crate) fn peek(&mut self) -> Result<&[u8], Error> {
        loop {
            match self.reader.fill_buf() {
                Ok(_) => return Ok(self.reader.buffer()),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(Error::Read(error)),
            }
        }
    }

    /// Moves past `count` of the bytes that [`peek`](Self::peek) gave.
    pub(crate) fn skip(&mut self, count: usize) {
        let bytes = &self.reader.buffer()[..count];
        for at in memchr::memchr2_iter(b'\r', b'\n', bytes) {
            let after_cr = if at == 0 { self.after_cr } else { bytes[at - 1] == b'\r' };
            self.line += u64::from(bytes[at] == b'\r' || !after_cr);
        }
        self.after_cr = bytes.last().map_or(self.after_cr, |&last| last == b'\r');
        self.reader.consume(count);
        self.used_bytes += count as u64 * if [UTF_16LE, UTF_16BE].contains(&self.encoding) { 2 } else { 1 };
        self.progress.advance_to(self.used_bytes);
    }

    /// Moves past white space, and gives the byte after it.
    pub(crate) fn skip_space(&mut self) -> Result<Option<u8>, Error> {
        loop {
            let bytes = self.peek()?;
            match bytes.iter().take_while(|byte| byte.is_ascii_whitespace()).count() {
                0 => return Ok(bytes.first().copied()),
                count => self.skip(count),
            }
        }
    }

    /// Checks what was gathered for one row, which may have gone on past [`MAX_ROW_BYTES`].
    pub(crate) fn finish(&self, number: u64, bytes: Vec<u8>) -> Line {
        let text = if bytes.len() > MAX_ROW_BYTES {
            Err(Unreadable::TooLong)
        } else {
            // A decoder writes the replacement character for bytes that make no sense to it.
            let intact = |text: &String| self.encoding == UTF_8 || !text.contains(char::REPLACEMENT_CHARACTER);
            String::from_utf8(bytes).ok().filter(intact).ok_or(Unreadable::Encoding)
        };
        Line { number, text }
    }

    fn read_line(&mut self) -> Result<Option<Line>, Error> {
        if self.after_cr && self.peek()?.first() == Some(&b'\n') {
            self.skip(1);
        }
        let number = self.line;
        let mut line = Vec::new();
        loop {
            let bytes = self.peek()?;
            if bytes.is_empty() {
                return Ok((!line.is_empty()).then(|| self.finish(number, line)));
            }
            let end = memchr::memchr2(b'\r', b'\n', bytes);
            let count = end.unwrap_or(bytes.len());
            gather(&mut line, &bytes[..count]);
            self.skip(count + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(self.finish(number, line)));
            }
        }
    }
}

/// Adds to a row until it is known to be too long.
pub(crate) fn gather(row: &mut Vec<u8>, bytes: &[u8]) {
    if row.len() <= MAX_ROW_BYTES {
        row.extend_from_slice(bytes);
    }
}

pub(crate) struct Line {
    pub(crate) number: u64,
    pub(crate) text: Result<String, Unreadable>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unreadable {
    TooLong,
    Encoding,
}

/// Lines, which a reader that has looked too far ahead can give back.
pub(crate) struct Lines {
    pub(crate) text: Text,
    returned: VecDeque<Line>,
}

impl Lines {
    pub(crate) fn new(text: Text) -> Self {
        Self { text, returned: VecDeque::new() }
    }

    pub(crate) fn read(&mut self) -> Result<Option<Line>, Error> {
        self.returned.pop_front().map_or_else(|| self.text.read_line(), |line| Ok(Some(line)))
    }

    pub(crate) fn give_back(&mut self, lines: Vec<Line>) {
        for line in lines.into_iter().rev() {
            self.returned.push_front(line);
        }
    }
}
