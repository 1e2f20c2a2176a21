//! What a command's end says about its effect.

use std::ffi::OsString;
use std::io;
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use super::Signal;
use crate::Failure;

// From sysexits.h: EX_DATAERR, EX_NOINPUT and EX_TEMPFAIL.
const REFUSED: i32 = 65;
const SKIPPED: i32 = 66;
const TRY_AGAIN: i32 = 75;
/// A shell exits with 128 + n when the program that it waited for was ended by signal n.
const SHELL_SIGNAL_CODES: RangeInclusive<i32> = 129..=192;

/// Why a command gave no result. Each variant leaves the operation in one state.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// Retryable: nothing ran.
    #[error("cannot start {program:?}: {source}")]
    NotStarted {
        /// The program.
        program: OsString,
        /// What the system said.
        source: io::Error,
    },
    /// Retryable: the interruption came first, so nothing ran.
    #[error("the command was not started, because of a request to stop")]
    Cancelled,
    /// Retryable: it exited with this code, which is 75 under the strict reading.
    #[error("the command exited with code {0}")]
    Exited(i32),
    /// Retryable: it exited with 66 under the strict reading, because it had nothing to act on.
    #[error("the command skipped it, with exit code {SKIPPED}")]
    Skipped,
    /// Failed for good: it exited with 65 under the strict reading.
    #[error("the command refused it, with exit code {REFUSED}")]
    Refused,
    /// Ambiguous: it exited with a code to which the strict reading gives no meaning.
    #[error("the command exited with code {0}, which does not say how far it got")]
    Crashed(i32),
    /// Ambiguous: this signal ended it, or was passed on before it failed.
    #[error("the command was ended by signal {0}")]
    Signalled(i32),
    /// Ambiguous: it was killed after this long.
    #[error("the command was killed at its time-out of {0:?}")]
    TimedOut(Duration),
    /// Ambiguous: its exit or its output could not be read.
    #[error("lost track of the command: {0}")]
    Lost(io::Error),
}

impl CommandError {
    /// Whether the effect may have happened, so that the operation is ambiguous.
    pub fn is_unknown(&self) -> bool {
        matches!(self, Self::Crashed(_) | Self::Signalled(_) | Self::TimedOut(_) | Self::Lost(_))
    }

    /// The code with which the command exited, if that is what decided.
    pub fn exit_code(&self) -> Option<i32> {
        match self {
            Self::Exited(code) | Self::Crashed(code) => Some(*code),
            Self::Skipped => Some(SKIPPED),
            Self::Refused => Some(REFUSED),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub(super) is_strict: bool,
    /// Whether the program is a shell that we put around the user's line, where it hides a signal.
    pub(super) is_shell: bool,
}

impl Reading {
    pub(super) fn judge(self, status: ExitStatus, passed_on: Option<Signal>) -> Result<(), Failure<CommandError>> {
        let signalled = |signal| Failure::Unknown(CommandError::Signalled(signal));
        Err(match (status.code(), passed_on) {
            (Some(0), _) => return Ok(()),
            (None, _) => signalled(status.signal().unwrap_or_default()),
            (Some(REFUSED), _) if self.is_strict => Failure::Final(CommandError::Refused),
            (Some(SKIPPED), _) if self.is_strict => Failure::Retryable(CommandError::Skipped),
            (Some(TRY_AGAIN), _) if self.is_strict => Failure::Retryable(CommandError::Exited(TRY_AGAIN)),
            (Some(code), _) if self.is_shell && SHELL_SIGNAL_CODES.contains(&code) => signalled(code - 128),
            // An interrupted command that fails has not said how far it got.
            (Some(_), Some(signal)) => signalled(signal.number()),
            (Some(code), None) if self.is_strict => Failure::Unknown(CommandError::Crashed(code)),
            (Some(code), None) => Failure::Retryable(CommandError::Exited(code)),
        })
    }
}
