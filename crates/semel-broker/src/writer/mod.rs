//! The writer loop. Whatever arrived during one commit is the next batch, and a batch is one transaction and one sync.
//!
//! No reply, event or webhook leaves before the commit that it reports has returned.

mod commit;
mod decide;
mod outage;
mod parked;
mod subscribers;
#[cfg(test)]
mod tests;

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::{Duration, Instant};

use semel_queue::store::StoreError;
use semel_queue::{Call, Engine};

use crate::clock::system_time_ms;
use crate::health::Health;
use crate::inbox::{Arrivals, Message, Pending, Requester};
use crate::limits::{BATCH_BYTES, BATCH_JOBS};
use crate::session::Session;
use crate::store::Database;
use crate::webhook::Webhooks;
use outage::Outage;
use parked::{Parked, Subject};
use subscribers::Subscribers;

/// The longest sleep. It bounds the harm of a clock that jumps, and of a lost nudge from another broker.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// How often to look whether a slow reader has caught up.
const SLOW_READER_POLL: Duration = Duration::from_millis(10);

pub(crate) struct Writer {
    database: Box<dyn Database>,
    engine: Engine,
    health: Arc<Health>,
    outage: Outage,
    webhooks: Webhooks,
    backlog: VecDeque<Pending>,
    /// Pulls and waits of connections that are behind with reading.
    held: Vec<Pending>,
    /// Subscriptions to confirm after the next commit.
    unconfirmed: Vec<Requester>,
    parked: Parked,
    subscribers: Subscribers,
    /// Whether there has been no free moment since the last commit.
    untidy: bool,
    next_timer: Option<i64>,
    /// The database's clock minus this machine's.
    clock_offset_ms: i64,
    /// After a failure, the loop starts no batch of its own accord before this.
    rest_until: Instant,
    next_upkeep: Instant,
    stopping: bool,
}

impl Writer {
    pub(crate) fn new(database: Box<dyn Database>, engine: Engine, health: Arc<Health>, webhooks: Webhooks) -> Self {
        Self {
            database,
            engine,
            health,
            outage: Outage::new(system_time_ms()),
            webhooks,
            backlog: VecDeque::new(),
            held: Vec::new(),
            unconfirmed: Vec::new(),
            parked: Parked::default(),
            subscribers: Subscribers::default(),
            untidy: false,
            next_timer: Some(0),
            clock_offset_ms: 0,
            rest_until: Instant::now(),
            next_upkeep: Instant::now() + LONGEST_SLEEP,
            stopping: false,
        }
    }

    /// Runs until told to stop. Returns the database, so that it can be closed after the last reader.
    pub(crate) fn run(mut self, mut inbox: Arrivals) -> Box<dyn Database> {
        while !(self.stopping && self.backlog.is_empty()) {
            let mut nudged = self.receive(&mut inbox);
            if self.next_upkeep <= Instant::now() {
                self.next_upkeep = Instant::now() + LONGEST_SLEEP;
                self.probe();
                nudged = true;
            }
            self.parked.advance(Instant::now(), self.now());
            self.resume_held();
            if self.has_work() {
                let calls = self.next_batch();
                self.run_batch(calls);
            } else if nudged {
                self.listen();
            } else if std::mem::take(&mut self.untidy) {
                self.database.tidy();
            }
        }
        self.parked.release_all();
        self.held.drain(..).for_each(|pending| pending.refuse("The broker is shutting down"));
        self.database
    }

    fn now(&self) -> i64 {
        system_time_ms() + self.clock_offset_ms
    }

    fn has_work(&mut self) -> bool {
        let now = self.now();
        let own = self.parked.any_woken()
            || self.outage.has_ended()
            || !self.unconfirmed.is_empty()
            || self.next_timer.is_some_and(|at| at <= now)
            || self.database.peers().is_some_and(|peers| peers.heartbeat_due());
        !self.backlog.is_empty() || (own && self.rest_until <= Instant::now())
    }

