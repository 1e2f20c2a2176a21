//! `Cron`.

use jiff::Timestamp;
use semel_queue::store::Store;
use semel_queue::{Config, Engine, SkipReason};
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

#[test]
fn a_pattern_for_certain_hours_fires_on_the_day_that_lacks_them_and_not_twice_on_the_day_that_repeats_them() {
    let (spring, autumn) = ("2026-03-08T00:00-05:00", "2026-11-01T00:00-04:00");
    for pattern in ["*/15 2 * * *", "* 2 * * *", "10-50/20 2 * * *", "*/20 30 2 * * *"] {
        assert_eq!(new_york(pattern, spring, 6), [120], "{pattern}");
    }
    assert_eq!(new_york("0 */2 * * *", spring, 6), [120, 180, 300]);
    assert_eq!(new_york("*/15 1 * * *", autumn, 6), [60, 75, 90, 105]);
    assert_eq!(new_york("30 1-23/2 * * *", autumn, 6), [90, 270]);
    for hourly in ["30 * * * *", "30 0-23 * * *", "30 */1 * * *"] {
        assert_eq!([spring, autumn].map(|day| new_york(hourly, day, 4)), [[30, 90, 150, 210]; 2], "{hourly}");
    }
}

#[test]
fn days_and_months_may_be_written_in_full() {
    let next = |pattern: &str| put(&mut World::new(), json!({"schedule": pattern}))["nextRun"].take();
    let days = "Sunday Monday Tuesday Wednesday Thursday Friday Saturday";
    for (number, day) in days.split(' ').enumerate() {
        assert_eq!(next(&format!("0 9 * * {day}")), next(&format!("0 9 * * {number}")));
    }
    let months = "january february march april may june july august september october november december";
    for (number, month) in (1..).zip(months.split(' ')) {
        assert_eq!(next(&format!("0 0 9 1 {month} *")), next(&format!("0 9 1 {number} *")));
    }
    assert_eq!(next("0 9 * MARCH-june,Oct tuesday-Thursday"), next("0 9 * 3-6,10 2-4"));
    World::new().refused("Cron", json!({"name": "s", "schedule": "0 9 * * Mondays"}));
}

#[test]
fn a_pattern_that_names_no_zone_is_given_the_brokers_and_keeps_it() {
    let mut w = World::new();
    put(&mut w, json!({"name": "earlier", "schedule": "0 9 * * *", "queue": "other"}));
    w.config.timezone = Some("Asia/Tokyo".into());
    w.restart(0);
    has(put(&mut w, json!({"schedule": "0 9 * * *"})), json!({"timezone": "Asia/Tokyo", "nextRun": START + 16 * HOUR}));
    has(
        put(&mut w, json!({"name": "t", "schedule": "0 9 * * *", "timezone": "UTC"})),
        json!({"nextRun": START + HOUR}),
    );
    has(put(&mut w, json!({"name": "t", "repeatEvery": 9 * DAY})), json!({"timezone": null}));
    w.ok("PUSH", json!({"queue": "r", "repeat": {"pattern": "0 9 * * *"}}));
    let lease = w.pull(json!({"queue": "r"})).remove(0);
    w.ok("ACK", lease);
    has(&w.ok("GetJobs", json!({"queue": "r", "state": "delayed"}))["jobs"], json!([{"runAt": START + 16 * HOUR}]));
    w.pass(2 * HOUR);
    has(&w.ok("CronGet", json!({"name": "earlier"}))["cron"], json!({"nextRun": START + 25 * HOUR}));

    w.config.timezone = None;
    w.restart(0);
    w.pass(2 * DAY);
    assert_eq!(ticks(&mut w, START), [16 * HOUR, 40 * HOUR]);
}

#[test]
fn missed_ticks_are_reported_counted_and_shown() {
    let february = START + 16 * DAY + 16 * HOUR;
    for (timing, down, due_at, missed) in [
        (json!({"schedule": "@monthly"}), february - START + 2 * MINUTE, february, 1),
        (json!({"schedule": "0 * * * *"}), 3 * HOUR + MINUTE, START + HOUR, 3),
        (json!({"schedule": "0 * * * *", "skipMissedOnRestart": false}), 3 * HOUR + MINUTE, START + HOUR, 2),
        (json!({"schedule": "* * * * * *"}), 300 * DAY, START + 1000, 1000),
        (json!({"repeatEvery": 1000}), DAY, START + 1000, 86_400),
    ] {
        let mut w = World::new();
        has(put(&mut w, timing.clone()), json!({"missed": 0, "lastMissedAt": null}));
        w.engine = Engine::new(Config::default(), 1);
        w.now += down;
        let (_, outcome) = decide(&mut w.engine, &mut w.store, w.now, &[]);
        w.store.commit(&outcome.changes).unwrap();
        let [told] = &outcome.skipped_ticks[..] else { panic!("{timing}: {:?}", outcome.skipped_ticks) };
        assert_eq!(
            (&*told.schedule, told.due_at, told.ticks, &told.reason),
            ("s", due_at, missed, &SkipReason::Missed)
        );
        has(put(&mut w, timing), json!({"missed": missed, "lastMissedAt": due_at, "skipped": 0}));
    }
}

#[test]
fn ticks_that_pass_while_the_store_is_away_make_one_job_and_the_rest_count_as_missed() {
    let mut w = World::new();
    put(&mut w, json!({"repeatEvery": MINUTE}));
    w.now += 5 * MINUTE;
    w.batch(&[]);
    has(&w.ask("CronList")["crons"], json!([{"executions": 1, "missed": 4}]));
}

#[test]
fn ticks_that_a_run_in_its_backoff_or_the_lack_of_a_worker_holds_back_are_counted() {
    let mut w = World::new();
    put(&mut w, json!({"repeatEvery": 100, "preventOverlap": true, "jobOptions": {"backoff": HOUR}}));
    put(&mut w, json!({"name": "t", "queue": "other", "repeatEvery": 100, "skipIfNoWorker": true}));
    w.pass(100);
    let lease = w.pull(json!({})).remove(0);
    w.ok("FAIL", lease);
    w.pass(300);
    let counts = |executions, skipped| json!({"executions": executions, "skipped": skipped, "lastSkippedAt": START + 400, "missed": 0});
    has(&w.ask("CronList")["crons"], json!([counts(1, 3), counts(0, 4)]));
}
