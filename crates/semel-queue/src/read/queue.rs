//! Questions about a queue or one of its groups. Counts are stored, so their cost does not grow with the backlog.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use semel_wire::command::{DeadFilter, Group, GroupQuery, Page, QueueQuery, ReqId};
use semel_wire::job::State;
use semel_wire::msgpack::MapWriter;

use super::listing::fit;
use crate::model::job::Phase;
use crate::model::keys;
use crate::model::queue::{Minute, Queue};
use crate::rules::{Done, Frame, Ruled, Tx, ok_data, ok_field, ok_with};

/// The time left of a limit that does not exist.
const NO_LIMIT: i64 = -2;
const PREVIEW_DEAD_LETTERS: usize = 10;
/// How many priorities other than zero a reply counts, from the lowest number up.
const COUNTED_PRIORITIES: usize = 10_000;

pub(super) fn write_counts(queue: &Queue, counts: &mut MapWriter<'_>) {
    for &state in State::ALL {
        counts.put(state.name(), queue.count(state));
    }
}

fn queued(queue: &Queue) -> u64 {
    queue.counts.of(Phase::Ready) + queue.counts.of(Phase::Delayed)
}

fn write_priorities(priorities: &[(i64, u64)], counts: &mut MapWriter<'_>) {
    priorities.iter().for_each(|(priority, count)| _ = counts.put(&priority.to_string(), count));
}

