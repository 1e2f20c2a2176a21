//! The ledger in PostgreSQL, for runs that may resume on another machine.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use semel_once::postgres::{Connector, Statements, Watchdog};
use tokio::runtime::Runtime;
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, GenericClient, SimpleQueryMessage};

use super::store::{self, Book, EPOCH_ROW, FORMAT_VERSION, Latch, Store, StoredReceipt, Table, Writes};
use super::{LedgerError, Role};
use crate::BoxError;

/// How long a run waits for a database that has gone away.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(250);

/// What leads to each version from the one before. Two first runs may race, so each is safe to repeat.
const MIGRATIONS: [&str; FORMAT_VERSION] = [
    r#"CREATE TABLE IF NOT EXISTS semel_ledger (
        output bigint, kind text, key text COLLATE "C", value text NOT NULL, PRIMARY KEY (output, kind, key));
    CREATE TABLE IF NOT EXISTS semel_ledger_version (version bigint PRIMARY KEY)"#,
    "",
];
/// The share lock makes a rival's new epoch wait for a write that has passed the check.
const READ_EPOCH: &str = "SELECT value FROM semel_ledger WHERE output = $1 AND kind = $2 AND key = $3 FOR SHARE";

pub(super) struct PostgresStore {
    runtime: Runtime,
    connector: Connector,
    link: Link,
    watchdog: Watchdog,
    stop: Arc<AtomicBool>,
    book: Book,
    is_locked: bool,
    latches: Vec<Latch>,
    /// The epoch of the last write, which a new connection must find unchanged.
    epoch: Option<String>,
}

struct Link {
    client: Client,
    statements: Statements,
}

impl PostgresStore {
    /// `None` when there is nothing to preview.
    pub(super) fn connect(url: &str, role: Role) -> Result<Option<Self>, LedgerError> {
        let location = || semel_once::postgres::redact(url);
        let mut store = Self::open(url).map_err(|error| failed(location(), error))?;
        let version = store.call(async |link, _| link.version().await)?;
        let applied =
            store::check_version(version).map_err(|reason| LedgerError::Unusable { location: location(), reason })?;
        match role {
            Role::Reader if applied == 0 => return Ok(None),
            Role::Reader => {}
            Role::Run | Role::Guest => store.call(async |link, _| link.migrate(applied).await)?,
        }
        Ok(Some(store))
    }

    fn open(url: &str) -> Result<Self, BoxError> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connector = Connector::new(url)?;
        let (link, watchdog) = runtime.block_on(Link::open(&connector))?;
        runtime.block_on(connector.check_not_moved("semel_ledger"))?;
        let (stop, book) = (Arc::default(), Book::FIRST);
        Ok(Self { runtime, connector, link, watchdog, stop, book, is_locked: false, latches: Vec::new(), epoch: None })
    }

    fn records(&mut self, scope: &str, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.call(async |Link { client, statements }, _| {
            Ok(try_join_all(keys.iter().map(|key| semel_once::get(statements.on(&*client), scope, key))).await?)
        })
    }

    /// Every call is safe to repeat, since a write sets whole values, so a lost connection is made again. The run's
    /// lock went with it, and the run goes on only if no other has opened the book in the meantime.
    fn call<T>(&mut self, work: impl AsyncFn(&mut Link, Book) -> Result<T, BoxError>) -> Result<T, LedgerError> {
        let Self { runtime, connector, link, watchdog, stop, book, is_locked, latches, epoch } = self;
        let reconnect = async || {
            let (link, watchdog) = Link::open(connector).await?;
            let resuming = async {
                if let Some(epoch) = epoch.as_deref() {
                    check_epoch(&link.client, *book, epoch).await?;
                }
                let keys = is_locked.then_some(book.0).into_iter().chain(latches.iter().map(|it| key_of(*book, *it)));
                for key in keys {
                    link.lock(key).await?;
                }
                Ok::<_, BoxError>(())
            };
            watchdog.guard(resuming).await??;
            Ok::<_, BoxError>((link, watchdog))
        };
        let result = runtime.block_on(async {
            let mut lost_at = None;
            loop {
                let error = match watchdog.guard(work(link, *book)).await {
                    Ok(Ok(value)) => return Ok(value),
                    Ok(Err(error)) => match watchdog.guard(link.client.simple_query("")).await {
                        Ok(Ok(_)) => return Err(error),
                        _ => error,
                    },
                    Err(silent) => silent.into(),
                };
                match lost_at.map(|at: Instant| at.elapsed()) {
                    Some(waited) if waited > OUTAGE_PATIENCE || stop.load(Ordering::Relaxed) => return Err(error),
                    Some(_) => {}
                    None => {
                        tracing::warn!("the ledger is out of reach ({error}), and is tried again for a minute");
                        lost_at = Some(Instant::now());
                    }
                }
                tokio::time::sleep(RECONNECT_PAUSE).await;
                match reconnect().await {
                    Ok(fresh) => {
                        tracing::warn!("the ledger is back, and no other run has come between");
                        (*link, *watchdog) = fresh;
                    }
                    Err(error) if error.is::<LedgerError>() => return Err(error),
                    Err(_) => {}
                }
            }
        });
        result.map_err(|error| failed(connector.describe(), error))
    }
}

