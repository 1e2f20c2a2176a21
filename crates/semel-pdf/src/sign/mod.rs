//! PAdES signatures of the levels B-B and B-T (ETSI EN 319 142-1).

mod certificate;
mod cms;
mod der;
mod field;
mod key;
mod key_error;
mod key_file;
mod oid;
mod signer;
mod timestamp;
mod token;
mod verify;

pub(crate) use field::write_signed;
pub use key_error::KeyError;
pub use signer::Signer;
pub use timestamp::TimestampAuthority;
pub use verify::{Signature, verify};
