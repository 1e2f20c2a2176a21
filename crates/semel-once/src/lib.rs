//! Idempotent operations inside your own SQL transaction, and leases for outside effects.

mod admin;
mod atomic;
#[cfg(feature = "rusqlite")]
pub mod blocking;
mod claim;
pub mod codec;
mod drivers;
mod error;
mod event;
mod lease;
#[cfg(feature = "tokio")]
mod leased;
mod operation;
mod record;
mod resolve;
mod rules;
pub mod sql;
mod store;

pub use admin::{Filter, forget, get, list, migrate, prune};
pub use atomic::{Transactional, execute, execute_tx, record};
pub use claim::{Claim, Outcome, claim};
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
pub use resolve::{Resolution, reconcile, resolve};
pub use semel_core::Fingerprint;
pub use store::Store;
