//! Workers that are late, that leave, or that an outage cut off: none of it is the job's fault.

use semel_queue::{Config, Engine};
use serde_json::{Value, json};

use crate::world::{HOUR, MINUTE, World, has, with};

/// A job whose lease of a second has just run out.
fn lapsed(options: Value) -> (World, Value) {
    let mut w = World::new();
    w.push("a", options);
    let lease = w.pull(json!({"lockTtl": 1000})).remove(0);
    w.pass(1000);
    assert_ne!(w.state("a"), "active");
    (w, lease)
}

fn uncharged(state: &str) -> Value {
    json!({"state": state, "attempts": 0, "stallCount": 0})
}

fn register(w: &mut World, id: &str) {
    w.ok("RegisterWorker", json!({"workerId": id, "name": "w", "queues": ["q"]}));
}

#[test]
fn a_late_acknowledgement_counts_while_nobody_has_leased_the_job_since() {
    for options in [json!({}), json!({"maxAttempts": 1}), json!({"groupId": "g", "priority": 3, "uniqueKey": "k"})] {
        for cmd in ["ACK", "ACKB"] {
            let (mut w, lease) = lapsed(options.clone());
            let started_at = w.now - 1000;
            w.pass(HOUR);
            let ack = with(&lease, json!({"result": 7, "ids": ["a"], "tokens": [lease["token"]], "results": [7]}));
            (0..2).for_each(|_| assert_eq!(w.ok(cmd, &ack).get("data"), None));
            let job = w.job("a");
            has(&job, with(uncharged("completed"), json!({"returnvalue": 7, "startedAt": started_at})));
            has(&job["timeline"], json!([{}, {"state": "active"}, {"state": "completed"}]));
            assert!(w.pull(json!({})).is_empty());
            crate::audit::is_consistent(&mut w);
        }
    }
}

#[test]
fn a_late_failure_or_hand_back_costs_what_it_would_have_in_time() {
    let (mut w, lease) = lapsed(json!({"maxAttempts": 2}));
    w.ok("FAIL", with(lease, json!({"error": "own"})));
    has(w.job("a"), json!({"state": "delayed", "attempts": 1, "stallCount": 0, "failedReason": "own"}));

    let (mut w, lease) = lapsed(json!({"maxAttempts": 1}));
    w.ok("FAIL", with(lease, json!({"error": "own"})));
    has(&w.ask("Dlq")["entries"], json!([{"reason": "max_attempts_exceeded", "attempts": [{"error": "own"}]}]));

    for (cmd, state) in [("MoveToWait", "waiting"), ("MoveToDelayed", "delayed")] {
        let (mut w, lease) = lapsed(json!({"maxAttempts": 1}));
        w.ok(cmd, with(lease, json!({"delay": 10})));
        has(w.job("a"), uncharged(state));
    }
}

#[test]
fn a_late_heartbeat_takes_the_job_back_on_the_old_terms_unless_a_limit_is_reached() {
    for max_attempts in [1, 3] {
        let (mut w, lease) = lapsed(json!({"maxAttempts": max_attempts}));
        w.ok("JobHeartbeat", &lease);
        w.pass(999);
        has(w.job("a"), uncharged("active"));
        w.pass(1);
        has(w.job("a"), json!({"attempts": 1, "stallCount": 1}));
    }
    for group in [json!(null), json!("g")] {
        let (mut w, lease) = lapsed(json!({"maxAttempts": 1, "groupId": group}));
        w.ok("SetConcurrency", json!({"limit": if group.is_null() { 1 } else { 9 }}));
        w.push("b", json!({"groupId": group}));
        assert_eq!(w.pull_ids(json!({"group": {"concurrency": 1}})), ["b"]);
        w.refused("JobHeartbeat", &lease);
        w.ok("ACK", &lease);
    }
}

#[test]
fn a_late_word_never_touches_a_job_that_another_has_leased_since() {
    for others_end in ["none", "expiry", "FAIL", "MoveToWait", "disconnect"] {
        let (mut w, old) = lapsed(json!({"maxAttempts": 9}));
        let new = w.take("a");
        match others_end {
            "none" => {}
            "expiry" => w.pass(MINUTE),
            "disconnect" => w.disconnect(1),
            cmd => _ = w.ok(cmd, new),
        }
        for cmd in ["ACK", "FAIL", "JobHeartbeat", "MoveToWait", "Discard", "Progress"] {
            w.refused(cmd, with(&old, json!({"progress": 1})));
        }
    }
}

