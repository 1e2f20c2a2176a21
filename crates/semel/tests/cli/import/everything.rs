//! Every kind of state that a broker can be in, made and read through the protocol, so on either broker.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::harness::{Client, eventually};

const DAY: u64 = 86_400_000;

pub(super) const QUEUES: [&str; 17] = [
    "plain",
    "done",
    "retry",
    "dead",
    "running",
    "later",
    "unique",
    "paused",
    "limited",
    "grouped",
    "repeats",
    "kids",
    "ended-kids",
    "parents",
    "steps",
    "parked",
    "ticks",
];

fn with(mut fields: Value, more: Value) -> Value {
    fields.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    fields
}

fn push(client: &mut Client, queue: &str, id: &str, more: Value) {
    client.ok("PUSH", with(json!({"queue": queue, "name": "work", "jobId": id, "data": {"of": id}}), more));
}

/// Pulls the job that is next, and settles it.
fn settle(client: &mut Client, queue: &str, cmd: &str, more: Value) {
    let lease = client.take(queue);
    client.ok(cmd, with(lease, more));
}

/// A parent with a child that has ended as `cmd` says, and perhaps another that has yet to run.
fn flow(client: &mut Client, parent: &str, (cmd, options): (&str, Value), has_second: bool) {
    let child = |id: &str, queue: &str, options: Value| {
        let input =
            json!({"name": "kid", "parentId": parent, "data": {"__parentId": parent, "__parentQueue": "parents"}});
        json!({"id": format!("{parent}-{id}"), "queue": queue, "input": with(input, options)})
    };
    let mut jobs = vec![child("first", "ended-kids", with(options, json!({"maxAttempts": 1})))];
    jobs.extend(has_second.then(|| child("second", "kids", json!({}))));
    let ids: Vec<_> = jobs.iter().map(|job| job["id"].clone()).collect();
    let input = json!({"name": "parent", "childrenIds": ids, "dependsOn": ids, "data": {"__childrenIds": ids}});
    jobs.push(json!({"id": parent, "queue": "parents", "input": input}));
    client.ok("PUSHF", json!({"jobs": jobs}));
    settle(client, "ended-kids", cmd, json!({"result": {"from": parent}, "error": "the child broke"}));
}

