//! What takes one document to its recipient: a mail server, a shell command, or a function of the caller's.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::SignedDuration;
use semel_core::Digest;
use semel_once::command::{Command, CommandError, Signal};
use semel_once::{Failure, Lease, codec};
use semel_stream::OutputKey;
use semel_stream::archive::{NO_ADDRESS, Trail};
use semel_stream::commit::{CommitError, Committer, Receipt};
use semel_stream::run::BoxError;
use serde::Serialize;
use serde_json::value::RawValue;

use super::Verdict;
use crate::Error;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// Enough for a provider's answer, and little in a ledger that keeps it for ever.
const KEPT_OUTPUT_BYTES: usize = 2048;
const SIGNAL_POLL: Duration = Duration::from_millis(50);

/// One document to deliver. As JSON it is what a command reads on stdin.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Envelope {
    /// The business key.
    pub key: String,
    /// The file's path, or its `s3://` address.
    pub path: String,
    /// The same for the e-invoice that stands beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xml_path: Option<String>,
    /// 1, and one more for each reissue, which is delivered once more.
    pub revision: u32,
    /// The receipt in the ledger.
    pub receipt: Receipt,
    /// The record that it was made from, or `null` for a send that finds none in the archive.
    pub record: Arc<RawValue>,
    /// Stays the same when an unfinished delivery is tried again. Give it to a provider that takes an idempotency key.
    #[serde(skip)]
    pub provider_key: String,
}

/// The name and the bytes of each of a document's files.
pub(crate) type Files = Vec<(OutputKey, Vec<u8>)>;

impl Envelope {
    pub(crate) fn new(
        output: &dyn Committer,
        key: &str,
        revision: u32,
        receipt: &Receipt,
        record: Arc<RawValue>,
    ) -> Self {
        let place = |name| format!("{}/{name}", output.location().trim_end_matches('/'));
        let (path, xml_path) = (place(&receipt.target.key), receipt.xml.as_ref().map(|xml| place(&xml.key)));
        Self {
            key: key.into(),
            path,
            xml_path,
            revision,
            receipt: receipt.clone(),
            record,
            provider_key: String::new(),
        }
    }

    /// A run reuses a file by its size. That is too little for a delivery, which cannot be taken back.
    pub(crate) fn checked_files(&self, output: &dyn Committer) -> Result<Files, Verdict> {
        let read = |(name, sha256): (&OutputKey, Digest)| {
            let blocked = |error: CommitError| Verdict::Blocked(error.to_string());
            let spoiled = |fault| Verdict::Failed(format!("{name} {fault}; `semel verify` says how to put it back"));
            let mut file = output.read(name.as_str()).map_err(blocked)?.ok_or_else(|| spoiled("is missing"))?;
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes).map_err(|error| blocked(CommitError::storage("read", name, error)))?;
            if Digest::of(&bytes) == sha256 {
                Ok((name.clone(), bytes))
            } else {
                Err(spoiled("is not what was issued"))
            }
        };
        let xml = self.receipt.xml.iter().map(|xml| (&xml.key, xml.sha256));
        [(&self.receipt.target.key, self.receipt.sha256)].into_iter().chain(xml).map(read).collect()
    }
}

type Function = dyn Fn(&Envelope) -> Result<(), Failure<BoxError>> + Send + Sync;

pub(crate) enum Carrier {
    Command {
        line: String,
        timeout: Duration,
        is_strict: bool,
    },
    Function(Arc<Function>),
    #[cfg(feature = "mail")]
    Mail(Arc<crate::mail::Post>),
}

/// What a carrier has made of one record.
pub(crate) enum Load {
    Command(Box<Command>),
    Function(Arc<Function>),
    #[cfg(feature = "mail")]
    Mail(Box<crate::mail::Posting>),
}

/// Why it has made nothing of it.
#[cfg_attr(not(feature = "mail"), allow(dead_code, reason = "only mail looks at a record before it has a lease"))]
pub(crate) enum Unfit {
    NoAddress(String),
    Faulty(String),
}

/// Why a carrier did not deliver. Its text is stored.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Setback {
    /// The run is stopping or has lost its hold, and the carrier was not called.
    #[error("it was not started")]
    NotStarted,
    /// No other document would fare better.
    #[error("{0}")]
    #[cfg_attr(not(feature = "mail"), allow(dead_code, reason = "only a mail server can say so"))]
    Halted(String),
    #[error("{0}")]
    Failed(BoxError),
    /// Its text tells a refusal from a missing address, and from a refusal of only some recipients.
    #[error("{0}")]
    Final(BoxError),
    #[error("{0}")]
    Unknown(BoxError),
}

impl Setback {
    fn into_failure(self) -> Failure<Self> {
        match self {
            Self::NotStarted | Self::Halted(_) | Self::Failed(_) => Failure::Retryable(self),
            Self::Final(_) => Failure::Final(self),
            Self::Unknown(_) => Failure::Unknown(self),
        }
    }

    fn of(failure: Failure<impl Into<BoxError>>) -> Self {
        match failure {
            Failure::Retryable(error) => Self::Failed(error.into()),
            Failure::Final(error) => Self::Final(error.into()),
            Failure::Unknown(error) => Self::Unknown(error.into()),
        }
    }
}

