//! Commands that change one job.

use serde_json::json;

use crate::world::{START, World, has, with};

/// A job in each state, with the state as its id.
pub(crate) fn every_state() -> World {
    let mut w = World::new();
    ["completed", "failed", "active", "waiting"].into_iter().for_each(|id| _ = w.push(id, json!({})));
    w.complete("completed", json!(1));
    w.kill("failed");
    w.ask("PULL");
    w.push("prioritized", json!({"priority": 2}));
    w.push("delayed", json!({"delay": 5000}));
    w.push("waiting-children", json!({"dependsOn": ["failed"]}));
    w
}

#[test]
fn each_command_applies_in_the_states_that_it_should() {
    let states = ["waiting", "delayed", "waiting-children", "active", "completed", "failed", "unknown"];
    let (wait, late, held) = ("waiting", "delayed", "waiting-children");
    // The state that follows, or "" for a refusal.
    for (cmd, results) in [
        ("Cancel", ["unknown", "unknown", "unknown", "", "unknown", "", ""]),
        ("Discard", ["failed", "failed", "failed", "failed", "", "", ""]),
        ("Update", [wait, late, held, "active", "", "failed", ""]),
        ("ChangePriority", ["prioritized", late, held, "", "", "", ""]),
        ("Promote", ["", wait, "", "", "", "", ""]),
        ("ChangeDelay", [late, late, held, late, "", "", ""]),
        ("MoveToDelayed", [late, late, held, late, "", "", ""]),
        ("MoveToWait", [wait, wait, "", wait, "", wait, ""]),
        ("MoveToWaitingChildren", ["", "", "", held, "", "", ""]),
        ("Progress", ["", "", "", "active", "", "", ""]),
        ("ACK", ["", "", "", "completed", "", "", ""]),
        ("FAIL", ["", "", "", late, "", "", ""]),
    ] {
        for (state, result) in states.into_iter().zip(results) {
            let mut w = every_state();
            let fields = json!({"id": state, "data": 1, "priority": 5, "delay": 100, "progress": 1});
            if result.is_empty() {
                w.refused(cmd, fields);
            } else {
                w.ok(cmd, fields);
                assert_eq!(w.state(state), result, "{cmd} on a job that is {state}");
            }
        }
    }
}

#[test]
fn refusals_have_the_words_that_clients_look_for() {
    let mut w = every_state();
    for (cmd, id, error) in [
        ("GetJob", "none", "Job not found"),
        ("WaitJob", "none", "Job not found"),
        ("AddLog", "none", "Job not found"),
        ("Discard", "none", "Job not found"),
        ("FAIL", "none", "Job not found or not in processing state: none"),
        ("Discard", "failed", "Job is not active (current state: failed)"),
        ("GetProgress", "delayed", "Job is not active (current state: delayed)"),
        ("Cancel", "active", "Job cannot be cancelled (current state: active)"),
        ("MoveToWait", "completed", "Cannot move job from state 'completed' to waiting"),
        ("Promote", "waiting", "Job not found or not delayed"),
    ] {
        assert_eq!(w.refused(cmd, json!({"id": id, "message": "m"})), error);
    }
}

#[test]
fn a_new_priority_moves_a_job_and_other_edits_keep_its_place() {
    let mut w = World::new();
    for id in ["a", "b", "c", "d"] {
        w.push(id, json!({}));
        w.pass(1);
    }
    w.ok("Update", json!({"id": "a", "data": "new"}));
    w.ok("AddLog", json!({"id": "a", "message": "m"}));
    w.ok("ChangePriority", json!({"id": "d", "priority": 1}));
    w.ok("ChangePriority", json!({"id": "c", "priority": 0, "lifo": true}));
    assert_eq!(w.job("a")["data"], "new");
    assert_eq!(
        w.refused("ChangePriority", json!({"id": "b", "priority": 1_000_001})),
        "priority must be at most 1000000"
    );
    assert_eq!(w.pull_ids(json!({})), ["d", "c", "a", "b"]);
}

#[test]
fn handing_a_job_back_costs_no_attempt_and_keeps_the_reason() {
    let mut w = World::new();
    w.push("a", json!({"maxAttempts": 1}));
    let lease = w.take("a");
    w.ok("MoveToDelayed", with(lease, json!({"delay": 100, "reason": "not yet"})));
    has(&w.events[2], json!({"eventType": "delayed", "delay": 100}));
    has(
        &w.job("a")["timeline"],
        json!([{"state": "waiting"}, {"state": "active", "error": "not yet"}, {"state": "delayed"}]),
    );
    w.pass(100);
    let lease = w.take("a");
    w.ok("MoveToWait", lease);
    has(w.job("a"), json!({"state": "waiting", "attempts": 0, "stallCount": 0, "startedAt": null}));
}

#[test]
fn progress_is_kept_as_it_was_sent() {
    let mut w = every_state();
    w.ok("Progress", json!({"id": "active", "progress": 1.5, "message": "half"}));
    w.ok("Progress", json!({"id": "active", "progress": 250}));
    has(w.on("GetProgress", "active"), json!({"progress": 250, "message": "half"}));
    has(w.events.pop().unwrap(), json!({"eventType": "progress", "progress": 250}));
}

#[test]
fn a_log_keeps_its_latest_lines() {
    let mut w = World::new();
    w.push("a", json!({"keepLogs": 3}));
    for line in ["0", "1", "2", "3"] {
        w.ok("AddLog", json!({"id": "a", "message": line, "level": "warn"}));
    }
    let logs = json!([{"message": "2", "level": "warn", "timestamp": START}, {"message": "3"}]);
    has(&w.ok("GetLogs", json!({"id": "a", "start": 1, "end": 2}))["data"], json!({"count": 3, "logs": logs}));
    w.ok("ClearLogs", json!({"id": "a", "keepLogs": 1}));
    has(&w.on("GetLogs", "a")["data"], json!({"logs": [{"message": "3"}]}));
    w.on("ClearLogs", "a");
    assert_eq!(w.on("GetLogs", "a")["data"]["count"], 0);

    w.push("b", json!({}));
    w.batch(&vec![crate::world::call(1, "AddLog", &json!({"id": "b", "message": "m"})); 1001]);
    assert_eq!(w.on("GetLogs", "b")["data"]["count"], 1000);
}
