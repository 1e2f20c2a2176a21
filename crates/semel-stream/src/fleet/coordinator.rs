use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use semel_client::{JobOptions, NewJob, Outcome as JobOutcome, Queue, Results};
use semel_core::{Digest, RetryPolicy};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::{Notify, decode_failure};
use crate::commit::Committer;
use crate::ledger::RunId;
use crate::run::{Issued, Issuer, Outcome, RunError};
use crate::{Failure, Manifest, code};

const BATCH_SIZE: usize = 64;
const STOP_POLL: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// How long a broker may stay out of reach before the run fails.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(300);
const SILENCE_BEFORE_NOTICE: Duration = Duration::from_secs(20);
/// How often a job is pushed that the broker keeps giving up on, as when its workers keep vanishing.
const MAX_PUSHES: u32 = 5;

/// Where the outcome of a job goes: the batch's channel, and its index there.
type Watch = (String, usize, UnboundedSender<(usize, JobOutcome)>);

/// The [`Issuer`] that pushes manifests as jobs and waits for their receipts.
///
/// It blocks, and must not be used on an async runtime's own threads.
pub struct Fleet<'a> {
    runtime: Runtime,
    queue: Queue<String>,
    committer: &'a dyn Committer,
    watches: UnboundedSender<Watch>,
    /// New at each start, so that no result is left over from an earlier one, whose file may since have gone.
    run_id: RunId,
    next_job: AtomicU64,
    template_digests: HashMap<String, Digest>,
    in_flight: usize,
    stop: Arc<AtomicBool>,
}

impl<'a> Fleet<'a> {
    /// Connects to the broker. `committer` is the output that the workers should write to: every receipt is checked
    /// against it. Once `stop` is set, waiting jobs are withdrawn and abandoned.
    pub fn connect(
        queue: Queue<String>,
        committer: &'a dyn Committer,
        stop: Arc<AtomicBool>,
        notify: Notify,
    ) -> Result<Self, RunError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let results = runtime.block_on(queue.results()).map_err(|error| RunError::Caller(error.into()))?;
        let (watches, receiver) = unbounded_channel();
        runtime.spawn(collect(results, receiver, notify));
        let (run_id, next_job, template_digests) = (RunId::random(), AtomicU64::new(0), HashMap::new());
        Ok(Self { runtime, queue, committer, watches, run_id, next_job, template_digests, in_flight: 1024, stop })
    }

    /// Has workers refuse `template` unless their [`Renderer::check`](crate::Renderer::check) gives this digest.
    pub fn pin_template(&mut self, template: impl Into<String>, digest: Digest) {
        self.template_digests.insert(template.into(), digest);
    }

    /// Sets about how many jobs may be in the queue at once. The default is 1,024, and a worker takes 48 a core.
    pub fn with_in_flight(self, jobs: usize) -> Self {
        Self { in_flight: jobs, ..self }
    }

    /// As JSON text, because the wire would turn `7.00` into `7`, and refuses a 20-digit number.
    fn job_data(&self, manifest: &Manifest) -> String {
        let mut manifest = manifest.clone();
        if manifest.template_digest.is_none() {
            manifest.template_digest = self.template_digests.get(&manifest.template).map(Digest::to_string);
        }
        serde_json::to_string(&manifest).expect("a manifest has text keys and no fallible field")
    }

    /// Pushes each manifest once, and returns the outcomes that arrive before a stop.
    async fn round(&self, manifests: &[(usize, &Manifest)]) -> Result<Vec<(usize, JobOutcome)>, RunError> {
        let new_id = |_| format!("render-{}-{}", self.run_id.as_str(), self.next_job.fetch_add(1, Ordering::Relaxed));
        let ids: Vec<_> = manifests.iter().map(new_id).collect();
        let jobs: Vec<_> = (manifests.iter().zip(&ids))
            .map(|((_, manifest), id)| NewJob::new("render", self.job_data(manifest)).options(JobOptions::new().id(id)))
            .collect();
        let mut outcomes = Vec::new();
        let (sender, mut receiver) = unbounded_channel();
        for (index, error) in self.push(jobs).await? {
            let _ = sender.send((manifests[index].0, JobOutcome::Failed(super::encode_failure(&error))));
        }
        for (&(index, _), id) in manifests.iter().zip(&ids) {
            let _ = self.watches.send((id.clone(), index, sender.clone()));
        }
        while outcomes.len() < manifests.len() && !self.stop.load(Ordering::Relaxed) {
            let outcome = timeout(STOP_POLL, receiver.recv()).await.ok().flatten();
            outcomes.extend(outcome.filter(|(index, _)| outcomes.iter().all(|(seen, _)| seen != index)));
        }
        self.withdraw(ids).await;
        Ok(outcomes)
    }

    /// Returns the jobs that the broker will not take. The ids make it safe to push again after a lost reply.
    async fn push(&self, jobs: Vec<NewJob<String>>) -> Result<Vec<(usize, Failure)>, RunError> {
        let too_large = |error| {
            Failure::invalid(format!("the record cannot go through the queue ({error}); render it without one"))
        };
        let (mut fit, mut unfit) = (Vec::new(), Vec::new());
        for (index, job) in jobs.into_iter().enumerate() {
            match job.check() {
                Ok(()) => fit.push(job),
                Err(error) => unfit.push((index, too_large(error))),
            }
        }
        let started = Instant::now();
        while !self.stop.load(Ordering::Relaxed) {
            match self.queue.add_bulk(fit.clone()).await {
                Ok(_) => break,
                Err(error) if error.is_transient() && started.elapsed() < OUTAGE_PATIENCE => sleep(RETRY_PAUSE).await,
                Err(error) => return Err(RunError::Caller(error.into())),
            }
        }
        Ok(unfit)
    }

    /// Removes finished and waiting jobs alike. What is missed here is harmless, and falls to the broker's retention.
    async fn withdraw(&self, ids: Vec<String>) {
        let jobs: Vec<_> = ids.iter().map(|id| self.queue.connection().job(id)).collect();
        let _ =
            timeout(Duration::from_secs(2), futures_util::future::join_all(jobs.iter().map(|job| job.cancel()))).await;
    }

    /// A worker that was given another output would otherwise leave receipts for documents that are not there.
    fn check_arrival(&self, outcomes: &[Outcome]) -> Result<(), RunError> {
        let receipts: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| if let Outcome::Done(issued) = outcome { Some(&issued.receipt) } else { None })
            .collect();
        let sizes = self.committer.sizes(&receipts.iter().map(|receipt| &receipt.target.key).collect::<Vec<_>>())?;
        match receipts.iter().zip(sizes).find(|(receipt, size)| *size != Some(receipt.size_bytes)) {
            None => Ok(()),
            Some((receipt, _)) => {
                Err(RunError::Elsewhere { name: receipt.target.key.clone(), location: self.committer.location() })
            }
        }
    }
}

