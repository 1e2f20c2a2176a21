//! Making the webhook calls that the engine has stored and leased to this broker, never in the way of the queue.

mod address;
mod sender;
mod target;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use semel_queue::store::StoreError;
use semel_queue::{Batch, WebhookAttempt, WebhookReport, WebhookRound};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use self::sender::{ATTEMPT_TIME, Sender};
use crate::inbox::{Inbox, Message};
use crate::lock;

pub(crate) use target::vet;

/// An attempt is broken off this long before its lease ends, which allows for the time that its batch took to begin.
const LEASE_MARGIN: Duration = Duration::from_secs(3);
/// Trouble with one webhook is logged at most this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(10);

const _: () = assert!(WebhookAttempt::LEASE.as_secs() > ATTEMPT_TIME.as_secs() + LEASE_MARGIN.as_secs());

#[derive(Default)]
struct Attempts {
    /// Their weight, by webhook.
    in_flight: HashMap<String, usize>,
    /// Kept until a commit has taken them in, so that an outage does not repeat a call that was delivered.
    ended: Vec<WebhookReport>,
}

pub(crate) struct Webhooks {
    sender: Arc<Sender>,
    attempts: Arc<Mutex<Attempts>>,
    /// What the last batch decided, how many reports it took in, and when its leases must not be used any more.
    uncommitted: Option<(WebhookRound, usize, Instant)>,
    warned: HashMap<(String, bool), Instant>,
    inbox: Inbox,
    runtime: tokio::runtime::Handle,
    tasks: TaskTracker,
    stopping: CancellationToken,
}

impl Webhooks {
    /// `tasks` gets the attempts in flight. None is begun once `stopping` is cancelled.
    pub(crate) fn new(allow_private: bool, inbox: Inbox, tasks: TaskTracker, stopping: CancellationToken) -> Self {
        let (sender, runtime) = (Arc::new(Sender::new(allow_private)), tokio::runtime::Handle::current());
        let (attempts, uncommitted, warned) = Default::default();
        Self { sender, attempts, uncommitted, warned, inbox, runtime, tasks, stopping }
    }

    /// The last step of a batch that began at `began`. Returns when another is needed.
    ///
    /// A batch that is a call's last chance only stores what it caused, so that no other write can fail it.
    pub(crate) fn decide(
        &mut self,
        batch: &mut Batch<'_>,
        began: Instant,
        last_chance: bool,
    ) -> Result<Option<i64>, StoreError> {
        let attempts = lock(&self.attempts);
        let reports = if last_chance { Vec::new() } else { attempts.ended.clone() };
        let in_flight = attempts.in_flight.clone();
        drop(attempts);
        let hold = last_chance || self.stopping.is_cancelled();
        let in_flight = |webhook: &str| if hold { usize::MAX } else { in_flight.get(webhook).copied().unwrap_or(0) };
        let round = batch.webhook_round(&reports, &in_flight)?;
        let next_due = if last_chance { Some(0) } else { round.next_due };
        self.uncommitted = Some((round, reports.len(), began + WebhookAttempt::LEASE - LEASE_MARGIN));
        Ok(next_due)
    }

    /// Makes the attempts of the last batch, which is durable now.
    pub(crate) fn committed(&mut self) {
        let Some((round, reported, deadline)) = self.uncommitted.take() else { return };
        lock(&self.attempts).ended.drain(..reported);
        for (webhook, error) in round.failed {
            if self.may_warn(&webhook, false) {
                tracing::warn!(%webhook, %error, "webhook calls have failed for good; `semel webhook calls` lists them");
            }
        }
        for (webhook, calls) in round.dropped {
            if self.may_warn(&webhook, true) {
                tracing::warn!(%webhook, calls, "dropping webhook calls, because too many are stored");
            }
        }
        round.attempts.into_iter().for_each(|attempt| self.start(attempt, deadline));
    }

    fn may_warn(&mut self, webhook: &str, of_dropping: bool) -> bool {
        self.warned.retain(|_, at| at.elapsed() < WARNING_INTERVAL);
        let known = self.warned.len();
        self.warned.entry((webhook.to_owned(), of_dropping)).or_insert_with(Instant::now);
        self.warned.len() > known
    }

    fn start(&self, attempt: WebhookAttempt, deadline: Instant) {
        *lock(&self.attempts).in_flight.entry(attempt.webhook.id.clone()).or_default() += attempt.weight();
        let (sender, attempts, inbox) = (self.sender.clone(), self.attempts.clone(), self.inbox.clone());
        let make = async move {
            // Past the deadline another broker may have the call. That is not the receiver's failure.
            let in_time = Instant::now() < deadline;
            let report = if in_time { timeout_at(deadline, sender.make(&attempt)).await.ok() } else { None };
            let mut attempts = lock(&attempts);
            attempts.ended.extend(report);
            attempts.in_flight.entry(attempt.webhook.id.clone()).and_modify(|weight| *weight -= attempt.weight());
            attempts.in_flight.retain(|_, weight| *weight > 0);
            inbox.send(Message::AttemptEnded);
        };
        self.tasks.spawn_on(make, &self.runtime);
    }
}
