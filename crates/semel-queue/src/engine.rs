//! The life of a batch.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use fastrand::Rng;
use semel_wire::command::{Extension, QueueAction, Write};
use semel_wire::reply;

use crate::access::Scope;
use crate::call::Work;
use crate::overlay::Cache;
use crate::rules::bulk::Part;
use crate::rules::{Local, Ruled, Tx};
use crate::store::{Snapshot, StoreError};
use crate::{Answer, Call, Config, Outcome, WebhookReport, WebhookRound};

/// Decides commands. All that lasts is in the store: an engine holds only a cache and what its own connections did.
pub struct Engine {
    local: Local,
    cache: Cache,
    /// A batch began and did not finish, so the cache holds changes that were never written.
    unfinished: bool,
}

impl Engine {
    /// An engine whose ids, tokens and jitter follow from `seed`, which outside tests must be random.
    pub fn new(config: Config, seed: u64) -> Self {
        Self { local: Local::new(config, Rng::with_seed(seed)), cache: Cache::default(), unfinished: false }
    }

    /// Drops the cache. Call this when a commit failed, and when someone else may have written to the store.
    pub fn forget(&mut self) {
        self.cache = Cache::default();
    }

    /// Says that no worker could be heard in this span of Unix milliseconds, because the store failed or blocked or the
    /// process stood still. Call this before the next batch, so that no job is charged for it.
    ///
    /// The time before the first batch counts as an outage by itself.
    pub fn note_outage(&mut self, during: Range<i64>) {
        self.local.outages.note(during);
    }

    /// Says whether the store is short of room. Work on many jobs then goes in steps that write little.
    pub fn set_short_of_room(&mut self, short: bool) {
        self.local.short_of_room = short;
    }

    /// Starts a batch at `now`, in Unix milliseconds, and does a bounded share of whatever has come due.
    ///
    /// `store` must show the changes of the last finished batch, unless [`forget`](Self::forget) was called since.
    /// Events are made only for the queues that `wants_events`.
    pub fn begin<'a>(
        &'a mut self,
        store: &'a mut dyn Snapshot,
        now: i64,
        wants_events: &'a dyn Fn(&str) -> bool,
    ) -> Result<Batch<'a>, StoreError> {
        if std::mem::replace(&mut self.unfinished, true) {
            self.forget();
        }
        let mut tx = Tx::new(store, &mut self.cache, &mut self.local, now, wants_events)?;
        tx.prefetch_basics()?;
        tx.share_outages();
        tx.adopt_retention()?;
        tx.run_timers()?;
        Ok(Batch { tx, unfinished: &mut self.unfinished })
    }
}

/// Commands that will be written together. After an error from any method, drop it.
pub struct Batch<'a> {
    tx: Tx<'a>,
    unfinished: &'a mut bool,
}

impl Batch<'_> {
    /// Loads what these calls will probably need, in a few round trips. This changes only the speed.
    pub fn prefetch<'c>(&mut self, calls: impl IntoIterator<Item = &'c Call>) -> Result<(), StoreError> {
        self.tx.prefetch(calls.into_iter())
    }

    /// Decides one call. A refused command changes nothing.
    pub fn apply(&mut self, call: &Call) -> Result<Answer, StoreError> {
        self.tx.scope = call.scope.clone();
        let answer = self.tx.attempt(|tx| decide(tx, call))?;
        self.tx.scope = Scope::default();
        self.tx.db.keep();
        match &call.work {
            Work::Command(command) => self.tx.allow_timers(command.weight()),
            Work::Rest(command, _) => self.tx.allow_timers(command.weight()),
            _ => {}
        }
        self.tx.run_timers()?;
        Ok(answer.unwrap_or_else(|refusal| Answer::Reply(reply::error(&call.id, refusal.as_str()))))
    }

    /// The queues that were woken since this was last asked, so that parked pulls can join the same batch.
    pub fn take_woken(&mut self) -> Vec<Arc<str>> {
        self.tx.news.take_woken()
    }

    /// Stores the webhook calls that the batch has caused, takes in `reports`, and leases the calls that are due.
    ///
    /// Call this after the last [`apply`](Self::apply). `in_flight` gives, for a webhook's id, the weight of this
    /// broker's attempts that have not ended.
    pub fn webhook_round(
        &mut self,
        reports: &[WebhookReport],
        in_flight: &dyn Fn(&str) -> usize,
    ) -> Result<WebhookRound, StoreError> {
        self.tx.webhook_round(reports, in_flight)
    }

    /// Ends the batch.
    pub fn finish(mut self) -> Result<Outcome, StoreError> {
        // This batch may have granted the store's first lease.
        self.tx.share_outages();
        let next_timer = self.tx.next_timer()?;
        *self.unfinished = false;
        Ok(self.tx.news.into_outcome(self.tx.db.finish(), next_timer))
    }
}

fn decide(tx: &mut Tx<'_>, call: &Call) -> Ruled<Answer> {
    let id = &call.id;
    let command = match &call.work {
        Work::Command(command) => command,
        Work::Extension(Extension::RetryExhausted(which), _) => return tx.retry_exhausted(call, which),
        Work::Extension(Extension::Step(command), _) => return tx.step_command(id, command).map(Answer::Reply),
        Work::Extension(command, so_far) => return tx.extension(call, command, *so_far),
        Work::Rest(command, part) => return tx.step_through(call, command, part.clone()),
        Work::SweepOn(sweep, swept) => return tx.sweep(call, sweep, Some(swept)),
        Work::MoveDeadlines(active) => return tx.move_deadlines(call, active.clone()),
        Work::Disconnected => return tx.disconnect(call),
        Work::FreeLeases(abandoned) => return tx.free_leases(call, abandoned.clone()),
        Work::ForgetSession => return Ok(tx.forget_session(call.session)),
        Work::WebhookResult(webhook, delivered) => {
            return tx.count_deliveries(webhook, *delivered, 1).map(|()| Answer::Silent).map_err(Into::into);
        }
    };
    let frame = match command {
        Write::Pull(pull) => return tx.pull(call, pull),
        Write::WaitJob(job, timeout_ms) => return tx.wait_for_job(id, job, *timeout_ms),
        Write::AckMany(_) | Write::Renew(..) => return tx.step_through(call, command, Part::default()),
        Write::Sweep(sweep) => return tx.sweep(call, sweep, None),
        Write::Queue(queue, QueueAction::SetStallConfig(patch)) => return tx.set_stall_config(call, queue, *patch),
        Write::Push(push) => tx.push(id, push),
        Write::Ack(ack) => tx.ack(id, ack),
        Write::Fail(failure) => tx.fail(id, failure),
        Write::Job(job, action) => tx.change_job(id, job, action),
        Write::Queue(queue, action) => tx.change_queue(id, queue, action),
        Write::Group(group, action) => tx.change_group(id, group, *action),
        Write::Service(action) => tx.change_service(call, action),
    };
    frame.map(Answer::Reply)
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("config", &self.local.config).finish_non_exhaustive()
    }
}

impl fmt::Debug for Batch<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Batch").field("now", &self.tx.now).finish_non_exhaustive()
    }
}
