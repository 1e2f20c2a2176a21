//! Tells a connection that has gone silent from a statement that is merely slow.
//!
//! No time limit can: a lock may rightly be waited for much longer than a lease can wait for a heartbeat. Nor can TCP
//! keepalives, which a proxy answers. So the server is asked, on a second connection, what became of the first.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_postgres::types::Type;
use tokio_postgres::{AsyncMessage, Client, Notification};

use super::Connector;
use super::attempts::{Established, within};
use super::settings::Endpoint;
use super::transport::Meter;
use crate::error::BoxError;

/// How long a request goes without a byte from the server before the server is asked about it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(5);
/// How long a request is waited for when the server is there, but cannot say what became of it.
const BLIND_PATIENCE: Duration = Duration::from_secs(60);
/// A large request is given the time to travel at this rate, since no byte comes back until it has arrived.
const SLOWEST_BYTES_A_SECOND: f64 = 256.0 * 1024.0;

/// A connection gave no answer and was closed. What was sent on it may or may not have been committed.
#[derive(Debug, thiserror::Error)]
#[error("the connection to {url} went silent, and was closed after {} s", waited.as_secs())]
pub struct Silent {
    url: String,
    waited: Duration,
}

/// Drives one connection, and closes it when it goes silent or this is dropped.
#[derive(Debug)]
pub struct Watchdog {
    connector: Connector,
    endpoint: Endpoint,
    meter: Meter,
    driver: AbortHandle,
    has_closed: AtomicBool,
    backend: Mutex<Backend>,
    /// Held while asking the server, so that requests which wait together ask once.
    asking: tokio::sync::Mutex<()>,
}

/// The server's process for a connection. Ids are used again, and a pooler lends one process to many clients, so it is
/// ours only while its session or its transaction is the one that began at `since`.
#[derive(Clone, Debug, Default)]
struct Backend {
    id: String,
    since: String,
}

enum Finding {
    Working,
    /// It waits for us as we wait for it, or it is gone. The client can end it.
    Lost(Client),
    Unreachable,
    Unknown,
}

impl Watchdog {
    pub(super) fn start(
        connector: &Connector,
        Established { client, mut connection, endpoint }: Established<Meter>,
        meter: Meter,
        notify: impl Fn(Notification) + Send + 'static,
    ) -> (Client, Self) {
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    notify(notification);
                }
            }
        });
        let watchdog = Self {
            connector: connector.clone(),
            endpoint,
            meter,
            driver: driver.abort_handle(),
            has_closed: AtomicBool::new(false),
            backend: Mutex::default(),
            asking: tokio::sync::Mutex::default(),
        };
        (client, watchdog)
    }

    /// Waits for `requests`, which must wait for nothing but this connection, for as long as the server works on them.
    ///
    /// After 5 seconds without a byte the server is asked. If it is not working on them, or cannot be reached in 5 more
    /// seconds, the connection is closed. So is its other end where possible, which releases its locks.
    pub async fn guard<T>(&self, requests: impl Future<Output = T>) -> Result<T, Silent> {
        self.guard_for(PATIENCE, requests).await
    }

    pub(super) async fn guard_for<T>(
        &self,
        patience: Duration,
        requests: impl Future<Output = T>,
    ) -> Result<T, Silent> {
        let started = Instant::now();
        let witness = tokio::select! {
            biased;
            answer = requests => {
                self.meter.traffic().unanswered_bytes = 0;
                return Ok(answer);
            }
            witness = self.until_silent(started, patience) => witness,
        };
        self.has_closed.store(true, Ordering::Relaxed);
        match witness {
            // If this fails, the server finds out by itself, though perhaps much later.
            Some(client) => {
                drop(self.about_backend(&client, "CASE WHEN is_ours THEN pg_terminate_backend(pid) END").await)
            }
            None => self.connector.try_last(&self.endpoint),
        }
        self.driver.abort();
        Err(Silent { url: self.connector.describe(), waited: started.elapsed() })
    }

    #[cfg(feature = "database")]
    pub(super) fn has_closed(&self) -> bool {
        self.has_closed.load(Ordering::Relaxed)
    }

    pub(super) fn watch(&self, [id, since]: [String; 2]) {
        *self.backend.lock().unwrap_or_else(PoisonError::into_inner) = Backend { id, since };
    }

    /// Returns the second connection, if the server could be reached.
    async fn until_silent(&self, started: Instant, mut patience: Duration) -> Option<Client> {
        let mut asked_at = started;
        loop {
            let traffic = *self.meter.traffic();
            let sending = Duration::from_secs_f64(traffic.unanswered_bytes as f64 / SLOWEST_BYTES_A_SECOND);
            let quiet_since = traffic.last_sign_of_life.max(started) + sending;
            let due = quiet_since.max(asked_at) + patience;
            if Instant::now() < due {
                sleep_until(due).await;
                continue;
            }
            let _turn = self.asking.lock().await;
            let has_spoken = || self.meter.traffic().last_sign_of_life != traffic.last_sign_of_life;
            if has_spoken() {
                continue;
            }
            let witness = match self.ask().await {
                Finding::Working => {
                    self.meter.traffic().last_sign_of_life = Instant::now();
                    patience = PATIENCE.min(patience * 2);
                    continue;
                }
                Finding::Unknown if quiet_since.elapsed() < BLIND_PATIENCE => {
                    (asked_at, patience) = (Instant::now(), PATIENCE);
                    continue;
                }
                Finding::Lost(client) => Some(client),
                Finding::Unknown | Finding::Unreachable => None,
            };
            // The server may have just finished, with its answer on the way.
            sleep(patience / 5).await;
            if !has_spoken() {
                return witness;
            }
        }
    }

    async fn ask(&self) -> Finding {
        let client = match self.connector.visit(&self.endpoint, PATIENCE).await {
            Ok(client) => client,
            // Such as too many connections.
            Err(failures) if failures.iter().any(|failure| failure.code().is_some()) => return Finding::Unknown,
            Err(_) => return Finding::Unreachable,
        };
        // Null when the server hides the process from this role, or does not track it.
        let is_working = "CASE WHEN backend_start IS NOT NULL AND state <> 'disabled'
                          THEN is_ours AND wait_event_type IS DISTINCT FROM 'Client' END";
        match self.about_backend(&client, is_working).await.as_deref() {
            Ok([Some(true)]) => Finding::Working,
            Ok([Some(false)] | []) => Finding::Lost(client),
            _ => Finding::Unknown,
        }
    }

    /// The value of `expression` for the process with the backend's id, if there is one.
    async fn about_backend(&self, client: &Client, expression: &str) -> Result<Vec<Option<bool>>, BoxError> {
        let Backend { id, since } = self.backend.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let sql = format!(
            "SELECT {expression} FROM pg_stat_activity, LATERAL (
                SELECT $2 IN (extract(epoch FROM backend_start)::text, extract(epoch FROM xact_start)::text) IS TRUE
             ) AS judged (is_ours) WHERE pid::text = $1 AND pid <> pg_backend_pid()"
        );
        let rows = within(PATIENCE, client.query_typed(&sql, &[(&id, Type::TEXT), (&since, Type::TEXT)])).await?;
        Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
    }
}

impl Drop for Watchdog {
    /// Closing the socket is what ends a transaction that the server has stopped answering in.
    fn drop(&mut self) {
        self.driver.abort();
    }
}
