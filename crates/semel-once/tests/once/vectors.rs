//! What every language must agree on. The Python package's tests read the same file.

use rusqlite::Connection;
use semel_once::{Claim, Fingerprint, blocking};
use serde_json::Value;

use crate::operation;

fn vectors(kind: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("vectors.json")).unwrap();
    all[kind].as_array().unwrap().clone()
}

#[test]
fn fingerprints_are_the_shared_ones() {
    for vector in vectors("fingerprints") {
        let fingerprint = Fingerprint::of_json_text(vector["json"].as_str().unwrap()).unwrap();
        assert_eq!(fingerprint, Fingerprint::of_bytes(vector["canonical"].as_str().unwrap()), "{vector}");
        assert_eq!(fingerprint.to_string(), vector["sha256"]);
    }
    for text in vectors("refused") {
        assert!(Fingerprint::of_json_text(text.as_str().unwrap()).is_err(), "{text}");
    }
}

#[test]
fn decisions_are_the_shared_ones() {
    for vector in vectors("decisions") {
        let connection = Connection::open_in_memory().unwrap();
        blocking::migrate(&connection).unwrap();
        blocking::record(&connection, &operation("key", "request"), 7).unwrap();
        let end = |field: &str| if vector[field] == true { 1 } else { 99_000_000_000_000_i64 };
        let update = "UPDATE semel_operations SET state = ?, lease_until_ms = ?, expires_at_ms = ?, provider_key = 'p'";
        connection.execute(update, (vector["state"].as_str(), end("lapsed"), end("expired"))).unwrap();

        let repeat = operation("key", if vector["same"] == true { "request" } else { "another" });
        let repeat = if vector["takeover"] == true { repeat.with_takeover() } else { repeat };
        let decision = match blocking::claim::<u8, _>(&connection, &repeat).unwrap() {
            Claim::Acquired(lease) if lease.provider_key() == "p" => "again",
            Claim::Acquired(_) => "anew",
            Claim::Replay(_) => "replay",
            Claim::InProgress => "in-progress",
            Claim::Mismatch => "mismatch",
            Claim::Failed(_) => "failed",
            Claim::Ambiguous => "ambiguous",
        };
        assert_eq!(decision, vector["decision"], "{vector}");
    }
}