/// The jobs in `running` stay active for as long as `client` is connected.
pub(super) fn fill(client: &mut Client) {
    // Ties in time, with ids that sort against the order of pushing.
    let job = |n: u64| {
        let id = n.is_multiple_of(3).then(|| format!("id-{}", 99 - n));
        let priority = [0, 5, 0, -2][n as usize % 4];
        json!({"name": "work", "data": {"n": n}, "customId": id, "priority": priority, "lifo": n.is_multiple_of(7)})
    };
    client.ok("PUSHB", json!({"queue": "plain", "jobs": (0..30).map(job).collect::<Vec<_>>()}));
    push(client, "plain", "no-data", json!({"data": null}));
    let options = json!({
        "delay": DAY, "maxAttempts": 7, "backoff": {"type": "fixed", "delay": 250}, "timeout": 9000, "ttl": 9 * DAY,
        "tags": ["a", "b"], "stallTimeout": 8000, "keepLogs": 5, "stackTraceLimit": 3, "removeOnFail": true,
        "data": {"text": "März ☃", "nested": [1.5, null, {"deep": true}]},
    });
    push(client, "later", "tomorrow", options);

    for (id, result) in [("small", json!({"sum": 42})), ("large", json!("x".repeat(5000)))] {
        push(client, "done", id, json!({}));
        settle(client, "done", "ACK", json!({"result": result}));
    }
    push(client, "retry", "second-try", json!({"backoff": 1}));
    settle(client, "retry", "FAIL", json!({"error": "once", "stack": ["at a", "at b"]}));
    client.ok("SetDlqConfig", json!({"queue": "dead", "config": {"autoRetry": true, "autoRetryInterval": DAY}}));
    push(client, "dead", "hopeless", json!({"maxAttempts": 2, "backoff": 1}));
    for error in ["first", "last"] {
        settle(client, "dead", "FAIL", json!({"error": error}));
    }

    push(client, "unique", "holder", json!({"uniqueKey": "key", "dedup": {"ttl": DAY}, "delay": DAY}));
    push(client, "paused", "held", json!({}));
    client.ok("Pause", json!({"queue": "paused"}));
    push(client, "limited", "rationed", json!({}));
    client.ok("RateLimit", json!({"queue": "limited", "limit": 50, "duration": 60_000}));
    client.ok("SetConcurrency", json!({"queue": "limited", "limit": 2}));
    client.ok("SetStallConfig", json!({"queue": "limited", "config": {"stallInterval": 45_000, "maxStalls": 9}}));
    client.ok("RateLimit", json!({"queue": "spent", "limit": 1, "duration": DAY}));
    ["allowed", "over-the-limit"].into_iter().for_each(|id| push(client, "spent", id, json!({})));
    settle(client, "spent", "ACK", json!({}));
    let member =
        |n: u64| json!({"name": "work", "data": {"n": n}, "customId": format!("g-{}", 99 - n), "groupId": "one"});
    client.ok("PUSHB", json!({"queue": "grouped", "jobs": (0..12).map(member).collect::<Vec<_>>()}));
    push(client, "grouped", "benched", json!({"groupId": "two"}));
    client.ok("PauseGroup", json!({"queue": "grouped", "groupId": "two"}));
    client.ok("SetGroupConcurrency", json!({"queue": "grouped", "groupId": "one", "concurrency": 3}));
    client.ok("SetGroupRateLimit", json!({"queue": "grouped", "groupId": "one", "max": 40, "duration": 5000}));
    client.ok("PUSH", json!({"queue": "repeats", "name": "work", "data": {}, "repeat": {"every": 50, "limit": 2}}));
    settle(client, "repeats", "ACK", json!({}));

    flow(client, "half", ("ACK", json!({})), true);
    flow(client, "whole", ("ACK", json!({})), false);
    flow(client, "tidy", ("ACK", json!({"removeOnComplete": true})), true);
    flow(client, "ignoring", ("FAIL", json!({"ignoreDependencyOnFailure": true})), true);
    flow(client, "forgetting", ("FAIL", json!({"removeDependencyOnFailure": true, "removeOnFail": true})), true);
    flow(client, "continuing", ("FAIL", json!({"continueParentOnFailure": true})), true);
    flow(client, "failing", ("FAIL", json!({"failParentOnFailure": true})), true);
    flow(client, "stuck", ("FAIL", json!({})), true);
    push(client, "parked", "childless", json!({}));
    settle(client, "parked", "MoveToWaitingChildren", json!({}));
    // The one that waits has the lower id, and so is read first.
    push(client, "steps", "z-first", json!({}));
    push(client, "steps", "a-second", json!({"dependsOn": ["z-first"]}));
    for (id, state) in [("whole", "waiting"), ("continuing", "waiting"), ("failing", "failed")] {
        eventually("the parent has heard", || client.ok("GetState", json!({"id": id}))["state"] == state);
    }

    let tick = json!({"queue": "ticks", "jobName": "tick", "data": {"tick": true}, "priority": 3});
    client.ok("Cron", with(tick.clone(), json!({"name": "zoned", "schedule": "0 9 29 2 *", "timezone": "Asia/Tokyo"})));
    client.ok("Cron", with(tick.clone(), json!({"name": "zoneless", "schedule": "0 9 29 2 *"})));
    client.ok("Cron", with(tick, json!({"name": "daily", "repeatEvery": DAY, "maxLimit": 9, "immediately": true})));
    eventually("the schedule has fired", || client.count("ticks", "prioritized") == 1);

    for (id, attempts) in [("cut-short", 3), ("only-once", 1)] {
        push(client, "running", id, json!({"maxAttempts": attempts}));
        let lease = client.take("running");
        client.ok("Progress", with(lease, json!({"progress": 40, "message": "under way"})));
        client.ok("AddLog", json!({"id": id, "message": "a line", "level": "warn"}));
    }
}

