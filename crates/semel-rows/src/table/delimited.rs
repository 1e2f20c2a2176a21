//! CSV and its relatives, split into rows.
//!
//! The splitting is ours because it must be strict where CSV libraries are lenient: they let a stray quote swallow
//! the rows that follow it, and here a swallowed row is a missing invoice.

use super::search::{Search, Verdict};
use super::spreadsheet_text::unguarded;
use super::{Grid, Kind, Row};
use crate::item::Fault;
use crate::limits::MAX_ROW_BYTES;
use crate::lines::{Line, Lines, Unreadable};
use crate::{Code, Error, Options};

/// Among those that split a header equally well, the last is taken.
const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];
/// A heading that was wrapped by hand in a spreadsheet takes a few lines.
const MAX_HEADER_LINES: usize = 100;
const MAX_CELL_LINES: usize = 100_000;

pub(crate) struct Delimited {
    lines: Lines,
    separator: u8,
    /// How many cells a row may have: as many as the header, with or without the empty ones at its end.
    widths: [usize; 2],
    /// The line at which the last search for a closing quote gave up. No search starts again before it, which keeps
    /// the time linear.
    searched_to: u64,
}

impl Delimited {
    /// Finds the header, which settles the separator, and leaves the rows after it to be read.
    pub(crate) fn open(lines: Lines, options: &Options) -> Result<Grid, Error> {
        let mut this = Self { lines, separator: b',', widths: [0; 2], searched_to: 0 };
        let mut search = Search::new(options);
        let mut head = Vec::new();
        let mut best = None;
        while search.goes_on() {
            let Some(line) = this.lines.read()? else { break };
            let text = this.text_of(&line)?.unwrap_or_default();
            // UTF-16 without a byte-order mark is valid UTF-8, with a NUL beside each letter.
            if line.number == 1 && text.trim_matches('\0').contains('\0') {
                return Err(Error::Encoding { line: 1, encoding: this.lines.text.encoding() });
            }
            let mut readings = Vec::new();
            for separator in SEPARATORS.into_iter().filter(|_| !is_excel_hint(text)) {
                let (row, further) = split(&mut this.lines, line.number, text, separator, MAX_HEADER_LINES)?;
                let last_line = if row.fault.is_none() { line.number + further.len() as u64 } else { line.number };
                // Below a likely header, a row is split as that header is, unless it could be a header itself.
                let rank = search.rank(&row);
                let is_like_header = search.has_key() && best.is_some_and(|(best, _)| best == separator);
                readings.push(((rank.holds_key, !rank.holds_key && is_like_header, rank), row, separator, last_line));
                this.lines.give_back(further);
            }
            head.push(line);
            let Some((_, row, separator, last_line)) = readings.into_iter().max_by_key(|reading| reading.0) else {
                continue;
            };
            if search.consider(row) == Verdict::BestSoFar {
                best = Some((separator, last_line));
            }
        }
        let header = search.finish()?;
        let (separator, last_line) = best.ok_or(Error::Empty)?;
        this.separator = separator;
        this.widths = [header.len(), header.filled_len()];
        this.lines.give_back(head);
        while this.lines.read()?.is_some_and(|line| line.number < last_line) {}
        Ok(Grid { header, rows: Box::new(this) })
    }

    /// `None` for a line that is too long to hold.
    fn text_of<'a>(&self, line: &'a Line) -> Result<Option<&'a str>, Error> {
        match &line.text {
            Ok(text) => Ok(Some(text)),
            Err(Unreadable::TooLong) => Ok(None),
            Err(Unreadable::Encoding) => Err(not_text(&self.lines, line)),
        }
    }

    fn fits(&self, row: &Row) -> bool {
        self.widths.contains(&row.len()) || (row.len() == self.widths[0] + 1 && row.filled_len() < row.len())
    }

    fn read(&mut self) -> Result<Option<Row>, Error> {
        let Some(line) = self.lines.read()? else { return Ok(None) };
        let Some(text) = self.text_of(&line)? else {
            let mut row = Row::in_text(line.number, 0);
            row.fault = Some(Fault::too_large());
            return Ok(Some(row));
        };
        let reach = if line.number < self.searched_to { 0 } else { MAX_CELL_LINES };
        let (mut row, further) = split(&mut self.lines, line.number, text, self.separator, reach)?;
        // A ragged row of several lines is likelier to be two stray quotes with whole rows between them.
        if let Some(last) = further.last().filter(|_| row.fault.is_some() || !self.fits(&row)) {
            row = split(&mut self.lines, line.number, text, self.separator, 0)?.0;
            self.searched_to = last.number;
            self.lines.give_back(further);
        }
        Ok(Some(row))
    }
}

