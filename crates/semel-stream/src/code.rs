//! The codes that a [`Failure`](crate::Failure) carries. They are stable, so scripts may match on them.

/// The manifest or its record broke a rule, and nothing was rendered.
pub const MANIFEST_INVALID: &str = "SPEC-MANIFEST-INVALID";
/// The template failed on this record, or the record brought its worker down.
pub const RENDER_EXCEPTION: &str = "SPEC-RENDER-EXCEPTION";
/// The document has a warning, and warnings were denied.
pub const RENDER_WARNING: &str = "SPEC-RENDER-WARNING";
/// Rendering took longer than allowed. The only failure that is retried.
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
