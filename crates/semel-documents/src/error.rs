use std::io;
use std::path::PathBuf;

use semel_stream::commit::CommitError;
use semel_stream::ledger::LedgerError;
use semel_stream::record::PatternError;
use semel_stream::run::RunError;
use semel_stream::{Failure, ManifestError};

/// Why a run could not start or go on. Nothing is lost or doubled, and the same run may be started again.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file or folder of the spec is not there, or may not be read.
    #[error("cannot open {}: {source}", path.display())]
    #[non_exhaustive]
    Open {
        /// Which.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The spec has neither a template nor a folder of templates.
    #[error("name a template or, for manifests, the folder of their templates")]
    NoTemplate,
    /// The spec has a template and no key.
    #[error("name the field that identifies a document, such as the invoice number")]
    NoKey,
    /// The spec has no output.
    #[error("name the folder or bucket that gets the documents")]
    NoOutput,
    /// The template is not inside this folder of templates.
    #[error("the template must be inside the templates folder, {}", .0.display())]
    TemplateOutside(PathBuf),
    /// This path must be stored as text, and is not UTF-8.
    #[error("the path {} is not UTF-8; rename it", .0.display())]
    NotUtf8(PathBuf),
    /// The output is a bucket, and the spec names no ledger.
    #[error("a bucket cannot hold the ledger, which needs a file or a PostgreSQL database")]
    NoLedger,
    /// The time limit for deliveries is zero or negative.
    #[error("the time limit for a delivery must be above zero")]
    Timeout,
    /// A pattern is malformed.
    #[error(transparent)]
    Name(#[from] PatternError),
    /// The date, locale or PDF standard is not allowed.
    #[error(transparent)]
    Options(#[from] ManifestError),
    /// The template is at fault, whatever the record.
    #[error(transparent)]
    Template(#[from] Failure),
    /// The input cannot be read.
    #[error(transparent)]
    Rows(#[from] semel_rows::Error),
    /// An expected sum is not a field and an amount.
    #[error("cannot read the expected sum {text:?}: {cause}")]
    #[non_exhaustive]
    Expectation {
        /// As it was given.
        text: String,
        /// What is wrong with it.
        cause: String,
    },
    /// The input does not have the expected sums or number of documents.
    #[error(
        "the input is not as expected, so nothing was issued: {}{}",
        differences.join("; "), notes.iter().flat_map(|note| ["\nnote: ", note.as_str()]).collect::<String>()
    )]
    #[non_exhaustive]
    Unexpected {
        /// Each figure that differs.
        differences: Vec<String>,
        /// What may explain that, such as a row that was left out.
        notes: Vec<String>,
    },
    /// The query failed.
    #[error("the query {} failed: {source}", path.display())]
    #[non_exhaustive]
    Query {
        /// Its file.
        path: PathBuf,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The rows are this database, and there is no query.
    #[error("{0} is a database; name the file of a query that reads it")]
    NoQuery(String),
    /// This is not a file and a column.
    #[error("cannot read the join {0:?}; write it like customers.csv=customer, or customers.csv=customer:id")]
    Join(String),
    /// This option needs a template and a key, and the input holds whole manifests.
    #[error("{0} is for rows with a template, and not for manifests")]
    NotForManifests(&'static str),
    /// This needs a signature, and the spec has no key.
    #[error("{0} needs the file of the signing key or its certificate")]
    NoSigningKey(&'static str),
    /// The key cannot be read, has expired or does not match, or its command or time-stamp address is wrong.
    #[error("cannot sign with {}: {source}", path.display())]
    #[non_exhaustive]
    SigningKey {
        /// Its file.
        path: PathBuf,
        /// The cause.
        source: Box<dyn std::error::Error + Send + Sync>,
    },
    /// The spec needs this cargo feature.
    #[error("this build of semel lacks the feature `{0}`")]
    Feature(&'static str),
    /// A field of the password is also used where it would be stored or shown.
    #[error("`{field}` is part of the password, and would show in {place}; take another field for one of them")]
    #[non_exhaustive]
    PasswordShows {
        /// Its name.
        field: String,
        /// Where.
        place: &'static str,
    },
    /// The input has a field from which an earlier run took passwords, and this run would store it.
    #[error(
        "documents in this output have their passwords from `{field}`, and this run would store that field as it is. \
         Give --password as before, or leave the field out with --ignore {field}"
    )]
    #[non_exhaustive]
    PasswordForgotten {
        /// Its name.
        field: String,
    },
    /// A column is missing, and the template's export of that name comes too late.
    #[error("{}; {}", .0, crate::input::TOO_EARLY)]
    ExportTooEarly(semel_rows::Error),
    /// The ledger has nothing on this output.
    #[error(
        "the ledger knows of no document in {0}; check the output and the ledger, or run its input if the ledger was lost"
    )]
    NothingIssued(String),
    /// A send has neither a mail server nor a command, or has both.
    #[error("name either a mail server or a command that delivers{}", if cfg!(feature = "mail") { "" } else { "; this build has no mail" })]
    NoCarrier,
    /// No message could be made or sent as the spec has it.
    #[error("{0}")]
    Mail(String),
    /// No batch could be made as the spec has it.
    #[error("{0}")]
    Bundle(String),
    /// A batch or its folder cannot be written.
    #[error("cannot write {}: {source}", path.display())]
    #[non_exhaustive]
    Batch {
        /// Which.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The archive could not answer or be changed.
    #[error(transparent)]
    Archive(#[from] semel_stream::archive::ArchiveError),
    /// The output cannot be used.
    #[error(transparent)]
    Output(#[from] CommitError),
    /// The ledger cannot be used.
    #[error(transparent)]
    Ledger(#[from] LedgerError),
    /// The record of deliveries, in the ledger's database, failed.
    #[error("the record of deliveries failed: {0}")]
    Deliveries(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// A single record has no answer.
    #[error(transparent)]
    Clerk(#[from] semel_stream::clerk::ClerkError),
    /// The spec takes no single records, for this reason.
    #[error("this set issues no single documents, because {0}")]
    NotOnDemand(&'static str),
    /// A single document is to be sent, and is void.
    #[error("the document {0:?} is void, and is not sent")]
    Void(String),
    /// A single document is to be sent, and the ledger may have missed its deliveries.
    #[error(
        "the document {0:?} may have gone out without this ledger; first say so, or not, in a send of the whole set"
    )]
    Unrecorded(String),
    /// One revision of a document is to be sent, and this is its current one.
    #[error("the document is at revision {0}, which is not the one that was meant; look at it again")]
    OtherRevision(u32),
    /// The id of a request to send was first used for another.
    #[error("this request's id was first used for another document, channel or address; a new request needs a new one")]
    RequestReused,
    /// The run had started, and could not go on.
    #[error(transparent)]
    Run(#[from] RunError),
}
