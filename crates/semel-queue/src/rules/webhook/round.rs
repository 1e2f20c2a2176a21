//! The last step of a batch: it stores the calls that the batch caused, takes in how attempts ended, and leases the
//! calls that are due to this broker.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use semel_wire::event::Event;
use semel_wire::msgpack::{MapWriter, Raw, Value};

use super::Webhook;
use super::backlog::{Backlog, Line, StoredCall};
use crate::Notice;
use crate::model::codec;
use crate::model::keys::{self, Key};
use crate::overlay::Wanted;
use crate::rules::{Done, STEP_JOBS, Tx};

/// The waits between the attempts of one call.
const RETRY_SECONDS: [i64; 5] = [1, 2, 8, 30, 120];
/// The [weight](WebhookAttempt::weight) that one broker has in flight to one webhook.
const CONCURRENCY: usize = 16;
/// An attempt weighs one more for every so many bytes, which bounds the memory in flight.
const WEIGHT_BYTES: usize = 2 << 20;
const ERROR_BYTES: usize = 200;

/// One attempt at a stored call. It is this broker's alone to make, once the batch is durable.
#[derive(Clone)]
#[non_exhaustive]
pub struct WebhookAttempt {
    /// Whom to call.
    pub webhook: Arc<Webhook>,
    /// The same for every attempt at the call.
    pub delivery_id: String,
    /// The event's name for webhooks, such as `job.completed`.
    pub name: &'static str,
    /// When the event happened, in Unix milliseconds.
    pub timestamp: i64,
    /// The call's content, as MessagePack.
    pub body: Bytes,
    /// It holds the end of the lease, so the report of an attempt that another has overtaken finds nothing.
    key: Key,
    weight: usize,
}

impl WebhookAttempt {
    /// How long after its batch began the call is leased to the next broker that asks, unless it has been reported.
    pub const LEASE: Duration = Duration::from_secs(20);

    /// How many of a webhook's places in flight it takes.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// The receiver took the call.
    pub fn delivered(&self) -> WebhookReport {
        WebhookReport { webhook: self.webhook.id.clone(), key: self.key.clone(), error: None, may_retry: false }
    }

    /// It did not. `error` is shown to clients.
    pub fn failed(&self, error: &str, may_retry: bool) -> WebhookReport {
        let error = Some(error[..error.floor_char_boundary(ERROR_BYTES)].to_owned());
        WebhookReport { error, may_retry, ..self.delivered() }
    }
}

/// Leaves out the content, which is a user's data.
impl fmt::Debug for WebhookAttempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WebhookAttempt").field("delivery_id", &self.delivery_id).finish_non_exhaustive()
    }
}

/// How an attempt ended. Handing one in twice does no harm.
#[derive(Debug, Clone)]
pub struct WebhookReport {
    webhook: String,
    key: Key,
    error: Option<String>,
    may_retry: bool,
}

/// What a batch leaves for its broker to do about webhooks.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct WebhookRound {
    /// What to call now.
    pub attempts: Vec<WebhookAttempt>,
    /// When to run a batch for more. A webhook with no place free in flight is left out until an attempt ends.
    pub next_due: Option<i64>,
    /// By webhook, why a call failed at its last attempt.
    pub failed: BTreeMap<String, String>,
    /// By webhook, how many calls were lost to a limit: new ones with no room to wait, or old failed ones.
    pub dropped: BTreeMap<String, u64>,
}

impl WebhookRound {
    fn due_by(&mut self, at: Option<i64>) {
        self.next_due = self.next_due.into_iter().chain(at).min();
    }
}

fn weight(call: &StoredCall) -> usize {
    1 + call.bytes() as usize / WEIGHT_BYTES
}

/// The fields that only some events have, as a map. Empty if it has none.
fn details(event: &Event) -> Vec<u8> {
    let mut bytes = Vec::new();
    if event.data.is_some() || event.error.is_some() || event.progress.is_some() || event.terminal.is_some() {
        MapWriter::new(&mut bytes)
            .put_some("data", event.data.as_deref().map(Raw))
            .put_some("error", event.error.as_ref())
            .put_some("progress", event.progress)
            .put_some("terminal", event.terminal);
    }
    bytes
}

