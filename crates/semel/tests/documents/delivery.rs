//! `--then`: once for each committed document, and never on a guess.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::month::{ISSUE, ROWS};
use crate::support::{Desk, Ran, Running, wait_until};

/// Notes each attempt. A file `fail-KEY` or `hang-KEY` decides how it ends.
const MAIL: &str = r#"
cat > "stdin-$SEMEL_DOCUMENT_KEY"
test -s "$SEMEL_DOCUMENT"
echo "$SEMEL_DOCUMENT_KEY/$SEMEL_REVISION $SEMEL_PROVIDER_KEY" >> attempts
if [ -e "hang-$SEMEL_DOCUMENT_KEY" ]; then sleep 600; fi
test ! -e "fail-$SEMEL_DOCUMENT_KEY"
"#;

fn mail(desk: &Desk, flags: &str) -> Command {
    let mut command = desk.command(&format!("{ISSUE} {flags}"));
    command.args(["--then", &format!("set -e{MAIL}")]);
    command
}

/// Each attempt's `KEY/REVISION` and provider key.
fn attempts(desk: &Desk) -> Vec<(String, String)> {
    let log = fs::read_to_string(desk.path("attempts")).unwrap_or_default();
    log.lines().filter_map(|line| line.split_once(' ')).map(|(what, key)| (what.into(), key.into())).collect()
}

fn attempted(desk: &Desk) -> String {
    attempts(desk).into_iter().map(|(what, _)| what).collect::<Vec<_>>().join(" ")
}

#[test]
fn each_document_is_delivered_once_with_its_receipt_and_record() {
    let desk = Desk::with_items(&ROWS[..3]);
    desk.render(ISSUE);
    desk.write_items(&ROWS);
    Ran::of(&mut mail(&desk, "")).assert(0, &["3 sent, 0 sent before"]);
    desk.write_items(&ROWS.into_iter().rev().collect::<Vec<_>>());
    Ran::of(&mut mail(&desk, "--then-jobs 4")).assert(0, &["0 sent, 3 sent before"]);
    assert_eq!(attempted(&desk), "A/1 B/1 C/1");

    let stdin: Value = serde_json::from_str(&desk.read("stdin-A")).unwrap();
    assert_eq!(stdin["receipt"]["sha256"], json!(desk.files("out")["A.pdf"]));
    assert_eq!(stdin["record"]["lines"][1]["item"], "washers");
    assert_eq!((&stdin["key"], &stdin["revision"]), (&json!("A"), &json!(1)));
}

#[test]
fn a_document_that_failed_is_not_delivered_and_a_reissued_one_is_once_more() {
    let desk = Desk::with_items(&["A,EUR,bolts,1.00", "B,EUR,nuts,soon"]);
    Ran::of(&mut mail(&desk, "")).assert(1, &["1 sent"]);
    desk.write_items(&["A,EUR,bolts,2.00", "B,EUR,nuts,3.00"]);
    Ran::of(&mut mail(&desk, "")).assert(1, &["1 sent", "would alter A.pdf"]);
    assert_eq!(attempted(&desk), "A/1 B/1");

    for sent in ["1 sent", "0 sent"] {
        Ran::of(&mut mail(&desk, "--overwrite")).assert(0, &[sent]);
    }
    desk.correct("2.00", "1.00");
    Ran::of(&mut mail(&desk, "--overwrite")).assert(0, &["1 sent"]);
    assert_eq!(attempted(&desk), "A/1 B/1 A/2 A/3");
    let attempts = attempts(&desk);
    assert_ne!(attempts[0].1, attempts[3].1, "a provider would drop the third revision, which has the first's bytes");
}

#[test]
fn a_command_that_fails_is_tried_by_the_next_run_with_the_same_provider_key() {
    let desk = Desk::with_items(&ROWS);
    desk.write("fail-B", "");
    Ran::of(&mut mail(&desk, "")).assert(1, &["2 sent", "1 failed", "not delivered: B"]);
    fs::remove_file(desk.path("fail-B")).unwrap();
    Ran::of(&mut mail(&desk, "")).assert(0, &["1 sent, 2 sent before"]);
    assert_eq!(attempted(&desk), "A/1 B/1 C/1 B/1");
    assert_eq!(attempts(&desk)[1], attempts(&desk)[3]);
}

