//! Who may settle a job, and what becomes of it when its worker goes quiet.

use semel_queue::Config;
use serde_json::{Value, json};

use crate::world::{HOUR, MINUTE, START, World, has, text, with};

const BAD_TOKEN: &str = "Invalid or expired lock token for job a";

fn running(options: Value, lock_ttl: i64) -> (World, Value) {
    let mut w = World::new();
    w.push("a", options);
    let lease = w.pull(json!({"lockTtl": lock_ttl})).remove(0);
    (w, lease)
}

#[test]
fn only_the_current_lease_settles_or_moves_a_job() {
    let (mut w, old) = running(json!({}), 1000);
    w.push("b", json!({}));
    let others = json!({"id": "a", "token": w.take("b")["token"]});
    let made_up = json!({"id": "a", "token": "made up"});
    let commands = ["ACK", "FAIL", "Discard", "MoveToWait", "MoveToDelayed", "ChangeDelay", "MoveToWaitingChildren"];
    let all_are_refused = |w: &mut World, claims: &[&Value]| {
        for (cmd, claim) in commands.iter().flat_map(|cmd| claims.iter().map(move |claim| (cmd, claim))) {
            assert_eq!(w.refused(cmd, with(*claim, json!({"delay": 1}))), BAD_TOKEN, "{cmd}");
        }
    };
    all_are_refused(&mut w, &[&others, &made_up]);
    for cmd in commands {
        assert_eq!(w.refused(cmd, json!({"id": "a", "delay": 1})), "Lock token required for job a");
    }

    w.pass(1000);
    all_are_refused(&mut w, &[&others, &made_up]);
    assert_eq!(w.refused("ACK", json!({"id": "a"})), "Job not found or not in processing state: a");

    let new = w.take("a");
    all_are_refused(&mut w, &[&others, &made_up, &old]);
    w.ok("ACK", new);
    w.refused("ACK", old);
}

#[test]
fn a_repeated_verdict_succeeds_and_changes_nothing() {
    for cmd in ["ACK", "FAIL", "Discard", "MoveToWait", "MoveToDelayed", "MoveToWaitingChildren"] {
        let (mut w, lease) = running(json!({}), 1000);
        let first = w.ok(cmd, with(&lease, json!({"result": 1, "error": "one", "delay": 500})));
        w.restart(10);
        let (store, events) = (w.store.clone(), w.events.len());
        assert_eq!(w.ok(cmd, with(&lease, json!({"result": 2, "error": "two", "delay": 9}))), first);
        assert!(w.store == store && w.events.len() == events, "{cmd}");
    }
}

#[test]
fn a_repeated_failure_does_not_touch_the_next_attempt() {
    let (mut w, first) = running(json!({"backoff": 0}), 1000);
    w.ok("FAIL", &first);
    let second = w.take("a");
    w.ok("FAIL", &first);
    has(w.job("a"), json!({"state": "active", "attempts": 1}));
    w.ok("ACK", second);
}

#[test]
fn an_acknowledgement_can_be_repeated_for_a_minute_after_its_job_was_removed() {
    let mut keep_none = Config::default();
    keep_none.completed_max_count = Some(0);
    for (config, options, ack) in [
        (Config::default(), json!({"removeOnComplete": true}), json!({})),
        (Config::default(), json!({}), json!({"removeOnComplete": true})),
        (keep_none, json!({}), json!({})),
    ] {
        let mut w = World::with(config, START);
        w.push("a", options);
        let ack = with(w.take("a"), ack);
        w.ok("ACK", &ack);
        assert_eq!(w.state("a"), "unknown");

        // The id is free, and the old token must not complete its new job.
        w.push("a", json!({}));
        w.pass(MINUTE - 1);
        w.ok("ACK", &ack);
        w.pass(1);
        w.refused("ACK", &ack);
        assert_eq!(w.state("a"), "waiting");
    }
}