impl Tx<'_> {
    pub(crate) fn webhook_round(
        &mut self,
        reports: &[WebhookReport],
        in_flight: &dyn Fn(&str) -> usize,
    ) -> Done<WebhookRound> {
        let (mut round, notices, mut backlog) =
            (WebhookRound::default(), self.news.take_notices(), self.webhook_backlog()?);
        if notices.is_empty() && backlog.lanes.is_empty() {
            return Ok(round);
        }
        let webhooks = self.webhooks()?;
        let tallies = webhooks.iter().map(|webhook| keys::webhook_tally(&webhook.id));
        let records = reports.iter().map(|report| report.key.clone()).chain(tallies).collect();
        self.db.fetch(Wanted { records, ..Wanted::default() })?;
        for report in reports {
            self.take_report(&mut backlog, report, &mut round)?;
        }
        self.store_calls(&mut backlog, notices, &mut round)?;
        self.lease_calls(&mut backlog, webhooks, in_flight, &mut round)?;
        self.save_backlog(backlog)?;
        Ok(round)
    }

    fn store_calls(&mut self, backlog: &mut Backlog, notices: Vec<Notice>, round: &mut WebhookRound) -> Done {
        let mut dropped = BTreeMap::<String, u64>::new();
        for Notice { webhook, event, .. } in notices {
            let details = backlog.has_room(&webhook.id, 0).then(|| details(&event));
            let call = details.as_ref().map(|details| StoredCall {
                number: backlog.last_number + 1,
                salt: self.local.random.u64(..),
                due_at: self.now,
                kind: event.kind,
                timestamp: event.timestamp,
                queue: event.queue.to_string(),
                job_id: event.job_id,
                details_bytes: details.len() as u64,
                attempts: 0,
                last_attempt_at: None,
                last_error: None,
            });
            let Some(call) = call.filter(|call| backlog.has_room(&webhook.id, call.bytes())) else {
                *dropped.entry(webhook.id.clone()).or_default() += 1;
                continue;
            };
            backlog.last_number = call.number;
            if let Some(details) = details.filter(|details| !details.is_empty()) {
                self.db.put_raw_record(keys::webhook_call_details(call.number), details.into());
            }
            self.join_line(backlog, &webhook.id, Line::Waiting, &call);
        }
        for (webhook, calls) in dropped {
            self.count_deliveries(&webhook, false, calls)?;
            *round.dropped.entry(webhook).or_default() += calls;
        }
        Ok(())
    }

    fn take_report(&mut self, backlog: &mut Backlog, report: &WebhookReport, round: &mut WebhookRound) -> Done {
        let (Some(call), webhook) = (self.db.record::<StoredCall>(&report.key)?, &report.webhook) else {
            return Ok(());
        };
        // The end of its lease may be what was due next, so the line is looked at again.
        backlog.lane(webhook).next_due = Some(self.now);
        let Some(error) = &report.error else {
            self.delete_call(backlog, webhook, Line::Waiting, &call);
            return self.count_deliveries(webhook, true, 1);
        };
        self.leave_line(backlog, webhook, Line::Waiting, &call);
        let wait = RETRY_SECONDS.get(call.attempts as usize).filter(|_| report.may_retry);
        let call = StoredCall {
            due_at: wait.map_or(0, |seconds| self.now + seconds * 1000),
            attempts: call.attempts + 1,
            last_attempt_at: Some(self.now),
            last_error: Some(error.clone()),
            ..call
        };
        if wait.is_some() {
            self.join_line(backlog, webhook, Line::Waiting, &call);
            return Ok(());
        }
        round.failed.insert(webhook.clone(), error.clone());
        self.join_line(backlog, webhook, Line::Failed, &call);
        while backlog.has_too_many_failed(webhook)
            && let Some(oldest) = self.calls_in(Line::Failed.span(webhook), 1)?.pop()
        {
            self.delete_call(backlog, webhook, Line::Failed, &oldest);
            *round.dropped.entry(webhook.clone()).or_default() += 1;
        }
        self.count_deliveries(webhook, false, 1)
    }

    fn lease_calls(
        &mut self,
        backlog: &mut Backlog,
        webhooks: Vec<Webhook>,
        in_flight: &dyn Fn(&str) -> usize,
        round: &mut WebhookRound,
    ) -> Done {
        let is_removed = |id: &&String| webhooks.iter().all(|webhook| webhook.id != **id);
        if let Some(removed) = backlog.lanes.iter().map(|lane| &lane.webhook).find(is_removed).cloned() {
            for line in [Line::Waiting, Line::Failed] {
                for call in self.calls_in(line.span(&removed), STEP_JOBS)? {
                    self.delete_call(backlog, &removed, line, &call);
                    round.due_by(Some(self.now));
                }
            }
        }
        let (now, mut leased) = (self.now, Vec::new());
        let due = backlog.lanes.iter().filter(|lane| lane.next_due.is_some_and(|at| at <= now));
        let record_scans = due.map(|lane| (Line::Waiting.span(&lane.webhook), 2 * CONCURRENCY)).collect();
        self.db.expect(Wanted { record_scans, ..Wanted::default() });
        for webhook in webhooks.into_iter().filter(|webhook| webhook.enabled).map(Arc::new) {
            let (id, mut room) = (&webhook.id, CONCURRENCY.saturating_sub(in_flight(&webhook.id)));
            if room > 0 && backlog.lane(id).next_due.is_some_and(|at| at <= now) {
                let mut calls = self.calls_in(Line::Waiting.span(id), room + 1)?.into_iter().peekable();
                backlog.lane(id).next_due = None;
                while let Some(call) = calls.next_if(|call| room > 0 && call.due_at <= now) {
                    room = room.saturating_sub(weight(&call));
                    self.leave_line(backlog, id, Line::Waiting, &call);
                    let call = StoredCall { due_at: now + WebhookAttempt::LEASE.as_millis() as i64, ..call };
                    self.join_line(backlog, id, Line::Waiting, &call);
                    leased.push((webhook.clone(), call));
                }
                let next_due = &mut backlog.lane(id).next_due;
                *next_due = next_due.iter().copied().chain(calls.next().map(|call| call.due_at)).min();
            }
            round.due_by(backlog.lane(id).next_due.filter(|_| room > 0));
        }
        let detailed = leased.iter().filter(|(_, call)| call.details_bytes > 0);
        let records = detailed.map(|(_, call)| keys::webhook_call_details(call.number)).collect();
        self.db.fetch(Wanted { records, ..Wanted::default() })?;
        for (webhook, call) in leased {
            round.attempts.push(self.attempt_at(webhook, &call)?);
        }
        Ok(())
    }

    fn attempt_at(&mut self, webhook: Arc<Webhook>, call: &StoredCall) -> Done<WebhookAttempt> {
        let (name, timestamp, mut body) = (call.event_name(), call.timestamp, Vec::new());
        let mut map = MapWriter::new(&mut body);
        map.put("event", name).put("timestamp", timestamp).put("jobId", &call.job_id).put("queue", &call.queue);
        if call.details_bytes > 0 {
            let details = self.db.raw_record(&keys::webhook_call_details(call.number))?;
            let details = details.ok_or_else(|| codec::missing("the event of webhook call", call.number))?;
            for (key, value) in Value::trusted(details).as_map().unwrap_or_default().named() {
                map.put(key, value);
            }
        }
        drop(map);
        let key = Line::Waiting.key(&webhook.id, call.due_at, call.number);
        Ok(WebhookAttempt {
            webhook,
            delivery_id: call.delivery_id(),
            name,
            timestamp,
            body: body.into(),
            key,
            weight: weight(call),
        })
    }
}
