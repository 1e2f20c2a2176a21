//! The ledger in PostgreSQL, for runs that may resume on another machine.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use semel_core::Digest;
use semel_once::postgres::{Statements, connect, redact};
use tokio::runtime::Runtime;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::store::{self, FORMAT_VERSION, RECEIPT_SCOPE, Store, StoredReceipt, Table, Writes};
use super::{Access, LedgerError};
use crate::run::BoxError;

/// How long a run waits for a database that has gone away.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// The server lets go of a vanished machine's lock within half a minute, and a killed process's within the wait.
const SESSION: &str = "SET synchronous_commit = on; SET lock_timeout = '3s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3";

pub(super) struct PostgresStore {
    runtime: Runtime,
    session: Session,
    url: String,
    access: Access,
}

struct Session {
    client: Client,
    statements: Statements,
    /// Stands for the output in every row, and is the key of the run's lock.
    book: i64,
    scope: String,
}

impl PostgresStore {
    /// `None` when there is nothing to preview.
    pub(super) fn connect(url: &str, output: &str, access: Access) -> Result<Option<Self>, LedgerError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|error| failed(url, error.into()))?;
        let book = i64::from_be_bytes(std::array::from_fn(|index| Digest::of(output).as_bytes()[index]));
        let mut session = runtime.block_on(Session::start(url, book, access)).map_err(|error| failed(url, error))?;
        let version = runtime.block_on(session.version()).map_err(|error| failed(url, error))?;
        version
            .map_or(Ok(()), store::check_version)
            .map_err(|reason| LedgerError::Unusable { location: redact(url), reason })?;
        match (access, version) {
            (Access::Preview, None) => return Ok(None),
            (Access::Preview, Some(_)) => {}
            (Access::Write, _) => runtime.block_on(session.create_tables()).map_err(|error| failed(url, error))?,
        }
        Ok(Some(Self { runtime, session, url: url.into(), access }))
    }

    /// Every call is safe to repeat, since a write sets whole values. So a lost connection is simply made again.
    fn call<T>(&mut self, work: impl AsyncFn(&mut Session) -> Result<T, BoxError>) -> Result<T, LedgerError> {
        let Self { runtime, session, url, access } = self;
        let mut outage = None;
        let result = runtime.block_on(async {
            loop {
                let error = match work(session).await {
                    Ok(value) => return Ok(value),
                    Err(error) => error,
                };
                let is_connected = session.client.simple_query("").await.is_ok();
                if is_connected || outage.get_or_insert_with(Instant::now).elapsed() > OUTAGE_PATIENCE {
                    return Err(error);
                }
                tokio::time::sleep(RECONNECT_PAUSE).await;
                if let Ok(fresh) = Session::start(url, session.book, *access).await {
                    *session = fresh;
                }
            }
        });
        result.map_err(|error| failed(url, error))
    }
}

fn failed(url: &str, source: BoxError) -> LedgerError {
    match source.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code()) {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => LedgerError::Locked(redact(url)),
        _ => LedgerError::Storage { location: redact(url), source },
    }
}

impl Session {
    async fn start(url: &str, book: i64, access: Access) -> Result<Self, BoxError> {
        let (client, connection) = connect(url).await?;
        tokio::spawn(connection);
        client.batch_execute(SESSION).await?;
        if access == Access::Write {
            client.execute("SELECT pg_advisory_lock($1)", &[&book]).await?;
        }
        client.batch_execute("RESET lock_timeout").await?;
        Ok(Self { client, statements: Statements::default(), book, scope: format!("{RECEIPT_SCOPE}:{book:016x}") })
    }

    async fn version(&self) -> Result<Option<i64>, BoxError> {
        match self.client.query_one("SELECT max(version) FROM semel_ledger_version", &[]).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(None),
            row => Ok(row?.try_get(0)?),
        }
    }

    async fn create_tables(&mut self) -> Result<(), BoxError> {
        if self.version().await?.is_none() {
            // The statements of one batch are one transaction, and the lock keeps two first runs apart.
            let sql = format!(
                r#"SELECT pg_advisory_xact_lock(hashtext('semel_ledger'), 0);
                CREATE TABLE IF NOT EXISTS semel_ledger (
                    output bigint, kind text, key text COLLATE "C", value text NOT NULL, PRIMARY KEY (output, kind, key));
                CREATE TABLE IF NOT EXISTS semel_ledger_version (version bigint PRIMARY KEY);
                INSERT INTO semel_ledger_version VALUES ({FORMAT_VERSION}) ON CONFLICT DO NOTHING"#
            );
            self.client.batch_execute(&sql).await?;
        }
        Ok(semel_once::migrate(&self.client).await?)
    }
}

impl Store for PostgresStore {
    fn is_durable(&self) -> bool {
        true
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        self.call(async |Session { client, statements, scope, .. }| {
            let records =
                try_join_all(keys.iter().map(|key| semel_once::get(statements.on(&*client), scope, key))).await?;
            Ok(records.into_iter().map(|record| record.and_then(StoredReceipt::of)).collect())
        })
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        let sql = "SELECT (SELECT value FROM semel_ledger WHERE output = $1 AND kind = $2 AND key = wanted)
                   FROM unnest($3::text[]) WITH ORDINALITY AS keys (wanted, place) ORDER BY place";
        self.call(async |Session { client, book, .. }| {
            client.query(sql, &[book, &table.name(), &keys]).await?.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let sql =
            "SELECT key, value FROM semel_ledger WHERE output = $1 AND kind = $2 AND key >= $3 ORDER BY key LIMIT $4";
        self.call(async |Session { client, book, .. }| {
            let rows = client.query(sql, &[book, &table.name(), &from, &i64::from(limit)]).await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
        })
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        let sql = "SELECT count(*) FROM semel_ledger WHERE output = $1 AND kind = $2";
        self.call(async |Session { client, book, .. }| {
            Ok(client.query_one(sql, &[book, &table.name()]).await?.try_get::<_, i64>(0)?.unsigned_abs())
        })
    }

    fn write(&mut self, writes: &Writes) -> Result<(), LedgerError> {
        let sql = "WITH changes AS (SELECT * FROM unnest($2::text[], $3::text[], $4::text[]) AS c (kind, key, value)),
            deleted AS (DELETE FROM semel_ledger l USING changes c
                        WHERE c.value IS NULL AND l.output = $1 AND l.kind = c.kind AND l.key = c.key)
            INSERT INTO semel_ledger SELECT $1, kind, key, value FROM changes WHERE value IS NOT NULL
            ON CONFLICT (output, kind, key) DO UPDATE SET value = excluded.value";
        let (kinds, keys): (Vec<_>, Vec<_>) = writes.rows.keys().map(|(table, key)| (table.name(), key)).unzip();
        let values: Vec<_> = writes.rows.values().collect();
        self.call(async |Session { client, statements, book, scope }| {
            let transaction = client.transaction().await?;
            let replace = async |(key, receipt): (&String, &StoredReceipt)| {
                semel_once::forget(statements.on(&transaction), scope, key).await?;
                semel_once::record(statements.on(&transaction), &receipt.operation(scope, key)?, receipt.json.clone())
                    .await?;
                Ok::<_, BoxError>(())
            };
            try_join_all(writes.receipts.iter().map(&replace)).await?;
            transaction.execute(sql, &[&*book, &kinds, &keys, &values]).await?;
            Ok(transaction.commit().await?)
        })
    }
}
