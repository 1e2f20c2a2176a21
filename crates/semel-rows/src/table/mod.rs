//! The rows of a table, from text or a worksheet, made into records.

mod delimited;
mod header;
mod row;
mod totals;

use std::iter::Peekable;

pub(crate) use self::delimited::Delimited;
use self::header::Header;
pub(crate) use self::header::Search;
pub(crate) use self::row::{Kind, Row, TableRows};
use self::totals::{Above, Likeness};
use crate::error::quoted;
use crate::fields::Layout;
use crate::item::{Fault, Items, checked_key};
use crate::json::push_string;
use crate::{Code, ColumnType, DecimalMark, Error, Fields, Item, Options, Progress, Reject, Spelling};

/// What a spreadsheet writes into a CSV for a formula that failed.
const ERROR_VALUES: &str = "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR! \
    #NV #WERT! #BEZUG! #ZAHL! #VALEUR! #NOM? #NOMBRE! #N/D #¡DIV/0! #¡VALOR! #¡REF! #VALOR! #VALORE! #RIF! #N/B #WAARDE!";
pub(crate) const FORMULA_FAILED: &str = "is a spreadsheet error; correct the cell's formula";
pub(crate) const UNCALCULATED: &str = "=...";
/// Shorter runs of `#` are typed by people, to mask a value.
const OVERFLOW: &str = "########";

pub(crate) fn read(
    header_row: &Row,
    rows: TableRows,
    options: &Options,
    progress: &Progress,
) -> Result<(Fields, Items), Error> {
    let header = Header::new(header_row, options)?;
    let decimals = header.names.iter().zip(&header.kinds).filter(|(_, kind)| **kind == ColumnType::Decimal);
    let fields = Fields::new(Layout {
        columns: Some(header.names.clone()),
        decimals: decimals.map(|(name, _)| name.clone()).collect(),
        spelling: options.spelling,
        from_workbook: header_row.from_workbook,
    });
    let table = Table {
        rows: (Box::new(rows.filter(|row| !row.as_ref().is_ok_and(Row::is_blank))) as TableRows).peekable(),
        unnoted: (0..header.names.len()).filter(|&index| header.names[index].is_empty()).collect(),
        names_bytes: header.names.iter().map(|name| name.len() + r#""":"","#.len()).sum(),
        header,
        spelling: options.spelling,
        above: Above::default(),
        progress: progress.clone(),
    };
    Ok((fields, Box::new(table)))
}

struct Table {
    rows: Peekable<TableRows>,
    header: Header,
    spelling: Spelling,
    names_bytes: usize,
    above: Above,
    /// The columns without a name in which no value has been met yet.
    unnoted: Vec<usize>,
    progress: Progress,
}

impl Iterator for Table {
    type Item = Result<Item, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            if let Some(item) = self.rows.next()?.and_then(|row| self.item(&row)).transpose() {
                return Some(item);
            }
        }
    }
}

impl Table {
    /// `None` for a row that is not data.
    fn item(&mut self, row: &Row) -> Result<Option<Item>, Error> {
        if self.header.is_repeated_by(row)? {
            return Ok(None);
        }
        let likeness = totals::likeness(row, &self.header, &self.above);
        if likeness == Likeness::Totals || (likeness == Likeness::TotalsIfLast && self.is_at_foot()) {
            self.progress.note(format!("line {} is a row of totals, and was left out", row.line));
            return Ok(None);
        }
        if likeness == Likeness::Doubtful {
            self.progress.note(format!("line {} was read as data; if it is a row of totals, delete it", row.line));
        }
        if let Some(fault) = row.fault.clone().or_else(|| self.raggedness(row)) {
            return Ok(Some(Item::Reject(self.misshapen(row, fault))));
        }
        self.note_unnamed(row);
        Ok(Some(match self.key(row) {
            Ok(key) => {
                self.above.add(&key);
                Item::new(row.line, key, self.json(row))
            }
            Err(fault) => Item::Reject(fault.at(row.line, None)),
        }))
    }

    fn is_at_foot(&mut self) -> bool {
        let is_data =
            |row: &Row| matches!(totals::likeness(row, &self.header, &self.above), Likeness::Data | Likeness::Doubtful);
        self.rows.peek().is_none_or(|next| !next.as_ref().is_ok_and(is_data))
    }

    fn raggedness(&self, row: &Row) -> Option<Fault> {
        let (named, width, cells) = (self.header.names.len(), self.header.width, row.len());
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
        let comes_first = self.header.key == Some(0);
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
        let Some(index) = self.header.key else { return Ok(String::new()) };
        let (name, text) = (&self.header.names[index], self.cell(row, index)?.0);
        if is_shortened_number(text) {
            let cause = format!(
                "the key {} is {text}, a long number that a spreadsheet has cut short; export the column as text",
                quoted(name)
            );
            return Err(Fault::new(Code::Key, cause));
        }
        checked_key(name, text)
    }

    fn cell<'a>(&self, row: &'a Row, index: usize) -> Result<(&'a str, Kind), Fault> {
        let (text, kind) = row.cell(index);
        let problem = match kind {
            Kind::Broken(problem) => problem,
            _ if is_error_value(text) => FORMULA_FAILED,
            _ if text.starts_with(OVERFLOW) && text.bytes().all(|byte| byte == b'#') => {
                "stands for a value that the spreadsheet could not show; widen or correct the column"
            }
            _ => return Ok((text, kind)),
        };
        Err(Fault::new(Code::Cell, format!("in {}, {} {problem}", quoted(&self.header.names[index]), quoted(text))))
    }

    fn json(&self, row: &Row) -> Result<String, Fault> {
        let mut json = String::with_capacity(self.names_bytes + row.bytes() + 16);
        json.push('{');
        for (index, name) in self.header.names.iter().enumerate().filter(|(_, name)| !name.is_empty()) {
            let (text, kind) = self.cell(row, index)?;
            let mut spelling = self.spelling;
            if kind == Kind::Number {
                spelling.decimal_mark = Some(DecimalMark::Point);
            }
            let value = spelling.normalise(self.header.kinds[index], text).map_err(|error| error.in_column(name))?;
            // A name is letters, digits and underscores, so it needs no escaping.
            json.extend([if json.len() == 1 { "\"" } else { ",\"" }, name, "\":"]);
            push_string(&mut json, &value);
        }
        json.push('}');
        Ok(json)
    }
}

/// LibreOffice numbers its own, as in `Err:502`.
fn is_error_value(text: &str) -> bool {
    (text.starts_with('#') && ERROR_VALUES.split(' ').any(|error| error == text))
        || text.strip_prefix("Err:").is_some_and(|code| matches!(code.parse(), Ok(500..600_u16)))
}

/// Many different numbers of twelve digits or more are saved as the one text `1.23457E+15`.
fn is_shortened_number(text: &str) -> bool {
    text.split_once("E+").is_some_and(|(digits, exponent)| {
        matches!(exponent.parse(), Ok(11_u8..)) && digits.replace(',', ".").parse::<f64>().is_ok()
    })
}
