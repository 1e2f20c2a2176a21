//! The worker's side: jobs in, batches through an issuer, receipts out.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use semel_client::{Job, JobError, Payload, Queue, Worker, WorkerEvent};
use semel_core::Digest;
use tokio::sync::oneshot;

use super::encode_failure;
use super::notices::{Notices, Notify};
use super::order::{CONFIRMING_JOB, Doubt, Draft, Order, doubt, is_coordinators};
use crate::finish::{SIGNED, TIME_STAMPED};
use crate::run::{Issuer, Outcome, RunError, deny_warnings};
use crate::{Document, Failure, Manifest, Renderer, Sources, code, lock};

/// One more than a local run keeps in flight, so that a record that hangs does not starve the pool.
const BATCHES: usize = 4;
/// Long enough for another worker to get the job, and for this one not to spin.
const HAND_BACK_DELAY: Duration = Duration::from_secs(2);
/// A frozen worker's jobs go to another after this long.
const LEASE: Duration = Duration::from_secs(15);
const REMEMBERED_RUNS: usize = 16;

/// The finishing of a pushed manifest that names none. A coordinator's jobs never get it: its ledger would not know.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Defaults {
    /// As [`Manifest::signature`].
    pub signature: Option<String>,
    /// As [`Manifest::filter`].
    pub filter: Option<Digest>,
}

impl Defaults {
    fn apply(&self, manifest: &mut Manifest) {
        manifest.signature = manifest.signature.take().or_else(|| self.signature.clone());
        manifest.filter = manifest.filter.or(self.filter);
    }

    fn tell_unused(&self, manifest: &Manifest, notices: &Notices) {
        if self.signature.is_some() && manifest.signature.is_none() {
            notices.say_once("a coordinator asks for no signature, so its documents get none; give it the key too");
        } else if self.signature.as_deref() == Some(TIME_STAMPED) && manifest.signature_policy() == Some(SIGNED) {
            notices.say_once("a coordinator asks for no time stamp, so its documents get none; give it the server too");
        }
        if self.filter.is_some() && manifest.filter.is_none() {
            notices.say_once("a coordinator asks for no filter, so its documents pass none; give it the filter too");
        }
    }
}

struct Request {
    order: Order,
    /// The run of a coordinator that confirms sources. `None` for any other producer.
    run: Option<String>,
    answer: oneshot::Sender<Result<Payload, JobError>>,
}

/// Issues the manifests in `queue` until `shutdown` is ready, then finishes those in hand.
///
/// A job that this worker cannot do through no fault of the record (another template, a failing output) is handed
/// back uncharged. `renderer` only checks templates. It is refreshed for each new run, after a mismatch, and for
/// the jobs of other producers, so a run keeps its files through an edit and the next sees the edit.
///
/// It blocks, and runs `shutdown` on a runtime of its own.
pub fn serve(
    queue: &Queue<Payload>,
    issuer: &dyn Issuer,
    renderer: &mut dyn Renderer,
    shutdown: impl Future<Output = ()> + Send,
    notify: Notify,
) -> Result<(), RunError> {
    serve_with(Defaults::default(), queue, issuer, renderer, shutdown, notify)
}

