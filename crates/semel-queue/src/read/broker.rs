//! Questions about the whole broker.

use std::ops::Range;

use semel_wire::command::{BrokerQuery, ReqId};
use semel_wire::msgpack::MapWriter;

use super::queue::write_counts;
use crate::Host;
use crate::model::codec::{self, Stored};
use crate::model::job::Phase;
use crate::model::keys::{self, Key};
use crate::model::queue::{Queue, Totals};
use crate::rules::schedule::{NO_SCHEDULE, Schedule};
use crate::rules::worker::Worker;
use crate::rules::{Done, Frame, Ruled, Tx, ok_data, ok_field, ok_with, refuse};

/// Rates are zero once nothing has happened for this long.
const IDLE_MS: i64 = 5000;

fn megabytes(bytes: u64) -> f64 {
    (bytes as f64 / f64::from(1 << 20) * 100.0).round() / 100.0
}

fn average(total_ms: u64, jobs: u64) -> f64 {
    total_ms as f64 / jobs.max(1) as f64
}

fn write_stats(stats: &mut MapWriter<'_>, queues: &[Queue], host: &Host) {
    let phases = [("waiting", Phase::Ready), ("active", Phase::Active), ("delayed", Phase::Delayed)];
    for (name, phase) in phases.into_iter().chain([("completed", Phase::Completed), ("dlq", Phase::Failed)]) {
        stats.put(name, queues.iter().map(|queue| queue.counts.of(phase)).sum::<u64>());
    }
    stats.put("uptime", host.uptime_ms);
}

fn write_totals(map: &mut MapWriter<'_>, totals: Totals) {
    map.put("totalPushed", totals.pushed).put("totalPulled", totals.pulled);
    map.put("totalCompleted", totals.completed).put("totalFailed", totals.failed);
}

fn write_workers(map: &mut MapWriter<'_>, key: &str, workers: &[Worker], now: i64) {
    let mut list = map.array(key);
    workers.iter().for_each(|worker| worker.write(&mut list.map(), "id", now));
}

