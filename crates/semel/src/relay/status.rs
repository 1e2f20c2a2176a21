//! A relay's health and metrics.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use semel_client::{Connection, outbox};
use semel_once::Database;
use tokio::time::timeout;

use crate::monitor::{Monitored, timestamp};

/// How long a probe or a scrape waits for the broker or the database.
const PATIENCE: Duration = Duration::from_secs(3);
/// A round that takes longer than this is stuck.
const LONGEST_ROUND: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Default)]
pub(super) struct Record {
    pub relayed: u64,
    pub failures: u64,
    pub last_round: Option<SystemTime>,
    pub is_waiting: bool,
}

pub(super) struct Status {
    record: Mutex<Record>,
    interval: Duration,
    broker: Connection,
    /// Not the relay's connection, so that the backlog shows while the relay is stuck.
    database: tokio::sync::Mutex<Database>,
}

impl Status {
    pub(super) fn new(database: Database, broker: Connection, interval: Duration) -> Self {
        Self { record: Mutex::default(), interval, broker, database: database.into() }
    }

    pub(super) fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A relay with an empty outbox does not talk to its broker, and would not notice that it is gone.
    async fn broker_answers(&self) -> bool {
        matches!(timeout(PATIENCE, self.broker.ping()).await, Ok(Ok(_)))
    }

    async fn backlog(&self) -> Option<outbox::Backlog> {
        timeout(PATIENCE, async { outbox::backlog(&mut *self.database.lock().await).await }).await.ok()?.ok()
    }
}

impl Monitored for Status {
    async fn trouble(&self) -> Option<&'static str> {
        let record = *self.record();
        let age = record.last_round.map(|at| at.elapsed().unwrap_or_default());
        if !self.broker_answers().await {
            Some("the broker does not answer")
        } else if record.is_waiting {
            Some("the last round failed")
        } else {
            age.is_none_or(|age| age > self.interval.saturating_add(LONGEST_ROUND))
                .then_some("no round has ended lately")
        }
    }

    async fn metrics(&self, registry: &mut Registry) {
        let (broker_answers, backlog) = tokio::join!(self.broker_answers(), self.backlog());
        let (record, relay) = (*self.record(), registry.sub_registry_with_prefix("semel_relay"));
        relay.register("rows", "Rows that the broker has confirmed", ConstCounter::new(record.relayed));
        relay.register("failures", "Rounds that failed and were tried again", ConstCounter::new(record.failures));
        relay.register(
            "last_success_timestamp_seconds",
            "When a round last ended well, or 0",
            timestamp(record.last_round),
        );
        let mut gauge = |name, help, value: f64| relay.register(name, help, ConstGauge::new(value));
        gauge("broker_up", "Whether the broker answers", broker_answers.into());
        gauge("database_up", "Whether the outbox can be read", backlog.is_some().into());
        if let Some(backlog) = backlog {
            gauge("waiting_rows", "Rows that have yet to be relayed", backlog.waiting as f64);
            gauge("refused_rows", "Rows that were refused and are still there", backlog.refused as f64);
            gauge(
                "oldest_row_age_seconds",
                "How long the oldest waiting row has been there",
                backlog.oldest.as_secs_f64(),
            );
        }
    }
}
