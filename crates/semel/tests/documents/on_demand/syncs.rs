//! What a loss of power could take from a request that has its answer.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use super::{NUMBERED, Server, project, record, serve};
use crate::support::{Desk, Running};
use crate::trace::calls;

const LOG: &str = "ledger.db-wal";

#[test]
#[ignore = "needs strace"]
fn all_but_the_booking_is_synced_in_order_before_the_answer() {
    let desk = project(&[], NUMBERED);
    let traced = "write,writev,pwrite64,fsync,fdatasync,renameat2,linkat";
    let script = format!("exec strace -f -qq -y -e signal=none -e trace={traced} -o trace semel {}", serve(""));
    let server = Server::listening(Running::of(&mut desk.shell(&script)));
    for key in ["A", "B", "C"] {
        server.issue(&record(key)).expect(201);
    }
    server.issue(&json!({"id": "A", "text": "single", "email": "moved@x.test"})).expect(200);
    kill_process(server.running.children()[0], Signal::TERM).unwrap();
    server.running.finish();

    let (mut steps, mut unsynced) = (Vec::new(), BTreeSet::new());
    for call in calls(&desk.read("trace")) {
        let path = call.split(['<', '>']).nth(1).unwrap_or_default();
        let file = if path.contains("/staging/") { "staged" } else { path.rsplit('/').next().unwrap() }.to_owned();
        if call.contains("HTTP/1.1 201") {
            assert!(unsynced.iter().all(|file| file == LOG), "answered without a sync of {unsynced:?}");
            steps.push("answer".to_owned());
        } else if call.contains("HTTP/1.1 200") {
            let since_the_last = steps.rsplit(|step| step == "answer").next().unwrap();
            assert!(!since_the_last.contains(&"staged".into()), "wrote ahead for a key that could be erased meanwhile");
        } else if call.contains("/C.pdf\"") {
            assert!(unsynced.is_empty(), "named without a sync of {unsynced:?}");
            steps.push("name".into());
        } else if path.contains("/out") && call.contains("sync(") {
            unsynced.remove(&file);
            steps.push(file);
        } else if path.contains("/out/") && !path.ends_with("-shm") {
            unsynced.insert(file);
        }
    }
    let named = steps.iter().position(|step| step == "name").unwrap();
    let before: Vec<_> = steps[..named].iter().filter(|step| *step != "staged").collect();
    assert_eq!(before[before.len() - 2..], [LOG, "output.json"]);
    assert_eq!(steps[named + 1..named + 5], ["out", "semel-numbers.jsonl", "SHA256SUMS", "semel-report.json"]);
    assert!(steps[named + 5..named + 7].iter().any(|step| step == LOG), "the booking stayed unsynced: {steps:?}");
}

/// Issues A and B, and loses the booking of B. Returns its receipt.
fn lose_a_booking(desk: &Desk) -> Value {
    let mut server = Server::start(desk, "");
    server.issue(&record("A")).expect(201);
    server.issue(&record("B")).expect(201);
    let receipt = server.get("s/B").expect(200);
    server.running.signal(Signal::KILL);
    server.running.finish();

    // Without its last page, the log's last transaction never happened.
    let log = desk.path("out/.semel").join(LOG);
    let file = fs::File::options().write(true).open(&log).unwrap();
    file.set_len(log.metadata().unwrap().len() - 1).unwrap();
    fs::remove_file(desk.path("out/.semel/ledger.db-shm")).unwrap();
    desk.run("doc show B").assert(0, &["no receipt"]);
    receipt
}

#[test]
fn a_filter_finds_a_document_whose_booking_was_lost() {
    let desk = project(&[], NUMBERED);
    lose_a_booking(&desk);
    desk.run("doc erase --where email=b@x.test --yes").assert(0, &["Erased 1"]);
    assert!(desk.path("out/A.pdf").exists() && !desk.path("out/B.pdf").exists());
    desk.run("verify out").assert(0, &[]);
}

#[test]
fn a_booking_that_is_lost_after_the_answer_is_made_again_as_it_was() {
    let desk = project(&[], NUMBERED);
    let (receipt, files) = (lose_a_booking(&desk), desk.files("out"));
    let server = Server::start(&desk, "");
    assert_eq!(server.get("s/B").expect(200), receipt);
    assert_eq!(desk.files("out"), files);
    assert_eq!(server.issue(&record("C")).expect(201)["number"], "N3");
    desk.run("verify out").assert(0, &[]);
}
