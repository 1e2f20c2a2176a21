//! Reading from PostgreSQL: one round trip a call.

use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;

use bytes::Bytes;
use futures_util::future::try_join_all;
use semel_queue::store::{Found, JobRow, Keys, Loaded, Position, Reads, Record, Scan, Snapshot, StoreError};
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use super::link::{Link, NOW, Server};
use super::write::{Parameter, column};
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

pub(super) fn job_row(row: &Row) -> Result<JobRow, StoreError> {
    let ([list, rank, key], []) = row.get::<_, &[u8]>(0).as_chunks() else {
        return Err(StoreError::Unreadable("a job's position".into()));
    };
    let [list, rank, key] = [list, rank, key].map(|part| i64::from_be_bytes(*part) ^ i64::MIN);
    Ok(JobRow { position: Position { list, rank, key }, state: row.get(1) })
}

pub(super) fn value(row: &Row) -> Bytes {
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

    /// Runs queries in one round trip. One without parameters has nothing to ask, and is left out.
    fn query_all<const N: usize>(
        &mut self,
        queries: [(&str, Vec<Parameter<'_>>); N],
    ) -> Result<[Vec<Row>; N], StoreError> {
        let statements = self.prepare_all(&queries.each_ref().map(|(sql, _)| *sql))?;
        let client = &self.client;
        let answers = statements.iter().zip(&queries).map(|(statement, (_, parameters))| async move {
            if parameters.is_empty() {
                return Ok(Vec::new());
            }
            client.query(statement, &parameters.iter().map(|value| &**value).collect::<Vec<_>>()).await
        });
        let mut answers = self.wait(try_join_all(answers))?.into_iter();
        Ok(std::array::from_fn(|_| answers.next().unwrap_or_default()))
    }

    fn gather(&mut self, keys: &Keys, scans: &[Scan], spans: &[(Range<Vec<u8>>, usize)]) -> Result<Found, StoreError> {
        let [forward, back]: [Vec<_>; 2] =
            [false, true].map(|reverse| (0..).zip(scans).filter(|(_, scan)| scan.reverse == reverse).collect());
        let scans_sql = |order| {
            format!(
                "SELECT position, state, number
                 FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bigint[], $5::bigint[])
                      AS scan (number, first, last, most, skip),
                      LATERAL (SELECT position, state FROM job WHERE position BETWEEN first AND last
                               ORDER BY position {order} LIMIT most OFFSET skip) AS found"
            )
        };
        let spans_sql = "SELECT key, value, number - 1
                         FROM unnest($1::bytea[], $2::bytea[], $3::bigint[]) WITH ORDINALITY AS span (first, stop, most, number),
                              LATERAL (SELECT key, value FROM record WHERE key >= first AND key < stop
                                       ORDER BY key LIMIT most) AS found";
        let [jobs, bodies, records, forward, back, spanned] = self.query_all([
            ("SELECT position, state FROM job WHERE key = ANY($1)", key_column(&keys.jobs)),
            ("SELECT key, bytes FROM body WHERE key = ANY($1)", key_column(&keys.bodies)),
            ("SELECT key, value FROM record WHERE key = ANY($1)", key_column(&keys.records)),
            (&scans_sql("ASC"), scan_columns(&forward)),
            (&scans_sql("DESC"), scan_columns(&back)),
            (spans_sql, span_columns(spans)),
        ])?;

        let mut found = Found::default();
        found.loaded = Loaded {
            jobs: jobs.iter().map(job_row).collect::<Result<_, _>>()?,
            bodies: bodies.iter().map(|row| (row.get(0), value(row))).collect(),
            records: records.iter().map(|row| (row.get(0), value(row))).collect(),
        };
        // A lateral subquery with a limit can only run in a nested loop, which keeps the order of its rows.
        let number = |row: &Row| row.get::<_, i64>(2) as usize;
        (found.job_scans, found.record_scans) = (vec![Vec::new(); scans.len()], vec![Vec::new(); spans.len()]);
        for row in forward.iter().chain(&back) {
            found.job_scans[number(row)].push(job_row(row)?);
        }
        spanned.iter().for_each(|row| found.record_scans[number(row)].push((row.get(0), value(row))));
        Ok(found)
    }
}

fn key_column<T: ToSql + Sync>(keys: &[T]) -> Vec<Parameter<'_>> {
    if keys.is_empty() { Vec::new() } else { vec![Box::new(keys)] }
}

fn scan_columns<'a>(scans: &'a [(i64, &Scan)]) -> Vec<Parameter<'a>> {
    if scans.is_empty() {
        return Vec::new();
    }
    vec![
        column(scans, |(number, _)| number),
        column(scans, |(_, scan)| encode(*scan.span.start()).to_vec()),
        column(scans, |(_, scan)| encode(*scan.span.end()).to_vec()),
        column(scans, |(_, scan)| as_limit(scan.limit)),
        column(scans, |(_, scan)| as_limit(scan.skip)),
    ]
}

fn span_columns(spans: &[(Range<Vec<u8>>, usize)]) -> Vec<Parameter<'_>> {
    if spans.is_empty() {
        return Vec::new();
    }
    vec![
        column(spans, |(span, _)| &span.start),
        column(spans, |(span, _)| &span.end),
        column(spans, |(_, limit)| as_limit(*limit)),
    ]
}

impl Snapshot for Link {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        Ok(self.gather(keys, &[], &[])?.loaded)
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        Ok(self.gather(&Keys::default(), std::slice::from_ref(scan), &[])?.job_scans.swap_remove(0))
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        let sql = "SELECT count(*) FROM (SELECT FROM job WHERE position BETWEEN $1 AND $2 LIMIT $3) AS found";
        let rows = self.query(sql, &[&&encode(*span.start())[..], &&encode(*span.end())[..], &as_limit(limit)])?;
        Ok(rows.first().map_or(0, |row| row.get::<_, i64>(0) as usize))
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        let span = (span.start.to_vec()..span.end.to_vec(), limit);
        Ok(self.gather(&Keys::default(), &[], &[span])?.record_scans.swap_remove(0))
    }

    fn read_all(&mut self, reads: &Reads) -> Result<Found, StoreError> {
        self.gather(&reads.keys, &reads.job_scans, &reads.record_scans)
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
