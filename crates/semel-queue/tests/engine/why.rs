//! Each cause that `Why` names, and that lifting it lets the job run.

use serde_json::{Value, json};

use crate::world::{MINUTE, START, World, has, with};

fn why(w: &mut World) -> Value {
    w.on("Why", "a")["data"].take()
}

/// Job `a` waits in group `g`, of which another job runs, pulled with these group limits.
fn behind_a_running_job(limits: &Value) -> (World, Value) {
    let mut w = World::new();
    ["first", "a"].into_iter().for_each(|id| _ = w.push(id, json!({"groupId": "g"})));
    let lease = w.pull(json!({"count": 1, "group": limits})).remove(0);
    (w, lease)
}

#[test]
fn a_delay_and_the_reason_that_a_worker_gave_for_it() {
    let mut w = World::new();
    w.push("a", json!({"delay": 500}));
    let expected = json!({"id": "a", "queue": "q", "state": "delayed", "cause": "delay", "until": START + 500});
    assert_eq!(why(&mut w), expected);
    w.on("Promote", "a");
    let lease = w.take("a");
    w.ok("MoveToDelayed", with(lease, json!({"delay": 70, "reason": "closed today"})));
    has(why(&mut w), json!({"cause": "delay", "reason": "closed today", "until": START + 70}));
}

#[test]
fn a_backoff_until_someone_sets_another_delay() {
    let mut w = World::new();
    w.push("a", json!({}));
    let lease = w.take("a");
    w.ok("FAIL", with(lease, json!({"error": "down"})));
    let until = w.job("a")["runAt"].take();
    has(why(&mut w), json!({"cause": "backoff", "attempts": 1, "error": "down", "until": until}));
    w.ok("ChangeDelay", json!({"id": "a", "delay": 9}));
    has(why(&mut w), json!({"cause": "delay", "until": START + 9}));
}

#[test]
fn children_with_those_that_will_never_finish_first() {
    let mut w = World::new();
    let mut children = w.push_many(30, json!({"delay": 500}));
    for id in ["dead", "gone", "done"] {
        children.push(w.push(id, json!({"queue": id})));
    }
    w.push("a", json!({"dependsOn": children}));
    w.kill("dead");
    w.on("Cancel", "gone");
    w.complete("done", json!(1));
    let cause = why(&mut w);
    has(&cause, json!({"cause": "children", "count": 32}));
    has(&cause["children"][0], json!({"id": "dead", "queue": "dead", "state": "failed"}));
    has(&cause["children"][1], json!({"id": "gone", "queue": "gone", "state": "removed"}));
    has(&cause["children"][19], json!({"state": "delayed"}));
    assert_eq!(cause["children"].get(20), None);
}

#[test]
fn pauses_and_limits_one_at_a_time_until_the_job_runs() {
    let limits = json!({"concurrency": 1});
    let (mut w, first) = behind_a_running_job(&limits);
    let group = json!({"groupId": "g"});
    w.ask("Pause");
    w.ok("PauseGroup", &group);
    w.ok("SetConcurrency", json!({"limit": 1}));
    w.ok("RateLimit", json!({"limit": 0, "duration": 300, "ttl": 900}));
    w.ok("RateLimitGroup", with(&group, json!({"duration": 700})));
    for (cause, remedy, fields) in [
        (json!({"cause": "queue-paused"}), "Resume", &json!({})),
        (json!({"cause": "group-paused", "groupId": "g"}), "ResumeGroup", &group),
        (json!({"cause": "queue-concurrency", "limit": 1, "active": 1}), "ClearConcurrency", &json!({})),
        (
            json!({"cause": "queue-rate-limit", "max": 0, "duration": 300, "until": START + 900}),
            "RateLimitClear",
            &json!({}),
        ),
        (json!({"cause": "group-rate-limit", "groupId": "g", "until": START + 700}), "LiftGroupWait", &group),
        (json!({"cause": "group-concurrency", "groupId": "g", "limit": 1, "active": 1}), "ACK", &first),
    ] {
        has(why(&mut w), cause);
        assert!(w.pull(json!({"group": limits})).is_empty());
        w.ok(remedy, fields);
        w.pass(1);
    }
    has(why(&mut w), json!({"cause": "next"}));
    w.take("a");
}

