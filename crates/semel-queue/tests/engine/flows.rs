//! Parents, children and dependencies.

use serde_json::{Value, json};

use crate::world::{MINUTE, World, has, with};

fn child_of(parent: &str) -> Value {
    json!({"parentId": parent, "data": {"__parentId": parent, "__parentQueue": "parents"}})
}

fn parent_of(children: &[&str]) -> Value {
    json!({"childrenIds": children, "dependsOn": children, "data": {"__childrenIds": children}})
}

/// The parent `p` in its own queue, and its children `a`, with these options, and `b`.
fn family(options: Value) -> Value {
    json!({"jobs": [
        {"id": "p", "queue": "parents", "input": parent_of(&["a", "b"])},
        {"id": "a", "queue": "q", "input": with(child_of("p"), options)},
        {"id": "b", "queue": "q", "input": child_of("p")},
    ]})
}

fn world_with_family(options: Value) -> World {
    let mut w = World::new();
    w.ok("PUSHF", family(options));
    w
}

/// A parent that is running, and its lease.
fn running_parent() -> (World, Value) {
    let mut w = World::new();
    w.push("p", json!({"queue": "parents", "backoff": 0}));
    let lease = w.take("p");
    (w, lease)
}

#[test]
fn a_parent_runs_after_its_children_and_keeps_their_results() {
    let mut w = World::new();
    let pushed = w.ok("PUSHF", family(json!({"removeOnComplete": true})));
    has(&pushed["data"]["jobs"], json!([{"id": "p", "childrenIds": ["a", "b"]}, {"parentId": "p"}, {"queue": "q"}]));
    let large = "x".repeat(5000);
    w.complete("a", json!(large));
    assert_eq!(w.state("p"), "waiting-children");
    w.woken.clear();
    w.complete("b", json!(null));
    assert_eq!(w.woken, ["parents".into()]);

    w.ask("Obliterate");
    w.restart(10 * MINUTE);
    has(w.job("p"), json!({"state": "waiting", "childrenCompleted": 2}));
    assert_eq!(w.on("GetChildrenValues", "p")["data"]["values"], json!({"q:a": large, "q:b": null}));
}

#[test]
fn each_policy_gives_its_state_whether_the_child_fails_or_is_removed() {
    let ends: [(fn(&mut World), _); 5] = [
        (|w| w.kill("a"), "broken"),
        (|w| _ = w.on("Discard", "a"), "Job was discarded"),
        (|w| _ = w.on("Cancel", "a"), "Job was removed"),
        (|w| _ = w.ok("Clean", json!({"grace": 0, "limit": 1})), "Job was removed"),
        (|w| w.pass(500), "Job was removed"),
    ];
    for (policy, at_once, after_the_sibling, readable_by) in [
        ("noPolicy", "waiting-children", "waiting-children", ""),
        ("failParentOnFailure", "failed", "failed", ""),
        ("continueParentOnFailure", "waiting", "waiting", "GetFailedChildrenValues"),
        ("ignoreDependencyOnFailure", "waiting-children", "waiting", "GetIgnoredChildrenFailures"),
        ("removeDependencyOnFailure", "waiting-children", "waiting", ""),
    ] {
        for (end, error) in ends {
            let mut w = world_with_family(json!({policy: true, "ttl": 500}));
            end(&mut w);
            assert_eq!(w.state("p"), at_once, "{policy}, {error}");
            w.complete("b", json!(2));
            assert_eq!(w.state("p"), after_the_sibling, "{policy}, {error}");
            for cmd in ["GetFailedChildrenValues", "GetIgnoredChildrenFailures"] {
                assert_eq!(
                    w.on(cmd, "p")["values"],
                    if cmd == readable_by { json!({"q:a": error}) } else { json!({}) }
                );
            }
            match at_once {
                "failed" => assert_eq!(w.job("p")["failedReason"], format!("Child job a failed: {error}")),
                _ if policy == "noPolicy" => has(&w.on("Why", "p")["data"]["children"], json!([{"id": "a"}])),
                _ => w.complete("p", json!(null)),
            }
        }
    }
}

