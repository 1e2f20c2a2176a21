//! What a table's columns are called, and what the options say about them.

use std::collections::HashSet;

use super::lookahead::Lookahead;
use super::tally::is_number;
use super::{Row, has_digit};
use crate::error::quoted;
use crate::names::{Columns, matching_form};
use crate::{ColumnType, Error, Options};

pub(super) const MAX_HEADING_BYTES: usize = 1024;
const MAX_HEADER_ROWS: usize = 4;

pub(super) struct Header {
    /// Up to the last that has a heading.
    pub(super) columns: Columns,
    pub(super) kinds: Vec<Option<ColumnType>>,
    pub(super) keys: Vec<usize>,
    /// The columns that go into records.
    pub(super) taken: Vec<usize>,
    /// How many cells the header's row has, counting empty ones at its end.
    pub(super) width: usize,
    /// The header as it stands in the file.
    rows: Vec<Row>,
    /// The matching forms of its cells.
    forms: HashSet<String>,
    has_digits: bool,
}

impl Header {
    /// Also takes from `below` the further rows of a header that has several.
    pub(super) fn new(row: Row, below: &mut Lookahead, options: &Options) -> Result<Self, Error> {
        let (line, width) = (row.line, row.len());
        let mut headings: Vec<String> = row.texts().take(row.filled_len()).map(String::from).collect();
        let mut rows = vec![row];
        if let Some(key) = &options.key {
            let key = Columns::new(headings.clone(), line).position(key)?;
            while let Some(upper) = rows.last().filter(|upper| rows.len() < MAX_HEADER_ROWS && may_span(upper))
                && let Some(lower) = below.peek(0).filter(|lower| subdivides(upper, lower, key))
            {
                headings = stacked(&headings, upper, lower);
                rows.extend(below.next().transpose()?);
            }
        }
        if let Some(heading) = headings.iter().find(|heading| heading.len() > MAX_HEADING_BYTES) {
            let cause = format!("the heading {} is over {MAX_HEADING_BYTES} bytes; shorten it", quoted(heading));
            return Err(Error::Structure { line, cause });
        }

        let columns = Columns::new(headings, line);
        let positions = |names: &mut dyn Iterator<Item = &String>| -> Result<Vec<usize>, Error> {
            names.map(|name| columns.position(name)).collect()
        };
        let (keys, ignored) = (positions(&mut options.keys())?, positions(&mut options.ignore.iter())?);
        let mut kinds = vec![None; columns.names.len()];
        for column in &options.columns {
            if kinds[columns.position(&column.name)?].replace(column.kind).is_some_and(|kind| kind != column.kind) {
                return Err(Error::Options(format!("--column gives {} two types; keep one", quoted(&column.name))));
            }
        }
        if let Some(&index) = ignored.iter().find(|&index| keys.contains(index) || kinds[*index].is_some()) {
            let name = quoted(&columns.names[index]);
            return Err(Error::Options(format!("--ignore leaves out {name}, which another flag needs; keep one")));
        }
        let taken: Vec<usize> = columns.named().filter(|index| !ignored.contains(index)).collect();
        if options.group && taken.iter().any(|&index| columns.names[index] == "lines") {
            let cause = "--group puts a document's rows under \"lines\", and a column has that name; rename it, or \
                         pass --ignore lines";
            return Err(Error::Structure { line, cause: cause.into() });
        }

        let forms: HashSet<_> = rows[0].texts().map(matching_form).filter(|form| !form.is_empty()).collect();
        let has_digits = forms.iter().any(|form| has_digit(form));
        Ok(Self { columns, kinds, keys, taken, width, rows, forms, has_digits })
    }

    pub(super) fn len(&self) -> usize {
        self.columns.names.len()
    }

    /// The last line that it takes, if it has several rows.
    pub(super) fn lower_line(&self) -> Option<u64> {
        self.rows[1..].last().map(|row| row.line)
    }

    /// The key's first column or, without a key, the table's.
    pub(super) fn key_place(&self) -> usize {
        self.keys.first().or(self.taken.first()).copied().unwrap_or(0)
    }

    /// Whether `row` is the header over again, as at each page of a report or where two exports were joined.
    ///
    /// It is an error if the row is a header with other columns, because the rows below it would be misread.
    pub(super) fn is_repeated_by(&self, row: &Row) -> Result<bool, Error> {
        let repeats = |own: &Row| {
            row.filled_len() == own.filled_len()
                && row.texts().zip(own.texts()).all(|(text, own)| matching_form(text) == matching_form(own))
        };
        let is_heading = |text: &str| {
            // Nearly every row ends at this cheap test, since keys have digits and headings seldom do.
            let is_possible = text.len() <= MAX_HEADING_BYTES && (self.has_digits || !has_digit(text));
            is_possible && self.forms.contains(&matching_form(text))
        };
        let key = row.cell(self.key_place()).0;
        if (key.is_empty() || is_heading(key)) && self.rows.iter().any(repeats) {
            return Ok(true);
        }
        let is_wider = row.filled_len() > self.len();
        let cells = row.filled().count();
        let is_header = if is_heading(key) || (row.follows_gap && is_wider) {
            let headings = row.filled().filter(|(_, text)| is_heading(text)).count();
            let own_key = matching_form(self.rows[0].cell(self.key_place()).0);
            let names_key = row.texts().any(|text| matching_form(text) == own_key);
            let stands_out = is_wider || (row.follows_gap && cells > 1 && !row.texts().any(has_digit));
            (headings >= 2 && 2 * headings > cells) || (names_key && stands_out)
        } else {
            false
        };
        if !is_header {
            return Ok(false);
        }
        let cause = format!(
            "a second header has other columns than the first, on line {}; give each table a file of its own, or \
             pass --header-row {} if the table starts here",
            self.rows[0].line, row.line
        );
        Err(Error::Structure { line: row.line, cause })
    }
}

/// Whether a heading may reach over the next column too. A worksheet's row does not show how far its last one does.
fn may_span(row: &Row) -> bool {
    row.from_workbook || row.texts().skip_while(|text| text.is_empty()).any(str::is_empty)
}

/// Whether `lower` names the parts of a heading in `upper`, as `Net` and `Gross` do under `Amount`.
fn subdivides(upper: &Row, lower: &Row, key: usize) -> bool {
    let is_part = |index| !own_text(upper, lower, index).is_empty();
    let is_split = |index| {
        let mut spanned = (index + 1..lower.len()).take_while(|&next| upper.cell(next).0.is_empty());
        is_part(index) && spanned.any(is_part)
    };
    // Years may be parts. Other numbers are data, in a row that lacks its key.
    let is_value = |text: &str| is_number(text) && !matches!(text.parse(), Ok(1900..2200_u16));
    !is_part(key)
        && !lower.follows_gap
        && upper.filled().any(|(index, _)| is_split(index))
        && !lower.texts().any(is_value)
}

/// A heading that is merged over both rows stands in both.
fn own_text<'a>(upper: &Row, lower: &'a Row, index: usize) -> &'a str {
    Some(lower.cell(index).0).filter(|&text| text != upper.cell(index).0).unwrap_or_default()
}

fn stacked(headings: &[String], upper: &Row, lower: &Row) -> Vec<String> {
    let mut above = "";
    let stack = |index| {
        let (heading, part) = (headings.get(index).map_or("", String::as_str), own_text(upper, lower, index));
        if !heading.is_empty() {
            above = heading;
        }
        if part.is_empty() { heading.to_owned() } else { format!("{above} {part}").trim().to_owned() }
    };
    (0..headings.len().max(lower.filled_len())).map(stack).collect()
}
