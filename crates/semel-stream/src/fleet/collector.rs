//! One subscription to the queue, which serves every batch of a run.

use std::collections::BTreeMap;
use std::time::Duration;

use semel_client::{Cause, JobHandle, Outcome, Queue, Results};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

use super::notices::Notices;

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(500);
/// When no job has ended for this long, the broker is asked why.
const SILENCE: Duration = Duration::from_secs(3);

pub(super) enum Watch {
    /// Jobs that are about to be pushed, and where each one's outcome goes, with its place among them.
    Pushing(Vec<String>, UnboundedSender<(usize, Outcome)>),
    /// The same jobs, now that the broker has them.
    Pushed(Vec<String>),
}

/// Runs until every sender of `watches` is gone.
pub(super) async fn collect(
    queue: Queue<String>,
    mut results: Results,
    mut watches: UnboundedReceiver<Watch>,
    notices: Notices,
) {
    let mut waiting = BTreeMap::new();
    loop {
        tokio::select! {
            biased;
            watch = watches.recv() => match watch {
                Some(Watch::Pushing(ids, outcomes)) => {
                    results.announce(ids.clone());
                    waiting.extend(ids.into_iter().enumerate().map(|(place, id)| (id, (place, outcomes.clone()))));
                }
                Some(Watch::Pushed(ids)) => results.watch(ids),
                None => return,
            },
            ended = timeout(SILENCE, results.next()), if results.pending() > 0 => match ended {
                Ok(Ok(ended)) => {
                    if let Some((id, outcome)) = ended
                        && let Some((place, outcomes)) = waiting.remove(&id)
                    {
                        let _ = outcomes.send((place, outcome));
                    }
                }
                Ok(Err(error)) => {
                    notices.broker_is_away(&error);
                    sleep(RETRY_PAUSE).await;
                }
                Err(_) => {
                    if let Some(id) = waiting.keys().next() {
                        tokio::spawn(explain_silence(queue.job(id), notices.clone()));
                    }
                }
            },
        }
    }
}

/// A job that is running, or behind others, needs no explanation.
async fn explain_silence(job: JobHandle, notices: Notices) {
    match job.why().await {
        Ok(Some(why)) => match why.cause {
            Cause::NoWorker { .. } => {
                notices.say("waiting for a render worker", format_args!("none serves the queue {}", why.queue));
            }
            Cause::Delay { reason: Some(reason), .. } => notices.say("a worker hands jobs back", reason),
            Cause::QueuePaused => notices.say("waiting for the queue", format_args!("{} is paused", why.queue)),
            _ => {}
        },
        Err(error) if error.is_transient() => notices.broker_is_away(&error),
        Ok(None) | Err(_) => {}
    }
}
