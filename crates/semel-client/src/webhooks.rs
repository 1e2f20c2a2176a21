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

    /// Switches a webhook on or off.
    pub async fn set_webhook_enabled(&self, id: &str, enabled: bool) -> Result<(), Error> {
        self.run(Request::new("SetWebhookEnabled").put("id", id).put("enabled", enabled)).await
    }

    /// Deletes a webhook, and says whether there was such a one.
    pub async fn remove_webhook(&self, id: &str) -> Result<bool, Error> {
        Ok(found(self.run(Request::new("RemoveWebhook").put("webhookId", id)).await)?.is_some())
    }
}