fn failed(location: String, source: BoxError) -> LedgerError {
    let source = match source.downcast::<LedgerError>() {
        Ok(error) => return *error,
        Err(source) => source,
    };
    match source.downcast_ref::<tokio_postgres::Error>().and_then(|error| error.code()) {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => LedgerError::Locked(location),
        _ => LedgerError::Storage { location, source },
    }
}

/// The key of the advisory lock. That of the run's lock is the book's own number.
fn key_of(book: Book, latch: Latch) -> i64 {
    book.0 ^ latch as i64
}

async fn check_epoch(client: &impl GenericClient, book: Book, epoch: &str) -> Result<(), BoxError> {
    let row = client.query_opt(READ_EPOCH, &[&book.0, &Table::Output.name(), &EPOCH_ROW]).await?;
    if row.is_some_and(|row| row.try_get(0).ok() == Some(epoch)) { Ok(()) } else { Err(LedgerError::Fenced.into()) }
}

impl Link {
    async fn open(connector: &Connector) -> Result<(Self, Watchdog), BoxError> {
        let (client, watchdog) = connector.session(drop).await?;
        Ok((Self { client, statements: Statements::default() }, watchdog))
    }

    /// The wait covers the moment that the server needs to notice a killed process.
    async fn lock(&self, key: i64) -> Result<(), BoxError> {
        let sql = format!("SET LOCAL lock_timeout = '3s'; SELECT pg_advisory_lock('{key}'::bigint)");
        Ok(self.client.batch_execute(&sql).await?)
    }

