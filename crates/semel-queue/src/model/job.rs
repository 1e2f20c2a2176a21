//! A job's row.

use std::ops::Range;
use std::sync::Arc;

use semel_wire::job::{FailureReason, Settings, State};
use serde::{Deserialize, Serialize};

use super::codec;
use super::id::{Id, Text};
use super::queue::QueueId;
use super::steps::{Ending, Hold, Journal};
use crate::store::{JobKey, JobRow, Position, StoreError};

/// Which of its queue's lists a job is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Ready = 0,
    Delayed = 1,
    Active = 2,
    Blocked = 3,
    Completed = 4,
    Failed = 5,
    /// Removed as it ended. The row stays a while, unlisted, so that its worker can repeat itself.
    Removed = 6,
}

impl Phase {
    /// Whether the job has yet to run.
    pub(crate) fn is_pending(self) -> bool {
        matches!(self, Self::Ready | Self::Delayed | Self::Blocked)
    }

    pub(crate) fn is_unfinished(self) -> bool {
        self.is_pending() || self == Self::Active
    }
}

/// The claim that a pull has on an active job.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lease {
    /// The secret of its token. A pull without an owner gets none, and its lease has no end of its own.
    pub secret: Option<u64>,
    pub owner: Option<Arc<str>>,
    pub session: u64,
    /// Whether losing that session ends the lease.
    pub tied: bool,
    /// Whether one more stall makes the job a dead letter.
    pub last_chance: bool,
    pub ttl: i64,
    pub expires_at: i64,
}

/// How a lease ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Settlement {
    Completed,
    Failed,
    TimedOut,
    Lost,
    Discarded,
    MovedToWait,
    MovedToDelayed,
    MovedToChildren,
    /// Its steps decided what came next, and not its worker.
    Suspended,
}

/// Where a completed job's result is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Returned {
    Here(Arc<[u8]>),
    /// In a record of its own, of this size.
    Apart(u32),
}

/// A job that waits for this one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub job: JobKey,
    pub is_parent: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Death {
    pub reason: FailureReason,
    pub retry_at: Option<i64>,
}

/// The fields that most jobs never set.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Extra {
    /// The size of its history record, or zero if it has none.
    pub history_bytes: u32,
    pub progress: f64,
    pub log_lines: Range<u64>,
    pub waiters: Vec<Waiter>,
    /// Whether it has ever waited for another job, and so may have link records.
    pub linked: bool,
    /// How many jobs it still waits for.
    pub blockers: u32,
    /// Whether a child's failure lets it run in spite of those.
    pub released: bool,
    /// Whether it has gained a child since it was last pulled.
    pub adopted: bool,
    pub children_completed: u32,
    /// Whether its successor in a repeating chain exists.
    pub repeated: bool,
    pub death: Option<Death>,
    pub auto_retries: u32,
    pub last_auto_retry_at: Option<i64>,
}

static NO_EXTRA: Extra = Extra {
    history_bytes: 0,
    progress: 0.0,
    log_lines: 0..0,
    waiters: Vec::new(),
    linked: false,
    blockers: 0,
    released: false,
    adopted: false,
    children_completed: 0,
    repeated: false,
    death: None,
    auto_retries: 0,
    last_auto_retry_at: None,
};
static DEFAULT_SETTINGS: Settings = Settings::DEFAULT;

/// Rules take a copy, change it, and hand it to `Tx::save`, which alone sets the position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    #[serde(skip)]
    pub position: Position,
    pub id: Id,
    pub queue: QueueId,
    pub phase: Phase,
    pub priority: i32,
    pub lifo: bool,
    pub body_bytes: u32,
    pub attempts: u32,
    pub stalls: u32,
    /// When it last joined the queue, and in which state: the first step of its timeline that is not in its history.
    pub queued_at: i64,
    pub queued_as: State,
    pub created_at: i64,
    pub run_at: i64,
    pub heartbeat_at: i64,
    pub started_at: Option<i64>,
    pub ended_at: Option<i64>,
    pub lease: Option<Lease>,
    /// The secret of the last lease to end, and how it did.
    pub settled: Option<(Option<u64>, Settlement)>,
    pub result: Option<Returned>,
    pub settings: Option<Arc<Settings>>,
    pub extra: Option<Arc<Extra>>,
    /// Stored ahead of the rest. Once it is there, it stays for as long as the row.
    #[serde(skip)]
    pub steps: Option<Arc<Journal>>,
}

impl Job {
    /// Whether it is a dead letter with attempts left, because its worker said that no retry could help.
    pub(crate) fn is_unrecoverable(&self) -> bool {
        let exhausted = self.extra().death.is_some_and(|death| death.reason == FailureReason::MaxAttemptsExceeded);
        exhausted && self.phase == Phase::Failed && self.attempts < self.settings().max_attempts
    }

    pub(crate) fn key(&self) -> JobKey {
        self.position.key
    }

