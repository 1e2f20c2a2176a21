//! `semel render` and the commands around it, run as a user runs them.
#![allow(clippy::unwrap_used, reason = "in a test's helpers too, a panic is the report")]

mod bad_input;
mod crashes;
mod first_run;
mod manifests;
mod pool;
mod support;
mod trace;