    /// Calls one of the server's functions for advisory locks, in one round trip.
    async fn advise(&self, function: &str, key: i64) -> Result<bool, BoxError> {
        let answers = self.client.simple_query(&format!("SELECT {function}('{key}'::bigint)")).await?;
        Ok(answers.iter().any(|answer| matches!(answer, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"))))
    }

    /// 0 where there are no tables yet.
    async fn version(&self) -> Result<i64, BoxError> {
        match self.client.query_one("SELECT coalesce(max(version), 0) FROM semel_ledger_version", &[]).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(0),
            row => Ok(row?.try_get(0)?),
        }
    }

    async fn migrate(&self, applied: usize) -> Result<(), BoxError> {
        if applied < FORMAT_VERSION {
            // The statements of one batch are one transaction, and the lock keeps two first runs apart.
            let sql = format!(
                "SELECT pg_advisory_xact_lock(hashtext('semel_ledger'), 0); {};
                INSERT INTO semel_ledger_version VALUES ({FORMAT_VERSION}) ON CONFLICT DO NOTHING",
                MIGRATIONS[applied..].join(";")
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

    fn turn_to(&mut self, book: Book) {
        self.book = book;
    }

    fn stop_waiting_on(&mut self, stop: Arc<AtomicBool>) {
        self.stop = stop;
    }

    fn lock(&mut self) -> Result<(), LedgerError> {
        self.call(async |link, book| link.lock(book.0).await)?;
        self.is_locked = true;
        Ok(())
    }

    fn has_run(&mut self) -> Result<bool, LedgerError> {
        Ok(!self.call(async |link, book| link.advise("pg_try_advisory_xact_lock_shared", book.0).await)?)
    }

    fn try_latch(&mut self, latch: Latch) -> Result<bool, LedgerError> {
        if !self.latches.contains(&latch)
            && self.call(async |link, book| link.advise("pg_try_advisory_lock", key_of(book, latch)).await)?
        {
            self.latches.push(latch);
        }
        Ok(self.latches.contains(&latch))
    }

    fn unlatch(&mut self, latch: Latch) -> Result<(), LedgerError> {
        let Some(place) = self.latches.iter().position(|held| *held == latch) else { return Ok(()) };
        self.latches.remove(place);
        // Others may write now, and whoever comes back finds out who has.
        self.epoch.take_if(|_| latch == Latch::Turn);
        self.call(async |link, book| link.advise("pg_advisory_unlock", key_of(book, latch)).await).map(drop)
    }

    fn receipts(&mut self, keys: &[&str]) -> Result<Vec<Option<StoredReceipt>>, LedgerError> {
        let records = self.records(&self.book.receipt_scope(), keys)?;
        Ok(records.into_iter().map(|record| record.and_then(StoredReceipt::of)).collect())
    }

    fn deliveries(&mut self, keys: &[&str]) -> Result<Vec<Option<semel_once::Record>>, LedgerError> {
        self.records(&self.book.delivery_scope(), keys)
    }

    /// The server skips a table that the role does not own, with only a warning. It also keeps samples of values.
    fn compact(&mut self) -> Result<(), LedgerError> {
        self.call(async |Link { client, .. }, _| {
            for table in ["semel_ledger", "semel_operations"] {
                let file = format!("SELECT pg_relation_filenode('{table}')::bigint");
                let before: i64 = client.query_one_scalar(&file, &[]).await?;
                client.batch_execute(&format!("VACUUM (FULL, ANALYZE) {table}")).await?;
                if before == client.query_one_scalar::<i64, _>(&file, &[]).await? {
                    return Err(format!("only the owner of {table} can rewrite it; connect as that role").into());
                }
            }
            Ok(())
        })
    }

    fn get(&mut self, table: Table, keys: &[&str]) -> Result<Vec<Option<String>>, LedgerError> {
        let sql = "SELECT (SELECT value FROM semel_ledger WHERE output = $1 AND kind = $2 AND key = wanted)
                   FROM unnest($3::text[]) WITH ORDINALITY AS keys (wanted, place) ORDER BY place";
        self.call(async |Link { client, .. }, book| {
            let rows = client.query(sql, &[&book.holding(table).0, &table.name(), &keys]).await?;
            rows.iter().map(|row| Ok(row.try_get(0)?)).collect()
        })
    }

    fn scan(&mut self, table: Table, from: &str, limit: u32) -> Result<Vec<(String, String)>, LedgerError> {
        let sql =
            "SELECT key, value FROM semel_ledger WHERE output = $1 AND kind = $2 AND key >= $3 ORDER BY key LIMIT $4";
        self.call(async |Link { client, .. }, book| {
            let rows = client.query(sql, &[&book.holding(table).0, &table.name(), &from, &i64::from(limit)]).await?;
            rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
        })
    }

    fn count(&mut self, table: Table) -> Result<u64, LedgerError> {
        let sql = "SELECT count(*) FROM semel_ledger WHERE output = $1 AND kind = $2";
        self.call(async |Link { client, .. }, book| {
            let row = client.query_one(sql, &[&book.holding(table).0, &table.name()]).await?;
            Ok(row.try_get::<_, i64>(0)?.unsigned_abs())
        })
    }

    fn write(&mut self, writes: &Writes, epoch: Option<&str>) -> Result<(), LedgerError> {
        let sql = "WITH changes AS (
                SELECT * FROM unnest($1::bigint[], $2::text[], $3::text[], $4::text[]) AS c (output, kind, key, value)),
            deleted AS (DELETE FROM semel_ledger l USING changes c
                        WHERE c.value IS NULL AND l.output = c.output AND l.kind = c.kind AND l.key = c.key)
            INSERT INTO semel_ledger SELECT * FROM changes WHERE value IS NOT NULL
            ON CONFLICT (output, kind, key) DO UPDATE SET value = excluded.value";
        let books: Vec<_> = writes.rows.keys().map(|(table, _)| self.book.holding(*table).0).collect();
        let (kinds, keys): (Vec<_>, Vec<_>) = writes.rows.keys().map(|(table, key)| (table.name(), key)).unzip();
        let values: Vec<_> = writes.rows.values().collect();
        self.epoch = epoch.map(String::from);
        self.call(async |Link { client, statements }, book| {
            let transaction = client.transaction().await?;
            if let Some(epoch) = epoch {
                check_epoch(&transaction, book, epoch).await?;
            }
            let replace = async |(scope, key, receipt): (String, &String, &StoredReceipt)| {
                semel_once::forget(statements.on(&transaction), &scope, key).await?;
                semel_once::record(statements.on(&transaction), &receipt.operation(&scope, key)?, receipt.json.clone())
                    .await?;
                Ok::<_, BoxError>(())
            };
            try_join_all(writes.operations(book).into_iter().map(&replace)).await?;
            for (scope, key) in &writes.forgotten {
                semel_once::forget(statements.on(&transaction), scope, key).await?;
            }
            transaction.execute(sql, &[&books, &kinds, &keys, &values]).await?;
            Ok(transaction.commit().await?)
        })
    }
}
