//! Moving in from a real bunqueue.

use std::collections::{BTreeMap, HashSet};
use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use super::everything::{QUEUES, assert_same, describe, fill};
use super::{Place, command, files, named, psql, report};
use crate::harness::{Client, eventually, refusal, setting};

fn modules() -> PathBuf {
    Path::new(&setting("SEMEL_TEST_BUNQUEUE")).join("node_modules")
}

/// Dropping it is `kill -9`.
struct Process(Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(place: &Place) -> (Process, SocketAddr) {
    let [address, http] =
        [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|port| port.local_addr().unwrap());
    let mut bun = Command::new(modules().join(".bin/bun"));
    bun.arg(modules().join("bunqueue/dist/main.js")).stdout(Stdio::null()).envs([("HOST", "127.0.0.1"), ("TZ", "UTC")]);
    bun.envs([("TCP_PORT", address.port().to_string()), ("HTTP_PORT", http.port().to_string())]);
    match place {
        Place::File(path) => bun.env("BUNQUEUE_DATA_PATH", path),
        Place::Postgres { url, namespace } => bun.envs([
            ("BUNQUEUE_STORAGE_DRIVER", "postgres"),
            ("BUNQUEUE_POSTGRES_URL", url),
            ("BUNQUEUE_POSTGRES_NAMESPACE", namespace),
            ("BUNQUEUE_POSTGRES_LEASE_DURATION_MS", "600000"),
        ]),
    };
    let process = Process(bun.spawn().unwrap());
    eventually("bunqueue listens", || TcpStream::connect(address).is_ok());
    (process, address)
}

/// Runs the stock workers on `queues` until nothing there can run, and returns each queue's runs in order.
fn work(address: SocketAddr, queues: &[&str]) -> BTreeMap<String, Vec<Value>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("workers.mjs"), include_str!("workers.mjs")).unwrap();
    std::os::unix::fs::symlink(modules(), folder.path().join("node_modules")).unwrap();
    let (log, mut bun) = (folder.path().join("runs"), Command::new(modules().join(".bin/bun")));
    bun.arg("workers.mjs").args(queues).current_dir(&folder).env("PORT", address.port().to_string());
    let workers = Process(bun.stdout(File::create(&log).unwrap()).spawn().unwrap());
    let mut client = Client::connect(address);
    for queue in queues {
        // What is held for good: a delay of a day, a paused group, and a parent of a dead child.
        let held = u64::from(["later", "unique", "grouped", "parents", "parked"].contains(queue));
        eventually(&format!("{queue} is worked off"), || {
            std::thread::sleep(std::time::Duration::from_millis(20));
            let counts = client.ok("GetJobCounts", json!({"queue": queue}))["counts"].take();
            let open = ["waiting", "prioritized", "delayed", "active", "waiting-children"];
            open.iter().map(|state| counts[state].as_u64().unwrap()).sum::<u64>() == held
        });
    }
    drop(workers);
    let mut runs = BTreeMap::<_, Vec<_>>::new();
    for run in fs::read_to_string(log).unwrap().lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        runs.entry(run["queue"].as_str().unwrap().to_owned()).or_default().push(run);
    }
    runs
}

fn ids(runs: &[Value]) -> Vec<&str> {
    runs.iter().map(|run| run["id"].as_str().unwrap()).collect()
}

