//! Making a real SQLite ledger fail.

use std::path::Path;

use rusqlite::Connection;

const WRITES: [(&str, &str); 6] = [
    ("INSERT", "ledger"),
    ("DELETE", "ledger"),
    ("INSERT", "archive"),
    ("DELETE", "archive"),
    ("INSERT", "semel_operations"),
    ("UPDATE", "semel_operations"),
];

/// Triggers fail the real database's writes, whichever connection makes them.
pub(super) fn fail_after(ledger: &Path, rows: usize) {
    let trigger = |(write, table)| {
        format!(
            "CREATE TRIGGER IF NOT EXISTS fuse_{write}_{table} BEFORE {write} ON {table} BEGIN
                SELECT RAISE(ABORT, 'the database is down') FROM fuse WHERE rows = 0;
                UPDATE fuse SET rows = rows - 1;
            END;"
        )
    };
    let triggers = WRITES.map(trigger).concat();
    let sql = format!("BEGIN IMMEDIATE; CREATE TABLE IF NOT EXISTS fuse AS SELECT {rows} AS rows; {triggers} COMMIT");
    Connection::open(ledger).unwrap().execute_batch(&sql).unwrap();
}

pub(super) fn mend(ledger: &Path) {
    if !ledger.exists() {
        return;
    }
    let drops = WRITES.map(|(write, table)| format!("DROP TRIGGER IF EXISTS fuse_{write}_{table};")).concat();
    Connection::open(ledger).unwrap().execute_batch(&format!("{drops} DROP TABLE IF EXISTS fuse")).unwrap();
}
