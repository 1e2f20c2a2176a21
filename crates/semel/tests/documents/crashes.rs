//! However a run ends, the same command ends with the files of an undisturbed one.

use std::collections::BTreeMap;
use std::fs;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use semel_core::Digest;
use serde_json::{Value, json};

use crate::support::{Desk, RENDER, Ran, Running, records, wait_until};

fn rows(count: usize) -> Vec<Value> {
    let mut rows = records(count);
    rows.iter_mut().step_by(17).for_each(|row| row["fault"] = json!("fail"));
    rows
}

fn undisturbed(rows: &[Value]) -> BTreeMap<String, Digest> {
    let desk = Desk::with(rows);
    desk.render(RENDER);
    desk.files("out")
}

#[track_caller]
fn assert_only_whole_documents(desk: &Desk, whole: &BTreeMap<String, Digest>) {
    for (name, digest) in desk.files("out") {
        assert!(whole.contains_key(&name), "{name} is a stray file");
        assert!(!name.ends_with(".pdf") || whole[&name] == digest, "{name} is partial");
    }
}

#[track_caller]
fn assert_resumes(desk: &Desk, whole: &BTreeMap<String, Digest>) {
    assert_only_whole_documents(desk, whole);
    let there: Vec<_> = desk.documents("out").iter().map(|name| format!("out/{name}")).collect();
    let identities = || there.iter().map(|name| desk.identity(name)).collect::<Vec<_>>();
    let before = identities();
    let [_, reused, _] = desk.render(RENDER);
    assert_eq!(&desk.files("out"), whole);
    assert_eq!((reused, identities()), (there.len() as u64, before), "a document was written twice");
    assert_eq!(fs::read_dir(desk.path("out/.semel/staging")).unwrap().count(), 0);
}

/// A run that has committed something and is far from its end, which a last record that hangs puts off.
fn midway(desk: &Desk) -> Running {
    let mut running = desk.start(&format!("{RENDER} --timeout 1h"));
    wait_until("a document is committed", || !desk.documents("out").is_empty() || running.has_ended());
    running
}

#[test]
fn kills_at_random_moments_lose_and_double_nothing() {
    let rows = rows(160);
    let whole = undisturbed(&rows);
    let mut random = fastrand::Rng::with_seed(2026);
    let mut kills_midway = 0;
    for _ in 0..3 {
        let desk = Desk::with(&rows);
        for _ in 0..4 {
            // The moment is a random way past a sign of progress, so that it falls inside the run on any machine.
            let (sign, documents) = (random.u8(..3), desk.documents("out").len());
            let mut running = desk.start(RENDER);
            wait_until("the run shows progress", || {
                let is_staging = || fs::read_dir(desk.path("out/.semel/staging")).is_ok_and(|dir| dir.count() > 0);
                let has_shown = match sign {
                    0 => desk.path("out/.semel/ledger.db").exists(),
                    1 => is_staging(),
                    _ => desk.documents("out").len() > documents,
                };
                has_shown || running.has_ended()
            });
            let scale = 1 << random.u32(..17);
            thread::sleep(Duration::from_micros(random.u64(..scale)));
            running.signal(Signal::KILL);
            kills_midway += u32::from(running.finish().code.is_none() && !desk.documents("out").is_empty());
            assert_only_whole_documents(&desk, &whole);
        }
        assert_resumes(&desk, &whole);
    }
    assert!(kills_midway >= 3, "only {kills_midway} kills fell inside a run");
}

#[test]
fn ctrl_c_stops_cleanly_and_a_second_run_on_the_folder_is_refused() {
    let mut rows = rows(12);
    let whole = undisturbed(&rows);
    let desk = Desk::with(&rows);
    rows.push(json!({"id": "last", "text": "", "fault": "hang"}));
    desk.write_rows(&rows);

    let mut first = midway(&desk);
    desk.run(RENDER).assert(2, &["another run"]);
    first.signal(Signal::INT);
    first.finish().assert(2, &["run the same command again"]);
    desk.run("verify out").assert(0, &["0 missing, 0 altered, 0 extra"]);

    desk.write_rows(&rows[..12]);
    assert_resumes(&desk, &whole);
}

#[test]
fn writes_that_fail_for_want_of_room_lose_and_double_nothing() {
    let rows = rows(80);
    let whole = undisturbed(&rows);
    // In blocks of 512 bytes: too little for the ledger to be made, and then for its log at several points.
    for blocks in [1, 100, 130, 200] {
        let desk = Desk::with(&rows);
        let script = format!("trap '' XFSZ; ulimit -f {blocks}; exec semel {RENDER}");
        Ran::of(&mut desk.shell(&script)).assert(2, &["error: "]);
        assert_resumes(&desk, &whole);
    }
}
