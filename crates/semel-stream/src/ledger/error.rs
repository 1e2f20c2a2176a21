use crate::commit::CommitError;
use crate::sums::SUMS_FILE;

/// The ledger cannot be used, or failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LedgerError {
    /// Another run holds it.
    #[error("another run is using the ledger {0}; let it finish, then run this again")]
    Locked(String),
    /// Whoever is writing to it did not make way in time, or the wait was stopped.
    #[error(
        "another run or server is writing to the ledger, and has not made way; see that it is not stuck, and try again"
    )]
    NoTurn,
    /// Another run is writing to this output, with some other ledger.
    #[error("another run is writing to {0}, with another ledger; let it finish, and use one ledger for one output")]
    OutputBusy(String),
    /// This run lost its hold on the ledger, which has gone on without it. Nothing of this run is written any more.
    #[error("this run lost its hold on the ledger: another run has opened it since, or it was set back")]
    Fenced,
    /// The list of sums is damaged, and the ledger does not know enough to write it again.
    #[error(
        "{SUMS_FILE} in {location} is damaged ({reason}), and the ledger cannot rebuild it; mend it or restore it, or \
         move it away to start a new list"
    )]
    #[non_exhaustive]
    DamagedSums {
        /// The output.
        location: String,
        /// What is wrong with it.
        reason: String,
    },
    /// The output, which is opened with the ledger, failed.
    #[error(transparent)]
    Output(#[from] CommitError),
    /// It is some other database, or was written by a newer version. It has not been touched.
    #[error("{location} cannot be used as a ledger: {reason}")]
    #[non_exhaustive]
    Unusable {
        /// Where it is.
        location: String,
        /// Why, and what to do.
        reason: String,
    },
    /// A stored value cannot be read.
    #[error("the ledger's {table} record {key:?} is damaged ({source}); move the ledger away to have it rebuilt")]
    #[non_exhaustive]
    Damaged {
        /// The kind of record.
        table: &'static str,
        /// Its key.
        key: String,
        /// What is wrong with it.
        source: serde_json::Error,
    },
    /// The database failed, as on a full disk.
    #[error("the ledger {location} failed: {source}")]
    #[non_exhaustive]
    Storage {
        /// Where it is.
        location: String,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
}