#[test]
fn a_stale_token_changes_nothing_in_anothers_run() {
    let (mut w, old) = lapsed(json!({}));
    let new = w.take("a");
    let fields = json!({"progress": 5, "message": "m", "data": 1});
    for cmd in ["Progress", "AddLog", "ClearLogs", "Update"] {
        assert_eq!(w.refused(cmd, with(&old, &fields)), "Invalid or expired lock token for job a");
        w.ok(cmd, with(&new, &fields));
        // bunqueue's workers send these without a token.
        w.ok(cmd, with(json!({"id": "a"}), &fields));
    }
}

#[test]
fn without_a_token_only_a_jobs_first_holder_may_be_late() {
    for (runs, state) in [(1, "completed"), (2, "waiting")] {
        let mut w = World::new();
        w.push("a", json!({}));
        for _ in 0..runs {
            w.ask("PULL");
            w.pass(MINUTE);
        }
        w.send("ACK", json!({"id": "a"}));
        assert_eq!(w.state("a"), state);
    }
}

#[test]
fn a_late_acknowledgement_spares_a_retry_and_does_not_overrule_a_discard_or_new_data() {
    let (mut w, lease) = lapsed(json!({"maxAttempts": 1}));
    w.ask("RetryDlq");
    w.ok("ACK", lease);
    has(w.job("a"), uncharged("completed"));

    let (mut w, lease) = lapsed(json!({}));
    w.on("Discard", "a");
    w.refused("ACK", lease);

    let (mut w, lease) = lapsed(json!({}));
    w.ok("Update", json!({"id": "a", "data": 2}));
    w.refused("ACK", lease);
}

#[test]
fn a_late_acknowledgement_counts_for_a_job_that_was_removed_as_it_died() {
    let (mut w, lease) = lapsed(json!({"maxAttempts": 1, "removeOnFail": true}));
    w.refused("JobHeartbeat", &lease);
    (0..2).for_each(|_| _ = w.ok("ACK", with(&lease, json!({"result": 7}))));
    has(w.on("WaitJob", "a"), json!({"completed": true, "result": 7}));
    crate::audit::leaves_nothing_behind(&mut w);
}

#[test]
fn a_flow_that_died_of_late_children_goes_on_when_all_of_them_have_reported() {
    let mut w = World::new();
    let node = |id: &str, parent: Option<&str>, children: &[&str]| {
        let links = json!({"data": 0, "parentId": parent, "childrenIds": children, "dependsOn": children});
        json!({"id": id, "queue": "q", "input": with(links, json!({"maxAttempts": 1, "failParentOnFailure": true}))})
    };
    let leaves = ["a", "b", "c"];
    let mut jobs = leaves.map(|id| node(id, Some("parent"), &[])).to_vec();
    jobs.extend([node("parent", Some("root"), &leaves), node("root", None, &["parent"])]);
    w.ok("PUSHF", json!({"jobs": jobs}));
    let leases = w.pull(json!({}));
    w.pass(MINUTE);
    w.ok("ACK", with(&leases[1], json!({"result": 2})));
    w.ok("JobHeartbeat", &leases[2]);
    assert_eq!(["parent", "root"].map(|id| w.state(id)), ["failed"; 2]);
    w.ok("ACK", with(&leases[0], json!({"result": 1})));
    assert_eq!(["parent", "root"].map(|id| w.state(id)), ["waiting-children"; 2]);
    w.ok("ACK", with(&leases[2], json!({"result": 3})));
    assert_eq!(w.on("GetChildrenValues", "parent")["data"]["values"], json!({"q:a": 1, "q:b": 2, "q:c": 3}));
    w.complete("parent", json!(0));
    w.complete("root", json!(0));
}

