//! `--number`: no gap and no duplicate, whatever happens.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::archive::listed;
use crate::servers::Process;
use crate::support::{Desk, RENDER, records, wait_until};

const NUMBER: &str = "--number N{n:03} --name {number}.pdf";

fn desk_with(rows: &[Value]) -> Desk {
    let desk = Desk::with(rows);
    desk.write("t.typ", desk.read("t.typ") + "#data.number");
    desk
}

fn render(flags: &str) -> String {
    format!("{RENDER} {NUMBER} {flags}")
}

/// Every seventh fails in the template.
fn some_failing(count: usize) -> Vec<Value> {
    let mut rows = records(count);
    rows.iter_mut().skip(3).step_by(7).for_each(|row| row["fault"] = json!("fail"));
    rows
}

/// The sound records have the numbers from 1, in their order.
#[track_caller]
fn assert_numbered_in_order(desk: &Desk, rows: &[Value]) {
    let keys: Vec<_> =
        rows.iter().filter(|row| row["fault"].is_null()).map(|row| row["id"].as_str().unwrap()).collect();
    assert_eq!(listed(desk, "", "key"), keys);
    assert_eq!(desk.documents("out"), (1..=keys.len()).map(|n| format!("N{n:03}.pdf")).collect::<Vec<_>>());
    assert_eq!(desk.run("verify out --json").assert(0, &[]).json()["numbers"], keys.len());
}

#[test]
fn a_reject_takes_no_number_and_a_reissue_keeps_its_own() {
    let mut rows = some_failing(20);
    let desk = desk_with(&rows);
    assert_eq!(desk.render(&render("--dry-run")), [17, 0, 3]);
    assert_eq!(desk.render(&render("")), [17, 0, 3]);
    assert_numbered_in_order(&desk, &rows);

    rows = records(20);
    rows[0]["text"] = json!("corrected");
    rows.reverse();
    desk.write_rows(&rows);
    assert_eq!(desk.render(&render("--overwrite")), [4, 16, 0]);
    for (number, key) in [("N001", "R0000"), ("N018", "R0017"), ("N020", "R0003")] {
        assert_eq!(listed(&desk, &format!("--number {number}"), "key"), [key]);
    }
    assert_eq!(desk.run("doc show R0003 --out out --json").json()["record"]["number"], "N020");

    desk.run("doc void R0001 --yes --out out").assert(0, &[]);
    desk.run("doc erase R0002 --yes --out out").assert(0, &[]);
    fs::remove_file(desk.path("out/N004.pdf")).unwrap();
    assert_eq!(desk.render(&render("")), [1, 19, 0]);
    desk.run("verify out").assert(0, &["19 documents intact", "1 void, 1 erased, 20 numbered"]);
    let list = desk.read("out/semel-numbers.jsonl");
    desk.write(
        "out/semel-numbers.jsonl",
        list.lines().filter(|line| !line.contains("N007")).collect::<Vec<_>>().join("\n"),
    );
    desk.run("verify out").assert(1, &["N008 follows N006 after a gap"]);
}

#[test]
fn kills_leave_the_same_numbers_and_bytes() {
    let rows = some_failing(120);
    let (calm, desk) = (desk_with(&rows), desk_with(&rows));
    calm.render(&render(""));
    for reached in [1, 10, 40, 70] {
        let mut running = desk.start(&render(""));
        wait_until("it has come that far", || desk.documents("out").len() >= reached);
        running.signal(Signal::KILL);
        running.finish();
    }
    desk.render(&render(""));
    assert_numbered_in_order(&desk, &rows);
    assert_eq!(desk.read("out/SHA256SUMS"), calm.read("out/SHA256SUMS"));
}

#[test]
fn a_fleet_gives_the_same_numbers_and_an_archive_when_a_worker_dies() {
    let rows = some_failing(60);
    let (calm, desk) = (desk_with(&rows), desk_with(&rows));
    calm.render(&render(""));
    let broker = Process::broker(&desk, "");
    let start = |words: &str| desk.start(&format!("{words} --broker {}", broker.address()));
    let [mut doomed, _other] = [(); 2].map(|()| start("render-worker --jobs 1 --templates . --out out"));
    let run = start(&render(""));
    wait_until("some are issued", || !desk.documents("out").is_empty());
    doomed.signal(Signal::TERM);
    run.finish().assert(1, &["51 rendered"]);
    assert_numbered_in_order(&desk, &rows);
    fs::remove_file(desk.path("out/N050.pdf")).unwrap();
    desk.run("doc restore --out out").assert(0, &["1 restored"]);
    assert_eq!(desk.read("out/SHA256SUMS"), calm.read("out/SHA256SUMS"));
}

#[test]
fn a_series_continues_an_old_one_and_restarts_with_its_year() {
    let row = |id, day| json!({"id": id, "text": "", "day": day});
    let mut rows = vec![row("A", "2026-12-30"), row("B", "2027-01-02"), row("C", "31.12.2026")];
    let desk = desk_with(&rows);
    let render = |from: u32| desk.run(&format!("{RENDER} --number RE-{{day:%Y}}-{{n}} --number-from {from}"));
    render(418).assert(0, &[]);
    rows.extend([row("D", "2026-12-31"), row("E", "2028-01-01"), row("F", "soon")]);
    desk.write_rows(&rows);
    render(500).assert(2, &["the next number of RE-2026-{n} is 420"]);
    render(418).assert(1, &["2 rendered", "soon"]);
    assert_eq!(listed(&desk, "", "number"), ["RE-2026-418", "RE-2027-1", "RE-2026-419", "RE-2026-420", "RE-2028-1"]);
    desk.run(&format!("{RENDER} --number RE")).assert(2, &["needs one counter"]);
}

