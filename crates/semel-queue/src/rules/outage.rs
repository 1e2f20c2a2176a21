//! The times in which this broker served nobody, so that a worker's silence in them is not held against its job.

use std::ops::Range;

/// How many of the latest are remembered.
const KEPT: usize = 64;

/// Only its own outages make a broker prolong leases. All brokers live through one of the database, and one that keeps
/// restarting must not stop the others from taking jobs from dead workers.
#[derive(Default)]
pub(crate) struct Outages(Vec<Range<i64>>);

impl Outages {
    /// One that goes on may be noted again, with a later end.
    pub(crate) fn note(&mut self, outage: Range<i64>) {
        self.0.retain(|known| known.start < outage.start || known.end > outage.end);
        self.0.push(outage);
        self.0.drain(..self.0.len().saturating_sub(KEPT));
    }

    /// The end of the last outage that may be why a worker said nothing in the time that it was `allowed`: one that
    /// lasted until the job was `due` for a look, or for a quarter of that time.
    ///
    /// Others do not count, or a broker that stumbles now and then would never take a job from a dead worker.
    pub(super) fn explaining(&self, allowed: Range<i64>, due: i64) -> Option<i64> {
        let is_long =
            |outage: &Range<i64>| outage.end.abs_diff(outage.start) >= allowed.end.abs_diff(allowed.start) / 4;
        let explains = |outage: &&Range<i64>| outage.end > allowed.start && (outage.end >= due || is_long(outage));
        self.0.iter().filter(explains).map(|outage| outage.end).max()
    }

    pub(super) fn last_end(&self) -> Option<i64> {
        self.0.iter().map(|outage| outage.end).max()
    }
}
