//! The rows of a table, from text or a worksheet, made into records.

mod delimited;
mod habit;
mod header;
mod judge;
mod label;
mod lookahead;
mod row;
mod search;
mod signs;
mod spreadsheet_text;
mod tally;

pub(crate) use self::delimited::Delimited;
use self::header::Header;
use self::judge::Judge;
use self::lookahead::Lookahead;
pub(crate) use self::row::{Grid, Kind, Row, TableRows};
pub(crate) use self::search::Search;
use self::signs::Role;
use self::spreadsheet_text::{is_error_value, is_overflow, is_shortened_identifier, is_shortened_number};
use crate::error::quoted;
use crate::fields::{Layout, push_echo};
use crate::item::{Draft, Fault, Items, checked_key, joined_key};
use crate::json::push_string;
use crate::limits::MAX_ROW_BYTES;
use crate::{Code, ColumnType, DecimalMark, Error, Fields, Options, Progress, Reject, Spelling};

pub(crate) const FORMULA_FAILED: &str = "is a spreadsheet error; correct the cell's formula";
pub(crate) const UNCALCULATED: &str = "=...";
/// How many rows must agree that every row ends in a separator.
const TRAILING_SAMPLE_ROWS: usize = 20;

pub(crate) fn read(grid: Grid, options: &Options, progress: &Progress) -> Result<(Fields, Items), Error> {
    let (line, from_workbook) = (grid.header.line, grid.header.from_workbook);
    let mut rows = Lookahead::new(grid.rows, line);
    let header = Header::new(grid.header, &mut rows, options)?;
    if let Some(last) = header.lower_line() {
        progress.note(format!("lines {line} to {last} were read as one header"));
    }
    for (index, heading, name) in header.columns.numbered().filter(|(index, ..)| header.taken.contains(index)) {
        progress.note(format!("column {} repeats the name of {}, so it is called {name}", index + 1, quoted(heading)));
    }

    let names = &header.columns.names;
    let names_where = |holds: &dyn Fn(usize) -> bool| {
        header.taken.iter().filter(|&&index| holds(index)).map(|&index| names[index].clone()).collect()
    };
    let fields = Fields::new(Layout {
        columns: Some(header.columns.only(&header.taken)),
        decimals: names_where(&|index| header.kinds[index] == Some(ColumnType::Decimal)),
        spelling: options.spelling,
        from_workbook,
    });
    let table = Table {
        rows,
        unnoted: (0..header.len()).filter(|&index| names[index].is_empty()).collect(),
        names_bytes: names.iter().map(|name| name.len() + r#""":"","#.len()).sum(),
        judge: Judge::new(&header, &options.keep),
        header,
        spelling: options.spelling,
        has_trailing_separators: None,
        progress: progress.clone(),
    };
    Ok((fields, Box::new(table)))
}

struct Table {
    rows: Lookahead,
    header: Header,
    spelling: Spelling,
    names_bytes: usize,
    judge: Judge,
    /// Whether rows have one more cell than the header, an empty one. The first record settles it.
    has_trailing_separators: Option<bool>,
    /// The columns without a name in which no value has been met yet.
    unnoted: Vec<usize>,
    progress: Progress,
}

impl Iterator for Table {
    type Item = Result<Draft, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let Some(row) = self.rows.next() else { return self.judge.finish().map(Err) };
            if let Some(item) = row.and_then(|row| self.item(row)).transpose() {
                return Some(item);
            }
        }
    }
}

impl Table {
    /// `None` for a row that is not data.
    fn item(&mut self, row: Row) -> Result<Option<Draft>, Error> {
        if self.header.is_repeated_by(&row)? {
            return Ok(None);
        }
        let (role, line) = (self.judge.role(&row, &self.header, &mut self.rows), row.line);
        match role {
            Role::Total => self.progress.note(format!("line {line} is a row of totals, and was left out")),
            Role::Remark => self.progress.note(format!("line {line} is a title or a footer, and was left out")),
            Role::LabelledRecord => {
                self.progress.note(format!("line {line} was read as data; if it is a row of totals, delete it"));
            }
            Role::Record | Role::Doubtful => {}
        }
        let item = (!matches!(role, Role::Total | Role::Remark)).then(|| self.data(&row, role));
        let is_misshapen = matches!(&item, Some(Draft::Reject(reject)) if matches!(reject.code, Code::Malformed | Code::Ragged | Code::Key));
        self.judge.pass(row, role, is_misshapen, &self.header);
        Ok(item)
    }

    fn data(&mut self, row: &Row, role: Role) -> Draft {
        if self.has_trailing_separators.is_none() && row.len() >= self.header.width {
            self.has_trailing_separators = Some(self.all_end_in_separator(row));
        }
        if let Some(fault) = row.fault.clone().or_else(|| self.raggedness(row)) {
            return Draft::Reject(self.misshapen(row, fault));
        }
        self.note_unnamed(row);
        match self.key(row) {
            Ok(key) if role == Role::Doubtful => Draft::new(row.line, key, Err(self.doubt(row))),
            Ok(key) => Draft::new(row.line, key, self.json(row)),
            Err(fault) => Draft::Reject(fault.at(row.line, None)),
        }
    }

    fn doubt(&self, row: &Row) -> Fault {
        let cause = format!(
            "the row looks like a total or a footer, but could be a record; delete it if it is not one, and \
             otherwise pass --keep {}",
            quoted(row.cell(self.header.key_place()).0)
        );
        Fault::new(Code::Ambiguous, cause)
    }