#[test]
fn a_batch_of_acknowledgements_applies_the_valid_and_names_the_stale() {
    let mut w = World::new();
    ["a", "b", "c", "d"].into_iter().for_each(|id| _ = w.push(id, json!({})));
    let tokens = ["a", "b", "c"].map(|id| w.take(id)["token"].take());
    let acks = json!({
        "ids": ["a", "b", "none", "c", "d"],
        "tokens": [tokens[0], tokens[0], "x", tokens[2], null],
        "results": [1, 2, 3, 4, 5],
        "removeOnCompletes": [false, null, false, true, false],
    });
    for _ in 0..2 {
        has(w.ok("ACKB", &acks), json!({"data": {"ignoredIds": ["b", "none", "d"], "ignoredIndices": [1, 2, 4]}}));
    }
    assert_eq!(["a", "b", "c", "d"].map(|id| w.state(id)), ["completed", "active", "unknown", "waiting"]);
    assert_eq!(w.on("GetResult", "a")["result"], 1);
    assert_eq!(w.refused("ACKB", json!({"ids": ["b"], "tokens": []})), "tokens must have as many entries as ids");
}

#[test]
fn heartbeats_carry_a_long_job_on_a_short_lease_and_a_frozen_worker_loses_it_on_time() {
    let (mut w, lease) = running(json!({}), 1000);
    for _ in 0..10 {
        w.pass(500);
        has(w.ok("JobHeartbeat", &lease), json!({"data": {"ok": true}}));
        assert!(w.pull(json!({})).is_empty());
    }
    w.pass(999);
    assert_eq!(w.state("a"), "active");
    w.events.clear();
    w.pass(1);
    has(w.job("a"), json!({"state": "waiting", "attempts": 1, "stallCount": 1}));
    assert_eq!(w.take_events(), ["stalled"]);
    let second = w.take("a");
    assert_eq!(w.refused("JobHeartbeat", &lease), "Job not found or not active (or invalid token)");
    assert_eq!(w.refused("ExtendLock", with(&lease, json!({"duration": 1}))), "Lock not found or invalid token");
    w.ok("ACK", second);
    w.refused("ACK", with(lease, json!({"result": "first"})));
}

#[test]
fn an_extension_is_not_undone_by_a_routine_heartbeat() {
    let (mut w, lease) = running(json!({}), 1000);
    let both = json!({"ids": ["a", "none"], "tokens": [lease["token"], "x"]});
    assert_eq!(w.ok("ExtendLocks", with(&both, json!({"durations": [HOUR, HOUR]})))["count"], 1);
    has(w.ok("JobHeartbeatB", &both), json!({"data": {"ok": true, "count": 1}}));
    w.ok("JobHeartbeat", with(&lease, json!({"duration": 5})));
    w.pass(HOUR - 1);
    assert_eq!(w.state("a"), "active");
    w.ok("ExtendLock", with(lease, json!({"duration": 10})));
    w.pass(10);
    assert_eq!(w.state("a"), "waiting");
}

#[test]
fn a_restart_keeps_leases_and_charges_nothing() {
    for down_ms in [10, HOUR] {
        let (mut w, lease) = running(json!({}), 1000);
        w.restart(down_ms);
        w.pass(900);
        has(w.job("a"), json!({"state": "active", "attempts": 0, "stallCount": 0}));
        w.session = 2;
        w.ok("ACK", lease);
    }
}

#[test]
fn a_lease_that_nobody_comes_back_for_ends_after_a_restart() {
    let (mut w, _) = running(json!({}), 10 * MINUTE);
    w.restart(HOUR);
    w.pass(30_000);
    assert_eq!(w.state("a"), "waiting");
}

#[test]
fn a_lost_connection_frees_only_its_own_leases_that_were_never_renewed() {
    let mut w = World::new();
    ["fresh", "renewed", "detached", "ownerless", "others", "behind"]
        .into_iter()
        .for_each(|id| _ = w.push(id, json!({})));
    let (fresh, renewed) = (w.take("fresh"), w.take("renewed"));
    w.ok("JobHeartbeat", renewed);
    w.ok("PULL", json!({"detach": true}));
    w.ask("PULL");
    w.session = 2;
    w.take("others");
    w.woken.clear();

    w.disconnect(1);
    assert_eq!(w.woken, ["q".into()]);
    assert_eq!(["renewed", "detached", "others"].map(|id| w.state(id)), ["active"; 3]);
    has(w.job("fresh"), json!({"attempts": 0, "stallCount": 1}));
    assert_eq!(w.pull_ids(json!({})), ["fresh", "ownerless", "behind"]);
    w.refused("ACK", fresh);
}

#[test]
fn a_connection_with_thousands_of_leases_is_freed_in_steps() {
    let mut w = World::new();
    w.push_many(3000, json!({}));
    (0..3).for_each(|_| _ = w.frame(&crate::world::body("PULLB", &json!({"count": 1000, "owner": "w"}))));
    let batches = w.batches;
    w.disconnect(1);
    assert_eq!([w.count("waiting"), w.count("active")], [3000, 0]);
    assert!(w.batches - batches > 2);
}

