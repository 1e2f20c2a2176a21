//! A worker's standing with the broker: its registration and the leases that it holds.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::StreamExt;
use semel_wire::msgpack::Value;
use semel_wire::options::{check_name, check_queue, millis, unix_millis};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::{Lease, Worker, WorkerEvent};
use crate::connection::{Link, Request, lock, shielded};
use crate::{Error, JobState, Listing, OptionError, Payload, time};

/// The most jobs in one command.
pub(super) const BATCH_JOBS: usize = 1000;
/// A broker calls a worker stale after 30 seconds of silence.
const PRESENCE_INTERVAL: Duration = Duration::from_secs(10);
const MIN_HEARTBEAT: Duration = Duration::from_millis(10);
const MIN_LEASE: Duration = Duration::from_millis(100);
const MAX_LEASE: Duration = Duration::from_secs(24 * 3600);
const MAX_POLL: Duration = Duration::from_secs(60);

pub(super) struct Session {
    pub(super) worker: Worker,
    id: String,
    started_at: SystemTime,
    /// The limits on groups that go with every pull.
    group_limits: Option<Payload>,
    /// The generation of the socket on which the worker is registered.
    registered: tokio::sync::Mutex<Option<u64>>,
    /// By the number of the run, because one job can be here twice: under a lost lease and a new one.
    pub(super) held: Mutex<HashMap<u64, Lease>>,
    pub(super) is_shutting_down: AtomicBool,
}

fn check(holds: bool, option: &str, problem: &str) -> Result<(), OptionError> {
    if holds { Ok(()) } else { Err(OptionError::new(option, problem)) }
}

impl Session {
    pub(super) fn new(worker: Worker) -> Result<Self, Error> {
        check_queue(&worker.queue)?;
        check_name("worker name", &worker.name)?;
        check((1..=Worker::MAX_CONCURRENCY).contains(&worker.concurrency), "concurrency", "must be from 1 to 100000")?;
        check((MIN_LEASE..=MAX_LEASE).contains(&worker.lease), "lease", "must be from 100 ms to 24 hours")?;
        check(worker.poll <= MAX_POLL, "poll timeout", "must be at most 60 seconds")?;
        check(worker.group_concurrency != Some(0), "group concurrency", "must be at least 1")?;
        let rate_allows = worker.group_rate_limit.is_none_or(|limit| limit.max > 0 && !limit.per.is_zero());
        check(rate_allows, "group rate limit", "must allow at least one job in a time above zero")?;

        let mut limits = serde_json::Map::new();
        limits.extend(worker.group_concurrency.map(|jobs| ("concurrency".to_owned(), json!(jobs))));
        limits.extend(worker.group_rate_limit.map(|limit| ("limit".to_owned(), json!(limit))));
        let group_limits = (!limits.is_empty()).then(|| Payload::new(&limits)).transpose()?;

        let started_at = SystemTime::now();
        let name: String = worker.name.chars().take(64).collect();
        let id = format!("{name}-{}-{:08x}", std::process::id(), fastrand::u32(..));
        let (registered, held, is_shutting_down) = Default::default();
        Ok(Self { worker, id, started_at, group_limits, registered, held, is_shutting_down })
    }

    pub(super) fn emit(&self, event: WorkerEvent<'_>) {
        if let WorkerEvent::Error { id, error } = event {
            tracing::debug!(queue = self.worker.queue, id, error = error.label(), "a worker's command failed");
        }
        if let Some(listener) = &self.worker.listener {
            shielded(|| listener(event));
        }
    }

    fn report(&self, result: Result<(), Error>) {
        if let Err(error) = result {
            self.emit(WorkerEvent::Error { id: None, error: &error });
        }
    }

    /// The current socket, with the worker registered on it.
    async fn link(&self) -> Result<Arc<Link>, Error> {
        let Worker { connection, name, queue, concurrency, .. } = &self.worker;
        let link = connection.link().await?;
        let mut registered = self.registered.lock().await;
        if *registered != Some(link.generation()) {
            let request = Request::new("RegisterWorker")
                .put("workerId", &self.id)
                .put("name", name)
                .put("queues", [queue])
                .put("concurrency", concurrency)
                .put("hostname", whoami::hostname().ok())
                .put("pid", std::process::id())
                .put("startedAt", unix_millis(self.started_at));
            connection.send(&request, Some(Arc::clone(&link))).await?;
            *registered = Some(link.generation());
        }
        Ok(link)
    }

