//! The queue and `once` commands, run as a user runs them.
#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

mod backups;
mod client;
mod connections;
mod harness;
mod http;
mod import;
mod once;
mod relay;
mod serve;
mod upgrades;