    pub(crate) fn id(&self) -> Text<'_> {
        self.id.text(self.key())
    }

    pub(crate) fn settings(&self) -> &Settings {
        self.settings.as_deref().unwrap_or(&DEFAULT_SETTINGS)
    }

    pub(crate) fn settings_mut(&mut self) -> &mut Settings {
        Arc::make_mut(self.settings.get_or_insert_with(|| Arc::new(Settings::DEFAULT)))
    }

    pub(crate) fn extra(&self) -> &Extra {
        self.extra.as_deref().unwrap_or(&NO_EXTRA)
    }

    pub(crate) fn extra_mut(&mut self) -> &mut Extra {
        Arc::make_mut(self.extra.get_or_insert_with(|| Arc::new(NO_EXTRA.clone())))
    }

    pub(crate) fn journal_mut(&mut self) -> &mut Journal {
        Arc::make_mut(self.steps.get_or_insert_default())
    }

    pub(crate) fn hold(&self) -> Option<&Hold> {
        self.steps.as_ref()?.hold.as_ref()
    }

    /// How it will end, if its steps are being undone.
    pub(crate) fn ending(&self) -> Option<&Ending> {
        self.steps.as_ref()?.ending.as_ref()
    }

    /// Whether its steps must be undone or settled before it fails or is removed.
    pub(crate) fn has_debts(&self) -> bool {
        self.phase.is_unfinished() && self.steps.as_ref().is_some_and(|journal| journal.has_debts())
    }

    /// Lets a new run begin, or the last one go on.
    pub(crate) fn drop_hold(&mut self) {
        if self.hold().is_some() {
            self.journal_mut().hold = None;
        }
    }

    pub(crate) fn group(&self) -> Option<&str> {
        self.settings.as_ref()?.group.as_deref()
    }

    /// When its time to live ends.
    pub(crate) fn expires_at(&self) -> Option<i64> {
        Some(self.created_at + self.settings.as_ref()?.ttl?)
    }

    /// Whether it completed, be it kept or removed since.
    pub(crate) fn succeeded(&self) -> bool {
        let acknowledged = matches!(self.settled, Some((_, Settlement::Completed)));
        self.phase == Phase::Completed || (self.phase == Phase::Removed && acknowledged)
    }

    /// The phase that it belongs in when it joins the queue.
    pub(crate) fn queued_phase(&self, now: i64) -> Phase {
        let waits_for_jobs = self.extra().blockers > 0 && !self.extra().released && self.ending().is_none();
        if waits_for_jobs || self.hold().is_some_and(|hold| hold.until.is_none()) {
            Phase::Blocked
        } else if self.run_at > now {
            Phase::Delayed
        } else {
            Phase::Ready
        }
    }

    pub(crate) fn state(&self) -> State {
        match self.phase {
            Phase::Ready if self.priority > 0 => State::Prioritized,
            Phase::Ready => State::Waiting,
            Phase::Delayed => State::Delayed,
            Phase::Active => State::Active,
            Phase::Blocked => State::WaitingChildren,
            _ if self.succeeded() => State::Completed,
            _ => State::Failed,
        }
    }

    /// Ends its lease, if it has one, and remembers how.
    pub(crate) fn settle(&mut self, how: Settlement) {
        if let Some(lease) = self.lease.take() {
            self.settled = Some((lease.secret, how));
        }
    }

    /// An upper estimate of what it holds beyond itself.
    pub(crate) fn heap_bytes(&self) -> usize {
        let id = if let Id::Custom(id) = &self.id { id.len() } else { 0 };
        let result = if let Some(Returned::Here(result)) = &self.result { result.len() } else { 0 };
        let settings = self.settings.as_ref().map_or(0, |settings| {
            let texts = [&settings.unique_key, &settings.group, &settings.debounce_id];
            let repeat = if settings.repeat.is_some() { 4096 } else { 0 };
            size_of::<Settings>() + repeat + texts.into_iter().flatten().map(String::len).sum::<usize>()
        });
        id + result
            + settings
            + self.steps.as_ref().map_or(0, |journal| journal.heap_bytes())
            + self.extra.as_ref().map_or(0, |extra| size_of::<Extra>() + size_of_val(&extra.waiters[..]))
    }

    /// Times are stored as distances from `queued_at`, which takes most of them from six bytes to one or two.
    fn shift_times(&mut self, by: i64) {
        let born_at = if let Id::Generated { at, .. } = &mut self.id { Some(at) } else { None };
        let expires_at = self.lease.as_mut().map(|lease| &mut lease.expires_at);
        let always = [&mut self.created_at, &mut self.run_at, &mut self.heartbeat_at];
        let sometimes = [born_at, expires_at, self.started_at.as_mut(), self.ended_at.as_mut()];
        always.into_iter().chain(sometimes.into_iter().flatten()).for_each(|time| *time = time.wrapping_add(by));
    }

    pub(crate) fn to_state(&self) -> Vec<u8> {
        let mut stored = self.clone();
        stored.shift_times(self.queued_at.wrapping_neg());
        codec::encode_with(self.steps.as_ref(), &stored)
    }

    pub(crate) fn from_row(row: &JobRow) -> Result<Self, StoreError> {
        let (steps, mut job): (_, Self) = codec::decode_with(&row.state)?;
        (job.position, job.steps) = (row.position, steps);
        job.shift_times(job.queued_at);
        Ok(job)
    }
}
