//! What is particular to one driver's transactions.

use std::time::Duration;

use futures_util::future::try_join_all;
use semel_once::memory::MemoryStore;
use semel_once::postgres::Statements;
use semel_once::{
    Claim, Error, InvalidOperation, Resolution, State, StoreError, blocking, execute, execute_leased, execute_tx,
};
use sqlx::Connection;

use crate::backends::{Backend, Rusqlite, SqlxPostgres, SqlxSqlite, TokioPostgres, Work, open_sqlite};
use crate::operation;
use crate::place::connect;

fn refusal<T>(result: Result<T, Error<String>>) -> InvalidOperation {
    match result.map(drop) {
        Err(Error::Invalid(refusal)) => refusal,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_call_that_could_not_keep_its_promise_is_refused() {
    let (backend, order) = (SqlxSqlite::create().await, operation("k", ""));
    let mut link = backend.store.acquire().await.unwrap();
    assert_eq!(refusal(execute_tx(&mut *link, &order, async |_| Ok(())).await), InvalidOperation::NoTransaction);
    let mut open = link.begin().await.unwrap();
    assert_eq!(refusal(execute(&mut *open, &order, async |_| Ok(())).await), InvalidOperation::TransactionOpen);
    let leased = execute_leased(&mut open, &order, async |_| Ok(())).await;
    assert_eq!(refusal(leased), InvalidOperation::ClaimInTransaction);
    drop(open);
    assert!(execute(&mut *link, &order, async |_| Ok::<_, String>(())).await.unwrap().was_executed());

    let mut file = open_sqlite(backend.address());
    assert_eq!(refusal(blocking::execute_tx(&file, &order, |_| Ok(()))), InvalidOperation::NoTransaction);
    file.execute_batch("BEGIN").unwrap();
    assert_eq!(refusal(blocking::execute(&mut file, &order, |_| Ok(()))), InvalidOperation::TransactionOpen);
    assert_eq!(refusal(blocking::execute_leased(&file, &order, |_| Ok(()))), InvalidOperation::ClaimInTransaction);
}

#[tokio::test]
async fn a_busy_sqlite_file_is_in_progress_and_not_a_raw_error() {
    let backend = Rusqlite::create().await;
    let (writer, mut rival) = (open_sqlite(backend.address()), open_sqlite(backend.address()));
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    rival.busy_timeout(Duration::ZERO).unwrap();
    let order = operation("k", "");
    assert!(matches!(blocking::execute(&mut rival, &order, |_| Ok::<_, String>(())), Err(Error::InProgress(_))));
    assert!(matches!(blocking::claim::<(), _>(&rival, &order), Ok(Claim::InProgress)));
}

#[tokio::test]
async fn a_commit_that_fails_keeps_nothing_and_is_not_announced_as_executed() {
    let backend = Rusqlite::create().await;
    let mut file = open_sqlite(backend.address());
    let schema = "PRAGMA foreign_keys = ON; CREATE TABLE customers (id INTEGER PRIMARY KEY);
        CREATE TABLE invoices (customer REFERENCES customers DEFERRABLE INITIALLY DEFERRED)";
    file.execute_batch(schema).unwrap();
    let (sender, events) = std::sync::mpsc::channel();
    let order = operation("k", "").with_listener(move |event| sender.send(event.kind).unwrap());
    let failed = blocking::execute(&mut file, &order, |tx| tx.execute("INSERT INTO invoices VALUES (7)", []));
    assert!(matches!(failed, Err(Error::Store(StoreError::Other(_)))));
    assert_eq!(Vec::from_iter(events.try_iter()), [semel_once::EventKind::Failed]);
    assert_eq!(blocking::get(&file, "orders", "k").unwrap(), None);
}

#[tokio::test]
async fn an_operation_inside_itself_is_in_progress() {
    let (store, order) = (MemoryStore::default(), operation("k", ""));
    let nested =
        execute(&store, &order, async |tx| execute_tx(tx, &order, async |_| Ok::<_, String>(())).await.map(drop));
    assert!(matches!(nested.await, Err(Error::Callback(Error::InProgress(_)))));
}

#[tokio::test]
async fn a_lease_completes_together_with_the_callers_writes() {
    let (backend, order) = (SqlxSqlite::create().await, operation("k", ""));
    let Claim::Acquired(lease) = semel_once::claim::<i32, _>(&backend.store, &order).await.unwrap() else { panic!() };
    for (commit, state) in [(false, State::Running), (true, State::Done)] {
        let mut transaction = backend.store.begin().await.unwrap();
        lease.complete(&mut transaction, &1).await.unwrap();
        if commit { transaction.commit().await } else { transaction.rollback().await }.unwrap();
        assert_eq!(semel_once::get(&backend.store, "orders", "k").await.unwrap().unwrap().state, state);
    }
}

/// Async closures easily make a future that is not `Send`, which would shut out every web framework.
#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn calls_can_be_spawned() {
    let backend = SqlxPostgres::create().await;
    let (pool, mut client) = (backend.store(), connect(backend.address()).await);
    let task = tokio::spawn(async move {
        let (sku, statements) = (String::from("book"), Statements::default());
        let order = operation("k", &sku);
        let first = execute(&pool, &order, async |tx| sqlx::query_scalar("SELECT $1").bind(&sku).fetch_one(tx).await);
        let first: String = first.await.unwrap().into_value();
        let select =
            async |tx: &mut tokio_postgres::Transaction<'_>| tx.query_one("SELECT $1", &[&sku]).await?.try_get(0);
        let second: String = execute(&mut client, &order, select).await.unwrap().into_value();
        let mut open = client.transaction().await.unwrap();
        let third = execute_tx(statements.on(&mut open), &order, async |tx| tx.query_one("", &[]).await?.try_get(0));
        let third: String = third.await.unwrap().into_value();
        let fourth = execute_leased::<_, String, _>(&pool, &order, async |lease| Ok(lease.provider_key().to_owned()));
        [first, second, third, fourth.await.unwrap().into_value()]
    });
    assert_eq!(task.await.unwrap(), ["book"; 4]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn hundreds_of_records_are_pipelined_in_one_transaction() {
    let backend = TokioPostgres::create().await;
    let (mut client, statements) = (connect(backend.address()).await, Statements::default());
    let orders = Vec::from_iter((0..500).map(|key| operation(&key.to_string(), "")));
    for executed in [true, false] {
        let transaction = client.transaction().await.unwrap();
        let recording = orders.iter().map(|order| semel_once::record(statements.on(&transaction), order, 1));
        assert!(try_join_all(recording).await.unwrap().iter().all(|outcome| outcome.was_executed() == executed));
        transaction.commit().await.unwrap();
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_swallowed_sql_error_is_not_taken_for_success() {
    let backend = TokioPostgres::create().await;
    let (mut client, order) = (connect(backend.address()).await, operation("k", ""));
    let swallowing =
        execute(&mut client, &order, async |tx| Ok::<_, String>(tx.batch_execute("SELECT 1/0").await.is_ok()));
    assert!(matches!(swallowing.await, Err(Error::Store(_))));
    assert!(execute(&mut client, &order, async |_| Ok::<_, String>(true)).await.unwrap().was_executed());
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_snapshot_older_than_the_record_never_executes() {
    let backend = TokioPostgres::create().await;
    let (mut client, order) = (connect(backend.address()).await, operation("k", ""));
    let mut old = client.transaction().await.unwrap();
    old.batch_execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1").await.unwrap();
    backend.order(&order, Work::returning(1)).await.unwrap();
    assert!(matches!(execute_tx(&mut old, &order, async |_| Ok::<_, String>(2)).await, Err(Error::InProgress(_))));
}

#[tokio::test]
async fn a_call_whose_error_is_boxed_can_be_spawned() {
    type Boxed = Box<dyn std::error::Error + Send + Sync>;

    let backend = SqlxSqlite::create().await;
    let pool = backend.store.clone();
    let calls = tokio::spawn(async move {
        let (order, refusal) = (operation("k", ""), String::from("no"));
        let fail = || Err::<i64, Boxed>(refusal.as_str().into());
        let mut errors = vec![execute(&pool, &order, async |_| fail()).await.unwrap_err()];
        let mut transaction = pool.begin().await.unwrap();
        errors.push(execute_tx(&mut transaction, &order, async |_| fail()).await.unwrap_err());
        transaction.rollback().await.unwrap();
        errors.push(semel_once::execute_leased(&pool, &order, async |_| Ok(fail()?)).await.unwrap_err());
        let find_out = semel_once::reconcile(&pool, &order, async |_| fail().map(|id| Resolution::done(id, "found")));
        errors.push(find_out.await.unwrap_err());
        errors
    });
    assert_eq!(Vec::from_iter(calls.await.unwrap().iter().map(ToString::to_string)), ["no"; 4]);
}
