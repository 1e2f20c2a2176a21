//! From one store of ours to another.

use std::fs;
use std::process::Stdio;

use serde_json::{Value, json};

use super::everything::{assert_same, describe, fill};
use super::{Place, command, files, report};
use crate::harness::{lease, refusal};

/// Moves everything along `places`, the first of which is filled here. Its broker is killed.
fn moves_through(places: &[Place]) {
    let broker = places[0].serve();
    let mut client = broker.connect();
    fill(&mut client);
    client.push("across", json!(1));
    let running = lease(&client.ok("PULL", json!({"queue": "across", "owner": "test", "lockTtl": 600_000})));
    let step = |lease: &Value| json!({"id": lease["id"], "token": lease["token"], "name": "charge", "call": 1});
    assert_eq!(client.ok("BeginStep", step(&running))["state"], "run");
    let mut end = step(&running);
    (end["outcome"], end["result"]) = ("done".into(), "paid".into());
    client.ok("EndStep", end);
    let keyed = json!({"queue": "across", "data": 2, "opKey": "key"});
    let first = client.ok("PUSH", keyed.clone())["id"].take();
    let before = describe(&mut client);
    drop(broker);

    for pair in places.windows(2) {
        let done = report(&mut command(&pair[0], &pair[1]), 0);
        assert_eq!((&done["source"], &done["source"]["active"]), (&done["target"], &json!(3)));
    }
    let last = &places[places.len() - 1];
    let broker = last.serve();
    let mut client = broker.connect();
    assert_same(&before, &describe(&mut client));
    // Leases, steps and operation keys come along too.
    client.ok("MoveToWait", running.clone());
    client.ok("ChangePriority", json!({"id": running["id"], "priority": 1}));
    let again = client.take("across");
    assert_eq!(client.ok("BeginStep", step(&again))["result"], "paid");
    client.ok("ACK", again);
    assert_eq!(client.ok("PUSH", keyed)["id"], first);
    assert_eq!(report(&mut command(&places[0], last), 0)["repeat"], true);
    assert_eq!([client.count("across", "completed"), client.count("across", "waiting")], [1, 1]);
}

#[test]
fn a_file_moves_whole_with_what_its_log_holds() {
    let [old, new] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    moves_through(&[&old, &new].map(|folder| Place::File(folder.path().join("queue.db"))));
    let (source, untouched) = (Place::File(old.path().join("queue.db")), files(old.path()));
    report(&mut command(&source, &Place::File(new.path().join("other.db"))), 0);
    assert!(files(old.path()) == untouched, "the source was written");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_store_moves_to_postgresql_and_back() {
    let folder = tempfile::tempdir().unwrap();
    let [first, last] = ["first.db", "last.db"].map(|name| Place::File(folder.path().join(name)));
    moves_through(&[first, Place::namespace(), last]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_namespace_with_a_broker_on_it_is_neither_read_nor_filled() {
    let (folder, namespace) = (tempfile::tempdir().unwrap(), Place::namespace());
    let [empty, new] = ["empty.db", "new.db"].map(|name| Place::File(folder.path().join(name)));
    empty.serve().stop();
    let broker = namespace.serve();
    broker.connect().ok("RegisterWorker", json!({"name": "early", "queues": []}));
    std::thread::scope(|scope| {
        for (source, target) in [(&namespace, &new), (&empty, &namespace)] {
            scope.spawn(move || assert!(refusal(&mut command(source, target)).contains("is in use")));
        }
    });
}

#[test]
fn only_an_idle_source_goes_into_an_idle_and_empty_target() {
    let folder = tempfile::tempdir().unwrap();
    let [source, target, busy, text] =
        ["source", "target", "busy", "text"].map(|name| Place::File(folder.path().join(name)));
    let says = |from: &Place, into: &Place, words: &str| {
        let message = refusal(&mut command(from, into));
        assert!(message.contains(words), "{message}");
    };
    says(&source, &target, "cannot read");
    fs::write(folder.path().join("text"), "not a database, though long enough for the header of one ".repeat(9))
        .unwrap();
    says(&text, &target, "holds no queue");
    let mut broker = source.serve();
    broker.connect().push("q", json!(1));
    says(&source, &target, "source is in use");
    broker.stop();
    says(&source, &text, "is not a semel queue");
    let nowhere = Place::File(folder.path().join("missing/queue.db"));
    assert!(refusal(command(&source, &nowhere).arg("--dry-run")).contains("cannot read the folder of"));
    says(&source, &source, "source");
    assert_eq!(report(command(&source, &target).arg("--dry-run"), 0)["target"]["waiting"], 1);
    assert!(!folder.path().join("target").exists());

    let mut broker = busy.serve();
    says(&source, &busy, "busy is in use");
    broker.connect().push("own", json!(1));
    broker.stop();
    says(&source, &busy, "does not merge");

    // One on which a broker has only been started is empty.
    target.serve().stop();
    let output = command(&source, &target).output().unwrap();
    let said = String::from_utf8(output.stdout).unwrap();
    assert!(
        output.status.success() && said.contains("SOURCE  TARGET") && said.contains("imported 1 job from"),
        "{said}"
    );
    let mut broker = source.serve();
    broker.connect().push("q", json!(2));
    broker.stop();
    says(&source, &target, "before it changed");
    assert_eq!(target.serve().connect().count("q", "waiting"), 1);
}

#[test]
fn an_import_that_is_killed_leaves_nothing_and_can_be_run_again() {
    let folder = tempfile::tempdir().unwrap();
    let [source, target] = ["source", "target"].map(|name| Place::File(folder.path().join(name)));
    let mut broker = source.serve();
    // Far more than SQLite's cache, so that the transaction reaches the log long before it ends.
    let (mut client, data) = (broker.connect(), json!("x".repeat(1 << 20)));
    (0..60).for_each(|_| _ = client.push("q", data.clone()));
    broker.stop();

    let log = folder.path().join("target-wal");
    let mut import = command(&source, &target).stdout(Stdio::null()).spawn().unwrap();
    while log.metadata().map_or(0, |log| log.len()) < 1 << 20 && import.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    import.kill().unwrap();
    import.wait().unwrap();
    let found = target.serve().connect().count("q", "waiting");
    assert!([0, 60].contains(&found), "{found}");
    assert_eq!(report(&mut command(&source, &target), 0)["repeat"], found == 60);
    assert_eq!(target.serve().connect().count("q", "waiting"), 60);
}
