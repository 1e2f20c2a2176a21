//! A queue's record, and the one record of the whole store.

use std::ops::Range;
use std::sync::Arc;

use semel_wire::command::{GroupLimits, Rate};
use semel_wire::job::State;
use serde::{Deserialize, Serialize};

use super::codec;
use super::job::Phase;
use super::keys::{self, Key};
use crate::store::JobKey;

/// Never used twice: an obliterated queue comes back under a new one.
pub(crate) type QueueId = u32;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Meta {
    pub last_job: JobKey,
    pub last_queue: QueueId,
    pub queues: u32,
    pub schedules: u32,
    pub workers: u32,
    /// The age and count limits for completed jobs that the queues' timers were set for.
    pub retention: (Option<i64>, Option<u64>),
    pub totals: Totals,
    /// The totals at two recent times, a second or more apart, the older first.
    pub samples: [(i64, Totals); 2],
    /// When any broker last started, or came back from an outage.
    #[serde(deserialize_with = "codec::appended", skip_serializing_if = "codec::is_default")]
    pub resumed_at: i64,
    /// How many rows have steps. While any has, this record is in the format that keeps release 0.1.0 out.
    #[serde(skip)]
    pub journals: u64,
}

/// Counts that only grow.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Totals {
    pub pushed: u64,
    pub pulled: u64,
    pub completed: u64,
    /// Jobs that failed for good.
    pub failed: u64,
    /// How long the pulled jobs had been due.
    pub waited_ms: u64,
    /// How long the completed jobs ran.
    pub ran_ms: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    pub id: QueueId,
    pub name: Arc<str>,
    /// It was obliterated. No name leads here, and its timer is deleting what it held.
    pub doomed: bool,
    pub paused: bool,
    /// When its timer is set for: never later than the first time at which the head of one of its lists is due.
    pub due_at: Option<i64>,
    /// The latest time at which something joined a line here, so that order survives a clock that steps back.
    pub clock: i64,
    pub counts: Counts,
    pub totals: Totals,
    pub minute: Minute,
    pub last_completed_at: i64,
    pub last_failed_at: i64,
    pub last_pull_at: Option<i64>,
    pub rate: Option<QueueRate>,
    pub concurrency: Option<u64>,
    /// `None` until it is set, since the defaults must not cut short a lease that a worker asked for.
    pub stall: Option<StallConfig>,
    pub dlq: DlqConfig,
    /// The sessions that hold a job on its last chance.
    pub suspects: Vec<u64>,
    pub groups: Groups,
    /// For the latest few limits on the concurrency of groups, the turn up to which all groups in the line are at it.
    #[serde(deserialize_with = "codec::appended")]
    pub full_until: Vec<(u64, Key)>,
    /// How many dead letters are unrecoverable. Unknown while it holds any that the first release did not count.
    #[serde(deserialize_with = "codec::appended")]
    pub unrecoverable: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Counts {
    pub by_phase: [u64; 7],
    /// The ready jobs with a priority above zero.
    pub prioritized: u64,
    /// The ready and delayed jobs with a priority other than zero.
    pub with_priority: u64,
    /// The pending jobs in groups.
    pub grouped: u64,
    pub dead_by_reason: [u64; 7],
    /// The dead letters with an automatic retry ahead.
    pub dead_retrying: u64,
}

impl Counts {
    pub(crate) fn of(&self, phase: Phase) -> u64 {
        self.by_phase[phase as usize]
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Groups {
    /// How many have a record.
    pub count: u64,
    pub last_number: u64,
    pub last_turn: u64,
    /// What the last pull asked for, to explain a wait with.
    pub limits: GroupLimits,
}

/// The jobs that ended in one minute.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Minute {
    /// Minutes since 1970.
    pub number: i64,
    pub completed: u64,
    pub failed: u64,
}

impl Minute {
    pub(crate) const KEPT: i64 = 24 * 60;
}

/// The deliveries since a rate limit's window opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Window {
    pub ends_at: i64,
    pub used: u64,
}

impl Window {
    pub(crate) fn used_at(self, now: i64) -> u64 {
        if now < self.ends_at { self.used } else { 0 }
    }

    pub(crate) fn room(self, rate: Rate, now: i64) -> u64 {
        rate.max.saturating_sub(self.used_at(now))
    }

    pub(crate) fn spend(&mut self, rate: Rate, deliveries: u64, now: i64) {
        if now >= self.ends_at {
            *self = Self { ends_at: now + rate.duration, used: 0 };
        }
        self.used += deliveries;
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct QueueRate {
    pub rate: Rate,
    pub lifts_at: Option<i64>,
    pub window: Window,
}

impl QueueRate {
    /// When a spent limit next has room. A limit of zero has none until it lifts.
    pub(crate) fn reopens_at(self) -> Option<i64> {
        self.lifts_at.into_iter().chain((self.rate.max > 0).then_some(self.window.ends_at)).min()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct StallConfig {
    pub enabled: bool,
    pub interval: i64,
    pub max_stalls: u64,
    pub grace_period: i64,
}

impl Default for StallConfig {
    fn default() -> Self {
        Self { enabled: true, interval: 30_000, max_stalls: 3, grace_period: 5000 }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct DlqConfig {
    pub auto_retry: bool,
    pub auto_retry_interval: i64,
    pub max_auto_retries: u64,
    pub max_age: Option<i64>,
    pub max_entries: Option<u64>,
}

impl Default for DlqConfig {
    fn default() -> Self {
        Self {
            auto_retry: false,
            auto_retry_interval: 3_600_000,
            max_auto_retries: 3,
            max_age: None,
            max_entries: None,
        }
    }
}

impl Queue {
    /// The rate limit, unless it has lifted itself.
    pub(crate) fn rate_at(&self, now: i64) -> Option<QueueRate> {
        self.rate.filter(|limit| limit.lifts_at.is_none_or(|at| now < at))
    }

    /// The part of the line of groups in which a pull with these limits can find a job.
    pub(crate) fn groups_line(&self, limits: GroupLimits) -> Range<Key> {
        let line = keys::turns(self.id);
        let full = self.full_until.iter().find(|(limit, _)| Some(*limit) == limits.concurrency);
        full.map_or(line.start, |(_, turn)| keys::after(turn))..line.end
    }

    /// How many more jobs may be active.
    pub(crate) fn free_slots(&self) -> u64 {
        self.concurrency.map_or(u64::MAX, |limit| limit.saturating_sub(self.counts.of(Phase::Active)))
    }

    /// How many jobs a listing of `state` shows.
    pub(crate) fn count(&self, state: State) -> u64 {
        let ready = self.counts.of(Phase::Ready);
        match (state, self.paused) {
            (State::Waiting | State::Prioritized, true) | (State::Paused, false) => 0,
            (State::Paused, true) => ready,
            (State::Waiting, false) => ready - self.counts.prioritized,
            (State::Prioritized, false) => self.counts.prioritized,
            (State::Delayed, _) => self.counts.of(Phase::Delayed),
            (State::Active, _) => self.counts.of(Phase::Active),
            (State::WaitingChildren, _) => self.counts.of(Phase::Blocked),
            (State::Completed, _) => self.counts.of(Phase::Completed),
            (State::Failed, _) => self.counts.of(Phase::Failed),
        }
    }
}
