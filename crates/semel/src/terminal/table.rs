use std::fmt::{self, Display};

use super::harmless;

/// The most characters of a cell that holds free text, such as data or an error.
const EXCERPT_CHARS: usize = 60;

/// Columns that line up. Every cell is made harmless, and a column of whole numbers is aligned to the right.
pub(crate) struct Table {
    rows: Vec<Vec<String>>,
    has_header: bool,
}

impl Table {
    pub(crate) fn new(header: &[&str]) -> Self {
        Self { rows: vec![header.iter().map(ToString::to_string).collect()], has_header: true }
    }

    /// A table of labels and values.
    pub(crate) fn fields() -> Self {
        Self { rows: Vec::new(), has_header: false }
    }

    pub(crate) fn row(&mut self, cells: &[&dyn Display]) {
        self.rows.push(cells.iter().map(|cell| harmless(&cell.to_string())).collect());
    }

    /// Adds a label and its value, if there is one.
    pub(crate) fn field(&mut self, label: &str, value: Option<impl Display>) {
        if let Some(value) = value {
            self.row(&[&label, &value]);
        }
    }

    /// The start of a text that may be megabytes long.
    pub(crate) fn excerpt(text: &str) -> String {
        match text.char_indices().nth(EXCERPT_CHARS) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text.to_owned(),
        }
    }
}

impl Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let layout = |column: usize| {
            let cells = || self.rows.iter().map(|row| &row[column]);
            let numeric = self.has_header && cells().skip(1).all(|cell| cell.parse::<i64>().is_ok());
            (cells().map(|cell| cell.chars().count()).max().unwrap_or(0), numeric)
        };
        let columns: Vec<_> = (0..self.rows.first().map_or(0, Vec::len)).map(layout).collect();
        for row in &self.rows {
            let padded = row.iter().zip(&columns).map(|(cell, &(width, numeric))| {
                let padding = " ".repeat(width - cell.chars().count());
                if numeric { padding + cell } else { format!("{cell}{padding}") }
            });
            writeln!(f, "{}", padded.collect::<Vec<_>>().join("  ").trim_end())?;
        }
        Ok(())
    }
}
