//! A job broker that has every change on disk before it replies.
//!
//! This is what `semel serve` runs. Start one inside a program to embed it, or to give a test a broker of its own:
//!
//! ```
//! use semel_broker::{Broker, Options, Storage};
//!
//! let broker = Broker::start(Options::new(Storage::Memory))?;
//! println!("connect to {}", broker.address());
//! broker.shutdown();
//! # Ok::<(), semel_broker::Error>(())
//! ```
//!
//! The rules of the queue are in `semel-queue`. This crate adds what does I/O: the stores, the loop that commits
//! commands in batches, the listeners, and webhook delivery. It logs through `tracing`, and never a payload or a token.

mod access;
mod backups;
mod broker;
mod clock;
mod error;
mod handle;
mod health;
mod http;
mod import;
mod inbox;
mod limits;
pub mod mount;
mod net;
mod news;
mod options;
mod outbox;
mod request;
mod room;
mod session;
mod store;
mod webhook;
mod writer;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use access::{Caller, NamedToken, Permissions, TokenError, TokenFile};
pub use backups::{Backup, Backups, Shelf};
pub use broker::Broker;
pub use error::Error;
pub use import::{Import, ImportError, ImportReport};
pub use options::{Options, Storage, Tls};
pub use semel_queue::access::Role;
pub use semel_queue::import::{Counts as ImportCounts, Note as ImportNote};
pub use store::sqlite::backup;

/// No lock of ours guards data that a panic could leave half changed, so poison is ignored.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
