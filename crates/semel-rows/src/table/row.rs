//! A row of cells, from text or from a worksheet.

use crate::Error;
use crate::item::Fault;
use crate::limits::MAX_COLUMNS;
use crate::value::tidy;

pub(crate) type TableRows = Box<dyn Iterator<Item = Result<Row, Error>> + Send>;

/// A table as a reader hands it over.
pub(crate) struct Grid {
    pub(crate) header: Row,
    /// Those below the header.
    pub(crate) rows: TableRows,
}

/// What a worksheet knows about a cell beyond its text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Text,
    /// Written with a decimal point, whatever the file's other numbers use.
    Number,
    /// Such a number, from a merged cell that starts in an earlier row. A total counts it there.
    MergedNumber,
    /// The cell has no usable value. This says why, and reads on from the cell's text.
    Broken(&'static str),
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Row {
    pub(crate) line: u64,
    /// A worksheet's cells have fixed places. In text, one separator too many or too few moves those after it.
    pub(crate) from_workbook: bool,
    /// Why the row could not be split to its end.
    pub(crate) fault: Option<Fault>,
    /// Whether an empty row comes right before it.
    pub(crate) follows_gap: bool,
    /// How many hidden rows were left out right before it. They make no gap.
    pub(crate) unseen_rows: u64,
    /// Whether a separator has a space after it, as the comma of `Smith, John` has.
    pub(crate) has_spaced_separator: bool,
    text: String,
    /// Where each cell ends in `text`.
    cells: Vec<(usize, Kind)>,
}

impl Row {
    pub(crate) fn in_text(line: u64, bytes: usize) -> Self {
        Self { line, text: String::with_capacity(bytes), cells: Vec::with_capacity(16), ..Self::default() }
    }

    pub(crate) fn in_workbook(line: u64) -> Self {
        Self { line, from_workbook: true, ..Self::default() }
    }

    pub(crate) fn push(&mut self, text: &str, kind: Kind) {
        if self.cells.len() < MAX_COLUMNS {
            self.text.push_str(&tidy(text));
            self.cells.push((self.text.len(), kind));
        } else if self.fault.is_none() {
            self.fault = Some(Fault::new(crate::Code::TooLarge, format!("the row has over {MAX_COLUMNS} cells")));
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.cells.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.text.len()
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.text.is_empty() && self.fault.is_none()
    }

    /// A line drawn across a report that was made to be printed.
    pub(crate) fn is_rule(&self) -> bool {
        self.text.bytes().all(|byte| b"-=_+|".contains(&byte)) && self.texts().any(|text| text.len() > 2)
    }

    /// The cell at `index`, which is empty past the end of the row.
    pub(crate) fn cell(&self, index: usize) -> (&str, Kind) {
        let Some(&(end, kind)) = self.cells.get(index) else { return ("", Kind::Text) };
        let start = index.checked_sub(1).map_or(0, |before| self.cells[before].0);
        (&self.text[start..end], kind)
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.cell(index).0)
    }

    /// How many cells there are up to the last that holds something.
    pub(crate) fn filled_len(&self) -> usize {
        self.filled().last().map_or(0, |(index, _)| index + 1)
    }

    /// The cells that hold something, with their places.
    pub(crate) fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.texts().enumerate().filter(|(_, text)| !text.is_empty())
    }
}
