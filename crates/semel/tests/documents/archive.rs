//! `semel doc`: what was issued can be found, made again, voided and erased, with no input file.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use semel_core::Digest;
use semel_stream::OutputKey;
use semel_stream::commit::{Committer, FolderCommitter, S3Committer};
use serde_json::{Value, json};

use crate::month::{ISSUE, ROWS};
use crate::servers::setting;
use crate::support::{Desk, RENDER, Ran, records, wait_until};

const MAIL: &str = "echo $SEMEL_DOCUMENT_KEY:$SEMEL_REVISION >> sent";

fn doc(desk: &Desk, words: &str) -> Ran {
    desk.run(&format!("doc {words} --out out"))
}

/// One column of `doc list`.
pub(crate) fn listed(desk: &Desk, filter: &str, column: &str) -> Vec<String> {
    let list = doc(desk, &format!("list {filter} --json")).assert(0, &[]).json();
    list.as_array().unwrap().iter().map(|row| row[column].as_str().unwrap().into()).collect()
}

/// The files below `folder`, hidden ones too, that have `text` in their bytes or their names.
fn traces(desk: &Desk, folder: &str, text: &str) -> String {
    Ran::of(&mut desk.shell(&format!("grep -rla {text} {folder} || true; find {folder} -name '*{text}*'"))).stdout
}

fn a_document_lives_and_ends(out: &str, state: &str, committer: &dyn Committer, desk: &Desk) {
    desk.write_items(&ROWS);
    let command = |words: &str| {
        let mut command = desk.command(words);
        command.args(["--out", out, "--state", state]);
        command
    };
    let run = |words: &str| Ran::of(&mut command(words));
    let issue = |flags: &str| {
        let words = format!("{} --json {flags}", ISSUE.strip_suffix("--out out").unwrap());
        Ran::of(command(&words).args(["--then", MAIL]))
    };
    let verify = || Ran::of(desk.command("verify --json").arg(out));
    let digest = |name: &str| committer.digest(name).unwrap();

    assert_eq!(issue("").tally(), [3, 0, 0]);
    let (a, first_b) = (digest("A.pdf"), digest("B.pdf").unwrap());
    desk.correct("nuts,5.00", "walnuts,6.00");
    assert_eq!(issue("--overwrite").tally(), [1, 2, 0]);
    let b = run("doc show B --json").assert(0, &[]).json();
    assert_eq!((&b["record"]["amount"], &b["revisions"][0]["sha256"]), (&json!("6.00"), &json!(first_b)));
    assert_eq!(b["revisions"][0]["manifest"]["variables"]["amount"], "5.00");
    assert_eq!(b["revisions"][1]["changed"], json!(["amount", "item"]));
    assert_eq!([0, 1].map(|at| b["deliveries"][at]["state"].clone()), ["sent", "sent"]);
    assert_eq!(verify().assert(0, &[]).json()["superseded"], 1);

    // The input and the template are gone, and so is a file. Two more are altered.
    let (rows, template) = (desk.read("rows.csv"), desk.read("t.typ"));
    ["rows.csv", "t.typ"].iter().for_each(|name| fs::remove_file(desk.path(name)).unwrap());
    let kept = superseded_file(committer);
    committer.remove(&OutputKey::new("A.pdf").unwrap(), a.unwrap()).unwrap();
    desk.write("forged", "forged");
    [&kept, "C.pdf"].iter().for_each(|name| committer.publish(name, &desk.path("forged")).unwrap());
    let found = verify().assert(1, &[]).json();
    assert_eq!((&found["missing"], &found["altered"]), (&json!(["A.pdf"]), &json!([kept, "C.pdf"])));
    run("doc get B --revision 1 --to first.pdf").assert(0, &[]);
    assert_eq!(Digest::of(fs::read(desk.path("first.pdf")).unwrap()), first_b);
    run("doc get B --revision 3 --to third.pdf").assert(2, &["the revisions 1 to 2"]);
    run("doc restore").assert(0, &["3 restored, 0 not", "The altered bytes are kept"]);
    assert_eq!(digest("A.pdf"), a);
    verify().assert(0, &[]);
    desk.write("rows.csv", rows);
    desk.write("t.typ", template);

    run("doc void C --note twice").assert(2, &["--yes"]);
    run("doc void C --note twice --yes").assert(0, &["Voided 1 document"]);
    run("doc erase --where item=walnuts --yes").assert(0, &["Erased 1 document"]);
    assert_eq!((digest("B.pdf"), digest(&kept)), (None, None));
    assert_eq!(committer.list_superseded().unwrap().len(), 1, "only the forged bytes are left");
    run("doc get B --to b.pdf").assert(2, &["was erased"]);
    let again = issue("--overwrite").assert(0, &[]).json();
    assert_eq!((&again["rendered"], &again["withdrawn"]), (&json!(0), &json!(2)));
    assert_eq!(again["totals"]["sums"], json!({"EUR": {"amount": "0.30"}}));
    assert_eq!((digest("B.pdf"), desk.read("sent").lines().count()), (None, 4));
    desk.correct("7.05", "9.05");
    issue("--overwrite").assert(1, &["SPEC-KEY-VOID"]);
    let found = verify().assert(0, &[]).json();
    assert_eq!((&found["intact"], &found["void"], &found["erased"]), (&json!(2), &json!(1), &json!(1)));
    let list = run("doc list --json").json();
    assert_eq!([0, 1, 2].map(|at| list[at]["status"].clone()), [json!("issued"), json!("void"), Value::Null]);
}

