//! What a push stores, and the order in which pulls find it.

use semel_queue::{Answer, Wake};
use semel_wire::msgpack::{self, Bin, MapWriter, Raw};
use serde_json::json;

use crate::world::{START, World, call, decode, has, ids, items, text, with};

#[test]
fn a_job_is_pushed_pulled_and_acknowledged() {
    let mut w = World::new();
    let id = text(&w.ok("PUSH", json!({"name": "send", "data": {"to": "a"}}))["id"]);
    w.pass(5);
    let pulled = w.ok("PULL", json!({"owner": "w", "reqId": "7"}));
    assert_eq!(pulled["job"].as_object().unwrap().len(), 47);
    has(&pulled, json!({"reqId": "7", "job": {"id": id, "name": "send", "data": {"to": "a"}, "attempts": 0}}));
    has(&pulled["job"], json!({"maxAttempts": 3, "backoff": 1000, "customId": null, "startedAt": START + 5}));
    w.pass(7);
    w.ok("ACK", json!({"id": id, "token": pulled["token"], "result": [1]}));

    has(w.job(&id), json!({"state": "completed", "returnvalue": [1], "createdAt": START, "completedAt": START + 12}));
    has(&w.job(&id)["timeline"], json!([{"state": "waiting"}, {"state": "active"}, {"state": "completed"}]));
    has(&w.events[2], json!({"queue": "q", "jobId": id, "data": [1], "timestamp": START + 12}));
    assert_eq!(w.take_events(), ["pushed", "pulled", "completed"]);
    has(w.ok("PULL", json!({"owner": "w"})), json!({"job": null, "token": null}));
}

#[test]
fn options_come_back_under_their_own_names_after_a_restart() {
    let mut w = World::new();
    let echoed = json!({
        "name": "n", "priority": 4, "lifo": true, "maxAttempts": 9, "timeout": 70, "ttl": 90_000, "stallTimeout": 80,
        "durable": true, "removeOnComplete": true, "removeOnFail": true, "uniqueKey": "k", "groupId": "g",
        "failParentOnFailure": true, "continueParentOnFailure": true, "ignoreDependencyOnFailure": true,
        "removeDependencyOnFailure": true, "stackTraceLimit": 2, "tags": ["x"], "keepLogs": 3, "sizeLimit": 4,
        "debounceId": "d", "debounceTtl": 5,
    });
    let backoff = json!({"type": "fixed", "delay": 6, "maxDelay": 7});
    let dedup = json!({"ttl": 8, "extend": true, "replace": true});
    w.push("a", with(&echoed, json!({"backoff": backoff, "dedup": dedup, "timestamp": START - 10, "delay": 500})));
    w.restart(0);
    has(w.job("a"), echoed);
    has(w.job("a"), json!({"backoff": 6, "backoffConfig": backoff, "createdAt": START - 10, "runAt": START + 490}));
    has(w.job("a"), json!({"deduplicationTtl": 8, "deduplicationExtend": true, "deduplicationReplace": true}));
}

#[test]
fn priority_comes_first_then_last_in_jobs_then_the_oldest() {
    let mut w = World::new();
    let jobs = [("low", -1_000_000, true), ("a", 0, false), ("x", 0, true), ("b", 0, false), ("y", 0, true)];
    for (id, priority, lifo) in jobs.into_iter().chain([("high", 1, false), ("top", 1_000_000, false)]) {
        w.push(id, json!({"priority": priority, "lifo": lifo}));
    }
    assert_eq!([w.state("high"), w.state("low")], ["prioritized", "waiting"]);
    assert_eq!(w.pull_ids(json!({})), ["top", "high", "y", "x", "a", "b", "low"]);
}

#[test]
fn order_survives_a_clock_that_steps_back() {
    let mut w = World::new();
    w.push("first", json!({}));
    w.now -= 5000;
    w.push("second", json!({}));
    assert_eq!(w.pull_ids(json!({})), ["first", "second"]);
}

