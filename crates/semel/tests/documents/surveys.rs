//! What is found out about the whole input before any of it is issued: keys that repeat, and expected figures.

use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::support::{Desk, RENDER, Ran, records};

#[test]
fn in_a_file_no_record_of_a_repeated_key_is_issued_or_delivered() {
    for input in ["rows.csv", "- < rows.csv", "rows.csv --limit 2"] {
        let desk = Desk::with(&[]);
        desk.write("rows.csv", "id,text\nA,bolts\nB,nuts\nA,washers\nA,bolts\nC,pins\nC,#REF!\n");
        let script = format!("semel render {input} --template t.typ --key id --out out --then 'cat >> sent'");
        Ran::of(&mut desk.shell(&script)).assert(1, &["line 2 (A): line 4 has the same key", "add --group"]);
        assert_eq!((desk.documents("out"), desk.read("sent").lines().count()), (vec!["B.pdf".into()], 1), "{input}");
    }
}

#[test]
fn a_limit_does_not_hide_the_rival_of_a_reissue() {
    let desk = Desk::with(&[json!({"id": "A", "text": "issued"})]);
    desk.render(RENDER);
    let issued = desk.files("out")["A.pdf"];
    desk.write_rows(&[("A", "one"), ("B", "b"), ("A", "two")].map(|(id, text)| json!({"id": id, "text": text})));
    for start in ["semel render rows.jsonl", "cat rows.jsonl | semel render -"] {
        let script = format!("{start} --template t.typ --key id --out out --overwrite --limit 1");
        Ran::of(&mut desk.shell(&script)).assert(1, &["line 1 (A): line 3 has the same key", "SPEC-KEY-DUPLICATE"]);
        assert_eq!(desk.files("out")["A.pdf"], issued);
    }
}

#[test]
fn a_row_that_is_there_twice_is_one_document_and_a_note() {
    let desk = Desk::with(&[records(2), records(1)].concat());
    let ran = desk.run(&format!("{RENDER} --expect-documents 2 --json"));
    assert_eq!(ran.assert(0, &["line 3 repeats an earlier row exactly", "--group"]).tally(), [2, 1, 0]);
}

#[test]
fn an_input_with_other_figures_than_expected_leaves_nothing_behind() {
    let desk = Desk::with_items(&ROWS);
    let cases = [
        ("--expect-documents 5", "the number of documents is 3, not 5"),
        ("--expect-sum Amount=19.41", "the sum of amount is 19.40, not 19.41"),
        ("--expect-sum amount=194", "the sum of amount is 19.40, not 194"),
        ("--expect-sum amount=19.40 --expect-sum amount=-19.40", "is 19.40, not -19.40"),
        ("--expect-sum amount=0.30 --limit 1", "is 19.40, not 0.30"),
        ("--expect-documents 0 --dry-run", "is 3, not 0"),
        ("--expect-sum 19.40", "write it like amount=1234.50"),
        ("--expect-sum amount=19,400", "could be 19400 or 19.400"),
        ("--expect-sum amont=19.40", "did you mean \"amount\""),
    ];
    for (flags, cause) in cases {
        desk.run(&format!("{ISSUE} --then false {flags}")).assert(2, &[cause]);
        assert!(!desk.path("out").exists(), "{flags}");
    }
}

#[test]
fn the_figures_are_those_of_the_whole_input_in_every_run() {
    let desk = Desk::with_items(&ROWS);
    let guarded = format!("{ISSUE} --expect-documents 3 --expect-sum amount=19,4");
    assert_eq!(desk.render(&format!("{guarded} --limit 1")), [1, 0, 0]);
    assert_eq!(desk.render(&guarded), [2, 1, 0]);
    assert_eq!(desk.render(&guarded), [0, 3, 0]);
}

#[test]
fn a_pipe_is_read_to_its_end_before_its_first_document() {
    let desk = Desk::with_items(&ROWS);
    let piped = |lines: usize| {
        let render = ISSUE.replace("rows.csv", "-");
        Ran::of(&mut desk.shell(&format!("head -n {lines} rows.csv | semel {render} --expect-sum amount=19.40")))
    };
    piped(5).assert(2, &["is 12.35, not 19.40"]);
    assert!(!desk.path("out").exists());
    piped(6).assert(0, &["3 rendered"]);
}

#[test]
fn what_would_be_rejected_or_left_out_is_not_counted_and_is_named() {
    let desk = Desk::with(&[]);
    desk.write("rows.csv", "id,text,n\nA1,a,1\nA2,b,2\nA1,c,4\nA3,d,8\nTotal,,15\n");
    let render = "render rows.csv --template t.typ --key id --out out";
    let told = ["is 10, not 15", "2 record(s) would be rejected", "the first is line 2", "line 6 is a row of totals"];
    desk.run(&format!("{render} --expect-sum n=15")).assert(2, &told);
    assert_eq!(desk.render(&format!("{render} --expect-sum n=10 --expect-documents 2")), [2, 0, 2]);
}
