//! What must hold of any store, whatever was done to it.

use std::collections::BTreeMap;

use semel_queue::store::{Keys, Position, Snapshot};
use serde_json::{Value, json};

use crate::traffic::{GROUPS, QUEUES};
use crate::world::{DAY, MINUTE, World, items, text, with};

pub(crate) fn rows(w: &mut World) -> usize {
    let [first, last] = [i64::MIN, i64::MAX].map(|end| Position { list: end.max(0), rank: end, key: end });
    w.store.count_jobs(&(first..=last), usize::MAX).unwrap()
}

fn jobs_of(w: &mut World, queue: &str) -> Vec<Value> {
    items(&w.ok("GetJobs", json!({"queue": queue, "limit": 10_000}))["jobs"]).to_vec()
}

/// Every stored count equals a count of the jobs, and nothing that time should have moved is still there.
pub(crate) fn is_consistent(w: &mut World) {
    for queue in QUEUES {
        let (jobs, of_queue) = (jobs_of(w, queue), json!({"queue": queue}));
        let is_in = |job: &Value, states: &[&str]| states.iter().any(|state| job["state"] == *state);
        let count = |wanted: &dyn Fn(&Value) -> bool| jobs.iter().filter(|job| wanted(job)).count();
        let queued = ["waiting", "prioritized", "paused", "delayed"];
        let is_pending = |job: &Value| is_in(job, &queued) || job["state"] == "waiting-children";

        for (state, stored) in w.ok("GetJobCounts", &of_queue)["counts"].as_object().unwrap() {
            assert_eq!(*stored, count(&|job| job["state"] == *state), "{state}");
        }
        let mut priorities = BTreeMap::<_, u64>::new();
        for job in jobs.iter().filter(|job| is_in(job, &queued)) {
            *priorities.entry(job["priority"].to_string()).or_default() += 1;
        }
        assert_eq!(w.ok("GetCountsPerPriority", &of_queue)["counts"], json!(priorities));

        let grouped = count(&|job| is_pending(job) && !job["groupId"].is_null());
        assert_eq!(w.ok("GetGroupsJobsCount", &of_queue)["data"]["count"], grouped);
        for group in GROUPS {
            let mut stored = |cmd| w.ok(cmd, json!({"queue": queue, "groupId": group}))["data"]["count"].take();
            assert_eq!(stored("GetGroupJobsCount"), count(&|job| job["groupId"] == group && is_pending(job)));
            assert_eq!(
                stored("GetGroupActiveCount"),
                count(&|job| job["groupId"] == group && job["state"] == "active")
            );
        }

        let (dead, stats) = (w.ok("Dlq", &of_queue), w.ok("GetDlqStats", &of_queue)["data"]["stats"].take());
        let dead = items(&dead["entries"]);
        for (reason, stored) in stats["byReason"].as_object().unwrap() {
            assert_eq!(*stored, dead.iter().filter(|entry| entry["reason"] == *reason).count(), "{reason}");
        }
        assert_eq!(stats["pendingRetry"], dead.iter().filter(|entry| !entry["nextRetryAt"].is_null()).count());

        for job in &jobs {
            let why = w.on("Why", &text(&job["id"]))["data"].take();
            let expires_at =
                job["ttl"].as_i64().filter(|_| is_pending(job)).map(|ttl| ttl + job["createdAt"].as_i64().unwrap());
            let run_at = job["runAt"].as_i64().filter(|_| job["state"] == "delayed");
            let times = [expires_at, run_at, why["until"].as_i64(), why["retryAt"].as_i64()];
            assert!(times.into_iter().flatten().all(|at| at > w.now), "overdue at {}: {job} {why}", w.now);
        }
    }
}

/// Does what `Why` asks for each job that a step holds, and says whether there was any.
fn release_steps(w: &mut World, queue: &str) -> bool {
    let mut released = false;
    for job in jobs_of(w, queue).iter().filter(|job| job.get("stepCount").is_some()) {
        let why = w.send("Why", json!({"id": job["id"]}))["data"].take();
        let settle = json!({"id": job["id"], "name": why["step"], "outcome": "done", "undo": why["undo"] != false});
        match why["cause"].as_str() {
            Some("unknown" | "undo-failed") => _ = w.ok("SettleStep", settle),
            Some("signal") => _ = w.ok("SignalJob", json!({"id": job["id"], "name": why["signal"]})),
            _ => continue,
        }
        released = true;
    }
    released
}

/// With every limit lifted and a willing worker, all jobs end but those that `Why` says are held for good.
pub(crate) fn can_be_worked_off(w: &mut World) {
    w.session = u64::MAX;
    for schedule in items(&w.ask("CronList")["crons"]) {
        w.ok("CronDelete", json!({"name": schedule["name"]}));
    }
    for queue in QUEUES {
        let config = json!({"queue": queue, "config": {"autoRetry": false, "enabled": true}});
        for cmd in ["Resume", "RateLimitClear", "ClearConcurrency", "SetDlqConfig", "SetStallConfig"] {
            w.ok(cmd, &config);
        }
        GROUPS.into_iter().for_each(|group| _ = w.ok("ResumeGroup", with(&config, json!({"groupId": group}))));
    }
    let mut idle_rounds = 0;
    while idle_rounds < 3 {
        w.pass(MINUTE);
        let leases: Vec<_> = QUEUES.into_iter().flat_map(|queue| w.pull(json!({"queue": queue}))).collect();
        leases.iter().for_each(|lease| _ = w.ok("ACK", lease));
        let released = QUEUES.into_iter().filter(|queue| release_steps(w, queue)).count();
        idle_rounds = if leases.is_empty() && released == 0 { idle_rounds + 1 } else { 0 };
    }
    for job in QUEUES.into_iter().flat_map(|queue| jobs_of(w, queue)).collect::<Vec<_>>() {
        let why = w.on("Why", &text(&job["id"]))["data"].take();
        assert!(["completed", "failed", "children"].iter().any(|cause| why["cause"] == *cause), "stuck: {job} {why}");
        // A child that completed must have let go. One that waits is checked in its own turn.
        for child in items(&why["children"]) {
            assert!(["failed", "removed", "waiting-children"].iter().any(|state| child["state"] == *state), "{why}");
        }
    }
}

/// Deleting all that clients made leaves no row, no body, and no record but the two that belong to the whole store.
pub(crate) fn leaves_nothing_behind(w: &mut World) {
    for schedule in items(&w.ask("CronList")["crons"]) {
        w.ok("CronDelete", json!({"name": schedule["name"]}));
    }
    for queue in items(&w.ask("ListQueues")["queues"]) {
        w.ok("Obliterate", json!({"queue": queue}));
    }
    w.pass(400 * DAY);
    assert_eq!(rows(w), 0);
    let pushed = w.ok("Metrics", json!({"queue": null}))["metrics"]["totalPushed"].as_i64().unwrap();
    assert_eq!(w.store.load(&Keys { bodies: (1..=pushed).collect(), ..Keys::default() }).unwrap().bodies, []);
    let records = w.store.scan_records(&[0][..]..&[255][..], usize::MAX).unwrap();
    let left: Vec<_> =
        records.iter().filter(|(key, _)| key.len() > 1).map(|(key, _)| key.escape_ascii().to_string()).collect();
    assert!(left.is_empty(), "{left:?}");
}
