//! Rendering in batches, with no side effects.
//!
//! A [`RenderEngine`] turns manifests into bytes and never says where they are stored, so its caller may retry,
//! discard or commit them. [`InProcessEngine`] does it on the calling thread. [`ConcurrentEngine`] hands the work to an
//! [`Executor`]: [`InlineExecutor`] is the reference, and [`ProcessPool`] gives the same bytes on every core while
//! surviving templates that loop or eat memory.

mod concurrent;
mod frame;
mod in_process;
mod link;
mod pool;
mod process;
mod worker;

use serde::{Deserialize, Serialize};

pub use concurrent::{Completed, ConcurrentEngine, Executor, InlineExecutor, Unit};
pub use in_process::InProcessEngine;
pub use pool::{PoolOptions, ProcessPool};
pub use worker::{serve_pool, serve_pool_with};

use crate::{Document, Failure, Manifest, code};

/// Renders batches. Several threads may call it at once.
pub trait RenderEngine: Send + Sync {
    /// Returns one result for each manifest, in their order.
    ///
    /// A bad record is a result and never stops the batch. An error means that the engine itself is at fault.
    fn render_batch(&self, manifests: &[Manifest]) -> Result<Vec<RenderResult>, EngineError>;

    /// The most manifests that one batch may hold; at least 1.
    fn max_batch_size(&self) -> usize;

    /// Whether it can render at all on this machine.
    fn is_available(&self) -> bool;
}

/// How one manifest fared.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RenderResult {
    /// The manifest's job id.
    pub job_id: String,
    /// The document, or why there is none.
    pub outcome: Result<Document, Failure>,
}

/// The three ways in which a render ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum RenderStatus {
    /// There is a document.
    Rendered,
    /// The record is at fault, and would fail again.
    Failed,
    /// Time ran out, which a busy machine can cause.
    Timeout,
}

impl RenderStatus {
    /// Only a timeout is worth another attempt.
    pub fn is_retryable(self) -> bool {
        self == Self::Timeout
    }
}

impl RenderResult {
    /// A result with a document.
    pub fn rendered(job_id: impl Into<String>, document: Document) -> Self {
        Self { job_id: job_id.into(), outcome: Ok(document) }
    }

    /// A result without one.
    pub fn failed(job_id: impl Into<String>, failure: Failure) -> Self {
        Self { job_id: job_id.into(), outcome: Err(failure) }
    }

    /// A result with the code [`code::ENGINE_TIMEOUT`].
    pub fn timed_out(job_id: impl Into<String>, message: impl Into<String>) -> Self {
        Self::failed(job_id, Failure::new(code::ENGINE_TIMEOUT, message))
    }

    /// How the render ended.
    pub fn status(&self) -> RenderStatus {
        match &self.outcome {
            Ok(_) => RenderStatus::Rendered,
            Err(failure) if failure.code == code::ENGINE_TIMEOUT => RenderStatus::Timeout,
            Err(_) => RenderStatus::Failed,
        }
    }
}

/// The engine broke its contract or could not work. No result of the batch can be trusted.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum EngineError {
    /// The named setting was zero.
    #[error("{0} must be above zero")]
    Zero(&'static str),
    /// The batch was larger than [`RenderEngine::max_batch_size`].
    #[error("a batch of {0} manifests is more than this engine takes; split it by `max_batch_size`")]
    BatchTooLarge(usize),
    /// A result came back for an index that was not asked for.
    #[error("the executor returned a result for unit {0}, which it was not given")]
    UnknownUnit(usize),
    /// Two results came back for one index.
    #[error("the executor returned two results for unit {0}")]
    DuplicateResult(usize),
    /// No result came back for an index.
    #[error("the executor returned no result for unit {0}")]
    MissingResult(usize),
    /// The bytes for an index do not have the digest reported with them.
    #[error("the bytes returned for unit {0} do not match their digest")]
    Corrupt(usize),
    /// A worker process could not be started, or did not speak as a worker does.
    #[error("a render worker is not working: {0}")]
    Worker(String),
    /// The engine was told to stop.
    #[error("rendering was interrupted")]
    Interrupted,
}

fn check_batch_size(size: usize, max: usize) -> Result<(), EngineError> {
    if size > max { Err(EngineError::BatchTooLarge(size)) } else { Ok(()) }
}