fn only(value: &Value, keys: &str) -> Value {
    keys.split_whitespace().map(|key| (key, value[key].clone())).collect()
}

/// What must be the same after a move, by a name for each thing.
pub(super) fn describe(client: &mut Client) -> BTreeMap<String, Value> {
    const JOB: &str =
        "queue name data priority lifo createdAt runAt attempts maxAttempts backoff backoffConfig timeout ttl
        tags uniqueKey deduplicationTtl groupId parentId childrenIds stallTimeout keepLogs stackTraceLimit removeOnFail
        removeOnComplete failParentOnFailure ignoreDependencyOnFailure stacktrace progress progressMessage";
    let mut facts = BTreeMap::new();
    for queue in QUEUES {
        let of_queue = json!({"queue": queue});
        for listed in client.ok("GetJobs", json!({"queue": queue, "limit": 1000}))["jobs"].as_array().unwrap() {
            let id = json!({"id": listed["id"]});
            let mut job = only(&client.ok("GetJob", id.clone())["job"], JOB);
            // bunqueue's backoff leaves fractions of a millisecond.
            job["runAt"] = job["runAt"].as_f64().map(f64::round).into();
            job["state"] = client.ok("GetState", id.clone())["state"].take();
            // Those that wait a moment may have come due or not.
            if job["state"] == "delayed" && ["retry", "repeats"].contains(&queue) {
                job["state"] = "waiting".into();
            }
            job["result"] = client.ok("GetResult", id)["result"].take();
            facts.insert(format!("job {}", listed["id"].as_str().unwrap()), job);
        }
        for entry in client.ok("Dlq", of_queue.clone())["entries"].as_array().unwrap() {
            let id = entry["job"]["id"].as_str().unwrap();
            let mut dead = only(entry, "reason error enteredAt retryCount nextRetryAt");
            let attempts = entry["attempts"].as_array().unwrap().iter();
            dead["attempts"] = attempts.map(|it| only(it, "attempt startedAt failedAt reason error")).collect();
            facts.insert(format!("dead {id}"), dead);
        }
        for kind in ["completed", "failed"] {
            let mut metrics = client.ok("Metrics", json!({"queue": queue, "type": kind}));
            facts.insert(format!("{kind} in {queue}"), metrics["data"]["meta"]["count"].take());
        }
        facts.insert(format!("paused {queue}"), client.ok("IsPaused", of_queue)["paused"].take());
    }
    for cron in client.ok("CronList", json!({}))["crons"].as_array().unwrap() {
        let keys = "queue jobName schedule repeatEvery nextRun executions maxLimit timezone priority";
        facts.insert(format!("schedule {}", cron["name"].as_str().unwrap()), only(cron, keys));
    }
    let mut ask = |cmd: &str, fields: Value| {
        let mut reply = only(&client.ok(cmd, fields.clone()), "data config");
        reply.pointer_mut("/data/limits/rateLimitTtl").map(Value::take);
        facts.insert(format!("{cmd} {fields}"), reply);
    };
    ["GetQueueLimits", "GetStallConfig"].into_iter().for_each(|cmd| ask(cmd, json!({"queue": "limited"})));
    for cmd in ["GetGroupConcurrency", "GetGroupRateLimit"] {
        ask(cmd, json!({"queue": "grouped", "groupId": "one"}));
    }
    ask("IsGroupPaused", json!({"queue": "grouped", "groupId": "two"}));
    ask("GetDeduplicationJobId", json!({"queue": "unique", "deduplicationId": "key"}));
    facts
}

/// Fails with every difference, and not with two long maps.
#[track_caller]
pub(super) fn assert_same(before: &BTreeMap<String, Value>, after: &BTreeMap<String, Value>) {
    let names = before.keys().chain(after.keys().filter(|name| !before.contains_key(*name)));
    let show = |name: &String| format!("{name}:\n  {}\n  {}", json!(before.get(name)), json!(after.get(name)));
    let differences: Vec<_> = names.filter(|name| before.get(*name) != after.get(*name)).map(show).collect();
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}
