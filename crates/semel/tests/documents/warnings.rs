//! Text that is lost on its page: who hears of it, and `--deny-warnings`.

use serde_json::{Value, json};

use crate::support::{Desk, RENDER, Ran, records};

/// The second of three records runs off the page.
pub(crate) fn one_too_wide() -> Vec<Value> {
    let mut rows = records(3);
    rows[1]["text"] = json!("W".repeat(60));
    rows
}

#[test]
fn a_warning_names_record_and_page_wherever_the_run_reports() {
    let desk = Desk::with(&one_too_wide());
    let mut reports = Vec::new();
    for (flag, tally) in [("--dry-run", [3, 0, 0]), ("", [3, 0, 0]), ("", [0, 3, 0]), ("--deny-warnings", [0, 3, 0])] {
        let ran = desk.run(&format!("{RENDER} --json {flag}"));
        let ran = ran.assert(0, &["warning: line 2 (R0001): page 1: text runs off the right", "1 document has"]);
        let warnings = ran.json()["warnings"].take();
        let [warning] = &warnings.as_array().unwrap()[..] else { panic!("{ran:?}") };
        let place = ["key", "line", "page", "kind"].map(|name| warning[name].clone());
        assert_eq!((ran.tally(), json!(place)), (tally, json!(["R0001", 2, 1, "off_page"])));
        if flag != "--dry-run" {
            reports.push(desk.read("out/semel-report.json"));
            assert_eq!(serde_json::from_str::<Value>(&reports[0]).unwrap()["warnings"], warnings);
        }
    }
    assert!(reports.iter().all(|report| *report == reports[0]));
}

#[test]
fn a_denied_document_is_neither_issued_nor_reissued_nor_delivered() {
    let desk = Desk::with(&one_too_wide());
    let mut command = desk.command(&format!("{RENDER} --deny-warnings"));
    command.args(["--then", "echo $SEMEL_DOCUMENT_KEY >> sent"]);
    Ran::of(&mut command).assert(1, &["(R0001): page 1: text runs off", "SPEC-RENDER-WARNING"]);
    assert_eq!((desk.documents("out").len(), desk.read("sent")), (2, "R0000\nR0002\n".into()));

    desk.write_rows(&records(3));
    assert_eq!(desk.render(&format!("{RENDER} --deny-warnings")), [1, 2, 0]);
    let issued = desk.files("out")["R0001.pdf"];
    desk.write_rows(&one_too_wide());
    assert_eq!(desk.render(&format!("{RENDER} --deny-warnings --overwrite")), [0, 2, 1]);
    assert_eq!(desk.files("out")["R0001.pdf"], issued);
}

#[test]
fn the_screen_shows_a_few_warnings_and_counts_them_all() {
    let desk = Desk::with(&records(12));
    desk.write("t.typ", "#place(dx: -9cm, json(\"data.json\").id)");
    let ran = desk.run(&format!("{RENDER} --json")).assert(0, &["12 documents have"]);
    assert_eq!((ran.stderr.matches("warning: line").count(), &ran.json()["documents_with_warnings"]), (10, &json!(12)));
}

#[test]
fn a_template_that_ignores_its_record_is_warned_of_once_and_can_be_denied() {
    let desk = Desk::with(&records(2));
    desk.write("t.typ", "Dear #sys.inputs.at(\"id\", default: \"customer\")");
    desk.run(&format!("{RENDER} --deny-warnings")).assert(1, &["2 rejected", "never reads data.json"]);
    assert_eq!(desk.run(RENDER).assert(0, &[]).stderr.matches("t.typ never reads data.json").count(), 1);
}
