//! What runs and sends did, and when. It is kept in the ledger, because the output's own files hold no time.

use jiff::Timestamp;
use semel_core::Digest;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Provenance;
use super::reports::scrubbed;
use crate::ledger::{Changes, DeadLetter, Ledger, LedgerError, Table};
use crate::record::Totals;
use crate::run::Summary;

const FORMAT_VERSION: u32 = 1;
/// The oldest entry goes when one more is added.
pub const RUNS_KEPT: u64 = 500;
/// How many of its rejects an entry keeps.
pub const REJECTS_KEPT: usize = 1000;
/// How many vanished keys and warnings an entry names.
const EXAMPLES_KEPT: usize = 100;
/// Totals with more headings than this are left out.
const HEADINGS_KEPT: usize = 1000;
const COUNT_ROW: &str = "runs";
const ENTRIES: &str = "entry:";
const REJECTS: &str = "rejects:";

/// What an entry is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum RunKind {
    /// Records became documents.
    Issue,
    /// Documents went out.
    Send,
}

/// One entry of the history.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastRun {
    format_version: u32,
    /// From 1, in the order of their starts.
    pub number: u64,
    /// What it did.
    pub kind: RunKind,
    /// Who asked for it, if its caller said.
    pub requested_by: Option<String>,
    /// When it started.
    pub started_at: Timestamp,
    /// `None` while it goes on, and for good if it failed or was killed.
    pub ended_at: Option<Timestamp>,
    /// Its counts, and for an issue what [`brief_report`] gives.
    pub report: Value,
}

/// A record that was rejected, or a document that was not sent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PastReject {
    /// Its line in the input.
    pub line: Option<u64>,
    /// Its key, which is empty if it could not be read.
    pub key: String,
    /// The reject's code, or the delivery's outcome.
    pub code: String,
    /// What was wrong.
    pub cause: String,
}

impl PastReject {
    /// One that is about no line.
    pub fn new(key: impl Into<String>, code: impl Into<String>, cause: impl Into<String>) -> Self {
        Self { line: None, key: key.into(), code: code.into(), cause: cause.into() }
    }
}

impl From<&DeadLetter> for PastReject {
    fn from(DeadLetter { line, key, failure, .. }: &DeadLetter) -> Self {
        Self { line: *line, ..Self::new(key, &failure.code, &failure.message) }
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Count {
    last: u64,
    last_issue: u64,
}

/// A report of bounded size, with the names that [`REPORT_FILE`](super::REPORT_FILE) has for the same things.
pub fn brief_report(summary: &Summary, input: &Provenance) -> Value {
    let brief = |totals: &Option<Totals>| json!(totals.as_ref().filter(|it| it.sums.len() <= HEADINGS_KEPT));
    json!({
        "ending": summary.ending,
        "input": {"name": input.name, "sha256": input.sha256, "rows": input.rows, "notes": input.notes},
        "counts": summary.counts,
        "withdrawn": summary.withdrawn,
        "documents_in_output": summary.issued,
        "open_rejects": summary.open_rejects,
        "vanished": summary.vanished.len(),
        "vanished_keys": Vec::from_iter(summary.vanished.iter().take(EXAMPLES_KEPT)),
        "documents_with_warnings": summary.documents_with_warnings,
        "warnings": Vec::from_iter(summary.warnings.iter().take(EXAMPLES_KEPT)),
        "input_totals": brief(&summary.input_totals),
        "totals": brief(&summary.totals),
    })
}

fn row(prefix: &str, number: u64) -> String {
    format!("{prefix}{number:012}")
}

/// The last [`RUNS_KEPT`] runs and sends of an output.
pub struct History<'a>(&'a mut Ledger);

impl<'a> History<'a> {
    /// The history that `ledger` keeps.
    pub fn of(ledger: &'a mut Ledger) -> Self {
        Self(ledger)
    }

    fn count(&mut self) -> Result<Count, LedgerError> {
        Ok(self.0.get_one(Table::Output, COUNT_ROW)?.unwrap_or_default())
    }

    /// The number of the newest entry, or 0.
    pub fn last(&mut self) -> Result<u64, LedgerError> {
        Ok(self.count()?.last)
    }

    /// The same, of those that issued.
    pub fn last_issue(&mut self) -> Result<u64, LedgerError> {
        Ok(self.count()?.last_issue)
    }

    /// The entries with these numbers, of those that are kept.
    pub fn runs(&mut self, numbers: impl IntoIterator<Item = u64>) -> Result<Vec<PastRun>, LedgerError> {
        let rows: Vec<_> = numbers.into_iter().map(|number| row(ENTRIES, number)).collect();
        let found = self.0.get::<PastRun>(Table::Run, &rows.iter().map(String::as_str).collect::<Vec<_>>())?;
        found.into_iter().flatten().map(readable).collect()
    }

    /// An entry's rejects, by line.
    pub fn rejects(&mut self, number: u64) -> Result<Vec<PastReject>, LedgerError> {
        Ok(self.0.get_one(Table::Run, &row(REJECTS, number))?.unwrap_or_default())
    }

