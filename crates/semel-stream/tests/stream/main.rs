//! The library through its public API, with a stand-in for Typst.
#![allow(clippy::unwrap_used)]

mod committers;
