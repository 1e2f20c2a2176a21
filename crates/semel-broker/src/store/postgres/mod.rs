//! The PostgreSQL store. Brokers take turns under one advisory lock for each namespace, so each batch sees all before
//! it, and the rules need no second, concurrent version.
//!
//! A busy broker that is alone does not wait for the lock before it decides. The request for it travels with the
//! batch's first statement, together with a check that nobody has come between, which saves a round trip.

pub(crate) mod bulk;
mod link;
mod peers;
mod read;
mod schema;
mod write;

use std::collections::HashSet;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join;
use semel_once::postgres::{ConnectError, Connector};
use semel_queue::store::{
    Begun, Changes, Found, JobRow, Keys, Loaded, Position, Reads, Record, Scan, Snapshot, Store, StoreError,
};
use tokio_postgres::error::SqlState;

use super::{Database, Opened, Peers};
use crate::Error;
use crate::inbox::{Inbox, Message};
use crate::news::News;
use link::{FROZEN_SECONDS, Link, Server, outage};
use peers::OtherBrokers;
pub(crate) use schema::check_name;
use write::Writes;

/// "SMLQ": the first half of our advisory locks. The second is the identity of a namespace's `job` table.
const LOCK_CLASS: i32 = 0x534d_4c51;
/// How many times in a row to wait for the lock before giving the writer loop its thread back.
const LOCK_WAITS: usize = 4;
/// After a longer pause the connection may have died unnoticed, which must show before a commit is sent into it.
const BUSY_PAUSE: Duration = Duration::from_millis(50);
/// How long this machine's clock may stand in for the database's.
const CLOCK_TRUST: Duration = Duration::from_secs(1);

/// Call this inside a runtime that other threads drive.
pub(super) fn open(url: &str, namespace: &str, inbox: &Inbox) -> Result<Opened, Error> {
    schema::check_name(namespace)?;
    let unusable =
        |error: ConnectError| Error::Storage { place: format!("namespace {namespace}"), source: error.into() };
    let connector = Connector::new(url).map_err(unusable)?;
    let server = Server { connector, namespace: namespace.into(), runtime: tokio::runtime::Handle::current() };
    let format_table = format!(r#""{namespace}".semel_format"#);
    server.runtime.block_on(server.connector.check_not_moved(&format_table)).map_err(unusable)?;
    schema::prepare(&server)?;
    let store = Postgres {
        channel: format!("semel_{namespace}"),
        server: server.clone(),
        link: None,
        inbox: inbox.clone(),
        others: OtherBrokers::new(fastrand::i64(0..)),
        clock: None,
        committed_at: None,
        absent: HashSet::new(),
    };
    Ok((Box::new(store), Box::new(read::Readers::new(server))))
}

struct Postgres {
    server: Server,
    channel: String,
    link: Option<Link>,
    inbox: Inbox,
    others: OtherBrokers,
    /// The database's time when it was last read, and when that was.
    clock: Option<(i64, Instant)>,
    /// When the last transaction ended, if it did so with a commit.
    committed_at: Option<Instant>,
    /// The records that this transaction has looked for in vain. They can be inserted without a second look.
    absent: HashSet<Vec<u8>>,
}

impl Postgres {
    /// Only between transactions: one that lost its connection must fail, not carry on without the lock.
    fn reconnect(&mut self) -> Result<(), StoreError> {
        if self.link.as_ref().is_some_and(|link| !link.client.is_closed()) {
            return Ok(());
        }
        self.link = None;
        let (inbox, own) = (self.inbox.clone(), self.others.id.to_string());
        let link = Link::connect(&self.server, move |notification| {
            if notification.payload() != own {
                inbox.send(Message::News);
            }
        })?;
        // Should a BEGIN ever fail with writes already behind it, they must not commit one by one. And the default
        // compression would hold the lock for a second over the payloads of one large frame.
        link.execute(&format!(
            "LISTEN {}; SET default_transaction_read_only = on;
             SELECT set_config(name, 'lz4', false) FROM pg_settings
             WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)",
            self.channel
        ))?;
        self.others.reconnected(&link)?;
        self.link = Some(link);
        Ok(())
    }

    /// Begins without a round trip, if that is likely to go well.
    fn begin_unasked(&mut self) -> Option<Begun> {
        self.committed_at.take().filter(|at| at.elapsed() < BUSY_PAUSE)?;
        let (then, read_at) = self.clock.filter(|(_, at)| at.elapsed() < CLOCK_TRUST)?;
        self.link.as_ref()?.opening.set(Some(format!("{}; {}", lock(), self.others.check_of_solitude()?)));
        Some(Begun { now: Some(then + read_at.elapsed().as_millis() as i64), stale: false })
    }

    /// Drops the connection after any failure, which also ends its transaction.
    fn with_link<T>(
        &mut self,
        work: impl FnOnce(&mut Link, &mut OtherBrokers, &str) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let link = self.link.as_mut().ok_or_else(|| outage("the connection to the database was lost"))?;
        work(link, &mut self.others, &self.channel).inspect_err(|_| self.link = None)
    }
}

