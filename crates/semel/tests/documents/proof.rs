//! What a run leaves for an auditor, and `semel verify`.

use std::fs;

use semel_core::Digest;
use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::support::{Desk, Ran};

#[test]
fn the_sums_list_every_document_ever_issued_and_sha256sum_accepts_them() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    desk.write_items(&["Grün & Söhne\\7,EUR,pins,1.00", "*,EUR,pegs,2.00"]);
    assert_eq!(desk.render(&format!("{ISSUE} --name {{currency}}/{{key}}")), [2, 0, 0]);
    let checked =
        Ran::of(&mut desk.shell("cd out; sha256sum -c SHA256SUMS")).assert(0, &["A.pdf: OK", "EUR/_.pdf: OK"]);
    assert_eq!(checked.stdout.lines().count(), 5);
}

#[test]
fn a_lost_ledger_drops_no_document_from_the_sums() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    fs::remove_file(desk.path("out/C.pdf")).unwrap();
    desk.write_items(&[ROWS[1], "D,EUR,pins,1.00"]);
    for _ in 0..2 {
        desk.render(ISSUE);
        desk.run("verify out").assert(1, &["missing: C.pdf", "3 documents intact; 1 missing, 0 altered, 0 extra"]);
        assert_eq!(desk.report()["documents_in_output"], 4);
    }
}

#[test]
fn a_document_that_only_the_sums_remember_is_still_not_altered() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let sums = desk.read("out/SHA256SUMS");
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    ["out/B.pdf", "out/C.pdf"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    desk.correct("5.00", "6.00");
    desk.run(ISSUE).assert(1, &["1 rendered, 1 reused, 1 rejected", "would alter B.pdf"]);
    assert_eq!(desk.read("out/SHA256SUMS"), sums);
    desk.run(&format!("{ISSUE} --overwrite")).assert(0, &["1 rendered (1 reissued)"]);
    desk.run("verify out").assert(0, &["3 documents intact"]);
}

#[test]
fn a_document_that_is_reissued_under_another_name_is_listed_once() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    desk.render(&format!("{ISSUE} --overwrite --name {{currency}}/{{key}}"));
    desk.run("verify out").assert(0, &["3 documents intact"]);
}

#[test]
fn the_report_has_the_digests_every_record_and_exact_totals() {
    let desk = Desk::with_items(&[&ROWS[..], &["D,EUR,pins,1.00", "D,EUR,pegs,soon"]].concat());
    desk.render(ISSUE);
    let (report, digest) = (desk.report(), |name| json!(Digest::of(desk.read(name))));
    assert_eq!(report["input"]["sha256"], digest("rows.csv"));
    assert_eq!(report["sources"]["t.typ"], json!([digest("t.typ")]));
    assert_eq!(report["sources"]["<fonts>"].as_array().unwrap().len(), 1);
    assert_eq!(report["input"]["rows"], 7);
    assert_eq!(report["records"], json!({"total": 4, "issued": 3, "rejected": 1}));
    assert_eq!(report["totals"]["sums"], json!({"CHF": {"amount": "14.10"}, "EUR": {"amount": "5.30"}}));
}

#[test]
fn totals_follow_what_is_issued_and_a_reissue_replaces_its_amount() {
    let desk = Desk::with_items(&ROWS);
    let totals = |flags: &str| {
        desk.render(&format!("{ISSUE} {flags}"));
        desk.report()["totals"]["sums"].take()
    };
    let first = totals("");
    assert_eq!(totals(""), first, "a repeat adds nothing");
    desk.write_items(&["B,CHF,nuts,900719925474099.31"]);
    assert_eq!(totals(""), first, "a refused change is not counted, and a vanished key still is");
    assert_eq!(totals("--overwrite"), json!({"CHF": {"amount": "900719925474113.41"}, "EUR": {"amount": "0.30"}}));
    assert_eq!(desk.report()["input_totals"]["sums"], json!({"CHF": {"amount": "900719925474099.31"}}));
}

#[test]
fn a_run_without_sums_does_not_lose_the_totals() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let totals = desk.report()["totals"].take();
    desk.render(&ISSUE.replace("--sum amount --by currency", ""));
    desk.write_items(&ROWS[1..2]);
    desk.render(ISSUE);
    assert_eq!(desk.report()["totals"], totals);
}

#[test]
fn verify_needs_no_ledger_and_names_every_missing_altered_and_extra_file() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    desk.run("verify out").assert(0, &["3 documents intact"]);

    fs::rename(desk.path("out/A.pdf"), desk.path("out/Z.pdf")).unwrap();
    let mut bytes = fs::read(desk.path("out/B.pdf")).unwrap();
    bytes[200] ^= 1;
    desk.write("out/B.pdf", bytes);
    desk.write("out/drafts/note.txt", "");
    let found = desk.run("verify out --json").assert(1, &[]).json();
    let extra = ["Z.pdf", "drafts/note.txt"];
    assert_eq!(found, json!({"intact": 1, "missing": ["A.pdf"], "altered": ["B.pdf"], "extra": extra}));
    assert!(!desk.path("out/.semel").exists(), "verify writes nothing");
}

#[test]
fn verify_notices_an_edited_list_and_says_when_there_is_none() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    Ran::of(&mut desk.shell("cd out; rm A.pdf; grep -v A.pdf SHA256SUMS > ../sums; mv ../sums SHA256SUMS"));
    desk.run("verify out").assert(1, &["altered: SHA256SUMS"]);
    desk.run("verify nowhere").assert(2, &["has no SHA256SUMS"]);
}
