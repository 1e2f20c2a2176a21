//! A job's steps from outside: reading them, settling one, and sending signals.

use serde::{Deserialize, Serialize};

use crate::connection::Request;
use crate::{Error, JobHandle, Payload, Timestamp};

/// What someone has found out about a step whose outcome was unknown.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Finding<R = Payload> {
    /// It happened, with this result.
    Done(R),
    /// It did not happen, and no longer can.
    NotDone,
}

impl Finding {
    pub(crate) fn add_to(&self, request: Request) -> Request {
        match self {
            Self::Done(result) => request.put("outcome", "done").put("result", result),
            Self::NotDone => request.put("outcome", "not-done"),
        }
    }
}

/// A step that a job has come to, or a signal that it was sent. As JSON it has the protocol's keys.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepInfo {
    /// Its name.
    pub name: String,
    /// What it is.
    pub kind: StepKind,
    /// Its latest attempt.
    #[serde(flatten)]
    pub latest: StepAttempt,
    /// Its result or a signal's data, unless that is null.
    pub result: Option<Payload>,
    /// The signal that it waits for.
    pub signal: Option<String>,
    /// When its sleep or its time limit ends.
    pub until: Option<Timestamp>,
    /// Whether it is safe to repeat.
    pub repeatable: bool,
    /// Whether it can be undone.
    pub has_undo: bool,
    /// The latest attempt at its undo.
    pub undo: Option<StepAttempt>,
}

/// The latest attempt at a step, or at its undo.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct StepAttempt {
    /// How it stands.
    pub state: StepState,
    /// How many there have been.
    pub attempts: u32,
    /// When it began.
    pub started_at: Timestamp,
    /// When it ended.
    pub ended_at: Option<Timestamp>,
    /// Why it did not succeed.
    pub error: Option<String>,
    /// Whether its state is a [`Finding`].
    pub settled: bool,
    /// Its provider key.
    pub key: Option<String>,
}

/// What a [`StepInfo`] is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StepKind {
    /// Work.
    Run,
    /// A sleep.
    Sleep,
    /// A wait for a signal.
    Wait,
    /// A signal that has come.
    Signal,
    /// A kind that this version does not know.
    #[serde(other)]
    Other,
}

/// How a step stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum StepState {
    /// A worker is at it.
    Running,
    /// It happened.
    Done,
    /// It did not happen.
    Failed,
    /// It may have happened.
    Unknown,
    /// A sleep or a wait that is not over.
    Waiting,
    /// A wait whose signal did not come in time.
    TimedOut,
    /// A sleep or a wait that was not over when its job failed or was cancelled.
    Abandoned,
    /// A state that this version does not know.
    #[serde(other)]
    Other,
}

impl JobHandle {
    fn step_request(&self, command: &'static str, name: &str) -> Request {
        self.request(command).put("name", name).needs("steps")
    }

    /// The job's steps and signals, oldest first.
    pub async fn steps(&self) -> Result<Vec<StepInfo>, Error> {
        self.connection.call(self.request("GetSteps").needs("steps")).await?.field("steps")
    }

    /// Sends the job a signal, which is kept until its handler asks. Says whether it was new: a job has each signal
    /// once, so a repeat is harmless, and one with other data is refused.
    pub async fn signal(&self, name: &str, data: &impl Serialize) -> Result<bool, Error> {
        let request = self.step_request("SignalJob", name).put("data", Payload::new(data)?);
        Ok(!self.connection.call(request).await?.field::<bool>("duplicate")?)
    }

    /// Says what became of a step whose outcome is unknown, or lets one that failed run again. The job then goes on.
    pub async fn settle_step(&self, name: &str, finding: Finding) -> Result<(), Error> {
        self.connection.run(finding.add_to(self.step_request("SettleStep", name))).await
    }

    /// The same for the undo of a step. One that is not `done` is tried again.
    pub async fn settle_undo(&self, name: &str, done: bool) -> Result<(), Error> {
        let finding = if done { Finding::Done(Payload::default()) } else { Finding::NotDone };
        self.connection.run(finding.add_to(self.step_request("SettleStep", name).put("undo", true))).await
    }
}