#[test]
fn deliveries_in_flight_at_a_crash_wait_for_the_commands_that_settle_them() {
    let desk = Desk::with_items(&[ROWS[0], "it's B,EUR,nuts,5.00", ROWS[3]]);
    let hangs = ["hang-A", "hang-it's B"];
    hangs.iter().for_each(|name| desk.write(name, ""));
    let mut running = Running::of(&mut mail(&desk, "--then-jobs 2"));
    wait_until("two deliveries are in flight", || attempts(&desk).len() == 2);
    running.signal(Signal::KILL);
    running.finish();
    hangs.iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());

    Ran::of(&mut mail(&desk, "")).assert(1, &["1 sent", "2 ambiguous", "semel once resolve"]);
    let deliveries = Ran::of(&mut mail(&desk, "--json")).assert(1, &[]).json()["deliveries"].take();
    assert_eq!((attempts(&desk).len(), &deliveries["sent"]), (3, &json!(0)));

    let ambiguous = &deliveries["ambiguous"];
    assert!(desk.read("attempts").contains(&format!("A/1 {}", ambiguous[0]["provider_key"].as_str().unwrap())));
    for command in [&ambiguous[0]["if_sent"], &ambiguous[1]["if_not_sent"]] {
        Ran::of(&mut desk.shell(command.as_str().unwrap())).assert(0, &[]);
    }
    Ran::of(&mut mail(&desk, "")).assert(0, &["1 sent, 2 sent before, 0 failed, 0 ambiguous"]);
    let log = desk.read("attempts");
    let again = log.lines().last().unwrap();
    assert!(again.starts_with("it's B/1") && log.matches(again).count() == 2, "{log}");
}

#[test]
fn a_script_that_is_killed_is_ambiguous_though_the_shell_survives() {
    let desk = Desk::with_items(&ROWS[..1]);
    desk.write("dying", "echo A/1 - >> attempts; kill -9 $$");
    for _ in 0..2 {
        Ran::of(desk.command(ISSUE).args(["--then", "sh dying; exit"])).assert(1, &["0 failed, 1 ambiguous"]);
    }
    assert_eq!(attempted(&desk), "A/1");
}

#[test]
fn a_file_that_was_altered_in_place_is_not_delivered() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let mut bytes = fs::read(desk.path("out/B.pdf")).unwrap();
    bytes[100] ^= 1;
    fs::write(desk.path("out/B.pdf"), bytes).unwrap();
    Ran::of(&mut mail(&desk, "")).assert(1, &["2 sent", "1 failed", "B.pdf is not what was issued"]);
    fs::remove_file(desk.path("out/B.pdf")).unwrap();
    Ran::of(&mut mail(&desk, "")).assert(0, &["1 sent, 2 sent before"]);
    assert_eq!(attempted(&desk), "A/1 C/1 B/1");
}

#[test]
fn undelivered_documents_are_named_when_the_input_lacks_them() {
    let desk = Desk::with_items(&ROWS[..3]);
    desk.write("fail-B", "");
    Ran::of(&mut mail(&desk, "")).assert(1, &["1 sent", "1 failed"]);
    desk.write_items(&ROWS);
    desk.render(ISSUE);
    desk.write_items(&["D,EUR,pins,1.00"]);
    Ran::of(&mut mail(&desk, "")).assert(0, &["1 sent", "no delivery for 2 keys (B, C)"]);
}

#[test]
fn documents_that_the_ledger_has_no_record_of_need_an_explicit_flag() {
    for (were, expected) in [("sent", "C/1"), ("unsent", "A/1 B/1 C/1")] {
        let desk = Desk::with_items(&ROWS[..3]);
        desk.render(ISSUE);
        fs::remove_dir_all(desk.path("out/.semel")).unwrap();
        desk.write_items(&ROWS);
        Ran::of(&mut mail(&desk, "")).assert(2, &["2 document", "A.pdf", "--unrecorded"]);
        // Rebuilding the ledger must not make it claim to know.
        assert_eq!(desk.render(ISSUE), [1, 2, 0]);
        Ran::of(&mut mail(&desk, "")).assert(2, &["2 document", "--unrecorded"]);
        assert_eq!(attempted(&desk), "");

        Ran::of(&mut mail(&desk, &format!("--unrecorded {were}"))).assert(0, &[]);
        Ran::of(&mut mail(&desk, "")).assert(0, &["0 sent"]);
        assert_eq!(attempted(&desk), expected);
    }
}

#[test]
fn a_key_is_never_shell_code() {
    let desk = Desk::with_items(&["$(touch owned);`touch owned`,EUR,bolts,1.00"]);
    Ran::of(&mut mail(&desk, "")).assert(0, &["1 sent"]);
    assert!(!desk.path("owned").exists());
}
