//! What was acknowledged survives a kill, a stop and a full disk.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};
use std::process::Command;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::harness::{Client, SEMEL, Server, eventually, lease, request};

/// What clients were told, across all the lives of a broker.
#[derive(Default)]
pub(super) struct Promises {
    pushed: Mutex<HashSet<Value>>,
    completed: Mutex<HashMap<Value, Value>>,
}

impl Promises {
    /// Pushes until the connection fails.
    pub(super) fn produce(&self, mut client: Client) -> io::Result<()> {
        loop {
            let mut reply = match fastrand::bool() {
                true => {
                    client.try_call("PUSH", json!({"queue": "q", "data": 1, "durable": false, "maxAttempts": 99}))?
                }
                false => client.try_call("PUSHB", json!({"queue": "q", "jobs": vec![json!({"data": 1}); 3]}))?,
            };
            let ids = reply["ids"].as_array().cloned().unwrap_or_else(|| vec![reply["id"].take()]);
            self.pushed.lock().unwrap().extend(ids.into_iter().filter(Value::is_string));
        }
    }

    /// Works until the connection fails. Each run's result is its token.
    pub(super) fn work(&self, mut client: Client) -> io::Result<()> {
        loop {
            let pulled =
                client.try_call("PULL", json!({"queue": "q", "owner": "w", "timeout": 100, "lockTtl": 1000}))?;
            if pulled["job"].is_object() {
                let (id, token) = (&pulled["job"]["id"], &pulled["token"]);
                assert!(!self.completed.lock().unwrap().contains_key(id), "{id} was handed out after it completed");
                if client.try_call("ACK", json!({"id": id, "token": token, "result": token}))?["ok"] == true {
                    assert_eq!(self.completed.lock().unwrap().insert(id.clone(), token.clone()), None, "{id} twice");
                }
            }
        }
    }

    /// Waits until `more` further jobs are completed.
    pub(super) fn progress(&self, more: usize) {
        let goal = self.completed.lock().unwrap().len() + more;
        eventually("jobs are completed", || self.completed.lock().unwrap().len() >= goal);
    }

    pub(super) fn check(&self, mut client: Client) {
        let pushed = self.pushed.lock().unwrap();
        for id in &*pushed {
            assert_ne!(client.ok("GetState", json!({"id": id}))["state"], "unknown", "{id} was lost");
        }
        for (id, token) in self.completed.lock().unwrap().clone() {
            assert_eq!(client.ok("GetResult", json!({"id": id}))["result"], token, "{id} has another run's result");
        }
        let counts = client.ok("GetJobCounts", json!({"queue": "q"}))["counts"].take();
        let counted: u64 = counts.as_object().unwrap().values().filter_map(Value::as_u64).sum();
        assert!(counted >= pushed.len() as u64, "{counts} does not cover {} jobs", pushed.len());
    }
}

#[test]
fn kill_9_under_load_loses_nothing_that_was_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let (db, promises) = (folder.path().join("queue.db"), &Promises::default());
    for life in 0..8 {
        thread::scope(|scope| {
            let server = Server::on(&db);
            for [producer, worker] in [(); 3].map(|()| [server.connect(), server.connect()]) {
                scope.spawn(move || promises.produce(producer));
                scope.spawn(move || promises.work(worker));
            }
            promises.progress(20 + 7 * life);
        });
    }
    promises.check(Server::on(&db).connect());
}

#[test]
fn a_lease_outlives_a_crash_and_a_stop_uncharged() {
    let folder = tempfile::tempdir().unwrap();
    let db = folder.path().join("queue.db");
    for signal in [Signal::KILL, Signal::TERM] {
        let mut server = Server::on(&db);
        let mut worker = server.connect();
        worker.push("q", json!(1));
        let lease = worker.take("q");
        server.signal(signal);
        server.wait();

        let server = Server::on(&db);
        let mut worker = server.connect();
        let job = worker.ok("GetJob", lease.clone())["job"].take();
        assert_eq!((&job["state"], &job["attempts"], &job["stallCount"]), (&json!("active"), &json!(0), &json!(0)));
        worker.ok("ACK", lease);
    }
}

#[test]
fn sigterm_answers_exactly_what_it_applied_and_leaves_one_whole_file() {
    let mut server = Server::start(&[]);
    let (mut producer, mut worker) = (server.connect(), server.connect());
    let poll = worker.park("PULL", json!({"queue": "idle", "owner": "w"}));
    let mut sending = producer.stream.try_clone().unwrap();
    let pushes = request("PUSH", "p", json!({"queue": "q", "data": 1})).repeat(500);
    let answered = thread::scope(|scope| {
        scope.spawn(move || while sending.write_all(&pushes).is_ok() {});
        producer.read().unwrap();
        server.signal(Signal::TERM);
        let answered = 1 + std::iter::from_fn(|| producer.read().ok()).count();
        producer.stream.shutdown(std::net::Shutdown::Write).ok();
        answered
    });
    assert_eq!(worker.reply(&poll), json!({"ok": true, "reqId": poll, "job": null, "token": null}));
    assert!(server.wait().success());
    assert!(!server.db().with_extension("db-wal").exists());
    assert_eq!(Server::on(&server.db()).connect().count("q", "waiting"), answered as u64);
}