impl Tx<'_> {
    /// A queue that does not exist reads as an empty one. No queue has its id, zero.
    pub(super) fn queue_named(&mut self, name: &str) -> Done<Queue> {
        match self.find_queue(name)? {
            Some(id) => self.db.queue(id).cloned(),
            None => Ok(Queue { name: name.into(), ..Queue::default() }),
        }
    }

    pub(super) fn read_queue(&mut self, id: &ReqId, name: &str, query: &QueueQuery) -> Ruled<Frame> {
        let queue = &self.queue_named(name)?;
        match query {
            QueueQuery::Jobs(page) => {
                let listed = self.list(queue, page)?;
                self.read_jobs(id, queue, listed)
            }
            QueueQuery::Counts => ok_with(id, |reply| write_counts(queue, &mut reply.map("counts"))),
            QueueQuery::CountsPerPriority => {
                let priorities = self.priorities(queue)?;
                let truncated = priorities.iter().map(|(_, count)| count).sum::<u64>() < queued(queue);
                ok_with(id, |reply| {
                    reply.put("queue", name).put_some("truncated", truncated.then_some(true));
                    write_priorities(&priorities, &mut reply.map("counts"));
                })
            }
            QueueQuery::Count => ok_field(id, "count", queued(queue)),
            QueueQuery::IsPaused => ok_field(id, "paused", queue.paused),
            QueueQuery::Limits(max_jobs) => self.read_limits(id, queue, *max_jobs),
            QueueQuery::StallConfig => ok_with(id, |reply| {
                let config = queue.stall.unwrap_or_default();
                reply
                    .map("config")
                    .put("enabled", config.enabled)
                    .put("stallInterval", config.interval)
                    .put("maxStalls", config.max_stalls)
                    .put("gracePeriod", config.grace_period);
            }),
            QueueQuery::DlqConfig => ok_with(id, |reply| {
                reply
                    .map("config")
                    .put("autoRetry", queue.dlq.auto_retry)
                    .put("autoRetryInterval", queue.dlq.auto_retry_interval)
                    .put("maxAutoRetries", queue.dlq.max_auto_retries)
                    .put("maxAge", queue.dlq.max_age)
                    .put("maxEntries", queue.dlq.max_entries);
            }),
            QueueQuery::DeadLetters(filter, limit, asc) => {
                let listed = self.dead_letters(queue, filter, None, *limit, *asc)?;
                self.read_dead_letters(id, queue, listed)
            }
            QueueQuery::DlqStats => self.read_dead_stats(id, queue),
            QueueQuery::DeduplicationHolder(key) => {
                ok_data(id, "jobId", self.dedup_holder(queue.id, key)?.as_ref().map(|job| job.id()))
            }
            QueueQuery::GroupedCount => ok_data(id, "count", queue.counts.grouped),
            QueueQuery::Metrics(end, part) => self.read_minutes(id, queue, *end == State::Completed, part),
            QueueQuery::TrimEvents => ok_data(id, "removed", 0),
            QueueQuery::Dashboard(jobs) => self.read_dashboard(id, queue, *jobs),
        }
    }

    fn priorities(&mut self, queue: &Queue) -> Done<Vec<(i64, u64)>> {
        let stored = self.db.records::<u64>(keys::priorities(queue.id), COUNTED_PRIORITIES)?;
        let mut counts: Vec<_> = stored.into_iter().map(|(key, count)| (keys::priority_of(&key), count)).collect();
        let others = queued(queue).saturating_sub(queue.counts.with_priority);
        counts.extend((others > 0).then_some((0, others)));
        counts.sort_unstable();
        Ok(counts)
    }

    fn read_limits(&self, id: &ReqId, queue: &Queue, max_jobs: Option<u64>) -> Ruled<Frame> {
        let (now, limit) = (self.now, queue.rate_at(self.now));
        let ttl = limit.map_or(NO_LIMIT, |limit| {
            let spent = limit.window.used_at(now) >= limit.rate.max.max(max_jobs.unwrap_or(0));
            (limit.lifts_at.unwrap_or(if spent { limit.window.ends_at } else { now }) - now).max(0)
        });
        ok_with(id, |reply| {
            reply
                .map("data")
                .map("limits")
                .put("rateLimit", limit.map(|limit| limit.rate))
                .put("rateLimitTtl", ttl)
                .put("concurrencyLimit", queue.concurrency)
                .put("maxed", queue.free_slots() == 0);
        })
    }

    /// Counts by the minute, from the last in which a job ended this way back to the first that is remembered.
    fn read_minutes(
        &mut self,
        id: &ReqId,
        queue: &Queue,
        completed: bool,
        part: &RangeInclusive<usize>,
    ) -> Ruled<Frame> {
        let past = self.db.records::<Minute>(keys::minutes(queue.id), Minute::KEPT as usize)?;
        let minutes: BTreeMap<_, _> = (past.iter().map(|(_, minute)| minute).chain([&queue.minute]))
            .map(|minute| (minute.number, if completed { minute.completed } else { minute.failed }))
            .filter(|&(number, count)| count > 0 && number > queue.minute.number - Minute::KEPT)
            .collect();
        let span = minutes.keys().next().zip(minutes.keys().next_back()).map_or(0..0, |(first, last)| *first..last + 1);
        let counts: Vec<_> = span.rev().map(|number| minutes.get(&number).copied().unwrap_or(0)).collect();
        let shown: Vec<_> =
            counts.iter().enumerate().filter(|(index, _)| part.contains(index)).map(|(_, count)| count).collect();
        let (total, last_at) = match completed {
            true => (queue.totals.completed, queue.last_completed_at),
            false => (queue.totals.failed, queue.last_failed_at),
        };
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            data.put("data", shown).put("count", counts.len());
            data.map("meta").put("count", total).put("prevTS", last_at).put("prevCount", counts.first().unwrap_or(&0));
        })
    }

    fn read_dashboard(&mut self, id: &ReqId, queue: &Queue, jobs_of_each: Option<usize>) -> Ruled<Frame> {
        let priorities = self.priorities(queue)?;
        let mut dead = self.dead_letters(queue, &DeadFilter::default(), None, PREVIEW_DEAD_LETTERS, true)?.jobs;
        fit(&mut dead, 1);
        let dead = self.show(dead)?;
        let mut lists = Vec::new();
        if let Some(limit) = jobs_of_each {
            for state in [State::Waiting, State::Active, State::Delayed, State::Paused] {
                let page = Page { states: vec![state], offset: 0, limit, ascending: true };
                lists.push((state, self.list(queue, &page)?.jobs));
            }
        }
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            data.put("name", &*queue.name).put("paused", queue.paused).put("timestamp", self.now);
            let (completed, failed) = (queue.totals.completed, queue.totals.failed);
            write_counts(queue, data.map("counts").put("totalCompleted", completed).put("totalFailed", failed));
            write_priorities(&priorities, &mut data.map("priorityCounts"));
            let mut preview = data.array("dlqPreview");
            for shown in &dead {
                let job = &shown.job;
                preview
                    .map()
                    .put("id", job.id())
                    .put("data", shown.body().data)
                    .put("attempts", job.attempts)
                    .put("createdAt", job.created_at);
            }
            drop(preview);
            if lists.is_empty() {
                return;
            }
            let mut by_state = data.map("jobs");
            for (state, jobs) in &lists {
                let mut list = by_state.array(state.name());
                for job in jobs {
                    let mut summary = list.map();
                    summary.put("id", job.id()).put("priority", job.priority).put("createdAt", job.created_at);
                    summary
                        .put("runAt", job.run_at)
                        .put("attempts", job.attempts)
                        .put("progress", job.extra().progress);
                }
            }
        })
    }

    pub(super) fn read_group(&mut self, id: &ReqId, which: &Group, query: GroupQuery) -> Ruled<Frame> {
        let (now, queue) = (self.now, self.find_queue(&which.queue)?.unwrap_or(0));
        let group = self.group(queue, &which.id)?;
        match query {
            GroupQuery::Pending => ok_data(id, "count", group.pending),
            GroupQuery::Active => ok_data(id, "count", group.active),
            GroupQuery::Rate => ok_data(id, "limit", group.overrides.rate),
            GroupQuery::Concurrency => ok_data(id, "concurrency", group.overrides.concurrency),
            GroupQuery::IsPaused => ok_data(id, "paused", group.paused),
            GroupQuery::RateTtl(max_jobs) => {
                let ttl = match group.window.used_at(now) {
                    _ if now < group.held_until => group.held_until - now,
                    0 => NO_LIMIT,
                    used if used < max_jobs.unwrap_or(0) => 0,
                    _ => group.window.ends_at - now,
                };
                ok_data(id, "ttl", ttl)
            }
        }
    }
}
