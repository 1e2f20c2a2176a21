//! The load for `bench/operations.py`: one business transaction, over and over, with or without an operation.
//!
//! `overhead DRIVER ADDRESS RECORDS` fills the database to that many records, then reads lines of
//! `plain|once SECONDS` and answers each with transactions a second.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, io};

use futures_util::future::try_join_all;
use semel_once::postgres::Statements;
use semel_once::sql::{Dialect, Driver};
use semel_once::{Fingerprint, Operation, blocking};
use sqlx::Connection;

type Fallible<T> = Result<T, Box<dyn Error>>;

const POSTGRES_CONNECTIONS: usize = 16;
const INSERT: &str = "INSERT INTO orders (account, cents) VALUES ($1, 1999) RETURNING id";
const UPDATE: &str = "UPDATE accounts SET balance = balance - 1999 WHERE id = $1";
const SQLITE_SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";

const SQLITE_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, account INTEGER, cents INTEGER);
    CREATE TABLE IF NOT EXISTS accounts (id INTEGER PRIMARY KEY, balance INTEGER);
    WITH RECURSIVE n(i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n WHERE i < 9999)
    INSERT OR IGNORE INTO accounts SELECT i, 0 FROM n";
const SQLITE_FILL: &str = "
    WITH RECURSIVE n(i) AS (SELECT count(*) FROM semel_operations UNION ALL SELECT i + 1 FROM n WHERE i + 1 < ?1)
    INSERT INTO semel_operations (scope, key, state, attempt, owner, fingerprint, retention_ms, started_at_ms,
        updated_at_ms, lease_until_ms, expires_at_ms, codec, result)
    SELECT 'orders.create', lower(hex(randomblob(16))), 'done', 1, random(), randomblob(32), 604800000, ?2, ?2, ?2,
        ?2 + i, 'json', CAST(i AS BLOB) FROM n WHERE i < ?1";
const POSTGRES_TABLES: &str = "
    CREATE TABLE IF NOT EXISTS orders (id bigserial PRIMARY KEY, account bigint, cents bigint);
    CREATE TABLE IF NOT EXISTS accounts (id bigint PRIMARY KEY, balance bigint);
    INSERT INTO accounts SELECT generate_series(0, 9999), 0 ON CONFLICT DO NOTHING";
const POSTGRES_FILL: &str = "
    INSERT INTO semel_operations (scope, key, state, attempt, owner, fingerprint, retention_ms, started_at_ms,
        updated_at_ms, lease_until_ms, expires_at_ms, codec, result)
    SELECT 'orders.create', md5(random()::text), 'done', 1, i, sha256(i::text::bytea), 604800000, $2, $2, $2,
        $2 + i, 'json', i::text::bytea FROM generate_series((SELECT count(*) FROM semel_operations), $1 - 1) AS i";

async fn fill(mut driver: impl Driver, records: i64) -> Fallible<()> {
    semel_once::migrate(&mut driver).await?;
    // Autovacuum would otherwise visit the new rows in the middle of somebody's slice.
    let (tables, fill, settle) = match driver.dialect() {
        Dialect::Sqlite => (SQLITE_TABLES, SQLITE_FILL, "ANALYZE"),
        _ => (POSTGRES_TABLES, POSTGRES_FILL, "VACUUM ANALYZE"),
    };
    driver.run_script(tables).await?;
    driver.run_change(fill, vec![records.into(), jiff::Timestamp::now().as_millisecond().into()]).await?;
    Ok(driver.run_script(settle).await?)
}

/// Random keys, as clients send them, are the worst case for the index.
fn request(account: i64) -> Fallible<Operation> {
    let fingerprint = Fingerprint::of_json(&serde_json::json!({"account": account, "cents": 1999}))?;
    Ok(Operation::new("orders.create", format!("{:032x}", fastrand::u128(..)), fingerprint)?)
}