#[test]
fn obliterating_the_childs_queue_counts_as_its_removal() {
    let mut w = world_with_family(json!({"failParentOnFailure": true}));
    w.ask("Obliterate");
    assert_eq!(w.state("p"), "failed");
}

#[test]
fn a_failed_attempt_that_will_be_retried_leaves_the_parent_alone() {
    let mut w = world_with_family(json!({"failParentOnFailure": true}));
    let lease = w.take("a");
    w.ok("FAIL", lease);
    assert_eq!(w.state("p"), "waiting-children");
}

#[test]
fn a_failed_flow_can_be_retried_in_either_order() {
    for order in [["a", "p"], ["p", "a"]] {
        let mut w = world_with_family(json!({"failParentOnFailure": true}));
        w.kill("a");
        w.complete("b", json!(2));
        order.into_iter().for_each(|id| _ = w.on("MoveToWait", id));
        assert_eq!(w.state("p"), "waiting-children");
        w.complete("a", json!(1));
        w.complete("p", json!(3));
    }
}

#[test]
fn a_failure_climbs_a_flow_thousands_deep() {
    const DEPTH: usize = 3000;
    let link = |level: usize| {
        let below: Vec<_> = (level + 1 < DEPTH).then(|| (level + 1).to_string()).into_iter().collect();
        let above = level.checked_sub(1).map(|above| above.to_string());
        let input = json!({"failParentOnFailure": true, "parentId": above, "childrenIds": below, "dependsOn": below});
        json!({"id": level.to_string(), "queue": "q", "input": input})
    };
    let mut w = World::new();
    w.frame(&crate::world::body("PUSHF", &json!({"jobs": (0..DEPTH).map(link).collect::<Vec<_>>()})));
    w.kill(&(DEPTH - 1).to_string());
    assert_eq!(w.count("failed"), DEPTH as u64);
}

#[test]
fn a_flow_is_checked_by_the_broker_and_added_whole_or_not_at_all() {
    let mut w = World::new();
    for (pointer, value, error) in [
        ("/jobs/2/id", json!("a"), "duplicate flow job id: a"),
        ("/jobs/2/id", json!("b:1"), "jobs[2]: id must be non-empty and cannot contain a colon"),
        ("/jobs/0/input/dependsOn", json!(["a"]), "flow child is missing from dependencies: b"),
        ("/jobs/0/input/dependsOn", json!(["a", "b", "x"]), "flow dependency not found: x"),
        ("/jobs/0/input/data", json!({}), "flow parent p metadata does not match its children"),
        ("/jobs/1/input/parentId", json!("b"), "flow child a does not point back to parent p"),
        ("/jobs/1/input/data/__parentQueue", json!("q"), "flow child a metadata does not match parent p"),
        ("/jobs/1/input/dependsOn", json!(["p"]), "flow contains a dependency cycle"),
        ("/jobs/1/input/uniqueKey", json!("k"), "jobs[1]: a flow job cannot use repeat, deduplication or debounce"),
    ] {
        let mut flow = family(json!({"dependsOn": [], "uniqueKey": null}));
        *flow.pointer_mut(pointer).unwrap() = value;
        assert_eq!(w.refused("PUSHF", flow), error);
    }
    w.push("b", json!({}));
    assert_eq!(w.refused("PUSHF", family(json!({}))), "Flow job b already exists");
}

#[test]
fn plain_dependencies_hold_a_job_until_they_complete_and_its_delay_is_over() {
    let mut w = World::new();
    w.push("done", json!({}));
    w.complete("done", json!(0));
    let jobs = json!([{"customId": "last", "dependsOn": ["first", "done"], "delay": 100}, {"customId": "first"}]);
    w.ok("PUSHB", json!({"jobs": jobs}));
    assert_eq!(w.state("last"), "waiting-children");
    w.complete("first", json!(1));
    assert_eq!(w.state("last"), "delayed");
    w.push("free", json!({"dependsOn": ["first"]}));
    assert_eq!(w.state("free"), "waiting");
}

