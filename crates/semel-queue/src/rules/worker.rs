//! Workers that announce themselves. Pulling does not depend on it.

use semel_wire::command::{NewWorker, ReqId, WorkerReport};
use semel_wire::limits::{DAY_MS, POLL_MS};
use semel_wire::msgpack::{MapWriter, Nil};
use serde::{Deserialize, Serialize};

use super::{Done, Frame, Ruled, Tx, ok_data, ok_with};
use crate::Call;
use crate::access::forbidden;
use crate::model::id::random_id;
use crate::model::job::Job;
use crate::model::keys::{self, Timer};

const MAX_WORKERS: u32 = 10_000;
/// A worker that has been silent this long is stale.
pub(crate) const STALE_MS: i64 = 30_000;
/// And after this long it is forgotten, since the broker that held its connection may have died.
const FORGET_MS: i64 = 600_000;
const NO_WORKER: &str = "Worker not found";

#[derive(Serialize, Deserialize)]
pub(crate) struct Worker {
    id: String,
    name: String,
    queues: Vec<String>,
    hostname: Option<String>,
    pid: u64,
    pub session: u64,
    pub concurrency: u64,
    pub active: u64,
    pub processed: u64,
    pub failed: u64,
    registered_at: i64,
    last_seen: i64,
    check_at: i64,
}

/// What is remembered of a worker that unregistered, for the sake of the leases that it still had.
#[derive(Serialize, Deserialize)]
struct Departure {
    /// Leases from this time on are those of another worker with the same id.
    until: i64,
    forget_at: i64,
}

impl Worker {
    pub(crate) fn is_live(&self, now: i64) -> bool {
        now - self.last_seen < STALE_MS
    }

    pub(crate) fn write(&self, map: &mut MapWriter<'_>, id_key: &str, now: i64) {
        map.put(id_key, &self.id)
            .put("name", &self.name)
            .put("queues", &self.queues)
            .put("concurrency", self.concurrency)
            .put("hostname", self.hostname.as_deref().unwrap_or("unknown"))
            .put("pid", self.pid)
            .put("status", if self.is_live(now) { "active" } else { "stale" })
            .put("registeredAt", self.registered_at)
            .put("lastSeen", self.last_seen)
            .put("activeJobs", self.active)
            .put("processedJobs", self.processed)
            .put("failedJobs", self.failed)
            .put("currentJob", Nil)
            .put_some("uptime", (id_key == "id").then_some(now - self.registered_at));
    }
}

