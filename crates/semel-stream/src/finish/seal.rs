//! What ties a finished file to the render behind it. No I/O.

use semel_core::Digest;
use serde::{Deserialize, Serialize};

use crate::{Manifest, OutputKey};

/// Gives a random secret of an encrypted PDF, such as its file key, if the password opens it.
pub type Unlock = fn(pdf: &[u8], password: &str) -> Option<[u8; 32]>;

/// How a file was finished.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finish {
    /// The digest of the PDF before it was finished. An encrypted file has none, as its content could be guessed by it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub render_sha256: Option<Digest>,
    /// Whether it has a signature of ours.
    #[serde(rename = "signed")]
    pub is_signed: bool,
    /// Whether it needs a password.
    #[serde(rename = "encrypted")]
    pub is_encrypted: bool,
    /// Covers the file, the render and what the manifest asked for. An encrypted file's also covers its secret, so that
    /// no guess at the password or the content can be tested without the file.
    pub(crate) seal: Digest,
}

impl Finish {
    /// What `file`, with the digest `sha256`, has if it was made from `render`. `None` if the password does not open it.
    pub(crate) fn of(
        manifest: &Manifest,
        render: Digest,
        (file, sha256): (&[u8], Digest),
        unlock: Option<Unlock>,
    ) -> Option<Self> {
        let is_encrypted = manifest.password.is_some();
        let secret = match &manifest.password {
            Some(password) => unlock?(file, password.text()?)?,
            None => [0; 32],
        };
        let steps = manifest.finishing().map(Option::unwrap_or_default).join("\n");
        Some(Self {
            render_sha256: Some(render).filter(|_| !is_encrypted),
            is_signed: manifest.signature_policy().is_some(),
            is_encrypted,
            seal: Digest::of_parts(&[sha256.as_bytes(), render.as_bytes(), &secret, steps.as_bytes()]),
        })
    }

    /// The empty file that announces it.
    pub(crate) fn announcement(&self) -> OutputKey {
        OutputKey::reserved(&format!(".semel/finished/{}", self.seal))
    }

    /// Whether finishing the same render again is sure to give other bytes.
    pub(crate) fn is_unique(&self) -> bool {
        self.is_signed || self.is_encrypted
    }
}
