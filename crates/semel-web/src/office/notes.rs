//! What an office remembers across a restart. No I/O.

use jiff::Timestamp;
use semel_core::Digest;
use semel_documents::Spec;
use semel_stream::ledger::RunId;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Notes {
    pub format_version: u32,
    pub upload: Option<Upload>,
    /// What issuing the upload would do.
    pub check: Option<Check>,
    /// Why the upload could not be checked.
    pub refusal: Option<String>,
    /// It is stored before it starts, so one that no thread has in hand was cut short.
    pub task: Option<Task>,
    /// Of the last task that issued or sent.
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Upload {
    pub id: String,
    /// A label, of which only the extension means anything.
    pub name: String,
    pub size_bytes: usize,
    pub at: Timestamp,
    pub by: String,
    pub reading: Reading,
}

/// What a person may say about a file, in place of what the set says.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Reading {
    pub decimal_mark: Option<String>,
    pub date_order: Option<String>,
    pub encoding: Option<String>,
    pub sheet: Option<String>,
}

impl Reading {
    pub(crate) fn apply(&self, spec: &mut Spec) -> Result<(), semel_rows::OptionError> {
        let options = &mut spec.reading;
        let spelling = &mut options.spelling;
        spelling.decimal_mark = self.decimal_mark.as_deref().map(str::parse).transpose()?.or(spelling.decimal_mark);
        spelling.date_order = self.date_order.as_deref().map(str::parse).transpose()?.or(spelling.date_order);
        options.encoding = self.encoding.clone().or(options.encoding.take());
        options.sheet = self.sheet.clone().or(options.sheet.take());
        Ok(())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Check {
    /// Whoever confirms it names this, and it is good for one task.
    pub id: String,
    pub at: Timestamp,
    /// As [`Run::basis`](semel_documents::Run::basis) gave it.
    pub basis: Digest,
    pub report: Value,
    pub first_rows: Option<FirstRows>,
    /// The keys of the samples, in their order.
    pub samples: Vec<String>,
    pub warnings: Vec<String>,
    /// How many of the changed documents are listed. A reissue takes those alone.
    pub changed_listed: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct FirstRows {
    pub columns: Vec<String>,
    /// Each with its line.
    pub rows: Vec<(u64, Vec<String>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Kind {
    Check,
    Issue,
    Reissue,
    Send,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Task {
    /// That of the check or plan that was confirmed.
    pub id: String,
    pub kind: Kind,
    pub started_at: Timestamp,
    pub by: String,
}

impl Task {
    pub(super) fn new(id: String, kind: Kind, by: &str) -> Self {
        Self { id, kind, started_at: Timestamp::now(), by: by.into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Ending {
    Complete,
    /// By a person.
    Stopped,
    /// By the end of the server.
    Cut,
    /// It did not start, because its check no longer held.
    Stale,
    Failed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Outcome {
    pub task: Task,
    pub at: Timestamp,
    pub ending: Ending,
    pub counts: Value,
    pub cause: Option<String>,
    /// Its number in the history.
    pub run: Option<u64>,
}

impl Outcome {
    pub(super) fn new(task: &Task, ending: Ending) -> Self {
        Self { task: task.clone(), at: Timestamp::now(), ending, counts: Value::Null, cause: None, run: None }
    }
}

impl Notes {
    /// Whether this very confirmation has been acted on.
    pub(super) fn has_taken(&self, id: &str, kind: Kind) -> bool {
        let mut tasks = self.task.iter().chain(self.outcome.iter().map(|outcome| &outcome.task));
        tasks.any(|task| task.id == id && task.kind == kind)
    }
}

pub(super) fn new_id() -> String {
    RunId::random().as_str().into()
}
