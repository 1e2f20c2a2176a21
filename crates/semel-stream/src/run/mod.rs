//! A run: records in, each document issued once, whatever happened to earlier runs.
//!
//! [`Processor::run`] plans a batch against the ledger, has an [`Issuer`] render and commit what is missing, and
//! settles the batch in one transaction. Several batches are in flight, so no disk write holds up rendering.
//!
//! A record takes one path. Its [`Item`] becomes a `Task`; the planner loads what there is of its document, and the
//! rules decide its `Step`; the issuer or a reissue gives an [`Outcome`]; the books turn that into a `Booking` or a
//! dead letter.

mod archivist;
mod batches;
mod booking;
mod books;
mod closing;
mod drafting;
mod editions;
mod finished;
mod intact;
mod issuer;
mod numbering;
mod pipeline;
mod planner;
mod precedent;
mod reissue;
mod rules;
mod seen;
pub(crate) mod single;
mod stride;
mod summary;
mod survey;
mod task;
mod turn;
mod unrecorded;
mod waiting;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::{Deserialize, Serialize};

#[cfg(feature = "fleet")]
pub(crate) use issuer::deny_warnings;
pub use issuer::{Issued, Issuer, LocalIssuer, Outcome};
pub use numbering::NumberError;
pub use precedent::Precedent;
pub(crate) use reissue::finish_reissues;
pub use single::{Answer, Single};
pub use summary::{Counts, Ending, PageWarning, Summary};
pub use survey::Survey;
pub use turn::Turn;
pub(crate) use unrecorded::settle as settle_unrecorded;

use crate::commit::{CommitError, Receipt};
use crate::engine::EngineError;
use crate::ledger::{BatchState, DeadLetter, Ledger, LedgerError, RunId};
use crate::record::{Series, Sums};
use crate::{Failure, Manifest, Renderer};

/// The earlier name of [`LocalIssuer`].
#[deprecated = "renamed to `LocalIssuer`"]
pub type Press<'a> = LocalIssuer<'a>;

/// The earlier name of [`CommittedDocument`].
#[deprecated = "renamed to `CommittedDocument`"]
pub type Parcel = CommittedDocument;

/// An error from the caller's own code.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// One record of a run's input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Item {
    line: u64,
    body: Body,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    series: Option<Series>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Body {
    Document { manifest: Box<Manifest>, is_grouped: bool },
    Unreadable { key: String, failure: Failure },
    Pause,
}

impl Item {
    /// A document, from this line of the input.
    pub fn document(line: u64, manifest: Manifest) -> Self {
        Self { line, body: Body::Document { manifest: manifest.into(), is_grouped: false }, series: None }
    }

    /// A document whose record has each field's first value that is not empty, plus `lines` with every row.
    ///
    /// The same rows in another order are the same record, and are rendered in the order first issued.
    pub fn group(line: u64, manifest: Manifest) -> Self {
        Self { line, body: Body::Document { manifest: manifest.into(), is_grouped: true }, series: None }
    }

    /// A row that could not be made into a manifest. It becomes a dead letter.
    pub fn unreadable(line: u64, key: Option<String>, failure: Failure) -> Self {
        Self { line, body: Body::Unreadable { key: key.unwrap_or_default(), failure }, series: None }
    }

    /// No record. An input that has to wait for its next one gives this now and then, so that the run can make way
    /// for single documents.
    pub fn pause() -> Self {
        Self { line: 0, body: Body::Pause, series: None }
    }

    fn is_pause(&self) -> bool {
        matches!(self.body, Body::Pause)
    }

    /// If its document is new, its record gets the next number of `series` as the field `number`.
    #[must_use]
    pub fn in_series(self, series: Series) -> Self {
        Self { series: Some(series), ..self }
    }

    pub(crate) fn key(&self) -> &str {
        match &self.body {
            Body::Document { manifest, .. } => manifest.key(),
            Body::Unreadable { key, .. } => key,
            Body::Pause => "",
        }
    }
}

/// What the ledger keeps of records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Records {
    /// Only that of a reissue under way, for [`Observer::booking`] after a crash.
    #[default]
    Transient,
    /// Each revision's manifest, files and fonts, for the [archive](crate::archive).
    Archived,
    /// None, at any time. A reissue that a crash cuts short is then booked without a call to the observer.
    Never,
}