    /// Asks for up to `count` jobs, and gives each still encoded, with its lease.
    pub(super) async fn pull(&self, count: usize, park: Duration) -> Result<Vec<(Bytes, Lease)>, Error> {
        let Worker { connection, queue, lease, .. } = &self.worker;
        let request = Request::new("PULLB").put("queue", queue).put("count", count).put("owner", &self.id);
        let request = request.put("lockTtl", millis(*lease)).put_some("group", self.group_limits.as_ref()).park(park);
        let reply = connection.send(&request, Some(self.link().await?)).await?;

        let ends = time::after(*lease);
        let jobs = reply.get("jobs").and_then(Value::as_array).ok_or_else(|| reply.malformed("no list of jobs"))?;
        let tokens = reply.field::<Option<Vec<String>>>("tokens")?.unwrap_or_default();
        if tokens.len() != jobs.len() || jobs.len() > count {
            let (jobs, tokens) = (jobs.len(), tokens.len());
            return Err(reply.malformed(format_args!("asked for {count} jobs, and got {jobs} with {tokens} tokens")));
        }
        let leased = jobs.zip(tokens).map(|(job, token)| {
            let id = reply.decode("a job's id", job.get("id").unwrap_or(Value::NIL))?;
            Ok((reply.share(job), Lease::new(connection.clone(), id, token, ends)))
        });
        leased.collect()
    }

    /// Whether a job is to be waited for. One that is ready and not paused after an empty pull is held by a limit.
    pub(super) async fn has_jobs_to_come(&self) -> Result<bool, Error> {
        if !self.worker.waits_for_limits {
            return Ok(false);
        }
        let queue = self.worker.connection.queue::<()>(&self.worker.queue);
        let counts = queue.counts().await?;
        let ready = Listing::new().state(JobState::Waiting).state(JobState::Prioritized);
        let (mut seen, mut paused_groups) = (0, HashSet::new());
        // The first job nearly always settles it, so the pages start small.
        while u64::from(seen) < counts.waiting + counts.prioritized {
            let page_jobs = seen.clamp(1, BATCH_JOBS as u32);
            for job in queue.jobs(ready.clone().offset(seen).limit(page_jobs)).await? {
                let Some(group) = job.group_id else { return Ok(true) };
                if paused_groups.insert(group.clone()) && !queue.group(group).is_paused().await? {
                    return Ok(true);
                }
            }
            seen += page_jobs;
        }
        Ok(false)
    }

    /// Never returns.
    pub(super) async fn keep_alive(&self) {
        let presence = async {
            loop {
                sleep(PRESENCE_INTERVAL).await;
                self.report(self.show_presence().await);
            }
        };
        tokio::join!(presence, self.keep_leases());
    }

    async fn show_presence(&self) -> Result<(), Error> {
        let stats = *lock(&self.worker.stats);
        let request = Request::new("Heartbeat").put("id", &self.id).put("activeJobs", lock(&self.held).len());
        let request = request.put("processed", stats.completed).put("failed", stats.failed);
        match self.worker.connection.send(&request, Some(self.link().await?)).await {
            Err(error) if error.is_not_found() => {
                *self.registered.lock().await = None;
                self.link().await.map(drop)
            }
            result => result.map(drop),
        }
    }

    async fn keep_leases(&self) {
        let Worker { connection, heartbeat, lease, .. } = &self.worker;
        let interval = heartbeat.unwrap_or((*lease / 3).min(PRESENCE_INTERVAL));
        if interval.is_zero() || interval >= *lease {
            return;
        }
        let interval = interval.max(MIN_HEARTBEAT);
        let mut failures = 0;
        loop {
            match connection.link().await {
                // A broker frees young leases when their socket closes, so that is the time to ask which are left.
                Ok(link) if failures == 0 => {
                    if timeout(interval, link.closed()).await.is_ok() {
                        sleep(time::retry_pause(1).min(interval)).await;
                    }
                }
                _ => sleep(time::retry_pause(failures).min(interval)).await,
            }
            let renewed = self.renew_all().await;
            failures = if renewed.is_ok() { 0 } else { failures.saturating_add(1) };
            self.report(renewed);
        }
    }

    async fn renew_all(&self) -> Result<(), Error> {
        let leases: Vec<_> = lock(&self.held).values().filter(|lease| !lease.is_revoked()).cloned().collect();
        for leases in leases.chunks(BATCH_JOBS) {
            let ends = time::after(self.worker.lease);
            let reply = self.worker.connection.call(Lease::request_all("JobHeartbeatB", leases.iter())).await?;
            if reply.data::<usize>("count")? == leases.len() {
                leases.iter().for_each(|lease| lease.renew(ends));
                continue;
            }
            // The reply does not say which were refused.
            let singly: Vec<_> = leases.iter().map(|lease| self.renew(lease, ends)).collect();
            let results: Vec<_> = futures_util::stream::iter(singly).buffer_unordered(32).collect().await;
            results.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(())
    }

    async fn renew(&self, lease: &Lease, ends: Instant) -> Result<(), Error> {
        match self.worker.connection.run(lease.request("JobHeartbeat")).await {
            Ok(()) => lease.renew(ends),
            Err(error @ Error::Refused { .. }) if !error.is_transient() => lease.revoke(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Closing the socket unregisters the worker too, but only this makes it so by the time a shutdown returns.
    pub(super) async fn leave(&self) {
        if self.registered.lock().await.is_some() {
            let request = Request::new("UnregisterWorker").put("workerId", &self.id);
            let _ = timeout(Duration::from_secs(1), self.worker.connection.run(request)).await;
        }
    }
}
