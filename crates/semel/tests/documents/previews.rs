//! Before anything is issued: dry runs, samples, and giving up early.

use std::fs;

use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::support::{Desk, RENDER, records};

#[test]
fn a_first_dry_run_renders_everything_and_creates_nothing() {
    let mut rows = records(3);
    rows[2]["fault"] = json!("fail");
    let desk = Desk::with(&rows);
    let before = desk.files("");
    desk.run(&format!("{RENDER} --dry-run --then false")).assert(1, &["2 new", "1 rejected", "line 3", "on purpose"]);
    assert!(!desk.path("out").exists());
    assert_eq!(desk.files(""), before);
}

#[test]
fn a_dry_run_tells_new_reused_changed_and_rejected_apart_and_the_real_run_agrees() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    desk.write_items(&[ROWS[0], ROWS[2], "B,EUR,nuts,6.00", "D,EUR,pins,1.00", "E,EUR,pegs,soon"]);
    let state = || (desk.files("out"), fs::read(desk.path("out/.semel/ledger.db")).unwrap());
    let before = state();

    for (flag, total) in [("", "1.30"), ("--overwrite", "7.30")] {
        let told = ["1 new, 1 reused, 1 changed, 1 rejected", total, "Nothing was written", "(C)"];
        desk.run(&format!("{ISSUE} --dry-run {flag}")).assert(1, &told);
    }
    let foretold = desk.run(&format!("{ISSUE} --dry-run --overwrite --json")).json();
    assert_eq!(foretold["rejects"][0]["line"], 6);
    assert_eq!(state(), before);

    let happened = desk.run(&format!("{ISSUE} --overwrite --json")).json();
    for field in ["rendered", "reissued", "reused", "rejected", "vanished_keys", "input_totals", "totals"] {
        assert_eq!(foretold[field], happened[field], "{field}");
    }
}

#[test]
fn samples_are_whole_documents_which_the_full_run_reuses() {
    let desk = Desk::with_items(&ROWS);
    desk.run(&format!("{ISSUE} --limit 1")).assert(0, &["1 rendered", "0.30", "Leave out --limit"]);
    assert_eq!((desk.documents("out"), &desk.report()["ending"]), (vec!["A.pdf".into()], &json!("limited")));
    assert_eq!(desk.render(ISSUE), [2, 1, 0]);
    assert_eq!(desk.run(&format!("{ISSUE} --limit 1 --json")).json()["vanished_keys"], json!([]));
}

#[test]
fn a_run_in_which_nearly_everything_fails_stops_early_and_says_why() {
    let rows: Vec<_> = (0..3000).map(|n| format!("K{n},EUR,bolts,soon")).collect();
    let desk = Desk::with_items(&rows.iter().map(String::as_str).collect::<Vec<_>>());
    for flag in ["--dry-run", ""] {
        let ran = desk.run(&format!("{ISSUE} --json {flag}")).assert(2, &["nearly everything fails", "--keep-going"]);
        assert!(ran.tally()[2] < 1000 && ran.stderr.lines().last().unwrap().contains("soon"), "{ran:?}");
    }
    assert_eq!(desk.render(&format!("{ISSUE} --keep-going")), [0, 0, 3000]);
}

#[test]
fn a_misspelt_column_stops_the_run_and_lists_the_columns() {
    let desk = Desk::with_items(&ROWS);
    for right in ["--key invoice", "--column amount", "--sum amount", "--by currency"] {
        let ran = desk.run(&ISSUE.replace(right, &format!("{right}x"))).assert(2, &["did you mean"]);
        assert!(ran.stderr.to_lowercase().contains(r#""currency", "item", "amount""#), "{ran:?}");
    }
    assert!(!desk.path("out").exists());
}
