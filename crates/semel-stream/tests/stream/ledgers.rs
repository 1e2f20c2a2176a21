//! The suite that every ledger passes, and its stored formats.

use std::fmt::Debug;
use std::fs;
use std::num::NonZero;

use jiff::Timestamp;
use semel_core::{Digest, Fingerprint};
use semel_stream::commit::{Action, Commit, Receipt, Target};
use semel_stream::ledger::{Access, Changes, Checkpoint, DeadLetter, Ledger, LedgerError, RunId};
use semel_stream::{Failure, OutputKey};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

const AT: Timestamp = Timestamp::constant(1_800_000_000, 123_456_789);

fn receipt(bytes: &[u8]) -> Receipt {
    let target = Target::new("file", OutputKey::new("a/é.pdf").unwrap());
    Commit::new("job", target, bytes, Digest::of(bytes)).receipt(Action::Create, AT)
}

fn run_id() -> RunId {
    RunId::new("run-1").unwrap()
}

fn letter(offset: u64, message: &str) -> DeadLetter {
    let mut letter = DeadLetter::new("job", "key", Failure::render(message), AT);
    (letter.run_id, letter.source_offset) = (Some(run_id()), NonZero::new(offset));
    letter
}

fn checkpoint() -> Checkpoint {
    Checkpoint::start(run_id(), AT).advanced_to(7, Map::from_iter([("a".into(), json!([1, {"b": null}]))]), AT)
}

fn batch() -> Changes {
    let mut changes = Changes::new();
    changes.mark_committed("k'ey", Fingerprint::of_bytes("one"), receipt(b"one")).save_checkpoint(&checkpoint());
    changes.add_dead_letter(&letter(10, "nul \0")).add_dead_letter(&letter(9, "x")).put_state("sum", &json!("1.50"));
    changes
}

fn assert_holds_batch(ledger: &mut Ledger) {
    assert_eq!(ledger.receipt_for("k'ey").unwrap(), Some(receipt(b"one")));
    assert_eq!(ledger.checkpoint(&run_id()).unwrap(), Some(checkpoint()));
    assert_eq!(ledger.dead_letters().unwrap(), [letter(9, "x"), letter(10, "nul \0")]);
    assert_eq!(ledger.state().get("sum").unwrap(), Some(json!("1.50")));
}

fn suite(ledger: &mut Ledger) {
    assert!(!ledger.is_committed("k'ey").unwrap() && ledger.checkpoint(&run_id()).unwrap().is_none());
    for _ in 0..2 {
        ledger.commit(&batch()).unwrap();
        assert_holds_batch(ledger);
    }
    assert!(!ledger.is_committed("K'EY").unwrap());
    ledger.commit(Changes::new().mark_committed("k'ey", Fingerprint::of_bytes("two"), receipt(b"two"))).unwrap();
    assert_eq!(ledger.receipt_for("k'ey").unwrap(), Some(receipt(b"two")));

    // Without an offset, the business key is what makes two letters one.
    ledger.commit(Changes::new().add_dead_letter(&letter(0, "first")).close_dead_letter(&letter(9, ""))).unwrap();
    ledger.commit(Changes::new().add_dead_letter(&letter(0, "second"))).unwrap();
    assert_eq!(ledger.dead_letters().unwrap(), [letter(0, "second"), letter(10, "nul \0")]);
    assert_eq!(ledger.dead_letter_count().unwrap(), 2);

    let mut state = ledger.state();
    state.put("", &Value::Null).unwrap();
    state.remove("sum").unwrap();
    assert!(state.has("").unwrap() && !state.has("sum").unwrap());
    let pages: Map<_, _> = (0..4500).map(|n| (format!("{}{n}", ["a", "B", "é"][n % 3]), json!(n))).collect();
    state.restore(&pages).unwrap();
    assert_eq!(state.snapshot().unwrap(), pages);
    state.clear().unwrap();
    assert_eq!(state.snapshot().unwrap(), Map::new());
    ledger.commit(Changes::new().close_dead_letter(&letter(0, ""))).unwrap();
}

fn durable_suite(open: impl Fn(Access) -> Result<Ledger, LedgerError>) {
    assert!(!open(Access::Preview).unwrap().is_committed("k'ey").unwrap());
    let mut ledger = open(Access::Write).unwrap();
    assert!(ledger.is_durable());
    suite(&mut ledger);
    ledger.commit(&batch()).unwrap();
    assert!(matches!(open(Access::Write), Err(LedgerError::Locked(_))));
    assert_holds_batch(&mut open(Access::Preview).unwrap());
    drop(ledger);

    let mut preview = open(Access::Preview).unwrap();
    preview.state().clear().unwrap();
    assert!(!preview.is_durable());
    assert_holds_batch(&mut open(Access::Write).unwrap());
}

