//! A connection that leaves nothing behind between statements, and so works through a pooler in transaction mode.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::TryFutureExt;
use futures_util::future::join3;
use tokio_postgres::Client;

use super::attempts::last_row;
use super::{ConnectError, Connector, Watchdog, raise_durability};
use crate::StoreError;

/// Connects again when the last connection was lost.
pub(crate) struct Reconnecting {
    pub(crate) connector: Connector,
    current: tokio::sync::Mutex<Arc<Stateless>>,
}

pub(crate) struct Stateless {
    pub(crate) client: Client,
    watchdog: Watchdog,
    /// Keeps the three requests of one transaction together.
    sending: Mutex<()>,
}

impl Reconnecting {
    pub(crate) async fn connect(connector: Connector) -> Result<Self, ConnectError> {
        Ok(Self { current: Stateless::connect(&connector).await?.into(), connector })
    }

    pub(crate) async fn current(&self) -> Result<Arc<Stateless>, StoreError> {
        let mut current = self.current.lock().await;
        if current.client.is_closed() || current.watchdog.has_closed() {
            *current = Stateless::connect(&self.connector).await.map_err(|error| StoreError::Other(error.into()))?;
        }
        Ok(Arc::clone(&current))
    }
}

impl Stateless {
    async fn connect(connector: &Connector) -> Result<Arc<Self>, ConnectError> {
        let (client, watchdog, _) = connector.watched(drop).await?;
        Ok(Arc::new(Self { client, watchdog, sending: Mutex::default() }))
    }

    /// Runs `statement` in a durable transaction of its own, in one round trip.
    ///
    /// The statement must send its one request when it is first polled, as an unnamed statement does. Then all three
    /// requests are on their way together, and dropping this future leaves no transaction open.
    pub(crate) async fn commit<T>(
        &self,
        patience: Duration,
        statement: impl Future<Output = Result<T, StoreError>>,
    ) -> Result<T, StoreError> {
        let opening = format!("BEGIN; {}; SELECT pg_backend_pid(), extract(epoch FROM now())", raise_durability(true));
        let begin = self.client.simple_query(&opening).map_ok(|messages| self.watchdog.watch(last_row(&messages)));
        let mut requests = pin!(join3(begin, statement, self.client.batch_execute("COMMIT")));
        let mut is_sent = false;
        let answers = poll_fn(|context| {
            let _turn = (!std::mem::replace(&mut is_sent, true)).then(|| self.sending.lock());
            requests.as_mut().poll(context)
        });
        let answers = self.watchdog.guard_for(patience, answers).await;
        let (begun, answer, committed) = answers.map_err(|silent| StoreError::Other(silent.into()))?;
        begun?;
        let answer = answer?;
        committed?;
        Ok(answer)
    }
}
