//! The worker's side: jobs in, batches through an issuer, receipts out.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use semel_client::{Job, JobError, Payload, Queue, Worker, WorkerEvent};
use tokio::sync::oneshot;

use super::encode_failure;
use super::notices::{Notices, Notify};
use crate::run::{Issuer, Outcome, RunError};
use crate::{Failure, Manifest, Renderer};

/// One more than a local run keeps in flight, so that a record that hangs does not starve the pool.
const BATCHES: usize = 4;
/// Long enough for another worker to get the job, and for this one not to spin.
const HAND_BACK_DELAY: Duration = Duration::from_secs(2);
/// A frozen worker's jobs go to another after this long.
const LEASE: Duration = Duration::from_secs(15);

type Request = (Manifest, oneshot::Sender<Result<Payload, JobError>>);

/// Issues the manifests in `queue` until `shutdown` is ready, then finishes those in hand.
///
/// A job that this worker cannot do through no fault of the record (another template, a failing output) is handed
/// back uncharged. `renderer` only checks templates. It blocks, and runs `shutdown` on a runtime of its own.
pub fn serve(
    queue: &Queue<Payload>,
    issuer: &dyn Issuer,
    renderer: &mut dyn Renderer,
    shutdown: impl Future<Output = ()> + Send,
    notify: Notify,
) -> Result<(), RunError> {
    let (sender, requests) = mpsc::channel::<Request>();
    let batch_size = (issuer.max_batch_size() * 3 / 2).div_ceil(BATCHES);
    let notices = Notices::new(notify);
    let desk = Desk {
        issuer,
        renderer: Mutex::new(renderer),
        requests: requests.into(),
        batch_size,
        notices: notices.clone(),
    };
    thread::scope(|scope| {
        // Dropped before the scope ends, and with it every sender, which lets the threads go.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let worker = Worker::new(queue, move |job: Job<Payload>| handle(job, sender.clone()));
        for _ in 0..BATCHES {
            thread::Builder::new().spawn_scoped(scope, || desk.work())?;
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

async fn handle(job: Job<Payload>, desk: mpsc::Sender<Request>) -> Result<Payload, JobError> {
    let json = job.data.decode::<String>().unwrap_or_else(|_| job.data.to_json());
    let manifest = serde_json::from_str::<Manifest>(&json);
    let manifest =
        manifest.map_err(|error| reject(&Failure::invalid(format!("the job's data is not a manifest: {error}"))))?;
    manifest.validate().map_err(|error| reject(&error.into()))?;
    let (answer, answered) = oneshot::channel();
    let _ = desk.send((manifest, answer));
    answered.await.unwrap_or_else(|_| Err(JobError::hand_back(HAND_BACK_DELAY, "the worker is stopping")))
}

fn reject(failure: &Failure) -> JobError {
    JobError::unrecoverable(encode_failure(failure))
}

/// Gathers single jobs into batches, so that a worker syncs no more often than a local run.
struct Desk<'a> {
    issuer: &'a dyn Issuer,
    renderer: Mutex<&'a mut dyn Renderer>,
    requests: Mutex<mpsc::Receiver<Request>>,
    batch_size: usize,
    notices: Notices,
}

impl Desk<'_> {
    fn work(&self) {
        while let Some(batch) = self.next_batch() {
            let (manifests, answers): (Vec<_>, Vec<_>) = self.with_matching_templates(batch).into_iter().unzip();
            match self.issuer.issue(&manifests) {
                Ok(outcomes) => answers
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(answer, outcome)| drop(answer.send(result_of(outcome)))),
                Err(error) => {
                    answers.into_iter().for_each(|answer| drop(answer.send(Err(self.hand_back(&error.to_string())))))
                }
            }
        }
    }

    fn next_batch(&self) -> Option<Vec<Request>> {
        const LINGER: Duration = Duration::from_millis(2);
        let requests = self.requests.lock().unwrap_or_else(PoisonError::into_inner);
        let first = requests.recv().ok()?;
        let rest = std::iter::from_fn(|| requests.recv_timeout(LINGER).ok());
        Some([first].into_iter().chain(rest).take(self.batch_size).collect())
    }

    fn with_matching_templates(&self, batch: Vec<Request>) -> Vec<Request> {
        let mut renderer = self.renderer.lock().unwrap_or_else(PoisonError::into_inner);
        let mut checked = HashMap::new();
        let mut matching = Vec::new();
        for (manifest, answer) in batch {
            let mismatch = manifest.template_digest.as_ref().and_then(|wanted| {
                let template = &manifest.template;
                match checked
                    .entry(template.clone())
                    .or_insert_with(|| renderer.check(&manifest.probe()).map(|sources| sources.digest()))
                {
                    Ok(ours) if ours.to_string() == *wanted => None,
                    Ok(ours) => Some(format!(
                        "{template}, its files, the fonts or the version differ on the worker: digest {ours}, not \
                         {wanted}"
                    )),
                    Err(failure) => Some(format!("{template} cannot be used on the worker: {failure}")),
                }
            });
            match mismatch {
                Some(reason) => drop(answer.send(Err(self.hand_back(&reason)))),
                None => matching.push((manifest, answer)),
            }
        }
        matching
    }

    fn hand_back(&self, reason: &str) -> JobError {
        self.notices.say("handing jobs back", reason);
        JobError::hand_back(HAND_BACK_DELAY, reason)
    }
}

fn result_of(outcome: Outcome) -> Result<Payload, JobError> {
    match outcome {
        Outcome::Done(issued) => Ok(Payload::from_json(&serde_json::to_string(&issued)?)?),
        Outcome::Rejected(failure, _) => Err(reject(&failure)),
        Outcome::Abandoned => Err(JobError::hand_back(HAND_BACK_DELAY, "the worker is stopping")),
    }
}