#[test]
fn the_memory_ledger_passes_the_suite() {
    suite(&mut Ledger::in_memory());
}

#[test]
fn the_sqlite_ledger_passes_the_suite() {
    let scratch = tempfile::tempdir().unwrap();
    durable_suite(|access| Ledger::open(scratch.path().join("new/led?ger 100%.db"), access));
}

#[cfg(feature = "postgres")]
#[test]
#[ignore = "needs PostgreSQL"]
fn the_postgres_ledger_passes_the_suite() {
    let url = std::env::var("SEMEL_TEST_POSTGRES").expect("SEMEL_TEST_POSTGRES");
    // The second output shares the tables, and sees nothing of the first.
    for output in [RunId::random(), RunId::random()] {
        durable_suite(|access| Ledger::connect(&url, output.as_str(), access));
    }
}

#[test]
fn a_file_that_is_not_ours_or_is_newer_is_refused_untouched() {
    let scratch = tempfile::tempdir().unwrap();
    let [text, other, newer] = ["text", "other", "newer"].map(|name| scratch.path().join(name));
    fs::write(&text, "id,amount\n".repeat(100)).unwrap();
    rusqlite::Connection::open(&other).unwrap().execute_batch("CREATE TABLE orders (id)").unwrap();
    drop(Ledger::open(&newer, Access::Write).unwrap());
    rusqlite::Connection::open(&newer).unwrap().execute_batch("PRAGMA user_version = 3").unwrap();
    for path in [text, other, newer] {
        let before = (fs::read(&path).unwrap(), fs::read_dir(&scratch).unwrap().count());
        assert!(matches!(Ledger::open(&path, Access::Write), Err(LedgerError::Unusable { .. })), "{path:?}");
        assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&scratch).unwrap().count()), before);
    }
}

#[test]
fn a_damaged_dead_letter_is_counted_but_not_passed_over() {
    let scratch = tempfile::tempdir().unwrap();
    let path = scratch.path().join("ledger.db");
    let mut ledger = Ledger::open(&path, Access::Write).unwrap();
    ledger.commit(&batch()).unwrap();
    rusqlite::Connection::open(&path)
        .unwrap()
        .execute_batch("UPDATE ledger SET value = '{}' WHERE key = 'run-1:9'")
        .unwrap();
    assert_eq!(ledger.dead_letter_count().unwrap(), 2);
    assert!(matches!(ledger.dead_letters(), Err(LedgerError::Damaged { .. })));
}

/// `value` round-trips, and is refused without any field but the `optional` ones, or with any of `malformed`.
fn assert_strict<T: Serialize + DeserializeOwned + PartialEq + Debug>(
    value: &T,
    optional: &[&str],
    malformed: &[(&str, Value)],
) {
    let Value::Object(fields) = json!(value) else { panic!("not an object") };
    let read = |fields: Map<_, _>| serde_json::from_value::<T>(fields.into());
    assert_eq!(&read(fields.clone()).unwrap(), value);
    for name in fields.keys() {
        let mut fields = fields.clone();
        fields.remove(name);
        assert_eq!(read(fields).is_ok(), optional.contains(&name.as_str()), "without {name}");
    }
    for (name, wrong) in malformed {
        let mut fields = fields.clone();
        fields.insert((*name).into(), wrong.clone());
        assert!(read(fields).is_err(), "{name} = {wrong}");
    }
}

#[test]
fn records_round_trip_strictly_through_json() {
    let escaping = json!({"scheme": "file", "key": "../a.pdf"});
    let wrong = [
        ("sha256", json!("ab")),
        ("size_bytes", json!(-1)),
        ("reused", json!(0)),
        ("target", escaping),
        ("x", json!(1)),
    ];
    assert_strict(&receipt(b"one"), &[], &wrong);
    let wrong = [
        ("attempts", json!(0)),
        ("source_offset", json!(0)),
        ("failed_at", json!("tomorrow")),
        ("failed_at", json!("2026-01-01")),
    ];
    assert_strict(&letter(3, "x"), &["run_id", "source_offset", "line"], &wrong);
    let wrong = [
        ("schema_version", json!("2.0")),
        ("schema_version", json!("10.0")),
        ("run_id", json!("")),
        ("run_id", json!("a..b")),
        ("updated_at", json!("now")),
    ];
    assert_strict(&checkpoint(), &[], &wrong);

    let mut later = json!(checkpoint());
    (later["schema_version"], later["added"]) = (json!("1.3"), json!(true));
    assert_eq!(serde_json::from_value::<Checkpoint>(later).unwrap().committed_offset, 7);
}
