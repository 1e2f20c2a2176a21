//! Reading from PostgreSQL: one round trip a call.

use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::try_join3;
use semel_queue::store::{JobRow, Keys, Loaded, Position, Record, Scan, Snapshot, StoreError};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Row, Statement};

use super::link::{Link, NOW, Server};
use crate::lock;
use crate::store::{ReadFn, Snapshots};

/// Flipping the sign bit makes signed numbers sort as their bytes do.
pub(super) fn encode(position: Position) -> [u8; 24] {
    let mut bytes = [0; 24];
    for (part, number) in bytes.chunks_exact_mut(8).zip([position.list, position.rank, position.key]) {
        part.copy_from_slice(&(number ^ i64::MIN).to_be_bytes());
    }
    bytes
}

fn job_row(row: &Row) -> Result<JobRow, StoreError> {
    let ([list, rank, key], []) = row.get::<_, &[u8]>(0).as_chunks() else {
        return Err(StoreError::Unreadable("a job's position".into()));
    };
    let [list, rank, key] = [list, rank, key].map(|part| i64::from_be_bytes(*part) ^ i64::MIN);
    Ok(JobRow { position: Position { list, rank, key }, state: row.get(1) })
}

fn value(row: &Row) -> Bytes {
    row.get::<_, Vec<u8>>(1).into()
}

fn as_limit(count: usize) -> i64 {
    i64::try_from(count).unwrap_or(i64::MAX)
}

impl Link {
    fn query(&mut self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>, StoreError> {
        let statement = self.prepare(sql)?;
        self.wait(self.client.query(&statement, parameters))
    }

    async fn by_keys(
        &self,
        statement: &Statement,
        keys: &[impl ToSql + Sync],
    ) -> Result<Vec<Row>, tokio_postgres::Error> {
        if keys.is_empty() { Ok(Vec::new()) } else { self.client.query(statement, &[&keys]).await }
    }
}

impl Snapshot for Link {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        let jobs = self.prepare("SELECT position, state FROM job WHERE key = ANY($1)")?;
        let bodies = self.prepare("SELECT key, bytes FROM body WHERE key = ANY($1)")?;
        let records = self.prepare("SELECT key, value FROM record WHERE key = ANY($1)")?;
        let (jobs, bodies, records) = self.wait(try_join3(
            self.by_keys(&jobs, &keys.jobs),
            self.by_keys(&bodies, &keys.bodies),
            self.by_keys(&records, &keys.records),
        ))?;
        Ok(Loaded {
            jobs: jobs.iter().map(job_row).collect::<Result<_, _>>()?,
            bodies: bodies.iter().map(|row| (row.get(0), value(row))).collect(),
            records: records.iter().map(|row| (row.get(0), value(row))).collect(),
        })
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        let order = if scan.reverse { "DESC" } else { "ASC" };
        let sql = format!(
            "SELECT position, state FROM job WHERE position BETWEEN $1 AND $2 ORDER BY position {order} LIMIT $3 OFFSET $4"
        );
        let (first, last) = (encode(*scan.span.start()), encode(*scan.span.end()));
        let rows = self.query(&sql, &[&&first[..], &&last[..], &as_limit(scan.limit), &as_limit(scan.skip)])?;
        rows.iter().map(job_row).collect()
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT FROM job WHERE position BETWEEN $1 AND $2 LIMIT $3) AS found";
        let rows = self.query(sql, &[&&encode(*span.start())[..], &&encode(*span.end())[..], &as_limit(limit)])?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0) as usize))
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        let sql = "SELECT key, value FROM record WHERE key >= $1 AND key < $2 ORDER BY key LIMIT $3";
        let rows = self.query(sql, &[&span.start, &span.end, &as_limit(limit)])?;
        Ok(rows.iter().map(|row| (row.get(0), value(row))).collect())
    }
}

pub(super) struct Readers {
    server: Server,
    idle: Mutex<Vec<Link>>,
}

impl Readers {
    pub(super) fn new(server: Server) -> Self {
        Self { server, idle: Mutex::default() }
    }

    /// A connection goes back to the pool only if all went well on it.
    fn with_link<T>(&self, work: impl FnOnce(&mut Link) -> Result<T, StoreError>) -> Result<T, StoreError> {
        let idle = std::iter::from_fn(|| lock(&self.idle).pop()).find(|link| !link.client.is_closed());
        let mut link = idle.map_or_else(|| Link::connect(&self.server, drop), Ok)?;
        let result = work(&mut link)?;
        lock(&self.idle).push(link);
        Ok(result)
    }
}

impl Snapshots for Readers {
    fn read(&self, read: ReadFn<'_>) -> Result<Vec<u8>, StoreError> {
        self.with_link(|link| {
            let clock = link.prepare(&format!("SELECT {NOW}"))?;
            let begin = link.client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
            let ((), now) = link.wait(futures_util::future::try_join(begin, link.client.query_one(&clock, &[])))?;
            let reply = read(link, now.get(0))?;
            link.execute("COMMIT").map(|()| reply)
        })
    }

    fn size_bytes(&self) -> u64 {
        let sql =
            "SELECT pg_total_relation_size('job') + pg_total_relation_size('body') + pg_total_relation_size('record')";
        let rows = self.with_link(|link| link.query(sql, &[])).unwrap_or_default();
        rows.first().map_or(0, |row| row.get::<_, i64>(0) as u64)
    }
}