/// `after_kill` stands in for waiting, and `contents` shows all that the source holds.
fn moves_in<T: PartialEq>(source: &Place, target: &Place, after_kill: impl Fn(), contents: impl Fn() -> T) {
    let (bunqueue, address) = start(source);
    let mut client = Client::connect(address);
    fill(&mut client);
    // Its listings lag behind its writes.
    eventually("every job is listed", || describe(&mut client).contains_key("job only-once"));
    let mut before = describe(&mut client);
    assert!(refusal(&mut command(source, target)).contains("is in use"));
    drop(bunqueue);
    after_kill();

    let untouched = contents();
    let planned = report(command(source, target).arg("--dry-run"), 0);
    assert_eq!(named(&planned, "schedules_without_zone"), ["zoneless"]);
    let done = report(&mut command(source, target), 0);
    assert_eq!(
        (&done["repeat"], &done["target"], &done["notes"]),
        (&json!(false), &planned["target"], &planned["notes"])
    );
    assert_eq!(named(&done, "interrupted"), ["cut-short in running"]);
    assert_eq!(named(&done, "interrupted_for_good"), ["only-once in running"]);
    assert!(named(&done, "orphaned").is_empty(), "{done}");
    let sides = |what: &str| ["source", "target"].map(|side| done[side][what].as_u64().unwrap());
    let counts = ["active", "waiting_children", "completed", "failed", "schedules", "paused_queues"].map(sides);
    let dead = before.values().filter(|job| job["state"] == "failed").count() as u64;
    assert_eq!(counts, [[2, 0], [7, 7], [6, 6], [dead, dead + 1], [3, 3], [1, 1]]);

    let semel = target.serve();
    let mut client = semel.connect();
    let mut after = describe(&mut client);
    for (id, state) in [("cut-short", "waiting"), ("only-once", "failed")] {
        let job = before.get_mut(&format!("job {id}")).unwrap();
        (job["state"], job["attempts"]) = (state.into(), 1.into());
    }
    assert_eq!(after.remove("dead only-once").unwrap()["reason"], "stalled");
    assert_eq!(after["completed in done"], 2);
    assert_same(&before, &after);
    let again = client.ok("PUSH", json!({"queue": "unique", "data": 1, "uniqueKey": "key"}));
    assert_eq!(again["id"], "holder");
    if matches!(source, Place::Postgres { .. }) {
        assert_eq!(client.ok("GetLogs", json!({"id": "cut-short"}))["data"]["logs"][0]["message"], "a line");
        assert_eq!(client.ok("PULL", json!({"queue": "spent", "owner": "test"}))["job"], Value::Null);
    }

    // Every job that could run does so once, and no other does.
    let runs = work(semel.address, &QUEUES);
    let held = ["tomorrow", "holder", "held", "benched", "stuck", "childless"];
    let is_open = |job: &Value| job["state"] != "completed" && job["state"] != "failed";
    let open = before
        .iter()
        .filter_map(|(name, job)| name.strip_prefix("job ").filter(|id| is_open(job) && !held.contains(id)));
    let mut expected: Vec<_> = open.collect();
    // The last of the three in the chain did not exist before the move.
    assert_eq!(runs["repeats"].len(), 2);
    expected.push(ids(&runs["repeats"])[1]);
    let mut ran: Vec<_> = runs.values().flat_map(|runs| ids(runs)).collect();
    ran.sort_unstable();
    expected.sort_unstable();
    assert_eq!(ran, expected);
    assert_eq!(ids(&runs["steps"]), ["z-first", "a-second"]);
    let parent = |id: &str| runs["parents"].iter().find(|run| run["id"] == id).unwrap();
    let values = json!({"ended-kids:half-first": {"from": "half"}, "kids:half-second": {"by": "half-second"}});
    assert_eq!(parent("half")["values"], values);
    assert_eq!(parent("whole")["values"], json!({"ended-kids:whole-first": {"from": "whole"}}));
    assert_eq!(parent("ignoring")["ignored"], json!({"ended-kids:ignoring-first": "the child broke"}));
    assert_eq!(parent("continuing")["failed"], json!({"ended-kids:continuing-first": "the child broke"}));
    if matches!(source, Place::Postgres { .. }) {
        assert_eq!(parent("tidy")["values"]["ended-kids:tidy-first"], json!({"from": "tidy"}));
    }
    client.ok("RetryDlq", json!({"queue": "ended-kids", "jobId": "stuck-first"}));
    let lease = client.take("ended-kids");
    client.ok("ACK", lease);
    assert_eq!(client.take("parents")["id"], "stuck");

    // A repeat adds nothing, even when no trace of the jobs is left.
    QUEUES.into_iter().chain(["spent"]).for_each(|queue| _ = client.ok("Obliterate", json!({"queue": queue})));
    let repeat = report(&mut command(source, target), 0);
    assert_eq!((&repeat["repeat"], &repeat["target"]["waiting"]), (&json!(true), &json!(0)));
    assert!(contents() == untouched, "the source was written");

    // bunqueue still starts on the source, and runs the jobs in the order that semel did.
    let (bunqueue, address) = start(source);
    let theirs = work(address, &["plain", "grouped"]);
    for queue in ["plain", "grouped"] {
        assert_eq!(ids(&runs[queue]), ids(&theirs[queue]));
        assert_eq!(runs[queue], theirs[queue]);
    }
    assert_eq!(ids(&runs["plain"]).iter().collect::<HashSet<_>>().len(), 31);
    drop(bunqueue);
    after_kill();
    assert!(refusal(&mut command(source, target)).contains("before it changed"));
}

#[test]
#[ignore = "needs bunqueue"]
fn stock_workers_finish_all_that_a_killed_bunqueue_left_in_its_file() {
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [source, target] = [&old, &new].map(|folder| Place::File(folder.path().join("the queue?.db")));
    moves_in(
        &source,
        &target,
        || {},
        || {
            let files = files(old.path());
            assert!(files[&old.path().join("the queue?.db-wal")].0.len() > 100_000, "the jobs are not in the log");
            files
        },
    );
}