fn lock() -> String {
    format!(
        "BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE;
         SELECT pg_advisory_xact_lock({LOCK_CLASS}, 'job'::regclass::oid::int)"
    )
}

fn begin(link: &mut Link, others: &mut OtherBrokers) -> Result<Begun, StoreError> {
    let (question, known) = others.question(link)?;
    let lock = lock();
    for _ in 0..LOCK_WAITS {
        let answer = link.wait(async {
            match join(link.client.batch_execute(&lock), link.client.query(&question, &[&known])).await {
                (Err(error), _) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => Ok(None),
                (locked, news) => locked.and(news).map(Some),
            }
        })?;
        if let Some(news) = answer {
            let now = others.hear(link, &news)?;
            return Ok(Begun { now, stale: std::mem::take(&mut others.stale) });
        }
        // The server's own timeout misses a broker that froze halfway through sending or receiving a statement.
        link.execute(&format!(
            "ROLLBACK; SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
             WHERE locktype = 'advisory' AND granted AND datname = current_database()
               AND classid = {LOCK_CLASS} AND objid = 'job'::regclass::oid AND objsubid = 2
               AND wait_event_type = 'Client' AND state_change < clock_timestamp() - interval '{FROZEN_SECONDS} seconds'"
        ))?;
    }
    Err(outage("another broker keeps the namespace locked"))
}

impl Snapshot for Postgres {
    fn load(&mut self, keys: &Keys) -> Result<Loaded, StoreError> {
        self.with_link(|link, _, _| link.load(keys))
    }

    fn scan_jobs(&mut self, scan: &Scan) -> Result<Vec<JobRow>, StoreError> {
        self.with_link(|link, _, _| link.scan_jobs(scan))
    }

    fn count_jobs(&mut self, span: &RangeInclusive<Position>, limit: usize) -> Result<usize, StoreError> {
        self.with_link(|link, _, _| link.count_jobs(span, limit))
    }

    fn scan_records(&mut self, span: Range<&[u8]>, limit: usize) -> Result<Vec<Record>, StoreError> {
        self.with_link(|link, _, _| link.scan_records(span, limit))
    }

    fn read_all(&mut self, reads: &Reads) -> Result<Found, StoreError> {
        let found = self.with_link(|link, _, _| link.read_all(reads))?;
        self.absent.extend(reads.keys.records.iter().cloned());
        found.loaded.records.iter().for_each(|(key, _)| _ = self.absent.remove(key));
        Ok(found)
    }
}

impl Store for Postgres {
    fn begin(&mut self) -> Result<Begun, StoreError> {
        self.others.to_tell = None;
        self.absent = HashSet::new();
        self.reconnect()?;
        if let Some(begun) = self.begin_unasked() {
            return Ok(begun);
        }
        let begun = self.with_link(|link, others, _| begin(link, others))?;
        self.clock = begun.now.map(|now| (now, Instant::now()));
        Ok(begun)
    }

