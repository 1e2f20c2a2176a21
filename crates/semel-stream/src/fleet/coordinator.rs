//! The run's side: push manifests, wait for what becomes of them, and leave nothing in the queue.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use semel_client::{JobOptions, NewJob, Outcome as JobOutcome, Queue};
use semel_core::{Digest, RetryPolicy};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::collector::{RETRY_PAUSE, Watch, collect};
use super::decode_failure;
use super::notices::{Notices, Notify};
use crate::ledger::RunId;
use crate::run::{Issued, Issuer, Outcome, Press, RunError};
use crate::{Failure, Manifest, code};

const BATCH_SIZE: usize = 64;
const STOP_POLL: Duration = Duration::from_millis(100);
const WITHDRAWAL_PATIENCE: Duration = Duration::from_secs(2);
/// The jobs of a coordinator that has died do not wait for ever. One that lives pushes an expired job again.
const JOB_LIFETIME: Duration = Duration::from_secs(3600);
/// How often the broker may give up on a job, as when its workers keep vanishing, before the record is rejected.
const MAX_LOSSES: NonZero<u32> = NonZero::new(5).expect("5 is not zero");

/// The [`Issuer`] that pushes manifests as jobs and waits for their receipts.
///
/// It waits for as long as the broker or the workers are away. It blocks, and must not be used on an async runtime's
/// own threads.
pub struct Fleet<'a> {
    runtime: Runtime,
    queue: Queue<String>,
    press: Press<'a>,
    watches: UnboundedSender<Watch>,
    notices: Notices,
    /// New at each start, so that no result is left over from an earlier one, whose file may since have gone.
    run_id: RunId,
    next_job: AtomicU64,
    template_digests: HashMap<String, Digest>,
    in_flight: usize,
    stop: Arc<AtomicBool>,
}

/// A manifest of a batch that has no outcome yet.
struct Errand {
    index: usize,
    /// As JSON text, because the wire would turn `7.00` into `7`, and refuses a 20-digit number.
    data: String,
    losses: u32,
}