#[test]
fn no_command_can_make_a_cycle() {
    let mut w = world_with_family(json!({}));
    w.refused("PUSH", json!({"jobId": "self", "dependsOn": ["self"]}));
    w.refused("PUSHB", json!({"jobs": [{"customId": "x", "dependsOn": ["y"]}, {"customId": "y", "dependsOn": ["x"]}]}));
    assert_eq!(
        w.refused("PUSH", with(child_of("p"), json!({"jobId": "c", "dependsOn": ["p"]}))),
        "Job c would depend on itself"
    );
    w.refused("UpdateParent", json!({"childId": "p", "parentId": "a"}));
    w.refused("UpdateParent", json!({"childId": "p", "parentId": "p"}));
}

#[test]
fn a_children_first_flow_works_however_far_a_child_has_come() {
    // The client's three steps are: push the child, push the parent, UpdateParent.
    for (pulled_before, acknowledged_before) in [(2, 2), (2, 3), (2, 4), (3, 3), (3, 4), (4, 4)] {
        for remove in [false, true] {
            let (mut w, mut lease) = (World::new(), Value::Null);
            w.push("a", with(child_of("pending"), json!({"removeOnComplete": remove})));
            for step in 2..=4 {
                if step == pulled_before {
                    lease = w.take("a");
                }
                if step == acknowledged_before {
                    assert_ne!(w.state("p"), "waiting");
                    w.ok("ACK", with(&lease, json!({"result": 1})));
                }
                match step {
                    2 => _ = w.push("p", with(parent_of(&["a"]), json!({"queue": "parents"}))),
                    3 => _ = w.ok("UpdateParent", json!({"childId": "a", "parentId": "p"})),
                    _ => {}
                }
            }
            has(w.job("p"), json!({"state": "waiting", "childrenCompleted": 1}));
            assert_eq!(w.on("GetChildrenValues", "p")["data"]["values"], json!({"q:a": 1}));
            if !remove {
                has(w.job("a"), child_of("p"));
            }
        }
    }
}

#[test]
fn a_child_that_died_before_its_parent_was_pushed_still_has_its_policy() {
    for (policy, state) in [("failParentOnFailure", "failed"), ("ignoreDependencyOnFailure", "waiting")] {
        for remove in [false, true] {
            let mut w = World::new();
            w.push("a", with(child_of("pending"), json!({policy: true, "removeOnFail": remove})));
            w.kill("a");
            w.push("p", parent_of(&["a"]));
            w.ok("UpdateParent", json!({"childId": "a", "parentId": "p"}));
            assert_eq!(w.state("p"), state);
        }
    }
}

#[test]
fn update_parent_links_jobs_that_knew_nothing_of_each_other() {
    let mut w = World::new();
    w.push("a", json!({"parentId": ""}));
    w.push("p", json!({"queue": "parents"}));
    w.ok("UpdateParent", json!({"childId": "a", "parentId": "p"}));
    has(w.job("p"), with(parent_of(&["a"]), json!({"state": "waiting-children"})));

    w.push("other", json!({}));
    let error = w.refused("UpdateParent", json!({"childId": "a", "parentId": "other"}));
    assert_eq!(error, "Child job a already belongs to parent p");
    w.ok("Update", json!({"id": "a", "data": {"new": 1}}));
    assert_eq!(w.job("a")["data"], with(&child_of("p")["data"], json!({"new": 1})));
    w.complete("a", json!(1));
    w.complete("p", json!(2));
    assert_eq!(w.refused("PUSH", child_of("p")), "Parent job p is not linkable: it has ended");
    assert_eq!(w.refused("PUSH", child_of("none")), "Parent job not found: none");
}