#[test]
fn after_a_lost_or_older_ledger_nothing_is_numbered_until_someone_says_where_to_go_on() {
    for is_restored in [false, true] {
        let desk = desk_with(&records(2));
        desk.render(&render(""));
        let backup = fs::read(desk.path("out/.semel/ledger.db")).unwrap();
        desk.write_rows(&records(4));
        desk.render(&render(""));
        fs::remove_file(desk.path("out/.semel/ledger.db")).unwrap();
        if is_restored {
            desk.write("out/.semel/ledger.db", backup);
        }
        desk.write_rows(&records(6));
        let renamed = format!("{RENDER} --number N{{n:03}} --only R0003 --overwrite");
        desk.run(&renamed).assert(1, &["it was issued as N004.pdf"]);
        desk.run(&render("")).assert(2, &["it would be 5", "--number-from"]);
        desk.run(&render("--number-from 4")).assert(2, &["is 5"]);
        assert_eq!(desk.documents("out").len(), 4);
        desk.run(&render("--number-from 5")).assert(0, &[]);
        assert_numbered_in_order(&desk, &records(6));
    }
}

#[test]
fn a_document_that_was_issued_without_a_number_is_not_doubled() {
    let desk = Desk::with(&records(2));
    desk.render(RENDER);
    assert_eq!(desk.render(&render("")), [0, 0, 2]);
    assert_eq!(desk.documents("out"), ["R0000.pdf", "R0001.pdf"]);
}

#[test]
fn a_start_that_was_left_in_the_command_is_no_answer_after_a_lost_ledger() {
    let row = |id, day| json!({"id": id, "text": "", "day": day});
    let desk = desk_with(&[row("A", "2026-12-30"), row("B", "2027-01-02")]);
    let render = |from: u32| desk.run(&format!("{RENDER} --append --number RE-{{day:%Y}}-{{n}} --number-from {from}"));
    render(418).assert(0, &["RE-2027-{n} begins at 1; the number to start from was used for RE-2026-{n}"]);
    fs::remove_file(desk.path("out/.semel/ledger.db")).unwrap();
    desk.write_rows(&[row("C", "2027-01-03")]);
    render(418).assert(2, &["it would be 2"]);
    render(2).assert(0, &[]);
    desk.write_rows(&[row("D", "2028-01-03")]);
    render(418).assert(0, &[]);
    let list = desk.run("doc list --out out --json").assert(1, &["2 documents with no receipt"]).json();
    assert_eq!([&list[0]["number"], &list[1]["number"]], ["RE-2027-2", "RE-2028-1"]);
    desk.run("doc erase --where day=2027-01-03 --yes --out out").assert(1, &["no receipt"]);
    desk.run("doc erase D --yes --out out").assert(1, &["Erased 1", "no receipt"]);
    fs::remove_file(desk.path("out/A.pdf")).unwrap();
    desk.run("doc restore --out out").assert(1, &["A.pdf was issued under a ledger that is lost"]);
}

#[test]
fn numbers_are_not_skipped_while_their_files_may_be_these_records() {
    let desk = desk_with(&records(2));
    desk.render(&render(""));
    let kept = [".semel/ledger.db", "SHA256SUMS", "semel-numbers.jsonl"].map(|name| format!("out/{name}"));
    let backup = kept.clone().map(|name| fs::read(desk.path(&name)).unwrap());
    desk.write_rows(&records(4));
    desk.render(&render(""));
    // As if that run had died before its proof, and its ledger with it.
    kept.iter().zip(backup).for_each(|(name, bytes)| desk.write(name, bytes));
    desk.run(&render("--number-from 5")).assert(2, &["N003.pdf has no known record", "going on from 3"]);
    assert_eq!(desk.render(&render("--number-from 3")), [0, 4, 0]);
    assert_numbered_in_order(&desk, &records(4));
}

#[test]
fn a_run_that_gives_no_numbers_to_a_numbered_output_says_so() {
    let desk = Desk::with(&records(1));
    desk.render(&render(""));
    desk.write_rows(&records(2)[1..]);
    desk.run(&format!("{RENDER} --append")).assert(0, &["this output numbers its documents, as in N{n}"]);
}

#[test]
fn a_key_whose_reserved_number_is_voided_is_never_issued() {
    let desk = desk_with(&records(2));
    desk.write("out/N002.pdf/in-the-way", "");
    desk.run(&render("--number-from 1")).assert(1, &["1 rejected"]);
    fs::remove_dir_all(desk.path("out/N002.pdf")).unwrap();
    desk.run("doc void R0001 --yes --out out").assert(0, &[]);
    desk.run(&render("")).assert(0, &[]);
    assert_eq!(desk.documents("out"), ["N001.pdf"]);
    desk.run("verify out").assert(0, &["2 numbered"]);
}
