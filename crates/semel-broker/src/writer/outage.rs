//! Noticing the times in which the writer loop could serve no worker, so that the engine charges no job for them.

use std::time::Duration;

/// A step of the loop that takes this much longer than planned stood still: the database blocked, or the process did.
const STANDSTILL_MS: i64 = 1000;

/// Times are this machine's, in Unix milliseconds, because a monotonic clock stops while the machine is suspended.
pub(super) struct Outage {
    last_step: i64,
    /// The start of an outage whose end the engine has yet to hear of.
    since: Option<i64>,
    failing: bool,
}

impl Outage {
    pub(super) fn new(now: i64) -> Self {
        Self { last_step: now, since: None, failing: false }
    }

    /// Ends a step of the loop, in which it meant to sleep for so long.
    pub(super) fn step(&mut self, now: i64, sleep: Duration) {
        if now - self.last_step - sleep.as_millis() as i64 >= STANDSTILL_MS {
            self.since.get_or_insert(self.last_step);
        }
        self.last_step = now;
    }

    pub(super) fn failed(&mut self) {
        self.since.get_or_insert(self.last_step);
        self.failing = true;
    }

    /// Only a write ends a failure. A full disk still lets a batch begin.
    pub(super) fn wrote(&mut self) {
        self.failing = false;
    }

    pub(super) fn has_ended(&self) -> bool {
        self.since.is_some() && !self.failing
    }

    /// How long the outage has lasted, if there is one to report.
    pub(super) fn report(&mut self) -> Option<i64> {
        let since = if self.failing { self.since } else { self.since.take() };
        Some((self.last_step - since?).max(0))
    }
}
