use std::fs;

use futures_util::future::try_join_all;
use semel_once::codec::Json;
use semel_once::sql::{Dialect, Driver, OPERATIONS};
use semel_once::{Error, Filter, State, StoreError, blocking, migrate};

use crate::backends::{Backend, Work, open_sqlite};
use crate::place::{Place, connect};
use crate::{conformance, operation};

conformance!(sql: a_later_schema_is_refused, missing_tables_are_named);

async fn a_later_schema_is_refused<B: Backend<Store: Driver>>(backend: B) {
    migrate(backend.store()).await.unwrap();
    backend.store().run_script("UPDATE semel_operations_version SET version = 2").await.unwrap();
    assert!(matches!(migrate(backend.store()).await, Err(StoreError::NewerSchema { found: 2, known: 1, .. })));
    let versions = backend.store().run_query("SELECT version FROM semel_operations_version", vec![]).await.unwrap();
    assert_eq!(versions.len(), 1);
}

async fn missing_tables_are_named<B: Backend<Store: Driver>>(backend: B) {
    backend.store().run_script("DROP TABLE semel_operations").await.unwrap();
    let placed = backend.order(&operation("k", ""), Work::returning(1)).await;
    assert!(matches!(placed, Err(Error::Store(StoreError::NotMigrated(_)))), "{placed:?}");
}

#[tokio::test]
async fn the_printed_schema_is_complete_and_leaves_the_files_version_alone() {
    let file = open_sqlite(":memory:");
    file.pragma_update(None, "user_version", 7).unwrap();
    file.execute_batch(OPERATIONS.script(Dialect::Sqlite)).unwrap();
    assert!(OPERATIONS.is_current(&mut &file).await.unwrap());
    assert!(blocking::record(&file, &operation("k", ""), 1).unwrap().was_executed());
    assert_eq!(file.pragma_query_value(None, "user_version", |row| row.get(0)), Ok(7));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn many_sessions_can_migrate_at_once() {
    let place = Place::schema().await;
    let clients = futures_util::future::join_all((0..8).map(|_| connect(&place.address))).await;
    try_join_all(clients.iter().map(migrate)).await.unwrap();
    assert!(OPERATIONS.is_current(&mut &clients[0]).await.unwrap());
}

#[test]
fn a_file_of_version_1_still_opens() {
    let place = Place::file();
    fs::write(&place.address, include_bytes!("fixtures/operations-v1.db")).unwrap();
    let mut file = open_sqlite(&place.address);
    blocking::migrate(&file).unwrap();
    let records = blocking::list(&file, &Filter::default()).unwrap();
    let states = Vec::from_iter(records.iter().map(|record| (record.id.key.as_str(), record.state)));
    assert_eq!(states, [("abandoned", State::Ambiguous), ("declined", State::Failed), ("paid", State::Done)]);
    assert_eq!(records[1].failure.as_deref(), Some("no funds"));
    let replay = blocking::execute(&mut file, &operation("paid", "book").with_codec(Json), |_| Ok::<_, String>(0));
    assert_eq!(replay.unwrap().into_value(), 42);
}