impl Iterator for Delimited {
    type Item = Result<Row, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

fn not_text(lines: &Lines, line: &Line) -> Error {
    Error::Encoding { line: line.number, encoding: lines.text.encoding() }
}

fn is_excel_hint(line: &str) -> bool {
    line.trim_start_matches('"').get(..4).is_some_and(|start| start.eq_ignore_ascii_case("sep="))
}

/// Splits the row that starts with `first`. Also returns the further lines, at most `reach`, that it took.
fn split(lines: &mut Lines, number: u64, first: &str, separator: u8, reach: usize) -> Result<(Row, Vec<Line>), Error> {
    let mut splitter = Splitter { row: Row::in_text(number, first.len()), separator, quoted: String::new() };
    let mut state = splitter.start_cells(first);
    let mut further = Vec::new();
    let mut bytes = first.len();
    while state == State::InQuotes && further.len() < reach && bytes <= MAX_ROW_BYTES {
        let Some(line) = lines.read()? else { break };
        state = match &line.text {
            Ok(text) => splitter.continue_cell(text),
            Err(Unreadable::TooLong) => State::Broken,
            Err(Unreadable::Encoding) => return Err(not_text(lines, &line)),
        };
        bytes += line.text.as_ref().map_or(0, String::len);
        further.push(line);
    }
    if state != State::Complete {
        let cause = "a cell opens a quote that is not closed; close it, and write a quote inside a cell as two";
        splitter.row.fault = Some(Fault::new(Code::Malformed, cause));
    }
    Ok((splitter.row, further))
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Complete,
    InQuotes,
    Broken,
}

struct Splitter {
    row: Row,
    separator: u8,
    /// The quoted cell that is being read.
    quoted: String,
}

impl Splitter {
    fn start_cells(&mut self, mut rest: &str) -> State {
        loop {
            let mut after_cell = None;
            if let Some(inside) = rest.trim_start_matches([' ', '\u{feff}']).strip_prefix('"') {
                self.quoted.clear();
                let Some(after) = self.read_to_quote(inside) else { return State::InQuotes };
                // Otherwise the quotes belong to the text, as in `"Big" Ltd`.
                after_cell = self.end_quoted(after);
            }
            let after_cell = after_cell.unwrap_or_else(|| {
                let end = rest.bytes().position(|byte| byte == self.separator).unwrap_or(rest.len());
                self.row.has_spaced_separator |= rest.starts_with(' ');
                self.row.push(&unguarded(&rest[..end]), Kind::Text);
                &rest[end..]
            });
            match after_cell.get(1..) {
                Some(next) => rest = next,
                None => return State::Complete,
            }
        }
    }

    fn continue_cell(&mut self, line: &str) -> State {
        self.quoted.push('\n');
        let Some(after) = self.read_to_quote(line) else { return State::InQuotes };
        match self.end_quoted(after) {
            Some("") => State::Complete,
            Some(after_cell) => self.start_cells(&after_cell[1..]),
            None => State::Broken,
        }
    }

    /// Returns what follows the closing quote, if the line has one.
    fn read_to_quote<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        while let Some((text, after)) = rest.split_once('"') {
            self.quoted.push_str(text);
            let Some(after_pair) = after.strip_prefix('"') else { return Some(after) };
            self.quoted.push('"');
            rest = after_pair;
        }
        self.quoted.push_str(rest);
        None
    }

    /// Keeps the quoted cell if a separator or the line's end follows it, and returns the text from there.
    fn end_quoted<'a>(&mut self, after_quote: &'a str) -> Option<&'a str> {
        let after =
            after_quote.trim_start_matches(|letter| letter == ' ' || (letter == '\t' && self.separator != b'\t'));
        let ends_cell = after.bytes().next().is_none_or(|byte| byte == self.separator);
        ends_cell.then(|| self.row.push(&unguarded(&self.quoted), Kind::Text)).map(|()| after)
    }
}
