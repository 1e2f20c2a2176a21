//! Clients that send nonsense, too much, or do not read.

use std::io::Write;
use std::net::Shutdown;

use serde_json::json;

use super::harness::{Server, eventually, frame, request};

#[test]
fn a_bad_frame_gets_an_error_and_the_connection_goes_on() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let nested = [&b"\x83\xa3cmd\xa4PUSH\xa5queue\xa1q\xa4data"[..], &[0x91; 100_000], &[0]].concat();
    for body in [&b""[..], b"\xc1", b"\x80\x00", b"\x07", b"\x80", b"\xdd\xff\xff\xff\xff", &nested] {
        client.stream.write_all(&frame(body)).unwrap();
        let reply = client.read().unwrap();
        assert!(reply["error"].as_str().unwrap().starts_with("Invalid command"), "{reply}");
    }
    assert_eq!(client.error("Frobnicate", json!({})), "Unknown command: Frobnicate");
    let jobs = json!([{"data": 1}, {"data": 2, "priority": "high"}]);
    assert!(client.error("PUSHB", json!({"queue": "q", "jobs": jobs})).starts_with("jobs[1]: priority"));
    assert_eq!(client.count("q", "waiting"), 0);
}

#[test]
fn a_frame_past_the_cap_is_refused_from_its_header() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.stream.write_all(&[&[4, 0, 0, 1][..], &[0; 100_000]].concat()).unwrap();
    assert_eq!(client.read().unwrap()["error"], "Frame too large: 67108865 bytes exceeds maximum 67108864");
    assert!(client.is_hung_up_on());
}

#[test]
fn frames_arrive_whole_however_they_are_cut() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    // The sizes lie on both sides of the broker's read buffer.
    let sizes: Vec<usize> = (16_330..16_360).chain([0, 70_000, 1]).collect();
    let push = |size: &usize| request("PUSH", "push", json!({"queue": "q", "data": "x".repeat(*size)}));
    let stream: Vec<u8> = sizes.iter().flat_map(push).collect();
    let (mut rest, mut random) = (&stream[..], fastrand::Rng::with_seed(1));
    while !rest.is_empty() {
        let most = random.choice([3, 9000, 40_000]).unwrap();
        let piece = rest.split_off(..random.usize(1..=most).min(rest.len())).unwrap();
        client.stream.write_all(piece).unwrap();
    }
    let jobs = client.ok("PULLB", json!({"queue": "q", "count": 100}))["jobs"].take();
    let found: Vec<usize> = jobs.as_array().unwrap().iter().map(|job| job["data"].as_str().unwrap().len()).collect();
    assert_eq!(found, sizes);
}

#[test]
fn a_client_that_sends_everything_before_it_reads_gets_every_reply() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    client.stream.write_all(&request("PUSH", "p", json!({"queue": "q", "data": 1})).repeat(20_000)).unwrap();
    client.stream.write_all(&request("Count", "c", json!({"queue": "q"}))).unwrap();
    client.stream.shutdown(Shutdown::Write).unwrap();
    let replies: Vec<_> = std::iter::from_fn(|| client.read().ok()).collect();
    assert_eq!(replies.iter().filter(|reply| reply["id"].is_string()).count(), 20_000);
    assert_eq!(replies.last().unwrap()["count"], 20_000);
}

#[test]
fn a_slow_reader_is_handed_no_more_and_stalls_nobody() {
    let server = Server::start(&[]);
    let (mut slow, mut other) = (server.connect(), server.connect());
    for _ in 0..70 {
        other.push("big", json!("x".repeat(1 << 20)));
    }
    let pulls: Vec<_> = (0..70).map(|_| slow.send("PULL", json!({"queue": "big", "owner": "slow"}))).collect();
    eventually("the first pulls are answered", || other.count("big", "active") > 0);

    for _ in 0..20 {
        other.push("small", json!(1));
        let lease = other.take("small");
        other.ok("ACK", lease);
    }
    assert!(other.count("big", "waiting") > 0, "replies piled up without bound");
    assert!(pulls.iter().all(|id| slow.reply(id)["job"].is_object()));
}

#[test]
fn a_subscriber_that_never_reads_is_cut_off() {
    let server = Server::start(&[]);
    let (mut deaf, mut worker) = (server.connect(), server.connect());
    deaf.ok("SubscribeEvents", json!({"queue": "q"}));
    let result = json!("x".repeat(8 << 20));
    eventually("the subscriber is dropped", || {
        worker.push("q", json!(1));
        let mut lease = worker.take("q");
        (lease["result"], lease["removeOnComplete"]) = (result.clone(), true.into());
        worker.ok("ACK", lease);
        server.log().contains("closing a connection that does not read")
    });
    assert!(deaf.is_hung_up_on());
}
