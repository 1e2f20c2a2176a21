//! The files that a run leaves beside its documents. They hold no time, so equal runs leave equal bytes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use semel_core::Digest;
use serde::Serialize;
use serde_json::{Value, json};

use super::{REPORT_FILE, REPORT_FORMAT_VERSION, lists, reports};
use crate::commit::{Committer, Receipt, read_all};
use crate::ledger::balance::Balance;
use crate::ledger::{DeadLetter, Ledger, Table};
use crate::record::{Amounts, Totals};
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

/// Writes the lists, such as [`SUMS_FILE`](super::SUMS_FILE), and then [`REPORT_FILE`], which holds their digests. The
/// report that it replaces is kept in `.semel/reports`.
pub fn write_proof(
    ledger: &mut Ledger,
    committer: &dyn Committer,
    summary: &Summary,
    input: &Provenance,
) -> Result<(), RunError> {
    let carried = ledger.balance.as_ref().and_then(|balance| balance.totals.clone());
    let (mut balance, files) = lists::write(ledger, committer)?;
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
        "superseded": superseded(ledger)?,
        "input_totals": summary.input_totals,
        "totals": summary.totals,
        "files": files,
    });
    if summary.documents_with_warnings > 0 {
        report["warnings"] = json!(summary.warnings);
        report["documents_with_warnings"] = json!(summary.documents_with_warnings);
    }
    reports::succeed(ledger, committer, &report)?;
    balance.totals = summary.totals.clone().or(carried);
    Ok(ledger.put_balance(&balance)?)
}

/// Writes the lists again after a change outside a run, and with them what the last report says of the whole output.
pub(crate) fn refresh_proof(ledger: &mut Ledger, committer: &dyn Committer) -> Result<(), RunError> {
    let (report, balance) = refresh_lists(ledger, committer, None)?;
    reports::succeed(ledger, committer, &report)?;
    Ok(ledger.put_balance(&balance)?)
}

/// Returns the report to publish with them. Its totals are of the same fields as `like`, or else as they were.
pub(super) fn refresh_lists(
    ledger: &mut Ledger,
    committer: &dyn Committer,
    like: Option<Totals>,
) -> Result<(Value, Balance), RunError> {
    let (mut balance, files) = lists::write(ledger, committer)?;
    let last = read_all(committer, REPORT_FILE)?.and_then(|bytes| serde_json::from_slice(&bytes).ok());
    let mut report = last.filter(Value::is_object).unwrap_or_else(|| json!({"format_version": REPORT_FORMAT_VERSION}));
    if let Some(totals) = like.or_else(|| serde_json::from_value(report["totals"].clone()).ok()) {
        let totals = balance.totals.insert(totals.zero());
        for row in ledger.scan::<Amounts>(Table::State, Amounts::STATE_PREFIX) {
            totals.add(&row?.1).ok_or(RunError::TotalTooLarge)?;
        }
    }
    report["totals"] = json!(balance.totals);
    report["documents_in_output"] = json!(balance.issued);
    report["open_rejects"] = json!(ledger.dead_letter_count()?);
    report["superseded"] = superseded(ledger)?;
    report["files"] = json!(files);
    Ok((report, balance))
}

fn superseded(ledger: &mut Ledger) -> Result<Value, RunError> {
    let mut superseded = BTreeMap::new();
    for row in ledger.scan::<Vec<Receipt>>(Table::History, "") {
        let (key, receipts) = row?;
        let revisions = receipts.iter().map(|old| json!({"file": old.target.key, "sha256": old.sha256}));
        superseded.insert(key, revisions.collect::<Vec<_>>());
    }
    Ok(json!(superseded))
}

/// Writes dead letters as CSV that a spreadsheet opens as UTF-8, and in which no cell is a formula.
pub fn write_rejects(mut out: impl Write, letters: &[DeadLetter]) -> io::Result<()> {
    out.write_all("\u{feff}".as_bytes())?;
    write_csv_row(&mut out, ["line", "key", "code", "cause", "attempts"])?;
    let mut letters: Vec<_> = letters.iter().collect();
    letters.sort_by_key(|letter| (letter.line, &letter.key));
    for letter in letters {
        let (line, attempts) =
            (letter.line.map(|line| line.to_string()).unwrap_or_default(), letter.attempts.to_string());
        write_csv_row(&mut out, [&line, &letter.key, &letter.failure.code, &letter.failure.message, &attempts])?;
    }
    out.flush()
}

/// Writes one line of CSV, in which no cell is a formula.
pub fn write_csv_row(mut out: impl Write, cells: impl IntoIterator<Item: AsRef<str>>) -> io::Result<()> {
    // Quoting every cell keeps a semicolon from starting a new one where spreadsheets split on that.
    let mut csv =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::Always).buffer_capacity(256).from_writer(Vec::new());
    csv.write_record(cells.into_iter().map(|cell| as_text(cell.as_ref()).into_owned()))?;
    out.write_all(&csv.into_inner().map_err(|error| error.into_error())?)
}

/// Puts an apostrophe before whatever a spreadsheet could take for the start of a formula, also after a separator or
/// line end that a careless import would split on. A negative number stays one.
pub(crate) fn as_text(cell: &str) -> Cow<'_, str> {
    if cell.strip_prefix('-').is_some_and(|rest| rest.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')) {
        return cell.into();
    }
    let is_formula = |text: &str| text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let pieces = cell.split_inclusive([';', '\t', '\r', '\n']);
    if !pieces.clone().any(is_formula) {
        return cell.into();
    }
    pieces.flat_map(|piece| [if is_formula(piece) { "'" } else { "" }, piece]).collect()
}