#[test]
fn a_delayed_job_comes_due_to_the_millisecond_and_wakes_its_queue() {
    let mut w = World::new();
    w.push("late", json!({"delay": 1500}));
    let Answer::Park { on, timeout_ms, otherwise, .. } = w.run(call(1, "PULL", &json!({"timeout": 9000}))) else {
        panic!("the pull did not wait")
    };
    assert_eq!((on, timeout_ms), (Wake::Queue("q".into()), 9000));
    has(decode(&otherwise), json!({"ok": true, "job": null}));
    w.pass(1499);
    assert_eq!((w.state("late").as_str(), w.woken.len()), ("delayed", 0));
    w.pass(1);
    assert_eq!(w.woken, ["q".into()]);
    w.push("new", json!({}));
    assert_eq!(w.pull_ids(json!({})), ["late", "new"]);
}

#[test]
fn a_new_queue_is_woken_even_after_a_refused_push_to_another() {
    let mut w = World::new();
    let refused = json!({"queue": "other", "jobs": [{}, {"dependsOn": ["none"]}]});
    w.batch(&[call(1, "PUSHB", &refused), call(1, "PUSH", &json!({}))]);
    assert_eq!(w.woken, ["q".into()]);
}

#[test]
fn a_job_past_its_time_to_live_is_dropped_unless_it_runs() {
    let mut w = World::new();
    w.push("running", json!({"ttl": 100}));
    w.push("waiting", json!({"ttl": 100}));
    w.push("delayed", json!({"ttl": 100, "delay": 500}));
    let lease = w.take("running");
    w.pass(99);
    assert_eq!(w.state("waiting"), "waiting");
    w.pass(1);
    assert_eq!([w.state("waiting"), w.state("delayed")], ["unknown"; 2]);
    assert_eq!(w.count("failed"), 0);
    w.ok("ACK", lease);
}

#[test]
fn a_custom_id_stays_taken_while_its_job_is_kept() {
    let mut w = World::new();
    w.push("a", json!({"data": "first"}));
    assert_eq!(w.push("a", json!({"data": "second"})), "a");
    w.complete("a", json!(1));
    w.restart(0);
    assert_eq!(w.push("a", json!({"data": "third"})), "a");
    has(w.job("a"), json!({"state": "completed", "data": "first", "returnvalue": 1}));
    assert_eq!(w.refused("PUSH", json!({"queue": "other", "jobId": "a"})), "Job a already exists in queue q");

    w.on("Cancel", "a");
    w.push("a", json!({"queue": "other", "data": "fourth"}));
    has(w.job("a"), json!({"state": "waiting", "data": "fourth"}));
}

#[test]
fn a_batch_is_added_in_order_or_not_at_all() {
    let mut w = World::new();
    let jobs = json!([{"customId": "a"}, {"jobId": "ignored"}, {"customId": "a"}, {"customId": 7}]);
    let pushed = w.ok("PUSHB", json!({"jobs": jobs}));
    let [a, generated, again, seven] = items(&pushed["ids"]) else { panic!("{pushed}") };
    assert_eq!([a, again, seven], ["a", "a", "7"]);
    assert_eq!(w.pull_ids(json!({})), ["a", &text(generated), "7"]);
    assert_eq!(w.state("ignored"), "unknown");

    let jobs = json!([{"customId": "b"}, {"delay": -1}]);
    assert_eq!(w.refused("PUSHB", json!({"jobs": jobs})), "jobs[1]: delay must be at least 0");
    let jobs = json!([{"customId": "b", "uniqueKey": "k", "groupId": "g"}, {"dependsOn": ["none"]}]);
    assert_eq!(w.refused("PUSHB", json!({"queue": "new", "jobs": jobs})), "Dependency job not found: none");
}

#[test]
fn a_name_is_taken_from_the_data_and_stays_there() {
    let mut w = World::new();
    w.push("old", json!({"data": {"name": "inside", "n": 1}}));
    w.push("new", json!({"name": "outside", "data": {"name": "inside"}}));
    w.push("none", json!({"data": {"name": 5}}));
    has(w.job("old"), json!({"name": "inside", "data": {"name": "inside", "n": 1}}));
    assert_eq!([&w.job("new")["name"], &w.job("none")["name"]], ["outside", "default"]);
}

