use std::io;

/// Why a PDF could not be read, finished or written.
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
    /// A Factur-X invoice was to be attached to a PDF that is not PDF/A-3.
    #[error("Factur-X needs a PDF/A-3, and this PDF is not one")]
    NotPdfA3,
    /// A password was to be set on a PDF/A.
    #[error("PDF/A forbids a password, so a document can have only one of the two")]
    PasswordWithPdfA,
    /// The signer's certificate is not valid at the time of signing.
    #[cfg(feature = "sign")]
    #[error(transparent)]
    Key(#[from] crate::KeyError),
    /// The outside signer gave no answer.
    #[error("the outside signer failed: {0}")]
    SignerFailed(Box<dyn std::error::Error + Send + Sync>),
    /// The outside signer used another key, digest or encoding.
    #[error("the outside signer's answer does not fit its certificate; {expected} was expected, in binary")]
    SignerAnswer {
        /// The kind of signature that the certificate calls for.
        expected: &'static str,
    },
    /// The time-stamp server cannot be reached or cannot answer for now.
    #[error("the time-stamp server is not available: {0}")]
    TimestampOutage(String),
    /// The time-stamp server's address is wrong, it refused, or its answer is no stamp for this signature.
    #[error("the time-stamp server cannot be used: {0}")]
    TimestampRefused(String),
    /// A signature does not vouch for the file as it is.
    #[error("the signature does not hold: {0}")]
    BrokenSignature(String),
}

impl Error {
    /// Whether an outside service failed, so that the same call may succeed later.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::SignerFailed(_) | Self::TimestampOutage(_))
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn malformed(what: impl Into<String>) -> Error {
    Error::Malformed(what.into())
}
