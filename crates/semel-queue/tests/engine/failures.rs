//! Retries and dead letters.

use serde_json::{Value, json};

use crate::world::{DAY, HOUR, START, World, has, ids, with};

/// The waits after each failure of a job with this backoff.
fn waits(backoff: Value, failures: usize) -> Vec<i64> {
    let mut w = World::new();
    w.push("a", json!({"backoff": backoff, "maxAttempts": 1000}));
    let mut fail = |_| {
        let lease = w.take("a");
        w.ok("FAIL", lease);
        let wait = w.job("a")["runAt"].as_i64().unwrap() - w.now;
        w.pass(wait);
        wait
    };
    (0..failures).map(&mut fail).collect()
}

/// Three dead letters, a second apart: `a` and `c` failed, and `b` was discarded.
fn three_dead() -> World {
    let mut w = World::new();
    for id in ["a", "b", "c"] {
        w.push(id, json!({}));
        if id == "b" {
            _ = w.on("Discard", id)
        } else {
            w.kill(id)
        }
        w.pass(1000);
    }
    w
}

#[test]
fn backoff_grows_with_jitter_up_to_its_cap() {
    let fixed = waits(json!({"type": "fixed", "delay": 1000}), 20);
    assert!(fixed.iter().all(|wait| (800..=1200).contains(wait)) && fixed.iter().any(|&wait| wait != fixed[0]));

    let growing = waits(json!(1000), 70);
    for (index, wait) in growing.iter().take(10).enumerate() {
        assert!((1000 << index..=3000 << index).contains(wait), "{growing:?}");
    }
    assert_eq!(growing[12..], [HOUR; 58]);
    assert_eq!(waits(json!({"type": "exponential", "maxDelay": 900}), 3), [900; 3]);
}

#[test]
fn the_last_failure_makes_a_dead_letter_that_remembers_each_attempt() {
    let mut w = World::new();
    w.push("a", json!({"maxAttempts": 2, "backoff": 0, "stackTraceLimit": 2}));
    for error in ["first", "second"] {
        let lease = w.take("a");
        w.pass(10);
        w.ok("FAIL", with(lease, json!({"error": error, "stack": [error, " ", " at x", "at y"]})));
    }
    has(
        w.job("a"),
        json!({"state": "failed", "attempts": 2, "failedReason": "second", "stacktrace": ["second", "at x"]}),
    );
    let attempts = json!([{"attempt": 1, "error": "first", "duration": 10}, {"attempt": 2, "failedAt": START + 20}]);
    let entry = json!({"reason": "max_attempts_exceeded", "error": "second", "attempts": attempts, "expiresAt": null});
    has(w.ask("Dlq"), json!({"jobs": [{"id": "a"}], "entries": [entry]}));
    has(json!([w.events[2], w.events[5]]), json!([{"terminal": false}, {"terminal": true, "error": "second"}]));
    assert_eq!(w.take_events(), ["pushed", "pulled", "failed", "retried", "pulled", "failed"]);
}

#[test]
fn remove_on_fail_removes_only_at_the_end() {
    for (options, fail) in [(json!({"removeOnFail": true}), json!({})), (json!({}), json!({"removeOnFail": true}))] {
        let mut w = World::new();
        w.push("a", with(options, json!({"maxAttempts": 2, "backoff": 0})));
        for state in ["waiting", "unknown"] {
            let failure = with(w.take("a"), &fail);
            w.ok("FAIL", &failure);
            w.ok("FAIL", &failure);
            assert_eq!(w.state("a"), state);
        }
        assert_eq!(w.count("failed"), 0);
    }
}

#[test]
fn a_discarded_job_is_kept_despite_remove_on_fail_which_holds_for_its_next_failure() {
    let mut w = World::new();
    w.push("a", json!({"removeOnFail": true, "maxAttempts": 1}));
    w.on("Discard", "a");
    assert_eq!(w.state("a"), "failed");
    w.on("MoveToWait", "a");
    let lease = w.take("a");
    w.ok("FAIL", &lease);
    assert_eq!(w.state("a"), "unknown");
}

#[test]
fn a_filter_means_the_same_dead_letters_to_list_and_to_retry() {
    for (fields, expected) in [
        (json!({}), &["a", "b", "c"][..]),
        (json!({"count": 2}), &["a", "b"]),
        (json!({"filter": {"reason": "max_attempts_exceeded"}}), &["a", "c"]),
        (json!({"filter": {"reason": "max_attempts_exceeded", "offset": 1}}), &["c"]),
        (json!({"filter": {"olderThan": START + 1000}}), &["a", "b"]),
        (json!({"filter": {"newerThan": START + 1000, "limit": 1}}), &["b"]),
        (json!({"filter": {"newerThan": START + 1000, "olderThan": START}}), &[]),
        (json!({"filter": {"retriable": true}}), &[]),
        (json!({"filter": {"expired": true}}), &[]),
        (json!({"filter": {"queue": "q"}}), &["a", "b", "c"]),
        (json!({"filter": {"queue": "other"}}), &[]),
    ] {
        let mut w = three_dead();
        assert_eq!(ids(w.ok("Dlq", &fields)), expected, "{fields}");
        assert_eq!(w.ok("RetryDlq", &fields)["count"], expected.len(), "{fields}");
        assert_eq!(w.pull_ids(json!({})), expected, "{fields}");
    }
}