impl Tx<'_> {
    /// Those that serve a queue of the scope, each with only such queues.
    pub(crate) fn workers(&mut self) -> Done<Vec<Worker>> {
        let stored = self.db.records::<Worker>(keys::workers(), MAX_WORKERS as usize)?;
        let mut workers: Vec<_> = stored.into_iter().map(|(_, worker)| worker).collect();
        if !self.scope.is_everything() {
            workers.iter_mut().for_each(|worker| worker.queues.retain(|queue| self.scope.covers(queue)));
            workers.retain(|worker| !worker.queues.is_empty());
        }
        Ok(workers)
    }

    /// Whether a worker has this id and is not wholly within the scope.
    fn is_anothers_worker(&mut self, id: &str) -> Done<bool> {
        if self.scope.is_everything() {
            return Ok(false);
        }
        let worker = self.db.record::<Worker>(&keys::worker(id))?;
        Ok(worker.is_some_and(|it| it.queues.is_empty() || it.queues.iter().any(|queue| !self.scope.covers(queue))))
    }

    pub(crate) fn has_worker(&mut self, queue: &str) -> Done<bool> {
        Ok(self
            .workers()?
            .iter()
            .any(|worker| worker.is_live(self.now) && worker.queues.iter().any(|name| name == queue)))
    }

    pub(super) fn register_worker(&mut self, call: &Call, new: &NewWorker) -> Ruled<Frame> {
        let id = new.id.clone().unwrap_or_else(|| random_id(self.now, &mut self.local.random));
        if new.id.is_some() && self.is_anothers_worker(&id)? {
            return Err(forbidden(format_args!("a worker of another queue has the id {id}; choose another id")).into());
        }
        let old = if new.id.is_some() { self.forget_worker(&id, |_| true)? } else { None };
        if self.db.meta.workers >= MAX_WORKERS {
            refuse!("There are {MAX_WORKERS} registered workers, which is the limit");
        }
        self.db.meta.workers += 1;
        let (active, processed, failed) = old.map(|old| (old.active, old.processed, old.failed)).unwrap_or_default();
        let worker = Worker {
            id: id.clone(),
            name: new.name.clone(),
            queues: new.queues.clone(),
            hostname: new.hostname.clone(),
            pid: new.pid,
            session: call.session,
            concurrency: new.concurrency,
            active,
            processed,
            failed,
            registered_at: new.started_at.unwrap_or(self.now),
            last_seen: self.now,
            check_at: self.now + FORGET_MS,
        };
        self.db.put_record(keys::worker(&id), &worker);
        self.move_timer(None, Some(worker.check_at), || Timer::Worker(id.clone()));
        if new.id.is_some()
            && let Some(departure) =
                self.db.record::<Departure>(&keys::departure(&id))?.filter(|it| it.until > self.now)
        {
            self.db.put_record(keys::departure(&id), &Departure { until: self.now, ..departure });
        }
        let session = self.local.sessions.entry(call.session).or_default();
        session.workers.insert(id);
        session.leaving = false;
        ok_with(&call.id, |reply| worker.write(&mut reply.map("data"), "workerId", self.now))
    }

    pub(super) fn hear_from_worker(&mut self, id: &ReqId, report: &WorkerReport) -> Ruled<Frame> {
        if self.is_anothers_worker(&report.id)? {
            refuse!("{NO_WORKER}");
        }
        let Some(mut worker) = self.db.record::<Worker>(&keys::worker(&report.id))? else { refuse!("{NO_WORKER}") };
        worker.last_seen = self.now;
        worker.active = report.active.unwrap_or(worker.active);
        worker.processed = report.processed.unwrap_or(worker.processed);
        worker.failed = report.failed.unwrap_or(worker.failed);
        self.db.put_record(keys::worker(&report.id), &worker);
        ok_data(id, "ok", true)
    }

    pub(super) fn unregister_worker(&mut self, call: &Call, id: &str) -> Ruled<Frame> {
        // Even if the worker is unknown: one that stops its heartbeats to finish a long job is forgotten meanwhile.
        if let Some(session) = self.local.sessions.get_mut(&call.session) {
            session.workers.remove(id);
            session.leaving = session.workers.is_empty();
        }
        if self.is_anothers_worker(id)? || self.forget_worker(id, |_| true)?.is_none() {
            refuse!("{NO_WORKER}");
        }
        // Its leases may be on other connections or brokers, and a long poll of its own may still bring it more.
        let departure = Departure { until: self.now + POLL_MS, forget_at: self.now + DAY_MS };
        let earlier = self.db.record::<Departure>(&keys::departure(id))?.map(|earlier| earlier.forget_at);
        self.move_timer(earlier, Some(departure.forget_at), || Timer::Worker(id.to_owned()));
        self.db.put_record(keys::departure(id), &departure);
        ok_data(&call.id, "removed", true)
    }

    /// Whether the worker that holds this job's lease has unregistered.
    pub(super) fn has_departed(&mut self, job: &Job) -> Done<bool> {
        let Some(owner) = job.lease.as_ref().and_then(|lease| lease.owner.as_deref()) else { return Ok(false) };
        let departure = self.db.record::<Departure>(&keys::departure(owner))?;
        Ok(departure.zip(job.started_at).is_some_and(|(departure, started_at)| started_at < departure.until))
    }

    /// Deletes and returns the worker with this id, if it meets the condition.
    pub(super) fn forget_worker(&mut self, id: &str, condition: impl FnOnce(&Worker) -> bool) -> Done<Option<Worker>> {
        let Some(worker) = self.db.record::<Worker>(&keys::worker(id))?.filter(condition) else { return Ok(None) };
        self.db.delete_record(keys::worker(id));
        self.db.meta.workers = self.db.meta.workers.saturating_sub(1);
        self.move_timer(Some(worker.check_at), None, || Timer::Worker(id.to_owned()));
        Ok(Some(worker))
    }

    pub(super) fn check_on_worker(&mut self, id: &str) -> Done {
        let now = self.now;
        self.forget_worker(id, |worker| worker.last_seen + FORGET_MS <= now)?;
        if self.db.record::<Departure>(&keys::departure(id))?.is_some_and(|departure| departure.forget_at <= now) {
            self.db.delete_record(keys::departure(id));
        }
        if let Some(mut worker) = self.db.record::<Worker>(&keys::worker(id))?.filter(|it| it.check_at <= now) {
            worker.check_at = worker.last_seen + FORGET_MS;
            self.db.put_record(keys::worker(id), &worker);
            self.move_timer(None, Some(worker.check_at), || Timer::Worker(id.to_owned()));
        }
        Ok(())
    }
}