#[test]
fn a_running_job_adds_children_and_waits_for_them_even_if_they_are_quicker() {
    for child_is_quicker in [false, true] {
        let (mut w, lease) = running_parent();
        w.push("a", child_of("p"));
        if child_is_quicker {
            w.complete("a", json!(1));
        }
        has(w.ok("MoveToWaitingChildren", lease), json!({"data": {"moved": true}}));
        if !child_is_quicker {
            assert_eq!(w.state("p"), "waiting-children");
            w.complete("a", json!(1));
        }
        has(w.job("p"), json!({"state": "waiting", "attempts": 0, "childrenCompleted": 1}));
    }
}

#[test]
fn a_child_that_ends_while_its_parent_runs_has_its_policy_when_the_parent_comes_back() {
    let returns: [fn(&mut World, Value); 4] = [
        |w, lease| _ = w.ok("MoveToWaitingChildren", lease),
        |w, lease| _ = w.ok("MoveToWait", lease),
        |w, lease| _ = w.ok("FAIL", lease),
        |w, _| w.disconnect(1),
    ];
    let ends: [fn(&mut World); 2] = [|w| w.kill("a"), |w| _ = w.on("Cancel", "a")];
    for (policy, state) in [("failParentOnFailure", "failed"), ("continueParentOnFailure", "waiting")] {
        for (come_back, end) in returns.into_iter().flat_map(|come_back| ends.map(|end| (come_back, end))) {
            let (mut w, lease) = running_parent();
            w.push("a", with(child_of("p"), json!({policy: true})));
            w.push("b", child_of("p"));
            end(&mut w);
            assert_eq!(w.state("p"), "active");
            come_back(&mut w, lease);
            assert_eq!(w.state("p"), state, "{policy}");
        }
    }
}

#[test]
fn a_running_parent_is_spared_if_its_failed_child_is_retried_in_time() {
    let (mut w, lease) = running_parent();
    w.push("a", with(child_of("p"), json!({"failParentOnFailure": true})));
    w.kill("a");
    w.ask("RetryDlq");
    w.complete("a", json!(1));
    w.ok("MoveToWaitingChildren", lease);
    assert_eq!(w.state("p"), "waiting");
}

#[test]
fn a_parent_that_a_failure_let_run_can_wait_again_for_the_rest() {
    let mut w = world_with_family(json!({"continueParentOnFailure": true}));
    w.kill("a");
    let lease = w.take("p");
    w.ok("MoveToWaitingChildren", lease);
    assert_eq!(w.state("p"), "waiting-children");
    w.complete("b", json!(2));
    assert_eq!(w.state("p"), "waiting");
}

#[test]
fn children_can_be_detached_or_removed() {
    let mut w = world_with_family(json!({}));
    assert_eq!(w.on("RemoveChildDependency", "a")["removed"], true);
    has(w.job("p"), with(parent_of(&["b"]), json!({"state": "waiting-children"})));
    has(w.job("a"), json!({"parentId": null, "state": "waiting"}));
    w.on("RemoveChildDependency", "b");
    assert_eq!(w.state("p"), "waiting");
    assert_eq!(w.refused("RemoveChildDependency", json!({"id": "none"})), "Job not found: none");

    let mut w = world_with_family(json!({}));
    let lease = w.take("a");
    w.on("RemoveUnprocessedChildren", "p");
    assert_eq!(["a", "b", "p"].map(|id| w.state(id)), ["active", "unknown", "waiting-children"]);
    w.ok("ACK", lease);
    assert_eq!(w.state("p"), "waiting");

    // It is also the way out for a parent whose child is gone.
    let mut w = world_with_family(json!({}));
    w.ask("Drain");
    w.on("RemoveUnprocessedChildren", "p");
    assert_eq!(w.state("p"), "waiting");
}
