//! What takes one document to its recipient: a shell command, or a function of the caller's.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use semel_once::command::{Command, CommandError, Signal};
use semel_once::{Failure, Lease, codec};
use semel_stream::archive::NO_ADDRESS;
use semel_stream::commit::Receipt;
use semel_stream::run::BoxError;
use serde::Serialize;
use serde_json::value::RawValue;

use crate::{Error, Spec};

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
    /// The record that it was made from.
    pub record: Arc<RawValue>,
    /// Stays the same when an unfinished delivery is tried again. Give it to a provider that takes an idempotency key.
    #[serde(skip)]
    pub provider_key: String,
}

type Function = dyn Fn(&Envelope) -> Result<(), Failure<BoxError>> + Send + Sync;

pub(crate) enum Carrier {
    Command { line: String, timeout: Duration, is_strict: bool },
    Function(Arc<Function>),
}

/// Why a carrier did not deliver.
#[derive(Debug, thiserror::Error)]
pub(super) enum Setback {
    /// The run is stopping or has lost its hold, and the carrier was not called.
    #[error("it was not started")]
    NotStarted,
    /// It is stored with [`no_address`]'s text for the record that had none.
    #[error("{0}")]
    NoAddress(String),
    #[error("{0}")]
    Failed(BoxError),
    #[error("{0}")]
    Refused(BoxError),
    #[error("{0}")]
    Unknown(BoxError),
}

pub(super) fn no_address(record: &RawValue) -> String {
    format!("{NO_ADDRESS} {:.12}", semel_core::Digest::of(record.get()).to_string())
}

impl Carrier {
    pub(crate) fn of(spec: &Spec) -> Result<Option<Self>, Error> {
        let timeout = spec.then_timeout.map_or(Ok(DEFAULT_TIMEOUT), Duration::try_from);
        let timeout = timeout.ok().filter(|timeout| !timeout.is_zero()).ok_or(Error::Timeout)?;
        Ok(spec.then.clone().map(|line| Self::Command { line, timeout, is_strict: spec.strict }))
    }

    /// Returns what is stored as the delivery's result.
    pub(super) async fn carry(
        &self,
        envelope: Envelope,
        lease: &Lease<'_, codec::Bytes>,
        termination: &Arc<AtomicBool>,
    ) -> Result<Vec<u8>, Failure<Setback>> {
        match self {
            Self::Function(function) => {
                let function = Arc::clone(function);
                let joined = tokio::task::spawn_blocking(move || function(&envelope)).await;
                let sent = joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
                sent.map(|()| Vec::new()).map_err(as_setback)
            }
            Self::Command { line, timeout, is_strict } => {
                let mut stdin = serde_json::to_vec(&envelope).expect("an envelope has text keys and no fallible field");
                stdin.push(b'\n');
                let command = Command::shell(line)
                    .stdin(stdin)
                    .env("SEMEL_DOCUMENT", &envelope.path)
                    .env("SEMEL_DOCUMENT_XML", envelope.xml_path.as_deref().unwrap_or_default())
                    .env("SEMEL_DOCUMENT_KEY", &envelope.key)
                    .env("SEMEL_REVISION", envelope.revision.to_string())
                    .keep_tail(KEPT_OUTPUT_BYTES)
                    .timeout(*timeout)
                    .interrupt_on(terminated(Arc::clone(termination)));
                let command = if *is_strict { command.strict() } else { command };
                command.attempt(lease).await.map_err(|failure| match failure {
                    Failure::Retryable(CommandError::Cancelled) => Failure::Retryable(Setback::NotStarted),
                    Failure::Retryable(CommandError::Skipped) => {
                        Failure::Final(Setback::NoAddress(no_address(&envelope.record)))
                    }
                    failure => as_setback(failure),
                })
            }
        }
    }
}

fn as_setback(failure: Failure<impl Into<BoxError>>) -> Failure<Setback> {
    match failure {
        Failure::Retryable(error) => Failure::Retryable(Setback::Failed(error.into())),
        Failure::Final(error) => Failure::Final(Setback::Refused(error.into())),
        Failure::Unknown(error) => Failure::Unknown(Setback::Unknown(error.into())),
    }
}

async fn terminated(flag: Arc<AtomicBool>) -> Signal {
    while !flag.load(Ordering::Relaxed) {
        tokio::time::sleep(SIGNAL_POLL).await;
    }
    Signal::Terminate
}
