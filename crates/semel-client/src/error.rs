use std::io;
use std::time::Duration;

use crate::{FlowError, OptionError, PayloadError, SnapshotError};

/// How the refusals start that are about the broker's state, and not about the request. The protocol has no codes.
const PASSING: [&str; 5] =
    ["Internal server error", "Rate limit exceeded", "Storage is", "The broker is shutting down", "Too many requests"];

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An option, name or id is out of bounds. Nothing was sent.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// Job data cannot be encoded, or a result does not fit the type that was asked for.
    #[error(transparent)]
    Payload(#[from] PayloadError),
    /// A flow cannot be planned. Nothing was sent.
    #[error(transparent)]
    Flow(#[from] FlowError),
    /// The request does not fit in one frame. Nothing was sent.
    #[error("{command} would take {bytes} bytes, more than the limit of 64 MiB; send fewer jobs at a time")]
    TooLarge {
        /// The protocol command.
        command: &'static str,
        /// The size of the request.
        bytes: usize,
    },
    /// No session could be opened. Nothing was sent.
    #[error("cannot reach a broker at {address}: {source}")]
    Connect {
        /// The address that was tried.
        address: String,
        /// The reason.
        source: io::Error,
    },
    /// The TLS settings or the broker's certificate were refused. Nothing was sent.
    #[error("TLS: {0}")]
    Tls(String),
    /// The broker refused the token, or wants one.
    #[error("the broker answered \"{0}\"; check the token")]
    Auth(String),
    /// The broker lacks a capability that the call relies on. Nothing was sent.
    #[error("this broker does not offer \"{0}\"; a semel broker does")]
    Unsupported(&'static str),
    /// No reply came in time. The broker may have acted.
    #[error("no reply to {command} within {after:?}; the broker may have applied it")]
    Timeout {
        /// The protocol command.
        command: &'static str,
        /// How long the call was given.
        after: Duration,
    },
    /// The socket closed before the reply. The broker may have acted.
    #[error("the connection ended during {command} ({reason}); the broker may have applied it")]
    Disconnected {
        /// The protocol command.
        command: &'static str,
        /// Why the socket closed.
        reason: String,
    },
    /// The reply breaks the protocol. The broker may have acted.
    #[error("cannot understand the reply to {command}: {problem}")]
    Protocol {
        /// The protocol command.
        command: &'static str,
        /// What is wrong with the reply.
        problem: String,
    },
    /// The broker's account of a flow differs from what was sent. It may have committed the flow.
    #[error(transparent)]
    Snapshot(#[from] SnapshotError),
    /// A job of a flow exists already, so this call created nothing. An earlier attempt may have created the flow.
    #[error("the flow job {id:?} exists already, so nothing was added; an earlier attempt may have committed")]
    FlowExists {
        /// The id that is taken.
        id: String,
    },
    /// The broker answered with an error.
    #[error("the broker refused {command}: {message}")]
    Refused {
        /// The protocol command.
        command: &'static str,
        /// The broker's own words.
        message: String,
    },
}

impl Error {
    /// Whether the broker may have applied the command although the call failed.
    ///
    /// Repeat such a call only if it is harmless twice, as adding a job with an id or an operation key is.
    pub fn is_ambiguous(&self) -> bool {
        matches!(self, Self::Timeout { .. } | Self::Disconnected { .. } | Self::Protocol { .. } | Self::Snapshot(_))
    }

    /// Whether the same call may succeed later with nothing changed: the broker was away, busy or unable to store.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Timeout { .. } | Self::Disconnected { .. } => true,
            Self::Refused { message, .. } => PASSING.iter().any(|text| message.starts_with(text)),
            _ => false,
        }
    }

    /// Whether the token lacks the role or the queue for this call.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.starts_with("Not permitted"))
    }

    /// Whether the broker said that the job, schedule, webhook or worker is not there.
    pub fn is_not_found(&self) -> bool {
        const TEXTS: [&str; 4] = ["Job not found", "Cron job not found", "Webhook not found", "Worker not found"];
        let Self::Refused { message, .. } = self else { return false };
        // "Job not found or cannot be cancelled" and its like say nothing about the job's existence.
        TEXTS.contains(&message.split_once(": ").map_or(message.as_str(), |(text, _id)| text))
    }

    /// A fixed word for telemetry. The message is never reported there, because it can quote job data.
    pub(crate) fn label(&self) -> &'static str {
        match self {
            Self::Option(_) | Self::Payload(_) | Self::Flow(_) | Self::TooLarge { .. } => "invalid",
            Self::Connect { .. } => "connect",
            Self::Tls(_) => "tls",
            Self::Auth(_) => "auth",
            Self::Timeout { .. } => "timeout",
            Self::Disconnected { .. } => "disconnected",
            Self::Protocol { .. } | Self::Snapshot(_) => "protocol",
            Self::Unsupported(_) | Self::FlowExists { .. } | Self::Refused { .. } => "refused",
        }
    }
}

/// Turns "not found", and no other error, into `None`.
pub(crate) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        result => result.map(Some),
    }
}
