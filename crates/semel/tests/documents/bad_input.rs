//! Faults in the template stop a run before it starts. Faults in a row cost that row.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::{Desk, RENDER, TEMPLATE, records};

#[test]
fn a_template_that_does_not_parse_stops_the_run_before_any_row() {
    let desk = Desk::with(&records(2));
    desk.write("t.typ", "Dear customer,\n#let total = (1 +\n");
    desk.run(RENDER).assert(2, &["t.typ:2", "unclosed delimiter"]);
    assert!(!desk.path("out").exists());
}

#[test]
fn each_bad_row_is_a_reject_with_line_key_and_cause_and_the_rest_finish() {
    let desk = Desk::with(&[]);
    let rows = [
        r#"{"id": "good", "text": "a"}"#,
        r#"{"id": "torn", "text": "#,
        r#"{"id": "short"}"#,
        r#"{"id": "fails", "text": "a", "fault": "fail"}"#,
        r#"{"id": "thai", "text": "สมชาย"}"#,
        r#"{"text": "no key"}"#,
        r#"{"id": "good", "text": "a"}"#,
        r#"{"id": "twice", "text": "a"}"#,
        r#"{"id": "twice", "text": "b"}"#,
        r##"{"id": "code", "text": "#panic(\"ran\") $ ] *"}"##,
    ];
    desk.write("rows.jsonl", rows.join("\n"));
    let ran = desk.run(&format!("{RENDER} --json")).assert(1, &["out/semel-rejects.csv"]);
    assert_eq!(ran.tally(), [2, 1, 7]);
    assert_eq!(desk.documents("out"), ["code.pdf", "good.pdf"]);

    let rejects = desk.read("out/semel-rejects.csv");
    let expected = [
        (r#""2","#, "JSON"),
        (r#""3","short""#, "text"),
        (r#""4","fails""#, "on purpose"),
        (r#""5","thai""#, "ส"),
        (r#""6","#, "id"),
        (r#""8","twice""#, "line 9"),
        (r#""9","twice""#, "line 8"),
    ];
    for (start, cause) in expected {
        let reject = rejects.split_once(&format!("\n{start}")).and_then(|(_, rest)| rest.split("\"\n").next());
        assert!(reject.is_some_and(|reject| reject.contains(cause)), "{start} {cause} in {rejects}");
    }

    assert_eq!(desk.render(RENDER), [0, 3, 7]);
    assert_eq!(desk.read("out/semel-rejects.csv"), rejects, "rejects are not doubled");
}

#[test]
fn an_unknown_font_family_is_reported_once() {
    let desk = Desk::with(&records(8));
    desk.write("t.typ", format!("#set text(font: \"No Such Sans\"){TEMPLATE}"));
    let ran = desk.run(RENDER).assert(0, &["8 rendered"]);
    assert_eq!(ran.stderr.to_lowercase().matches("no such sans").count(), 1, "{ran:?}");
}

#[test]
fn other_bytes_under_a_documents_name_are_kept_unless_overwritten() {
    let desk = Desk::with(&records(2));
    desk.write("out/R0000.pdf", "somebody else's");
    desk.run(RENDER).assert(1, &["SPEC-COMMIT-409", "1 rendered"]);
    assert_eq!(desk.read("out/R0000.pdf"), "somebody else's");
    assert_eq!(desk.render(&format!("{RENDER} --overwrite")), [1, 1, 0]);
    desk.run("verify out").assert(0, &["2 documents intact"]);
}

#[test]
fn nothing_is_written_through_a_link() {
    let desk = Desk::with(&[json!({"id": "a", "text": "linked"}), json!({"id": "b", "text": "plain"})]);
    desk.write("secret/kept", "kept");
    desk.write("out/plain/note", "");
    symlink(desk.path("secret"), desk.path("out/linked")).unwrap();
    symlink(desk.path("secret/kept"), desk.path("out/plain/b.pdf")).unwrap();
    desk.run(&format!("{RENDER} --name {{text}}/{{key}}.pdf --overwrite")).assert(1, &["2 rejected", "symbolic link"]);
    assert_eq!((desk.files("secret").len(), desk.read("secret/kept").as_str()), (1, "kept"));
}

#[test]
fn an_output_that_is_not_safe_is_refused() {
    let desk = Desk::with(&records(1));
    let render = |out: &str| desk.run(&format!("render rows.jsonl --template t.typ --key id --out {out}"));
    render("ftp://host/x").assert(2, &["not supported"]);
    render("t.typ").assert(2, &["it is a file"]);
    desk.write("holder/tmp/file", "");
    let mut command = desk.command("render rows.jsonl --template t.typ --key id --out holder");
    crate::support::Ran::of(command.env("TMPDIR", desk.path("holder/tmp"))).assert(2, &["temporary folder"]);
}

#[test]
fn a_standard_that_needs_a_date_says_so() {
    let desk = Desk::with(&records(1));
    desk.run(&format!("{RENDER} --pdf-standard a-2b")).assert(2, &["--date"]);
    desk.run(&format!("{RENDER} --pdf-standard x-4")).assert(2, &["a-2b"]);
}