#[test]
fn payload_bytes_are_kept_exactly_and_our_own_numbers_are_never_64_bit_integers() {
    // u64::MAX, 1 as an int64, 2.0, and half of a surrogate pair.
    let payload =
        b"\x94\xcf\xff\xff\xff\xff\xff\xff\xff\xff\xd3\0\0\0\0\0\0\0\x01\xcb\x40\0\0\0\0\0\0\0\xa3\xed\xa0\x80";
    let wide_five = Raw(b"\xd3\0\0\0\0\0\0\0\x05");
    let (mut w, mut push, mut pull, mut ack) = (World::new(), Vec::new(), Vec::new(), Vec::new());
    MapWriter::new(&mut push)
        .put("cmd", "PUSH")
        .put("queue", "q")
        .put("jobId", "a")
        .put("data", Raw(payload))
        .put("priority", wide_five);
    MapWriter::new(&mut pull).put("cmd", "PULL").put("queue", "q").put("lockTtl", wide_five);
    MapWriter::new(&mut ack).put("cmd", "ACK").put("id", "a").put("result", Raw(payload));
    for request in [push, pull, ack] {
        assert_eq!(decode(&w.frame(&request))["ok"], true);
    }

    let frame = w.frame(&crate::world::body("GetJob", &json!({"id": "a"})));
    let job = msgpack::Value::parse(&frame[4..]).unwrap().get("job").unwrap();
    let bytes = |key| job.get(key).unwrap().bytes();
    assert_eq!([bytes("data"), bytes("returnvalue")], [payload; 2]);
    assert_eq!(bytes("priority"), [5]);
    assert_eq!(["createdAt", "runAt", "startedAt", "completedAt"].map(|key| bytes(key)[0]), [0xcb; 4]);
}

#[test]
fn a_pull_is_trimmed_to_fit_a_frame_and_leaves_the_rest_waiting() {
    let (mut w, mut push) = (World::new(), Vec::new());
    MapWriter::new(&mut push).put("cmd", "PUSH").put("queue", "q").put("data", Bin(&vec![0; 9 << 20]));
    (0..8).for_each(|_| _ = w.frame(&push));
    let mut pulled = Vec::new();
    while w.count("waiting") > 0 {
        let frame = w.frame(&crate::world::body("PULLB", &json!({"count": 8, "owner": "w"})));
        pulled.push(msgpack::Value::parse(&frame[4..]).unwrap().get("jobs").unwrap().as_array().unwrap().len());
        assert_eq!(w.count("active"), pulled.iter().sum::<usize>() as u64);
    }
    assert_eq!(pulled, [3, 3, 2]);
}

#[test]
fn a_repeating_job_is_followed_by_its_successors_on_the_beat() {
    let mut w = World::new();
    w.ok("PUSH", json!({"data": "tick", "repeat": {"every": 1000, "limit": 2}}));
    let mut due = Vec::new();
    while let [id] = &ids(w.ok("GetJobs", json!({"state": ["waiting", "delayed"]})))[..] {
        due.push(w.job(id)["runAt"].as_i64().unwrap() - START);
        w.pass(START + due[due.len() - 1] + 30 - w.now);
        w.complete(id, json!(null));
    }
    assert_eq!(due, [0, 1030, 2030]);

    // Running a link of the chain again does not fork it.
    w.ok("RetryCompleted", json!({"count": 1}));
    let lease = w.pull(json!({})).remove(0);
    w.ok("ACK", lease);
    assert_eq!(w.ask("Count")["count"], 0);
}

#[test]
fn a_repeating_pattern_follows_its_zone_and_its_end_date() {
    let mut w = World::new();
    let repeat = json!({"pattern": "0 10 * * *", "tz": "Europe/Rome", "endDate": START + 2 * 3_600_000});
    let first = text(&w.ok("PUSH", json!({"repeat": repeat}))["id"]);
    w.complete(&first, json!(null));
    let second = ids(w.ok("GetJobs", json!({"state": "delayed"}))).remove(0);
    has(w.job(&second), json!({"runAt": START + 3_600_000, "repeat": {"count": 1}}));
    w.pass(3_600_000);
    w.complete(&second, json!(null));
    assert_eq!(w.count("delayed"), 0);
    assert!(w.refused("PUSH", json!({"repeat": {"pattern": "often"}})).starts_with("Invalid repeat pattern: "));
}
