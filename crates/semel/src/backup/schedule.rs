//! Taking backups until told to stop, and saying how that goes.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::Plan;
use crate::exit::{Outcome, describe};
use crate::monitor::{self, Monitored, timestamp};
use crate::signal::stop_on_signal;
use crate::terminal::say;

/// How soon a backup that failed is tried again, unless the schedule is quicker.
const RETRY_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default)]
struct Record {
    last_success: Option<SystemTime>,
    last_bytes: u64,
    failures: u64,
    is_failing: bool,
}

struct Status {
    every: Duration,
    started: Instant,
    record: Mutex<Record>,
}

impl Status {
    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The schedule goes on from the newest backup, so a process that keeps restarting does not push out the older ones.
pub(super) fn run(plan: &Plan, every: Duration, http: Option<SocketAddr>) -> Outcome {
    let stop = Arc::new(AtomicBool::new(false));
    stop_on_signal(&stop)?;
    let last_success = plan.backups.latest()?;
    let status = Arc::new(Status {
        every,
        started: Instant::now(),
        record: Mutex::new(Record { last_success, ..Record::default() }),
    });
    if let Some(address) = http {
        monitor::serve(address, status.clone())?;
    }
    // One that is dated ahead says nothing about when it was taken.
    let wait = last_success.and_then(|at| at.elapsed().ok()).map_or(Duration::ZERO, |age| every.saturating_sub(age));
    if !wait.is_zero() {
        say(&format!("the last backup is recent; the next is due in {} s", wait.as_secs() + 1));
    }
    let mut due = Instant::now() + wait;
    while !stop.load(Ordering::Relaxed) {
        let now = Instant::now();
        if now < due {
            std::thread::sleep((due - now).min(Duration::from_millis(100)));
            continue;
        }
        let mut is_stored = false;
        let taken = plan.take(|backup| {
            let mut record = status.record();
            (record.last_success, record.last_bytes, is_stored) = (Some(backup.at), backup.bytes, true);
        });
        due = if is_stored { now + every } else { Instant::now() + every.min(RETRY_PAUSE) };
        let mut record = status.record();
        (record.failures, record.is_failing) = (record.failures + u64::from(taken.is_err()), taken.is_err());
        drop(record);
        if let Err(error) = taken {
            say(&format!("warning: {}; trying again", describe(&*error)));
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Monitored for Status {
    async fn trouble(&self) -> Option<&'static str> {
        let record = *self.record();
        match record.last_success.map(|at| at.elapsed().unwrap_or_default()) {
            _ if record.is_failing => Some("the last attempt failed"),
            None => Some("there is no backup yet"),
            Some(age) => (age > 2 * self.every.max(RETRY_PAUSE)).then_some("the last backup is two intervals old"),
        }
    }

    async fn metrics(&self, registry: &mut Registry) {
        let record = *self.record();
        // Under bunqueue's names too, so that its alert rules go on working.
        for prefix in ["semel_backup", "bunqueue_backup"] {
            let group = registry.sub_registry_with_prefix(prefix);
            let (last, every) = (timestamp(record.last_success), ConstGauge::new(self.every.as_secs_f64()));
            group.register("last_success_timestamp_seconds", "When the newest backup was taken, or 0", last);
            group.register(
                "last_size_bytes",
                "Its size, if this process took it",
                ConstGauge::new(record.last_bytes as f64),
            );
            group.register("interval_seconds", "How often one is due", every);
            group.register(
                "failures",
                "Attempts that failed to store or to delete",
                ConstCounter::new(record.failures),
            );
        }
        for name in ["bunqueue_backup_enabled", "bunqueue_backup_scheduler_running"] {
            registry.register(name, "Always 1", ConstGauge::new(1_u32));
        }
        // Its alert on a stale backup fires only for a target that has been up for two intervals.
        let uptime = ConstGauge::new(self.started.elapsed().as_secs_f64());
        registry.register("bunqueue_uptime_seconds", "How long this process has run", uptime);
    }
}
