//! What was issued, from the ledger alone: looking documents up, making them again, voiding and erasing them.
//!
//! Records, templates and fonts are there if runs had [`Records::Archived`](crate::run::Records::Archived).

mod dispatch;
mod erase;
mod intake;
mod look;
mod remake;
mod trail;
mod view;
mod withdraw;

use std::sync::Arc;
use std::time::Duration;

pub use dispatch::Parcel;
pub use intake::{Intake, Paper};
pub use look::{Query, Unsearched};
pub use remake::Restoration;
pub use trail::{Attempt, DeliveryState, NO_ADDRESS, Trail};
pub use view::{Delivery, Dossier, Overview, Revision};

use crate::commit::{CommitError, Committer};
pub use crate::ledger::marks::Status;
use crate::ledger::{Address, Channel, Ledger, LedgerError};
use crate::run::{RunError, finish_reissues};

/// An output with its ledger. To change anything, that must have been opened for
/// [`Access::Write`](crate::ledger::Access::Write). One that was not can be read while a run goes on.
pub struct Archive {
    ledger: Ledger,
    committer: Arc<dyn Committer>,
}

/// Why the archive could not answer or be changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveError {
    /// No document has this key.
    #[error("no document has the key {0:?}")]
    NoDocument(String),
    /// The document with this key was erased.
    #[error("the document {0:?} was erased")]
    Erased(String),
    /// The ledger cannot tell whether this file is the key's.
    #[error(
        "{key:?} has no receipt, and {file}, which was issued under a ledger that is lost, may be its document; first \
         run the input that it was made from"
    )]
    #[non_exhaustive]
    Unmatched {
        /// The key.
        key: String,
        /// One such file.
        file: crate::OutputKey,
    },
    /// The document with this key has a file and no receipt.
    #[error("the run that was issuing {0:?} was cut short; run its input again, without delivering, and then this")]
    Unfinished(String),
    /// The document has no such revision.
    #[error("the document {key:?} has the revisions 1 to {last}")]
    #[non_exhaustive]
    NoRevision {
        /// Its key.
        key: String,
        /// Its current revision.
        last: u32,
    },
    /// The file is gone, and its bytes cannot be made again.
    #[error("revision {revision} of {key:?} is not in the output, and cannot be made again: {cause}")]
    #[non_exhaustive]
    Lost {
        /// The document's key.
        key: String,
        /// Which revision.
        revision: u32,
        /// What is missing.
        cause: String,
    },
    /// This is not a condition.
    #[error("cannot read the condition {0:?}; write it like country=DE, or country!=DE")]
    Condition(String),
    /// A condition is on this field, which is in no record.
    #[error("no record has the field {0:?}; `semel doc show` gives the fields of one")]
    NoField(String),
    /// The output failed.
    #[error(transparent)]
    Output(#[from] CommitError),
    /// The ledger failed.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// The proof could not be written, or documents may have been delivered without this ledger.
    #[error(transparent)]
    Proof(#[from] RunError),
}

impl Archive {
    /// `ledger` must be that of the output of `committer`, as [`Ledger::of_output`] gives it.
    pub fn new(ledger: Ledger, committer: Arc<dyn Committer>) -> Self {
        Self { ledger, committer }
    }

    /// Opens an output for a single delivery, which a run that is going on makes way for within `patience`. It must soon be
    /// dropped, or [make way](Ledger::make_way) itself, and must not void, erase or restore.
    pub fn as_guest(
        committer: Arc<dyn Committer>,
        address: &Address,
        patience: Duration,
    ) -> Result<Self, ArchiveError> {
        let mut archive = Self::new(Ledger::as_guest(Arc::clone(&committer), address, patience)?, committer);
        archive.recover().map(|()| archive)
    }

    /// Finishes what a crash has left, and learns what only the output shows, so that a search misses none of it.
    pub fn recover(&mut self) -> Result<(), ArchiveError> {
        self.heed_withdrawals()?;
        // Where the balance holds, nothing was left unfinished, and the output shows nothing new.
        if self.ledger.read_balance(&*self.committer)?.is_some() { Ok(()) } else { self.catch_up() }
    }

    /// Its ledger.
    pub fn ledger(&mut self) -> &mut Ledger {
        &mut self.ledger
    }

    /// Its output.
    pub fn committer(&self) -> &Arc<dyn Committer> {
        &self.committer
    }

    /// Gives the ledger back.
    pub fn into_ledger(self) -> Ledger {
        self.ledger
    }

    /// Whether the ledger knows of no document, number or reject.
    pub fn is_empty(&mut self) -> Result<bool, ArchiveError> {
        Ok(!self.ledger.has_names()? && self.ledger.dead_letter_count()? == 0 && self.ledger.marks()?.0.is_empty())
    }

    /// What the user should hear of how the ledger was found, such as that it is an older copy.
    pub fn take_notices(&mut self) -> Vec<String> {
        std::mem::take(&mut self.ledger.notices)
    }

    /// Before any change, the ledger must know all that the output shows.
    fn catch_up(&mut self) -> Result<(), ArchiveError> {
        self.ledger.take_balance(&*self.committer)?;
        finish_reissues(&*self.committer, &mut self.ledger)?;
        Ok(self.ledger.catch_up(&*self.committer)?)
    }
}
