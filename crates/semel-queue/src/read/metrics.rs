//! The stored part of the Prometheus page.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use prometheus_client::registry::Registry;
use semel_wire::job::State;

use crate::Host;
use crate::model::queue::{Queue, Totals};
use crate::rules::schedule::Schedule;
use crate::rules::{Done, Tx};

/// What one scrape found.
struct Scrape {
    /// Each with the milliseconds for which its oldest ready job has been due.
    queues: Vec<(u64, Queue)>,
    schedules: Vec<Schedule>,
    live_workers: usize,
    /// Each id, with how many of its calls are waiting and have failed.
    webhooks: Vec<(String, [u64; 2])>,
    host: Host,
}

impl Tx<'_> {
    /// The text exposition format. A queue's name has no character that would need escaping in a label.
    pub(super) fn prometheus(&mut self, host: &Host) -> Done<String> {
        let (now, queues) = (self.now, self.queues()?);
        let age = |(oldest, queue): (Option<i64>, Queue)| (oldest.map_or(0, |at| (now - at).max(0) as u64), queue);
        let queues = self.with_oldest(queues)?.into_iter().map(age).collect();
        let live_workers = self.workers()?.iter().filter(|worker| worker.is_live(now)).count();
        let schedules = self.schedules()?;
        let backlog = self.webhook_backlog()?;
        let webhooks =
            self.webhooks_in_scope()?.into_iter().map(|hook| (hook.id.clone(), backlog.counts(&hook.id))).collect();
        let (mut registry, mut text) = (Registry::with_prefix("semel"), String::new());
        registry.register_collector(Box::new(Scrape { queues, schedules, live_workers, webhooks, host: host.clone() }));
        // Writing to a string cannot fail.
        _ = prometheus_text::encode(&mut text, &registry);
        Ok(text)
    }
}

impl Collector for Scrape {
    fn encode(&self, mut page: DescriptorEncoder<'_>) -> fmt::Result {
        let label = |queue: &Queue| [("queue", queue.name.to_string())];
        let mut jobs = page.encode_descriptor("jobs", "Jobs by queue and state.", None, Gauge)?;
        for (_, queue) in &self.queues {
            for state in State::ALL {
                let labels = (label(queue), [("state", state.to_string())]);
                jobs.encode_family(&labels)?.encode_gauge(&queue.count(*state))?;
            }
        }
        let help = "How long the oldest ready job has been due.";
        let mut ages = page.encode_descriptor("oldest_ready_job_age_seconds", help, None, Gauge)?;
        for (age_ms, queue) in &self.queues {
            seconds(ages.encode_family(&label(queue))?, *age_ms)?;
        }
        let mut paused = page.encode_descriptor("queue_paused", "Whether the queue is paused.", None, Gauge)?;
        for (_, queue) in &self.queues {
            paused.encode_family(&label(queue))?.encode_gauge(&u32::from(queue.paused))?;
        }
        let mut counter = |name, help, total: fn(&Totals) -> u64| {
            let mut family = page.encode_descriptor(name, help, None, Counter)?;
            self.queues.iter().try_for_each(|(_, queue)| {
                family.encode_family(&label(queue))?.encode_counter::<NoLabelSet, _, u64>(&total(&queue.totals), None)
            })
        };
        counter("jobs_pushed", "Jobs added.", |totals| totals.pushed)?;
        counter("jobs_pulled", "Deliveries to workers.", |totals| totals.pulled)?;
        counter("jobs_completed", "Jobs completed.", |totals| totals.completed)?;
        counter("jobs_failed", "Jobs that failed for good.", |totals| totals.failed)?;
        let mut ticks = |name, help, count: fn(&Schedule) -> u64| {
            let mut family = page.encode_descriptor(name, help, None, Counter)?;
            self.schedules.iter().try_for_each(|schedule| {
                let name = schedule.name().to_owned();
                family
                    .encode_family(&[("schedule", name)])?
                    .encode_counter::<NoLabelSet, _, u64>(&count(schedule), None)
            })
        };
        ticks("schedule_ticks_missed", "Ticks that passed while no broker was at work.", Schedule::missed_ticks)?;
        ticks("schedule_ticks_skipped", "Ticks that added no job for another reason.", Schedule::skipped_ticks)?;
        let mut calls = page.encode_descriptor("webhook_calls", "Stored calls by webhook and state.", None, Gauge)?;
        for (id, counts) in &self.webhooks {
            for (state, count) in ["waiting", "failed"].into_iter().zip(counts) {
                calls.encode_family(&[("webhook", id.as_str()), ("state", state)])?.encode_gauge(count)?;
            }
        }
        for (name, help, value) in [
            ("workers", "Registered workers that are not stale.", self.live_workers as u64),
            ("connections", "Clients connected to this broker.", self.host.connections),
            ("storage_bytes", "The size of the store.", self.host.storage_bytes),
        ] {
            page.encode_descriptor(name, help, None, Gauge)?.encode_gauge(&value)?;
        }
        let uptime = page.encode_descriptor("uptime_seconds", "How long this broker has run.", None, Gauge)?;
        seconds(uptime, self.host.uptime_ms)
    }
}

fn seconds(mut gauge: MetricEncoder<'_>, ms: u64) -> fmt::Result {
    if ms.is_multiple_of(1000) { gauge.encode_gauge(&(ms / 1000)) } else { gauge.encode_gauge(&(ms as f64 / 1000.0)) }
}

impl fmt::Debug for Scrape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scrape").finish_non_exhaustive()
    }
}
