//! The files that a run leaves beside its documents. They hold no time, so equal runs leave equal bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};

use semel_core::Digest;
use serde::Serialize;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{REJECTS_FILE, REPORT_FILE, REPORT_FORMAT_VERSION, SUMS_FILE};
use crate::commit::{Committer, Receipt};
use crate::ledger::{Binding, DeadLetter, Ledger, Table};
use crate::run::{RunError, Summary};

/// Where a run's records came from, for its report.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Provenance {
    /// The input's file name, without its folder.
    pub name: String,
    /// The digest of the whole input, if all of it was read.
    pub sha256: Option<Digest>,
    /// How many of its rows went into the run's records. With grouping, a record is several rows.
    pub rows: u64,
    /// The options that shaped records, names or bytes.
    pub options: BTreeMap<String, Value>,
    /// What the reader passed over, such as a row of totals.
    pub notes: Vec<String>,
}

/// Writes [`SUMS_FILE`], [`REJECTS_FILE`] and then [`REPORT_FILE`], which holds the digests of the other two.
pub fn write_proof(
    ledger: &mut Ledger,
    committer: &dyn Committer,
    summary: &Summary,
    input: &Provenance,
) -> Result<(), RunError> {
    let (file, sums) = draft(|out| {
        for row in ledger.scan::<Binding>(Table::Name, "") {
            if let Some(listing) = row?.1.issued {
                writeln!(out, "{}  {}", listing.sha256, listing.name)?;
            }
        }
        Ok(())
    })?;
    ledger.publish_sums(committer, file.path(), sums)?;
    let rejects = publish(committer, REJECTS_FILE, |out| Ok(write_rejects(out, &ledger.dead_letters()?)?))?;

    let mut superseded = BTreeMap::new();
    for row in ledger.scan::<Vec<Receipt>>(Table::History, "") {
        let (key, receipts) = row?;
        let revisions = receipts.iter().map(|old| json!({"file": old.target.key, "sha256": old.sha256}));
        superseded.insert(key, revisions.collect::<Vec<_>>());
    }
    let counts = &summary.counts;
    let mut report = json!({
        "format_version": REPORT_FORMAT_VERSION,
        "ending": summary.ending,
        "input": input,
        "sources": summary.sources,
        "records": {"total": counts.documents, "issued": counts.rendered + counts.reused, "rejected": counts.rejected},
        "documents_in_output": summary.issued,
        "open_rejects": summary.open_rejects,
        "vanished_keys": summary.vanished,
        "superseded": superseded,
        "input_totals": summary.input_totals,
        "totals": summary.totals,
        "files": {SUMS_FILE: sums, REJECTS_FILE: rejects},
    });
    if summary.documents_with_warnings > 0 {
        report["warnings"] = json!(summary.warnings);
        report["documents_with_warnings"] = json!(summary.documents_with_warnings);
    }
    publish(committer, REPORT_FILE, |out| Ok(writeln!(out, "{report:#}")?)).map(drop)
}

fn publish(
    committer: &dyn Committer,
    name: &str,
    write: impl FnOnce(&mut dyn Write) -> Result<(), RunError>,
) -> Result<Digest, RunError> {
    let (file, digest) = draft(write)?;
    committer.publish(name, file.path())?;
    Ok(digest)
}

fn draft(write: impl FnOnce(&mut dyn Write) -> Result<(), RunError>) -> Result<(NamedTempFile, Digest), RunError> {
    let file = NamedTempFile::new()?;
    let mut out = BufWriter::new(file.as_file());
    write(&mut out)?;
    out.flush()?;
    drop(out);
    let digest = Digest::of_reader(File::open(file.path())?)?;
    Ok((file, digest))
}

/// Writes dead letters as CSV that a spreadsheet opens as UTF-8, and in which no cell is a formula.
pub fn write_rejects(mut out: impl Write, letters: &[DeadLetter]) -> io::Result<()> {
    out.write_all("\u{feff}".as_bytes())?;
    // Quoting every cell keeps a semicolon from starting a new one where spreadsheets split on that.
    let mut csv = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).from_writer(out);
    csv.write_record(["line", "key", "code", "cause", "attempts"])?;
    let mut letters: Vec<_> = letters.iter().collect();
    letters.sort_by_key(|letter| (letter.line, &letter.key));
    for letter in letters {
        let (line, attempts) =
            (letter.line.map(|line| line.to_string()).unwrap_or_default(), letter.attempts.to_string());
        let cells =
            [&line, &letter.key, &letter.failure.code, &letter.failure.message, &attempts].map(|cell| as_text(cell));
        csv.write_record(cells.iter().map(|cell| cell.as_bytes()))?;
    }
    csv.flush()
}

/// Puts an apostrophe before whatever a spreadsheet could take for the start of a formula, also after a separator or
/// line end that a careless import would split on.
fn as_text(cell: &str) -> Cow<'_, str> {
    let is_formula = |text: &str| text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let pieces = cell.split_inclusive([';', '\t', '\r', '\n']);
    if !pieces.clone().any(is_formula) {
        return cell.into();
    }
    pieces.flat_map(|piece| [if is_formula(piece) { "'" } else { "" }, piece]).collect()
}
