//! The queue and `once` commands, run as a user runs them.

mod client;
mod harness;
mod http;
mod once;
mod relay;
mod serve;
