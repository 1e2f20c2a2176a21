//! Proof of what was issued, left in the output, and its check, which needs no ledger.

mod proof;
mod verify;

pub use proof::{Provenance, write_proof, write_rejects};
pub use verify::{Verification, VerifyError, verify};

pub use crate::sums::SUMS_FILE;

/// The last run's input, sources, counts and totals, as JSON.
pub const REPORT_FILE: &str = "semel-report.json";
/// The open rejects, as CSV.
pub const REJECTS_FILE: &str = "semel-rejects.csv";

const REPORT_FORMAT_VERSION: u32 = 1;
