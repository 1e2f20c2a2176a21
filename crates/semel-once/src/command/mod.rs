//! A command as a leased operation, on Unix. Its stdout is the result.
//!
//! ```
//! use semel_once::command::Command;
//! use semel_once::{Fingerprint, Operation, codec::Bytes, memory::MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let pool = MemoryStore::default();
//! let payroll = Operation::new("payroll", "2026-12", Fingerprint::of_bytes(""))?.with_codec(Bytes);
//! for call in 1..=2 {
//!     let outcome = Command::shell("echo paid $SEMEL_KEY").strict().run(&pool, &payroll).await?;
//!     assert_eq!((&outcome.value()[..], outcome.was_replayed()), (&b"paid 2026-12\n"[..], call > 1));
//! }
//! # Ok(()) }
//! ```
//!
//! It needs `/bin/sh`, and a tokio runtime with I/O and time. It handles no signal that is meant for your program.

mod parent;
mod pipe;
mod process;
mod verdict;

use std::ffi::OsStr;
use std::future::pending;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;
use std::{fmt, io};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::io::AsyncWriteExt;
use tokio::time::sleep;

pub use self::pipe::Pipe;
pub use self::process::{Process, Signal};
pub use self::verdict::CommandError;
use self::verdict::Reading;
use crate::codec::{Bytes, MAX_RESULT_BYTES};
use crate::{Error, Failure, Lease, Operation, Outcome, Store};

/// How long a command may take to end after a signal was passed on.
const GRACE: Duration = Duration::from_secs(10);

/// A program to run once, and how to read its end.
///
/// | It ends with | By default | [`strict`](Self::strict) |
/// |---|---|---|
/// | 0 | Done | Done |
/// | 75 | Retryable: [`Exited`](CommandError::Exited) | The same |
/// | 65 | As 75 | Failed for good: [`Refused`](CommandError::Refused) |
/// | 66 | As 75 | Retryable: [`Skipped`](CommandError::Skipped) |
/// | Another code | As 75 | Ambiguous: [`Crashed`](CommandError::Crashed) |
/// | A signal or a time-out | Ambiguous | Ambiguous |
pub struct Command {
    command: tokio::process::Command,
    stdin: Option<Vec<u8>>,
    echo: bool,
    tail_bytes: Option<usize>,
    timeout: Option<Duration>,
    interruption: BoxFuture<'static, Signal>,
    reading: Reading,
}

