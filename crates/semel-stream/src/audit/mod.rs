//! Proof of what was issued, left in the output, and its check, which needs no ledger.

mod amendment;
mod history;
mod lists;
mod proof;
mod reports;
mod verify;

pub(crate) use amendment::{extend_proof, rewrite_proof};
pub use history::{History, PastReject, PastRun, REJECTS_KEPT, RUNS_KEPT, RunKind, brief_report};
pub(crate) use lists::{publish, write_marks};
pub use proof::{Provenance, write_csv_row, write_proof, write_rejects};
pub(crate) use proof::{as_text, refresh_proof};
pub(crate) use reports::scrub as scrub_reports;
pub use verify::{Verification, VerifyError, verify, verify_with};

pub use crate::finish::FINISHED_FILE;
pub use crate::ledger::marks::WITHDRAWN_FILE;
pub use crate::ledger::numbers::NUMBERS_FILE;
pub use crate::sums::SUMS_FILE;

/// The last run's input, sources, counts and totals, as JSON.
pub const REPORT_FILE: &str = "semel-report.json";
/// The open rejects, as CSV.
pub const REJECTS_FILE: &str = "semel-rejects.csv";

/// How the name begins of each channel's list of what was not sent. Such a list is no part of the proof.
pub(crate) const UNSENT_STEM: &str = "semel-unsent";

const REPORT_FORMAT_VERSION: u32 = 1;

pub(crate) fn is_unsent_list(name: &str) -> bool {
    name.starts_with(UNSENT_STEM) && name.ends_with(".csv") && !name.contains('/')
}
