//! `execute_leased` over time, and with a database that comes and goes.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::SeqCst};
use std::time::Duration;

use jiff::Timestamp;
use semel_core::Clock;
use semel_once::memory::MemoryStore;
use semel_once::sql::{Dialect, Driver, Pending, Row, Value};
use semel_once::{Error, Outcome, State, Store, StoreError, blocking, execute_leased, forget, get};
use tokio::time::{Instant, sleep};

use crate::backends::open_sqlite;
use crate::place::Place;
use crate::{HOUR, operation};

struct TokioClock(Instant);

impl Clock for TokioClock {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + self.0.elapsed()
    }
}

/// The lease lasts one hour.
async fn work_for(store: impl Store, time: Duration) -> Result<Outcome<i32>, Error<String>> {
    execute_leased(store, &operation("k", ""), async |_| {
        sleep(time).await;
        Ok(1)
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn heartbeats_keep_a_lease_for_many_times_its_length() {
    let store = MemoryStore::with_clock((), TokioClock(Instant::now()));
    let watcher = async {
        for _ in 0..19 {
            sleep(HOUR / 4).await;
            assert!(matches!(work_for(&store, HOUR).await, Err(Error::InProgress(_))));
        }
    };
    assert!(tokio::join!(work_for(&store, HOUR * 5), watcher).0.unwrap().was_executed());
}

#[tokio::test(start_paused = true)]
async fn a_lost_lease_stops_the_callback_at_the_next_heartbeat() {
    let (store, start) = (MemoryStore::default(), Instant::now());
    let (result, _) = tokio::join!(biased; work_for(&store, HOUR * 5), forget(&store, "orders", "k"));
    assert!(matches!(result, Err(Error::Stale(_))));
    assert_eq!(start.elapsed(), HOUR / 3);
}

const UP: u8 = 0;
const DOWN: u8 = 1;
const HUNG: u8 = 2;
const LOSES_A_REPLY: u8 = 3;

struct Unreliable<'a>(&'a rusqlite::Connection, Arc<AtomicU8>);

impl Driver for Unreliable<'_> {
    fn dialect(&self) -> Dialect {
        Dialect::Sqlite
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        match self.1.load(SeqCst) {
            UP => return self.0.run_change(sql, parameters),
            HUNG => return Box::pin(std::future::pending()),
            LOSES_A_REPLY => {
                self.1.store(UP, SeqCst);
                drop(self.0.run_change(sql, parameters));
            }
            _ => {}
        }
        Box::pin(async { Err(StoreError::Other("connection reset".into())) })
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        self.0.run_query(sql, parameters)
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        self.0.run_script(sql)
    }
}

/// Works for `work` minutes while the database changes at the given ones. Also gives the minute at which it ended.
async fn with_outages(work: u64, changes: &[(u64, u8)]) -> (Result<Outcome<i32>, Error<String>>, u64, State) {
    let (database, condition, start) = (open_sqlite(":memory:"), Arc::new(AtomicU8::new(UP)), Instant::now());
    blocking::migrate(&database).unwrap();
    let weather = async {
        for &(minute, next) in changes {
            tokio::time::sleep_until(start + Duration::from_mins(minute)).await;
            condition.store(next, SeqCst);
        }
    };
    let (result, ()) =
        tokio::join!(work_for(Unreliable(&database, condition.clone()), Duration::from_mins(work)), weather);
    (result, start.elapsed().as_secs() / 60, get(&database, "orders", "k").await.unwrap().unwrap().state)
}

#[tokio::test(start_paused = true)]
async fn an_outage_shorter_than_the_lease_is_ridden_out() {
    assert!(matches!(with_outages(200, &[(1, DOWN), (55, UP)]).await, (Ok(_), 200, State::Done)));
    assert!(matches!(with_outages(10, &[(9, DOWN), (49, UP)]).await, (Ok(_), 50, State::Done)));
}

#[tokio::test(start_paused = true)]
async fn a_longer_one_stops_the_callback_as_the_lease_ends() {
    for outage in [DOWN, HUNG] {
        assert!(matches!(with_outages(200, &[(1, outage)]).await, (Err(Error::Stale(_)), 60, State::Running)));
    }
}

#[tokio::test(start_paused = true)]
async fn an_outcome_that_cannot_be_stored_is_told_apart() {
    for outage in [DOWN, HUNG] {
        assert!(matches!(with_outages(10, &[(9, outage)]).await, (Err(Error::Unrecorded { .. }), 70, State::Running)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_completion_whose_reply_was_lost_is_a_success() {
    assert!(matches!(with_outages(10, &[(9, LOSES_A_REPLY)]).await, (Ok(_), _, State::Done)));
}

#[test]
fn a_blocking_callback_gets_heartbeats_too() {
    let place = Place::file();
    let database = open_sqlite(&place.address);
    blocking::migrate(&database).unwrap();
    let order = operation("k", "").with_lease(Duration::from_millis(30)).unwrap();
    let outcome = blocking::execute_leased::<_, String, _>(&database, &order, |_| {
        let observer = open_sqlite(&place.address);
        let lease_until = || blocking::get(&observer, "orders", "k").unwrap().unwrap().lease_until;
        let (first, start) = (lease_until(), std::time::Instant::now());
        while lease_until() < first + Duration::from_millis(90) {
            assert!(start.elapsed() < Duration::from_secs(60), "the lease was not renewed");
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(1)
    });
    assert!(outcome.unwrap().was_executed());
    assert!(blocking::execute_leased::<_, String, _>(&database, &order, |_| Ok(2)).unwrap().was_replayed());
}
