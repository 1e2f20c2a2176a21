//! Proof of what was issued, left in the output, and its check, which needs no ledger.

mod lists;
mod proof;
mod reports;
mod verify;

pub(crate) use lists::write_marks;
pub(crate) use proof::refresh_proof;
pub use proof::{Provenance, write_csv_row, write_proof, write_rejects};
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

const REPORT_FORMAT_VERSION: u32 = 1;