/// Like [`serve`], for a worker that signs or filters by default.
pub fn serve_with(
    defaults: Defaults,
    queue: &Queue<Payload>,
    issuer: &dyn Issuer,
    renderer: &mut dyn Renderer,
    shutdown: impl Future<Output = ()> + Send,
    notify: Notify,
) -> Result<(), RunError> {
    let (sender, requests) = mpsc::channel::<Request>();
    let batch_size = (issuer.max_batch_size() * 3 / 2).div_ceil(BATCHES);
    let notices = Notices::new(notify);
    let batcher = Batcher {
        issuer,
        renderer: Mutex::new(renderer),
        runs: Mutex::default(),
        requests: requests.into(),
        batch_size,
        notices: notices.clone(),
    };
    thread::scope(|scope| {
        // Dropped before the scope ends, and with it every sender, which lets the threads go.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let intake = Arc::new(Intake { defaults, notices: notices.clone(), batcher: sender });
        let worker = Worker::new(queue, move |job: Job<Payload>| handle(job, Arc::clone(&intake)));
        for _ in 0..BATCHES {
            thread::Builder::new().spawn_scoped(scope, || batcher.work())?;
        }
        let worker =
            worker.name("semel render-worker").concurrency(batch_size * BATCHES).lease(LEASE).on_event(move |event| {
                match event {
                    WorkerEvent::Error { error, .. } if error.is_transient() => notices.broker_is_away(error),
                    WorkerEvent::Error { error, .. } => notices.say("a command failed", error),
                    _ => {}
                }
            });
        runtime.block_on(worker.run_until(shutdown)).map(drop).map_err(|error| RunError::Caller(error.into()))
    })
}

struct Intake {
    defaults: Defaults,
    notices: Notices,
    batcher: mpsc::Sender<Request>,
}

async fn handle(job: Job<Payload>, intake: Arc<Intake>) -> Result<Payload, JobError> {
    let json = job.data.decode::<String>().unwrap_or_else(|_| job.data.to_json());
    let order = Order::decode(&json);
    let mut order =
        order.map_err(|error| reject(&Failure::invalid(format!("the job's data is not a manifest: {error}"))))?;
    if is_coordinators(job.id()) {
        intake.defaults.tell_unused(&order.manifest, &intake.notices);
    } else {
        intake.defaults.apply(&mut order.manifest);
    }
    order.manifest.validate().map_err(|error| reject(&error.into()))?;
    let run = job.id().rsplit_once('-').filter(|_| job.name() == CONFIRMING_JOB).map(|(run, _)| run.to_owned());
    let (answer, answered) = oneshot::channel();
    let _ = intake.batcher.send(Request { order, run, answer });
    answered.await.unwrap_or_else(|_| Err(JobError::hand_back(HAND_BACK_DELAY, "the worker is stopping")))
}

fn reject(failure: &Failure) -> JobError {
    JobError::unrecoverable(encode_failure(failure))
}

/// Gathers single jobs into batches, so that a worker syncs no more often than a local run.
struct Batcher<'a> {
    issuer: &'a dyn Issuer,
    renderer: Mutex<&'a mut dyn Renderer>,
    /// The latest runs for which the renderer has been refreshed.
    runs: Mutex<VecDeque<String>>,
    requests: Mutex<mpsc::Receiver<Request>>,
    batch_size: usize,
    notices: Notices,
}

