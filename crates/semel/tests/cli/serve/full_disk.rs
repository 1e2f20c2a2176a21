//! Deleting when there is no room left. A limit on file size stands in for the disk.
#![cfg(target_os = "linux")]

use rustix::process::{Resource, Rlimit, getrlimit, prlimit};
use serde_json::{Value, json};

use super::harness::{Client, Server, eventually};

/// A broker whose queue `q` has taken all the room that there is, and how many jobs that took.
fn filled(job: &Value, prepare: impl FnOnce(&mut Client)) -> (Server, Client, u64) {
    let server = Server::start(&[]);
    let mut client = server.connect();
    prepare(&mut client);
    prlimit(Some(server.pid()), Resource::Fsize, Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) })
        .unwrap();
    let (mut accepted, job_bytes) = (0, job.to_string().len());
    for count in [100_000 / job_bytes, 1 + 4000 / job_bytes, 1] {
        let push = json!({"queue": "q", "jobs": vec![job; count]});
        let mut replies = std::iter::repeat_with(|| client.try_call("PUSHB", push.clone()).unwrap());
        let refusal = replies.find(|reply| {
            accepted += reply["ids"].as_array().map_or(0, Vec::len) as u64;
            reply["ok"] == false
        });
        assert_eq!(refusal.unwrap()["error"], "Storage is full");
    }
    assert!(accepted > 0);
    (server, client, accepted)
}

#[test]
fn every_way_of_deleting_works_on_a_full_disk_and_makes_room() {
    for (command, bytes) in
        [("Drain", 100), ("Drain", 50_000), ("Obliterate", 100), ("Obliterate", 3000), ("Clean", 900)]
    {
        let job = json!({"data": "x".repeat(bytes)});
        let (mut server, mut client, accepted) = filled(&job, |_| {});
        let reply = client.ok(command, json!({"queue": "q", "state": "waiting", "grace": 0}));
        assert!(command == "Obliterate" || reply["count"] == accepted, "{command} of {accepted}: {}", reply["count"]);
        eventually("the room is found", || client.ok("StorageStatus", json!({}))["data"]["diskFull"] == false);
        client.ok("PUSHB", json!({"queue": "q", "jobs": [job]}));

        server.stop();
        let verdict =
            rusqlite::Connection::open(server.db()).unwrap().query_row("PRAGMA integrity_check", [], |row| row.get(0));
        assert_eq!(verdict, Ok("ok".to_owned()));
        assert_eq!(Server::on(&server.db()).connect().count("q", "waiting"), 1);
    }
}

#[test]
fn a_schedule_that_cannot_add_its_job_does_not_stop_deleting() {
    let schedule = json!({"name": "s", "queue": "other", "data": "x".repeat(20_000), "repeatEvery": 1000});
    let (_server, mut client, accepted) = filled(&json!({"data": "x".repeat(500)}), |client| {
        client.ok("Cron", schedule);
    });
    let due = client.ok("CronGet", json!({"name": "s"}))["cron"]["nextRun"].as_i64().unwrap();
    eventually("its tick is due", || jiff::Timestamp::now().as_millisecond() > due);
    assert_eq!(client.ok("Drain", json!({"queue": "q"}))["count"], accepted);
}
