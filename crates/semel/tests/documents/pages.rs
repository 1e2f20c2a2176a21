//! The dashboard's Documents, which Node scripts use as a person would, and what they rest on in the library.

use std::path::Path;

use semel_documents::{Controls, SendSpec, open_archive, open_output, send};
use semel_stream::archive::{Intake, Paper};
use semel_stream::audit::{History, PastReject, PastRun};
use semel_stream::ledger::Access;
use serde_json::json;

use crate::support::{Desk, Ran};

const RENDER: &str = "render rows.csv --template letter.typ --key id --column amount:decimal --out out";

fn letters(rows: &str) -> Desk {
    let desk = Desk::empty();
    desk.write("letter.typ", "#json(\"data.json\").name");
    desk.write("rows.csv", format!("id,name,amount\n{rows}"));
    desk
}

fn out(desk: &Desk) -> String {
    desk.path("out").to_str().unwrap().into()
}

fn history(desk: &Desk) -> Vec<(PastRun, Vec<PastReject>)> {
    let mut archive = open_archive(&out(desk), None, Access::Preview).unwrap();
    let mut history = History::of(archive.ledger());
    let runs = history.runs(1..=10).unwrap();
    runs.into_iter().map(|run| (run.clone(), history.rejects(run.number).unwrap())).collect()
}

#[test]
fn runs_leave_a_history_which_an_erasure_reaches_as_it_does_a_waiting_input() {
    let desk = letters("a,Ann,1\nb,Bob,Bob's secret\n,Cy,Cy's secret\nd,Di,Di's secret\n");
    desk.run(RENDER).assert(1, &[]);
    desk.write("rows.csv", "id,name,amount\na,Ann,1\nd,Di,2\n");
    desk.run(&format!("{RENDER} --dry-run")).assert(0, &[]);
    for _ in 0..3 {
        desk.run(&format!("{RENDER} --dismiss-old-rejects")).assert(0, &[]);
    }
    let runs = history(&desk);
    let rendered: Vec<_> = runs.iter().map(|(run, _)| run.report["counts"]["rendered"].clone()).collect();
    assert_eq!(json!(rendered), json!([1, 1, 0]), "a dry run leaves nothing, and idle runs share an entry");
    let rejects: Vec<_> = runs[0].1.iter().map(|reject| (reject.line, reject.key.as_str())).collect();
    assert_eq!(rejects, [(Some(3), "b"), (Some(4), ""), (Some(5), "d")]);

    let intake = Intake::new(open_output(&out(&desk)).unwrap().into());
    intake.put(Paper::Input, b"b,Bob,Bob's secret").unwrap();
    let has_secret = || Ran::of(&mut desk.shell("grep -rla \"Bob's secret\" out/.semel")).stdout;
    assert!(has_secret().contains("ledger.db") && has_secret().contains("intake"));
    // Only the history still knows this key.
    desk.run("doc erase b --out out --yes").assert(0, &["Erased 1"]);
    assert_eq!(has_secret(), "");
    assert_eq!(Vec::from_iter(history(&desk)[0].1.iter().map(|reject| reject.key.as_str())), ["d"]);
}

#[test]
fn a_confirmed_send_leaves_out_what_has_become_due_since() {
    let desk = letters("a,Ann,1\nb,Bob,2\n");
    desk.run(RENDER).assert(0, &[]);
    let mut spec = SendSpec::default();
    (spec.documents.out, spec.documents.dry_run, spec.then) = (out(&desk), true, Some("cat > /dev/null".into()));
    spec.confirmed = Some(send(&spec, &Controls::default()).unwrap().due);
    spec.documents.dry_run = false;

    desk.write("rows.csv", "id,name,amount\na,Ann,1\nb,Robert,2\nc,Cy,3\n");
    desk.run(&format!("{RENDER} --overwrite")).assert(0, &[]);
    let outcomes = send(&spec, &Controls::default()).unwrap().outcomes;
    let left_out: Vec<_> = outcomes.problems.iter().map(|problem| problem.key.as_str()).collect();
    assert_eq!((outcomes.sent, outcomes.skipped, left_out), (1, 2, vec!["b", "c"]));
    spec.confirmed = None;
    assert_eq!(send(&spec, &Controls::default()).unwrap().outcomes.sent, 2);
}

fn tour(script: &str) {
    let (desk, script) =
        (Desk::empty(), Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/documents/pages").join(script));
    let ran = Ran::of(desk.shell("exec node \"$SCRIPT\" 2>&1").env("SCRIPT", script));
    ran.assert(0, &[]);
}

#[test]
#[ignore = "needs Chromium and Node"]
fn the_month_end_is_done_in_a_browser() {
    tour("month-end.test.js");
}

#[test]
#[ignore = "needs Node"]
fn the_routes_of_the_pages_do_what_was_confirmed_and_do_it_once() {
    tour("routes.test.js");
}
