//! Flows: jobs that wait for one another, planned whole before anything is sent.
//!
//! ```
//! use semel_wire::flow::{Flow, FlowJob, Plan};
//! use serde_json::json;
//!
//! let page = |number: u32| FlowJob::new("pages", "render", &json!({"page": number}));
//! let book = FlowJob::new("books", "bind", &json!({})).children([page(1), page(2)]);
//!
//! let plan = Plan::new(&Flow::from(book))?;
//! assert_eq!(plan.jobs().iter().map(|job| job.queue()).collect::<Vec<_>>(), ["pages", "pages", "books"]);
//! # Ok::<(), semel_wire::flow::FlowError>(())
//! ```

mod plan;
mod snapshot;

use serde::{Deserialize, Deserializer, Serialize};

use crate::options::{JobOptions, OptionError};
use crate::payload::{Payload, PayloadError};
pub use plan::{Plan, PlannedJob, without_markers};
pub use snapshot::SnapshotError;

/// The most levels in a tree, its root included.
pub const MAX_DEPTH: usize = 100;

/// The most jobs in a flow.
pub const MAX_JOBS: usize = 10_000;

/// Jobs and the order between them.
///
/// As JSON: `{"trees": [JOB...]}`, `{"chain": [JOB...]}` or `{"fanIn": {"parallel": [JOB...], "last": JOB}}`.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub enum Flow {
    /// Independent trees, in each of which a job runs after all its children.
    Trees(Vec<FlowJob>),
    /// Steps that run one after another. A step has no children.
    Chain(Vec<FlowJob>),
    /// Jobs that run side by side, then one that can read their results. None of them has children.
    FanIn {
        /// The jobs that run first.
        parallel: Vec<FlowJob>,
        /// The job that waits for them.
        last: Box<FlowJob>,
    },
}

impl Flow {
    /// Steps that run one after another.
    pub fn chain(steps: impl IntoIterator<Item = FlowJob>) -> Self {
        Self::Chain(steps.into_iter().collect())
    }

    /// Jobs that run side by side, then `last`.
    pub fn fan_in(parallel: impl IntoIterator<Item = FlowJob>, last: FlowJob) -> Self {
        Self::FanIn { parallel: parallel.into_iter().collect(), last: Box::new(last) }
    }

    /// Reads a flow from JSON text. An error names its place.
    pub fn from_json(text: &str) -> Result<Self, PayloadError> {
        Payload::from_json(text)?.decode()
    }
}

/// One tree.
impl From<FlowJob> for Flow {
    fn from(root: FlowJob) -> Self {
        Self::Trees(vec![root])
    }
}

/// A job of a flow.
///
/// As JSON: `{"queue", "name", "data"?, "options"?, "children"?}`.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a map with a `queue` and a `name`")]
#[must_use]
pub struct FlowJob {
    queue: String,
    name: String,
    /// A fault is kept for the planner to report, so that a tree can be written as one expression.
    #[serde(default = "no_data", deserialize_with = "some_data")]
    data: Result<Payload, PayloadError>,
    #[serde(default)]
    options: JobOptions,
    #[serde(default)]
    children: Vec<FlowJob>,
}

fn no_data() -> Result<Payload, PayloadError> {
    Payload::from_json("{}")
}

fn some_data<'de, D: Deserializer<'de>>(source: D) -> Result<Result<Payload, PayloadError>, D::Error> {
    Payload::deserialize(source).map(Ok)
}

impl FlowJob {
    /// A job for `queue`. Its data must be a map or struct with no key that is `name` or starts with `__`.
    pub fn new(queue: impl Into<String>, name: impl Into<String>, data: &(impl Serialize + ?Sized)) -> Self {
        let (queue, name) = (queue.into(), name.into());
        Self { queue, name, data: Payload::new(data), options: JobOptions::new(), children: Vec::new() }
    }

    /// The job's options. Links, repeat, deduplication and debounce are refused in a flow.
    pub fn options(mut self, options: JobOptions) -> Self {
        self.options = options;
        self
    }

    /// Adds jobs that must complete before this one runs.
    pub fn children(mut self, children: impl IntoIterator<Item = FlowJob>) -> Self {
        self.children.extend(children);
        self
    }
}

/// Without recursion, so that a tree which was refused as too deep cannot overflow the stack afterwards.
impl Drop for FlowJob {
    fn drop(&mut self) {
        while let Some(mut child) = self.children.pop() {
            self.children.append(&mut child.children);
        }
    }
}

/// Why a flow cannot be planned. Nothing was sent.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum FlowError {
    /// A tree has more than [`MAX_DEPTH`] levels.
    #[error("the flow has more than {MAX_DEPTH} levels; a long sequence is better stated as a chain")]
    TooDeep,
    /// The flow has more than [`MAX_JOBS`] jobs.
    #[error("the flow has more than {MAX_JOBS} jobs")]
    TooManyJobs,
    /// Two jobs have the same id.
    #[error("two jobs of the flow have the id {0:?}")]
    DuplicateId(String),
    /// The operating system gave no random bytes for an id.
    #[error("no random bytes for a job id: {0}")]
    NoRandomness(String),
    /// One job is at fault.
    #[error("flow job {name:?}: {fault}")]
    Job {
        /// The job's name.
        name: String,
        /// What is wrong with it.
        fault: JobFault,
    },
}

/// What is wrong with one job of a flow.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JobFault {
    /// Its name, queue, id or another option.
    #[error(transparent)]
    Option(#[from] OptionError),
    /// Its data cannot be encoded.
    #[error("data: {0}")]
    Data(#[from] PayloadError),
    /// Its data is not a map, so it has no room for the links.
    #[error("data must be a map or struct")]
    DataNotMap,
    /// Its data has a key that the protocol keeps for itself.
    #[error("the data key {0:?} is reserved, like `name` and all that start with `__`")]
    ReservedKey(String),
    /// It has children, but is a step of a chain or fan-in.
    #[error("only the jobs of a tree can have children")]
    UnexpectedChildren,
    /// It says what its failure does to its parent, but has none.
    #[error("{0} needs a parent, and this job has none")]
    PolicyWithoutParent(&'static str),
}
