//! What a client is told of each error and reject. No I/O but the log.

use semel_broker::mount::Problem;
use semel_documents::{ClerkError, Error};
use semel_stream::archive::ArchiveError;
use semel_stream::ledger::LedgerError;
use semel_stream::{Failure, code};

pub(crate) fn busy(detail: impl Into<String>) -> Problem {
    Problem::new(503, "busy", detail)
}

pub(crate) fn of(error: impl Into<Error>) -> Problem {
    let error = error.into();
    let detail = error.to_string();
    let (status, code) = match &error {
        Error::Archive(ArchiveError::NoDocument(_) | ArchiveError::NoRevision { .. }) => (404, "not-found"),
        Error::Archive(ArchiveError::Erased(_)) => (410, "erased"),
        Error::Archive(ArchiveError::Lost { .. }) => (410, "lost"),
        Error::Archive(ArchiveError::Condition(_) | ArchiveError::NoField(_)) => (400, "invalid"),
        Error::Void(_) => (409, "void"),
        Error::Unrecorded(_) => (409, "unrecorded"),
        Error::OtherRevision(_) | Error::NotOnDemand(_) => (409, "conflict"),
        Error::RequestReused => (422, "key-reused"),
        Error::Clerk(ClerkError::Full | ClerkError::Late)
        | Error::Archive(ArchiveError::Ledger(LedgerError::NoTurn)) => (503, "busy"),
        // The clerk has logged these.
        Error::Clerk(ClerkError::Failed(_) | ClerkError::Closed) => (503, "unavailable"),
        Error::Clerk(ClerkError::Number(_)) => {
            tracing::warn!("{detail}");
            let detail = format!("{detail}. The set's `number-from` says which is next.");
            return Problem::new(503, "unavailable", detail);
        }
        _ => {
            tracing::warn!("{detail}");
            (503, "unavailable")
        }
    };
    Problem::new(status, code, detail)
}

pub(crate) fn of_reject(Failure { code: reject, message, .. }: Failure) -> Problem {
    let (status, code) = match reject.as_str() {
        code::COMMIT_CONFLICT => (409, "altered"),
        code::NAME_TAKEN => (409, "conflict"),
        code::VOID => (409, "void"),
        code::FINISH_OUTAGE => (503, "unavailable"),
        _ => (422, "rejected"),
    };
    Problem::new(status, code, message).with("reject", reject.into())
}
