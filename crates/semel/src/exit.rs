//! How a command ends: its exit code, and the message for a failure.

use std::error::Error;
use std::process::ExitCode;

/// The work finished, with rejects or findings.
pub(crate) const FINDINGS: u8 = 1;
/// The work could not start or go on.
pub(crate) const FAILED: u8 = 2;

/// What every command returns. An error is printed with its causes and ends in [`FAILED`].
pub(crate) type Outcome = Result<ExitCode, Box<dyn Error + Send + Sync>>;

pub(crate) fn report(outcome: Outcome) -> ExitCode {
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {}", describe(&*error));
        ExitCode::from(FAILED)
    })
}

/// An error with those of its causes that it does not state itself.
pub(crate) fn describe(error: &dyn Error) -> String {
    let mut message = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()) {
        let cause = cause.to_string();
        if !message.contains(&cause) {
            message = format!("{message}: {cause}");
        }
    }
    message
}
