//! The rules of semel's job queue, free of I/O.
//!
//! An [`Engine`] decides a [`Batch`] of commands against a [`store`], and returns what to write and what to say once
//! that is durable. It is synchronous and deterministic: the time and the random seed are arguments. Commands that
//! change nothing go to [`read`], on any thread.
//!
//! ```
//! use semel_queue::store::{MemoryStore, Store};
//! use semel_queue::{Answer, Call, Config, Engine};
//! use semel_wire::command::{Command, Request};
//! use semel_wire::msgpack::MapWriter;
//!
//! let mut body = Vec::new();
//! MapWriter::new(&mut body).put("cmd", "PUSH").put("queue", "mail").put("data", "hello");
//! let Request { id, command: Ok(Command::Write(push)) } = Request::parse(&body) else { unreachable!() };
//!
//! let (mut engine, mut store) = (Engine::new(Config::default(), 7), MemoryStore::default());
//! store.begin()?;
//! let mut batch = engine.begin(&mut store, 1_800_000_000_000, &|_| false)?;
//! let answer = batch.apply(&Call::new(1, id, push))?;
//! let outcome = batch.finish()?;
//! store.commit(&outcome.changes)?;
//!
//! // Only now may the reply be sent, and parked pulls woken.
//! assert!(matches!(answer, Answer::Reply(_)));
//! assert_eq!(outcome.woken, ["mail".into()]);
//! # Ok::<(), semel_queue::store::StoreError>(())
//! ```

pub mod access;
mod call;
mod config;
mod engine;
mod model;
mod overlay;
mod read;
mod rules;
pub mod store;

pub use call::{Answer, Call, Notice, Outcome, Wake};
pub use config::{Config, Host};
pub use engine::{Batch, Engine};
pub use read::{metrics, read, read_extension};
pub use rules::import;
pub use rules::schedule::{SkipReason, SkippedTicks};
pub use rules::webhook::Webhook;
pub use rules::webhook::round::{WebhookAttempt, WebhookReport, WebhookRound};
