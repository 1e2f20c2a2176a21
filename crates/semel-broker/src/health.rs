//! What the writer loop reports about itself and its storage.

use std::sync::Mutex;
use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;
use semel_queue::store::StoreError;
use semel_wire::command::Write;

use crate::clock::system_time_ms;
use crate::lock;

const COMMIT_SECONDS: &[f64] = &[0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0];
const BATCH_JOBS: &[f64] = &[1.0, 4.0, 16.0, 64.0, 256.0, 1024.0, 4096.0];
/// The buckets of bunqueue's histograms, which a query may name.
const REPLY_SECONDS: &[f64] =
    &[0.0001, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0];

/// The commands whose replies are timed.
#[derive(Clone, Copy)]
pub(crate) enum Timed {
    Push,
    Pull,
    Ack,
}

impl Timed {
    pub(crate) fn of(write: &Write) -> Option<Self> {
        match write {
            Write::Push(_) => Some(Self::Push),
            Write::Pull(_) => Some(Self::Pull),
            Write::Ack(_) | Write::AckMany(_) => Some(Self::Ack),
            _ => None,
        }
    }
}

/// A storage fault that has not been followed by a successful write.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Fault {
    pub(crate) disk_full: bool,
    /// When the first write failed, in Unix milliseconds.
    pub(crate) since: i64,
}

impl Fault {
    /// What clients may know. The database's own words go to the log only.
    pub(crate) fn summary(self) -> &'static str {
        if self.disk_full { "Storage is full" } else { "Storage is failing" }
    }
}

pub(crate) struct Health {
    fault: Mutex<Option<Fault>>,
    /// The time to write and sync each batch that wrote something.
    pub(crate) commit_seconds: Histogram,
    /// The jobs that the commands of each such batch named.
    pub(crate) commit_jobs: Histogram,
    /// The time from a command's arrival to its reply, in the order of [`Timed`].
    pub(crate) reply_seconds: [Histogram; 3],
}

impl Health {
    pub(crate) fn new() -> Self {
        Self {
            fault: Mutex::new(None),
            commit_seconds: Histogram::new(COMMIT_SECONDS.iter().copied()),
            commit_jobs: Histogram::new(BATCH_JOBS.iter().copied()),
            reply_seconds: std::array::from_fn(|_| Histogram::new(REPLY_SECONDS.iter().copied())),
        }
    }

    pub(crate) fn fault(&self) -> Option<Fault> {
        *lock(&self.fault)
    }

    pub(crate) fn committed(&self, took: Duration, jobs: usize) {
        self.commit_seconds.observe(took.as_secs_f64());
        self.commit_jobs.observe(jobs as f64);
    }

    pub(crate) fn replied(&self, command: Option<Timed>, took: Duration) {
        if let Some(command) = command {
            self.reply_seconds[command as usize].observe(took.as_secs_f64());
        }
    }

    /// Logs the first of a run of faults as an error, so that an outage does not flood the log.
    pub(crate) fn failed(&self, error: &StoreError) {
        let mut fault = lock(&self.fault);
        match *fault {
            Some(_) => tracing::debug!(%error, "storage is still failing"),
            None => tracing::error!(%error, "cannot write; commands that need to will fail"),
        }
        let since = fault.map_or_else(system_time_ms, |fault| fault.since);
        *fault = Some(Fault { disk_full: matches!(error, StoreError::Full(_)), since });
    }

    pub(crate) fn recovered(&self) {
        if lock(&self.fault).take().is_some() {
            tracing::info!("storage works again");
        }
    }
}
