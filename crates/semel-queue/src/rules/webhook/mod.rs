//! Webhooks and their calls. Making a call is the broker's part.

mod backlog;
pub(crate) mod commands;
pub(crate) mod round;

use std::fmt;

use semel_wire::command::{NewWebhook, ReqId};
use semel_wire::event::EventKind;
use semel_wire::msgpack::MapWriter;
use serde::{Deserialize, Serialize};

use super::{Done, Frame, Ruled, Tx, ok, ok_data, ok_with};
use crate::model::id::random_id;
use crate::model::keys;
use crate::overlay::Wanted;

const MAX_WEBHOOKS: usize = 100;
const NO_WEBHOOK: &str = "Webhook not found";

/// An address to call when something happens.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Webhook {
    /// Its id.
    pub id: String,
    /// What to call.
    pub url: String,
    /// What to sign the calls with.
    pub secret: Option<String>,
    pub(crate) events: Vec<EventKind>,
    pub(crate) queue: Option<String>,
    pub(crate) enabled: bool,
    created_at: i64,
}

/// Leaves out the secret, and the URL, which may hold one.
impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("id", &self.id).finish_non_exhaustive()
    }
}

impl Webhook {
    fn write(&self, map: &mut MapWriter<'_>, id_key: &str) {
        let events: Vec<_> = self.events.iter().filter_map(|kind| kind.webhook_name()).collect();
        map.put(id_key, &self.id)
            .put("url", &self.url)
            .put("events", events)
            .put("queue", &self.queue)
            .put("createdAt", self.created_at);
    }
}

#[derive(Default, Serialize, Deserialize)]
struct Deliveries {
    last_at: Option<i64>,
    succeeded: u64,
    failed: u64,
}

impl Tx<'_> {
    pub(crate) fn webhooks(&mut self) -> Done<Vec<Webhook>> {
        Ok(self.db.record(&keys::webhooks())?.unwrap_or_default())
    }

    /// One without a queue hears of them all, so it is in no lesser scope.
    pub(crate) fn webhooks_in_scope(&mut self) -> Done<Vec<Webhook>> {
        let (mut webhooks, scope) = (self.webhooks()?, &self.scope);
        webhooks.retain(|webhook| webhook.queue.as_ref().map_or(scope.is_everything(), |queue| scope.covers(queue)));
        Ok(webhooks)
    }

    fn expect_webhook(&mut self, id: &str) -> Ruled<()> {
        if self.webhooks_in_scope()?.iter().all(|webhook| webhook.id != id) {
            refuse!("{NO_WEBHOOK}");
        }
        Ok(())
    }

    fn edit_webhooks<T>(&mut self, edit: impl FnOnce(&mut Vec<Webhook>) -> Ruled<T>) -> Ruled<T> {
        let mut webhooks = self.webhooks()?;
        let value = edit(&mut webhooks)?;
        self.db.put_record(keys::webhooks(), &webhooks);
        self.news.forget_audience();
        Ok(value)
    }

    pub(super) fn add_webhook(&mut self, id: &ReqId, new: &NewWebhook) -> Ruled<Frame> {
        let NewWebhook { url, events, queue, secret } = new.clone();
        let webhook_id = random_id(self.now, &mut self.local.random);
        let webhook = Webhook { id: webhook_id, url, secret, events, queue, enabled: true, created_at: self.now };
        self.edit_webhooks(|webhooks| {
            if webhooks.len() >= MAX_WEBHOOKS {
                refuse!("There are {MAX_WEBHOOKS} webhooks, which is the limit");
            }
            webhooks.push(webhook.clone());
            ok_with(id, |reply| webhook.write(&mut reply.map("data"), "webhookId"))
        })
    }

    pub(super) fn remove_webhook(&mut self, id: &ReqId, webhook_id: &str) -> Ruled<Frame> {
        self.expect_webhook(webhook_id)?;
        self.db.delete_record(keys::webhook_tally(webhook_id));
        self.edit_webhooks(|webhooks| {
            webhooks.retain(|webhook| webhook.id != webhook_id);
            ok_data(id, "removed", true)
        })
    }

    pub(super) fn enable_webhook(&mut self, id: &ReqId, webhook_id: &str, enabled: bool) -> Ruled<Frame> {
        self.expect_webhook(webhook_id)?;
        self.edit_webhooks(|webhooks| {
            webhooks.iter_mut().filter(|webhook| webhook.id == webhook_id).for_each(|it| it.enabled = enabled);
            ok(id)
        })
    }

    pub(crate) fn count_deliveries(&mut self, webhook_id: &str, delivered: bool, calls: u64) -> Done {
        if self.webhooks()?.iter().any(|webhook| webhook.id == webhook_id) {
            let key = keys::webhook_tally(webhook_id);
            let mut deliveries: Deliveries = self.db.record(&key)?.unwrap_or_default();
            *(if delivered { &mut deliveries.succeeded } else { &mut deliveries.failed }) += calls;
            deliveries.last_at = Some(self.now);
            self.db.put_record(key, &deliveries);
        }
        Ok(())
    }

    pub(crate) fn list_webhooks(&mut self, id: &ReqId) -> Ruled<Frame> {
        let (webhooks, backlog) = (self.webhooks_in_scope()?, self.webhook_backlog()?);
        let records: Vec<_> = webhooks.iter().map(|webhook| keys::webhook_tally(&webhook.id)).collect();
        self.db.fetch(Wanted { records: records.clone(), ..Wanted::default() })?;
        let tallies = records.iter().map(|key| self.db.record::<Deliveries>(key)).collect::<Done<Vec<_>>>()?;
        ok_with(id, |reply| {
            let mut data = reply.map("data");
            let enabled = webhooks.iter().filter(|webhook| webhook.enabled).count();
            data.map("stats").put("total", webhooks.len()).put("enabled", enabled);
            let mut list = data.array("webhooks");
            for (webhook, deliveries) in webhooks.iter().zip(tallies.into_iter().map(Option::unwrap_or_default)) {
                let mut entry = list.map();
                webhook.write(&mut entry, "id");
                entry.put("lastTriggered", deliveries.last_at).put("successCount", deliveries.succeeded);
                entry.put("failureCount", deliveries.failed).put("enabled", webhook.enabled);
                let [waiting, failed] = backlog.counts(&webhook.id);
                entry.put("waitingCalls", waiting).put("failedCalls", failed);
            }
        })
    }
}
