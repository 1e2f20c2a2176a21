//! Digests, fingerprints, a retry policy and a clock: the small values that semel's crates share.
//!
//! ```
//! use semel_core::Fingerprint;
//!
//! let sent = Fingerprint::of_json_text(r#"{ "quantity": 2.0, "sku": "book" }"#)?;
//! let resent = Fingerprint::of_json_text(r#"{"sku":"book","quantity":2}"#)?;
//! assert_eq!(sent, resent);
//! # Ok::<(), semel_core::JsonError>(())
//! ```

mod canonical;
mod clock;
mod digest;
mod fingerprint;
mod finite;
mod retry;

pub use canonical::{JsonError, canonical_json, to_json};
pub use clock::{Clock, ManualClock, SystemClock};
pub use digest::{Digest, ParseDigestError};
pub use fingerprint::Fingerprint;
pub use retry::{RetryPolicy, RetryPolicyError};
