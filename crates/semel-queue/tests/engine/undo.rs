//! Undoing the steps of a job that fails for good or is cancelled.

use serde_json::{Value, json};

use crate::steps::{of, running};
use crate::world::{DAY, HOUR, MINUTE, World, has, with};

/// The steps of every job here, and whether each has an undo.
const STEPS: [(&str, bool); 3] = [("a", true), ("b", false), ("c", true)];

fn run_all(w: &mut World, lease: &Value) -> [Value; 3] {
    STEPS.map(|(name, undo)| w.step(lease, name, json!({"undo": undo})))
}

/// A run that replays up to an undo, and has begun it.
#[track_caller]
fn up_to_undo(w: &mut World, expected: &str) -> Value {
    let lease = w.take("j");
    for (name, undo) in STEPS {
        let state = if name == expected { "undo" } else { "done" };
        has(w.begin(&lease, name, json!({"undo": undo})), json!({"state": state, "result": name}));
        if name == expected {
            break;
        }
    }
    lease
}

#[track_caller]
fn undo(w: &mut World, names: &[&str]) {
    for name in names {
        let lease = up_to_undo(w, name);
        has(w.end(&lease, name, "done"), json!({"state": "wait"}));
        w.stop(&lease);
    }
}

fn failed() -> (World, [Value; 3]) {
    let (mut w, lease) = running(json!({}));
    let keys = run_all(&mut w, &lease);
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true, "error": "no stock"})));
    (w, keys)
}

#[test]
fn however_a_job_fails_or_is_removed_its_steps_are_undone_first_in_reverse() {
    let failures = ["FAIL", "timeout", "stall", "Discard", "child"];
    for end in failures.into_iter().chain(["Cancel", "Drain", "Clean", "ttl", "replace"]) {
        let timeout = (end == "timeout").then_some(1000);
        let (mut w, lease) = running(json!({"maxAttempts": 1, "timeout": timeout, "ttl": HOUR, "uniqueKey": "u"}));
        run_all(&mut w, &lease);
        if !failures[..3].contains(&end) {
            w.begin(&lease, "nap", json!({"sleep": DAY}));
            w.stop(&lease);
        }
        match end {
            "FAIL" => _ = w.ok("FAIL", &lease),
            "timeout" | "stall" | "ttl" => w.pass(HOUR),
            "child" => {
                let data = json!({"__parentId": "j", "__parentQueue": "q"});
                w.push("child", json!({"queue": "r", "parentId": "j", "data": data, "failParentOnFailure": true}));
                w.kill("child");
            }
            "replace" => _ = w.push("new", json!({"uniqueKey": "u", "dedup": {"replace": true}, "delay": DAY})),
            "Drain" | "Clean" => {
                assert_eq!([1, 0], [0; 2].map(|grace| w.ok(end, json!({"grace": grace}))["count"].as_u64().unwrap()));
            }
            _ => (0..2).for_each(|_| _ = w.on(end, "j")),
        }
        w.send("ACK", &lease);
        has(w.cause("j"), json!({"undoing": {"step": "c", "cancelled": !failures.contains(&end)}}));
        assert!(!w.on("GetSteps", "j").to_string().contains("waiting"));
        undo(&mut w, &["c", "a"]);
        w.send("ACK", &lease);
        assert_eq!(w.state("j"), if failures.contains(&end) { "failed" } else { "unknown" }, "{end}");
    }
}

#[test]
fn a_parent_and_a_deduplication_key_wait_until_the_undo_is_over() {
    let (mut w, lease) = running(json!({"failParentOnFailure": true, "uniqueKey": "u"}));
    w.push("parent", json!({"queue": "r", "dependsOn": ["j"], "childrenIds": ["j"]}));
    run_all(&mut w, &lease);
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true, "error": "no stock", "stack": ["here"]})));
    undo(&mut w, &["c"]);
    assert_eq!([w.state("parent"), w.push("twin", json!({"uniqueKey": "u"}))], ["waiting-children", "j"]);
    undo(&mut w, &["a"]);
    has(w.job("j"), json!({"state": "failed", "failedReason": "no stock", "stacktrace": ["here"], "attempts": 1}));
    assert_eq!(w.state("parent"), "failed");
}

