use std::io;

/// Why a PDF could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The bytes are no PDF, or a damaged one.
    #[error("this is not a whole PDF: {0}")]
    Malformed(String),
    /// The PDF is encrypted, so its pages cannot be read.
    #[error("the PDF is protected by a password")]
    Encrypted,
    /// The PDF may be valid, but it is past a limit or uses something that would be lost.
    #[error("the PDF cannot be used: {0}")]
    Unsupported(String),
    /// A batch was finished before anything was appended.
    #[error("a batch needs at least one document")]
    EmptyBatch,
    /// The writer failed. What it holds is not a PDF.
    #[error("cannot write the PDF: {0}")]
    Io(#[from] io::Error),
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn malformed(what: impl Into<String>) -> Error {
    Error::Malformed(what.into())
}
