//! What a store holds, and the marks that imports leave in it.

use std::ops::Range;

use serde::Serialize;

use crate::Webhook;
use crate::model::codec;
use crate::model::job::Phase;
use crate::model::keys::{self, Key};
use crate::model::queue::Queue;
use crate::rules::Done;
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

fn each_record(store: &mut dyn Snapshot, mut span: Range<Key>, mut visit: impl FnMut(&Record) -> Done) -> Done {
    while let page @ [.., (last, _)] = &store.scan_records(&span.start[..]..&span.end[..], PAGE)?[..] {
        page.iter().try_for_each(&mut visit)?;
        span.start = keys::after(last);
    }
    Ok(())
}

impl Holdings {
    /// Reads them.
    pub fn of(store: &mut dyn Snapshot) -> Result<Self, StoreError> {
        let mut holdings = Self::default();
        for (_, value) in store.load(&Keys { records: vec![keys::webhooks()], ..Keys::default() })?.records {
            holdings.is_occupied |= !codec::decode::<Vec<Webhook>>(&value)?.is_empty();
        }
        each_record(store, keys::queues(), |(_, value)| codec::decode(value).map(|queue| holdings.add(&queue)))?;
        each_record(store, keys::schedules(), |_| {
            (holdings.counts.schedules, holdings.is_occupied) = (holdings.counts.schedules + 1, true);
            Ok(())
        })?;
        each_record(store, keys::imports(), |(key, _)| {
            holdings.imports.push(key[keys::imports().start.len()..].to_vec());
            Ok(())
        })?;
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
