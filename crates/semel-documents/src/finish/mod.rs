//! What happens to a PDF between its render and its commit, in this order: the e-invoice, the filter, the password and
//! the signature. A manifest says which of them it needs, and a [`Finisher`] has the means.

mod command;
#[cfg(feature = "e-invoice")]
mod invoice;
mod renderer;
#[cfg(feature = "sign")]
mod signing;

use std::fmt;
use std::path::PathBuf;

use semel_core::Digest;
use semel_stream::finish::{SIGNED, TIME_STAMPED};
use semel_stream::{Manifest, Renderer};
use serde::{Deserialize, Serialize};

pub use self::renderer::Finishing;
use crate::{Error, Spec};

/// The variable that holds the password of the signing key.
pub const SIGN_PASSWORD_VARIABLE: &str = "SEMEL_SIGN_PASSWORD";

/// The key and the commands that one machine finishes documents with. They never travel with a manifest.
///
/// E-invoices and passwords need none of them, so the default can do those.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[non_exhaustive]
pub struct Finisher {
    /// As [`Spec::sign`].
    pub sign: Option<PathBuf>,
    /// As [`Spec::sign_command`].
    pub sign_command: Option<String>,
    /// As [`Spec::timestamp_url`].
    pub timestamp_url: Option<String>,
    /// As [`Spec::finish`].
    pub finish: Option<String>,
}

impl Finisher {
    /// The one that `spec` describes.
    pub fn of(spec: &Spec) -> Self {
        let Spec { sign, sign_command, timestamp_url, finish, .. } = spec;
        Self {
            sign: sign.clone(),
            sign_command: sign_command.clone(),
            timestamp_url: timestamp_url.clone(),
            finish: finish.clone(),
        }
    }

    /// A renderer that also finishes what `renderer` renders. Give it to the engine, or to each worker of a pool.
    pub fn around<R: Renderer + 'static>(&self, renderer: R) -> Finishing {
        Finishing::new(self.clone(), Box::new(renderer))
    }

    /// Fails if the key cannot be opened, has expired or does not match its certificate. A command that signs is tried
    /// out on a text that is no document.
    pub fn check(&self) -> Result<(), Error> {
        self.check_key(true)
    }

    pub(crate) fn check_key(&self, may_sign: bool) -> Result<(), Error> {
        match &self.sign {
            None if self.sign_command.is_some() => Err(Error::NoSigningKey("a command that signs")),
            None if self.timestamp_url.is_some() => Err(Error::NoSigningKey("a time stamp")),
            None => Ok(()),
            #[cfg(feature = "sign")]
            Some(path) => {
                signing::check(self, path, may_sign).map_err(|source| Error::SigningKey { path: path.clone(), source })
            }
            #[cfg(not(feature = "sign"))]
            Some(_) => Err(Error::Feature("sign")).inspect_err(|_| _ = may_sign),
        }
    }

    /// What a fleet's worker that has these means does to a pushed manifest that asks for nothing.
    #[cfg(feature = "fleet")]
    pub fn defaults(&self) -> semel_stream::fleet::Defaults {
        let mut defaults = semel_stream::fleet::Defaults::default();
        (defaults.signature, defaults.filter) = (self.signature_policy().map(String::from), self.filter_digest());
        defaults
    }

    /// The policy of a document that names none.
    pub(crate) fn signature_policy(&self) -> Option<&'static str> {
        self.sign.as_ref().map(|_| if self.timestamp_url.is_some() { TIME_STAMPED } else { SIGNED })
    }

    /// What a manifest knows the filter by. A project file puts a `cd` before its commands, which does not count, so
    /// that the project can be moved, and be run from anywhere.
    pub(crate) fn filter_digest(&self) -> Option<Digest> {
        let line = self.finish.as_deref()?;
        let moved = line.strip_prefix("cd -P '").and_then(|rest| rest.split_once("' || exit 75; "));
        Some(Digest::of(moved.map_or(line, |(_, line)| line).trim()))
    }

    /// What `manifest` asks for and this cannot give.
    pub(crate) fn lack(&self, manifest: &Manifest) -> Option<&'static str> {
        match manifest.signature_policy() {
            Some(SIGNED | TIME_STAMPED) if self.sign.is_none() => Some("it asks for a signature, and no key is given"),
            Some(TIME_STAMPED) if self.timestamp_url.is_none() => {
                Some("it asks for a time stamp, and no time-stamp server is given")
            }
            _ if manifest.filter.is_some() && manifest.filter != self.filter_digest() => {
                Some("it asks for a filter, and none or another is given")
            }
            _ => None,
        }
    }
}

impl fmt::Debug for Finisher {
    /// Commands and addresses may hold secrets.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Finisher").field("sign", &self.sign).finish_non_exhaustive()
    }
}

/// The [`Unlock`](semel_stream::finish::Unlock) for what a [`Finisher`] encrypts, which a fleet's worker gives its issuer.
pub fn unlock(pdf: &[u8], password: &str) -> Option<[u8; 32]> {
    semel_pdf::Password::new(password).ok()?.file_key(pdf).ok()?
}

/// The name of whoever signed `pdf` last, or why that signature or an earlier one does not hold. It is for
/// [`verify_with`](semel_stream::audit::verify_with), and does not ask whether the certificate is trusted.
#[cfg(feature = "sign")]
pub fn signer_of(pdf: &[u8]) -> Result<String, String> {
    match semel_pdf::verify(pdf) {
        Ok(mut signatures) => signatures.pop().map(|last| last.signer).ok_or_else(|| "the file has none".into()),
        Err(semel_pdf::Error::BrokenSignature(cause)) => Err(cause),
        Err(error) => Err(error.to_string()),
    }
}