#[test]
fn a_job_that_no_retry_can_help_is_told_from_one_that_has_no_retry_left() {
    let mut w = World::new();
    for (id, attempts) in [("hopeless", 5), ("spent", 1)] {
        w.push(id, json!({"maxAttempts": attempts}));
        let lease = w.pull(json!({})).remove(0);
        w.ok("FAIL", with(lease, json!({"error": "no", "unrecoverable": attempts > 1})));
    }
    let by = |reason: &str| json!({"filter": {"reason": reason}});
    has(&w.ask("GetDlqStats")["data"]["stats"], json!({"unrecoverable": 1, "byReason": {"max_attempts_exceeded": 2}}));
    has(&w.on("Why", "hopeless")["data"], json!({"unrecoverable": true}));
    assert_eq!(ids(w.ok("Dlq", by("max_attempts_exceeded"))), ["hopeless", "spent"]);
    assert_eq!(ids(w.ok("Dlq", by("unrecoverable"))), ["hopeless"]);
    assert_eq!(ids(w.ok("Dlq", by("no_retry_left"))), ["spent"]);

    assert_eq!(w.ok("RetryDlq", by("no_retry_left"))["count"], 1);
    assert_eq!(w.pull_ids(json!({})), ["spent"]);
    assert_eq!(w.ok("RetryDlq", by("unrecoverable"))["count"], 1);
    assert_eq!(w.ask("GetDlqStats")["data"]["stats"].get("unrecoverable"), None);
}

#[test]
fn dead_letters_are_counted_retried_and_removed() {
    let mut w = three_dead();
    let stats = json!({"total": 3, "byReason": {"explicit_fail": 1, "max_attempts_exceeded": 2}, "byQueue": {"q": 3}});
    has(
        &w.ask("GetDlqStats")["data"]["stats"],
        with(stats, json!({"oldestEntry": START, "newestEntry": START + 2000})),
    );

    assert_eq!(w.ok("RetryDlq", json!({"queue": "other", "jobId": "a"}))["count"], 0);
    for count in [1, 0] {
        assert_eq!(w.ok("RetryDlq", json!({"jobId": "a"}))["count"], count);
        assert_eq!(w.ok("RemoveDlqJob", json!({"jobId": "b"}))["data"]["removed"], count == 1);
    }
    assert_eq!(w.ok("RemoveDlqJob", json!({"jobId": "a"}))["data"]["removed"], false);
    assert_eq!(w.ask("PurgeDlq")["count"], 1);
    has(&w.ask("GetJobs")["jobs"], json!([{"id": "a", "state": "waiting", "attempts": 0}]));
}

#[test]
fn a_retried_dead_letter_is_not_dropped_for_its_age() {
    let mut w = World::new();
    w.push("a", json!({"ttl": 100}));
    w.kill("a");
    w.pass(1000);
    w.ask("RetryDlq");
    w.complete("a", json!(null));
}

#[test]
fn dead_letters_are_kept_until_a_limit_is_set() {
    let mut w = three_dead();
    has(&w.ask("GetDlqConfig")["config"], json!({"autoRetry": false, "maxAge": null, "maxEntries": null}));
    w.pass(400 * DAY - 3000);
    assert_eq!(w.count("failed"), 3);
    w.ok("SetDlqConfig", json!({"config": {"maxEntries": 2}}));
    assert_eq!(ids(w.ask("Dlq")), ["b", "c"]);
    w.ok("SetDlqConfig", json!({"config": {"maxAge": 400 * DAY}}));
    w.pass(1000);
    has(&w.ask("Dlq")["entries"], json!([{"job": {"id": "c"}, "expiresAt": w.now + 1000}]));
    w.ok("SetDlqConfig", json!({"config": {"maxAge": null}}));
    w.pass(DAY);
    assert_eq!(w.count("failed"), 1);
}

#[test]
fn automatic_retries_come_on_time_and_run_out() {
    let mut w = World::new();
    w.ok("SetDlqConfig", json!({"config": {"autoRetry": true, "autoRetryInterval": 100, "maxAutoRetries": 3}}));
    w.push("a", json!({}));
    for (retries, wait) in [100, 100, 200].into_iter().enumerate() {
        w.kill("a");
        has(&w.ask("Dlq")["entries"], json!([{"retryCount": retries, "nextRetryAt": w.now + wait}]));
        assert_eq!(w.ask("GetDlqStats")["data"]["stats"]["pendingRetry"], 1);
        w.pass(wait);
    }
    w.kill("a");
    w.pass(DAY);
    has(&w.ask("Dlq")["entries"], json!([{"retryCount": 3, "nextRetryAt": null}]));

    w.push("b", json!({}));
    w.kill("b");
    w.ok("SetDlqConfig", json!({"config": {"autoRetry": false}}));
    w.pass(DAY);
    assert_eq!(w.state("b"), "failed");
}
