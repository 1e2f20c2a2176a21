//! The Python package against this build: its own tests, and operations that cross between the languages.

use std::env;
use std::path::Path;
use std::process::Command;

use semel_once::{Database, Fingerprint, Operation};
use serde_json::{Value, json};

/// Returns its stdout.
fn python(arguments: &[&str]) -> String {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let output = Command::new(env::var("SEMEL_TEST_PYTHON").expect("SEMEL_TEST_PYTHON"))
        .args(arguments)
        .env("SEMEL_PROGRAM", env!("CARGO_BIN_EXE_semel"))
        .env("PYTHONPATH", checkout.join("python"))
        .current_dir(checkout)
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout.into()
}

#[test]
#[ignore = "needs Python packages and PostgreSQL"]
fn the_package_passes_its_tests() {
    python(&["-m", "pytest", "--quiet", "-k", "not through_kills"]);
}

/// Apart from the others, since it mostly waits for leases to end.
#[test]
#[ignore = "needs Python packages"]
fn the_example_of_orders_outlasts_kills() {
    python(&["-m", "pytest", "--quiet", "-k", "through_kills"]);
}

const CROSSING: &str = r#"
import datetime, decimal, sqlite3, sys, psycopg
from semel import once

address = sys.argv[1]
request = {"due": datetime.date(2026, 3, 2), "amount": decimal.Decimal("19.90"), "rate": 1e-7, "id": 2**63, "ü": 1}
with (psycopg.connect if "://" in address else sqlite3.connect)(address) as connection:
    once.migrate(connection)
    for key in "rust", "python":
        outcome = once.execute(connection, once.Operation("orders", key, request), lambda: {"by": "Pythön"})
        print(outcome.value["by"], outcome.replayed)
"#;

async fn cross(address: &str) {
    let database = Database::open_or_create(address).await.unwrap();
    let request = json!({"ü": 1.0, "id": 1_u64 << 63, "rate": 1e-7, "amount": "19.90", "due": "2026-03-02"});
    let record = async |key: &str| {
        let operation = Operation::new("orders", key, Fingerprint::of_json(&request).unwrap()).unwrap();
        semel_once::record::<Value, _>(database.clone(), &operation, json!({"by": "Rüst"})).await.unwrap()
    };
    assert!(record("rust").await.was_executed());
    assert_eq!(python(&["-X", "utf8", "-c", CROSSING, address]), "Rüst True\nPythön False\n");
    let outcome = record("python").await;
    assert_eq!((outcome.was_replayed(), outcome.value()), (true, &json!({"by": "Pythön"})));
}

#[tokio::test]
#[ignore = "needs Python packages and PostgreSQL"]
async fn an_operation_of_one_language_replays_in_the_other() {
    let folder = tempfile::tempdir().unwrap();
    cross(folder.path().join("shop.db").to_str().unwrap()).await;

    let (server, schema) = (env::var("SEMEL_TEST_POSTGRES").unwrap(), format!("python_{:x}", fastrand::u64(..)));
    let (client, connection) = semel_once::postgres::connect(&server).await.unwrap();
    tokio::spawn(connection);
    client.batch_execute(&format!("CREATE SCHEMA {schema}")).await.unwrap();
    cross(&format!("{server}?options=-csearch_path%3D{schema}")).await;
}