    /// One row with a cell too many is likelier to have a comma in a value, and an empty last column.
    fn all_end_in_separator(&mut self, first: &Row) -> bool {
        let width = self.header.width;
        let has_one = |row: &Row| !row.from_workbook && row.len() == width + 1 && row.filled_len() <= width;
        if !has_one(first) || first.has_spaced_separator {
            return false;
        }
        let mut bytes = 0;
        for skipped in 0..TRAILING_SAMPLE_ROWS {
            let Some(row) = self.rows.peek(skipped).filter(|_| bytes < MAX_ROW_BYTES) else { break };
            bytes += row.bytes();
            if row.len() == width && (row.filled_len() < width || skipped == 0) {
                return false;
            }
        }
        self.progress.note("the rows end in a separator that the header lacks, which was passed over".into());
        true
    }

    fn raggedness(&self, row: &Row) -> Option<Fault> {
        let (named, width) = (self.header.len(), self.header.width);
        // Where rows end in a separator, a row that is as wide as the header and ends in one is a cell short.
        let cells = row.len() - usize::from(self.has_trailing_separators == Some(true) && row.filled_len() < row.len());
        let beyond = (named..cells).map(|index| row.cell(index).0).find(|text| !text.is_empty());
        // An extra cell counts even when it is empty: that is how `Smith, John` looks before an empty last column.
        let cause = match beyond {
            None if row.from_workbook || cells == named || cells == width => return None,
            Some(text) if row.from_workbook || cells == width => {
                format!("{} stands past the last column; give its column a heading, or remove it", quoted(text))
            }
            _ if cells > width => format!(
                "the row has {cells} cells and the header has {width}; put quotes around a value that holds the separator"
            ),
            _ => format!(
                "the row has {cells} of the header's {width} cells; add what is missing, or put quotes around a value \
                 that holds a line break"
            ),
        };
        Some(Fault::new(Code::Ragged, cause))
    }

    /// The reject for a row whose cells may not be in their columns.
    fn misshapen(&self, row: &Row, fault: Fault) -> Reject {
        let key = self.key(row).ok().filter(|key| !key.is_empty());
        let comes_first = self.header.keys == [0];
        // Where a line end is missing, the row holds a second one, whose key is lost inside a cell.
        if !row.from_workbook && self.header.width > 2 && row.len() >= 2 * self.header.width - 1 {
            return fault.at(row.line, None);
        }
        if row.from_workbook || (comes_first && row.len() > self.header.width) {
            return fault.at(row.line, key);
        }
        // A short number that has moved into the key's place is too easily a quantity.
        let distinctive = |key: &String| comes_first || key.len() > 3 || key.parse::<u32>().is_err();
        Reject { doubtful_key: key.clone().filter(distinctive), ..fault.at(row.line, key.filter(|_| comes_first)) }
    }

    fn note_unnamed(&mut self, row: &Row) {
        for index in self.unnoted.extract_if(.., |index| !row.cell(*index).0.is_empty()) {
            self.progress.note(format!("column {} has no name, so its values were left out", index + 1));
        }
    }

    fn key(&self, row: &Row) -> Result<String, Fault> {
        joined_key(self.header.keys.iter().map(|&index| {
            let (name, text) = (&self.header.columns.names[index], row.cell(index).0);
            if is_shortened_number(text) {
                let cause = format!(
                    "the key {} is {text}, a long number that a spreadsheet has cut short; export the column as text",
                    quoted(name)
                );
                return Err(Fault::new(Code::Key, cause));
            }
            checked_key(name, self.cell(row, index)?.0)
        }))
    }

    fn cell<'a>(&self, row: &'a Row, index: usize) -> Result<(&'a str, Kind), Fault> {
        let (text, kind) = row.cell(index);
        let name = &self.header.columns.names[index];
        let problem = match kind {
            Kind::Broken(problem) => problem.into(),
            _ if is_error_value(text) => FORMULA_FAILED.into(),
            _ if is_overflow(text) => {
                "stands for a value that the spreadsheet could not show; widen or correct the column".into()
            }
            _ if is_shortened_identifier(text) && self.header.kinds[index].is_none() => format!(
                "is a long number that a spreadsheet has cut short; export the column as text, take it as it is with \
                 --column {name}:text"
            ),
            _ => return Ok((text, kind)),
        };
        let way_out =
            if self.header.keys.contains(&index) { String::new() } else { format!(", or pass --ignore {name}") };
        Err(Fault::new(Code::Cell, format!("in {}, {} {problem}{way_out}", quoted(name), quoted(text))))
    }

    fn json(&self, row: &Row) -> Result<String, Fault> {
        let mut json = String::with_capacity(self.names_bytes + row.bytes() + 16);
        json.push('{');
        for &index in &self.header.taken {
            let name = &self.header.columns.names[index];
            let (text, kind) = self.cell(row, index)?;
            let mut spelling = self.spelling;
            if matches!(kind, Kind::Number | Kind::MergedNumber) {
                spelling.decimal_mark = Some(DecimalMark::Point);
            }
            let value = spelling
                .normalise(self.header.kinds[index].unwrap_or(ColumnType::Text), text)
                .map_err(|error| error.in_column(name))?;
            // A name is letters, digits and underscores, so it needs no escaping.
            json.extend([if json.len() == 1 { "\"" } else { ",\"" }, name, "\":"]);
            if kind == Kind::MergedNumber { push_echo(&mut json, &value) } else { push_string(&mut json, &value) }
        }
        json.push('}');
        Ok(json)
    }
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}
