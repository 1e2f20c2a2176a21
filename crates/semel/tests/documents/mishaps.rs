//! What goes wrong while a run is under way: its input changes, its ledger is locked, its command misbehaves.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::month::{ISSUE, ROWS};
use crate::support::{Desk, RENDER, Ran, Running, records, wait_until};

const NOTE: &str = r#"echo "$SEMEL_DOCUMENT_KEY" >> sent"#;

fn then(desk: &Desk, words: &str, command: &str) -> Ran {
    Ran::of(desk.command(words).args(["--then", command]))
}

/// How many documents the counts of deliveries speak for.
fn counted(deliveries: &Value) -> u64 {
    let counts = ["sent", "sent_before", "failed", "skipped"].map(|name| deliveries[name].as_u64().unwrap());
    let lists = ["ambiguous", "refused", "no_address"].map(|name| deliveries[name].as_array().unwrap().len() as u64);
    counts.into_iter().chain(lists).sum()
}

#[test]
fn nothing_is_issued_from_an_input_that_changes_during_the_run() {
    for (change, cause) in
        [("cat other.jsonl > rows.jsonl", "was overwritten"), ("truncate -s 3000000 rows.jsonl", "was cut short")]
    {
        let mut rows = records(12);
        rows.iter_mut().for_each(|row| row["unused"] = json!("x".repeat(500_000)));
        let desk = Desk::with(&rows);
        desk.write("other.jsonl", desk.read("rows.jsonl").replace("number", "NUMBER"));
        let command = format!("cat >> delivered; test -e changed || {{ touch changed; {change}; }}");
        then(&desk, RENDER, &command).assert(2, &["rows.jsonl", cause, "while it was being read"]);
        assert!(!desk.read("delivered").contains("NUMBER") && desk.documents("out").len() < 12);
    }
}

#[test]
fn every_document_is_counted_when_the_ledger_is_locked_for_longer_than_a_lease() {
    let desk = Desk::with_items(&ROWS);
    desk.write("hold", "");
    let command = format!("{NOTE}; while [ -e hold ]; do sleep 0.05; done");
    let running = Running::of(desk.command(&format!("{ISSUE} --json")).args(["--then", &command]));
    wait_until("a delivery is under way", || desk.path("sent").exists());
    let other = rusqlite::Connection::open(desk.path("out/.semel/ledger.db")).unwrap();
    other.execute_batch("BEGIN IMMEDIATE").unwrap();
    fs::remove_file(desk.path("hold")).unwrap();
    wait_until("the run has given up on a delivery", || running.log("stderr").contains("delivered"));
    drop(other);

    let deliveries = running.finish().assert(1, &[]).json()["deliveries"].take();
    assert_eq!(counted(&deliveries), 3, "{deliveries}");
    then(&desk, ISSUE, NOTE);
    assert_eq!(desk.read("sent"), "A\nB\nC\n");
}

#[test]
fn a_command_that_hangs_is_ended_and_its_delivery_is_ambiguous() {
    let desk = Desk::with_items(&ROWS[..1]);
    then(&desk, &format!("{ISSUE} --then-timeout 200ms"), "sleep 600").assert(1, &["time-out", "1 ambiguous"]);
    then(&desk, ISSUE, "true").assert(1, &["0 sent,", "1 ambiguous"]);
}

#[test]
fn a_command_that_always_dies_stops_the_run_after_a_few() {
    let desk = Desk::with(&records(20));
    let ran = then(&desk, &format!("{RENDER} --json"), "kill -9 $$").assert(2, &["stopped early", "--keep-going"]);
    let result = ran.json();
    assert_eq!(result["deliveries"]["ambiguous"].as_array().unwrap().len(), 5);
    assert_eq!(counted(&result["deliveries"]), result["documents"]);
    then(&desk, RENDER, "true").assert(1, &["15 sent", "5 ambiguous"]);
}

#[test]
fn only_the_end_of_what_a_command_prints_is_kept() {
    let desk = Desk::with_items(&ROWS);
    then(&desk, ISSUE, "head -c 4000000 /dev/zero; echo queued as 42").assert(0, &["3 sent"]);
    let ledger = rusqlite::Connection::open(desk.path("out/.semel/ledger.db")).unwrap();
    let sql = "SELECT result FROM semel_operations WHERE scope = 'delivery'";
    let kept: Vec<u8> = ledger.query_row(sql, [], |row| row.get(0)).unwrap();
    assert!(kept.len() == 2048 && kept.ends_with(b"queued as 42\n"));
}

#[test]
fn sigterm_reaches_the_command_and_the_rest_wait_for_the_next_run() {
    let desk = Desk::with_items(&ROWS);
    let command = "trap 'exit 75' TERM; touch started; while :; do sleep 0.05; done";
    let mut running = Running::of(desk.command(&format!("{ISSUE} --strict")).args(["--then", command]));
    wait_until("the command runs", || desk.path("started").exists());
    running.signal(Signal::TERM);
    running.finish().assert(2, &["1 failed, 0 ambiguous, 2 not started"]);
    then(&desk, ISSUE, "true").assert(0, &["3 sent"]);
}

#[test]
fn strict_tries_again_only_what_says_that_nothing_was_sent() {
    let row = |id: &str, email: &str| json!({"id": id, "text": "", "email": email});
    let desk = Desk::with(&["0", "75", "65", "66", "1"].map(|code| row(code, "")));
    let (words, command) = (format!("{RENDER} --strict --json"), format!("{NOTE}; exit $SEMEL_DOCUMENT_KEY"));
    for _ in 0..2 {
        let all = then(&desk, &words, &command).assert(1, &[]).json()["deliveries"].take();
        assert_eq!((&all["failed"], &all["refused"], &all["no_address"]), (&json!(1), &json!(["65"]), &json!(["66"])));
        assert!(all["ambiguous"][0]["operation"].as_str().unwrap().starts_with("1@") && counted(&all) == 5);
    }
    desk.write_rows(&[row("66", "kim@example.com")]);
    then(&desk, &words, NOTE);
    assert_eq!(desk.read("sent").split_whitespace().collect::<Vec<_>>(), ["0", "75", "65", "66", "1", "75", "66"]);
}

#[test]
fn a_failed_delivery_is_made_up_for_after_the_template_or_the_date_has_changed() {
    for (flags, addition) in [("", "Thank you."), ("--date 2026-12-01", "")] {
        let desk = Desk::with_items(&ROWS);
        then(&desk, ISSUE, r#"test "$SEMEL_DOCUMENT_KEY" = A"#).assert(1, &["1 sent", "2 failed"]);
        let issued = desk.files("out")["B.pdf"];
        desk.write("t.typ", desk.read("t.typ") + addition);
        // C's record is no longer the one on its page, so its command could not be given the right one.
        desk.correct("nails", "tacks");
        then(&desk, &format!("{ISSUE} {flags}"), NOTE)
            .assert(1, &["3 rejected", "1 sent, 1 sent before", "Issued and not delivered: 1 key (C)"]);
        assert_eq!((desk.read("sent").as_str(), desk.files("out")["B.pdf"]), ("B\n", issued));
    }
}

#[test]
fn a_limited_run_says_that_it_really_delivered() {
    let desk = Desk::with_items(&ROWS);
    let ran = then(&desk, &format!("{ISSUE} --limit 1"), NOTE).assert(0, &["1 document was really delivered"]);
    assert!(!ran.stderr.contains("sample"), "{ran:?}");
}