/// Two jobs run through an `outage`, which lasts as long as it is told. One worker then reports, and one has given up.
pub(super) fn charges_nothing_for(mut worker: Client, mut rival: Client, outage: impl FnOnce(Duration)) {
    worker.ok("PUSHB", json!({"queue": "q", "jobs": vec![json!({"data": 1, "maxAttempts": 1}); 2]}));
    let pulled = worker.ok("PULLB", json!({"queue": "q", "owner": "w", "count": 2, "lockTtl": 3000}));
    outage(Duration::from_secs(5));
    // A write, so that the other broker, if there is one, looks at the leases first.
    eventually("storage works", || rival.try_call("Resume", json!({"queue": "q"})).unwrap()["ok"] == true);
    worker.ok("ACK", json!({"id": pulled["jobs"][0]["id"], "token": pulled["tokens"][0]}));
    eventually("the other lease ends", || worker.count("q", "active") == 0);
    for (index, state) in ["completed", "waiting"].into_iter().enumerate() {
        let job = worker.ok("GetJob", json!({"id": pulled["jobs"][index]["id"]}))["job"].take();
        assert_eq!(json!([job["state"], job["attempts"], job["stallCount"]]), json!([state, 0, 0]));
    }
}

#[test]
fn a_file_that_is_locked_for_longer_than_a_lease_costs_no_job_an_attempt() {
    let server = Server::start(&[]);
    let intruder = rusqlite::Connection::open(server.db()).unwrap();
    charges_nothing_for(server.connect(), server.connect(), |length| {
        intruder.execute_batch("BEGIN IMMEDIATE").unwrap();
        thread::sleep(length);
        intruder.execute_batch("ROLLBACK").unwrap();
    });
}

#[test]
fn a_broker_that_is_frozen_for_longer_than_a_lease_costs_no_job_an_attempt() {
    let server = Server::start(&[]);
    charges_nothing_for(server.connect(), server.connect(), |length| {
        server.signal(Signal::STOP);
        thread::sleep(length);
        server.signal(Signal::CONT);
    });
}

/// A limit on file size stands in for the disk: writes fail in the same place, and it can be lifted.
#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_fails_pushes_until_there_is_room() {
    use rustix::process::{Resource, Rlimit, getrlimit, prlimit};

    let server = Server::start(&[]);
    let limit =
        |current| prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current, ..getrlimit(Resource::Fsize) });
    let mut client = server.connect();
    limit(Some(1 << 20)).unwrap();
    let push = json!({"queue": "q", "data": "x".repeat(50_000)});
    let (mut accepted, mut refused) = (0, 0);
    while refused < 3 {
        let reply = client.try_call("PUSH", push.clone()).unwrap();
        assert!(reply["ok"] == true || reply["error"] == "Storage is full", "{reply}");
        *if reply["ok"] == true { &mut accepted } else { &mut refused } += 1;
    }
    assert_eq!(client.count("q", "waiting"), accepted);
    assert_eq!(client.ok("StorageStatus", json!({}))["data"]["diskFull"], true);

    limit(getrlimit(Resource::Fsize).current).unwrap();
    eventually("the broker finds room", || client.ok("StorageStatus", json!({}))["data"]["diskFull"] == false);
    client.ok("PUSH", push);
    assert_eq!(client.count("q", "waiting"), accepted + 1);
}

/// Each request carries a marker that goes into the log as data and comes back in the reply as its id.
#[test]
#[ignore = "needs strace"]
fn no_reply_leaves_before_its_fsync() {
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let mut command = Command::new("strace");
    command.args(["-f", "-y", "-s", "70000", "-e", "trace=execve,pwrite64,write,writev,sendto,fsync,fdatasync", "-o"]);
    command.arg(&trace).args([SEMEL, "serve", "--listen", "127.0.0.1:0", "--db"]).arg(folder.path().join("queue.db"));
    let mut server = Server::run(&mut command);

    let (mut client, mut markers) = (server.connect(), Vec::new());
    for round in 0..20 {
        let marked = |kind: &str| (0..=round % 5).map(|n| format!("<{kind}-{round}-{n}>")).collect::<Vec<_>>();
        let (pushes, acks) = (marked("push"), marked("ack"));
        let push = |mark: &String| request("PUSH", mark, json!({"queue": "q", "data": mark, "durable": false}));
        client.stream.write_all(&pushes.iter().flat_map(push).collect::<Vec<_>>()).unwrap();
        let ack = |mark: &String| {
            let mut lease = lease(&client.ok("PULL", json!({"queue": "q", "owner": "w", "lockTtl": 600_000})));
            lease["result"] = json!(mark);
            request("ACK", mark, lease)
        };
        let burst: Vec<u8> = acks.iter().flat_map(ack).collect();
        client.stream.write_all(&burst).unwrap();
        markers.extend(pushes.into_iter().chain(acks));
    }
    markers.iter().for_each(|marker| assert_eq!(client.reply(marker)["ok"], true));
    let broker = std::fs::read_to_string(&trace).unwrap().split(' ').next().unwrap().parse().unwrap();
    kill_process(Pid::from_raw(broker).unwrap(), Signal::TERM).unwrap();
    server.wait();

    let trace = std::fs::read_to_string(&trace).unwrap();
    let lines: Vec<&str> = trace.lines().collect();
    let find = |from: usize, test: &dyn Fn(&str) -> bool| from + lines[from..].iter().position(|l| test(l)).unwrap();
    for marker in &markers {
        let written = find(0, &|line| line.contains("pwrite64(") && line.contains("db-wal>") && line.contains(marker));
        let syncing = find(written, &|line| line.contains("sync(") && line.contains("db-wal>"));
        let synced = find(syncing, &|line| line.contains("sync") && line.ends_with("= 0"));
        let sent = find(0, &|line| line.contains("socket:") && line.contains(marker));
        assert!(synced < sent, "{marker} was sent at line {sent} and synced at line {synced}");
    }
}