#[test]
#[ignore = "needs bunqueue and PostgreSQL"]
fn stock_workers_finish_all_that_a_killed_bunqueue_left_in_postgresql() {
    let (server, name) = (setting("SEMEL_TEST_POSTGRES"), format!("bunqueue_{:x}", fastrand::u64(..)));
    psql(&server, &format!("CREATE DATABASE {name}"));
    let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
    let [source, target] = ["shop", "semel"].map(|name| Place::Postgres { url: url.clone(), namespace: name.into() });
    let age_heartbeats = || {
        let sessions = "SELECT count(*) FROM pg_stat_activity
                        WHERE datname = current_database() AND application_name ~ '^bunqueue'";
        eventually("its connections are gone", || psql(&url, sessions) == "0");
        psql(&url, "UPDATE bunqueue_brokers SET heartbeat_at = 0");
    };
    moves_in(&source, &target, age_heartbeats, || psql(&url, "SELECT xmin, xmax, * FROM bunqueue_jobs ORDER BY id"));

    // On the way back, the stale tables must not be taken for the live namespace.
    let folder = tempfile::tempdir().unwrap();
    let (unnamed, file) = (Place::File(url.as_str().into()), Place::File(folder.path().join("queue.db")));
    let message = refusal(&mut command(&unnamed, &file));
    assert!(message.contains("bunqueue:shop, semel:semel; name one with --source-namespace"), "{message}");
    psql(&url, "INSERT INTO bunqueue_schema_migrations VALUES (22, 0)");
    assert!(refusal(&mut command(&source, &file)).contains("has version 22"));
    assert!(files(folder.path()).is_empty());
    psql(&server, &format!("DROP DATABASE {name} WITH (FORCE)"));
}

#[test]
#[ignore = "needs bunqueue"]
fn what_cannot_come_along_is_named_and_the_rest_does() {
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [file, copy] = [&old, &new].map(|folder| folder.path().join("queue.db"));
    let (source, target) = (Place::File(file.clone()), Place::File(copy));
    let (mut bunqueue, address) = start(&source);
    let mut client = Client::connect(address);
    for id in ["sound", "damaged", "spaced", "tireless", "lost", "twice"] {
        client.ok("PUSH", json!({"queue": "q", "jobId": id, "data": 1, "durable": true}));
    }
    client.ok("PUSH", json!({"queue": "q", "jobId": "orphan", "data": 1, "dependsOn": ["lost"], "durable": true}));
    client.ok("Discard", json!({"id": "twice"}));
    client.ok("Cron", json!({"name": "noon", "queue": "q", "data": 1, "schedule": "0 12 * * *"}));
    drop(client);
    kill_process(Pid::from_child(&bunqueue.0), Signal::TERM).unwrap();
    bunqueue.0.wait().unwrap();
    let edit = |sql: &str| rusqlite::Connection::open(&file).unwrap().execute_batch(sql).unwrap();
    edit(
        "UPDATE jobs SET data = x'93' WHERE id = 'damaged'; UPDATE jobs SET queue = 'a b' WHERE id = 'spaced';
         UPDATE jobs SET max_attempts = 99999 WHERE id = 'tireless';
         UPDATE jobs SET id = 'twice', state = 'active' WHERE id = 'lost'; INSERT INTO migrations VALUES (38, 0)",
    );
    assert!(refusal(&mut command(&source, &target)).contains("has version 38"));
    assert!(files(new.path()).is_empty());
    edit("DELETE FROM migrations WHERE version = 38; CREATE TABLE workflow_executions (id TEXT PRIMARY KEY)");

    let untouched = files(old.path());
    assert_eq!(untouched.len(), 1);
    let done = report(command(&source, &target).args(["--timezone", "Asia/Tokyo"]), 1);
    assert!(files(old.path()) == untouched);
    let left = ["damaged in q: its data cannot be read", "spaced in a b: Queue name contains invalid characters"];
    assert_eq!(named(&done, "jobs_left_behind"), left);
    assert_eq!(named(&done, "options_cut"), ["tireless in q: maxAttempts becomes 1000"]);
    assert_eq!(named(&done, "orphaned"), ["orphan in q waits for lost"]);
    assert!(named(&done, "schedules_without_zone").is_empty());
    assert!(done["notes"].as_array().unwrap().iter().any(|note| note["code"] == "workflows"), "{done}");

    let semel = target.serve();
    let mut client = semel.connect();
    assert_eq!(["waiting", "waiting-children", "failed"].map(|state| client.count("q", state)), [2, 1, 1]);
    assert_eq!(client.ok("CronList", json!({}))["crons"][0]["timezone"], "Asia/Tokyo");
    client.ok("RemoveUnprocessedChildren", json!({"id": "orphan"}));
    assert_eq!(client.count("q", "waiting"), 3);
}