    fn commit(&mut self, changes: &Changes) -> Result<(), StoreError> {
        if changes.is_empty() && !self.others.heartbeat_due() {
            // What was decided from the caches alone holds only once the opening has been accepted.
            let is_unconfirmed = self.link.as_mut().is_some_and(|link| link.opening.get_mut().is_some());
            let ended = self.with_link(|link, _, _| link.execute("ROLLBACK"));
            return if is_unconfirmed { ended } else { Ok(()) };
        }
        let mut writes = Writes::default();
        writes.add_changes(changes, &self.absent);
        self.with_link(|link, others, channel| others.commit(link, writes, channel))?;
        self.committed_at = Some(Instant::now());
        Ok(())
    }

    fn rollback(&mut self) {
        // If this fails the connection is dropped, to the same effect.
        let _ = self.with_link(|link, _, _| link.execute("ROLLBACK"));
    }
}

impl Database for Postgres {
    fn probe(&mut self) -> Result<(), StoreError> {
        self.begin()?;
        // The engine has not been told whether this begin was stale, so the next one must say so.
        self.others.stale = true;
        self.others.beat_now();
        self.commit(&Changes::default())
    }

    fn peers(&mut self) -> Option<&mut dyn Peers> {
        Some(self)
    }
}

impl Peers for Postgres {
    fn listen(&mut self) -> Result<(), StoreError> {
        self.reconnect()?;
        self.with_link(|link, others, _| {
            let (question, known) = others.question(link)?;
            let news = link.wait(link.client.query(&question, &[&known]))?;
            others.hear(link, &news).map(drop)
        })
    }

    fn take_news(&mut self) -> Vec<News> {
        std::mem::take(&mut self.others.heard)
    }

    fn tell(&mut self, news: News) {
        self.others.to_tell = Some(news.encode());
    }

    fn watched(&self) -> Option<Arc<HashSet<String>>> {
        self.others.watched.clone()
    }

    fn watch(&mut self, queues: Vec<String>) {
        self.others.watch(queues);
    }

    fn heartbeat_due(&self) -> bool {
        self.others.heartbeat_due()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn passes_the_store_suite() {
        let url = std::env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _context = runtime.enter();
        let (mut store, _) = open(&url, &format!("suite_{}", fastrand::u64(..)), &Inbox::new().0).unwrap();
        semel_queue::store::conformance::check(&mut *store).unwrap();
    }

    #[test]
    #[ignore = "needs PostgreSQL"]
    fn a_batch_that_began_unasked_does_nothing_once_another_broker_has_committed() {
        let url = std::env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _context = runtime.enter();
        let put = |key: &[u8]| Changes { put_records: vec![(key.into(), "value".into())], ..Changes::default() };
        let keys = Keys { records: vec![b"lost".into(), b"won".into()], ..Keys::default() };
        type Step<'a> = &'a dyn Fn(&mut dyn Database) -> Result<(), StoreError>;
        let steps: [Step<'_>; 3] =
            [&|store| store.commit(&put(b"lost")), &|store| store.commit(&Changes::default()), &|store| {
                store.load(&keys).map(drop)
            }];
        for step in steps {
            let namespace = format!("unasked_{}", fastrand::u64(..));
            let [mut first, mut second] = [(); 2].map(|()| open(&url, &namespace, &Inbox::new().0).unwrap().0);
            let holds_lock = || {
                let probe =
                    format!("SELECT pg_try_advisory_xact_lock({LOCK_CLASS}, '{namespace}.job'::regclass::oid::int)");
                !runtime.block_on(async {
                    let (client, _watchdog) = Connector::new(&url).unwrap().session(drop).await.unwrap();
                    client.query_one_scalar::<bool, _>(&probe, &[]).await.unwrap()
                })
            };
            first.begin().unwrap();
            while holds_lock() {
                first.commit(&put(b"busy")).unwrap();
                first.begin().unwrap();
            }
            second.begin().unwrap();
            second.commit(&put(b"won")).unwrap();

            assert!(crate::store::is_overtaken(&step(&mut *first).unwrap_err()));
            assert!(first.begin().unwrap().stale);
            assert_eq!(first.load(&keys).unwrap().records, put(b"won").put_records);
        }
    }
}
