//! Webhooks, against a receiver of the test's own on loopback.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use super::harness::{Client, SEMEL, Server, eventually, serve, setting};

struct Receiver(TcpListener);

struct Delivery {
    path: String,
    headers: HashMap<String, String>,
    body: Vec<u8>,
}

impl Receiver {
    fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    fn url(&self, host: &str) -> String {
        format!("http://{host}:{}/hook", self.0.local_addr().unwrap().port())
    }

    fn accept(&self) -> TcpStream {
        let mut accepted = None;
        eventually("the broker calls", || {
            accepted = self.0.accept().ok();
            accepted.is_some()
        });
        let (stream, _) = accepted.unwrap();
        stream.set_nonblocking(false).unwrap();
        stream
    }

    fn answer(&self, status: &str) -> Delivery {
        let (delivery, mut stream) = self.receive();
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        delivery
    }

    /// Leaves the call unanswered for as long as the stream is kept.
    fn receive(&self) -> (Delivery, TcpStream) {
        let mut stream = BufReader::new(self.accept());
        let mut lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let path = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        (Delivery { path, headers, body }, stream.into_inner())
    }
}

#[test]
fn a_call_is_signed_and_repeated_until_it_is_taken_and_follows_no_redirect() {
    let (server, receiver) = (Server::start(&["--allow-private-webhooks"]), Receiver::new());
    let mut client = server.connect();
    let hook = json!({"url": receiver.url("127.0.0.1"), "events": ["job.completed"], "queue": "q", "secret": "key"});
    client.ok("AddWebhook", hook);
    let id = client.push("q", json!(1));
    let mut lease = client.take("q");
    lease["result"] = json!({"total": 7});
    client.ok("ACK", lease);

    let (first, second) = (receiver.answer("307 Moved\r\nLocation: /elsewhere"), receiver.answer("204 No Content"));
    assert_eq!((&second.path[..], &second.headers, &second.body), ("/hook", &first.headers, &first.body));
    let body: Value = serde_json::from_slice(&second.body).unwrap();
    assert_eq!((&body["event"], &body["jobId"], &body["data"]["total"]), (&json!("job.completed"), &id, &json!(7)));
    let signature = hex::decode(&second.headers["x-webhook-signature"]).unwrap();
    Hmac::<sha2::Sha256>::new_from_slice(b"key").unwrap().chain_update(&second.body).verify_slice(&signature).unwrap();
    eventually("the success is counted", || {
        client.ok("ListWebhooks", json!({}))["data"]["webhooks"][0]["successCount"] == 1
    });
}

#[test]
fn a_receiver_that_never_answers_holds_up_neither_jobs_nor_other_webhooks() {
    let (server, stuck, healthy) = (Server::start(&["--allow-private-webhooks"]), Receiver::new(), Receiver::new());
    let mut client = server.connect();
    client.ok("AddWebhook", json!({"url": stuck.url("127.0.0.1"), "events": ["job.pushed"]}));
    client.ok("AddWebhook", json!({"url": healthy.url("127.0.0.1"), "events": ["job.started"]}));
    client.ok("PUSHB", json!({"queue": "q", "jobs": vec![json!({"data": 1}); 500]}));
    client.take("q");
    assert_eq!(healthy.answer("200 OK").headers["x-webhook-event"], "job.started");
}

#[test]
fn a_private_address_is_refused_when_added_and_again_when_called() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::new());
    let db = folder.path().join("queue.db");
    let hooks = ["127.0.0.1", "localhost"].map(|host| json!({"url": receiver.url(host), "events": ["job.pushed"]}));
    let permissive = Server::run(serve(&db).arg("--allow-private-webhooks"));
    hooks.iter().for_each(|hook| drop(permissive.connect().ok("AddWebhook", hook.clone())));
    drop(permissive);

    let strict = Server::on(&db);
    let mut client = strict.connect();
    for hook in hooks {
        assert!(client.error("AddWebhook", hook).contains("--allow-private-webhooks"));
    }
    client.push("q", json!(1));
    eventually("both calls have failed", || {
        let listed = client.ok("ListWebhooks", json!({}));
        [0, 1].iter().all(|&index| listed["data"]["webhooks"][index]["failureCount"] == 1)
    });
    assert!(receiver.0.accept().is_err(), "the receiver was called");
}

fn listed(client: &mut Client) -> Value {
    client.ok("ListWebhooks", json!({}))["data"]["webhooks"][0].take()
}

