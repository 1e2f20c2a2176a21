//! A second file: documents are known by their keys, and none that is issued changes by accident.

use std::fs;

use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::support::Desk;

#[test]
fn a_second_file_renders_only_what_is_new_or_fixed_and_closes_those_rejects() {
    let desk = Desk::with_items(&[&ROWS[..], &["D,EUR,pins,1.00", "D,EUR,pegs,#REF!", "E,EUR,tacks,1,00"]].concat());
    desk.run(ISSUE).assert(1, &["3 rendered", "2 rejected", "line 8 (D)", "line 9 (E)", "out/semel-rejects.csv"]);
    assert_eq!(desk.documents("out"), ["A.pdf", "B.pdf", "C.pdf"], "no invoice goes out a line short");
    let issued = desk.identity("out/A.pdf");

    let mut rows = [&ROWS[..], &["D,EUR,pins,1.00", "D,EUR,pegs,2.00", "E,EUR,tacks,1,00", "F,EUR,glue,3.00"]].concat();
    rows.reverse();
    desk.write_items(&rows);
    assert_eq!(desk.render(ISSUE), [2, 3, 1]);
    assert_eq!(desk.identity("out/A.pdf"), issued);
    let open = desk.open_rejects();
    assert!(open.len() == 1 && open[0].starts_with(r#""3","E","ROW-RAGGED""#), "{open:?}");
}

#[test]
fn a_file_of_fixes_alone_closes_its_rejects_and_leaves_the_others_open() {
    let desk = Desk::with_items(&["A,EUR,bolts,soon", "B,EUR,nuts,soon"]);
    assert_eq!(desk.render(ISSUE), [0, 0, 2]);
    desk.write_items(&["A,EUR,bolts,1.00"]);
    desk.run(ISSUE).assert(0, &["1 rendered", "Still open from earlier inputs: 1 reject"]);
    assert!(matches!(&desk.open_rejects()[..], [only] if only.contains(r#""B""#)));
    desk.run(&format!("{ISSUE} --dismiss-old-rejects")).assert(0, &[]);
    assert!(desk.open_rejects().is_empty());
}

#[test]
fn a_revision_names_what_changed_and_not_what_only_moved() {
    let desk = Desk::with_items(&["A,EUR,bolts,1.00", "A,EUR,nuts,2.00"]);
    desk.render(ISSUE);
    desk.write_items(&["A,EUR,nuts,2.50", "A,EUR,bolts,1.00"]);
    desk.render(&format!("{ISSUE} --overwrite"));
    assert_eq!(desk.run("doc show A --out out --json").json()["revisions"][1]["changed"], json!(["amount"]));
}

#[test]
fn a_document_that_is_made_again_from_a_resorted_file_has_its_issued_bytes() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let issued = desk.files("out")["A.pdf"];
    fs::remove_file(desk.path("out/A.pdf")).unwrap();
    desk.write_items(&ROWS.into_iter().rev().collect::<Vec<_>>());
    assert_eq!(desk.render(ISSUE), [1, 2, 0]);
    assert_eq!(desk.files("out")["A.pdf"], issued);
}

#[test]
fn a_record_that_would_alter_a_document_is_refused_by_the_names_of_what_changed() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let sums = desk.read("out/SHA256SUMS");

    desk.correct("washers,0.20", "rings,0.25");
    desk.run(ISSUE).assert(1, &["(A): it would alter A.pdf", "Changed: amount, item.", "--overwrite"]);
    desk.write_items(&ROWS[..4]);
    desk.run(ISSUE).assert(1, &["(C): it would alter C.pdf", "the number of lines, from 2 to 1"]);
    desk.write_items(&ROWS);
    let template = desk.read("t.typ");
    desk.write("t.typ", format!("{template} Thank you."));
    desk.run(ISSUE).assert(1, &["3 rejected", "Changed: t.typ."]);

    desk.write("t.typ", format!("{template}// A comment changes no document.\n"));
    assert_eq!(desk.render(ISSUE), [0, 3, 0]);
    assert_eq!((desk.read("out/SHA256SUMS"), desk.open_rejects()), (sums, vec![]));
    desk.run("verify out").assert(0, &[]);
}

#[test]
fn overwrite_reissues_only_what_changed_and_keeps_the_history() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    let (untouched, mut history) = (desk.identity("out/A.pdf"), Vec::new());
    for (from, to) in [("5.00", "6.00"), ("6.00", "5.00")] {
        history.push(json!({"file": "B.pdf", "sha256": desk.files("out")["B.pdf"]}));
        desk.correct(from, to);
        desk.run(&format!("{ISSUE} --overwrite")).assert(0, &["1 rendered (1 reissued), 2 reused"]);
        assert_eq!(desk.report()["superseded"], json!({"B": history}));
        desk.run("verify out").assert(0, &[]);
    }
    assert_eq!(desk.identity("out/A.pdf"), untouched);
    assert_eq!(desk.render(ISSUE), [0, 3, 0]);
}

#[test]
fn keys_that_have_vanished_are_reported_and_their_documents_stay() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    desk.write_items(&["B,EUR,nuts,soon"]);
    desk.run(ISSUE).assert(1, &["not in this input: 2 keys (A, C)"]);
    assert_eq!(desk.report()["vanished_keys"], json!(["A", "C"]));
    desk.run("verify out").assert(0, &["3 documents intact"]);
}

#[test]
fn a_bad_row_whose_key_cannot_be_read_stops_the_run_before_any_document() {
    let desk = Desk::with_items(&[&ROWS[..], &["#N/A,EUR,screws,1.00"]].concat());
    desk.run(ISSUE).assert(2, &["line 7"]);
    assert!(desk.documents("out").is_empty());
}

#[test]
fn no_cell_of_the_rejects_becomes_a_formula() {
    let keys = ["=1+1", "+1", "-1+1", "@SUM(A1)", "x;=2"];
    let rows = keys.map(|key| format!("{key},EUR,bolts,=3+3"));
    let desk = Desk::with_items(&rows.each_ref().map(String::as_str));
    assert_eq!(desk.render(ISSUE), [0, 0, 5]);
    assert!(desk.read("out/semel-rejects.csv").starts_with('\u{feff}'), "a spreadsheet must know it for UTF-8");
    let written: Vec<_> = desk.open_rejects().iter().map(|line| line.split('"').nth(3).unwrap().to_owned()).collect();
    assert_eq!(written, ["'=1+1", "'+1", "'-1+1", "'@SUM(A1)", "x;'=2"]);
}