/// Answers the driver's lines, with one loop of `transact` for each connection.
async fn serve<C>(
    mut connections: Vec<C>,
    transact: impl AsyncFn(&mut C, i64, Option<Operation>) -> Fallible<()>,
) -> Fallible<()> {
    println!("ready");
    for line in io::stdin().lines() {
        let line = line?;
        let (mode, seconds) = line.split_once(' ').ok_or("expected: plain|once SECONDS")?;
        let (start, length) = (Instant::now(), Duration::from_secs_f64(seconds.parse()?));
        let loops = connections.iter_mut().map(async |connection| {
            let mut count = 0_u32;
            while start.elapsed() < length {
                let account = fastrand::i64(0..10_000);
                transact(connection, account, (mode == "once").then(|| request(account)).transpose()?).await?;
                count += 1;
            }
            Fallible::Ok(count)
        });
        let total: u32 = try_join_all(loops).await?.into_iter().sum();
        println!("{}", f64::from(total) / start.elapsed().as_secs_f64());
    }
    Ok(())
}

async fn with_rusqlite(file: &str, records: i64) -> Fallible<()> {
    let filler = rusqlite::Connection::open(file)?;
    filler.pragma_update(None, "cache_size", -400_000)?;
    fill(&filler, records).await?;
    drop(filler);
    let connection = rusqlite::Connection::open(file)?;
    connection.execute_batch(SQLITE_SETTINGS)?;
    serve(vec![connection], async |connection, account, operation| {
        let business = |tx: &rusqlite::Transaction<'_>| {
            tx.prepare_cached(UPDATE)?.execute([account])?;
            tx.prepare_cached(INSERT)?.query_row([account], |row| row.get::<_, i64>(0))
        };
        if let Some(operation) = operation {
            blocking::execute(connection, &operation, business)?;
        } else {
            let tx = connection.transaction_with_behavior(rusqlite::TransactionBehavior::Immediate)?;
            business(&tx)?;
            tx.commit()?;
        }
        Ok(())
    })
    .await
}

async fn with_tokio_postgres(url: &str, records: i64) -> Fallible<()> {
    let connections = try_join_all((0..POSTGRES_CONNECTIONS).map(async |_| {
        let (client, connection) = semel_once::postgres::connect(url).await?;
        tokio::spawn(connection);
        Fallible::Ok(client)
    }))
    .await?;
    fill(&connections[0], records).await?;
    let prepared = try_join_all(connections.into_iter().map(async |client| {
        Fallible::Ok((client.prepare(UPDATE).await?, client.prepare(INSERT).await?, Statements::default(), client))
    }));
    serve(prepared.await?, async |(update, insert, statements, client), account, operation| {
        let business = async |tx: &mut tokio_postgres::Transaction<'_>| {
            tx.execute(&*update, &[&account]).await?;
            tx.query_one(&*insert, &[&account]).await?.try_get::<_, i64>(0)
        };
        if let Some(operation) = operation {
            semel_once::execute(statements.on(client), &operation, business).await?;
        } else {
            let mut tx = client.transaction().await?;
            business(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    })
    .await
}

async fn with_sqlx_postgres(url: &str, records: i64) -> Fallible<()> {
    let mut connections = try_join_all((0..POSTGRES_CONNECTIONS).map(|_| sqlx::PgConnection::connect(url))).await?;
    fill(&mut connections[0], records).await?;
    serve(connections, async |connection, account, operation| {
        let business = async |tx: &mut sqlx::PgConnection| {
            sqlx::query(UPDATE).bind(account).execute(&mut *tx).await?;
            sqlx::query_scalar::<_, i64>(INSERT).bind(account).fetch_one(tx).await
        };
        if let Some(operation) = operation {
            semel_once::execute(connection, &operation, business).await?;
        } else {
            let mut tx = connection.begin().await?;
            business(&mut tx).await?;
            tx.commit().await?;
        }
        Ok(())
    })
    .await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Fallible<()> {
    match &env::args().collect::<Vec<_>>()[1..] {
        [driver, file, records] if driver == "rusqlite" => with_rusqlite(file, records.parse()?).await,
        [driver, url, records] if driver == "tokio-postgres" => with_tokio_postgres(url, records.parse()?).await,
        [driver, url, records] if driver == "sqlx-postgres" => with_sqlx_postgres(url, records.parse()?).await,
        _ => Err("run bench/operations.py".into()),
    }
}
