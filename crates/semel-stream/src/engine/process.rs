//! One worker process, as its pool sees it. No call waits without a bound, and dropping it kills and reaps it.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;

use super::frame::{self, Answer, FromWorker, Greeting, ToWorker};
use super::{EngineError, PoolOptions, Unit};
use crate::SharedFiles;

const STOP_POLL: Duration = Duration::from_millis(50);
/// How long a worker may take to start, or to accept a unit. Neither depends on the template.
const PATIENCE: Duration = Duration::from_secs(60);
/// A process that outlasts a kill by this long is stuck in the kernel, and is left behind.
const REAP_GRACE: Duration = Duration::from_secs(5);
const STDERR_TAIL_BYTES: u64 = 1024;

pub(super) struct WorkerProcess {
    child: Child,
    socket: BufReader<UnixStream>,
    /// An unnamed file rather than a pipe, so that nobody has to drain it.
    stderr: File,
    files: Option<Arc<dyn SharedFiles>>,
}

/// Why a worker gave no answer.
pub(super) enum Silence {
    TimedOut,
    Died,
    Stopped,
    Garbled(io::Error),
}

impl WorkerProcess {
    /// On Linux the worker dies with the calling thread, so that thread must outlive it.
    pub(super) fn start(options: &PoolOptions, stop: &dyn Fn() -> bool) -> Result<Self, EngineError> {
        let fault = |cause: String| EngineError::Worker(format!("{}: {cause}", options.program.display()));
        let mut worker = Self::spawn(options).map_err(|error| fault(error.to_string()))?;
        let greeting = Greeting::new(options.memory_limit_bytes, options.files.is_some());
        // A failed write shows up as a missing answer, which has the better explanation.
        let _ = frame::write(worker.socket.get_ref(), &greeting, &[]);
        match worker.read::<Greeting>(Some(Instant::now() + PATIENCE), stop) {
            Ok((answer, _)) if answer == greeting => Ok(worker),
            Ok((answer, _)) => Err(fault(format!("it is now version {}; run the command again", answer.version))),
            Err(Silence::Stopped) => Err(EngineError::Interrupted),
            Err(Silence::Garbled(error)) => Err(fault(error.to_string())),
            Err(Silence::TimedOut | Silence::Died) => Err(fault(format!("it did not start ({})", worker.last_words()))),
        }
    }

    fn spawn(options: &PoolOptions) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(STOP_POLL))?;
        ours.set_write_timeout(Some(PATIENCE))?;
        let stderr = tempfile::tempfile()?;
        let child = Command::new(&options.program)
            .args(&options.arguments)
            .envs(options.variables.iter().cloned())
            .stdin(OwnedFd::from(theirs.try_clone()?))
            .stdout(OwnedFd::from(theirs))
            .stderr(stderr.try_clone()?)
            .env_remove("RUST_BACKTRACE")
            // mimalloc would otherwise map a gigabyte at once, all of which counts against the memory limit.
            .env("MIMALLOC_ARENA_EAGER_COMMIT", "0")
            // Ctrl-C goes to the terminal's group. A worker that died of it would look like a bad record.
            .process_group(0)
            .spawn()?;
        Ok(Self { child, socket: BufReader::new(ours), stderr, files: options.files.clone() })
    }

    pub(super) fn send(&mut self, unit: &Unit) {
        let generation = self.files.as_ref().map_or(0, |files| files.generation());
        self.write(&ToWorker::Render { unit, generation }, &[]);
    }

    /// Waits for the answer to the oldest unit, and meanwhile gives the worker the files that it asks for.
    pub(super) fn receive(&mut self, timeout: Option<Duration>, stop: &dyn Fn() -> bool) -> Result<Answer, Silence> {
        let mut deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        loop {
            match self.read(deadline, stop)? {
                (FromWorker::Answer(mut answer), bytes) => {
                    if let Ok(document) = &mut answer.completed.result.outcome {
                        document.bytes = bytes;
                    }
                    return Ok(*answer);
                }
                // A worker that asks without a pause never lets a read time out.
                _ if stop() => return Err(Silence::Stopped),
                _ if deadline.is_some_and(|deadline| Instant::now() >= deadline) => return Err(Silence::TimedOut),
                (FromWorker::Read(name), _) => {
                    // Waiting for a file that is being saved is not the record's doing.
                    let started = Instant::now();
                    self.give(&name);
                    deadline = deadline.and_then(|deadline| deadline.checked_add(started.elapsed()));
                }
            }
        }
    }

    fn give(&mut self, name: &str) {
        match self.files.as_ref().map_or(Err(io::ErrorKind::NotFound.into()), |files| files.read(name)) {
            Ok(bytes) => self.write(&ToWorker::File(Ok(())), &bytes),
            Err(error) => self.write(&ToWorker::File(Err(error.into())), &[]),
        }
    }

    /// A worker that cannot take a frame is killed, which the next read reports.
    fn write(&mut self, head: &ToWorker<&Unit>, body: &[u8]) {
        if frame::write(self.socket.get_ref(), head, body).is_err() {
            let _ = self.child.kill();
        }
    }

    fn read<T: DeserializeOwned>(
        &mut self,
        deadline: Option<Instant>,
        stop: &dyn Fn() -> bool,
    ) -> Result<(T, Vec<u8>), Silence> {
        frame::read(Watched { socket: &mut self.socket, deadline, stop }).map_err(|error| match error.kind() {
            _ if stop() => Silence::Stopped,
            io::ErrorKind::TimedOut => Silence::TimedOut,
            io::ErrorKind::InvalidData => Silence::Garbled(error),
            _ => Silence::Died,
        })
    }

    /// Ends the worker, and says how it ended and what it last printed.
    pub(super) fn last_words(mut self) -> String {
        let status = self.end().map_or_else(|| "still running".into(), |status| status.to_string());
        let length = self.stderr.metadata().map_or(0, |metadata| metadata.len());
        let mut tail = vec![0; length.min(STDERR_TAIL_BYTES) as usize];
        let _ = self.stderr.read_exact_at(&mut tail, length.saturating_sub(STDERR_TAIL_BYTES));
        let tail = String::from_utf8_lossy(&tail);
        match tail.lines().rfind(|line| !line.is_empty() && !line.starts_with("note:")) {
            Some(line) => format!("{status}: {line}"),
            None => status,
        }
    }

    /// A worker holds nothing that a gentler signal would save.
    fn end(&mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        let deadline = Instant::now() + REAP_GRACE;
        loop {
            match self.child.try_wait() {
                Ok(None) if Instant::now() < deadline => thread::sleep(Duration::from_millis(1)),
                status => return status.ok().flatten(),
            }
        }
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.end();
    }
}

/// A socket whose reads end at a deadline, or when told to stop.
struct Watched<'a> {
    socket: &'a mut BufReader<UnixStream>,
    deadline: Option<Instant>,
    stop: &'a dyn Fn() -> bool,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.socket.read(buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    if (self.stop)() || self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
                result => return result,
            }
        }
    }
}
