//! The run's side: push manifests, wait for what becomes of them, and leave nothing in the queue.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use semel_client::{JobOptions, NewJob, Outcome as JobOutcome, Queue};
use semel_core::{Digest, RetryPolicy};
use serde::de::DeserializeOwned;
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::collector::{RETRY_PAUSE, Watch, collect};
use super::decode_failure;
use super::notices::{Notices, Notify};
use super::order::{CONFIRMING_JOB, CommonFiles, Draft, Order, Question, job_id};
use crate::ledger::RunId;
use crate::run::{Issuer, LocalIssuer, Outcome, RunError};
use crate::{Document, Failure, Manifest, Renderer, code, lock};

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
    local: LocalIssuer<'a>,
    watches: UnboundedSender<Watch>,
    notices: Notices,
    /// New at each start, so that no result is left over from an earlier one, whose file may since have gone.
    run_id: RunId,
    next_job: AtomicU64,
    template_digests: HashMap<String, Digest>,
    renderer: Option<Mutex<Box<dyn Renderer>>>,
    common_files: Mutex<CommonFiles>,
    in_flight: usize,
    stop: Arc<AtomicBool>,
}

/// A manifest of a batch that has no outcome yet.
struct Assignment {
    index: usize,
    order: Order,
    /// The order, encoded.
    data: String,
    losses: u32,
}

impl<'a> Fleet<'a> {
    /// Connects to the broker. Once `stop` is set, waiting jobs are withdrawn and abandoned.
    ///
    /// Every receipt is checked against the output of `local`, which also issues the records that are too large to be
    /// jobs.
    pub fn connect(
        queue: Queue<String>,
        local: LocalIssuer<'a>,
        stop: Arc<AtomicBool>,
        notify: Notify,
    ) -> Result<Self, RunError> {
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let results = runtime.block_on(queue.results()).map_err(|error| RunError::Caller(error.into()))?;
        let ((watches, receiver), notices) = (unbounded_channel(), Notices::new(notify));
        runtime.spawn(collect(queue.clone(), results, receiver, notices.clone()));
        let (run_id, next_job, template_digests) = (RunId::random(), AtomicU64::new(0), HashMap::new());
        let (renderer, common_files) = Default::default();
        Ok(Self {
            runtime,
            queue,
            local,
            watches,
            notices,
            run_id,
            next_job,
            template_digests,
            renderer,
            common_files,
            in_flight: 1024,
            stop,
        })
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

    /// Has workers commit nothing from a file that `renderer` sees in another version, even if its path is computed.
    ///
    /// Such a file is known only after a render, so one that a single record reads costs a second render. Of a file
    /// that `renderer` cannot read, the worker's version holds.
    #[must_use]
    pub fn with_sources_of(self, renderer: Box<dyn Renderer>) -> Self {
        Self { renderer: Some(renderer.into()), ..self }
    }

    fn assignment(&self, index: usize, manifest: &Manifest, is_draft: bool) -> Assignment {
        let mut manifest = manifest.clone();
        if manifest.template_digest.is_none() {
            manifest.template_digest = self.template_digests.get(&manifest.template).map(Digest::to_string);
        }
        let sources = lock(&self.common_files).of(&manifest.template);
        let order = Order { manifest, sources, denies_warnings: self.local.denies_warnings, is_draft };
        Assignment { index, data: order.encode(), order, losses: 0 }
    }

    /// Adds our digests of the files that a worker asked about.
    fn answer(&self, Assignment { index, mut order, losses, .. }: Assignment, question: &Question) -> Assignment {
        let template = &order.manifest.template;
        for (name, theirs) in question.unconfirmed.iter() {
            let ours = self.renderer.as_ref().and_then(|renderer| lock(renderer).source_digest(template, name));
            ours.inspect(|&ours| lock(&self.common_files).note(template, name, ours));
            order.sources.insert(name, ours.unwrap_or(theirs));
        }
        Assignment { index, data: order.encode(), order, losses }
    }

    fn job_name(&self) -> &'static str {
        if self.renderer.is_some() { CONFIRMING_JOB } else { "render" }
    }

