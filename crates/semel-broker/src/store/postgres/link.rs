//! One connection to PostgreSQL, used from a thread that may block.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::{join, try_join_all};
use semel_once::postgres::{Connector, Watchdog};
use semel_queue::store::StoreError;
use tokio::runtime::Handle;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::{Client, Notification, Statement};

use crate::store::{Outage, Overtaken};

/// A broker that holds a transaction open and says nothing for this long is taken for frozen, and cut off.
pub(super) const FROZEN_SECONDS: u32 = 4;

/// The database's clock in Unix milliseconds, as an SQL expression.
pub(super) const NOW: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

#[derive(Clone)]
pub(super) struct Server {
    pub(super) connector: Connector,
    /// Checked to be a plain name, and so safe inside SQL.
    pub(super) namespace: Arc<str>,
    pub(super) runtime: Handle,
}

pub(super) struct Link {
    pub(super) client: Client,
    runtime: Handle,
    statements: HashMap<String, Statement>,
    watchdog: Watchdog,
    /// Statements that travel ahead of the next request. If the server refuses them, that fails as [`Overtaken`].
    pub(super) opening: Cell<Option<String>>,
}

impl Link {
    pub(super) fn connect(server: &Server, notify: impl Fn(Notification) + Send + 'static) -> Result<Self, StoreError> {
        let connected = server.runtime.block_on(server.connector.session(notify));
        let (client, watchdog) = connected.map_err(|error| outage(error.to_string()))?;
        let (statements, opening) = Default::default();
        let link = Self { client, runtime: server.runtime.clone(), statements, watchdog, opening };
        // A queue's statistics are always out of date, so the planner is left one choice: walk the index.
        link.execute(&format!(
            r#"SET search_path = "{}"; SET statement_timeout = 0; SET lock_timeout = '2s';
               SET idle_in_transaction_session_timeout = '{FROZEN_SECONDS}s';
               SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
               SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off;
               SET enable_mergejoin = off; SET enable_sort = off"#,
            server.namespace
        ))?;
        Ok(link)
    }

    /// Blocks until `requests` are done. Requests that are joined in one future travel in one round trip.
    pub(super) fn wait<T>(
        &self,
        requests: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, StoreError> {
        let opening = async {
            let Some(sql) = self.opening.take() else { return Ok(()) };
            self.client.batch_execute(&sql).await
        };
        match self.runtime.block_on(self.watchdog.guard(join(opening, requests))) {
            Ok((Err(error), _)) if error.as_db_error().is_some() => Err(StoreError::Failed(Box::new(Overtaken))),
            Ok((opened, answer)) => opened.and(answer).map_err(|error| classify(&error)),
            Err(silent) => Err(outage(silent.to_string())),
        }
    }

    pub(super) fn execute(&self, sql: &str) -> Result<(), StoreError> {
        self.wait(self.client.batch_execute(sql))
    }

    pub(super) fn prepare(&mut self, sql: &str) -> Result<Statement, StoreError> {
        Ok(self.prepare_all(&[sql])?.swap_remove(0))
    }

    /// One round trip for all that are new to this connection.
    pub(super) fn prepare_all(&mut self, sqls: &[&str]) -> Result<Vec<Statement>, StoreError> {
        let new: Vec<_> = sqls.iter().copied().filter(|&sql| !self.statements.contains_key(sql)).collect();
        if !new.is_empty() {
            let statements = self.wait(try_join_all(new.iter().map(|sql| self.client.prepare(sql))))?;
            self.statements.extend(new.into_iter().map(String::from).zip(statements));
        }
        Ok(sqls.iter().map(|&sql| self.statements[sql].clone()).collect())
    }
}

pub(super) fn outage(reason: impl Into<String>) -> StoreError {
    StoreError::Failed(Box::new(Outage(reason.into())))
}

/// Keeps the server's message and drops its detail, which can quote a row.
pub(super) fn classify(error: &tokio_postgres::Error) -> StoreError {
    let Some(refusal) = error.as_db_error() else { return outage(format!("the database is unreachable: {error}")) };
    let message = format!("{} ({})", refusal.message(), refusal.code().code());
    match refusal.parsed_severity() {
        _ if *refusal.code() == SqlState::DISK_FULL => StoreError::Full(message.into()),
        Some(Severity::Fatal | Severity::Panic) => outage(message),
        _ => StoreError::Failed(message.into()),
    }
}
