//! What stops a run, and how users' text is shown in a message.

use std::io;
use std::path::PathBuf;

/// The file as a whole cannot be read, or cannot be trusted. A single bad row is a [`Reject`](crate::Reject) instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file could not be opened.
    #[error("cannot open {}", path.display())]
    Open {
        /// The file.
        path: PathBuf,
        /// Why not.
        source: io::Error,
    },
    /// Reading failed part of the way.
    #[error("cannot read the input")]
    Read(#[source] io::Error),
    /// The file is no longer what it was when it was opened. No record came from the changed bytes.
    #[error("{} {change} while it was being read; let whatever writes it finish, then run again", path.display())]
    Changed {
        /// The file.
        path: PathBuf,
        /// What happened to it.
        change: crate::Change,
    },
    /// A scratch file could not be written or read back.
    #[error("cannot use a scratch file in {}; it needs room for a few times the size of the input", folder.display())]
    Spill {
        /// Where the scratch file was.
        folder: PathBuf,
        /// What failed.
        source: io::Error,
    },
    /// There is nothing in the file, not even a header.
    #[error("the input is empty; check that the export finished")]
    Empty,
    /// The options contradict each other or the file.
    #[error("{0}")]
    Options(String),
    /// The bytes are not text in the expected encoding.
    #[error("line {line} {}", not_text(encoding))]
    Encoding {
        /// The first line that shows it.
        line: u64,
        /// The encoding that was tried.
        encoding: &'static str,
    },
    /// No column or field has the name that was asked for.
    #[error("there is no column {}{}; the columns are {}", quoted(name), suggestion(name, columns), listed(columns))]
    NoColumn {
        /// The name as it was typed.
        name: String,
        /// The names that there are.
        columns: Vec<String>,
    },
    /// An option names a column, and two headings have that name.
    #[error(
        "line {line}: the columns {} and {} could each be meant; call the first {name}_1 and the second {name}_2",
        quoted(first), quoted(second), name = crate::column_name(first)
    )]
    SameName {
        /// The line of the header.
        line: u64,
        /// The heading further left.
        first: String,
        /// The heading further right.
        second: String,
    },
    /// The workbook is protected, damaged, too large or of another kind, or its sheet is not clear.
    #[error("{0}")]
    Workbook(String),
    /// The file's structure breaks off, so that later records cannot be told apart.
    #[error("line {line}: {cause}")]
    Structure {
        /// Where it breaks off.
        line: u64,
        /// What is wrong, and what to try.
        cause: String,
    },
    /// While grouping, a bad row could belong to any record.
    #[error(
        "line {line}: {cause}. It could be a line of any document, so none was issued: correct the row or remove it"
    )]
    StrayRow {
        /// The row's line.
        line: u64,
        /// What is wrong with it.
        cause: String,
    },
    /// A file that is to be joined cannot be read.
    #[error("in {}: {source}", path.display())]
    #[non_exhaustive]
    Joined {
        /// Which.
        path: PathBuf,
        /// The cause.
        source: Box<Self>,
    },
}

pub(crate) fn not_text(encoding: &str) -> String {
    format!(
        "is not {encoding} text; save the file as UTF-8, or name its encoding with --encoding \
         (a Western Excel export is usually --encoding windows-1252)"
    )
}

/// A user's text, short and with its control characters spelt out, so that it is safe on a terminal.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN: usize = 60;
    match text.char_indices().nth(SHOWN) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

pub(crate) fn listed(names: &[String]) -> String {
    const SHOWN: usize = 60;
    let list = names.iter().take(SHOWN).map(|name| quoted(name)).collect::<Vec<_>>().join(", ");
    match names.len() {
        0 => "missing".into(),
        count if count > SHOWN => format!("{list} and {} more", count - SHOWN),
        _ => list,
    }
}

fn suggestion(wanted: &str, names: &[String]) -> String {
    let wanted = crate::names::matching_form(wanted);
    names
        .iter()
        .filter(|name| name.len() <= 200)
        .map(|name| (strsim::jaro_winkler(&wanted, &crate::names::matching_form(name)), name))
        .filter(|(likeness, _)| *likeness > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| format!(" (did you mean {}?)", quoted(name)))
        .unwrap_or_default()
}
