//! Records become documents that are committed exactly once.

pub mod audit;
pub mod code;
pub mod commit;
pub mod engine;
mod failure;
mod key;
pub mod ledger;
mod manifest;
pub mod record;
mod renderer;
pub mod run;

pub use failure::Failure;
pub use key::{KeyError, OutputKey};
pub use manifest::{CONFORMANCE_PROFILES, MAX_VARIABLES_BYTES, Manifest, ManifestError};
pub use renderer::{Document, Renderer, Sources};
