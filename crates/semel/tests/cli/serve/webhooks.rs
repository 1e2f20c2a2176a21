//! Webhooks, against a receiver of the test's own on loopback.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};

use super::harness::{Server, eventually, serve};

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
        let mut stream = BufReader::new(self.accept());
        let mut lines = stream.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty());
        let path = lines.next().unwrap().split(' ').nth(1).unwrap().to_owned();
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()));
        let headers: HashMap<_, _> = lines.filter_map(header).collect();
        let mut body = vec![0; headers["content-length"].parse().unwrap()];
        stream.read_exact(&mut body).unwrap();
        write!(stream.get_mut(), "HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").unwrap();
        Delivery { path, headers, body }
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