    fn sleep_time(&mut self) -> Duration {
        if self.has_work() || self.untidy {
            return Duration::ZERO;
        }
        let (instant, now) = (Instant::now(), self.now());
        let until = |at: i64| Duration::from_millis(at.saturating_sub(now).max(0) as u64);
        let resting = self.rest_until.checked_duration_since(instant);
        let sleeps = [
            resting.or(self.next_timer.map(until)),
            self.parked.next_retry().map(until),
            self.parked.next_deadline().map(|deadline| deadline.saturating_duration_since(instant)),
            (!self.held.is_empty()).then_some(SLOW_READER_POLL),
        ];
        sleeps.into_iter().flatten().fold(self.next_upkeep.saturating_duration_since(instant), Duration::min)
    }

    /// Sleeps until there is something to do, and takes in all messages. Returns whether another broker has news.
    fn receive(&mut self, inbox: &mut Arrivals) -> bool {
        let sleep = self.sleep_time();
        let received = inbox.wait(sleep);
        self.outage.step(system_time_ms(), sleep);
        let first = match received {
            Ok(message) => message,
            Err(RecvTimeoutError::Timeout) => return false,
            Err(RecvTimeoutError::Disconnected) => Message::Stop,
        };
        let mut nudged = false;
        for message in std::iter::once(first).chain(inbox.waiting()) {
            match message {
                Message::Calls(calls) => self.backlog.extend(calls),
                Message::Subscribe(subscription, requester) => {
                    self.subscribers.set(&requester.session, subscription);
                    self.unconfirmed.push(requester);
                }
                Message::Closed(session) => self.close(&session),
                Message::News => nudged = true,
                Message::AttemptEnded => self.next_timer = Some(0),
                Message::Stop => self.stopping = true,
            }
        }
        nudged
    }

    fn close(&mut self, session: &Session) {
        self.subscribers.set(session, None);
        self.parked.release_session(session.id);
        if session.issued() > 0 {
            self.backlog.push_back(Pending::internal(Call::disconnected(session.owner)));
        }
    }

    fn resume_held(&mut self) {
        let ready = |pending: &mut Pending| pending.session().is_none_or(|session| session.outbox.has_room());
        self.backlog.extend(self.held.extract_if(.., ready));
    }

    /// Takes as many calls as fit. A call that is suspected of failing a batch goes alone.
    fn next_batch(&mut self) -> VecDeque<Pending> {
        let (mut calls, mut jobs, mut bytes) = (VecDeque::new(), 0, 0);
        while jobs < BATCH_JOBS
            && bytes < BATCH_BYTES
            && let Some(next) = self.backlog.pop_front_if(|next| !next.suspect || calls.is_empty())
        {
            jobs += if next.suspect { BATCH_JOBS } else { next.jobs.max(1) };
            bytes += next.bytes;
            calls.push_back(next);
        }
        calls
    }

    fn note_failure(&mut self, error: &StoreError) {
        self.health.failed(error);
        self.outage.failed();
    }

    fn probe(&mut self) {
        if self.health.fault().is_some() {
            match self.database.probe() {
                Ok(()) => {
                    self.health.recovered();
                    self.outage.wrote();
                }
                Err(error) => self.note_failure(&error),
            }
        }
    }

    fn listen(&mut self) {
        if let Some(Err(error)) = self.database.peers().map(|peers| peers.listen()) {
            self.note_failure(&error);
        }
        self.hear_peers();
    }

    fn hear_peers(&mut self) {
        for news in self.database.peers().map(|peers| peers.take_news()).unwrap_or_default() {
            self.next_timer = news.next_timer;
            if news.gap {
                self.next_timer = Some(0);
                self.parked.wake_all();
                self.subscribers.disconnect_all();
            }
            news.woken.into_iter().for_each(|queue| self.parked.wake(Subject::Queue(queue)));
            news.ended.into_iter().for_each(|key| self.parked.wake(Subject::Job(key)));
            news.events.iter().for_each(|event| self.subscribers.publish(event));
        }
    }

    /// The queues whose events other brokers want, or `None` when there is no other broker.
    fn watched_elsewhere(&mut self) -> Option<Arc<HashSet<String>>> {
        self.database.peers()?.watched()
    }
}