#[test]
fn a_group_rate_that_only_the_workers_pull_set() {
    let (mut w, _) = behind_a_running_job(&json!({"limit": {"max": 1, "duration": 400}}));
    has(why(&mut w), json!({"cause": "group-rate-limit", "until": START + 400}));
    w.pass(400);
    has(why(&mut w), json!({"cause": "next"}));
}

#[test]
fn no_worker_unless_one_is_registered_or_pulled_lately() {
    let mut w = World::new();
    ["x", "y", "a"].into_iter().for_each(|id| _ = w.push(id, json!({})));
    w.ok("RegisterWorker", json!({"name": "w", "queues": ["other"]}));
    has(why(&mut w), json!({"cause": "no-worker", "ahead": 2, "lastPullAt": null}));
    w.complete("x", json!(1));
    has(why(&mut w), json!({"cause": "jobs-ahead", "ahead": 1}));
    w.pass(MINUTE);
    has(why(&mut w), json!({"cause": "no-worker", "lastPullAt": START}));
    w.ok("RegisterWorker", json!({"name": "w", "queues": ["q"]}));
    has(why(&mut w), json!({"cause": "jobs-ahead"}));
}

#[test]
fn the_jobs_ahead_are_those_that_a_pull_gives_first() {
    for own in [json!({}), json!({"lifo": true}), json!({"priority": 3}), json!({"groupId": "g"})] {
        let mut w = World::new();
        w.ok("RegisterWorker", json!({"name": "w", "queues": ["q"]}));
        w.push_many(2, own.clone());
        w.push("a", own.clone());
        for options in [own, json!({"priority": 5}), json!({"priority": -5}), json!({"delay": 9})] {
            w.ok("PUSH", options);
        }
        let cause = why(&mut w);
        has(cause, json!({"cause": "jobs-ahead", "ahead": w.pull_ids(json!({})).iter().position(|id| id == "a")}));
    }
}

#[test]
fn a_job_is_not_next_while_another_group_has_its_turn_first() {
    let mut w = World::new();
    w.ok("RegisterWorker", json!({"name": "w", "queues": ["q"]}));
    [("x", "g"), ("y", "h"), ("a", "i"), ("z", "j")]
        .into_iter()
        .for_each(|(id, group)| _ = w.push(id, json!({"groupId": group})));
    w.push_many(3, json!({"groupId": "g"}));
    let behind_a = w.push_many(2, json!({"groupId": "i"})).remove(1);
    has(why(&mut w), json!({"cause": "jobs-ahead", "ahead": 2}));
    assert_eq!(w.on("Why", &behind_a)["data"]["ahead"], 7);
    w.pull(json!({"count": 2}));
    has(why(&mut w), json!({"cause": "next"}));
}

#[test]
fn a_job_that_has_come_due_is_not_called_delayed_before_the_broker_moves_it() {
    let mut w = World::new();
    w.push("x", json!({}));
    w.push("a", json!({"delay": 100}));
    w.now += 100;
    has(why(&mut w), json!({"state": "waiting", "cause": "no-worker", "ahead": 1}));
}

#[test]
fn a_job_that_runs_has_completed_has_failed_or_does_not_exist() {
    let mut w = World::new();
    w.ok("SetDlqConfig", json!({"config": {"autoRetry": true, "autoRetryInterval": 50}}));
    assert_eq!(w.refused("Why", json!({"id": "a"})), "Job not found");
    w.push("a", json!({}));
    w.kill("a");
    let failed = json!({"cause": "failed", "at": START, "reason": "max_attempts_exceeded", "error": "broken"});
    has(why(&mut w), with(failed, json!({"retryAt": START + 50})));
    w.pass(50);
    let lease = w.take("a");
    has(why(&mut w), json!({"cause": "running", "owner": "w", "since": START + 50, "until": START + 30_050}));
    w.ok("ACK", lease);
    has(why(&mut w), json!({"cause": "completed", "at": START + 50}));
}