    /// Pushes each assignment once, and answers in their order. After a stop, some have no outcome.
    async fn round(&self, assignments: &[Assignment]) -> Result<Vec<Option<JobOutcome>>, RunError> {
        let new_id = |_| job_id(self.run_id.as_str(), self.next_job.fetch_add(1, Ordering::Relaxed));
        let ids: Vec<_> = assignments.iter().map(new_id).collect();
        let mut outcomes = vec![None; assignments.len()];
        let exchange = async {
            let (sender, mut receiver) = unbounded_channel();
            let _ = self.watches.send(Watch::Pushing(ids.clone(), sender));
            self.push(assignments, &ids).await?;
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
    async fn push(&self, assignments: &[Assignment], ids: &[String]) -> Result<(), RunError> {
        loop {
            let jobs = assignments.iter().zip(ids).map(|(assignment, id)| {
                NewJob::new(self.job_name(), assignment.data.clone())
                    .options(JobOptions::new().id(id).ttl(JOB_LIFETIME))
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
        let committer = self.local.committer;
        let receipts: Vec<_> = outcomes.iter().filter_map(|outcome| Some(&outcome.done()?.receipt)).collect();
        let sizes = committer.sizes(&receipts.iter().map(|receipt| &receipt.target.key).collect::<Vec<_>>())?;
        match receipts.iter().zip(sizes).find(|(receipt, size)| *size != Some(receipt.size_bytes)) {
            None => Ok(()),
            Some((receipt, _)) => {
                Err(RunError::Elsewhere { name: receipt.target.key.clone(), location: committer.location() })
            }
        }
    }
}

impl Fleet<'_> {
    /// Has workers answer each manifest with a `T`. `here` stands in for them where a record is too large to be a job.
    fn ask<T: DeserializeOwned>(
        &self,
        manifests: &[Manifest],
        is_draft: bool,
        here: impl Fn(&[Manifest]) -> Result<Vec<Outcome<T>>, RunError>,
    ) -> Result<Vec<Outcome<T>>, RunError> {
        let mut outcomes: Vec<_> = manifests.iter().map(|_| Outcome::Abandoned).collect();
        let mut assignments: Vec<_> =
            manifests.iter().enumerate().map(|(index, manifest)| self.assignment(index, manifest, is_draft)).collect();
        while !assignments.is_empty() && !self.stop.load(Ordering::Relaxed) {
            let is_too_large =
                |assignment: &mut Assignment| NewJob::new(self.job_name(), &assignment.data).check().is_err();
            for Assignment { index, .. } in assignments.extract_if(.., is_too_large) {
                outcomes[index] = here(&manifests[index..=index])?.pop().unwrap_or(Outcome::Abandoned);
            }
            if assignments.is_empty() {
                break;
            }
            let ended = self.runtime.block_on(self.round(&assignments))?;
            for (assignment, ended) in std::mem::take(&mut assignments).into_iter().zip(ended) {
                match ended.map_or(Verdict::None, verdict) {
                    Verdict::Settled(outcome) => outcomes[assignment.index] = *outcome,
                    Verdict::None => assignments.push(assignment),
                    Verdict::Asked(question) => assignments.push(self.answer(assignment, &question)),
                    Verdict::Lost(_) if assignment.losses + 1 < MAX_LOSSES.get() => {
                        assignments.push(Assignment { losses: assignment.losses + 1, ..assignment });
                    }
                    Verdict::Lost(cause) => {
                        let failure = Failure::render(format!("no worker finished it: {cause}"));
                        outcomes[assignment.index] = Outcome::Rejected(failure, MAX_LOSSES);
                    }
                }
            }
        }
        Ok(outcomes)
    }

    fn drafts(&self, manifests: &[Manifest]) -> Result<Vec<Outcome<Document>>, RunError> {
        let too_large = |_: &[Manifest]| Ok(vec![Outcome::Done(None)]);
        let mut documents = Vec::new();
        for (outcome, manifest) in self.ask::<Option<Draft>>(manifests, true, too_large)?.into_iter().zip(manifests) {
            documents.push(match outcome.and_then(|draft| Outcome::Done(draft.and_then(Draft::open))) {
                Outcome::Done(None) => {
                    self.local.documents(std::slice::from_ref(manifest))?.pop().unwrap_or(Outcome::Abandoned)
                }
                outcome => outcome.and_then(|document| document.map_or(Outcome::Abandoned, Outcome::Done)),
            });
        }
        Ok(documents)
    }
}

impl Issuer for Fleet<'_> {
    fn issue(&self, manifests: &[Manifest]) -> Result<Vec<Outcome>, RunError> {
        let outcomes = self.ask(manifests, false, |manifests| self.local.issue(manifests))?;
        self.check_arrival(&outcomes)?;
        Ok(outcomes)
    }

    fn draft(&self, manifests: &[Manifest]) -> Option<Result<Vec<Outcome<Document>>, RunError>> {
        Some(self.drafts(manifests))
    }

    fn max_batch_size(&self) -> usize {
        self.in_flight.clamp(1, BATCH_SIZE)
    }

    fn batches_in_flight(&self) -> usize {
        self.in_flight.div_ceil(BATCH_SIZE)
    }
}

/// What a job says of its record.
enum Verdict<T> {
    Settled(Box<Outcome<T>>),
    Asked(Question),
    /// The job failed, but not because of its record.
    Lost(String),
    /// The job expired, or was removed.
    None,
}

fn verdict<T: DeserializeOwned>(outcome: JobOutcome) -> Verdict<T> {
    match outcome {
        JobOutcome::Completed(result) => {
            let json = result.to_json();
            match (serde_json::from_str::<T>(&json), serde_json::from_str(&json)) {
                (Ok(issued), _) => Verdict::Settled(Outcome::Done(issued).into()),
                (_, Ok(question)) => Verdict::Asked(question),
                (Err(error), _) => Verdict::Lost(format!("its result is no receipt ({error})")),
            }
        }
        JobOutcome::Failed(error) => decode_failure(&error).map_or(Verdict::Lost(error), |failure| {
            let attempts = if [code::ENGINE_TIMEOUT, code::FINISH_OUTAGE].contains(&failure.code.as_str()) {
                RetryPolicy::default().max_attempts()
            } else {
                1
            };
            Verdict::Settled(Outcome::Rejected(failure, NonZero::new(attempts).unwrap_or(NonZero::<u32>::MIN)).into())
        }),
        JobOutcome::Gone => Verdict::None,
    }
}
