//! One job through one process.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use semel_client::{Job, JobError, Payload};
use semel_once::command::{Pipe, Process};
use serde::{Serialize, Serializer};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::watch;

use super::activity::Activity;
use super::pass::{self, Pass};
use super::step::IN_STEP;
use crate::connect::BrokerArgs;
use crate::once;

/// `EX_DATAERR` and `EX_TEMPFAIL`, which are also how `semel once run` says "other input" and "in progress".
const EXIT_HOPELESS: i32 = 65;
const EXIT_LATER: i32 = 75;
const LATER: Duration = Duration::from_secs(5);
const MAX_STDOUT_BYTES: usize = 10 * 1024 * 1024;
const KEPT_STDERR_BYTES: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Phase {
    Working,
    Stopping,
    Killing,
}

pub(super) struct Runner {
    command: Vec<OsString>,
    always_text: bool,
    broker: BrokerArgs,
    lease: Duration,
    phase: watch::Sender<Phase>,
    fault: OnceLock<String>,
}

/// Why a process gave no result.
enum Ended {
    Status(ExitStatus),
    /// We ended it, for a reason that is no fault of the job's.
    CutShort(&'static str),
    TooMuchOutput,
    Io(io::Error),
}

impl Runner {
    pub(super) fn new(command: Vec<OsString>, always_text: bool, broker: BrokerArgs, lease: Duration) -> Self {
        Self { command, always_text, broker, lease, phase: watch::Sender::new(Phase::Working), fault: OnceLock::new() }
    }

    pub(super) fn stop(&self) {
        self.phase.send_modify(|phase| *phase = Phase::Stopping.max(*phase));
    }

    pub(super) fn kill(&self) {
        self.phase.send_replace(Phase::Killing);
    }

    pub(super) async fn stopped(&self) {
        self.reached(Phase::Stopping).await;
    }

    /// Why the worker stopped by itself.
    pub(super) fn fault(&self) -> Option<&str> {
        self.fault.get().map(String::as_str)
    }

    async fn reached(&self, wanted: Phase) {
        let _ = self.phase.subscribe().wait_for(|phase| *phase >= wanted).await;
    }

    /// Every way out but exit code 0 kills the command and all that it started.
    pub(super) async fn run(self: Arc<Self>, job: Job<Payload>) -> Result<Output, JobError> {
        let activity = Activity::new();
        let mut process = self.spawn(&job, &activity).map_err(|error| self.not_started(error))?;
        let stderr = tokio::spawn(relay(process.stderr()));
        let cut_short = async {
            tokio::select! {
                () = activity.must_be_killed(job.lease(), self.lease) => "the lease was lost, so the command was killed",
                () = self.reached(Phase::Killing) => "the worker was stopped",
            }
        };
        let ended = finish(&mut process, cut_short).await;
        activity.clear();
        match ended {
            Ok(stdout) => {
                process.release().await;
                last_words(stderr, Duration::from_millis(100)).await;
                Ok(Output::new(stdout, self.always_text))
            }
            Err(ended) => {
                process.kill().await;
                Err(failure(ended, &last_words(stderr, Duration::from_secs(5)).await))
            }
        }
    }

    fn spawn(&self, job: &Job<Payload>, activity: &Activity) -> io::Result<Process> {
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env("SEMEL_JOB_ID", job.id())
            .env("SEMEL_JOB_NAME", job.name())
            .env("SEMEL_JOB_ATTEMPT", job.attempt().to_string())
            .env("SEMEL_QUEUE", &job.info().queue)
            .env(pass::VARIABLE, Pass::text(&self.broker, job, activity)?)
            .env_remove(IN_STEP)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Process::spawn(command, Some((job.data.to_json() + "\n").into()))
    }

