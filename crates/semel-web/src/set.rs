//! One set of documents, with its warm workers.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use semel_documents::{BoxError, BundleSpec, ClerkOptions, Error, OnDemand, SendSpec, Spec, open_output};
use semel_stream::Renderer;
use semel_stream::archive::Intake;
use semel_stream::engine::RenderEngine;

/// Single documents get this many lanes besides one for each core, so that a few which hang leave the cores to others.
const SPARE_LANES: usize = 2;

/// A renderer and an engine that see one version of the templates.
pub struct Tools {
    /// Wrapped by [`Finisher::around`](semel_documents::Finisher::around). It must have a [twin](Renderer::twin).
    pub renderer: Box<dyn Renderer>,
    /// It finishes documents too.
    pub engine: Box<dyn RenderEngine>,
    /// How many workers it has, the spare ones aside.
    pub workers: usize,
    /// For [`Run::with_engine_limits`](semel_documents::Run::with_engine_limits).
    pub limits: String,
}

/// Makes new [`Tools`], with so many spare workers, and an engine that stops once the flag is set.
pub type Workshop = Box<dyn Fn(usize, Arc<AtomicBool>) -> Result<Tools, BoxError> + Send + Sync>;

/// A set of documents that is being served.
#[non_exhaustive]
pub struct Set {
    /// As it stands in paths.
    pub name: String,
    /// How its documents are made. Its input may be left empty.
    pub spec: Spec,
    /// How they are sent, by each channel.
    pub sends: Vec<SendSpec>,
    /// How they are put into batches.
    pub bundles: Vec<BundleSpec>,
    /// Issues them one at a time.
    pub on_demand: OnDemand,
    pub(crate) intake: Intake,
    workshop: Workshop,
    /// Its twins make a lost file again.
    model: Mutex<Box<dyn Renderer>>,
    stop: Arc<AtomicBool>,
}

impl Set {
    /// As [`OnDemand::open`]. It blocks, and starts no worker before the first record.
    pub fn open(name: String, spec: Spec, workshop: Workshop) -> Result<Self, BoxError> {
        let (stop, mut options) = (Arc::<AtomicBool>::default(), ClerkOptions::default());
        let Tools { renderer, engine, workers, .. } = workshop(SPARE_LANES + options.previews, Arc::clone(&stop))?;
        let (model, set) = (renderer.twin().ok_or("the renderer has no twin")?, name.clone());
        options.lanes = workers + SPARE_LANES;
        options.notify = Arc::new(move |text| tracing::warn!(set, "{text}"));
        let on_demand = OnDemand::open(&spec, renderer, engine, options)?;
        let intake = Intake::new(open_output(&spec.out)?.into());
        Ok(Self {
            name,
            spec,
            sends: Vec::new(),
            bundles: Vec::new(),
            on_demand,
            intake,
            workshop,
            model: model.into(),
            stop,
        })
    }

    /// New workers, for one run.
    pub fn tools(&self, stop: Arc<AtomicBool>) -> Result<Tools, BoxError> {
        (self.workshop)(0, stop)
    }

    /// The bytes of a revision, by default the current one. They are made again if the output has lost them.
    pub fn pdf(&self, key: &str, revision: Option<u32>) -> Result<Vec<u8>, Error> {
        Ok(self.on_demand.archive()?.bytes(key, revision, &*self.renderer())?)
    }

    pub(crate) fn renderer(&self) -> Box<dyn Renderer> {
        self.model.lock().unwrap_or_else(PoisonError::into_inner).twin().expect("a twin has twins")
    }

    /// Its sends, and the command of its runs as one more.
    pub(crate) fn carriers(&self) -> impl Iterator<Item = SendSpec> {
        let of_runs = self.spec.then.clone().map(|line| {
            let mut send = SendSpec::default();
            (send.then, send.timeout) = (Some(line), self.spec.then_timeout);
            send
        });
        self.sends.iter().cloned().chain(of_runs)
    }

    pub(crate) fn interrupt(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }
}
