//! `uniqueKey` and its policies.

use serde_json::{Value, json};

use crate::world::{World, has, with};

type Route = fn(&mut World);

fn keyed(dedup: Value) -> Value {
    json!({"uniqueKey": "k", "dedup": dedup})
}

fn holder(w: &mut World) -> Value {
    w.ok("GetDeduplicationJobId", json!({"deduplicationId": "k"}))["data"]["jobId"].take()
}

#[test]
fn a_job_holds_its_key_in_its_own_queue_through_retries_and_stalls() {
    let mut w = World::new();
    w.push("a", with(keyed(json!({})), json!({"maxAttempts": 9})));
    assert_eq!(w.push("elsewhere", json!({"queue": "other", "uniqueKey": "k"})), "elsewhere");
    let setbacks: [Route; 4] = [
        |_| {},
        |w| _ = w.take("a"),
        |w| w.disconnect(1),
        |w| {
            let lease = w.take("a");
            w.ok("FAIL", lease);
        },
    ];
    for setback in setbacks {
        setback(&mut w);
        w.events.clear();
        assert_eq!(w.push("twin", keyed(json!({}))), "a");
        has(json!(w.events), json!([{"eventType": "duplicated", "jobId": "a"}]));
    }
}

#[test]
fn every_way_to_end_frees_the_key() {
    let routes: [(&str, Route); 10] = [
        ("completed", |w| w.complete("a", json!(1))),
        ("failed", |w| w.kill("a")),
        ("discarded", |w| _ = w.on("Discard", "a")),
        ("cancelled", |w| _ = w.on("Cancel", "a")),
        ("drained", |w| _ = w.ask("Drain")),
        ("cleaned", |w| _ = w.ok("Clean", json!({"grace": 0}))),
        ("obliterated", |w| _ = w.ask("Obliterate")),
        ("expired", |w| w.pass(90_000)),
        ("timed out", |w| {
            w.take("a");
            w.pass(500);
        }),
        ("lost", |w| {
            for _ in 0..3 {
                w.take("a");
                w.disconnect(1);
            }
        }),
    ];
    for (name, end) in routes {
        let mut w = World::new();
        w.push("a", with(keyed(json!({"ttl": 900_000})), json!({"ttl": 90_000, "timeout": 500, "maxAttempts": 1})));
        assert_eq!(holder(&mut w), "a");
        end(&mut w);
        assert_eq!(w.push("b", keyed(json!({}))), "b", "{name}");
    }
}

#[test]
fn an_old_job_never_frees_or_takes_the_key_of_a_newer_one() {
    let mut w = World::new();
    w.push("old", keyed(json!({"ttl": 100})));
    w.pass(100);
    assert_eq!(w.push("new", keyed(json!({}))), "new");
    assert_eq!(w.on("RemoveJobDeduplicationKey", "old")["data"]["removed"], false);
    w.kill("old");
    w.ask("RetryDlq");
    w.on("Cancel", "old");
    assert_eq!(holder(&mut w), "new");

    w.kill("new");
    w.ask("RetryDlq");
    assert_eq!(holder(&mut w), "new");
}

#[test]
fn extend_restarts_the_time_of_the_key() {
    let mut w = World::new();
    for _ in 0..3 {
        w.push("a", keyed(json!({"ttl": 100})));
        assert_eq!(w.push("b", keyed(json!({"ttl": 100, "extend": true}))), "a");
        w.pass(99);
    }
    w.pass(1);
    assert_eq!(holder(&mut w), Value::Null);
}

#[test]
fn replace_removes_a_waiting_holder_but_not_one_that_runs_or_is_waited_for() {
    let (mut w, replace) = (World::new(), keyed(json!({"replace": true})));
    w.push("a", replace.clone());
    w.push("b", replace.clone());
    assert_eq!(w.state("a"), "unknown");
    let lease = w.take("b");
    w.push("c", replace.clone());
    w.ok("ACK", lease);
    assert_eq!(holder(&mut w), "c");

    w.push("waiter", json!({"dependsOn": ["c"]}));
    assert_eq!(w.refused("PUSH", replace), "Cannot replace deduplicated job c because live jobs depend on it");
}

#[test]
fn a_key_can_be_removed_by_name_or_by_job() {
    let mut w = World::new();
    w.push("a", keyed(json!({})));
    for count in [1, 0] {
        assert_eq!(w.ok("RemoveDeduplicationKey", json!({"deduplicationId": "k"}))["data"]["count"], count);
    }
    w.push("b", keyed(json!({})));
    assert_eq!(w.on("RemoveJobDeduplicationKey", "b")["data"]["removed"], true);
    assert_eq!(w.push("c", keyed(json!({}))), "c");
    assert_eq!(w.count("waiting"), 3);
}
