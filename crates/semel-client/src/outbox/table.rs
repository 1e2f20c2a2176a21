//! The outbox's SQL.

use std::time::Duration;

use semel_once::StoreError;
use semel_once::sql::{self, Dialect, Driver};

const BATCH_ROWS: i64 = 1000;
/// A batch ends with the row that crosses this.
const BATCH_BYTES: i64 = 8 * 1024 * 1024;
const REFUSAL_PAUSE_MS: i64 = 60_000;

struct Statements {
    insert: &'static str,
    insert_keyed: &'static str,
    due: &'static str,
    delete: &'static str,
    set_aside: &'static str,
    backlog: &'static str,
}

/// Writes each statement once, given how a dialect spells times and a list of ids. SQLite reads `$1` as a name,
/// which drivers bind by its number or by first appearance, so parameters must appear in order.
macro_rules! statements {
    (now: $now:literal, created: $created:literal, listed: $listed:literal) => {
        Statements {
            insert: "INSERT INTO semel_outbox (queue, name, data, options) VALUES ($1, $2, $3, $4)",
            insert_keyed: "INSERT INTO semel_outbox (queue, name, data, options, key) VALUES ($1, $2, $3, $4, $5)",
            // Whatever is there, never "after the last id": a transaction may commit later than one with a higher id.
            // New rows come before refused ones, and only the chosen rows' data is read.
            due: concat!(
                "SELECT job.id, queue, name, data, options, key FROM (
                    SELECT id, sum(bytes) OVER (ORDER BY retry_at_ms, id) - bytes AS bytes_before FROM (
                        SELECT id, retry_at_ms, bytes FROM semel_outbox WHERE retry_at_ms <= ",
                $now,
                "       ORDER BY retry_at_ms, id LIMIT $1
                    ) AS oldest
                ) AS measured JOIN semel_outbox AS job ON job.id = measured.id WHERE bytes_before < $2"
            ),
            delete: concat!("DELETE FROM semel_outbox WHERE id ", $listed),
            set_aside: concat!(
                "UPDATE semel_outbox SET failure = substr($1, 1, 1000), retry_at_ms = $2 + ",
                $now,
                " WHERE id = $3"
            ),
            backlog: concat!(
                "SELECT count(*) FILTER (WHERE retry_at_ms = 0) AS waiting,
                        count(*) FILTER (WHERE retry_at_ms > 0) AS refused, coalesce(",
                $now,
                " - min(",
                $created,
                ") FILTER (WHERE retry_at_ms = 0), 0) AS oldest_ms FROM semel_outbox"
            ),
        }
    };
}

fn statements(driver: &impl Driver) -> Statements {
    match driver.dialect() {
        Dialect::Sqlite => statements! {
            now: "CAST(strftime('%s') AS INTEGER) * 1000",
            created: "CAST(strftime('%s', created_at) AS INTEGER) * 1000",
            listed: "IN (SELECT value FROM json_each('[' || $1 || ']'))"
        },
        _ => statements! {
            now: "(date_part('epoch', now()) * 1000)::bigint",
            created: "(date_part('epoch', created_at) * 1000)::bigint",
            listed: "= ANY (string_to_array($1, ',')::bigint[])"
        },
    }
}

/// The columns that a producer fills. `data` and `options` are JSON.
pub(super) struct Entry {
    pub(super) queue: String,
    pub(super) name: String,
    pub(super) data: String,
    pub(super) options: Option<String>,
    /// The table makes one up for an entry that has none.
    pub(super) key: Option<String>,
}

impl Entry {
    fn read(mut row: sql::Row) -> Result<Self, StoreError> {
        Ok(Self {
            queue: row.text("queue")?,
            name: row.text("name")?,
            data: row.text("data")?,
            options: row.optional_text("options")?,
            key: Some(row.text("key")?),
        })
    }
}

pub(super) async fn insert(driver: &mut impl Driver, entry: Entry) -> Result<(), StoreError> {
    let sql = if entry.key.is_some() { statements(driver).insert_keyed } else { statements(driver).insert };
    let mut values = vec![entry.queue.into(), entry.name.into(), entry.data.into(), entry.options.into()];
    values.extend(entry.key.map(Into::into));
    driver.run_change(sql, values).await.map(drop)
}

/// The next batch, by id. A row that cannot be read, as SQLite lets text that is not UTF-8 in, fails alone.
pub(super) async fn due(driver: &mut impl Driver) -> Result<Vec<(i64, Result<Entry, StoreError>)>, StoreError> {
    let sql = statements(driver).due;
    let mut batch = Vec::new();
    for mut row in driver.run_query(sql, vec![BATCH_ROWS.into(), BATCH_BYTES.into()]).await? {
        batch.push((row.integer("id")?, Entry::read(row)));
    }
    batch.sort_unstable_by_key(|(id, _)| *id);
    Ok(batch)
}

pub(super) async fn delete(driver: &mut impl Driver, ids: &[i64]) -> Result<(), StoreError> {
    let (sql, list) = (statements(driver).delete, ids.iter().map(i64::to_string).collect::<Vec<_>>().join(","));
    driver.run_change(sql, vec![list.into()]).await.map(drop)
}

pub(super) async fn set_aside(driver: &mut impl Driver, id: i64, reason: &str) -> Result<(), StoreError> {
    let sql = statements(driver).set_aside;
    driver.run_change(sql, vec![reason.replace('\0', "").into(), REFUSAL_PAUSE_MS.into(), id.into()]).await.map(drop)
}

/// The rows that an outbox holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Backlog {
    /// Those that have yet to be relayed.
    pub waiting: u64,
    /// Those that were refused.
    pub refused: u64,
    /// How long ago the oldest waiting one was inserted, or zero.
    pub oldest: Duration,
}

/// Counts an outbox's rows, to show how far behind its relays are.
pub async fn backlog(driver: &mut impl Driver) -> Result<Backlog, StoreError> {
    let sql = statements(driver).backlog;
    let Some(mut row) = driver.run_query(sql, Vec::new()).await?.pop() else { return Ok(Backlog::default()) };
    let mut number = |name| row.integer(name).map(|number| number.max(0).unsigned_abs());
    let (waiting, refused) = (number("waiting")?, number("refused")?);
    Ok(Backlog { waiting, refused, oldest: Duration::from_millis(number("oldest_ms")?) })
}
