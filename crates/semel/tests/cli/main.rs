//! The queue and `once` commands, run as a user runs them.

mod once;
mod serve;
