use semel_core::Digest;
use serde::{Deserialize, Serialize};

use super::{EngineError, RenderEngine, RenderResult, check_batch_size};
use crate::Manifest;

/// A manifest and its place in a batch. Job ids may repeat, so results are matched by index alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Unit {
    /// Its position in the batch.
    pub index: usize,
    /// What to render. Unlike any other serialised manifest, it has its password.
    #[serde(serialize_with = "crate::finish::with_password")]
    pub manifest: Manifest,
}

/// An executor's answer for one [`Unit`]. The engine checks it before trusting it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Completed {
    /// The unit's index.
    pub index: usize,
    /// How it fared.
    pub result: RenderResult,
}

impl Completed {
    /// The answer for the unit at `index`.
    pub fn new(index: usize, result: RenderResult) -> Self {
        Self { index, result }
    }
}

/// Runs units, in any order and anywhere.
pub trait Executor: Send + Sync {
    /// Returns one answer for each unit, in any order.
    fn execute(&self, units: Vec<Unit>) -> Result<Vec<Completed>, EngineError>;

    /// The most units that one call may hold; at least 1.
    fn max_batch_size(&self) -> usize;

    /// Whether it can run at all on this machine.
    fn is_available(&self) -> bool;
}

/// Puts an executor's answers back in input order, and refuses any that is unknown, doubled, missing or corrupt.
#[derive(Debug)]
pub struct ConcurrentEngine<E> {
    executor: E,
}

impl<E: Executor> ConcurrentEngine<E> {
    /// An engine over `executor`.
    pub fn new(executor: E) -> Self {
        Self { executor }
    }
}

impl<E: Executor> RenderEngine for ConcurrentEngine<E> {
    fn render_batch(&self, manifests: &[Manifest]) -> Result<Vec<RenderResult>, EngineError> {
        check_batch_size(manifests.len(), self.max_batch_size())?;
        let units = manifests.iter().cloned().enumerate().map(|(index, manifest)| Unit { index, manifest }).collect();
        let mut results = vec![None; manifests.len()];
        for Completed { index, result } in self.executor.execute(units)? {
            let slot = results.get_mut(index).ok_or(EngineError::UnknownUnit(index))?;
            if result.outcome.as_ref().is_ok_and(|document| Digest::of(&document.bytes) != document.sha256) {
                return Err(EngineError::Corrupt(index));
            }
            if slot.replace(result).is_some() {
                return Err(EngineError::DuplicateResult(index));
            }
        }
        results.into_iter().enumerate().map(|(index, result)| result.ok_or(EngineError::MissingResult(index))).collect()
    }

    fn max_batch_size(&self) -> usize {
        self.executor.max_batch_size()
    }

    fn is_available(&self) -> bool {
        self.executor.is_available()
    }
}

/// Runs units in order through an engine, with no thread, process or clock: the output that other executors must match.
#[derive(Debug)]
pub struct InlineExecutor<E> {
    engine: E,
}

impl<E: RenderEngine> InlineExecutor<E> {
    /// An executor over `engine`.
    pub fn new(engine: E) -> Self {
        Self { engine }
    }
}

impl<E: RenderEngine> Executor for InlineExecutor<E> {
    fn execute(&self, units: Vec<Unit>) -> Result<Vec<Completed>, EngineError> {
        let (indexes, manifests): (Vec<_>, Vec<_>) = units.into_iter().map(|unit| (unit.index, unit.manifest)).unzip();
        let results = self.engine.render_batch(&manifests)?;
        Ok(indexes.into_iter().zip(results).map(|(index, result)| Completed { index, result }).collect())
    }

    fn max_batch_size(&self) -> usize {
        self.engine.max_batch_size()
    }

    fn is_available(&self) -> bool {
        self.engine.is_available()
    }
}
