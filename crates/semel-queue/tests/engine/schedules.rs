//! `Cron`.

use jiff::Timestamp;
use semel_queue::store::Store;
use semel_queue::{Config, Engine};
use serde_json::{Value, json};

use crate::world::{DAY, HOUR, MINUTE, START, World, decide, has, items, with};

fn put(w: &mut World, fields: Value) -> Value {
    w.ok("Cron", with(json!({"name": "s", "data": {}, "preventOverlap": false}), fields))["cron"].take()
}

/// When the queue's jobs were made, in milliseconds from `start`.
fn ticks(w: &mut World, start: i64) -> Vec<i64> {
    items(&w.ask("GetJobs")["jobs"]).iter().map(|job| job["createdAt"].as_i64().unwrap() - start).collect()
}

/// The minutes after `from` at which a pattern fires in New York.
fn new_york(pattern: &str, from: &str, hours: i64) -> Vec<i64> {
    let start = from.parse::<Timestamp>().unwrap().as_millisecond();
    let mut w = World::with(Config::default(), start);
    put(&mut w, json!({"schedule": pattern, "timezone": "America/New_York"}));
    w.pass(hours * HOUR);
    ticks(&mut w, start).into_iter().map(|ms| ms / MINUTE).collect()
}

#[test]
fn a_time_that_a_clock_change_skips_or_repeats_fires_once() {
    // 02:30 does not exist that night, so the job comes at 03:00, two hours after midnight.
    assert_eq!(new_york("30 2 * * *", "2026-03-08T00:00-05:00", 27), [120, 23 * 60 + 150]);
    assert_eq!(new_york("30 1 * * *", "2026-11-01T00:00-04:00", 27), [90, 25 * 60 + 90]);
}

#[test]
fn a_pattern_with_a_step_runs_evenly_through_a_clock_change() {
    let quarters: Vec<_> = (1..=16).map(|quarter| quarter * 15).collect();
    assert_eq!(new_york("*/15 * * * *", "2026-11-01T00:00-04:00", 4), quarters);
    assert_eq!(new_york("*/15 * * * *", "2026-03-08T00:00-05:00", 4), quarters);
}

#[test]
fn patterns_may_have_seconds_or_be_shortcuts_and_outrank_an_interval() {
    for (pattern, wait) in [("*/5 * * * * *", 5000), ("@hourly", HOUR), ("@daily", 16 * HOUR), ("0 8 * * MON", 3 * DAY)]
    {
        assert_eq!(put(&mut World::new(), json!({"schedule": pattern, "repeatEvery": 7}))["nextRun"], START + wait);
    }
    for bad in
        [json!({"schedule": "61 * * * *"}), json!({"schedule": "0 0 30 2 *"}), json!({"timezone": "Mars/Olympus"})]
    {
        let error = World::new().refused("Cron", with(json!({"name": "s", "schedule": "* * * * *"}), bad));
        assert!(error.starts_with("Invalid cron expression: "), "{error}");
    }
}

#[test]
fn a_schedule_makes_its_job_and_is_deleted_at_its_limit() {
    let mut w = World::new();
    let job = json!({"jobName": "n", "data": [1], "priority": 2, "jobOptions": {"maxAttempts": 7, "delay": 5}});
    put(&mut w, with(job, json!({"repeatEvery": 100, "maxLimit": 3, "immediately": true})));
    w.pass(150);
    has(&w.ask("CronList")["crons"], json!([{"name": "s", "jobName": "n", "executions": 2, "nextRun": START + 200}]));
    w.pass(1000);
    assert_eq!(ticks(&mut w, START), [0, 100, 200]);
    has(&w.ask("PULL")["job"], json!({"name": "n", "data": [1], "priority": 2, "maxAttempts": 7, "runAt": START + 5}));
    for cmd in ["CronGet", "CronDelete"] {
        assert_eq!(w.refused(cmd, json!({"name": "s"})), "Cron job not found");
    }
}

#[test]
fn missed_ticks_are_skipped_or_made_up_once_and_putting_it_again_changes_nothing() {
    for timing in [json!({"schedule": "0 * * * *"}), json!({"repeatEvery": HOUR})] {
        for (skip, expected) in [(true, &[4 * HOUR][..]), (false, &[3 * HOUR + MINUTE, 4 * HOUR])] {
            let (mut w, schedule) = (World::new(), with(&timing, json!({"skipMissedOnRestart": skip})));
            put(&mut w, schedule.clone());
            w.restart(3 * HOUR + MINUTE);
            put(&mut w, with(schedule, json!({"immediately": true})));
            w.pass(HOUR);
            assert_eq!(ticks(&mut w, START), expected);
            assert_eq!(items(&w.ask("CronList")["crons"]).len(), 1);
        }
    }
}

#[test]
fn a_new_timing_replaces_the_old_and_a_deleted_schedule_stops() {
    let mut w = World::new();
    put(&mut w, json!({"repeatEvery": 100}));
    put(&mut w, json!({"repeatEvery": 250}));
    w.pass(600);
    w.ok("CronDelete", json!({"name": "s"}));
    w.pass(DAY);
    assert_eq!(ticks(&mut w, START), [250, 500]);
}

#[test]
fn by_default_a_tick_is_skipped_while_the_last_job_is_unfinished() {
    let mut w = World::new();
    put(&mut w, json!({"repeatEvery": 100, "preventOverlap": null}));
    w.pass(250);
    let lease = w.pull(json!({})).remove(0);
    w.pass(100);
    w.ok("ACK", lease);
    w.pass(100);
    assert_eq!(ticks(&mut w, START), [100, 400]);
}

#[test]
fn a_schedule_can_require_a_live_worker() {
    let mut w = World::new();
    put(&mut w, json!({"repeatEvery": 20_000, "skipIfNoWorker": true}));
    w.pass(20_000);
    w.ok("RegisterWorker", json!({"name": "w", "queues": ["q"]}));
    w.pass(MINUTE);
    assert_eq!(ticks(&mut w, START), [40_000]);
}

#[test]
fn a_tick_fires_once_whichever_of_two_brokers_comes_first() {
    let (mut w, mut other) = (World::new(), Engine::new(Config::default(), 1));
    put(&mut w, json!({"repeatEvery": 100}));
    for tick in 1..=4 {
        w.now += 100;
        let mut engines = [&mut w.engine, &mut other];
        engines.rotate_left(tick % 2);
        for engine in engines {
            engine.forget();
            let (_, outcome) = decide(engine, &mut w.store, w.now, &[]);
            w.store.commit(&outcome.changes).unwrap();
        }
    }
    assert_eq!(ticks(&mut w, START), [100, 200, 300, 400]);
}
