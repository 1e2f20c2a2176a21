//! A command's output, which ends with the command even when a process that it left behind holds the pipe.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

/// How long after the exit a filter such as `exec > >(tee log)` may take to pass on the last of the output.
pub(super) const PATIENCE: Duration = Duration::from_secs(1);
const CHUNK_BYTES: usize = 64 * 1024;

/// The stdout or stderr of a [`Process`](super::Process).
#[derive(Debug)]
pub struct Pipe {
    /// `None` at the end.
    receiver: Option<Receiver>,
    exited_at: watch::Receiver<Option<Instant>>,
    chunk: Vec<u8>,
}

impl Pipe {
    pub(super) fn new(pipe: Option<OwnedFd>, exited_at: watch::Receiver<Option<Instant>>) -> io::Result<Self> {
        Ok(Self { receiver: pipe.map(Receiver::from_owned_fd).transpose()?, exited_at, chunk: Vec::new() })
    }

    pub(super) fn take(&mut self) -> Self {
        Self { receiver: self.receiver.take(), exited_at: self.exited_at.clone(), chunk: Vec::new() }
    }

    /// The next bytes. They end when the pipe is closed, or a second after [`wait`](super::Process::wait) saw the
    /// exit. Whatever the command itself wrote is always given.
    pub async fn next(&mut self) -> io::Result<Option<&[u8]>> {
        let Some(receiver) = &mut self.receiver else { return Ok(None) };
        self.chunk.clear();
        self.chunk.reserve(CHUNK_BYTES);
        let overdue = async {
            let exited_at = self.exited_at.wait_for(Option::is_some).await.ok().and_then(|at| *at);
            sleep_until(exited_at.unwrap_or_else(Instant::now) + PATIENCE).await;
        };
        tokio::select! {
            biased;
            () = overdue => self.read_last()?,
            read = receiver.read_buf(&mut self.chunk) => if read? == 0 {
                self.receiver = None;
            },
        }
        Ok(Some(&self.chunk[..]).filter(|chunk| !chunk.is_empty()))
    }

    fn read_last(&mut self) -> io::Result<()> {
        let Some(receiver) = self.receiver.take() else { return Ok(()) };
        let pipe = receiver.into_blocking_fd()?;
        self.chunk.resize(usize::try_from(rustix::io::ioctl_fionread(&pipe)?).map_err(io::Error::other)?, 0);
        let mut pipe = io::PipeReader::from(pipe);
        io::Read::read_exact(&mut pipe, &mut self.chunk)?;
        // Without a reader, SIGPIPE would end what was left in the background halfway, at its next line of output.
        let mut reader = tokio::process::Command::new("/bin/sh");
        reader.args(["-c", "exec cat"]).stdin(pipe).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        if let Err(error) = reader.spawn() {
            tracing::warn!("nobody reads the output of what the command left in the background: {error}");
        }
        Ok(())
    }
}
