//! The SQL side: schemas for your migration tool, and the small trait that a database driver implements.

mod schema;
mod statements;
mod steps;
mod value;

use std::time::Duration;

use futures_util::future::BoxFuture;

pub use schema::{OPERATIONS, Schema};
pub use value::{Row, Value};

use crate::StoreError;

/// A kind of SQL database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// SQLite 3.37 or later. Parameters are `?1`, `?2` and so on.
    Sqlite,
    /// PostgreSQL 11 or later. Parameters are `$1`, `$2` and so on.
    Postgres,
}

/// The future of a [`Driver`] call.
pub type Pending<'a, T> = BoxFuture<'a, Result<T, StoreError>>;

/// Runs statements on one database. Each is atomic by itself, and part of the open transaction if there is one.
///
/// | Feature | Drivers |
/// |---|---|
/// | `sqlx-postgres`, `sqlx-sqlite` | `&pool` or a clone of it, `&mut connection`, `&mut transaction` |
/// | `tokio-postgres` | `&client`, `Arc<Client>`, `&transaction`, `statements.on(&client)` |
/// | `rusqlite` | `&connection`, which blocks; with `tokio`, `Arc<Mutex<Connection>>`, which does not |
///
/// A statement's text is static and its parameters always have the same types, so a driver can cache by text.
#[diagnostic::on_unimplemented(note = "each database driver needs its feature of semel-once turned on")]
pub trait Driver {
    /// The SQL that this database speaks.
    fn dialect(&self) -> Dialect;

    /// Whether statements are known to join an open transaction. A pool's never do.
    fn in_transaction(&self) -> bool {
        false
    }

    /// Says that a lease depends on the next statements. A driver that can replace a silent connection should suspect
    /// one after `limit`.
    fn limit_silence(&mut self, limit: Duration) {
        let _ = limit;
    }

    /// Runs a statement that returns no rows, and gives the number that it changed.
    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64>;

    /// Runs a statement whose columns are 64-bit integers, text or bytes.
    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>>;

    /// Runs several statements without parameters.
    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()>;
}

impl<D: Driver + ?Sized> Driver for &mut D {
    fn dialect(&self) -> Dialect {
        (**self).dialect()
    }

    fn in_transaction(&self) -> bool {
        (**self).in_transaction()
    }

    fn limit_silence(&mut self, limit: Duration) {
        (**self).limit_silence(limit);
    }

    fn run_change<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, u64> {
        (**self).run_change(sql, parameters)
    }

    fn run_query<'a>(&'a mut self, sql: &'static str, parameters: Vec<Value<'a>>) -> Pending<'a, Vec<Row>> {
        (**self).run_query(sql, parameters)
    }

    fn run_script(&mut self, sql: &'static str) -> Pending<'_, ()> {
        (**self).run_script(sql)
    }
}