#[test]
fn a_clean_exit_charges_nothing() {
    // A worker with a pool of connections may say goodbye on another than it pulled on.
    for (pulls_on, owner) in [(0, json!("w")), (100, json!("w")), (0, json!("other")), (0, json!(null))] {
        let mut w = World::new();
        w.push_many(10, json!({"maxAttempts": 1}));
        for session in 1..=10 {
            w.session = session;
            register(&mut w, "w");
            w.session = session + pulls_on;
            let first = w.pull(json!({"owner": owner})).remove(0);
            has(w.job(first["id"].as_str().unwrap()), uncharged("active"));
            w.ok("ACK", first);
            w.session = session;
            w.ok("UnregisterWorker", json!({"workerId": "w"}));
            [session, session + pulls_on].into_iter().for_each(|session| w.disconnect(session));
            assert_eq!(w.count("waiting"), 10 - session);
        }
        crate::audit::leaves_nothing_behind(&mut w);
    }
}

#[test]
fn a_renewed_lease_outlasts_a_forced_close_and_then_costs_nothing() {
    let mut w = World::new();
    register(&mut w, "w");
    w.push("a", json!({"maxAttempts": 1}));
    let lease = w.take("a");
    w.ok("JobHeartbeat", lease);
    w.ok("UnregisterWorker", json!({"workerId": "w"}));
    w.disconnect(1);
    assert_eq!(w.state("a"), "active");
    w.pass(30_000);
    has(w.job("a"), uncharged("waiting"));

    // The next worker of that name is not excused by it.
    register(&mut w, "w");
    w.take("a");
    w.pass(30_000);
    assert_eq!(w.state("a"), "failed");
}

#[test]
fn a_job_that_makes_every_worker_leave_or_takes_the_broker_along_still_dies() {
    for (leaves, runs) in [(true, 53), (false, 6)] {
        let mut w = World::new();
        w.push("a", json!({}));
        for _ in 0..runs {
            register(&mut w, "w");
            w.take("a");
            if leaves {
                w.ok("UnregisterWorker", json!({"workerId": "w"}));
                w.disconnect(1);
            } else {
                w.restart(10);
                w.pass(MINUTE);
            }
        }
        assert_eq!(w.state("a"), "failed");
    }
}

#[test]
fn a_lease_outlasts_an_outage_that_ends_after_or_just_before_it() {
    for (down_ms, options) in [(HOUR, json!({})), (990, json!({})), (HOUR, json!({"timeout": 1000}))] {
        for restart in [false, true] {
            let mut w = World::new();
            w.push("a", with(&options, json!({"maxAttempts": 1})));
            let lease = w.pull(json!({"lockTtl": 1000})).remove(0);
            if restart {
                w.restart(down_ms)
            } else {
                w.outage(down_ms)
            }
            w.pass(999);
            assert!(w.pull(json!({})).is_empty());
            w.ok("ACK", lease);
            has(w.job("a"), uncharged("completed"));
            assert_eq!(w.take_events(), ["pushed", "pulled", "completed"]);
        }
    }
}

#[test]
fn a_worker_that_gave_up_in_an_outage_costs_its_job_nothing() {
    for (down_ms, disconnects) in [(HOUR, false), (HOUR, true), (10, true)] {
        let mut w = World::new();
        w.push("a", json!({"maxAttempts": 1}));
        w.take("a");
        w.outage(down_ms);
        if disconnects {
            w.disconnect(1);
        }
        assert_eq!(w.state("a"), "active");
        w.pass(30_000);
        has(w.job("a"), uncharged("waiting"));
    }
}

#[test]
fn a_broker_that_keeps_stumbling_still_takes_a_job_from_a_dead_worker() {
    let mut w = World::new();
    w.push("a", json!({}));
    w.take("a");
    for _ in 0..31 {
        w.outage(100);
        w.pass(900 + 1);
    }
    assert_eq!(w.state("a"), "waiting");
}

#[test]
fn a_broker_does_not_charge_for_the_restart_of_another() {
    let mut w = World::new();
    w.push("a", json!({"maxAttempts": 1}));
    w.take("a");
    let steady = std::mem::replace(&mut w.engine, Engine::new(Config::default(), 1));
    w.restart(10);
    w.engine = steady;
    w.engine.forget();
    w.pass(30_000);
    has(w.job("a"), uncharged("waiting"));
}
