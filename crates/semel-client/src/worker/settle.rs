//! Telling the broker how runs ended, and believing only what it confirms.

use std::sync::atomic::Ordering;

use futures_util::future::join_all;
use semel_wire::options::millis;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::error::Fate;
use super::session::Session;
use super::{JobError, Lease, WorkerEvent};
use crate::connection::{Reply, Request, lock};
use crate::{Error, Payload, time};

/// A run that is still in the session's table of held leases.
pub(super) struct Run {
    pub(super) number: u64,
    pub(super) lease: Lease,
}

pub(super) struct Completion {
    pub(super) run: Run,
    pub(super) result: Option<Payload>,
}

impl Session {
    /// Acknowledges any number of jobs with one command.
    pub(super) async fn complete(&self, batch: Vec<Completion>) {
        if let [only] = &batch[..] {
            return self.complete_one(only).await;
        }
        // Every job of a worker has a result, or none has.
        let results: Option<Vec<_>> = batch.iter().map(|job| job.result.as_ref()).collect();
        let request = Lease::request_all("ACKB", batch.iter().map(|job| &job.run.lease)).put_some("results", results);
        match self.insist(&request, &batch[0].run.lease).await.and_then(|reply| applied_each(&reply, &batch)) {
            Ok(applied) => {
                batch.iter().zip(applied).for_each(|(job, applied)| self.conclude(&job.run, None, Ok(applied)))
            }
            // bunqueue refuses a whole batch for one stale lease.
            Err(error @ Error::Refused { .. }) if !error.is_transient() => {
                join_all(batch.iter().map(|job| self.complete_one(job))).await;
            }
            Err(error) => batch.iter().for_each(|job| self.conclude(&job.run, None, Err(&error))),
        }
    }

    async fn complete_one(&self, job: &Completion) {
        self.settle(&job.run, None, job.run.lease.request("ACK").put_some("result", job.result.as_ref())).await;
    }

    pub(super) async fn give_back(&self, run: Run, error: JobError) {
        let request = match error.fate() {
            // Not `MoveToWait`, which on bunqueue would also revive a job that has failed for good in the meantime.
            Fate::HandBack(delay) => {
                run.lease.request("MoveToDelayed").put("delay", millis(delay)).put("reason", error.to_string())
            }
            Fate::Retry | Fate::GiveUp => {
                let request = run.lease.request("FAIL").put("error", error.to_string()).put("stack", error.stack());
                request.put("unrecoverable", error.is_unrecoverable())
            }
        };
        self.settle(&run, Some(&error), request).await;
    }

    async fn settle(&self, run: &Run, failure: Option<&JobError>, request: Request) {
        let applied = self.insist(&request, &run.lease).await.and_then(|reply| applied(&reply));
        self.conclude(run, failure, applied.as_ref().copied());
    }

    /// Repeats a request while the broker is away. Its token keeps it from applying twice.
    ///
    /// An outcome that is dropped gets its job charged as stalled, so this outlasts any outage. It gives up after the
    /// length of a lease only in a shutdown, or when heartbeats get through and this request does not.
    async fn insist(&self, request: &Request, lease: &Lease) -> Result<Reply, Error> {
        let mut give_up = time::after(self.worker.lease);
        let mut failures = 0_u32;
        loop {
            let result = self.worker.connection.send(request, None).await;
            if lease.is_lost() && !lease.is_revoked() && !self.is_shutting_down.load(Ordering::Relaxed) {
                give_up = time::after(self.worker.lease);
            }
            match result {
                Err(error) if error.is_transient() && Instant::now() < give_up => failures = failures.saturating_add(1),
                result => return result,
            }
            sleep(time::retry_pause(failures)).await;
        }
    }

    /// The only place that counts or announces an outcome, and the lease leaves the table whatever the broker said.
    fn conclude(&self, run: &Run, failure: Option<&JobError>, applied: Result<bool, &Error>) {
        lock(&self.held).remove(&run.number);
        let id = run.lease.job_id();
        let mut stats = lock(&self.worker.stats);
        let event = match (applied, failure) {
            (Ok(false), _) => return,
            (Err(error), _) => WorkerEvent::Error { id: Some(id), error },
            (Ok(true), None) => {
                stats.completed += 1;
                WorkerEvent::Completed { id }
            }
            (Ok(true), Some(reason)) if matches!(reason.fate(), Fate::HandBack(_)) => {
                stats.handed_back += 1;
                WorkerEvent::HandedBack { id, reason }
            }
            (Ok(true), Some(error)) => {
                stats.failed += 1;
                WorkerEvent::Failed { id, error }
            }
        };
        drop(stats);
        self.emit(event);
    }
}

/// Whether the broker applied a single outcome.
fn applied(reply: &Reply) -> Result<bool, Error> {
    #[derive(Deserialize)]
    struct Evidence<'a> {
        applied: bool,
        reason: Option<&'a str>,
    }
    match reply.field("data")? {
        None | Some(Evidence { applied: true, .. }) => Ok(true),
        Some(Evidence { applied: false, reason: Some("already-finalized") }) => Ok(false),
        Some(Evidence { reason, .. }) => Err(reply.malformed(format_args!("not applied, for the reason {reason:?}"))),
    }
}

/// Whether the broker applied each acknowledgement of a batch.
fn applied_each(reply: &Reply, batch: &[Completion]) -> Result<Vec<bool>, Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Evidence<'a> {
        #[serde(borrow)]
        ignored_ids: Vec<&'a str>,
        ignored_indices: Vec<usize>,
    }
    let mut applied = vec![true; batch.len()];
    if let Some(Evidence { ignored_ids, ignored_indices }) = reply.field("data")? {
        let at_indices = ignored_indices.iter().map(|&index| batch.get(index).map(|job| job.run.lease.job_id()));
        if !at_indices.eq(ignored_ids.into_iter().map(Some)) {
            return Err(reply.malformed("the ignored ids and indices do not match what was sent"));
        }
        ignored_indices.into_iter().for_each(|index| applied[index] = false);
    }
    Ok(applied)
}
