//! A shell command as a function from bytes to bytes. They pass through pipes, and never touch the disk.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use semel_once::command::{Pipe, Process};
use tokio::process::Command;

/// For an engine that has no time limit of its own.
const TIMEOUT: Duration = Duration::from_secs(600);
const KEPT_STDERR_BYTES: usize = 512;
/// EX_TEMPFAIL.
const TRY_AGAIN: i32 = 75;

#[derive(Debug, thiserror::Error)]
pub(super) enum CommandError {
    #[error("it could not be run: {0}")]
    Io(#[from] io::Error),
    #[error("it did not end within {TIMEOUT:?}")]
    TimedOut,
    #[error("it printed more than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("{}{}{stderr}", ending(*status), if stderr.is_empty() { "" } else { ": " })]
    Failed { status: ExitStatus, stderr: String },
}

impl CommandError {
    pub(super) fn is_passing(&self) -> bool {
        matches!(self, Self::Failed { status, .. } if status.code() == Some(TRY_AGAIN))
    }
}

fn ending(status: ExitStatus) -> String {
    match status.code() {
        Some(code) => format!("it exited with code {code}"),
        None => format!("it was ended by signal {}", status.signal().unwrap_or_default()),
    }
}

pub(super) fn shell(line: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", line]).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// What `command` prints for `input`. If it hangs or this process dies, it is killed with all that it started.
pub(super) fn output(command: Command, input: Vec<u8>, max_bytes: usize) -> Result<Vec<u8>, CommandError> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut process = Process::spawn(command, Some(input))?;
        let (stdout, stderr) = (process.stdout(), process.stderr());
        let running =
            async { tokio::try_join!(async { Ok(process.wait().await?) }, all(stdout, max_bytes), end(stderr)) };
        let ended = tokio::time::timeout(TIMEOUT, running).await.unwrap_or(Err(CommandError::TimedOut));
        // What it leaves behind on purpose, such as an agent that holds a token, may go on.
        if ended.is_ok() {
            process.release().await
        } else {
            process.kill().await
        }
        let (status, stdout, stderr) = ended?;
        if status.success() { Ok(stdout) } else { Err(CommandError::Failed { status, stderr }) }
    })
}

async fn all(mut pipe: Pipe, max_bytes: usize) -> Result<Vec<u8>, CommandError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = pipe.next().await? {
        if bytes.len() + chunk.len() > max_bytes {
            return Err(CommandError::TooLarge(max_bytes));
        }
        bytes.extend_from_slice(chunk);
    }
    Ok(bytes)
}

async fn end(mut pipe: Pipe) -> Result<String, CommandError> {
    let mut bytes = Vec::new();
    while let Some(chunk) = pipe.next().await? {
        bytes.extend_from_slice(chunk);
        bytes.drain(..bytes.len().saturating_sub(KEPT_STDERR_BYTES));
    }
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}
