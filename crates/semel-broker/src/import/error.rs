use crate::Error;

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why nothing was imported. No variant holds a password.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is shown in its variant's message")]
pub enum ImportError {
    /// A broker or another program is using the source or the target.
    #[error("{place} is in use; stop every broker and program that has it open")]
    InUse { place: String },
    /// bunqueue has lately reported from the source, and may have been killed since.
    #[error(
        "{place} is in use by the broker {broker}; stop it, and if it was killed, wait until it has been silent for \
         30 seconds"
    )]
    Heartbeat { place: String, broker: String },
    /// The source was opened or written by something else during the import.
    #[error(
        "{place} was used while it was being read, so nothing was imported; keep its brokers stopped, and try again"
    )]
    UsedMeanwhile { place: String },
    /// The source is not a queue.
    #[error("{place} holds no queue of bunqueue or semel")]
    Unknown { place: String },
    /// The source was written by a release of bunqueue whose tables are not known here.
    #[error(
        "{place} has version {found} of bunqueue's tables, and semel reads version {supported}, which bunqueue 2.9.5 \
         writes; to bring an older one up to date, start that release on a copy of it"
    )]
    Version { place: String, found: u64, supported: u64 },
    /// The database has several namespaces, or not the one that was named.
    #[error("choose a namespace of {place}; it has {}", .found.join(", "))]
    Choice { place: String, found: Vec<String> },
    /// The target has data of its own.
    #[error("{place} has queues, schedules or webhooks already, and an import does not merge; import into a new store")]
    Occupied { place: String },
    /// The target was filled from another source, or from this one before it changed.
    #[error(
        "{place} was imported from another source, or from this one before it changed, and a second import could run \
         jobs twice; if no worker has used it yet, import into a new store instead"
    )]
    OtherSource { place: String },
    /// The jobs that were converted do not add up to those of the source.
    #[error("{place} has {found} jobs, but {accounted_for} were converted or left behind; nothing was imported")]
    Miscount { place: String, found: u64, accounted_for: u64 },
    /// A database cannot be read.
    #[error("cannot read {place}")]
    Unreadable { place: String, source: Cause },
    /// The target cannot be written. Running the import again is safe, and tells whether its commit went through.
    #[error("cannot write to {place}")]
    Unwritable { place: String, source: Cause },
    /// The file in which the source is converted cannot be written.
    #[error("cannot convert the source in a temporary file; TMPDIR can name a folder with more room")]
    Scratch(#[source] Cause),
    /// A store of ours cannot be opened.
    #[error(transparent)]
    Store(#[from] Error),
}

pub(crate) fn unreadable<E: Into<Cause>>(place: &str) -> impl Fn(E) -> ImportError {
    move |error| ImportError::Unreadable { place: place.to_owned(), source: error.into() }
}
