//! Pausing, limiting, emptying and pruning a queue.

use semel_queue::{Answer, Config};
use serde_json::{Value, json};

use crate::audit;
use crate::editing::every_state;
use crate::world::{DAY, HOUR, MINUTE, START, World, call, decode, has, ids};

/// When a pull that finds nothing is told to try again.
pub(crate) fn retry_at(w: &mut World, pull: Value) -> Option<i64> {
    match w.run(call(1, "PULL", &crate::world::with(pull, json!({"timeout": 1000})))) {
        Answer::Park { retry_at, .. } => retry_at,
        other => panic!("the pull did not wait: {other:?}"),
    }
}

/// Runs so many jobs from push to acknowledgement.
fn churn(w: &mut World, jobs: usize) {
    let ids = w.push_many(jobs, json!({}));
    for ids in ids.chunks(1000) {
        w.batch(&[call(1, "PULLB", &json!({"count": ids.len()})), call(1, "ACKB", &json!({"ids": ids}))]);
        w.events.clear();
    }
}

#[test]
fn a_paused_queue_takes_pushes_and_verdicts_but_gives_nothing() {
    let mut w = every_state();
    w.events.clear();
    w.ask("Pause");
    w.restart(0);
    w.push("new", json!({}));
    w.on("ACK", "active");
    assert!(w.pull(json!({})).is_empty());
    assert_eq!(w.ask("IsPaused")["paused"], true);
    has(&w.ask("GetJobCounts")["counts"], json!({"paused": 3, "waiting": 0, "prioritized": 0, "delayed": 1}));
    assert_eq!(ids(w.ok("GetJobs", json!({"state": "paused"}))), ["waiting", "prioritized", "new"]);
    assert_eq!(w.state("new"), "waiting");

    w.woken.clear();
    w.ask("Resume");
    assert_eq!(w.woken, ["q".into()]);
    assert_eq!(w.take_events(), ["paused", "pushed", "completed", "resumed"]);
    assert_eq!(w.pull(json!({})).len(), 3);
}

#[test]
fn a_rate_limit_holds_through_a_restart_and_through_being_set_again() {
    let (mut w, limit) = (World::new(), json!({"limit": 2, "duration": 500}));
    w.push_many(9, json!({}));
    has(&w.ask("GetQueueLimits")["data"]["limits"], json!({"rateLimit": null, "rateLimitTtl": -2}));
    w.ok("RateLimit", &limit);
    assert_eq!(w.pull(json!({})).len(), 2);
    w.restart(100);
    w.ok("RateLimit", &limit);
    assert_eq!(retry_at(&mut w, json!({})), Some(START + 500));
    has(
        &w.ask("GetQueueLimits")["data"]["limits"],
        json!({"rateLimit": {"max": 2, "duration": 500}, "rateLimitTtl": 400}),
    );
    w.pass(400);
    assert_eq!(w.pull(json!({})).len(), 2);
    w.ask("RateLimitClear");
    assert_eq!(w.pull(json!({})).len(), 5);
}

#[test]
fn a_rate_limit_with_a_time_to_live_lifts_itself() {
    let mut w = World::new();
    w.push_many(3, json!({}));
    w.ok("RateLimit", json!({"limit": 1, "duration": HOUR, "ttl": 200}));
    assert_eq!(w.pull(json!({})).len(), 1);
    assert_eq!(retry_at(&mut w, json!({})), Some(START + 200));
    w.pass(200);
    assert_eq!(w.pull(json!({})).len(), 2);
}

#[test]
fn a_concurrency_limit_counts_every_worker_and_a_free_slot_wakes_the_queue() {
    let mut w = World::new();
    w.push_many(9, json!({}));
    w.ok("SetConcurrency", json!({"limit": 2}));
    let leases = w.pull(json!({}));
    w.session = 2;
    assert_eq!((leases.len(), w.pull(json!({})).len()), (2, 0));
    has(&w.ask("GetQueueLimits")["data"]["limits"], json!({"concurrencyLimit": 2, "maxed": true}));
    w.woken.clear();
    w.ok("ACK", &leases[0]);
    assert_eq!(w.woken, ["q".into()]);
    assert_eq!(w.pull(json!({})).len(), 1);
    w.ask("ClearConcurrency");
    assert_eq!(w.pull(json!({})).len(), 6);
    assert_eq!(w.refused("SetConcurrency", json!({"limit": "two"})), "limit must be a finite number");
}

