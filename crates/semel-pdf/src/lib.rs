//! PDF bytes in, PDF bytes out.
//!
//! A [`Batch`] joins documents for a print shop, one [`Part`] at a time.
//!
//! ```no_run
//! use std::{fs, io::BufWriter};
//! use semel_pdf::{Batch, Part, Sides};
//!
//! let mut batch = Batch::new(BufWriter::new(fs::File::create("batch.pdf")?), Sides::Duplex)?;
//! for name in ["A.pdf", "B.pdf"] {
//!     let pages = batch.append(&Part::parse(&fs::read(name)?)?, name)?;
//!     println!("{name} starts on page {}", pages.start());
//! }
//! batch.finish()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Only the objects that a task needs are parsed, and a damaged file is refused rather than repaired.

mod error;
mod file;
mod merge;

pub use error::Error;
pub use merge::{Batch, Part, Sides};
