//! Groups: fair turns, and limits for each.

use serde_json::{Value, json};

use crate::queues::retry_at;
use crate::world::{START, World, with};

/// Jobs whose group is the first letter of their id.
fn grouped(ids: &[&str]) -> World {
    let mut w = World::new();
    ids.iter().for_each(|id| _ = w.push(id, json!({"groupId": id[..1]})));
    w
}

fn on_a(w: &mut World, cmd: &str, fields: Value) -> Value {
    w.ok(cmd, with(fields, json!({"groupId": "a"})))["data"].take()
}

#[test]
fn ungrouped_jobs_go_first_and_then_groups_take_turns_however_they_are_pulled() {
    for count in [1, 2, 1000] {
        let mut w = grouped(&["a1", "a2", "a3", "b1", "c1", "c2"]);
        w.push("plain", json!({"priority": -5}));
        let order: Vec<_> = (0..7).flat_map(|_| w.pull_ids(json!({"count": count}))).collect();
        assert_eq!(order, ["plain", "a1", "b1", "c1", "a2", "c2", "a3"]);
    }
}

#[test]
fn one_job_behind_ten_thousand_of_another_group_starts_within_a_round() {
    let mut w = World::new();
    w.push_many(10_000, json!({"groupId": "busy"}));
    w.pull(json!({"count": 5}));
    w.push("one", json!({"groupId": "quiet"}));
    assert_eq!(w.pull_ids(json!({"count": 2}))[1], "one");
}

#[test]
fn in_a_group_the_lowest_priority_number_is_first() {
    let mut w = World::new();
    for (id, priority) in [("last", 2_097_151), ("second", 1), ("first", 0)] {
        w.push(id, json!({"groupId": "a", "priority": priority}));
    }
    assert_eq!(w.refused("PUSH", json!({"groupId": "a", "priority": -1})), "priority must be at least 0");
    assert_eq!(w.pull_ids(json!({})), ["first", "second", "last"]);
}

#[test]
fn a_concurrency_limit_holds_for_each_group_and_an_override_needs_the_pull_to_set_one() {
    let (mut w, one_each) =
        (grouped(&["a1", "a2", "a3", "a4", "a5", "b1", "b2"]), json!({"group": {"concurrency": 1}}));
    let leases = w.pull(one_each.clone());
    assert_eq!([&leases[0]["id"], &leases[1]["id"]], ["a1", "b1"]);
    assert_eq!(retry_at(&mut w, one_each.clone()), None);
    w.woken.clear();
    w.ok("ACK", &leases[0]);
    assert_eq!(w.woken, ["q".into()]);

    on_a(&mut w, "SetGroupConcurrency", json!({"concurrency": 2}));
    assert_eq!(on_a(&mut w, "GetGroupConcurrency", json!({}))["concurrency"], 2);
    assert_eq!(w.pull_ids(one_each), ["a2", "a3"]);
    assert_eq!(
        ["GetGroupActiveCount", "GetGroupJobsCount"].map(|cmd| on_a(&mut w, cmd, json!({}))["count"].take()),
        [2, 2]
    );
    assert_eq!(w.ask("GetGroupsJobsCount")["data"]["count"], 3);
    assert_eq!(w.pull(json!({})).len(), 3);
    assert_eq!([(); 2].map(|()| on_a(&mut w, "RemoveGroupConcurrency", json!({}))["removed"].take()), [1, 0]);
}

#[test]
fn a_rate_limit_holds_for_each_group_even_when_it_runs_empty() {
    let (mut w, rate) = (grouped(&["a1", "b1", "b2"]), json!({"group": {"limit": {"max": 1, "duration": 500}}}));
    assert_eq!(on_a(&mut w, "GetGroupRateLimitTtl", json!({}))["ttl"], -2);
    w.pull(rate.clone()).iter().for_each(|lease| _ = w.ok("ACK", lease));
    w.pass(100);
    w.push("a2", json!({"groupId": "a"}));
    w.push("c1", json!({"groupId": "c"}));
    assert_eq!(w.pull_ids(rate.clone()), ["c1"]);
    assert_eq!(retry_at(&mut w, rate.clone()), Some(START + 500));
    assert_eq!(on_a(&mut w, "GetGroupRateLimitTtl", json!({}))["ttl"], 400);
    w.pass(400);
    assert_eq!(w.pull_ids(rate), ["b2", "a2"]);
}

#[test]
fn a_groups_own_rate_replaces_that_of_the_pull() {
    let (mut w, own) = (grouped(&["a1", "a2", "a3", "b1", "b2"]), json!({"max": 2, "duration": 900}));
    on_a(&mut w, "SetGroupRateLimit", own.clone());
    assert_eq!(on_a(&mut w, "GetGroupRateLimit", json!({}))["limit"], own);
    let rate = json!({"group": {"limit": {"max": 1, "duration": 500}}});
    assert_eq!(w.pull_ids(rate.clone()), ["a1", "b1", "a2"]);

    // Every worker may set it as it starts.
    on_a(&mut w, "SetGroupRateLimit", own);
    assert!(w.pull(rate).is_empty());
    assert_eq!(on_a(&mut w, "RemoveGroupRateLimit", json!({}))["removed"], 1);
    assert_eq!(on_a(&mut w, "GetGroupRateLimit", json!({}))["limit"], Value::Null);
}

#[test]
fn a_paused_or_held_group_lets_the_others_pass() {
    let mut w = grouped(&["a1", "b1"]);
    assert_eq!([(); 2].map(|()| on_a(&mut w, "PauseGroup", json!({}))["changed"].take()), [true, false]);
    assert_eq!(on_a(&mut w, "IsGroupPaused", json!({}))["paused"], true);
    assert_eq!(w.pull_ids(json!({})), ["b1"]);
    on_a(&mut w, "RateLimitGroup", json!({"duration": 300}));
    on_a(&mut w, "ResumeGroup", json!({}));
    assert_eq!(retry_at(&mut w, json!({})), Some(START + 300));
    w.pass(300);
    assert_eq!(w.pull_ids(json!({})), ["a1"]);
}

#[test]
fn a_full_group_refuses_a_push_until_a_job_starts() {
    let (mut w, capped) = (grouped(&["a1", "a2"]), json!({"groupId": "a", "groupMaxSize": 2}));
    assert_eq!(w.refused("PUSH", &capped), "Group a has reached its maximum size of 2");
    w.take("a1");
    w.refused("PUSHB", json!({"jobs": [capped, capped]}));
    w.ok("PUSH", capped);
}
