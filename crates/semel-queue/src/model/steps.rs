//! A job's durable steps: a record for each, and a summary in its row. A job without steps has neither.

use semel_wire::command::StepTerms;
use semel_wire::job::FailureReason;
use serde::{Deserialize, Serialize};

/// What the rules must know of a job's steps without reading them.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Journal {
    /// How many steps and signals it has.
    pub records: u32,
    pub bytes: u32,
    /// The highest [`Step::number`].
    pub last_number: u64,
    /// How many steps are [in doubt](Step::is_in_doubt).
    pub doubts: u32,
    /// How many are [undoable](Step::is_undoable).
    pub undoable: u32,
    /// The steps that have failed in this run, with none started since.
    pub just_failed: Vec<String>,
    /// What the job waits for. While it is active this means that its run was told to stop.
    pub hold: Option<Hold>,
    pub ending: Option<Ending>,
}

impl Journal {
    /// Whether the job may not end yet, unless by completing.
    pub(crate) fn has_debts(&self) -> bool {
        self.doubts + self.undoable > 0
    }

    /// Forgets what held only for the last run.
    pub(crate) fn start_run(&mut self) {
        (self.hold, self.just_failed) = (None, Vec::new());
        if let Some(ending) = &mut self.ending {
            ending.strayed = false;
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let hold = self.hold.as_ref().map_or(0, |hold| 2 * hold.step.len());
        let texts = self.ending.iter().flat_map(|it| [&it.error, &it.problem, &it.step].into_iter().flatten());
        size_of::<Self>() + hold + self.just_failed.iter().chain(texts).map(String::len).sum::<usize>()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    pub step: String,
    pub cause: Cause,
    /// When it ends by itself, if it does.
    pub until: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Sleep,
    Signal(String),
    /// An unknown outcome, which only someone outside can settle.
    Doubt,
    /// The same, but the handler can look into it. A run that fails to is retried.
    Reconcile,
    UndoFailed,
    /// Nothing but a new run.
    NextRun,
}

impl Hold {
    pub(crate) fn new(step: &str, cause: Cause, until: Option<i64>) -> Self {
        Self { step: step.to_owned(), cause, until }
    }

    pub(crate) fn reason(&self) -> String {
        let step = &self.step;
        match &self.cause {
            Cause::Sleep => format!("Sleeping in step {step:?}"),
            Cause::Signal(signal) => format!("Waiting for the signal {signal:?}"),
            Cause::Doubt | Cause::Reconcile => format!("The outcome of step {step:?} is unknown"),
            Cause::UndoFailed => format!("The undo of step {step:?} has failed"),
            Cause::NextRun => format!("Going on after step {step:?}"),
        }
    }
}

/// How a job will end once its steps are undone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ending {
    /// It is removed, and does not become a dead letter.
    pub cancelled: bool,
    pub reason: FailureReason,
    pub error: Option<String>,
    /// Whether the dead letter is removed at once, whatever the job's options.
    pub remove: bool,
    /// The step whose turn it is.
    pub step: Option<String>,
    /// How many runs have failed at it, and why the last did.
    pub tries: u32,
    pub problem: Option<String>,
    /// Whether this run has met a step that never finished, and so has probably missed the one whose turn it is.
    pub strayed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Kind {
    Run,
    Sleep,
    /// For the signal with this name.
    Wait(String),
    /// A signal that has come. Its data is the result.
    Signal,
}

/// One call of a step: the secret of the lease, and the worker's number for the call. A resent command has the same.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Caller {
    pub lease: u64,
    pub call: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Status {
    /// Or interrupted, if the lease that began it has ended. A sleep or a wait that is not over.
    Running,
    Unknown,
    /// Nothing happened. A wait that ran out of time.
    Failed,
    Done,
}

/// The latest attempt at a step, or at its undo.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Attempt {
    pub status: Status,
    pub number: u32,
    pub by: Caller,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    pub error: Option<String>,
    /// Whether the status is someone's finding, and not the word of whoever ran it.
    pub settled: bool,
}

impl Attempt {
    pub(crate) fn new(number: u32, by: Caller, now: i64) -> Self {
        Self { status: Status::Running, number, by, started_at: now, ended_at: None, error: None, settled: false }
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.status, Status::Running | Status::Unknown)
    }

    pub(crate) fn end(&mut self, status: Status, error: Option<String>, at: i64) {
        (self.status, self.error, self.ended_at, self.settled) = (status, error, Some(at), false);
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Step {
    pub name: String,
    pub kind: Kind,
    /// Its place among the job's steps, by the start of its latest attempt.
    pub number: u64,
    /// The last call that named it.
    pub met: Caller,
    pub input: [u8; 32],
    pub terms: StepTerms,
    /// Part of its provider key. It grows when running the step is a new request: after an undo, or with new input.
    pub round: u32,
    pub work: Attempt,
    pub undo: Option<Attempt>,
    /// Whether its handler went on to another step after it failed. Running it again could then take both ways.
    pub passed: bool,
    /// Whether its latest attempt repeats one that may have happened, and so cannot show that nothing did.
    pub repeats_doubt: bool,
    pub until: Option<i64>,
    pub result: Option<Vec<u8>>,
}

impl Step {
    /// One that has had no attempt.
    pub(crate) fn new(name: &str, kind: Kind, by: Caller, now: i64) -> Self {
        let (number, input, terms, round, undo, passed, repeats_doubt, until, result) = Default::default();
        let (name, work) = (name.to_owned(), Attempt::new(0, by, now));
        Self { name, kind, number, met: by, input, terms, round, work, undo, passed, repeats_doubt, until, result }
    }

    /// The attempt at its undo, or else at the step itself.
    pub(crate) fn latest(&self) -> &Attempt {
        self.undo.as_ref().unwrap_or(&self.work)
    }

    pub(crate) fn is_undone(&self) -> bool {
        self.undo.as_ref().is_some_and(|undo| undo.status == Status::Done)
    }

    /// Whether it, or its undo, has begun without a known end and may not simply run again.
    pub(crate) fn is_in_doubt(&self) -> bool {
        self.kind == Kind::Run && !self.terms.repeatable && self.latest().is_open()
    }

    /// Whether it has an undo that is still to run, and has happened or may have.
    pub(crate) fn is_undoable(&self) -> bool {
        self.terms.undo && self.work.status != Status::Failed && !self.is_undone()
    }

    /// Whether its handler was given an error, and nothing forbids another attempt.
    pub(crate) fn has_failed(&self) -> bool {
        let status = self.work.status;
        self.kind == Kind::Run && (status == Status::Failed || (status == Status::Unknown && self.terms.repeatable))
    }
}
