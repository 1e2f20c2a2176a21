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
//! With the feature `finish`, a `Finish` attaches a Factur-X invoice or sets a password. With `sign` it signs too.
//!
//! ```no_run
//! use std::{fs, time::SystemTime};
//! use semel_pdf::{FacturX, Finish, Signer};
//!
//! let signer = Signer::from_bytes(&fs::read("seal.p12")?, "its password", SystemTime::now())?;
//! let (pdf, xml) = (fs::read("invoice.pdf")?, fs::read("invoice.xml")?);
//! let finished = Finish::new().factur_x(FacturX::new(&xml)).sign(&signer, SystemTime::now()).apply(&pdf)?;
//! assert_eq!(semel_pdf::verify(&finished)?[0].fingerprint, signer.fingerprint());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`compact`] compresses the small objects of a file that has just been exported.
//!
//! Only the objects that a task needs are parsed, and a damaged file is refused rather than repaired.

mod compact;
mod error;
#[cfg_attr(not(feature = "sign"), allow(dead_code, unused_imports, reason = "each feature needs more of it"))]
mod file;
#[cfg(feature = "finish")]
mod finish;
mod merge;
#[cfg(feature = "sign")]
mod sign;

pub use compact::compact;
pub use error::Error;
#[cfg(feature = "finish")]
pub use finish::{FacturX, Finish, Password, PasswordError, attachment, check, mark_as_draft};
pub use merge::{Batch, Part, Sides};
#[cfg(feature = "sign")]
pub use sign::{KeyError, Signature, Signer, TimestampAuthority, verify};
