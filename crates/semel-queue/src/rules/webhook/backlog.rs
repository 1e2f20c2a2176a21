//! Stored webhook calls, and the bounds on them.
//!
//! A call is a record in its webhook's line of waiting or of failed calls. One more record counts all lines, and says
//! when each next needs attention, so a batch with no call to make reads nothing else.

use std::ops::Range;

use semel_wire::event::EventKind;
use serde::{Deserialize, Serialize};

use crate::model::keys::{self, Key};
use crate::rules::{Done, Tx};

const MIB: u64 = 1 << 20;
/// The most that one webhook, and that all together, may have waiting.
const WAITING: [Amount; 2] =
    [Amount { calls: 100_000, bytes: 256 * MIB }, Amount { calls: 500_000, bytes: 1024 * MIB }];
/// The same for failed calls. Retrying them all leaves room for new ones.
const FAILED: [Amount; 2] = [Amount { calls: 50_000, bytes: 128 * MIB }, Amount { calls: 250_000, bytes: 512 * MIB }];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Line {
    /// In the order in which they are due. An attempt in flight is due when its lease ends.
    Waiting = 0,
    /// After their last attempt, in the order of their events.
    Failed = 1,
}

impl Line {
    pub(super) fn span(self, webhook: &str) -> Range<Key> {
        keys::webhook_calls(webhook, self as u8)
    }

    pub(super) fn key(self, webhook: &str, due_at: i64, number: u64) -> Key {
        keys::webhook_call(webhook, self as u8, due_at, number)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct StoredCall {
    /// No other call in the store has it.
    pub number: u64,
    /// Keeps its delivery id apart from those of other stores, and of this one before it was restored from a copy.
    pub salt: u64,
    /// Zero once it has failed.
    pub due_at: i64,
    pub kind: EventKind,
    pub timestamp: i64,
    pub queue: String,
    pub job_id: String,
    /// The size of the rest of its event, which has a record of its own so that attempts do not rewrite it.
    pub details_bytes: u64,
    pub attempts: u32,
    pub last_attempt_at: Option<i64>,
    pub last_error: Option<String>,
}

impl StoredCall {
    pub(super) fn delivery_id(&self) -> String {
        format!("{:016x}{:016x}", self.salt, self.number)
    }

    pub(super) fn number_in(delivery_id: &str) -> Option<u64> {
        u64::from_str_radix(delivery_id.get(16..)?, 16).ok()
    }

    pub(super) fn event_name(&self) -> &'static str {
        self.kind.webhook_name().unwrap_or_default()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.details_bytes + (self.queue.len() + self.job_id.len()) as u64
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
struct Amount {
    calls: u64,
    bytes: u64,
}

/// The stored calls of one webhook.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Lane {
    pub webhook: String,
    /// By [`Line`].
    amounts: [Amount; 2],
    /// No waiting call is due before this.
    pub next_due: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Backlog {
    pub(super) last_number: u64,
    pub(super) lanes: Vec<Lane>,
    /// The sums of the lanes.
    totals: [Amount; 2],
}

impl Backlog {
    fn amount(&self, webhook: &str, line: Line) -> Amount {
        let lane = self.lanes.iter().find(|lane| lane.webhook == webhook);
        lane.map(|lane| lane.amounts[line as usize]).unwrap_or_default()
    }

    /// How many calls of a webhook are waiting, and how many have failed.
    pub(crate) fn counts(&self, webhook: &str) -> [u64; 2] {
        [Line::Waiting, Line::Failed].map(|line| self.amount(webhook, line).calls)
    }

    /// Whether one more call of this size may wait.
    pub(super) fn has_room(&self, webhook: &str, bytes: u64) -> bool {
        let fits = |amount: Amount, limit: Amount| amount.calls < limit.calls && amount.bytes + bytes <= limit.bytes;
        fits(self.totals[Line::Waiting as usize], WAITING[1]) && fits(self.amount(webhook, Line::Waiting), WAITING[0])
    }

    pub(super) fn has_too_many_failed(&self, webhook: &str) -> bool {
        let exceeds = |amount: Amount, limit: Amount| amount.calls > limit.calls || amount.bytes > limit.bytes;
        exceeds(self.totals[Line::Failed as usize], FAILED[1]) || exceeds(self.amount(webhook, Line::Failed), FAILED[0])
    }

    pub(super) fn lane(&mut self, webhook: &str) -> &mut Lane {
        let index = self.lanes.iter().position(|lane| lane.webhook == webhook).unwrap_or_else(|| {
            self.lanes.push(Lane { webhook: webhook.to_owned(), amounts: Default::default(), next_due: None });
            self.lanes.len() - 1
        });
        &mut self.lanes[index]
    }

    fn count(&mut self, webhook: &str, line: Line, call: &StoredCall, step: fn(u64, u64) -> u64) {
        let count = |amount: &mut Amount| {
            *amount = Amount { calls: step(amount.calls, 1), bytes: step(amount.bytes, call.bytes()) };
        };
        count(&mut self.totals[line as usize]);
        count(&mut self.lane(webhook).amounts[line as usize]);
    }
}

impl Tx<'_> {
    pub(crate) fn webhook_backlog(&mut self) -> Done<Backlog> {
        Ok(self.db.record(&keys::webhook_backlog())?.unwrap_or_default())
    }

    pub(super) fn save_backlog(&mut self, mut backlog: Backlog) -> Done {
        backlog.lanes.retain(|lane| lane.amounts.iter().any(|amount| amount.calls > 0));
        if backlog != self.webhook_backlog()? {
            self.db.put_record(keys::webhook_backlog(), &backlog);
        }
        Ok(())
    }

    pub(super) fn join_line(&mut self, backlog: &mut Backlog, webhook: &str, line: Line, call: &StoredCall) {
        self.db.put_record(line.key(webhook, call.due_at, call.number), call);
        backlog.count(webhook, line, call, u64::saturating_add);
        if line == Line::Waiting {
            let next_due = &mut backlog.lane(webhook).next_due;
            *next_due = Some(next_due.map_or(call.due_at, |at| at.min(call.due_at)));
        }
    }

    /// The caller puts it in another place, or else uses [`delete_call`](Self::delete_call).
    pub(super) fn leave_line(&mut self, backlog: &mut Backlog, webhook: &str, line: Line, call: &StoredCall) {
        self.db.delete_record(line.key(webhook, call.due_at, call.number));
        backlog.count(webhook, line, call, u64::saturating_sub);
    }

    pub(super) fn delete_call(&mut self, backlog: &mut Backlog, webhook: &str, line: Line, call: &StoredCall) {
        self.leave_line(backlog, webhook, line, call);
        if call.details_bytes > 0 {
            self.db.delete_record(keys::webhook_call_details(call.number));
        }
    }

    pub(super) fn calls_in(&mut self, span: Range<Key>, limit: usize) -> Done<Vec<StoredCall>> {
        Ok(self.db.records(span, limit)?.into_iter().map(|(_, call)| call).collect())
    }
}
