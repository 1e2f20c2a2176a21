//! A command as a leased operation. Its stdout is the result.

use std::ffi::OsString;
use std::io::{self, IsTerminal};
use std::ops::RangeInclusive;
use std::os::unix::process::ExitStatusExt;
use std::pin::{Pin, pin};
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::Signal;
use semel_once::codec::{Bytes, MAX_RESULT_BYTES};
use semel_once::{Error, Failure, Lease, Operation, Outcome};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStdout, Command};

use super::Database;
use super::tether::Tether;

/// How long a command may take to end after a forwarded signal.
const GRACE: Duration = Duration::from_secs(10);
/// A shell exits with 128 + n when the program that it waited for was ended by signal n.
const SHELL_SIGNAL_CODES: RangeInclusive<i32> = 129..=192;

pub(crate) type Interruption = Pin<Box<dyn Future<Output = Signal> + Send>>;

pub(crate) struct Guarded {
    /// The program and its arguments.
    pub(crate) command: Vec<OsString>,
    /// `None` passes ours on.
    pub(crate) stdin: Option<Vec<u8>>,
    pub(crate) env: Vec<(OsString, OsString)>,
    /// Whether its stdout also goes to ours as it comes.
    pub(crate) echo: bool,
    /// Whether the program is a shell that we put around the user's command, where it hides a signal.
    pub(crate) is_our_shell: bool,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum CommandFailure {
    /// The operation is retryable.
    #[error("cannot start {program:?}: {source}")]
    NotStarted { program: OsString, source: io::Error },
    /// The operation is retryable.
    #[error("the command exited with code {0}")]
    Exited(i32),
    /// The operation is ambiguous.
    #[error("the command was ended by signal {0}")]
    Signalled(i32),
    /// The operation is ambiguous.
    #[error("lost track of the command: {0}")]
    Lost(io::Error),
}

/// Runs the command unless it has run, and returns the first [`MAX_RESULT_BYTES`] of its stdout.
///
/// It gets `SEMEL_SCOPE`, `SEMEL_KEY`, `SEMEL_ATTEMPT` and `SEMEL_PROVIDER_KEY`. It is killed if the lease is lost, the
/// future is dropped or this process dies.
#[cfg(feature = "render")]
pub(crate) async fn run(
    database: Database,
    operation: &Operation<Bytes>,
    guarded: Guarded,
) -> Result<Outcome<Vec<u8>>, Error<CommandFailure>> {
    run_until(database, operation, guarded, || Ok(Box::pin(std::future::pending()))).await
}

/// Like [`run`], and passes a signal on. `interruption` starts listening for one, just before the command starts.
pub(crate) async fn run_until(
    database: Database,
    operation: &Operation<Bytes>,
    guarded: Guarded,
    interruption: impl FnOnce() -> io::Result<Interruption>,
) -> Result<Outcome<Vec<u8>>, Error<CommandFailure>> {
    semel_once::execute_leased(database, operation, async |lease| {
        let started = interruption().and_then(|interrupted| Ok((interrupted, spawn(&guarded, operation, lease)?)));
        let (interrupted, (child, tether)) = started.map_err(|source| {
            let program = guarded.command.first().cloned().unwrap_or_default();
            Failure::Retryable(CommandFailure::NotStarted { program, source })
        })?;
        let is_our_shell = guarded.is_our_shell;
        let mut finishing = pin!(finish(child, guarded));
        let (finished, forwarded) = tokio::select! {
            finished = &mut finishing => (finished, None),
            signal = interrupted => {
                tether.signal(signal);
                let finished = tokio::time::timeout(GRACE, finishing).await;
                (finished.map_err(|_| CommandFailure::Signalled(signal.as_raw()))?, Some(signal.as_raw()))
            }
        };
        let (status, stdout) = finished.map_err(CommandFailure::Lost)?;
        let hidden =
            status.code().filter(|code| is_our_shell && SHELL_SIGNAL_CODES.contains(code)).map(|code| code - 128);
        // An interrupted command that exits non-zero has not said how far it got.
        if let Some(signal) = status.signal().or(hidden).or(forwarded).filter(|_| !status.success()) {
            return Err(Failure::Unknown(CommandFailure::Signalled(signal)));
        }
        tether.release();
        match status.code() {
            Some(code @ 1..) => Err(Failure::Retryable(CommandFailure::Exited(code))),
            _ => Ok(stdout),
        }
    })
    .await
}

fn spawn(guarded: &Guarded, operation: &Operation<Bytes>, lease: &Lease<'_, Bytes>) -> io::Result<(Child, Tether)> {
    let (program, arguments) = guarded.command.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let mut command = Command::new(program);
    command
        .args(arguments)
        .envs(guarded.env.iter().cloned())
        .env("SEMEL_SCOPE", &operation.id().scope)
        .env("SEMEL_KEY", &operation.id().key)
        .env("SEMEL_ATTEMPT", lease.attempt().to_string())
        .env("SEMEL_PROVIDER_KEY", lease.provider_key())
        .stdin(if guarded.stdin.is_some() { Stdio::piped() } else { Stdio::inherit() })
        .stdout(Stdio::piped());
    Tether::spawn(&mut command, guarded.stdin.is_none() && io::stdin().is_terminal())
}

async fn finish(mut child: Child, guarded: Guarded) -> io::Result<(ExitStatus, Vec<u8>)> {
    let (stdin, stdout) = (child.stdin.take(), child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?);
    let feeding = async {
        if let (Some(mut pipe), Some(bytes)) = (stdin, guarded.stdin) {
            // A command is free not to read its input.
            let _ = pipe.write_all(&bytes).await;
        }
        Ok(())
    };
    let mut capturing = pin!(capture(stdout, guarded.echo));
    let mut waiting = pin!(async { tokio::try_join!(child.wait(), feeding).map(|(status, ())| status) });
    tokio::select! {
        stdout = &mut capturing => Ok((waiting.await?, stdout?)),
        status = &mut waiting => match status? {
            // Its children may hold the pipe open, and must not run on without it.
            status if status.signal().is_some() => Ok((status, Vec::new())),
            status => Ok((status, capturing.await?)),
        },
    }
}

async fn capture(mut stdout: ChildStdout, echo: bool) -> io::Result<Vec<u8>> {
    let mut echo = echo.then(tokio::io::stdout);
    let mut kept = Vec::new();
    let mut chunk = Vec::with_capacity(64 * 1024);
    while stdout.read_buf(&mut chunk).await? > 0 {
        kept.extend_from_slice(&chunk[..chunk.len().min(MAX_RESULT_BYTES - kept.len())]);
        // A reader that leaves, as `head` does, must not stop the command halfway.
        if let Some(ours) = &mut echo
            && let Err(error) = ours.write_all(&chunk).await.and(ours.flush().await)
        {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("warning: cannot write to stdout ({error}); once it is done, a repeat prints the output");
            }
            echo = None;
        }
        chunk.clear();
    }
    Ok(kept)
}
