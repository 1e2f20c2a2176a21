//! What a store holds, and the marks that imports leave in it.

use serde::Serialize;

use crate::Webhook;
use crate::model::job::Phase;
use crate::model::queue::{Meta, Queue};
use crate::model::{codec, keys};
use crate::store::{Keys, Record, Snapshot, StoreError};

const PAGE: usize = 2000;

/// How many there are of each thing, in all queues.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Jobs that are due, with a priority or without, and paused or not.
    pub waiting: u64,
    /// Jobs whose time lies ahead.
    pub delayed: u64,
    /// Jobs that were pulled and not settled.
    pub active: u64,
    /// Jobs that wait for others.
    pub waiting_children: u64,
    /// Completed jobs that are kept.
    pub completed: u64,
    /// Dead letters.
    pub failed: u64,
    /// Schedules.
    pub schedules: u64,
    /// Queues that are paused.
    pub paused_queues: u64,
}

impl Counts {
    /// The jobs in all states.
    pub fn jobs(&self) -> u64 {
        self.waiting + self.delayed + self.active + self.waiting_children + self.completed + self.failed
    }
}

/// What a store holds.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holdings {
    /// Its jobs and schedules.
    pub counts: Counts,
    /// Whether it has a queue, a schedule or a webhook. A store on which a broker has only been started has none.
    pub is_occupied: bool,
    /// The digest of each source that it was filled from, directly or through other stores.
    pub imports: Vec<Vec<u8>>,
}

impl Holdings {
    /// Reads them.
    pub fn of(store: &mut dyn Snapshot) -> Result<Self, StoreError> {
        let mut holdings = Self::default();
        let records = vec![keys::webhooks(), keys::meta()];
        for (key, value) in store.load(&Keys { records, ..Keys::default() })?.records {
            if key == keys::meta() {
                holdings.counts.schedules = codec::decode::<Meta>(&value)?.schedules.into();
            } else {
                holdings.is_occupied |= !codec::decode::<Vec<Webhook>>(&value)?.is_empty();
            }
        }
        holdings.is_occupied |= holdings.counts.schedules > 0;
        let mut span = keys::queues();
        while let page @ [.., (last, _)] = &store.scan_records(&span.start[..]..&span.end[..], PAGE)?[..] {
            for (_, value) in page {
                holdings.add(&codec::decode(value)?);
            }
            span.start = keys::after(last);
        }
        let span = keys::imports();
        let marks = store.scan_records(&span.start[..]..&span.end[..], usize::MAX)?;
        holdings.imports = marks.into_iter().map(|(key, _)| key[span.start.len()..].to_vec()).collect();
        Ok(holdings)
    }

    fn add(&mut self, queue: &Queue) {
        self.is_occupied = true;
        if queue.doomed {
            return;
        }
        let counts = &mut self.counts;
        counts.waiting += queue.counts.of(Phase::Ready);
        counts.delayed += queue.counts.of(Phase::Delayed);
        counts.active += queue.counts.of(Phase::Active);
        counts.waiting_children += queue.counts.of(Phase::Blocked);
        counts.completed += queue.counts.of(Phase::Completed);
        counts.failed += queue.counts.of(Phase::Failed);
        counts.paused_queues += u64::from(queue.paused);
    }

    /// The record which says that the source with this digest was imported at `now`. No command removes it.
    pub fn mark(digest: &[u8], now: i64) -> Record {
        (keys::import(digest), codec::encode(&now).into())
    }
}