#[test]
fn a_job_that_kills_every_worker_dies_alone() {
    let mut w = World::new();
    ["a", "b", "poison", "c", "d"].into_iter().for_each(|id| _ = w.push(id, json!({})));
    while let leases @ [_, ..] = &w.pull(json!({}))[..] {
        if leases.iter().any(|lease| lease["id"] == "poison") {
            w.disconnect(w.session);
            w.session += 1;
        } else {
            leases.iter().for_each(|lease| _ = w.ok("ACK", lease));
        }
    }
    has(&w.ask("Dlq")["entries"], json!([{"job": {"id": "poison", "stallCount": 3}, "reason": "worker_lost"}]));
    assert_eq!(w.count("completed"), 4);
}

#[test]
fn a_job_dies_of_expired_leases_at_the_lower_of_its_attempts_and_the_queues_stalls() {
    for (max_attempts, max_stalls, runs) in [(2, 5, 2), (9, 4, 4)] {
        let mut w = World::new();
        w.ok("SetStallConfig", json!({"config": {"maxStalls": max_stalls}}));
        w.push("a", json!({"maxAttempts": max_attempts}));
        for _ in 0..runs {
            w.take("a");
            w.pass(30_000);
        }
        has(&w.ask("Dlq")["entries"], json!([{"reason": "stalled"}]));
    }
}

#[test]
fn a_job_pulled_without_an_owner_needs_no_token_and_stalls_when_silent() {
    let mut w = World::new();
    let id = text(&w.ask("PUSH")["id"]);
    assert_eq!(w.ok("PULLB", json!({"count": 1})).get("tokens"), None);
    w.pass(29_999);
    w.on("JobHeartbeat", &id);
    w.pass(29_999);
    assert_eq!(w.state(&id), "active");
    w.pass(1);
    assert_eq!(w.ask("PULL")["job"]["stallCount"], 1);
    w.on("ACK", &id);
}

#[test]
fn stall_settings_cut_a_lease_short_only_when_someone_set_them() {
    let (mut w, _) = running(json!({}), HOUR);
    w.pass(HOUR - 1);
    assert_eq!(w.state("a"), "active");

    for (config, options, stalls_after) in [
        (json!({"stallInterval": 700, "gracePeriod": 0}), json!({}), 700),
        (json!({"stallInterval": 700, "gracePeriod": 900}), json!({}), 900),
        (json!({"gracePeriod": 0}), json!({"stallTimeout": 300}), 300),
        (json!({"enabled": false}), json!({"stallTimeout": 300}), HOUR),
    ] {
        let mut w = World::new();
        w.ok("SetStallConfig", json!({"config": config}));
        has(w.ask("GetStallConfig"), json!({"config": config}));
        w.push("a", options);
        w.pull(json!({"lockTtl": HOUR}));
        w.pass(stalls_after - 1);
        assert_eq!(w.state("a"), "active", "{config}");
        w.pass(1);
        assert_eq!(w.state("a"), "waiting", "{config}");
    }
}

#[test]
fn new_stall_settings_reach_the_jobs_that_are_running() {
    let mut w = World::new();
    w.ok("SetStallConfig", json!({"config": {"enabled": false}}));
    w.push_many(700, json!({}));
    w.pull(json!({"owner": null}));
    w.ok("SetStallConfig", json!({"config": {"enabled": true, "stallInterval": 6000}}));
    w.pass(6000);
    assert_eq!(w.count("waiting"), 700);
}

#[test]
fn a_timeout_fails_the_attempt_whatever_the_heartbeats_and_the_worker_is_told() {
    let (mut w, lease) = running(json!({"timeout": 500, "maxAttempts": 2}), 1000);
    w.pass(499);
    w.ok("JobHeartbeat", &lease);
    w.pass(1);
    has(w.job("a"), json!({"state": "delayed", "attempts": 1, "failedReason": "Job timeout exceeded"}));
    for cmd in ["ACK", "FAIL"] {
        has(w.ok(cmd, &lease), json!({"data": {"applied": false, "reason": "already-finalized"}}));
    }
    w.on("Promote", "a");
    w.take("a");
    w.pass(500);
    has(&w.ask("Dlq")["entries"], json!([{"reason": "timeout"}]));
}