impl Tx<'_> {
    /// Straight from the store, a page at a time, so that only the decoded values are held.
    pub(super) fn all<T: Stored>(&mut self, mut span: Range<Key>) -> Done<Vec<T>> {
        const PAGE: usize = 2000;
        let mut values = Vec::new();
        loop {
            let records = self.db.store.scan_records(&span.start[..]..&span.end[..], PAGE)?;
            for (_, value) in &records {
                values.push(codec::decode(value)?);
            }
            let Some((last, _)) = records.get(PAGE - 1) else { return Ok(values) };
            span.start = keys::after(last);
        }
    }

    pub(super) fn queues(&mut self) -> Done<Vec<Queue>> {
        let mut queues: Vec<Queue> = self.all(keys::queues())?;
        queues.retain(|queue| !queue.doomed && self.scope.covers(&queue.name));
        queues.sort_by(|queue, other| queue.name.cmp(&other.name));
        Ok(queues)
    }

    pub(super) fn schedules(&mut self) -> Done<Vec<Schedule>> {
        let mut schedules: Vec<Schedule> = self.all(keys::schedules())?;
        schedules.retain(|schedule| self.scope.covers(schedule.queue()));
        Ok(schedules)
    }

    /// The store's own, which count deleted queues too, or else the sums of the scope's queues.
    pub(super) fn totals(&mut self) -> Done<Totals> {
        if self.scope.is_everything() {
            return Ok(self.db.meta.totals);
        }
        Ok(self.queues()?.iter().fold(Totals::default(), |sum, Queue { totals, .. }| Totals {
            pushed: sum.pushed + totals.pushed,
            pulled: sum.pulled + totals.pulled,
            completed: sum.completed + totals.completed,
            failed: sum.failed + totals.failed,
            waited_ms: sum.waited_ms.saturating_add(totals.waited_ms),
            ran_ms: sum.ran_ms.saturating_add(totals.ran_ms),
        }))
    }

    /// How fast one of the totals has grown in the last second or two. That is sampled only for the whole store.
    fn per_second(&self, total: fn(&Totals) -> u64) -> f64 {
        if !self.scope.is_everything() {
            return 0.0;
        }
        let [older, newer] = self.db.meta.samples;
        let (since, then) = if self.now - newer.0 >= 1000 || newer.0 - older.0 > IDLE_MS { newer } else { older };
        let grown =
            if self.now - newer.0 > IDLE_MS { 0 } else { total(&self.db.meta.totals).saturating_sub(total(&then)) };
        (grown as f64 * 100_000.0 / (self.now - since).max(1000) as f64).round() / 100.0
    }

    fn write_rates(&self, map: &mut MapWriter<'_>) {
        map.put("pushPerSec", self.per_second(|totals| totals.pushed))
            .put("pullPerSec", self.per_second(|totals| totals.pulled));
    }

    pub(super) fn read_broker(&mut self, id: &ReqId, host: &Host, query: &BrokerQuery) -> Ruled<Frame> {
        match query {
            BrokerQuery::Queues => {
                ok_field(id, "queues", self.queues()?.iter().map(|queue| &*queue.name).collect::<Vec<_>>())
            }
            BrokerQuery::Overview(name) => self.read_overview(id, name.as_deref()),
            BrokerQuery::Throughput(name, minutes) => self.read_throughput(id, name.as_deref(), *minutes),
            BrokerQuery::Schedule(name) => match self.find_schedule(name)? {
                Some(schedule) => ok_field(id, "cron", schedule),
                None => refuse!("{NO_SCHEDULE}"),
            },
            BrokerQuery::Schedules => ok_field(id, "crons", self.schedules()?),
            BrokerQuery::Workers => self.read_workers(id),
            BrokerQuery::Webhooks => self.list_webhooks(id),
            BrokerQuery::Stats => {
                let (queues, totals) = (self.queues()?, self.totals()?);
                ok_with(id, |reply| {
                    let mut stats = reply.map("stats");
                    write_stats(stats.put("failed", totals.failed), &queues, host);
                    self.write_rates(&mut stats);
                })
            }
            BrokerQuery::Metrics => {
                let totals = self.totals()?;
                ok_with(id, |reply| {
                    let mut metrics = reply.map("metrics");
                    write_totals(&mut metrics, totals);
                    metrics
                        .put("avgLatencyMs", average(totals.waited_ms, totals.pulled))
                        .put("avgProcessingMs", average(totals.ran_ms, totals.completed))
                        .put("memoryUsageMb", megabytes(host.memory_bytes))
                        .put("sqliteSizeMb", megabytes(host.storage_bytes))
                        .put("activeConnections", host.connections);
                })
            }
            BrokerQuery::Prometheus => ok_data(id, "metrics", self.prometheus(host)?),
            BrokerQuery::DashboardOverview => self.read_dashboard_overview(id, host),
            BrokerQuery::DashboardQueues => {
                let queues = self.queues()?;
                ok_with(id, |reply| {
                    let mut data = reply.map("data");
                    let mut list = data.put("timestamp", self.now).array("queues");
                    for Queue { name, paused, counts, .. } in &queues {
                        list.map()
                            .put("name", &**name)
                            .put("waiting", counts.of(Phase::Ready) - counts.prioritized)
                            .put("prioritized", counts.prioritized)
                            .put("delayed", counts.of(Phase::Delayed))
                            .put("active", counts.of(Phase::Active))
                            .put("dlq", counts.of(Phase::Failed))
                            .put("completed", counts.of(Phase::Completed))
                            .put("waiting-children", counts.of(Phase::Blocked))
                            .put("paused", paused);
                    }
                })
            }
        }
    }

    fn read_overview(&mut self, id: &ReqId, name: Option<&str>) -> Ruled<Frame> {
        let mut queues = match name {
            Some(name) => vec![self.queue_named(name)?],
            None => self.queues()?,
        };
        queues.retain(|queue| queue.id != 0);
        let queues = self.with_oldest(queues)?;
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            let mut list = data.put("timestamp", self.now).array("queues");
            for (oldest, queue) in &queues {
                let mut entry = list.map();
                entry.put("name", &*queue.name).put("paused", queue.paused).put("oldestReadyAt", oldest);
                entry
                    .put("rateLimit", queue.rate_at(self.now).map(|limit| limit.rate))
                    .put("concurrencyLimit", queue.concurrency);
                write_counts(queue, &mut entry.map("counts"));
                let Totals { pushed, pulled, completed, failed, .. } = queue.totals;
                entry
                    .map("totals")
                    .put("pushed", pushed)
                    .put("pulled", pulled)
                    .put("completed", completed)
                    .put("failed", failed);
            }
        })
    }

    fn read_workers(&mut self, id: &ReqId) -> Ruled<Frame> {
        let (now, workers) = (self.now, self.workers()?);
        let sum = |count: &dyn Fn(&Worker) -> u64| workers.iter().map(count).fold(0, u64::saturating_add);
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            write_workers(&mut data, "workers", &workers, now);
            data.map("stats")
                .put("total", workers.len())
                .put("active", sum(&|worker| worker.is_live(now).into()))
                .put("totalProcessed", sum(&|worker| worker.processed))
                .put("totalFailed", sum(&|worker| worker.failed))
                .put("activeJobs", sum(&|worker| worker.active))
                .put("concurrencySlots", sum(&|worker| worker.concurrency));
        })
    }

    fn read_dashboard_overview(&mut self, id: &ReqId, host: &Host) -> Ruled<Frame> {
        let (queues, workers, schedules) = (self.queues()?, self.workers()?, self.schedules()?);
        let (now, totals, webhooks) = (self.now, self.totals()?, self.webhooks_in_scope()?);
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            data.put("timestamp", now).put("crons", &schedules);
            let enabled = webhooks.iter().filter(|webhook| webhook.enabled).count();
            data.map("webhooks").put("total", webhooks.len()).put("enabled", enabled);
            let mut stats = data.map("stats");
            write_stats(&mut stats, &queues, host);
            write_totals(&mut stats, totals);
            drop(stats);
            let (completed, failed) =
                (self.per_second(|totals| totals.completed), self.per_second(|totals| totals.failed));
            self.write_rates(data.map("throughput").put("completePerSec", completed).put("failPerSec", failed));
            let (waited, ran) = (average(totals.waited_ms, totals.pulled), average(totals.ran_ms, totals.completed));
            data.map("latency").map("averages").put("waitMs", waited).put("runMs", ran);
            data.map("memory").put("rss", megabytes(host.memory_bytes));
            data.map("collections")
                .put("queues", queues.len())
                .put("workers", workers.len())
                .put("crons", schedules.len());
            data.map("storage").put("error", &host.storage_error).put("bytes", host.storage_bytes);
            let live = workers.iter().filter(|worker| worker.is_live(now)).count();
            write_workers(data.map("workers").put("total", workers.len()).put("active", live), "list", &workers, now);
        })
    }
}
