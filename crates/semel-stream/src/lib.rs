//! Records become documents that are committed exactly once. This is the library behind `semel render`.
//!
//! A [`Processor`](run::Processor) takes [`Manifest`]s, has an [`engine`] render those that its [`ledger`] does not
//! know, and has a [committer](commit) publish them. Running it again, after any crash, writes only what is missing.
//!
//! ```
//! use semel_stream::commit::FolderCommitter;
//! use semel_stream::engine::InProcessEngine;
//! use semel_stream::ledger::{Access, Ledger};
//! use semel_stream::run::{Item, LocalIssuer, Processor, RunOptions};
//! use semel_stream::Manifest;
//! use serde_json::{json, value::to_raw_value};
//! # use semel_stream::{Document, Failure, Renderer, Sources};
//! # struct Plain;
//! # impl Renderer for Plain {
//! #     fn render(&mut self, manifest: &Manifest) -> Result<Document, Failure> {
//! #         Ok(Document::new(manifest.variables.get().into(), 1))
//! #     }
//! #     fn check(&mut self, _: &Manifest) -> Result<Sources, Failure> { Ok(Sources::default()) }
//! #     fn source_digest(&mut self, _: &str, _: &str) -> Option<semel_core::Digest> { None }
//! # }
//! # let renderer = || Plain;
//! # let out = tempfile::tempdir()?;
//!
//! // `renderer()` makes a `Renderer`, such as `semel_typst::TypstRenderer`.
//! let engine = InProcessEngine::new(renderer());
//! let folder = FolderCommitter::new(&out)?;
//! let mut ledger = Ledger::open(folder.ledger_path(), Access::Write)?;
//! let invoice = Manifest::new("job-1", "invoice.typ", to_raw_value(&json!({"total": "12.50"}))?, "INV-1.pdf");
//!
//! for rendered in [1, 0] {
//!     let items = [Ok(Item::document(1, invoice.clone()))];
//!     let summary = Processor::crash_safe(LocalIssuer::new(&engine, &folder), &mut ledger, &mut renderer())?
//!         .run(items, &RunOptions::default(), &mut ())?;
//!     assert_eq!(summary.counts.rendered, rendered);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`engine::ProcessPool`] renders on every core and survives templates that loop, and [`audit`] leaves and checks the
//! proof of a run. [`archive`] answers for documents once they are issued, and a [`clerk`] issues them one at a time.
//!
//! | Feature | Adds |
//! |---|---|
//! | `postgres` | The ledger in PostgreSQL |
//! | `s3` | A committer for S3 |
//! | `fleet` | Rendering on many machines, through a queue |

pub mod archive;
pub mod audit;
pub mod clerk;
pub mod code;
pub mod commit;
pub mod engine;
mod failure;
mod file_lock;
pub mod finish;
#[cfg(feature = "fleet")]
pub mod fleet;
mod key;
pub mod ledger;
mod manifest;
pub mod record;
mod renderer;
pub mod run;
mod sums;
#[cfg(test)]
mod tests;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use failure::Failure;
pub use key::{KeyError, OutputKey};
pub use manifest::{CONFORMANCE_PROFILES, Inputs, MAX_VARIABLES_BYTES, Manifest, ManifestError};
pub use renderer::{Document, Finding, FindingKind, Renderer, SharedFiles, Sources};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
