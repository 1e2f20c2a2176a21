use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

use super::{EngineError, RenderEngine, RenderResult, check_batch_size};
use crate::{Failure, Manifest, Renderer, lock};

/// Validates and renders on the calling thread. It cannot stop a template that loops or eats memory.
#[derive(Debug)]
pub struct InProcessEngine<R> {
    renderer: Mutex<R>,
    max_batch_size: usize,
}

impl<R: Renderer> InProcessEngine<R> {
    /// An engine that takes batches of 64.
    pub fn new(renderer: R) -> Self {
        Self { renderer: Mutex::new(renderer), max_batch_size: 64 }
    }

    /// Sets the batch size, which cannot be zero.
    pub fn with_max_batch_size(self, max_batch_size: usize) -> Result<Self, EngineError> {
        if max_batch_size == 0 { Err(EngineError::Zero("the batch size")) } else { Ok(Self { max_batch_size, ..self }) }
    }
}

impl<R: Renderer> RenderEngine for InProcessEngine<R> {
    fn render_batch(&self, manifests: &[Manifest]) -> Result<Vec<RenderResult>, EngineError> {
        check_batch_size(manifests.len(), self.max_batch_size)?;
        let mut renderer = lock(&self.renderer);
        Ok(manifests.iter().map(|manifest| render_one(&mut *renderer, manifest).0).collect())
    }

    fn max_batch_size(&self) -> usize {
        self.max_batch_size
    }

    fn is_available(&self) -> bool {
        true
    }
}

/// Pool workers render through this too, which is why they give the same results.
///
/// Also says whether the renderer is fit to go on: a panic may have poisoned its state.
pub(super) fn render_one(renderer: &mut impl Renderer, manifest: &Manifest) -> (RenderResult, bool) {
    let mut panicked = false;
    let outcome = manifest.validate().map_err(Failure::from).and_then(|_| {
        catch_unwind(AssertUnwindSafe(|| renderer.render(manifest))).unwrap_or_else(|panic| {
            panicked = true;
            let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
            Err(Failure::render(format!("the renderer panicked on this record: {}", text.unwrap_or("no message"))))
        })
    });
    let outcome = outcome.and_then(|document| document.require_finish(manifest).map(|()| document));
    (RenderResult { job_id: manifest.job_id.clone(), outcome }, !panicked && !renderer.is_spent())
}
