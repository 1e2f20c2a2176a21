//! Long polls, `WaitJob`, events and timers.

use std::collections::HashSet;
use std::io::Write;

use serde_json::json;

use super::harness::{Server, eventually, lease, request};

#[test]
fn parked_polls_block_nothing_and_are_served_in_turn() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.push("other", json!(1));
    let held = client.take("other");
    let polls: Vec<_> = (0..200).map(|_| client.park("PULL", json!({"queue": "q", "owner": "w"}))).collect();
    client.ok("ACK", held);

    let jobs: Vec<_> = (0..200).map(|number| json!({"data": number})).collect();
    server.connect().ok("PUSHB", json!({"queue": "q", "jobs": jobs}));
    for (number, poll) in polls.iter().enumerate() {
        assert_eq!(client.reply(poll)["job"]["data"], number);
    }
}

#[test]
fn a_poll_ends_empty_at_its_timeout() {
    let server = Server::start(&[]);
    assert!(server.connect().ok("PULL", json!({"queue": "q", "timeout": 30}))["job"].is_null());
}

#[test]
fn a_poll_wakes_for_a_delay_a_resume_a_free_slot_and_a_rate_limit() {
    let server = Server::start(&[]);
    let (mut worker, mut admin) = (server.connect(), server.connect());
    let pull = json!({"queue": "q", "owner": "w"});

    let poll = worker.park("PULL", pull.clone());
    admin.ok("PUSH", json!({"queue": "q", "data": "delayed", "delay": 50}));
    let running = lease(&worker.reply(&poll));

    admin.ok("SetConcurrency", json!({"queue": "q", "limit": 1}));
    admin.push("q", json!("behind the limit"));
    let poll = worker.park("PULL", pull.clone());
    worker.ok("ACK", running);
    assert_eq!(worker.reply(&poll)["job"]["data"], "behind the limit");
    admin.ok("ClearConcurrency", json!({"queue": "q"}));

    admin.ok("Pause", json!({"queue": "q"}));
    admin.ok("RateLimit", json!({"queue": "q", "limit": 1, "duration": 50}));
    admin.ok("PUSHB", json!({"queue": "q", "jobs": [{"data": 1}, {"data": 2}, {"data": 3}]}));
    let polls = [(); 3].map(|()| worker.park("PULL", pull.clone()));
    admin.ok("Resume", json!({"queue": "q"}));
    assert_eq!(polls.map(|poll| worker.reply(&poll)["job"]["data"].take()), [1, 2, 3]);
}

#[test]
fn a_lost_connection_frees_its_job_for_a_parked_poll_and_takes_no_other() {
    let server = Server::start(&[]);
    let (mut lost, mut next) = (server.connect(), server.connect());
    let id = lost.push("q", json!(1));
    let old_lease = lost.take("q");
    lost.park("PULL", json!({"queue": "q", "owner": "lost"}));
    let poll = next.park("PULL", json!({"queue": "q", "owner": "next"}));
    drop(lost);

    let pulled = next.reply(&poll);
    assert_eq!((&pulled["job"]["id"], &pulled["job"]["stallCount"]), (&id, &json!(1)));
    assert!(next.error("ACK", old_lease).contains("token"));
}

#[test]
fn a_lease_expires_with_nobody_asking() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.ok("SubscribeEvents", json!({"queue": "q", "eventTypes": ["stalled"]}));
    let id = client.push("q", json!(1));
    client.ok("PULL", json!({"queue": "q", "owner": "w", "lockTtl": 50}));
    assert_eq!(client.event()["jobId"], id);
}

#[test]
fn every_waiter_gets_the_result_even_of_a_job_that_is_removed() {
    let server = Server::start(&[]);
    let (mut waiter, mut worker) = (server.connect(), server.connect());
    let id = waiter.ok("PUSH", json!({"queue": "q", "data": 1, "removeOnComplete": true}))["id"].take();
    assert_eq!(waiter.ok("WaitJob", json!({"id": id, "timeout": 10}))["completed"], false);
    let waits = [(); 3].map(|()| waiter.park("WaitJob", json!({"id": id})));
    let mut lease = worker.take("q");
    lease["result"] = json!({"answer": 42});
    worker.ok("ACK", lease);
    assert!(waits.iter().all(|wait| waiter.reply(wait)["result"]["answer"] == 42));
}

#[test]
fn subscribers_hear_their_queue_in_order_until_they_stop() {
    let server = Server::start(&[]);
    let (mut first, mut second, mut worker) = (server.connect(), server.connect(), server.connect());
    first.ok("SubscribeEvents", json!({"queue": "other"}));
    first.ok("SubscribeEvents", json!({"queue": "q"}));
    second.ok("SubscribeEvents", json!({"queue": "q", "eventTypes": ["completed"]}));
    worker.push("other", json!(1));
    let id = worker.push("q", json!(1));
    let lease = worker.take("q");
    worker.ok("ACK", lease);

    assert_eq!([(); 3].map(|()| first.event()["eventType"].take()), ["pushed", "pulled", "completed"]);
    assert_eq!(second.event()["jobId"], id);

    first.ok("UnsubscribeEvents", json!({}));
    worker.push("q", json!(2));
    first.ok("SubscribeEvents", json!({"queue": "other"}));
    worker.push("other", json!(2));
    assert_eq!(first.event()["queue"], "other");
}

#[test]
fn pipelined_commands_keep_their_order_around_one_that_goes_in_chunks() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let burst = [
        request("PUSHB", "fill", json!({"queue": "q", "jobs": vec![json!({"data": 0}); 5000]})),
        request("Drain", "drain", json!({"queue": "q"})),
        request("PUSH", "push", json!({"queue": "q", "data": 1})),
        request("Count", "count", json!({"queue": "q"})),
    ];
    client.stream.write_all(&burst.concat()).unwrap();
    assert_eq!((client.reply("drain")["count"].take(), client.reply("count")["count"].take()), (json!(5000), json!(1)));
}

#[test]
fn a_schedule_fires_by_itself() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let schedule =
        json!({"name": "s", "queue": "q", "data": 1, "repeatEvery": 50, "maxLimit": 3, "preventOverlap": false});
    client.ok("Cron", schedule);
    let ids: HashSet<_> = (0..3).map(|_| client.take("q")["id"].to_string()).collect();
    assert_eq!(ids.len(), 3);
}

#[test]
fn the_retention_flags_remove_completed_jobs() {
    for (flags, kept) in [(["--keep-completed-count", "2"], 2), (["--keep-completed", "50ms"], 0)] {
        let server = Server::start(&flags);
        let mut client = server.connect();
        for number in 0..5 {
            client.push("q", json!(number));
            let lease = client.take("q");
            client.ok("ACK", lease);
        }
        eventually("old jobs are removed", || client.count("q", "completed") == kept);
    }
}
