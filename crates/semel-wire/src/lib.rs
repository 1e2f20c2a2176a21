//! Frames, commands, jobs and the flow planner of the bunqueue wire protocol.
//!
//! Nothing here does I/O. [`frame`] cuts a byte stream into messages, and [`msgpack`] reads and writes their bodies
//! without building a tree of values.

pub mod flow;
pub mod frame;
pub mod msgpack;
pub mod options;
pub mod payload;

/// The version of the wire protocol that this crate speaks.
pub const PROTOCOL_VERSION: u32 = 3;