#[test]
fn calls_outlive_a_kill_and_keep_their_delivery_ids() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::new());
    let start = || Server::run(serve(folder.path().join("queue.db")).arg("--allow-private-webhooks"));
    let server = start();
    let mut client = server.connect();
    client.ok("AddWebhook", json!({"url": receiver.url("127.0.0.1"), "events": ["job.completed"], "secret": "key"}));
    client.push("q", json!(1));
    let mut lease = client.take("q");
    lease["result"] = json!({"total": 7});
    client.ok("ACK", lease);
    let (before, _unanswered) = receiver.receive();
    drop(server);

    let (server, after) = (start(), receiver.answer("200 OK"));
    assert_eq!((&after.headers, &after.body), (&before.headers, &before.body));
    let mut client = server.connect();
    eventually("the call is settled", || listed(&mut client)["successCount"] == 1);
    assert_eq!(listed(&mut client)["waitingCalls"], 0);
}

#[test]
fn failed_calls_are_listed_retried_and_discarded_from_the_command_line() {
    let (folder, receiver) = (tempfile::tempdir().unwrap(), Receiver::new());
    let db = folder.path().join("queue.db");
    let permissive = || Server::run(serve(&db).arg("--allow-private-webhooks"));
    let hook = json!({"url": receiver.url("127.0.0.1"), "events": ["job.pushed"]});
    let id = permissive().connect().ok("AddWebhook", hook)["data"]["webhookId"].as_str().unwrap().to_owned();
    // A broker that may not call this address gives up at the first attempt.
    let strict = Server::on(&db);
    let mut client = strict.connect();
    let jobs = [1, 2, 3].map(|data| client.push("q", json!(data)));
    eventually("all have failed", || listed(&mut client)["failedCalls"] == 3);
    drop(strict);

    let server = permissive();
    let run = |words: &[&str]| {
        let flags = ["--json", "--broker", &server.address.to_string()];
        let output = Command::new(SEMEL).arg("webhook").args(words).args(flags).output().unwrap();
        serde_json::from_slice::<Value>(&output.stdout).map_err(|_| String::from_utf8(output.stderr).unwrap())
    };
    let calls = run(&["calls", &id]).unwrap();
    assert_eq!([0, 1, 2].map(|index| calls[index]["jobId"].clone()), jobs);
    assert!(calls[0]["lastError"].as_str().unwrap().contains("private"), "{calls}");
    let [first, second, third] = [0, 1, 2].map(|index| calls[index]["deliveryId"].as_str().unwrap());
    assert_eq!(run(&["retry", &id, second]), Ok(json!({"count": 1, "remaining": 2})));
    assert_eq!(receiver.answer("200 OK").headers["x-webhook-delivery"], second);
    assert!(run(&["retry", &id, second]).unwrap_err().contains("not found"));
    assert!(run(&["retry", &id, ""]).unwrap_err().contains("not found"));
    assert!(run(&["calls", "other"]).unwrap_err().contains("semel webhook list"));
    assert!(run(&["discard", &id]).unwrap_err().contains("--yes"));
    assert_eq!(run(&["discard", &id, first, "--yes"]), Ok(json!({"count": 1})));
    assert_eq!(run(&["retry", &id]), Ok(json!({"count": 1, "remaining": 0})));
    assert_eq!(receiver.answer("200 OK").headers["x-webhook-delivery"], third);
    eventually("both are counted", || run(&["list"]).unwrap()[0]["successCount"] == 2);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn brokers_that_share_a_database_make_each_call_once_and_take_over_from_one_that_is_killed() {
    let (namespace, receiver) = (format!("hooks_{}", fastrand::u64(..)), Receiver::new());
    let flags = ["--namespace", &namespace, "--allow-private-webhooks"];
    let start = || Server::run(serve(setting("SEMEL_TEST_POSTGRES")).args(flags));
    let doomed = start();
    doomed.connect().ok("AddWebhook", json!({"url": receiver.url("127.0.0.1"), "events": ["job.pushed"]}));
    doomed.connect().push("q", json!(0));
    let (orphan, _unanswered) = receiver.receive();
    drop(doomed);

    let brokers = [start(), start()];
    let mut clients = brokers.each_ref().map(Server::connect);
    for client in &mut clients {
        client.ok("PUSHB", json!({"queue": "q", "jobs": vec![json!({"data": 1}); 50]}));
    }
    let made: HashSet<_> = (0..101).map(|_| receiver.answer("200 OK").headers["x-webhook-delivery"].clone()).collect();
    assert!(made.len() == 101 && made.contains(&orphan.headers["x-webhook-delivery"]));
    eventually("none is left", || listed(&mut clients[0])["waitingCalls"] == 0);
    assert_eq!(listed(&mut clients[1])["successCount"], 101);
}
