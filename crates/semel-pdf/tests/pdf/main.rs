//! The crate through its public API. The ignored tests ask programs that others wrote for their verdict.

#![allow(clippy::unwrap_used)]

mod compact;
mod finish;
mod merge;
mod sign;
mod stamp;
mod support;
