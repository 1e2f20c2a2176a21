//! Why an office could not do as it was asked.

use semel_broker::mount::Problem;
use semel_documents::{BoxError, Error};
use semel_stream::archive::ArchiveError;
use semel_stream::commit::CommitError;
use semel_stream::ledger::LedgerError;
use semel_stream::run::RunError;

/// Each message is for someone who has no terminal.
#[derive(Debug, thiserror::Error)]
pub(crate) enum OfficeError {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("This has changed since it was shown to you, so nothing was done. Look at it again.")]
    Outdated,
    #[error("Another run is working on these documents. Try again when it has finished.")]
    Busy,
    #[error("{0}")]
    Unsupported(&'static str),
    #[error("{0}")]
    Refused(Box<Error>),
    #[error("{0}")]
    Fault(BoxError),
}

impl From<Error> for OfficeError {
    fn from(error: Error) -> Self {
        match error {
            Error::Ledger(LedgerError::Locked(_) | LedgerError::OutputBusy(_)) => Self::Busy,
            Error::NothingIssued(_) => Self::NotFound("No document has been issued yet.".into()),
            Error::Archive(ArchiveError::Proof(RunError::Unrecorded { .. })) => Self::Unsupported(
                "The record of what was sent is lost or out of date, so nothing is sent from here. Whoever looks after \
                 semel must first say which documents have gone out, with `semel send --unrecorded`.",
            ),
            Error::Archive(
                error @ (ArchiveError::NoDocument(_)
                | ArchiveError::Erased(_)
                | ArchiveError::NoRevision { .. }
                | ArchiveError::Lost { .. }),
            ) => Self::NotFound(error.to_string()),
            Error::Output(_)
            | Error::Ledger(_)
            | Error::Deliveries(_)
            | Error::Archive(ArchiveError::Output(_) | ArchiveError::Ledger(_)) => Self::Fault(error.into()),
            error => Self::Refused(error.into()),
        }
    }
}

impl From<ArchiveError> for OfficeError {
    fn from(error: ArchiveError) -> Self {
        Error::from(error).into()
    }
}

impl From<LedgerError> for OfficeError {
    fn from(error: LedgerError) -> Self {
        Error::from(error).into()
    }
}

impl From<CommitError> for OfficeError {
    fn from(error: CommitError) -> Self {
        Self::Fault(error.into())
    }
}

impl From<serde_json::Error> for OfficeError {
    fn from(error: serde_json::Error) -> Self {
        Self::Fault(error.into())
    }
}

impl From<std::io::Error> for OfficeError {
    fn from(error: std::io::Error) -> Self {
        Self::Fault(error.into())
    }
}

impl From<OfficeError> for Problem {
    fn from(error: OfficeError) -> Self {
        let (status, code) = match error {
            OfficeError::Invalid(_) => (400, "invalid"),
            OfficeError::NotFound(_) => (404, "not-found"),
            OfficeError::Outdated => (409, "outdated"),
            OfficeError::Busy => (409, "in-use"),
            OfficeError::Unsupported(_) => (409, "conflict"),
            OfficeError::Refused(_) => (422, "refused"),
            OfficeError::Fault(_) => (503, "unavailable"),
        };
        Self::new(status, code, error.to_string())
    }
}
