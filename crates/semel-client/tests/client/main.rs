//! The client against a scripted server that misbehaves on cue, and one suite against each real broker.

#![allow(clippy::unwrap_used, reason = "a helper's panic is its test's failure")]

mod brokers;
mod embedded;
mod scripted;
mod steps;
mod suite;
mod transactions;
