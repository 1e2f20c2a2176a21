//! No command keeps a batch busy for long: it is refused, or goes in steps.

use semel_queue::Answer;
use serde_json::{Value, json};

use crate::round_trips::count;
use crate::world::{World, call, items, with};

fn lists(leases: &[Value]) -> Value {
    let [ids, tokens] = ["id", "token"].map(|key| leases.iter().map(|lease| &lease[key]).collect::<Vec<_>>());
    json!({"ids": ids, "tokens": tokens})
}

#[test]
fn a_push_has_a_limit_on_its_jobs_and_on_their_dependencies() {
    let mut w = World::new();
    assert_eq!(w.refused("PUSHB", json!({"jobs": vec![json!({}); 10_001]})), "jobs must have at most 10000 entries");

    let firsts: Vec<_> = (0..200).map(|n| format!("a{n}")).collect();
    let dense = |waiters: usize| {
        let job = |id: String, on: &[String]| json!({"id": id, "queue": "q", "input": {"data": 0, "dependsOn": on}});
        let jobs =
            firsts.iter().map(|id| job(id.clone(), &[])).chain((0..waiters).map(|n| job(format!("b{n}"), &firsts)));
        json!({"jobs": jobs.collect::<Vec<_>>()})
    };
    assert!(w.refused("PUSHF", dense(101)).starts_with("jobs must have at most 20000 dependencies in all"));
    w.ok("PUSHF", dense(100));
    let batch = json!({"jobs": vec![json!({"dependsOn": firsts}); 101]});
    assert!(w.refused("PUSHB", batch).starts_with("jobs must have at most 20000 dependencies in all"));
}

#[test]
fn a_push_has_a_limit_on_the_webhook_calls_that_it_causes() {
    let mut w = World::new();
    (0..100).for_each(|_| _ = w.ok("AddWebhook", json!({"url": "https://hooks.invalid/", "events": ["job.pushed"]})));
    assert!(w.refused("PUSHB", json!({"jobs": vec![json!({}); 101]})).contains("more than 10000 webhook calls"));
    w.push_many(100, json!({}));
    assert_eq!(w.notices.len(), 10_000);
}

#[test]
fn a_long_list_of_acknowledgements_or_renewals_goes_in_steps_and_has_one_reply() {
    let mut w = World::new();
    w.push_many(3, json!({}));
    let held = w.pull(json!({}));
    let mut leases = vec![json!({"id": "gone", "token": "none"}); 12_000];
    [0, 5000, 11_999].into_iter().zip(held).for_each(|(place, lease)| leases[place] = lease);

    let before = w.batches;
    assert_eq!(w.ok("JobHeartbeatB", lists(&leases))["data"]["count"], 3);
    let ignored = w.ok("ACKB", lists(&leases))["data"]["ignoredIndices"].take();
    assert_eq!((items(&ignored).len(), &ignored[0], &ignored[4999]), (11_997, &json!(1), &json!(5001)));
    assert_eq!((w.batches - before, w.count("completed")), (6, 3));
}

#[test]
fn so_do_a_few_acknowledgements_that_write_much() {
    let mut w = World::new();
    w.push_many(3, json!({}));
    w.ok("AddWebhook", json!({"url": "https://hooks.invalid/", "events": ["job.completed"]}));
    let acks = with(lists(&w.pull(json!({}))), json!({"results": vec!["x".repeat(3 << 20); 3]}));
    let Answer::Again(rest) = w.batch(&[call(1, "ACKB", &acks)]).remove(0) else { panic!("one step") };
    assert_eq!(w.count("completed"), 2);
    assert!(matches!(w.run(rest), Answer::Reply(_)));
    assert_eq!(w.count("completed"), 3);
}

#[test]
fn an_empty_pull_reads_no_more_for_thousands_of_groups_at_their_limit() {
    let (groups, one_each) = (5000, json!({"group": {"concurrency": 1}, "owner": "w"}));
    // A pull that has no limit leaves them to be found by the first that has.
    for filling in [one_each.clone(), json!({})] {
        let mut w = World::new();
        let jobs: Vec<_> = (0..2 * groups).map(|n| json!({"groupId": format!("g{}", n % groups)})).collect();
        w.ok("PUSHB", json!({"jobs": jobs}));
        let held: Vec<_> = (0..groups / 1000).flat_map(|_| w.pull(filling.clone())).collect();
        let before = w.batches;
        assert!(w.pull(one_each.clone()).is_empty());
        assert_eq!(w.batches - before, if filling == one_each { 1 } else { 3 });
        let empty = count(&mut w, &[call(1, "PULL", &one_each)], false);
        assert!(empty.rows < 10 && empty.trips < 8, "{} rows in {} round trips", empty.rows, empty.trips);

        w.ok("ACK", &held[1234]);
        w.ok("SetGroupConcurrency", json!({"groupId": "g7", "concurrency": 2}));
        let jobs = w.ok("PULLB", with(&one_each, json!({"count": 9})))["jobs"].take();
        assert_eq!(items(&jobs).iter().map(|job| &job["groupId"]).collect::<Vec<_>>(), ["g1234", "g7"]);
        assert_eq!(w.pull(json!({"group": {"concurrency": 2}, "count": 5})).len(), 5);
    }
}
