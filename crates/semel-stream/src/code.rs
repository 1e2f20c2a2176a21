//! The codes that a [`Failure`](crate::Failure) carries. They are stable, so scripts may match on them.

/// The manifest or its record broke a rule, and nothing was rendered.
pub const MANIFEST_INVALID: &str = "SPEC-MANIFEST-INVALID";
/// The template failed on this record, or the record brought its worker down.
pub const RENDER_EXCEPTION: &str = "SPEC-RENDER-EXCEPTION";
/// The document has a warning, and warnings were denied.
pub const RENDER_WARNING: &str = "SPEC-RENDER-WARNING";
/// Rendering took longer than allowed. It is tried again.
pub const ENGINE_TIMEOUT: &str = "SPEC-ENGINE-TIMEOUT";
/// The file name is taken by other bytes, or the record would alter a document that was issued.
pub const COMMIT_CONFLICT: &str = "SPEC-COMMIT-409";
/// The bytes do not have the digest that was declared for them.
pub const COMMIT_INTEGRITY: &str = "SPEC-COMMIT-422";
/// The committer cannot write to this target.
pub const COMMIT_TARGET: &str = "SPEC-COMMIT-400";
/// The input holds two different records with one key.
pub const DUPLICATE_KEY: &str = "SPEC-KEY-DUPLICATE";
/// The document is void, and the input has another record for its key.
pub const VOID: &str = "SPEC-KEY-VOID";
/// Two keys lead to one file name.
pub const NAME_TAKEN: &str = "SPEC-NAME-TAKEN";
/// The invoice breaks a rule of the e-invoice format.
pub const E_INVOICE_INVALID: &str = "SPEC-EINVOICE-INVALID";
/// The filter, the encryption or the signature failed on this document.
pub const FINISH_FAILED: &str = "SPEC-FINISH-FAILED";
/// Something that finishing depends on is away, such as a time-stamp server. It is tried again.
pub const FINISH_OUTAGE: &str = "SPEC-FINISH-OUTAGE";
/// The worker lacks the key, the time-stamp server or the filter that the manifest asks for.
pub const FINISH_UNEQUIPPED: &str = "SPEC-FINISH-UNEQUIPPED";
