//! What a released version stored, every later one opens whole. The fixtures are never written again.

use serde_json::json;

use crate::month::{ISSUE, ROWS};
use crate::support::Desk;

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
