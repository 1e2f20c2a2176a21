//! The library through its public API, with a stand-in for Typst.
#![allow(clippy::unwrap_used)]

mod committers;
mod ledgers;
mod manifests;
#[cfg(feature = "s3")]
mod s3;
#[cfg(feature = "s3")]
mod s3_server;
