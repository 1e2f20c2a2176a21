//! Lookups, listings, waiting and statistics.

use semel_queue::{Answer, Wake};
use serde_json::json;

use crate::editing::every_state;
use crate::world::{MINUTE, START, World, call, has, ids, text};

#[test]
fn every_state_is_counted_and_listed() {
    let mut w = every_state();
    let all = ["completed", "failed", "active", "waiting", "prioritized", "delayed", "waiting-children"];
    for state in all {
        assert_eq!((w.state(state).as_str(), w.count(state)), (state, 1));
        has(&w.ok("GetJobs", json!({"state": state}))["jobs"], json!([{"id": state, "state": state}]));
    }
    assert_eq!(ids(w.ask("GetJobs")), all);
    assert_eq!(ids(w.ok("GetJobs", json!({"asc": false, "offset": 1, "limit": 2}))), ["delayed", "prioritized"]);
    assert_eq!(ids(w.ok("GetJobs", json!({"state": ["delayed", "failed"]}))), ["failed", "delayed"]);
    assert_eq!(w.ask("Count")["count"], 3);
    assert_eq!(w.ask("GetCountsPerPriority")["counts"], json!({"0": 2, "2": 1}));
}

#[test]
fn a_queue_that_does_not_exist_reads_as_empty_and_is_not_made_by_asking() {
    let mut w = World::new();
    for cmd in
        ["GetJobs", "Dlq", "GetDlqStats", "GetQueueLimits", "DashboardQueue", "PULL", "Drain", "Resume", "Obliterate"]
    {
        w.ask(cmd);
    }
    for cmd in ["ResumeGroup", "RemoveGroupRateLimit", "RemoveGroupConcurrency", "GetGroupJobsCount"] {
        w.ok(cmd, json!({"groupId": "g"}));
    }
    assert_eq!(w.count("waiting"), 0);
    assert_eq!(w.ask("ListQueues")["queues"], json!([]));
}

#[test]
fn pages_of_a_long_listing_give_every_job_once_in_both_directions() {
    let mut w = World::new();
    let options = [json!({}), json!({"groupId": "g"}), json!({"groupId": "g", "priority": 1}), json!({"delay": 9})];
    let mut pushed: Vec<_> = options.into_iter().flat_map(|options| w.push_many(520, options)).collect();
    let [forwards, mut backwards] = [true, false].map(|asc| {
        let page = |page: usize| ids(w.ok("GetJobs", json!({"asc": asc, "offset": page * 700, "limit": 700})));
        (0..4).flat_map(page).collect::<Vec<_>>()
    });
    backwards.reverse();
    assert_eq!(forwards, backwards);
    backwards.sort();
    pushed.sort();
    assert_eq!(backwards, pushed);
}

#[test]
fn a_custom_id_is_found_with_or_without_its_queue_and_after_completion() {
    let mut w = every_state();
    for queue in [json!("q"), json!(null)] {
        let found = w.ok("GetJobByCustomId", json!({"queue": queue, "customId": "completed"}));
        has(found, json!({"job": {"id": "completed", "returnvalue": 1}}));
    }
    assert_eq!(w.refused("GetJobByCustomId", json!({"queue": "other", "customId": "completed"})), "Job not found");
    let generated = w.ask("PUSH")["id"].take();
    w.refused("GetJobByCustomId", json!({"customId": generated}));
}

#[test]
fn a_missing_result_is_undefined_and_nil_is_a_result() {
    let mut w = every_state();
    w.ok("ACK", json!({"id": "active", "result": null}));
    for (id, result) in [("active", &b"\xc0"[..]), ("waiting", b"\xd4\0\0"), ("none", b"\xd4\0\0")] {
        assert!(w.frame(&crate::world::body("GetResult", &json!({"id": id}))).ends_with(result), "{id}");
    }
}

#[test]
fn a_wait_is_woken_by_any_end_of_its_job() {
    let ends: [(fn(&mut World), _); 3] = [
        (|w| w.complete("a", json!(7)), json!({"completed": true, "result": 7})),
        (|w| w.kill("a"), json!({"completed": false, "failed": true, "error": "broken"})),
        (|w| _ = w.on("Cancel", "a"), json!({"ok": false, "error": "Job not found"})),
    ];
    for (end, reply) in ends {
        for remove in [false, true] {
            let mut w = World::new();
            w.push("a", json!({"removeOnComplete": remove, "removeOnFail": remove}));
            let Answer::Park { on: Wake::Job(key), timeout_ms: 30_000, .. } =
                w.run(call(1, "WaitJob", &json!({"id": "a"})))
            else {
                panic!("WaitJob did not wait")
            };
            assert_eq!(w.on("WaitJob", "a"), json!({"ok": true, "completed": false}));
            end(&mut w);
            assert_eq!(w.ended, [key]);
            w.pass(MINUTE - 1);
            has(w.send("WaitJob", json!({"id": "a"})), reply.clone());
        }
    }
}