#[test]
fn a_retried_dead_letter_does_again_what_was_undone_under_new_keys_and_nothing_else() {
    let (mut w, keys) = failed();
    undo(&mut w, &["c", "a"]);
    w.on("MoveToWait", "j");
    let lease = w.take("j");
    assert_ne!(w.step(&lease, "a", json!({"undo": true, "input": "new"})), keys[0]);
    has(w.begin(&lease, "b", json!({})), json!({"state": "done"}));
    assert_ne!(w.step(&lease, "c", json!({"undo": true})), keys[2]);
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true})));
    has(w.cause("j"), json!({"undoing": {"step": "c"}}));
}

#[test]
fn a_retried_dead_letter_waits_anew_for_a_signal_that_had_not_come() {
    let (mut w, lease) = running(json!({}));
    has(w.begin(&lease, "w", json!({"signal": "paid", "timeout": 0})), json!({"timedOut": true}));
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true})));
    w.pass(1);
    w.ok("SignalJob", json!({"id": "j", "name": "paid", "data": 1}));
    w.on("MoveToWait", "j");
    let lease = w.take("j");
    has(w.begin(&lease, "w", json!({"signal": "paid", "timeout": 0})), json!({"result": 1}));
}

#[test]
fn a_retried_dead_letter_sleeps_anew_only_after_a_step_that_was_undone() {
    let (mut w, lease) = running(json!({}));
    w.begin(&lease, "before", json!({"sleep": 0}));
    w.step(&lease, "a", json!({"undo": true}));
    has(w.begin(&lease, "after", json!({"sleep": 0})), json!({"state": "done"}));
    w.ok("FAIL", with(&lease, json!({"unrecoverable": true})));
    undo(&mut w, &["a"]);
    w.on("MoveToWait", "j");
    let lease = w.take("j");
    has(w.begin(&lease, "before", json!({"sleep": HOUR})), json!({"state": "done"}));
    w.step(&lease, "a", json!({"undo": true}));
    has(w.begin(&lease, "after", json!({"sleep": HOUR})), json!({"state": "wait"}));
}

#[test]
fn an_interrupted_undo_is_not_repeated_until_it_is_settled() {
    for (outcome, left) in [("done", &["a"][..]), ("not-done", &["c", "a"])] {
        let (mut w, _) = failed();
        up_to_undo(&mut w, "c");
        w.pass(DAY);
        has(w.cause("j"), json!({"cause": "unknown", "step": "c", "undo": true}));
        assert!(w.refused("SettleStep", json!({"id": "j", "name": "c", "outcome": outcome})).contains("its undo"));
        w.settle("c", json!({"outcome": outcome, "undo": true}));
        undo(&mut w, left);
        has(w.cause("j"), json!({"cause": "failed", "error": "no stock"}));
    }
}

#[test]
fn a_step_in_doubt_is_settled_before_anything_is_undone() {
    for (outcome, left) in [("done", &["c", "a"][..]), ("not-done", &["a"])] {
        let (mut w, lease) = running(json!({"maxAttempts": 1}));
        w.step(&lease, "a", json!({"undo": true}));
        w.step(&lease, "b", json!({}));
        w.begin(&lease, "c", json!({"undo": true, "repeatable": true}));
        w.pass(MINUTE);
        has(w.cause("j"), json!({"cause": "unknown", "step": "c", "undo": false}));
        w.settle("c", json!({"outcome": outcome, "result": (outcome == "done").then_some("c")}));
        undo(&mut w, left);
        assert_eq!(w.state("j"), "failed");
    }
}

#[test]
fn an_undo_that_keeps_failing_or_is_never_reached_holds_the_job() {
    for fault in ["its own", "a stock worker", "another way"] {
        let (mut w, _) = failed();
        for _ in 0..3 {
            let lease = if fault == "its own" { up_to_undo(&mut w, "c") } else { w.take("j") };
            match fault {
                "its own" => {
                    w.end(&lease, "c", "failed");
                    w.ok("FAIL", &lease);
                }
                "a stock worker" => has(w.ok("ACK", &lease), json!({"data": {"applied": false}})),
                _ => {
                    has(w.ok("BeginStep", of(&lease, "new", json!({}))), json!({"state": "wait"}));
                    w.stop(&lease);
                }
            }
        }
        has(w.cause("j"), json!({"cause": "undo-failed", "step": "c"}));
        w.settle("c", json!({"outcome": "not-done", "undo": true}));
        undo(&mut w, &["c"]);
        w.settle("a", json!({"outcome": "done", "undo": true}));
        assert_eq!(w.state("j"), "failed");
    }
}