impl Batcher<'_> {
    fn work(&self) {
        while let Some(batch) = self.next_batch() {
            self.refresh_for(&batch);
            self.issue(self.with_matching_templates(batch));
        }
    }

    fn next_batch(&self) -> Option<Vec<Request>> {
        const LINGER: Duration = Duration::from_millis(2);
        let requests = lock(&self.requests);
        let first = requests.recv().ok()?;
        let rest = std::iter::from_fn(|| requests.recv_timeout(LINGER).ok());
        Some([first].into_iter().chain(rest).take(self.batch_size).collect())
    }

    fn refresh_for(&self, batch: &[Request]) {
        let (mut runs, mut is_due) = (lock(&self.runs), false);
        for request in batch {
            if !request.run.as_ref().is_some_and(|run| runs.contains(run)) {
                is_due = true;
                runs.extend(request.run.clone());
            }
        }
        while runs.len() > REMEMBERED_RUNS {
            runs.pop_front();
        }
        if is_due {
            lock(&self.renderer).refresh();
        }
    }

    /// Gives each request the sources that its template digest stands for, or hands it back.
    fn with_matching_templates(&self, batch: Vec<Request>) -> Vec<(Request, Arc<Sources>)> {
        let mut checked = HashMap::new();
        let mut matching = Vec::new();
        for request in batch {
            let manifest = &request.order.manifest;
            let (template, Some(wanted)) = (&manifest.template, &manifest.template_digest) else {
                matching.push((request, Arc::default()));
                continue;
            };
            let check = || lock(&self.renderer).check(&manifest.probe()).map(|ours| (ours.digest(), Arc::new(ours)));
            let reason = match checked.entry(template.clone()).or_insert_with(check) {
                Ok((ours, sources)) if ours.to_string() == *wanted => {
                    matching.push((request, Arc::clone(sources)));
                    continue;
                }
                Ok((ours, _)) => format!(
                    "{template}, its files, the fonts or the version differ on the worker: digest {ours}, not {wanted}"
                ),
                Err(failure) => format!("{template} cannot be used on the worker: {failure}"),
            };
            let _ = request.answer.send(Err(self.mismatch(&reason)));
        }
        matching
    }

    /// A file may change between the check and the render, so what counts is what each document really read.
    fn issue(&self, batch: Vec<(Request, Arc<Sources>)>) {
        let manifests: Vec<_> = batch.iter().map(|(request, _)| request.order.manifest.clone()).collect();
        let (mut doubts, mut drafts) = (HashMap::new(), HashMap::new());
        let mut approve = |index: usize, document: &Document| {
            let (Request { order, run, .. }, checked) = &batch[index];
            match doubt(&document.sources, [checked, &order.sources]) {
                Some(doubt) if run.is_some() || matches!(doubt, Doubt::Differs(_)) => {
                    doubts.insert(index, doubt);
                    return Err(Failure::render("its sources are in doubt"));
                }
                _ if order.denies_warnings => deny_warnings(&order.manifest, document)?,
                _ => {}
            }
            if order.is_draft {
                drafts.insert(index, Draft::of(document));
                return Err(Failure::render("it is a draft"));
            }
            Ok(())
        };
        let mut outcomes = self.issuer.issue_if(&manifests, &mut approve).map(Vec::into_iter);
        for (index, (request, _)) in batch.into_iter().enumerate() {
            let result = match (outcomes.as_mut().map(Iterator::next), doubts.remove(&index)) {
                (Err(error), _) => Err(self.hand_back(&error.to_string())),
                (_, Some(Doubt::Differs(name))) => Err(self.mismatch(&format!("{name} differs on the worker"))),
                (_, Some(Doubt::Unconfirmed(question))) => payload(&question),
                // The coordinator has what this worker lacks, and so may another worker.
                (Ok(Some(Outcome::Rejected(failure, _))), None)
                    if failure.code == code::FINISH_UNEQUIPPED && request.run.is_some() =>
                {
                    Err(self.hand_back(&failure.message))
                }
                (Ok(outcome), None) => {
                    drafts.get(&index).map_or_else(|| result_of(outcome.unwrap_or(Outcome::Abandoned)), payload)
                }
            };
            let _ = request.answer.send(result);
        }
    }

    /// The right version may be on its way, so the files are looked at again when the job comes back.
    fn mismatch(&self, reason: &str) -> JobError {
        lock(&self.renderer).refresh();
        self.hand_back(reason)
    }

    fn hand_back(&self, reason: &str) -> JobError {
        self.notices.say("handing jobs back", reason);
        JobError::hand_back(HAND_BACK_DELAY, reason)
    }
}

fn payload(result: &impl serde::Serialize) -> Result<Payload, JobError> {
    Ok(Payload::from_json(&serde_json::to_string(result)?)?)
}

fn result_of(outcome: Outcome) -> Result<Payload, JobError> {
    match outcome {
        Outcome::Done(issued) => payload(&issued),
        Outcome::Rejected(failure, _) => Err(reject(&failure)),
        Outcome::Abandoned => Err(JobError::hand_back(HAND_BACK_DELAY, "the worker is stopping")),
    }
}