#[test]
fn statistics_agree_with_the_jobs() {
    let mut w = every_state();
    w.pass(2000);
    let stats =
        json!({"waiting": 2, "active": 1, "delayed": 1, "dlq": 1, "completed": 1, "failed": 1, "pushPerSec": 3.5});
    has(&w.ask("Stats")["stats"], stats);
    let totals = json!({"totalPushed": 7, "totalPulled": 3, "totalCompleted": 1, "totalFailed": 1});
    has(&w.ok("Metrics", json!({"queue": null}))["metrics"], totals.clone());
    has(&w.ask("DashboardOverview")["data"]["stats"], totals);
    has(&w.ask("DashboardQueues")["data"]["queues"], json!([{"name": "q", "waiting": 1, "prioritized": 1, "dlq": 1}]));
    let dashboard = json!({"dlqPreview": [{"id": "failed"}], "jobs": {"active": [{"id": "active"}]}});
    has(&w.ok("DashboardQueue", json!({"includeJobs": true}))["data"], dashboard);
    let overview = json!([{"oldestReadyAt": START, "counts": {"delayed": 1}, "totals": {"pushed": 7}}]);
    has(&w.ask("QueueOverview")["data"]["queues"], overview);
    assert_eq!(w.ok("TrimEvents", json!({"maxLength": 0}))["data"]["removed"], 0);

    let metrics = text(&w.ask("Prometheus")["data"]["metrics"]);
    for line in [r#"semel_jobs{queue="q",state="failed"} 1"#, r#"semel_oldest_ready_job_age_seconds{queue="q"} 2"#] {
        assert!(metrics.lines().any(|found| found == line), "{metrics}");
    }
}

#[test]
fn the_oldest_ready_job_is_found_whatever_its_place() {
    for options in [json!({"priority": 9}), json!({"priority": -9}), json!({"lifo": true}), json!({"groupId": "g"})] {
        let mut w = World::new();
        w.push("oldest", options.clone());
        w.pass(10);
        for other in [options, json!({}), json!({"priority": 1}), json!({"groupId": "h"})] {
            w.ok("PUSH", other);
        }
        assert_eq!(w.ask("QueueOverview")["data"]["queues"][0]["oldestReadyAt"], START);
    }
}

#[test]
fn ends_are_counted_by_the_minute() {
    let mut w = World::new();
    for completed in [2, 0, 1] {
        w.push_many(completed, json!({})).iter().for_each(|id| w.complete(id, json!(null)));
        w.pass(MINUTE);
    }
    w.push("a", json!({}));
    w.kill("a");
    has(&w.ok("Metrics", json!({"type": "completed"}))["data"], json!({"data": [1, 0, 2], "meta": {"count": 3}}));
    assert_eq!(w.ok("Metrics", json!({"type": "completed", "start": 2}))["data"]["data"], json!([2]));
    let throughput = json!({"start": START, "completed": [2, 0, 1, 0], "failed": [0, 0, 0, 1]});
    assert_eq!(w.ok("Throughput", json!({"minutes": 4}))["data"], throughput);
}

#[test]
fn jobs_are_listed_in_the_order_in_which_they_run() {
    let mut w = World::new();
    w.push("grouped", json!({"groupId": "g", "priority": 5}));
    w.push("low", json!({"priority": -1}));
    w.push("plain", json!({}));
    w.push("urgent", json!({"priority": 9}));
    w.push("late", json!({"delay": 9000}));
    w.push("soon", json!({"delay": 1000}));
    let ready = ids(w.ok("ListJobs", json!({"state": ["waiting", "prioritized"]})));
    assert_eq!(ids(w.ok("ListJobs", json!({"state": "delayed"}))), ["soon", "late"]);
    assert_eq!(
        ids(w.ok("ListJobs", json!({"state": ["waiting", "prioritized"], "asc": false, "limit": 1}))),
        ["grouped"]
    );
    assert_eq!(ready, ["urgent", "plain", "low", "grouped"]);
    assert_eq!(w.pull_ids(json!({})), ready);
}