impl<'a> Fleet<'a> {
    /// Connects to the broker. Once `stop` is set, waiting jobs are withdrawn and abandoned.
    ///
    /// Every receipt is checked against the output of `press`, which also issues the records that are too large to be
    /// jobs.
    pub fn connect(
        queue: Queue<String>,
        press: Press<'a>,
        stop: Arc<AtomicBool>,
        notify: Notify,
    ) -> Result<Self, RunError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let results = runtime.block_on(queue.results()).map_err(|error| RunError::Caller(error.into()))?;
        let ((watches, receiver), notices) = (unbounded_channel(), Notices::new(notify));
        runtime.spawn(collect(queue.clone(), results, receiver, notices.clone()));
        let (run_id, next_job, template_digests) = (RunId::random(), AtomicU64::new(0), HashMap::new());
        Ok(Self { runtime, queue, press, watches, notices, run_id, next_job, template_digests, in_flight: 1024, stop })
    }

    /// Has workers refuse `template` unless their [`Renderer::check`](crate::Renderer::check) gives this digest.
    pub fn pin_template(&mut self, template: impl Into<String>, digest: Digest) {
        self.template_digests.insert(template.into(), digest);
    }

    /// Sets about how many jobs may be in the queue at once. The default is 1,024.
    #[must_use]
    pub fn with_in_flight(self, jobs: usize) -> Self {
        Self { in_flight: jobs, ..self }
    }

    fn errand(&self, index: usize, manifest: &Manifest) -> Errand {
        let mut manifest = manifest.clone();
        if manifest.template_digest.is_none() {
            manifest.template_digest = self.template_digests.get(&manifest.template).map(Digest::to_string);
        }
        let data = serde_json::to_string(&manifest).expect("a manifest has text keys and no fallible field");
        Errand { index, data, losses: 0 }
    }

    /// Pushes each errand once, and answers in their order. After a stop, some have no outcome.
    async fn round(&self, errands: &[Errand]) -> Result<Vec<Option<JobOutcome>>, RunError> {
        // Padded, so that the least id is the oldest job.
        let new_id =
            |_| format!("render-{}-{:09}", self.run_id.as_str(), self.next_job.fetch_add(1, Ordering::Relaxed));
        let ids: Vec<_> = errands.iter().map(new_id).collect();
        let mut outcomes = vec![None; errands.len()];
        let exchange = async {
            let (sender, mut receiver) = unbounded_channel();
            let _ = self.watches.send(Watch::Pushing(ids.clone(), sender));
            self.push(errands, &ids).await?;
            let _ = self.watches.send(Watch::Pushed(ids.clone()));
            while let Some((place, outcome)) = receiver.recv().await {
                outcomes[place] = Some(outcome);
            }
            Ok::<_, RunError>(())
        };
        tokio::select! {
            result = exchange => result?,
            () = self.stopped() => {}
        }
        let _ = timeout(WITHDRAWAL_PATIENCE, self.withdraw(&ids, &outcomes)).await;
        Ok(outcomes)
    }

    async fn stopped(&self) {
        while !self.stop.load(Ordering::Relaxed) {
            sleep(STOP_POLL).await;
        }
    }

    /// The ids make it safe to push again after a lost reply.
    async fn push(&self, errands: &[Errand], ids: &[String]) -> Result<(), RunError> {
        loop {
            let jobs = errands.iter().zip(ids).map(|(errand, id)| {
                NewJob::new("render", errand.data.clone()).options(JobOptions::new().id(id).ttl(JOB_LIFETIME))
            });
            match self.queue.add_bulk(jobs).await {
                Ok(_) => return Ok(()),
                Err(error) if error.is_transient() => self.notices.broker_is_away(&error),
                Err(error) => return Err(RunError::Caller(error.into())),
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The ledger has what matters, so no record stays with the broker. A job that is missed here is harmless.
    async fn withdraw(&self, ids: &[String], outcomes: &[Option<JobOutcome>]) {
        let remove = async |(id, outcome): (&String, &Option<JobOutcome>)| match outcome {
            Some(JobOutcome::Failed(_)) => self.queue.remove_dead_letter(id).await.map(drop),
            _ => self.queue.job(id).cancel().await,
        };
        join_all(ids.iter().zip(outcomes).map(&remove)).await;
    }

    /// A worker that was given another output would otherwise leave receipts for documents that are not there.
    fn check_arrival(&self, outcomes: &[Outcome]) -> Result<(), RunError> {
        let committer = self.press.committer;
        let receipts: Vec<_> = outcomes
            .iter()
            .filter_map(|outcome| if let Outcome::Done(issued) = outcome { Some(&issued.receipt) } else { None })
            .collect();
        let sizes = committer.sizes(&receipts.iter().map(|receipt| &receipt.target.key).collect::<Vec<_>>())?;
        match receipts.iter().zip(sizes).find(|(receipt, size)| *size != Some(receipt.size_bytes)) {
            None => Ok(()),
            Some((receipt, _)) => {
                Err(RunError::Elsewhere { name: receipt.target.key.clone(), location: committer.location() })
            }
        }
    }
}

impl Issuer for Fleet<'_> {
    fn issue(&self, manifests: &[Manifest]) -> Result<Vec<Outcome>, RunError> {
        let mut outcomes = vec![Outcome::Abandoned; manifests.len()];
        let errands = manifests.iter().enumerate().map(|(index, manifest)| self.errand(index, manifest));
        let (mut errands, too_large): (Vec<_>, Vec<_>) =
            errands.partition(|errand| NewJob::new("render", &errand.data).check().is_ok());
        for Errand { index, .. } in too_large {
            outcomes[index] = self.press.issue(&manifests[index..=index])?.pop().unwrap_or(Outcome::Abandoned);
        }

        while !errands.is_empty() && !self.stop.load(Ordering::Relaxed) {
            let ended = self.runtime.block_on(self.round(&errands))?;
            for (errand, ended) in std::mem::take(&mut errands).into_iter().zip(ended) {
                match ended.and_then(verdict) {
                    Some(Ok(outcome)) => outcomes[errand.index] = outcome,
                    None => errands.push(errand),
                    Some(Err(_)) if errand.losses + 1 < MAX_LOSSES.get() => {
                        errands.push(Errand { losses: errand.losses + 1, ..errand });
                    }
                    Some(Err(cause)) => {
                        let failure = Failure::render(format!("no worker finished it: {cause}"));
                        outcomes[errand.index] = Outcome::Rejected(failure, MAX_LOSSES);
                    }
                }
            }
        }
        self.check_arrival(&outcomes)?;
        Ok(outcomes)
    }

    fn max_batch_size(&self) -> usize {
        self.in_flight.clamp(1, BATCH_SIZE)
    }

    fn batches_in_flight(&self) -> usize {
        self.in_flight.div_ceil(BATCH_SIZE)
    }
}

/// What a job says of its record. `None` if it expired or was removed, and an error if it failed without a verdict.
fn verdict(outcome: JobOutcome) -> Option<Result<Outcome, String>> {
    match outcome {
        JobOutcome::Completed(result) => {
            let issued = serde_json::from_str::<Issued>(&result.to_json());
            Some(issued.map(Outcome::Done).map_err(|error| format!("its result is no receipt ({error})")))
        }
        JobOutcome::Failed(error) => Some(decode_failure(&error).ok_or(error).map(|failure| {
            let attempts = if failure.code == code::ENGINE_TIMEOUT { RetryPolicy::default().max_attempts() } else { 1 };
            Outcome::Rejected(failure, NonZero::new(attempts).unwrap_or(NonZero::<u32>::MIN))
        })),
        JobOutcome::Gone => None,
    }
}
