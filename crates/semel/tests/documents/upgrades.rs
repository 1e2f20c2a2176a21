//! What a released version stored, every later one opens whole. The fixtures are never written again.

use std::fs;
use std::path::Path;
use std::time::Duration;

use rustix::process::Signal;
use semel_core::Digest;
use serde_json::{Value, json};

use crate::archive::listed;
use crate::month::{ISSUE, ROWS};
use crate::servers::setting;
use crate::support::{Desk, Ran, wait_until};

/// After it issued [`ROWS`]: B was reissued, A and B delivered, C's delivery cut off, and D rejected.
const LEDGER_1: &[u8] = include_bytes!("fixtures/ledger-v1.db");

#[test]
fn a_ledger_of_version_1_keeps_its_receipts_history_totals_rejects_and_deliveries() {
    let desk = Desk::with_items(&ROWS[1..2]);
    desk.write("out/.semel/ledger.db", LEDGER_1);
    assert_eq!(desk.run(&format!("{ISSUE} --json")).json()["vanished_keys"], json!(["A", "C"]));
    assert_eq!(desk.read("out/SHA256SUMS"), include_str!("fixtures/ledger-v1.sha256"));
    let report = desk.report();
    assert_eq!(report["totals"]["sums"], json!({"CHF": {"amount": "14.10"}, "EUR": {"amount": "5.30"}}));
    let first_b = "766dee09cbd6e9b9c4477c0be88abf76a986188a326d89d37d3a5cc0cb8202c1";
    assert_eq!(report["superseded"], json!({"B": [{"file": "B.pdf", "sha256": first_b}]}));
    assert!(matches!(&desk.open_rejects()[..], [only] if only.starts_with(r#""7","D","ROW-VALUE""#)));

    desk.write_items(&ROWS);
    let deliveries = desk.run(&format!("{ISSUE} --json --then false")).json()["deliveries"].take();
    assert_eq!((&deliveries["sent_before"], &deliveries["failed"]), (&json!(2), &json!(0)));
    assert_eq!(deliveries["ambiguous"][0]["provider_key"], "55529b59-7d59-44a5-8946-73fa1d2d7bab");
    desk.run("verify out").assert(0, &["3 documents intact"]);

    desk.correct("7.05", "8.05");
    desk.run(ISSUE).assert(1, &["it would alter C.pdf", "Changed: amount."]);
}

/// The command that made `fixtures/output-v1`. It issued A, B, C, E and F, rejected D, and then reissued B. A third run
/// delivered A and B, failed to deliver C, and was killed while it delivered E, which left a checkpoint.
const MONTH: &str = "render rows.csv --template t.typ --key invoice --group --column amount:decimal --sum amount --by currency --date 2026-12-01 --out out";
const OUTPUT_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/documents/fixtures/output-v1");

fn fixture(name: &str) -> Vec<u8> {
    fs::read(Path::new(OUTPUT_1).join(name)).unwrap()
}

/// The input, the template and the output of version 1, without its ledger.
fn released_output() -> Desk {
    let desk = Desk::empty();
    let files = fs::read_dir(Path::new(OUTPUT_1).join("out")).unwrap();
    let files = files.map(|file| format!("out/{}", file.unwrap().file_name().display()));
    for name in files.chain(["rows.csv".into(), "t.typ".into()]) {
        desk.write(&name, fixture(&name));
    }
    desk.write("out/.semel/root.lock", "");
    desk
}

fn assert_opens_whole(desk: &Desk, month: &str, provider_key: &str) {
    let intact = ["out/A.pdf", "out/C.pdf", "out/E.pdf", "out/F.pdf"];
    let before = intact.map(|name| desk.identity(name));
    desk.run("verify out").assert(0, &["5 documents intact"]);
    assert_eq!(desk.render(&format!("{month} --dry-run")), [0, 5, 1]);

    fs::remove_file(desk.path("out/B.pdf")).unwrap();
    let deliver = format!("semel {month} --json --then 'echo $SEMEL_DOCUMENT_KEY >> sent'");
    for (tally, sent, sent_before) in [([1, 4, 1], 2, 2), ([0, 5, 1], 0, 4)] {
        let ran = Ran::of(&mut desk.shell(&deliver)).assert(1, &[]);
        let deliveries = ran.json()["deliveries"].take();
        assert_eq!((ran.tally(), &deliveries["sent"]), (tally, &json!(sent)), "{ran:?}");
        assert_eq!(deliveries["sent_before"], sent_before);
        assert_eq!(deliveries["ambiguous"].as_array().unwrap().len(), 1);
        assert_eq!(deliveries["ambiguous"][0]["provider_key"], provider_key);
        assert_eq!(desk.read("sent"), "C\nF\n");
    }
    assert_eq!(intact.map(|name| desk.identity(name)), before);
    for name in ["out/B.pdf", "out/SHA256SUMS", "out/semel-rejects.csv"] {
        assert!(fs::read(desk.path(name)).unwrap() == fixture(name), "{name} is not what version 1 wrote");
    }
    let (report, released) =
        (desk.report(), serde_json::from_slice::<Value>(&fixture("out/semel-report.json")).unwrap());
    for part in ["documents_in_output", "open_rejects", "records", "superseded", "totals", "input_totals"] {
        assert_eq!(report[part], released[part], "{part}");
    }

    // The run has added their records, so they can be made again with no input.
    let place = month.split_once("--date 2026-12-01").unwrap().1;
    fs::remove_file(desk.path("out/A.pdf")).unwrap();
    desk.run(&format!("doc restore {place}")).assert(0, &["1 restored"]);
    assert!(fs::read(desk.path("out/A.pdf")).unwrap() == fixture("out/A.pdf"));

    desk.correct("much", "3.00");
    desk.correct("7.05", "8.05");
    desk.run(month).assert(1, &["1 rendered", "it would alter C.pdf", "Changed: amount."]);
    assert!(matches!(&desk.open_rejects()[..], [only] if only.starts_with(r#""5","C","#)));
    desk.run("verify out").assert(0, &["6 documents intact"]);
}

#[test]
fn an_interrupted_output_of_version_1_opens_whole_on_sqlite() {
    let desk = released_output();
    desk.write("out/.semel/ledger.db", fixture("ledger.db"));
    assert_opens_whole(&desk, MONTH, "bfff3fd5-086a-4b39-b39d-5e1bfe94dc62");
}

#[test]
fn version_1_can_be_read_as_it_is_and_opens_whole_after_kills_during_its_migration() {
    for delay in [0, 300, 1_000, 3_000, 10_000, 30_000] {
        let desk = released_output();
        desk.write("out/.semel/ledger.db", fixture("ledger.db"));
        assert_eq!(listed(&desk, "--delivery sent", "key"), ["A", "B"]);
        assert!(fs::read(desk.path("out/.semel/ledger.db")).unwrap() == fixture("ledger.db"));
        let mut running = desk.start(MONTH);
        wait_until("it holds the ledger", || desk.path("out/.semel/ledger.db.lock").exists());
        std::thread::sleep(Duration::from_micros(delay));
        running.signal(Signal::KILL);
        running.finish();
        assert_opens_whole(&desk, MONTH, "bfff3fd5-086a-4b39-b39d-5e1bfe94dc62");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_interrupted_output_of_version_1_opens_whole_on_postgres() {
    // Version 1 knows an output by the digest of its absolute path: as a number in the ledger, and in hex in scopes.
    const DUMPED: u64 = 0xa4e2_ba07_d105_9a5a;
    let desk = released_output();
    let digest = Digest::of(desk.path("out").canonicalize().unwrap().to_str().unwrap());
    let here = u64::from_be_bytes(*digest.as_bytes().first_chunk().unwrap());
    let schema = format!("ledger_{here:x}");
    let dump = String::from_utf8(fixture("ledger.sql")).unwrap().replace("released", &schema);
    let dump = dump.replace(&DUMPED.cast_signed().to_string(), &here.cast_signed().to_string());
    desk.write("ledger.sql", dump.replace(&format!("{DUMPED:016x}"), &format!("{here:016x}")));
    let server = setting("SEMEL_TEST_POSTGRES");
    let restore = format!(r#""$SEMEL_TEST_PG_BIN/psql" -Xq -v ON_ERROR_STOP=1 -f ledger.sql '{server}'"#);
    Ran::of(&mut desk.shell(&restore)).assert(0, &[]);
    let month = format!("{MONTH} --state {server}?options=-csearch_path%3D{schema}");
    assert_opens_whole(&desk, &month, "a315aa20-61fb-4c36-b270-851835a80cea");
}

#[test]
fn documents_of_version_1_are_reused_without_their_ledger_and_made_again_from_nothing() {
    let desk = released_output();
    let before = desk.identity("out/A.pdf");
    desk.run(MONTH).assert(1, &["1 rejected"]);
    assert_eq!(desk.identity("out/A.pdf"), before);
    assert_eq!(desk.read("out/SHA256SUMS").as_bytes(), fixture("out/SHA256SUMS"));

    fs::remove_dir_all(desk.path("out/.semel")).unwrap();
    desk.documents("out").iter().for_each(|name| fs::remove_file(desk.path("out").join(name)).unwrap());
    assert_eq!(desk.render(MONTH), [5, 0, 1]);
    assert_eq!(desk.read("out/SHA256SUMS").as_bytes(), fixture("out/SHA256SUMS"));
    desk.run("verify out").assert(0, &["5 documents intact"]);
}