impl Issuer for Fleet<'_> {
    fn issue(&self, manifests: &[Manifest]) -> Result<Vec<Outcome>, RunError> {
        let mut outcomes = vec![Outcome::Abandoned; manifests.len()];
        let mut waiting: Vec<_> = manifests.iter().enumerate().collect();
        let mut pushes = NonZero::<u32>::MIN;
        while !waiting.is_empty() && !self.stop.load(Ordering::Relaxed) {
            for (index, outcome) in self.runtime.block_on(self.round(&std::mem::take(&mut waiting)))? {
                match read(outcome) {
                    Ok(outcome) => outcomes[index] = outcome,
                    Err(_) if pushes.get() < MAX_PUSHES => waiting.push((index, &manifests[index])),
                    Err(cause) => {
                        outcomes[index] =
                            Outcome::Rejected(Failure::render(format!("no worker finished it: {cause}")), pushes)
                    }
                }
            }
            pushes = pushes.saturating_add(1);
        }
        self.check_arrival(&outcomes)?;
        Ok(outcomes)
    }

    fn max_batch_size(&self) -> usize {
        BATCH_SIZE.min(self.in_flight.max(1))
    }

    fn batches_in_flight(&self) -> usize {
        self.in_flight.div_ceil(BATCH_SIZE)
    }
}

/// The error is why the job ended without a verdict on its record.
fn read(outcome: JobOutcome) -> Result<Outcome, String> {
    match outcome {
        JobOutcome::Completed(result) => serde_json::from_str::<Issued>(&result.to_json())
            .map(Outcome::Done)
            .map_err(|error| format!("its result is no receipt: {error}")),
        JobOutcome::Failed(error) => {
            let failure = decode_failure(&error).ok_or(error)?;
            let attempts = if failure.code == code::ENGINE_TIMEOUT { RetryPolicy::default().max_attempts() } else { 1 };
            Ok(Outcome::Rejected(failure, NonZero::new(attempts).unwrap_or(NonZero::<u32>::MIN)))
        }
        _ => Err("it was removed from the queue".into()),
    }
}

/// One subscription serves every batch.
async fn collect(mut results: Results, mut watches: UnboundedReceiver<Watch>, notify: Notify) {
    let mut waiting = HashMap::new();
    let mut is_failing = false;
    loop {
        tokio::select! {
            watch = watches.recv() => {
                let Some((id, index, sender)) = watch else { return };
                results.watch([id.clone()]);
                waiting.insert(id, (index, sender));
            }
            ended = timeout(SILENCE_BEFORE_NOTICE, results.next()), if results.pending() > 0 => match ended {
                Ok(Ok(ended)) => {
                    is_failing = false;
                    if let Some(((index, sender), outcome)) = ended.and_then(|(id, outcome)| Some((waiting.remove(&id)?, outcome))) {
                        let _ = sender.send((index, outcome));
                    }
                }
                Ok(Err(error)) => {
                    if !std::mem::replace(&mut is_failing, true) {
                        notify(&format!("waiting for the broker: {error}"));
                    }
                    sleep(RETRY_PAUSE).await;
                }
                Err(_) => notify(
                    "no job has finished for a while. Is a render worker running on this queue? One with another \
                     template or other fonts hands its jobs back, and says so",
                ),
            },
        }
    }
}