/// The name of the only superseded file, from the report.
fn superseded_file(committer: &dyn Committer) -> String {
    let report: Value = serde_json::from_reader(committer.read("semel-report.json").unwrap().unwrap()).unwrap();
    report["files"].as_object().unwrap().keys().find(|name| name.ends_with(".pdf")).unwrap().clone()
}

#[test]
fn a_document_lives_and_ends_in_a_folder() {
    let desk = Desk::with_items(&[]);
    a_document_lives_and_ends("out", "ledger.db", &FolderCommitter::new(desk.path("out")).unwrap(), &desk);
}

#[test]
#[ignore = "needs an S3 server and PostgreSQL"]
fn a_document_lives_and_ends_on_s3_and_postgres() {
    let (url, desk) = (format!("s3://semel-test/archive-{:x}", fastrand::u64(..)), Desk::with_items(&[]));
    a_document_lives_and_ends(&url, &setting("SEMEL_TEST_POSTGRES"), &S3Committer::connect(&url).unwrap(), &desk);
}

#[test]
fn a_document_is_restored_with_the_includes_images_and_fonts_that_it_was_made_with() {
    let desk = Desk::empty();
    desk.run("init .").assert(0, &[]);
    desk.write("logo.svg", r#"<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><circle r="4"/></svg>"#);
    desk.write("invoice.typ", desk.read("invoice.typ") + "\n#image(\"logo.svg\")");
    assert_eq!(desk.render("run invoices --limit 1 --date today"), [1, 0, 0]);
    let issued = desk.files("invoices");
    for name in ["logo.svg", "letterhead.typ", "invoice.typ", "invoices.csv", "invoices/INV-2026-0001.pdf"] {
        fs::remove_file(desk.path(name)).unwrap();
    }
    desk.run("doc restore INV-2026-0001 --set invoices").assert(0, &["1 restored"]);
    assert_eq!(desk.files("invoices")["INV-2026-0001.pdf"], issued["INV-2026-0001.pdf"]);
}

#[test]
fn the_list_is_filtered_paged_and_safe_in_a_spreadsheet() {
    let row = |id, day, text| json!({"id": id, "day": day, "text": text});
    let desk = Desk::with(&[row("A", "2026-01-31", "=1+1"), row("B", "2026-02-01", "x"), row("C", "2026-03-01", "x")]);
    let mail = "test $SEMEL_DOCUMENT_KEY != B";
    Ran::of(desk.command(&format!("{RENDER} --date {{day}}")).args(["--then", mail])).assert(1, &[]);
    for (filter, keys) in [
        ("--where text=x", &["B", "C"][..]),
        ("--since 2026-02-01 --until 2026-02-28", &["B"]),
        ("--delivery sent", &["A", "C"]),
        ("--delivery failed --where text=x", &["B"]),
        ("--limit 1 --after A.pdf", &["B"]),
        ("--where text=y", &[]),
    ] {
        assert_eq!(listed(&desk, filter, "key"), keys, "{filter}");
    }
    doc(&desk, "list --limit 1").assert(0, &["2026-01-31", "add --after A.pdf"]);
    doc(&desk, "list --csv --field text").assert(0, &[r#""A.pdf","'=1+1""#]);
    doc(&desk, "show Z").assert(2, &[r#"no document has the key "Z""#]);
    desk.run("doc list --out elsewhere").assert(2, &["knows of no document"]);
    assert!(!desk.path("elsewhere").exists());
}

#[test]
fn erased_data_is_in_no_file_and_comes_back_with_neither_a_rerun_nor_an_old_ledger() {
    let mut rows = records(3);
    rows[1] = json!({"id": "Zebedee", "text": "Quince"});
    let desk = Desk::with(&rows);
    let render = |flags: &str| {
        let mut command = desk.command(&format!("{RENDER} --name {{text}}/{{key}}.pdf --unrecorded sent {flags}"));
        Ran::of(command.args(["--then", "cat"]))
    };
    render("").assert(0, &[]);
    let backup = fs::read(desk.path("out/.semel/ledger.db")).unwrap();
    rows[1]["text"] = json!("Medlar");
    desk.write_rows(&rows);
    render("").assert(1, &["would alter"]);
    render("--overwrite").assert(0, &["1 reissued"]);
    assert_eq!(desk.path("out/.semel/ledger.db").metadata().unwrap().permissions().mode() & 0o077, 0);
    assert!(traces(&desk, "out", "Zebedee").contains("ledger.db"));

    let assert_gone = || ["Zebedee", "Quince", "Medlar"].map(|text| assert_eq!(traces(&desk, "out", text), ""));
    doc(&desk, "erase Zebedee --yes").assert(0, &[]);
    assert_gone();
    assert_eq!(traces(&desk, "out/.semel/archive", "PDF"), "");
    render("--overwrite").assert(0, &["0 rendered", "Passed over"]);
    assert_gone();
    desk.write("out/.semel/ledger.db", backup);
    render("--overwrite").assert(0, &["0 rendered", "Passed over"]);
    assert_gone();
    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    render("--overwrite").assert(0, &["0 rendered", "Passed over"]);
    assert_gone();
    desk.run("verify out").assert(0, &["2 documents intact", "1 erased"]);
}

#[test]
fn a_void_document_is_never_sent_and_ambiguous_ones_are_resolved_by_key() {
    let desk = Desk::with_items(&ROWS);
    desk.render(ISSUE);
    doc(&desk, "void A --yes").assert(0, &[]);
    let deliver = |mail: &str| Ran::of(desk.command(ISSUE).args(["--then", mail]));
    deliver("kill -9 $$").assert(1, &["2 ambiguous"]);
    assert_eq!(listed(&desk, "--delivery ambiguous", "key"), ["B", "C"]);
    doc(&desk, "resolve A B --as sent").assert(1, &["Resolved 1 document", "nothing to resolve for 1 key (A)"]);
    doc(&desk, "resolve --delivery ambiguous --as unsent").assert(0, &["Resolved 1 document"]);
    deliver(MAIL).assert(0, &[]);
    assert_eq!(desk.read("sent"), "C:1\n");
}

#[test]
fn reading_works_during_a_run_and_changing_does_not() {
    let desk = Desk::with_items(&ROWS);
    let mail = "touch began; while ! test -e go; do sleep 0.01; done";
    let running = crate::support::Running::of(desk.command(ISSUE).args(["--then", mail]));
    wait_until("a delivery has begun", || desk.path("began").exists());
    assert_eq!(listed(&desk, "--delivery sending", "key"), ["A"]);
    doc(&desk, "get A --to a.pdf").assert(0, &[]);
    doc(&desk, "erase A --yes").assert(2, &["another run"]);
    desk.write("go", "");
    running.finish().assert(0, &[]);
}

#[test]
fn without_the_archive_no_record_is_kept_and_a_later_run_adds_it() {
    let desk = Desk::with(&[json!({"id": "A", "text": "Quince"})]);
    desk.render(&format!("{RENDER} --no-archive"));
    assert_eq!(doc(&desk, "show A --json").json()["record"], Value::Null);
    doc(&desk, "list --where text=Quince").assert(1, &["no record in the archive"]);
    let pdf = fs::read(desk.path("out/A.pdf")).unwrap();
    fs::remove_file(desk.path("out/A.pdf")).unwrap();
    doc(&desk, "restore").assert(1, &["its record is not in the archive"]);
    desk.write("out/A.pdf", pdf);
    assert_eq!(desk.render(RENDER), [0, 1, 0]);
    assert_eq!(listed(&desk, "--where text=Quince", "key"), ["A"]);
}

#[test]
fn months_are_appended_to_one_output_with_their_reports_and_totals() {
    let desk = Desk::with_items(&ROWS[..3]);
    let month = |name: &str| desk.run(&format!("{ISSUE} --append --name {name}/{{key}}.pdf --json")).assert(0, &[]);
    month("01");
    let january = desk.read("out/semel-report.json");
    desk.write_items(&ROWS[3..]);
    let february = month("02").json();
    assert!(february["vanished_keys"].as_array().is_none_or(Vec::is_empty), "{february}");
    assert_eq!(desk.documents("out"), ["01/A.pdf", "01/B.pdf", "02/C.pdf"]);
    assert_eq!(desk.read("out/.semel/reports/000001.json"), january);
    let (report, sums) = (desk.report(), desk.read("out/SHA256SUMS"));
    assert_eq!(report["totals"]["sums"], json!({"CHF": {"amount": "14.10"}, "EUR": {"amount": "5.30"}}));
    desk.run("verify out").assert(0, &["3 documents intact"]);

    // A run that goes through the whole ledger comes to the same proof.
    desk.run(&format!("{ISSUE} --name 02/{{key}}.pdf")).assert(0, &["not in this input: 2 keys"]);
    let sorted = |text: &str| text.lines().map(String::from).collect::<std::collections::BTreeSet<_>>();
    assert_eq!(sorted(&desk.read("out/SHA256SUMS")), sorted(&sums));
    assert_eq!((&desk.report()["totals"], &desk.report()["documents_in_output"]), (&report["totals"], &json!(3)));
}

#[test]
fn only_reissues_the_keys_that_it_names_and_a_reissue_of_many_is_announced() {
    let desk = Desk::with(&records(12));
    desk.render(RENDER);
    let before = desk.files("out");
    desk.write("t.typ", desk.read("t.typ") + " New terms.");
    desk.run(&format!("{RENDER} --overwrite --only R0003 --only Z")).assert(1, &["1 reissued", "--only", "(Z)"]);
    let changed =
        desk.files("out").into_iter().filter(|(name, sha256)| name.ends_with(".pdf") && before[name] != *sha256);
    assert_eq!(changed.map(|(name, _)| name).collect::<Vec<_>>(), ["R0003.pdf"]);
    assert_eq!(doc(&desk, "show R0003 --json").json()["revisions"][1]["changed"], json!(["t.typ"]));
    desk.run(&format!("{RENDER} --overwrite")).assert(0, &["11 documents", "11 reissued"]);
}

#[test]
fn a_document_keeps_the_day_on_which_it_was_issued() {
    let desk = Desk::with(&records(1));
    desk.write("t.typ", desk.read("t.typ") + "#datetime.today().display()");
    let today_in = |zone: &str| {
        let mut command: Command = desk.command(&format!("{RENDER} --date today --json"));
        Ran::of(command.env("TZ", zone)).tally()
    };
    // These zones are never on the same day.
    assert_eq!(today_in("WWW12"), [1, 0, 0]);
    desk.write_rows(&records(2));
    assert_eq!(today_in("EEE-14"), [1, 1, 0]);
    let dates = listed(&desk, "", "date");
    assert!(dates[0] < dates[1], "{dates:?}");
    let issued = desk.files("out")["R0000.pdf"];
    fs::remove_file(desk.path("out/R0000.pdf")).unwrap();
    assert_eq!((today_in("EEE-14"), desk.files("out")["R0000.pdf"]), ([1, 1, 0], issued));
}

#[test]
fn an_erasure_takes_a_name_out_of_the_totals_and_the_folders() {
    let row = |id, name| json!({"id": id, "text": "", "name": name, "amount": 1});
    let desk = Desk::with(&[row("A", "Adazz"), row("B", "ADAZZ"), row("C", "Bob")]);
    let render = format!("{} --name {{name}}/{{key}}.pdf --sum amount --by name", crate::support::RENDER);
    desk.render(&format!("{render} --limit 1"));
    desk.render(&render);
    fs::remove_file(desk.path("out/Adazz/A.pdf")).unwrap();
    desk.run("doc erase A NOPE --where name=adazz --yes --out out").assert(2, &["NOPE"]);
    desk.run("doc erase --where name=adazz --yes --out out").assert(0, &["Erased 2"]);
    assert_eq!(traces(&desk, "out", "Adazz") + &traces(&desk, "out", "ADAZZ"), "");
    assert!(desk.read("out/semel-report.json").contains("Bob"));
}

#[test]
fn an_older_ledger_does_not_undo_a_reissue_that_no_proof_had() {
    let desk = Desk::with(&[json!({"id": "A", "text": "first"})]);
    desk.render(crate::support::RENDER);
    let kept = ["out/.semel/ledger.db", "out/SHA256SUMS"].map(|name| (name, fs::read(desk.path(name)).unwrap()));
    desk.write_rows(&[json!({"id": "A", "text": "second"})]);
    desk.render(&format!("{} --overwrite", crate::support::RENDER));
    let reissued = desk.files("out")["A.pdf"];
    kept.into_iter().for_each(|(name, bytes)| desk.write(name, bytes));
    desk.run("doc restore --out out").assert(1, &["A.pdf may be a reissue"]);
    assert_eq!(desk.files("out")["A.pdf"], reissued);
}
