//! The rules, a module a subject. Each adds its methods to [`Tx`].

/// Returns a refusal, with a message formatted as by `format!`.
macro_rules! refuse {
    ($($message:tt)*) => {
        return Err(semel_wire::command::Refusal::new(format!($($message)*)).into())
    };
}
pub(crate) use refuse;

pub(crate) mod bulk;
mod calendar;
mod control;
mod dedup;
pub(crate) mod edit;
mod ending;
mod find;
pub(crate) mod flow;
pub(crate) mod group;
pub mod import;
mod lease;
mod logs;
pub(crate) mod loss;
mod news;
mod operation;
mod outage;
mod prefetch;
mod pull;
mod push;
mod reclaim;
mod relink;
mod save;
pub(crate) mod schedule;
mod settle;
pub(crate) mod show;
mod steps;
pub(crate) mod sweep;
mod tally;
mod timer;
pub(crate) mod webhook;
pub(crate) mod worker;

use fastrand::Rng;
use foldhash::HashMap;
use semel_wire::command::{Refusal, ReqId, ServiceAction};
use semel_wire::frame::TooLarge;
use semel_wire::msgpack::{Encode, MapWriter};
use semel_wire::reply;

use self::loss::Session;
use self::news::News;
use self::outage::Outages;
use crate::access::Scope;
use crate::overlay::{Cache, Overlay};
use crate::store::{Snapshot, StoreError};
use crate::{Call, Config};

/// How many rows and records a step of open-ended work may read or write before it lets other commands in.
const STEP_WORK: usize = 4000;
/// The same when the store is short of room, so that a deletion fits in what a full disk has kept for it.
const SMALL_STEP_WORK: usize = 64;
/// The same for a command that lists or counts its jobs. The batches of real workers stay below it.
const LONG_STEP_WORK: usize = 12_000;
/// How many entries of an `ACKB` or a batch of renewals one step deals with.
const STEP_ENTRIES: usize = 5000;
/// How many jobs open-ended work loads at a time.
const STEP_JOBS: usize = 500;

pub(crate) const NOT_FOUND: &str = "Job not found";

/// Why a rule stopped. A refusal undoes the command, and a store's error ends the batch.
pub(crate) enum Fault {
    Refused(Refusal),
    Store(StoreError),
}

pub(crate) type Ruled<T> = Result<T, Fault>;
/// The result of a step that refuses nothing.
pub(crate) type Done<T = ()> = Result<T, StoreError>;
/// A reply, ready to send.
pub(crate) type Frame = Vec<u8>;

impl From<Refusal> for Fault {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<TooLarge> for Fault {
    fn from(too_large: TooLarge) -> Self {
        Self::Refused(Refusal::new(format!("The reply would not fit. {too_large}")))
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}

/// What belongs to one process and not to the store.
pub(crate) struct Local {
    pub config: Config,
    random: Rng,
    sessions: HashMap<u64, Session>,
    pub outages: Outages,
    /// The time of its first batch.
    started_at: Option<i64>,
    /// Whether it has seen its own retention settings in the store.
    retention_adopted: bool,
    pub short_of_room: bool,
}

impl Local {
    pub(crate) fn new(config: Config, random: Rng) -> Self {
        let (sessions, outages) = Default::default();
        Self { config, random, sessions, outages, started_at: None, retention_adopted: false, short_of_room: false }
    }

    fn step_work(&self) -> usize {
        if self.short_of_room { SMALL_STEP_WORK } else { STEP_WORK }
    }
}

/// Everything that a rule can see and change.
pub(crate) struct Tx<'a> {
    pub db: Overlay<'a>,
    pub now: i64,
    pub news: News<'a>,
    /// The queues of the command in hand. No id, name or listing finds anything of another.
    pub scope: Scope,
    local: &'a mut Local,
    /// Whether a timer may be due.
    timers_due: bool,
    /// How much more work this batch may spend on timers.
    timer_budget: usize,
}

impl<'a> Tx<'a> {
    pub(crate) fn new(
        store: &'a mut dyn Snapshot,
        cache: &'a mut Cache,
        local: &'a mut Local,
        now: i64,
        wants_events: &'a dyn Fn(&str) -> bool,
    ) -> Done<Self> {
        if local.started_at.is_none() {
            local.started_at = Some(now);
            local.outages.note(i64::MIN..now);
        }
        let (db, news) = (Overlay::new(store, cache)?, News::new(wants_events));
        Ok(Self { db, now, news, scope: Scope::default(), timer_budget: local.step_work(), local, timers_due: true })
    }

    /// Runs `rule`, and undoes all that it did if it refuses.
    pub(crate) fn attempt<T>(&mut self, rule: impl FnOnce(&mut Self) -> Ruled<T>) -> Done<Result<T, Refusal>> {
        let (changes, news) = (self.db.mark(), self.news.mark());
        match rule(self) {
            Ok(value) => Ok(Ok(value)),
            Err(Fault::Store(error)) => Err(error),
            Err(Fault::Refused(refusal)) => {
                self.db.undo_to(changes);
                self.news.undo_to(news);
                Ok(Err(refusal))
            }
        }
    }

    pub(crate) fn change_service(&mut self, call: &Call, action: &ServiceAction) -> Ruled<Frame> {
        let id = &call.id;
        match action {
            ServiceAction::PutSchedule(schedule) => self.put_schedule(id, schedule),
            ServiceAction::DeleteSchedule(name) => self.delete_schedule(id, name),
            ServiceAction::RegisterWorker(worker) => self.register_worker(call, worker),
            ServiceAction::WorkerHeartbeat(report) => self.hear_from_worker(id, report),
            ServiceAction::UnregisterWorker(worker) => self.unregister_worker(call, worker),
            ServiceAction::AddWebhook(webhook) => self.add_webhook(id, webhook),
            ServiceAction::RemoveWebhook(webhook) => self.remove_webhook(id, webhook),
            ServiceAction::SetWebhookEnabled(webhook, enabled) => self.enable_webhook(id, webhook, *enabled),
        }
    }
}

/// A success with the fields that `fields` adds.
pub(crate) fn ok_with(id: &ReqId, fields: impl FnOnce(&mut MapWriter<'_>)) -> Ruled<Frame> {
    Ok(reply::try_ok(id, fields)?.0)
}

pub(crate) fn ok(id: &ReqId) -> Ruled<Frame> {
    ok_with(id, |_| {})
}

/// A success with one field.
pub(crate) fn ok_field(id: &ReqId, key: &str, value: impl Encode) -> Ruled<Frame> {
    ok_with(id, |reply| _ = reply.put(key, value))
}

/// A success with one field under `data`.
pub(crate) fn ok_data(id: &ReqId, key: &str, value: impl Encode) -> Ruled<Frame> {
    ok_with(id, |reply| _ = reply.map("data").put(key, value))
}