/// How a run behaves.
#[derive(Default)]
#[non_exhaustive]
pub struct RunOptions {
    /// Names this input, template and set of options; see [`RunId::of`]. An unfinished run with the same id is resumed
    /// from its checkpoint. Without one, the run starts at the first record, and receipts skip what is done.
    pub run_id: Option<RunId>,
    /// Reissue documents whose records have changed, where they would otherwise be rejected.
    pub overwrite: bool,
    /// Take only this many records.
    pub limit: Option<u64>,
    /// Take only the records with these keys, if there are any.
    pub only: BTreeSet<String>,
    /// The input adds to the output, so no key that it lacks has vanished.
    pub append: bool,
    /// What to keep of records.
    pub records: Records,
    /// The manifests' date is for new documents. One that is issued keeps its own.
    pub keep_dates: bool,
    /// The count at which the first series that needs a number goes on. The ledger heeds each value once.
    pub number_from: Option<u64>,
    /// The fields that the passwords were taken from, which the [`Precedent`] remembers.
    pub password_fields: Vec<String>,
    /// Go on even when nearly every record fails.
    pub keep_going: bool,
    /// Do not give up over records that would alter a document, as when a dry run is there to list them.
    pub expect_altered: bool,
    /// Close the rejects of earlier runs even where this input lacks their keys.
    pub dismiss_old_rejects: bool,
    /// What to add up.
    pub sums: Option<Sums>,
    /// A survey of the same items. With it, no record is issued whose key has another record too.
    pub survey: Option<Survey>,
    /// Set when documents should be offered for [`Delivery`], with what to assume of files that the ledger never saw.
    pub delivery: Option<Unrecorded>,
    /// Once this is set, the run records what is committed and ends as [`Ending::Interrupted`]. Share it with the
    /// engine: a run that gives up sets it too, to cut short the batches in flight.
    pub stop: Arc<AtomicBool>,
}

/// What to assume of documents that were in the output before the ledger was, or whose deliveries a restored ledger
/// may have missed. Only the ledger knows what was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Unrecorded {
    /// Nothing: the run fails with [`RunError::Unrecorded`].
    Refuse,
    /// They were delivered, and are not delivered again.
    Sent,
    /// They were not, and are delivered unless the ledger has a delivery on record.
    Unsent,
}

/// A committed document and its record.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommittedDocument {
    /// What it was rendered from.
    pub manifest: Manifest,
    /// The receipt in the ledger.
    pub receipt: Receipt,
    /// 1, and one more for each reissue.
    pub revision: u32,
}

/// Hears what a run does, on the thread that called it. But for [`booking`](Self::booking), the ledger has it by then.
pub trait Observer {
    /// A batch was settled.
    fn progress(&mut self, _counts: &Counts) {}

    /// A record was rejected.
    fn rejected(&mut self, _letter: &DeadLetter) {}

    /// A template warned of something for the first time in this run, or a page has one of the run's first findings.
    fn warning(&mut self, _text: &str) {}

    /// Many documents are about to be reissued though their records are unchanged, as `text` says. If the answer is
    /// no, every record that would alter a document is rejected.
    fn may_reissue(&mut self, text: &str) -> bool {
        self.warning(text);
        true
    }

    /// A document, or a new revision of one, is about to get its receipt. An error ends the run.
    ///
    /// What this changes in `state` commits with that receipt, so each revision counts exactly once, through any
    /// crash and any number of runs. It must have no other effect, since it is called again if the commit was lost.
    ///
    /// ```
    /// use semel_stream::ledger::BatchState;
    /// use semel_stream::run::{BoxError, Observer, CommittedDocument};
    ///
    /// /// Counts the documents issued for each tenant. `Ledger::state` reads the counts.
    /// struct Usage;
    ///
    /// impl Observer for Usage {
    ///     fn booking(&mut self, document: &CommittedDocument, state: &mut BatchState<'_>) -> Result<(), BoxError> {
    ///         let tenant = document.manifest.metadata.get("tenant_id").ok_or("the manifest names no tenant")?;
    ///         let count = state.get(tenant)?.and_then(|count| count.as_u64()).unwrap_or(0);
    ///         state.put(tenant, &(count + 1).into());
    ///         Ok(())
    ///     }
    /// }
    /// ```
    fn booking(&mut self, _parcel: &CommittedDocument, _state: &mut BatchState<'_>) -> Result<(), BoxError> {
        Ok(())
    }

    /// Stands in for [`Delivery::deliver`] where the processor has no [`Delivery`].
    fn deliver(&mut self, _parcels: &[CommittedDocument]) -> Result<(), BoxError> {
        Ok(())
    }
}

impl Observer for () {}

