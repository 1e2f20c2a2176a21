//! Idempotent operations inside your own SQL transaction, and leases for outside effects.
//!
//! ```
//! use semel_once::{Fingerprint, Operation, blocking};
//!
//! let mut db = rusqlite::Connection::open_in_memory()?;
//! db.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, sku TEXT)", [])?;
//! blocking::migrate(&db)?;
//!
//! let order = Operation::new("orders.create", "request-123", Fingerprint::of_json("book")?)?;
//! for delivery in 1..=3 {
//!     let outcome = blocking::execute(&mut db, &order, |tx| {
//!         tx.query_row("INSERT INTO orders (sku) VALUES ('book') RETURNING id", [], |row| row.get::<_, i64>(0))
//!     })?;
//!     assert_eq!((*outcome.value(), outcome.was_replayed()), (1, delivery > 1));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Writes to your database: atomic mode
//!
//! [`execute`] puts the record and the callback's writes in one transaction, so both happen or neither does.
//!
//! ```no_run
//! # use semel_once::Operation;
//! # async fn create(pool: sqlx::PgPool, order: Operation) -> Result<(), semel_once::Error<sqlx::Error>> {
//! let outcome = semel_once::execute(&pool, &order, async |tx| {
//!     sqlx::query_scalar::<_, i64>("INSERT INTO orders (sku) VALUES ('book') RETURNING id").fetch_one(tx).await
//! })
//! .await?;
//! # Ok(()) }
//! ```
//!
//! # Effects elsewhere: leased mode
//!
//! No rollback undoes a charge. [`execute_leased`] commits its claim first and holds a lease while the callback runs.
//! If the owner vanishes, the operation is *ambiguous* and does not run again until [`reconcile`] or an operator's
//! [`resolve`] says what happened.
//!
//! ```
//! # use semel_once::{Failure, Fingerprint, Operation, Resolution, memory::MemoryStore};
//! # async fn find_charge(key: Option<&str>) -> std::io::Result<Option<String>> { Ok(None) }
//! # async fn create_charge(key: &str) -> std::io::Result<Option<String>> { Ok(Some("ch_1".into())) }
//! # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let pool = MemoryStore::default();
//! let charge = Operation::new("charges", "order-42", Fingerprint::of_json(&1999)?)?;
//! semel_once::reconcile(&pool, &charge, async |record| {
//!     std::io::Result::Ok(match find_charge(record.provider_key.as_deref()).await? {
//!         Some(id) => Resolution::done(id, "found at the provider"),
//!         None => Resolution::not_done("unknown to the provider"),
//!     })
//! })
//! .await?;
//! let outcome = semel_once::execute_leased(&pool, &charge, async |lease| {
//!     create_charge(lease.provider_key()).await?.ok_or(Failure::Final(std::io::Error::other("declined")))
//! })
//! .await?;
//! assert_eq!(outcome.value(), "ch_1");
//! # Ok(()) }
//! ```
//!
//! # Features
//!
//! None is on by default.
//!
//! | Feature | Gives |
//! |---|---|
//! | `rusqlite` | SQLite without `async`, in [`blocking`] |
//! | `sqlx-postgres`, `sqlx-sqlite` | sqlx pools, connections and transactions as stores |
//! | `tokio-postgres` | Its clients and transactions as stores; see [`postgres`] |
//! | `postgres-connect` | [`postgres::connect`] and [`postgres::Connector`], which read an address as psql does |
//! | `tls` | The rustls configuration behind those, in [`tls`] |
//! | `database` | [`Database`], which opens an SQLite file or a PostgreSQL URL and outlasts a dropped connection |
//! | `command` | A child process as a leased operation, in [`command`] |
//! | `memory` | A transactional store for your own tests, in [`memory`] |
//! | `http` | A tower layer for the `Idempotency-Key` header, in [`http`] |

mod admin;
mod atomic;
#[cfg(feature = "rusqlite")]
pub mod blocking;
mod claim;
pub mod codec;
#[cfg(all(feature = "command", unix))]
pub mod command;
mod drivers;
mod error;
mod event;
#[cfg(feature = "http")]
pub mod http;
mod lease;
#[cfg(feature = "tokio")]
mod leased;
mod operation;
mod record;
mod resolve;
mod rules;
pub mod sql;
mod store;
#[cfg(feature = "tls")]
pub mod tls;

pub use admin::{Filter, forget, get, list, migrate, prune, prune_one};
pub use atomic::{Transactional, execute, execute_tx, record};
pub use claim::{Claim, Outcome, claim};
#[cfg(feature = "database")]
pub use drivers::database::{Database, OpenError};
#[cfg(feature = "memory")]
pub use drivers::memory;
#[cfg(feature = "tokio-postgres")]
pub use drivers::postgres;
pub use error::{Error, InvalidOperation, StoreError};
pub use event::{Event, EventKind};
pub use lease::{Failure, Lease};
#[cfg(feature = "tokio")]
pub use leased::execute_leased;
pub use operation::{Id, Operation, Retention};
pub use record::{ParseStateError, Record, State};
pub use resolve::{Resolution, reconcile, resolve, revoke};
pub use semel_core::Fingerprint;
pub use store::Store;
