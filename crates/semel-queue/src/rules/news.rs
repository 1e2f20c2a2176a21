//! What a batch has to tell others: events, webhook calls and wake-ups.

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashSet;
use semel_wire::event::{Event, EventKind};

use super::{Done, Tx};
use crate::model::codec::unpack;
use crate::model::job::Job;
use crate::model::keys;
use crate::model::queue::QueueId;
use crate::store::{Changes, JobKey};
use crate::{Notice, Outcome, SkippedTicks, Webhook};

/// How much job data the `failed` events of one batch may hold. Leases can run out by the thousand at once.
const FAILED_DATA_BYTES: usize = 64 * 1024 * 1024;

/// Who listens to one queue.
struct Audience {
    queue: QueueId,
    name: Arc<str>,
    subscribed: bool,
    webhooks: Vec<Arc<Webhook>>,
}

pub(crate) struct News<'a> {
    wants_events: &'a dyn Fn(&str) -> bool,
    webhooks: Option<Vec<Arc<Webhook>>>,
    /// That of the last queue asked about. Neighbouring events are nearly always of one queue.
    audience: Option<Audience>,
    events: Vec<Event>,
    notices: Vec<Notice>,
    failed_data_bytes: usize,
    pub ended: Vec<JobKey>,
    /// Only timers add to these, and nothing undoes a timer.
    pub skipped_ticks: Vec<SkippedTicks>,
    woken: Vec<(QueueId, Arc<str>)>,
    /// The queues in `woken` past those that were taken.
    untaken: HashSet<QueueId>,
}

impl<'a> News<'a> {
    pub(super) fn new(wants_events: &'a dyn Fn(&str) -> bool) -> Self {
        let (webhooks, audience, events, notices, ended, woken, untaken) = Default::default();
        let (failed_data_bytes, skipped_ticks) = Default::default();
        Self {
            wants_events,
            webhooks,
            audience,
            events,
            notices,
            failed_data_bytes,
            ended,
            skipped_ticks,
            woken,
            untaken,
        }
    }

    pub(super) fn mark(&self) -> [usize; 4] {
        [self.events.len(), self.notices.len(), self.ended.len(), self.woken.len()]
    }

    pub(super) fn undo_to(&mut self, [events, notices, ended, woken]: [usize; 4]) {
        self.events.truncate(events);
        self.notices.truncate(notices);
        self.ended.truncate(ended);
        // The id of a queue that the refused command made goes to the next new queue, which must not look woken.
        self.woken.drain(woken..).for_each(|(queue, _)| _ = self.untaken.remove(&queue));
        self.forget_audience();
    }

    pub(super) fn forget_audience(&mut self) {
        (self.webhooks, self.audience) = (None, None);
    }

    pub(super) fn wake(&mut self, queue: QueueId, name: &Arc<str>) {
        if self.untaken.insert(queue) {
            self.woken.push((queue, name.clone()));
        }
    }

    pub(super) fn notices(&self) -> usize {
        self.notices.len()
    }

    pub(super) fn take_notices(&mut self) -> Vec<Notice> {
        std::mem::take(&mut self.notices)
    }

    pub(crate) fn take_woken(&mut self) -> Vec<Arc<str>> {
        let taken = self.woken.len() - self.untaken.len();
        self.untaken.clear();
        self.woken[taken..].iter().map(|(_, name)| name.clone()).collect()
    }

    pub(crate) fn into_outcome(self, changes: Changes, next_timer: Option<i64>) -> Outcome {
        let Self { events, notices, ended, woken, skipped_ticks, .. } = self;
        let mut woken: Vec<_> = woken.into_iter().map(|(_, name)| name).collect();
        woken.sort_unstable();
        woken.dedup();
        Outcome { changes, events, notices, woken, ended, skipped_ticks, next_timer }
    }
}

impl Tx<'_> {
    pub(super) fn wake(&mut self, queue: QueueId) -> Done {
        self.news.wake(queue, &self.db.queue(queue)?.name);
        Ok(())
    }

    /// Reports something about a job. `describe` runs only if anyone listens.
    pub(super) fn emit(&mut self, kind: EventKind, job: &Job, describe: impl FnOnce(&mut Event)) -> Done {
        let data = if kind == EventKind::Failed { self.data_of_failed(job)? } else { None };
        self.emit_in(job.queue, kind, |event| {
            (event.job_id, event.data) = (job.id().to_owned(), data);
            describe(event);
        })
    }

    fn data_of_failed(&mut self, job: &Job) -> Done<Option<Bytes>> {
        let bytes = self.news.failed_data_bytes + job.body_bytes as usize;
        if bytes > FAILED_DATA_BYTES || !self.is_heard(job.queue, EventKind::Failed)? {
            return Ok(None);
        }
        self.news.failed_data_bytes = bytes;
        let body = self.db.body(job.key())?;
        Ok(Some(body.slice_ref(unpack(&body)?.data.bytes())))
    }

    /// Whether a subscriber or a webhook listens for this kind of event in this queue.
    pub(super) fn is_heard(&mut self, queue: QueueId, kind: EventKind) -> Done<bool> {
        if self.news.audience.as_ref().is_none_or(|audience| audience.queue != queue) {
            self.news.audience = Some(self.audience_of(queue)?);
        }
        let Some(Audience { subscribed, webhooks, .. }) = &self.news.audience else { return Ok(false) };
        Ok(*subscribed || webhooks.iter().any(|webhook| webhook.events.contains(&kind)))
    }

    pub(super) fn emit_in(&mut self, queue: QueueId, kind: EventKind, describe: impl FnOnce(&mut Event)) -> Done {
        let (true, Some(audience)) = (self.is_heard(queue, kind)?, &self.news.audience) else { return Ok(()) };
        let webhooks = audience.webhooks.iter().filter(|webhook| webhook.events.contains(&kind));
        let mut event = Event::new(kind, audience.name.clone(), String::new(), self.now);
        describe(&mut event);
        if let Some(name) = kind.webhook_name() {
            for webhook in webhooks {
                // Each will be stored, with its own copy of the event.
                self.db.count_write(event.data.as_ref().map_or(0, Bytes::len));
                self.news.notices.push(Notice { webhook: webhook.clone(), name, event: event.clone() });
            }
        }
        self.news.events.extend(audience.subscribed.then_some(event));
        Ok(())
    }

    fn audience_of(&mut self, id: QueueId) -> Done<Audience> {
        if self.news.webhooks.is_none() {
            self.news.webhooks = Some(self.db.record(&keys::webhooks())?.unwrap_or_default());
        }
        let queue = self.db.queue(id)?;
        let listens = |webhook: &&Arc<Webhook>| {
            !queue.doomed && webhook.enabled && webhook.queue.as_deref().is_none_or(|name| *name == *queue.name)
        };
        Ok(Audience {
            queue: id,
            name: queue.name.clone(),
            subscribed: !queue.doomed && (self.news.wants_events)(&queue.name),
            webhooks: self.news.webhooks.iter().flatten().filter(listens).cloned().collect(),
        })
    }
}