    /// Adds an entry that has not ended, so that a run which is killed leaves a trace.
    pub fn begin(&mut self, kind: RunKind, requested_by: Option<&str>, report: Value) -> Result<PastRun, LedgerError> {
        let mut count = self.count()?;
        count.last += 1;
        count.last_issue = if kind == RunKind::Issue { count.last } else { count.last_issue };
        let run = PastRun {
            format_version: FORMAT_VERSION,
            number: count.last,
            kind,
            requested_by: requested_by.map(String::from),
            started_at: Timestamp::now(),
            ended_at: None,
            report,
        };
        let mut changes = Changes::new();
        if let Some(old @ 1..) = run.number.checked_sub(RUNS_KEPT) {
            changes.remove(Table::Run, &row(ENTRIES, old)).remove(Table::Run, &row(REJECTS, old));
        }
        changes.put(Table::Run, &row(ENTRIES, run.number), &run).put(Table::Output, COUNT_ROW, &count);
        self.0.commit(&changes).map(|()| run)
    }

    /// Completes what [`begin`](Self::begin) gave, and returns its number.
    ///
    /// One that `is_idle`, because it changed nothing, takes the place of an equal one just before it. A run that is
    /// started every minute thus pushes out no other.
    pub fn end(
        &mut self,
        mut run: PastRun,
        report: Value,
        mut rejects: Vec<PastReject>,
        is_idle: bool,
    ) -> Result<u64, LedgerError> {
        (run.ended_at, run.report) = (Some(Timestamp::now()), report);
        rejects.sort_by_key(|reject| reject.line);
        rejects.truncate(REJECTS_KEPT);
        let mut changes = Changes::new();
        let before = if is_idle { self.runs([run.number - 1])?.pop() } else { None };
        if before.is_some_and(|before| before.kind == run.kind && before.report == run.report) {
            changes.remove(Table::Run, &row(ENTRIES, run.number));
            run.number -= 1;
            let last_issue = self.last_issue()?.min(run.number);
            changes.put(Table::Output, COUNT_ROW, &Count { last: run.number, last_issue });
        }
        changes.put(Table::Run, &row(ENTRIES, run.number), &run).put(Table::Run, &row(REJECTS, run.number), &rejects);
        self.0.commit(&changes).map(|()| run.number)
    }

    /// Whether some entry has a reject with this key.
    pub(crate) fn has_rejected(&mut self, key: &str) -> Result<bool, LedgerError> {
        for row in self.0.scan::<Vec<PastReject>>(Table::Run, REJECTS) {
            if row?.1.iter().any(|reject| reject.key == key) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Takes out what the entries say of the keys and headings that `is_gone` knows by digest. A reject without a key
    /// and a reader's note may quote anyone's row, so they go too.
    pub(crate) fn scrub(&mut self, is_gone: &dyn Fn(Digest) -> bool, changes: &mut Changes) -> Result<(), LedgerError> {
        for row in self.0.scan::<PastRun>(Table::Run, ENTRIES) {
            let (row, run) = row?;
            let mut run = readable(run)?;
            let mut report = scrubbed(&run.report, is_gone).unwrap_or_else(|| run.report.clone());
            if let Some(notes) = report.pointer_mut("/input/notes") {
                *notes = json!([]);
            }
            if report != run.report {
                run.report = report;
                changes.put(Table::Run, &row, &run);
            }
        }
        for row in self.0.scan::<Vec<PastReject>>(Table::Run, REJECTS) {
            let (row, mut rejects) = row?;
            let count = rejects.len();
            rejects.retain(|reject| !reject.key.is_empty() && !is_gone(Digest::of(&reject.key)));
            if rejects.len() < count {
                changes.put(Table::Run, &row, &rejects);
            }
        }
        Ok(())
    }
}

fn readable(run: PastRun) -> Result<PastRun, LedgerError> {
    if run.format_version <= FORMAT_VERSION {
        return Ok(run);
    }
    let reason =
        format!("it has format version {}, and this semel reads {FORMAT_VERSION}; upgrade semel", run.format_version);
    Err(LedgerError::Unusable { location: format!("run {} of the history", run.number), reason })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::{History, PastReject, REJECTS_KEPT, RUNS_KEPT, RunKind};
    use crate::ledger::Ledger;

    #[test]
    fn it_is_bounded_and_idle_runs_push_out_no_other() {
        let mut ledger = Ledger::in_memory();
        let mut history = History::of(&mut ledger);
        let mut add = |report: u64, rejects: usize, is_idle| {
            let run = history.begin(RunKind::Issue, None, json!({})).unwrap();
            history.end(run, json!(report), vec![PastReject::new("a", "b", "c"); rejects], is_idle).unwrap()
        };
        assert_eq!([add(1, 1, false), add(1, 1, false), add(2, 0, true), add(2, 0, true)], [1, 2, 3, 3]);
        (4..=RUNS_KEPT).for_each(|number| _ = add(number, 0, false));
        let last = add(0, REJECTS_KEPT + 1, false);
        assert_eq!(history.runs(1..=last).unwrap().len() as u64, RUNS_KEPT);
        let kept = [1, 2, last].map(|number| history.rejects(number).unwrap().len());
        assert_eq!(kept, [0, 1, REJECTS_KEPT]);
    }
}