    /// Only a job that is itself to blame is charged: a mistyped command must not turn a queue into dead letters.
    fn not_started(&self, error: io::Error) -> JobError {
        let message = format!("cannot start {:?}: {error}", self.command[0]);
        match error.kind() {
            ErrorKind::InvalidInput => JobError::unrecoverable(format!("{message}, from the job's id or name")),
            ErrorKind::WouldBlock | ErrorKind::OutOfMemory => JobError::hand_back(LATER, message),
            _ => {
                self.stop();
                JobError::hand_back(Duration::ZERO, self.fault.get_or_init(|| message))
            }
        }
    }
}

/// A command that has exited with 0 has done its job, so from then on nothing cuts it short.
async fn finish(process: &mut Process, cut_short: impl Future<Output = &'static str>) -> Result<Vec<u8>, Ended> {
    let stdout = capture(process.stdout());
    let exit = async {
        tokio::select! {
            biased;
            status = process.wait() => match status.map_err(Ended::Io)? {
                status if status.success() => Ok(()),
                status => Err(Ended::Status(status)),
            },
            reason = cut_short => Err(Ended::CutShort(reason)),
        }
    };
    tokio::try_join!(stdout, exit).map(|(stdout, ())| stdout)
}

async fn capture(mut stdout: Pipe) -> Result<Vec<u8>, Ended> {
    let mut bytes = Vec::new();
    while let Some(chunk) = stdout.next().await.map_err(Ended::Io)? {
        if bytes.len() + chunk.len() > MAX_STDOUT_BYTES {
            return Err(Ended::TooMuchOutput);
        }
        bytes.extend_from_slice(chunk);
    }
    Ok(bytes)
}

/// Passes the command's stderr on to ours, and gives the end of it.
pub(super) async fn relay(mut stderr: Pipe) -> String {
    let (mut kept, mut ours) = (Vec::new(), tokio::io::stderr());
    while let Ok(Some(chunk)) = stderr.next().await {
        let _ = ours.write_all(chunk).await.and(ours.flush().await);
        kept.extend_from_slice(chunk);
        kept.drain(..kept.len().saturating_sub(KEPT_STDERR_BYTES));
    }
    String::from_utf8_lossy(&kept).into_owned()
}

/// Our own stderr may have stalled, and a daemon that the command left behind may hold the pipe.
pub(super) async fn last_words(relay: tokio::task::JoinHandle<String>, patience: Duration) -> String {
    tokio::time::timeout(patience, relay).await.ok().and_then(Result::ok).unwrap_or_default()
}

fn failure(ended: Ended, stderr: &str) -> JobError {
    let lines = stderr.lines().map(|line| line.split_once(once::HINT).map_or(line, |(before, _hint)| before));
    let lines: Vec<_> = lines.filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
    // Whoever reads the error must learn first of all that the effect may have happened.
    let unknown = lines.iter().rfind(|line| line.starts_with(once::UNKNOWN));
    let said = unknown.or(lines.last());
    let said = said.map(|line| format!(": {}", line.trim())).unwrap_or_default();
    let error = match ended {
        Ended::Status(status) => match status.code() {
            Some(EXIT_HOPELESS) => JobError::unrecoverable(format!("exit code {EXIT_HOPELESS}{said}")),
            Some(EXIT_LATER) => JobError::hand_back(LATER, format!("exit code {EXIT_LATER}{said}")),
            Some(code) => JobError::retry(format!("exit code {code}{said}")),
            None => JobError::retry(format!("ended by signal {}{said}", status.signal().unwrap_or_default())),
        },
        Ended::CutShort(reason) => JobError::hand_back(Duration::ZERO, reason),
        Ended::TooMuchOutput => {
            JobError::unrecoverable("stdout passed the 10 MiB that a result may have; log to stderr")
        }
        Ended::Io(error) => JobError::retry(format!("lost track of the command: {error}")),
    };
    // Brokers keep the first ten lines by default.
    error.with_stack(lines[lines.len().saturating_sub(10)..].to_vec())
}

/// A command's stdout as a result: JSON if it is that and can be carried exactly, else text, else bytes.
pub(super) enum Output {
    Json(Payload),
    Text(String),
    Bytes(Vec<u8>),
}

impl Output {
    fn new(stdout: Vec<u8>, always_text: bool) -> Self {
        let text = match String::from_utf8(stdout) {
            Ok(text) => text,
            Err(error) => return Self::Bytes(error.into_bytes()),
        };
        match Payload::from_json(if text.trim().is_empty() { "null" } else { &text }) {
            Ok(json) if !always_text => Self::Json(json),
            _ => Self::Text(text.trim_end_matches(['\r', '\n']).to_owned()),
        }
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Json(json) => json.serialize(out),
            Self::Text(text) => out.serialize_str(text),
            Self::Bytes(bytes) => out.serialize_bytes(bytes),
        }
    }
}
