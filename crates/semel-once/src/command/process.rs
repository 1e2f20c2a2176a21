//! Keeps a command, and all that it starts, from outliving this process, even when this process is killed outright.
//!
//! Two helpers do that. The [parent](super::parent) stands between us and the command, so that no descendant can
//! leave its tree. The watchdog, a shell, waits on a pipe from us. However we die, the kernel closes the pipe, and the
//! watchdog kills that tree.

use std::io::{self, IsTerminal, PipeWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};

use futures_util::future::{BoxFuture, Fuse, FutureExt};
use rustix::process::{self as system, Pid};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::unix::pipe::Receiver;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::watch;
use tokio::time::Instant;

use super::Pipe;
use super::parent::Parent;

/// A request to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// SIGINT, as from Ctrl-C.
    Interrupt,
    /// SIGTERM.
    Terminate,
}

impl Signal {
    fn raw(self) -> system::Signal {
        match self {
            Self::Interrupt => system::Signal::INT,
            Self::Terminate => system::Signal::TERM,
        }
    }

    pub(super) fn number(self) -> i32 {
        self.raw().as_raw()
    }
}

/// A running command that cannot outlive its owner, for work that has a lease of another kind, such as a job's.
///
/// Dropping it kills the command, and so does the death of this process. On Linux that reaches every descendant that
/// we may signal, whatever its group or session. Elsewhere it reaches the command and its process group.
pub struct Process {
    parent: Child,
    watchdog: Child,
    /// The watchdog's stdin.
    tether: PipeWriter,
    /// Where the parent reports the command's wait status.
    report: Receiver,
    group: Pid,
    command: Pid,
    feeding: Fuse<BoxFuture<'static, ()>>,
    status: Option<ExitStatus>,
    exited_at: watch::Sender<Option<Instant>>,
    stdout: Pipe,
    stderr: Pipe,
}

impl Process {
    /// Starts `command` with `stdin` as its input, or else with ours.
    ///
    /// It gets a process group of its own, unless its input is our terminal, which only the foreground group may read.
    pub fn spawn(mut command: Command, stdin: Option<Vec<u8>>) -> io::Result<Self> {
        let ((watchdog_stdin, tether), (watchdog_life, watchdog_stdout)) = (io::pipe()?, io::pipe()?);
        let watchdog = Command::new("/bin/sh")
            .args(["-c", include_str!("watchdog.sh")])
            .env_clear()
            .stdin(watchdog_stdin)
            .stdout(watchdog_stdout)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()?;
        let (mut report, reporter) = io::pipe()?;
        if stdin.is_some() || !io::stdin().is_terminal() {
            command.process_group(0);
        }
        command.stdin(if stdin.is_some() { Stdio::piped() } else { Stdio::inherit() });
        Parent { tether: tether.try_clone()?, watchdog_life, watchdog_group: pid_of(&watchdog)?, reporter }
            .insert(&mut command);
        let mut parent = command.spawn()?;
        drop(command);

        let mut id = [0; 4];
        report.read_exact(&mut id)?;
        let (exited_at, exit) = watch::channel(None);
        Ok(Self {
            report: Receiver::from_owned_fd(report.into())?,
            group: pid_of(&parent)?,
            command: Pid::from_raw(i32::from_ne_bytes(id)).ok_or(io::ErrorKind::InvalidData)?,
            feeding: feed(parent.stdin.take(), stdin.unwrap_or_default()).boxed().fuse(),
            stdout: Pipe::new(parent.stdout.take().map(ChildStdout::into_owned_fd).transpose()?, exit.clone())?,
            stderr: Pipe::new(parent.stderr.take().map(ChildStderr::into_owned_fd).transpose()?, exit)?,
            status: None,
            exited_at,
            parent,
            watchdog,
            tether,
        })
    }

    /// Takes its stdout, which is empty unless it was piped.
    pub fn stdout(&mut self) -> Pipe {
        self.stdout.take()
    }

    /// Takes its stderr, which is empty unless it was piped.
    pub fn stderr(&mut self) -> Pipe {
        self.stderr.take()
    }

    /// Feeds the command its input, and waits for its own exit, whatever it leaves behind. Safe to cancel.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        // The parent writes these bytes at once, and a pipe does not split so few.
        let mut raw = [0; 4];
        loop {
            if let Some(status) = self.status {
                return Ok(status);
            }
            tokio::select! {
                () = &mut self.feeding => {}
                read = self.report.read_exact(&mut raw) => {
                    read.map_err(|_| io::Error::other("its parent process was killed"))?;
                    self.status = Some(ExitStatus::from_raw(i32::from_ne_bytes(raw)));
                    self.exited_at.send_replace(Some(Instant::now()));
                }
            }
        }
    }

    /// Signals the command's process group, and follows a command that has left it, as `timeout` does.
    pub fn signal(&self, signal: Signal) {
        // These fail only when there is nobody left to signal.
        let _ = system::kill_process_group(self.group, signal.raw());
        let _ = match system::getpgid(Some(self.command)) {
            Ok(group) if self.status.is_some() || group == self.group => Ok(()),
            Ok(group) if group == self.command => system::kill_process_group(group, signal.raw()),
            Ok(_) => system::kill_process(self.command, signal.raw()),
            Err(gone) => Err(gone),
        };
    }

    /// Kills the command and all that it started. When this returns, none of them runs any further.
    pub async fn kill(self) {
        let Self { mut watchdog, mut parent, tether, .. } = self;
        drop(tether);
        // A stopped watchdog would never see the pipe close.
        let _ = pid_of(&watchdog).map(|id| system::kill_process(id, system::Signal::CONT));
        let _ = watchdog.wait().await;
        // Someone may have killed the watchdog before its time.
        let _ = parent.kill().await;
    }

    /// For a command that has exited. What it left in the background on purpose, such as a mail delivery, may go on.
    pub async fn release(mut self) {
        let _ = self.tether.write_all(b"dismissed\n");
        self.kill().await;
    }
}

impl std::fmt::Debug for Process {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Process").field("id", &self.command).field("status", &self.status).finish_non_exhaustive()
    }
}

fn pid_of(child: &Child) -> io::Result<Pid> {
    Ok(child.id().and_then(|id| Pid::from_raw(id.cast_signed())).ok_or(io::ErrorKind::NotFound)?)
}

async fn feed(pipe: Option<ChildStdin>, bytes: Vec<u8>) {
    if let Some(mut pipe) = pipe {
        // A command is free not to read its input.
        let _ = pipe.write_all(&bytes).await;
    }
}
