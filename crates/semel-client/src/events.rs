use std::sync::Arc;
use std::time::Duration;

use futures_util::Stream;
use semel_wire::msgpack::Value;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use crate::connection::{Link, Message, Request};
use crate::{Connection, Error, Payload, Queue, Timestamp, time};

/// Events that may wait for the application before the socket is no longer read.
const BUFFERED_EVENTS: usize = 4096;
/// After this much silence the broker is asked whether it is still there.
const QUIET: Duration = Duration::from_secs(15);

/// What happened.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum EventKind {
    /// A job was added.
    Pushed,
    /// A job went to a worker.
    Pulled,
    /// A handler reported progress.
    Progress,
    /// A job completed.
    Completed,
    /// A run failed. See [`Event::terminal`].
    Failed,
    /// A job was queued again.
    Retried,
    /// A worker abandoned a job.
    Stalled,
    /// A job was deleted.
    Removed,
    /// A job was delayed.
    Delayed,
    /// A duplicate of a job was turned away.
    Duplicated,
    /// A job began to wait for others.
    WaitingChildren,
    /// The queue ran empty.
    Drained,
    /// The queue was paused.
    Paused,
    /// The queue was resumed.
    Resumed,
    /// The subscription was lost and is back. Whatever happened in between was missed.
    Gap,
    /// A kind that this version does not know.
    #[serde(other)]
    Other,
}

/// Something that happened in a queue. As JSON it has the protocol's keys.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Event {
    /// What happened.
    #[serde(rename = "eventType")]
    pub kind: EventKind,
    /// To which job. Absent or empty if it concerns the whole queue.
    pub job_id: Option<String>,
    /// When. Absent for a [`Gap`](EventKind::Gap).
    pub timestamp: Option<Timestamp>,
    /// The result of a completed job or the data of a failed one, unless that is null.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Payload>,
    /// The error of a failed run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The progress that was reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<f64>,
    /// Whether no retry follows a failed run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub terminal: Option<bool>,
}

const GAP: Event = Event {
    kind: EventKind::Gap,
    job_id: None,
    timestamp: None,
    data: None,
    error: None,
    progress: None,
    terminal: None,
};

/// The events of one queue as they happen, on a socket of their own.
pub struct Events {
    connection: Connection,
    queue: String,
    received: mpsc::Receiver<Message>,
    link: Arc<Link>,
    failures: u32,
    retry_at: Instant,
}

impl std::fmt::Debug for Events {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Events").field("queue", &self.queue).finish_non_exhaustive()
    }
}

impl<T> Queue<T> {
    /// Subscribes to the queue's events. Every event after this returns is delivered, or a gap is reported.
    pub async fn events(&self) -> Result<Events, Error> {
        let (sender, received) = mpsc::channel(BUFFERED_EVENTS);
        let connection = self.connection().sibling(Some(sender));
        let link = subscribe(&connection, self.name()).await?;
        Ok(Events { connection, queue: self.name().to_owned(), received, link, failures: 0, retry_at: Instant::now() })
    }
}

async fn subscribe(connection: &Connection, queue: &str) -> Result<Arc<Link>, Error> {
    let link = connection.link().await?;
    connection.send(&Request::new("SubscribeEvents").put("queue", queue), Some(Arc::clone(&link))).await?;
    Ok(link)
}

impl Events {
    /// The next event. Dropping this future loses none.
    ///
    /// An error means that the subscription is down. Calling again waits a little and tries to restore it.
    pub async fn next(&mut self) -> Result<Event, Error> {
        let lost = async {
            while tokio::time::timeout(QUIET, self.link.closed()).await.is_err() {
                // Only its effect matters: a ping that times out closes the link.
                let _ = self.connection.send(&Request::new("Ping"), Some(Arc::clone(&self.link))).await;
            }
        };
        tokio::select! {
            biased;
            Some(message) = self.received.recv() => {
                return Event::deserialize(message.get("event").unwrap_or(Value::NIL))
                    .map_err(|error| Error::Protocol { command: "SubscribeEvents", problem: error.to_string() });
            }
            () = lost => {}
        }
        sleep_until(self.retry_at).await;
        let subscribed = subscribe(&self.connection, &self.queue).await;
        self.failures = if subscribed.is_ok() { 0 } else { self.failures.saturating_add(1) };
        self.retry_at = time::after(time::retry_pause(self.failures));
        self.link = subscribed?;
        Ok(GAP)
    }

    /// The same events as an endless stream.
    pub fn into_stream(self) -> impl Stream<Item = Result<Event, Error>> + Send {
        futures_util::stream::unfold(self, |mut events| async move { Some((events.next().await, events)) })
    }
}
