//! A namespace that a released version wrote, by `fixtures/fill.txt`. The dump is never written again.

use serde_json::json;

use super::script::{compare, play};
use crate::harness::{Server, serve, setting};
use crate::upgrades::restore;

#[test]
#[ignore = "needs PostgreSQL"]
fn a_namespace_of_version_1_opens_whole() {
    let start = |namespace: &str| {
        Server::run(serve(setting("SEMEL_TEST_POSTGRES")).args(["--allow-private-webhooks", "--namespace", namespace]))
    };
    let old = start(&restore(include_str!("fixtures/queue-v1.sql")));
    let new = start(&format!("filled_{:x}", fastrand::u64(..)));
    play(new.connect(), include_str!("fixtures/fill.txt"));
    let findings = compare(new.connect(), old.connect(), include_str!("fixtures/check.txt"));
    assert!(findings.is_empty(), "{}", findings.join("\n"));
    assert_eq!(old.connect().ok("GetResult", json!({"id": "done"}))["result"], json!({"sent": true}));
}
