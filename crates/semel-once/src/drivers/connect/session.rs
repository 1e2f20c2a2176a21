//! A connection that keeps settings and locks between its transactions.

use std::time::Duration;

use tokio_postgres::{Client, Notification};

use super::attempts::{last_row, within};
use super::settings::Endpoint;
use super::{ConnectError, Connector, Watchdog, raise_durability};
use crate::error::BoxError;

/// A pooler in session mode may have no second connection to give, and then lets a client wait.
const SECOND_CONNECTION_WAIT: Duration = Duration::from_secs(5);

const POOLED: &str = "it leads to a pooler in transaction or statement mode, such as PgBouncer, which would hand \
    semel's locks and settings to its other clients; connect to PostgreSQL directly, or set pool_mode = session";

impl Connector {
    /// A connection for session settings, advisory locks, prepared statements and `LISTEN`, whose notifications go to
    /// `notify`. Wrap every request on it in [`Watchdog::guard`].
    ///
    /// Its commits are durable: `synchronous_commit` is raised to `on`, and never lowered. The server releases its locks
    /// within half a minute if this machine vanishes. A pooler that shares sessions is refused before anything is set.
    pub async fn session(
        &self,
        notify: impl Fn(Notification) + Send + 'static,
    ) -> Result<(Client, Watchdog), ConnectError> {
        let (client, watchdog, endpoint) = self.watched(notify).await?;
        let preparing = async {
            if self.0.keeps_sessions.get() != Some(&endpoint) {
                self.refuse_shared_sessions(&client, &endpoint).await?;
                self.0.keeps_sessions.get_or_init(|| endpoint);
            }
            let script = format!(
                "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; {};
                 SELECT pid, extract(epoch FROM backend_start) FROM pg_stat_activity WHERE pid = pg_backend_pid()",
                raise_durability(false)
            );
            within(self.0.settings.timeout, client.simple_query(&script)).await
        };
        watchdog.watch(last_row(&preparing.await.map_err(|error| self.error(error))?));
        Ok((client, watchdog))
    }

    /// A pooler does not announce itself. But one that lends out a server process for each transaction either gives
    /// the next client the process that was just returned, or gives one client different processes in turn.
    async fn refuse_shared_sessions(&self, client: &Client, endpoint: &Endpoint) -> Result<(), BoxError> {
        let timeout = self.0.settings.timeout;
        let own = process_of(client, timeout).await?;
        let mut other = self.visit(endpoint, SECOND_CONNECTION_WAIT).await.ok();
        for _ in 0..3 {
            if process_of(client, timeout).await? != own {
                return Err(POOLED.into());
            }
            let Some(second) = &other else { continue };
            match process_of(second, SECOND_CONNECTION_WAIT).await {
                Ok(process) if process == own => return Err(POOLED.into()),
                Ok(_) => {}
                Err(_) => other = None,
            }
        }
        Ok(())
    }
}

async fn process_of(client: &Client, limit: Duration) -> Result<[String; 2], BoxError> {
    Ok(last_row(&within(limit, client.simple_query("SELECT pg_backend_pid(), pg_postmaster_start_time()")).await?))
}