/// Takes committed documents to their recipients, on the thread that called the run.
pub trait Delivery: Send {
    /// These documents are committed, by this run or an earlier one. An error ends the run.
    ///
    /// Every run offers each of its documents, so the effect needs a guard such as a `semel-once` lease, and
    /// [`Ledger::announce_delivery`] between that lease's claim and the effect.
    fn deliver(&mut self, documents: &[CommittedDocument], ledger: &mut Ledger) -> Result<(), BoxError>;

    /// What a run calls. Implement it to [make way](Turn::make_way) for single documents while deliveries take time.
    fn deliver_in_turns(&mut self, documents: &[CommittedDocument], turn: &mut dyn Turn) -> Result<(), BoxError> {
        self.deliver(documents, turn.ledger())
    }
}

/// Why a run could not start or go on. Nothing is lost or doubled, and the same run may be started again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// The named part would forget its work in a crash.
    #[error("a crash-safe run needs a durable {0}")]
    NotDurable(&'static str),
    /// Documents exist of which the ledger cannot say whether they were delivered.
    #[error(
        "the output holds {count} document(s), such as {example}, that may have been delivered without this ledger"
    )]
    #[non_exhaustive]
    Unrecorded {
        /// How many.
        count: usize,
        /// The name of one.
        example: String,
    },
    /// An [`Issuer`] returned a receipt for a document that is not in the output.
    #[error("a worker committed {name}, but it is not in {location}; give every worker the same output")]
    #[non_exhaustive]
    Elsewhere {
        /// The document.
        name: crate::OutputKey,
        /// The run's output.
        location: String,
    },
    /// The input could not be read any further.
    #[error(transparent)]
    Input(BoxError),
    /// An [`Issuer`], [`Observer`] or [`Delivery`] of the caller's failed.
    #[error(transparent)]
    Caller(BoxError),
    /// The engine is at fault.
    #[error(transparent)]
    Engine(#[from] EngineError),
    /// The output failed.
    #[error(transparent)]
    Commit(#[from] CommitError),
    /// The ledger failed.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// A temporary file or a thread could not be had.
    #[error("the run is short of temporary space or threads: {0}")]
    Resources(#[from] std::io::Error),
    /// No number can be given.
    #[error(transparent)]
    Number(#[from] NumberError),
    /// A total passed 10^23.
    #[error("a total is too large to keep exactly; is the field really an amount?")]
    TotalTooLarge,
}

/// Issues each document of an input once.
pub struct Processor<'a> {
    local: LocalIssuer<'a>,
    issuer: Option<&'a dyn Issuer>,
    ledger: &'a mut Ledger,
    renderer: &'a mut dyn Renderer,
    delivery: Option<&'a mut dyn Delivery>,
}

impl<'a> Processor<'a> {
    /// A processor whose promise holds through any crash. It refuses a ledger or committer that is not durable.
    ///
    /// `renderer` renders nothing: it says whether the sources of an issued document have changed.
    pub fn crash_safe(
        local: LocalIssuer<'a>,
        ledger: &'a mut Ledger,
        renderer: &'a mut dyn Renderer,
    ) -> Result<Self, RunError> {
        match (local.committer.is_durable(), ledger.is_durable()) {
            (false, _) => Err(RunError::NotDurable("committer")),
            (_, false) => Err(RunError::NotDurable("ledger")),
            _ => Ok(Self::volatile(local, ledger, renderer)),
        }
    }

    /// A processor for tests and dry runs, which promises nothing past the end of its process.
    pub fn volatile(local: LocalIssuer<'a>, ledger: &'a mut Ledger, renderer: &'a mut dyn Renderer) -> Self {
        Self { local, issuer: None, ledger, renderer, delivery: None }
    }

    /// Has `issuer` issue documents, into the same output. Reissues stay here, so that nobody else can replace a file.
    pub fn with_issuer(self, issuer: &'a dyn Issuer) -> Self {
        Self { issuer: Some(issuer), ..self }
    }

    /// Offers documents to `delivery`, if [`RunOptions::delivery`] is set.
    pub fn with_delivery(self, delivery: &'a mut dyn Delivery) -> Self {
        Self { delivery: Some(delivery), ..self }
    }

    /// Takes `items` to their end, or until the run is stopped.
    pub fn run(
        self,
        items: impl IntoIterator<Item = Result<Item, BoxError>>,
        options: &RunOptions,
        observer: &mut dyn Observer,
    ) -> Result<Summary, RunError> {
        pipeline::run(self, &mut items.into_iter(), options, observer)
    }
}
