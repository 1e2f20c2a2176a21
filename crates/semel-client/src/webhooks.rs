use std::fmt;

use serde::{Deserialize, Serialize};

use crate::connection::Request;
use crate::error::found;
use crate::{Connection, Error, Payload, Timestamp};

/// What a webhook can be called for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum WebhookEvent {
    /// A job was added.
    #[serde(rename = "job.pushed")]
    Pushed,
    /// A job went to a worker.
    #[serde(rename = "job.started")]
    Started,
    /// A handler reported progress.
    #[serde(rename = "job.progress")]
    Progress,
    /// A job completed.
    #[serde(rename = "job.completed")]
    Completed,
    /// A run failed.
    #[serde(rename = "job.failed")]
    Failed,
    /// An event that this version does not know.
    #[serde(other)]
    Other,
}

/// A URL for the broker to call.
#[derive(Clone)]
#[must_use]
pub struct Webhook {
    url: String,
    events: Vec<WebhookEvent>,
    queue: Option<String>,
    secret: Option<String>,
}

impl Webhook {
    /// Calls `url` for these events in any queue. Brokers refuse local and private hosts by default.
    pub fn new(url: impl Into<String>, events: impl IntoIterator<Item = WebhookEvent>) -> Self {
        Self { url: url.into(), events: events.into_iter().collect(), queue: None, secret: None }
    }

    /// Only for this queue.
    pub fn queue(self, name: impl Into<String>) -> Self {
        Self { queue: Some(name.into()), ..self }
    }

    /// The key with which the broker signs each call.
    pub fn secret(self, secret: impl Into<String>) -> Self {
        Self { secret: Some(secret.into()), ..self }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Webhook").field("events", &self.events).field("queue", &self.queue).finish_non_exhaustive()
    }
}

/// A webhook as the broker has it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookInfo {
    /// Its id.
    pub id: String,
    /// What is called.
    pub url: String,
    /// For which events.
    pub events: Vec<WebhookEvent>,
    /// For which queue, if not for all.
    pub queue: Option<String>,
    /// Whether it is called at present.
    pub enabled: bool,
    /// When it was last called.
    pub last_triggered: Option<Timestamp>,
    /// The calls that succeeded.
    pub success_count: u64,
    /// The calls that failed.
    pub failure_count: u64,
    /// The stored calls that are still to be made.
    #[serde(default)]
    pub waiting_calls: u64,
    /// The stored calls that have had their last attempt.
    #[serde(default)]
    pub failed_calls: u64,
}

/// Which of a webhook's stored calls to list.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum WebhookCallState {
    /// Those that are still to be made, in the order in which they are due.
    Waiting,
    /// Those that have had their last attempt, oldest first.
    Failed,
}

/// A call that a broker has stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct WebhookCall {
    /// What its receiver sees in `X-Webhook-Delivery`.
    pub delivery_id: String,
    /// What happened.
    pub event: WebhookEvent,
    /// In which queue.
    pub queue: String,
    /// To which job.
    pub job_id: String,
    /// When.
    pub timestamp: Timestamp,
    /// The attempts that have failed since it was stored or retried.
    pub attempts: u32,
    /// When the last of them ended.
    pub last_attempt_at: Option<Timestamp>,
    /// Why it failed.
    pub last_error: Option<String>,
    /// When the next is due, unless it has had its last.
    pub next_attempt_at: Option<Timestamp>,
}

impl Connection {
    /// Adds a webhook, and gives its id.
    pub async fn add_webhook(&self, webhook: Webhook) -> Result<String, Error> {
        let request = Request::new("AddWebhook").put("url", webhook.url).put("events", Payload::new(&webhook.events)?);
        self.call(request.put_some("queue", webhook.queue).put_some("secret", webhook.secret)).await?.data("webhookId")
    }

    /// All webhooks.
    pub async fn webhooks(&self) -> Result<Vec<WebhookInfo>, Error> {
        self.call(Request::new("ListWebhooks")).await?.data("webhooks")
    }

    /// The first `limit` of a webhook's stored calls. Only semel has this.
    pub async fn webhook_calls(
        &self,
        id: &str,
        state: WebhookCallState,
        limit: usize,
    ) -> Result<Vec<WebhookCall>, Error> {
        const PAGE_CALLS: usize = 1000;
        let state = if state == WebhookCallState::Failed { "failed" } else { "waiting" };
        let (mut calls, mut after) = (Vec::new(), None::<String>);
        while calls.len() < limit {
            let request = Request::new("ListWebhookCalls").put("webhookId", id).put("state", state);
            let page =
                self.call(request.put("limit", PAGE_CALLS.min(limit - calls.len())).put_some("after", after)).await?;
            calls.extend(page.data::<Vec<WebhookCall>>("calls")?);
            after = page.data("next")?;
            if after.is_none() {
                break;
            }
        }
        Ok(calls)
    }

    /// Has the broker make one failed call again, or all of them, and gives their number. Only semel has this.
    pub async fn retry_webhook_calls(&self, id: &str, delivery_id: Option<&str>) -> Result<u64, Error> {
        let request = Request::new("RetryWebhookCalls").put("webhookId", id).put_some("deliveryId", delivery_id);
        self.call(request).await?.field("count")
    }

    /// Deletes one failed call, or all of them, and gives their number. Only semel has this.
    pub async fn delete_webhook_calls(&self, id: &str, delivery_id: Option<&str>) -> Result<u64, Error> {
        let request = Request::new("DeleteWebhookCalls").put("webhookId", id).put_some("deliveryId", delivery_id);
        self.call(request).await?.field("count")
    }

    /// Switches a webhook on or off.
    pub async fn set_webhook_enabled(&self, id: &str, enabled: bool) -> Result<(), Error> {
        self.run(Request::new("SetWebhookEnabled").put("id", id).put("enabled", enabled)).await
    }

    /// Deletes a webhook, and says whether there was such a one.
    pub async fn remove_webhook(&self, id: &str) -> Result<bool, Error> {
        Ok(found(self.run(Request::new("RemoveWebhook").put("webhookId", id)).await)?.is_some())
    }
}