#[test]
fn drain_and_clean_remove_only_what_they_name() {
    let mut w = every_state();
    assert_eq!(w.ask("Drain")["count"], 3);
    assert_eq!(ids(w.ask("GetJobs")), ["completed", "failed", "active", "waiting-children"]);
    assert_eq!(w.take_events().pop().unwrap(), "drained");

    for state in ["waiting", "prioritized", "delayed", "waiting-children", "completed", "failed", "active"] {
        let mut w = every_state();
        w.pass(100);
        assert_eq!(w.ok("Clean", json!({"state": state, "grace": 101}))["count"], 0);
        let expected = if state == "active" { json!([]) } else { json!([state]) };
        assert_eq!(w.ok("Clean", json!({"state": state, "grace": 100}))["ids"], expected);
    }
}

#[test]
fn delayed_jobs_are_promoted_and_completed_ones_run_again() {
    let mut w = World::new();
    [("c", 300), ("a", 100), ("b", 200)].into_iter().for_each(|(id, delay)| _ = w.push(id, json!({"delay": delay})));
    assert_eq!(w.ok("PromoteJobs", json!({"count": 2}))["count"], 2);
    assert_eq!(w.state("c"), "delayed");
    for id in ["a", "b"] {
        w.complete(id, json!("x".repeat(500)));
        w.pass(10);
    }
    assert_eq!(w.ok("RetryCompleted", json!({"timestamp": START}))["count"], 1);
    assert_eq!(w.ok("RetryCompleted", json!({"id": "b"}))["count"], 1);
    has(w.job("a"), json!({"state": "waiting", "returnvalue": null, "completedAt": null}));
}

#[test]
fn a_long_sweep_lets_others_in_and_spares_what_they_add() {
    let mut w = World::new();
    w.push_many(6000, json!({}));
    let (mut step, mut added) = (call(1, "Drain", &json!({})), 0);
    let reply = loop {
        match w.batch(&[step]).remove(0) {
            Answer::Again(rest) => step = rest,
            Answer::Reply(frame) => break decode(&frame),
            other => panic!("{other:?}"),
        }
        added += w.push_many(10, json!({})).len() as u64;
    };
    assert!(added > 0);
    assert_eq!((reply["count"].as_u64(), w.count("waiting")), (Some(6000), added));
}

#[test]
fn an_obliterated_queue_is_gone_at_once_and_its_name_and_ids_are_free() {
    let mut w = every_state();
    let many = w.push_many(9000, json!({}));
    w.ask("Pause");
    w.ask("Obliterate");
    assert_eq!(w.state(&many[8999]), "unknown");
    assert_eq!(w.ask("ListQueues")["queues"], json!([]));
    w.events.clear();
    w.push("completed", json!({}));
    w.restart(0);
    w.refused("ACK", json!({"id": "active"}));
    assert_eq!(w.take_events(), ["pushed"]);
    assert_eq!(w.pull_ids(json!({})), ["completed"]);
    audit::leaves_nothing_behind(&mut w);
}

#[test]
fn counts_equal_rows_after_a_restart_and_clean_removes_them_all() {
    let mut w = World::new();
    churn(&mut w, 6000);
    w.restart(DAY);
    assert_eq!((w.count("completed"), audit::rows(&mut w)), (6000, 6000));
    assert_eq!(w.ok("Clean", json!({"state": "completed", "grace": 0}))["count"], 1000);
    assert_eq!(w.ok("Clean", json!({"state": "completed", "grace": 0, "limit": 99_999}))["count"], 5000);
    assert_eq!((w.count("completed"), audit::rows(&mut w)), (0, 0));
}

#[test]
fn retention_bounds_the_store_by_count_and_by_age() {
    let mut config = Config::default();
    config.completed_max_count = Some(10);
    let mut w = World::with(config, START);
    for _ in 0..3 {
        churn(&mut w, 300);
        assert_eq!(w.count("completed"), 10);
        w.pass(MINUTE);
        assert_eq!(audit::rows(&mut w), 10);
    }

    // A new setting also holds for a queue that is never used again.
    (w.config.completed_max_count, w.config.completed_max_age_ms) = (None, Some(HOUR));
    w.restart(0);
    w.pass(HOUR - MINUTE - 1);
    assert_eq!(w.count("completed"), 10);
    w.pass(1);
    assert_eq!(audit::rows(&mut w), 0);
}
