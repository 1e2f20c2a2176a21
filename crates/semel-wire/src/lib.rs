//! Frames, commands, jobs and the flow planner of the bunqueue wire protocol.
//!
//! Nothing here does I/O. [`frame`] cuts a byte stream into messages, and [`msgpack`] reads and writes their bodies
//! without building a tree of values.

#[macro_use]
mod named;

pub mod command;
pub mod event;
pub mod flow;
pub mod frame;
pub mod job;
pub mod limits;
pub mod msgpack;
pub mod options;
pub mod payload;
pub mod reply;

/// The version of the wire protocol that this crate speaks.
pub const PROTOCOL_VERSION: u32 = 3;

/// What a semel broker advertises in its reply to `Hello`. The first two are the protocol's own.
pub const CAPABILITIES: [&str; 6] =
    ["pipelining", "separate-job-name", "operation-keys", "why", "queue-overview", "hand-back"];

/// What it advertises besides. This list may grow, which the type of [`CAPABILITIES`] does not allow.
pub const MORE_CAPABILITIES: &[&str] = &["steps"];