impl Command {
    /// Starts `program` without a shell. It shares our stdin, stderr and variables.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        Self {
            command: tokio::process::Command::new(program),
            stdin: None,
            echo: false,
            tail_bytes: None,
            timeout: None,
            interruption: Box::pin(pending()),
            reading: Reading::default(),
        }
    }

    /// Gives `line` to `/bin/sh`. The codes 129 to 192, by which a shell reports a signal, count as that signal.
    pub fn shell(line: impl AsRef<OsStr>) -> Self {
        let mut shell = Self::new("/bin/sh").args([OsStr::new("-c"), line.as_ref()]);
        shell.reading.is_shell = true;
        shell
    }

    /// Adds arguments.
    #[must_use]
    pub fn args(mut self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(arguments);
        self
    }

    /// Sets a variable. `SEMEL_SCOPE`, `SEMEL_KEY`, `SEMEL_ATTEMPT` and `SEMEL_PROVIDER_KEY` are always set.
    #[must_use]
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives it these bytes in place of our stdin. It is free not to read them.
    #[must_use]
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// Also copies its stdout to ours as it comes.
    #[must_use]
    pub fn echo(mut self) -> Self {
        self.echo = true;
        self
    }

    /// Keeps the last `bytes` of its stdout as the result, in place of the first [`MAX_RESULT_BYTES`].
    #[must_use]
    pub fn keep_tail(mut self, bytes: usize) -> Self {
        self.tail_bytes = Some(bytes.min(MAX_RESULT_BYTES));
        self
    }

    /// Kills it, and all that it started, if it has not exited after this long.
    #[must_use]
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    /// Passes on the signal that `interruption` gives. The command then has ten seconds to end, or is killed.
    ///
    /// The future is first polled just before the command starts. If it is ready then, nothing starts, and the error
    /// is [`CommandError::Cancelled`].
    #[must_use]
    pub fn interrupt_on(mut self, interruption: impl Future<Output = Signal> + Send + 'static) -> Self {
        self.interruption = Box::pin(interruption);
        self
    }

    /// Believes that nothing happened only when the exit code says so: 75, 65 or 66.
    #[must_use]
    pub fn strict(mut self) -> Self {
        self.reading.is_strict = true;
        self
    }

    /// Runs the command unless it has run, through [`execute_leased`](crate::execute_leased).
    ///
    /// It is killed if the lease is lost, the future is dropped or this process dies.
    pub async fn run(
        self,
        store: impl Store,
        operation: &Operation<Bytes>,
    ) -> Result<Outcome<Vec<u8>>, Error<CommandError>> {
        crate::execute_leased(store, operation, async |lease| self.attempt(lease).await).await
    }

    /// Runs the command under a lease that you hold and renew, and leaves it to you to store what this returns.
    pub async fn attempt<C>(mut self, lease: &Lease<'_, C>) -> Result<Vec<u8>, Failure<CommandError>> {
        if (&mut self.interruption).now_or_never().is_some() {
            return Err(Failure::Retryable(CommandError::Cancelled));
        }
        let program = self.command.as_std().get_program().to_owned();
        self.command
            .env("SEMEL_SCOPE", &lease.operation.id().scope)
            .env("SEMEL_KEY", &lease.operation.id().key)
            .env("SEMEL_ATTEMPT", lease.attempt().to_string())
            .env("SEMEL_PROVIDER_KEY", lease.provider_key())
            .stdout(Stdio::piped());
        let mut process = Process::spawn(self.command, self.stdin)
            .map_err(|source| Failure::Retryable(CommandError::NotStarted { program, source }))?;
        let capturing = capture(process.stdout(), self.echo, self.tail_bytes);
        let ending = async {
            let verdict = match wait(&mut process, self.timeout, self.interruption).await {
                Ok((status, passed_on)) => self.reading.judge(status, passed_on),
                Err(error) => Err(Failure::Unknown(error)),
            };
            match verdict {
                // Whoever goes to find out what happened must find an answer that no longer changes.
                Err(Failure::Unknown(_)) => process.kill().await,
                _ => process.release().await,
            }
            verdict
        };
        let (mut capturing, mut ending) = (pin!(capturing), pin!(ending));
        let (verdict, stdout) = tokio::select! {
            stdout = &mut capturing => (ending.await, stdout),
            verdict = &mut ending => match verdict {
                // A reader of our stdout that has stalled must not hold up a command that was told to end.
                Err(unknown @ Failure::Unknown(_)) => {
                    let _ = tokio::time::timeout(pipe::PATIENCE, capturing).await;
                    return Err(unknown);
                }
                verdict => (verdict, capturing.await),
            },
        };
        verdict?;
        Ok(stdout.map_err(CommandError::Lost)?)
    }
}

impl fmt::Debug for Command {
    /// Arguments, variables and input may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Command").field("program", &self.command.as_std().get_program()).finish_non_exhaustive()
    }
}

/// Gives the exit status, and the signal that was passed on before it.
async fn wait(
    process: &mut Process,
    timeout: Option<Duration>,
    interruption: impl Future<Output = Signal>,
) -> Result<(ExitStatus, Option<Signal>), CommandError> {
    let waiting = async {
        let signal = tokio::select! {
            biased;
            status = process.wait() => return Ok((status.map_err(CommandError::Lost)?, None)),
            signal = interruption => signal,
        };
        process.signal(signal);
        tokio::select! {
            biased;
            status = process.wait() => Ok((status.map_err(CommandError::Lost)?, Some(signal))),
            () = sleep(GRACE) => Err(CommandError::Signalled(signal.number())),
        }
    };
    match timeout {
        Some(limit) => tokio::time::timeout(limit, waiting).await.unwrap_or(Err(CommandError::TimedOut(limit))),
        None => waiting.await,
    }
}

async fn capture(mut stdout: Pipe, echo: bool, tail_bytes: Option<usize>) -> io::Result<Vec<u8>> {
    let mut echo = echo.then(tokio::io::stdout);
    let mut kept = Vec::new();
    while let Some(chunk) = stdout.next().await? {
        match tail_bytes {
            None => kept.extend_from_slice(&chunk[..chunk.len().min(MAX_RESULT_BYTES - kept.len())]),
            Some(tail) => {
                kept.extend_from_slice(chunk);
                if kept.len() > 2 * tail {
                    kept.drain(..kept.len() - tail);
                }
            }
        }
        // A reader that leaves, as `head` does, must not stop the command halfway.
        if let Some(ours) = &mut echo
            && let Err(error) = ours.write_all(chunk).await.and(ours.flush().await)
        {
            if error.kind() != io::ErrorKind::BrokenPipe {
                tracing::warn!("cannot write to stdout ({error}); once it is done, a repeat prints the output");
            }
            echo = None;
        }
    }
    kept.drain(..tail_bytes.map_or(0, |tail| kept.len().saturating_sub(tail)));
    Ok(kept)
}