/// What is stored when a command has no address. A record that has changed gives another text.
pub(super) fn no_address(record: &RawValue) -> String {
    format!("{NO_ADDRESS} {:.12}", Digest::of(record.get()).to_string())
}

impl Carrier {
    pub(crate) fn command(line: &str, timeout: Option<SignedDuration>, is_strict: bool) -> Result<Self, Error> {
        Ok(Self::Command { line: line.into(), timeout: Self::time_limit(timeout, DEFAULT_TIMEOUT)?, is_strict })
    }

    pub(crate) fn time_limit(given: Option<SignedDuration>, default: Duration) -> Result<Duration, Error> {
        let timeout = given.map_or(Ok(default), Duration::try_from);
        timeout.ok().filter(|timeout| !timeout.is_zero()).ok_or(Error::Timeout)
    }

    /// Whether it sends the very bytes that were checked, so that they can be read ahead. Any other is given a path,
    /// and the file must be checked at the last moment.
    pub(crate) fn holds_files(&self) -> bool {
        !matches!(self, Self::Command { .. } | Self::Function(_))
    }

    /// Has no effect outside. The addresses that were `reached` must not get the document again.
    pub(crate) fn load(&self, envelope: &Envelope, reached: &[String]) -> Result<Load, Unfit> {
        match self {
            #[cfg(feature = "mail")]
            Self::Mail(post) => post.posting(envelope, reached).map(|posting| Load::Mail(posting.into())),
            _ if !reached.is_empty() => {
                Err(Unfit::Faulty(format!("a mail has reached {}, so send the rest by mail too", reached.join(", "))))
            }
            Self::Function(function) => Ok(Load::Function(Arc::clone(function))),
            Self::Command { line, timeout, is_strict } => {
                let mut stdin = serde_json::to_vec(envelope).expect("an envelope has text keys and no fallible field");
                stdin.push(b'\n');
                let command = Command::shell(line)
                    .stdin(stdin)
                    .env("SEMEL_DOCUMENT", &envelope.path)
                    .env("SEMEL_DOCUMENT_XML", envelope.xml_path.as_deref().unwrap_or_default())
                    .env("SEMEL_DOCUMENT_KEY", &envelope.key)
                    .env("SEMEL_REVISION", envelope.revision.to_string())
                    .keep_tail(KEPT_OUTPUT_BYTES)
                    .timeout(*timeout);
                Ok(Load::Command(if *is_strict { command.strict() } else { command }.into()))
            }
        }
    }
}

impl Load {
    /// The addresses that it is for, if the carrier tells.
    pub(crate) fn addresses(&self) -> Vec<String> {
        match self {
            #[cfg(feature = "mail")]
            Self::Mail(posting) => posting.addresses(),
            _ => Vec::new(),
        }
    }

    /// Reads the files, for a carrier that [holds them](Carrier::holds_files). It may block.
    #[cfg_attr(not(feature = "mail"), allow(unused_variables, reason = "only mail holds files"))]
    pub(crate) fn fetch(&mut self, envelope: &Envelope, output: &dyn Committer) -> Result<(), Verdict> {
        match self {
            #[cfg(feature = "mail")]
            Self::Mail(posting) => posting.enclose(envelope.checked_files(output)?).map_err(Verdict::Failed),
            _ => Ok(()),
        }
    }

    /// Does, and may block for, the rest that can be done before the claim, so that a failure here marks nobody.
    #[cfg_attr(not(feature = "mail"), allow(unused_variables, reason = "only mail has recipients"))]
    pub(crate) fn ready(
        &mut self,
        envelope: &Envelope,
        output: &dyn Committer,
        trail: &mut Trail,
    ) -> Result<(), Verdict> {
        match self {
            #[cfg(feature = "mail")]
            Self::Mail(posting) => posting.ready(trail).map_err(Verdict::Halted),
            _ => envelope.checked_files(output).map(drop),
        }
    }

    /// Returns what is stored as the delivery's result.
    pub(super) async fn carry(
        self,
        envelope: &Envelope,
        lease: &Lease<'_, codec::Bytes>,
        termination: &Arc<AtomicBool>,
    ) -> Result<Vec<u8>, Failure<Setback>> {
        let provider_key = lease.provider_key().to_owned();
        let carried = match self {
            #[cfg(feature = "mail")]
            Self::Mail(posting) => unblocked(move || posting.send(&provider_key).map(String::into_bytes)).await,
            Self::Function(function) => {
                let envelope = Envelope { provider_key, ..envelope.clone() };
                unblocked(move || function(&envelope).map(|()| Vec::new()).map_err(Setback::of)).await
            }
            Self::Command(command) => {
                let ended = command.interrupt_on(terminated(Arc::clone(termination))).attempt(lease).await;
                ended.map_err(|failure| match failure {
                    Failure::Retryable(CommandError::Cancelled) => Setback::NotStarted,
                    Failure::Retryable(CommandError::Skipped) => Setback::Final(no_address(&envelope.record).into()),
                    failure => Setback::of(failure),
                })
            }
        };
        carried.map_err(Setback::into_failure)
    }
}

pub(super) async fn unblocked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

async fn terminated(flag: Arc<AtomicBool>) -> Signal {
    while !flag.load(Ordering::Relaxed) {
        tokio::time::sleep(SIGNAL_POLL).await;
    }
    Signal::Terminate
}
