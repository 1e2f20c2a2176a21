//! The steps between rendering and committing, in one reading and one writing of the file.

pub(crate) mod cipher;
mod draft;
pub(crate) mod edit;
mod factur_x;
mod inspect;
mod password;
mod xmp;

pub use self::draft::mark_as_draft;
use self::edit::Edit;
pub use self::factur_x::FacturX;
pub use self::inspect::{attachment, check};
pub use self::password::{Password, PasswordError};
use crate::error::{Error, Result};
use crate::file::Reader;

/// What is done to a rendered PDF. PDF/A and PDF/UA survive all of it but a password, which PDF/A forbids.
///
/// Without a password the changes are appended, so that the result starts with the bytes that it was given.
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Finish<'a> {
    invoice: Option<FacturX<'a>>,
    password: Option<&'a Password>,
    #[cfg(feature = "sign")]
    signer: Option<(&'a crate::Signer, std::time::SystemTime)>,
}

impl<'a> Finish<'a> {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Attaches an invoice to a PDF/A-3. Alone, this gives the same bytes every time.
    pub fn factur_x(mut self, invoice: FacturX<'a>) -> Self {
        self.invoice = Some(invoice);
        self
    }

    /// Encrypts with AES-256, the title and other metadata too. Whoever has the password may do anything with the
    /// document, and no other password opens it.
    pub fn password(mut self, password: &'a Password) -> Self {
        self.password = Some(password);
        self
    }

    /// Adds an invisible PAdES signature that covers the whole file and claims to be made at `now`.
    #[cfg(feature = "sign")]
    pub fn sign(mut self, signer: &'a crate::Signer, now: std::time::SystemTime) -> Self {
        self.signer = Some((signer, now));
        self
    }

    /// Gives the finished file, which has had every step. It blocks while an outside signer or a time-stamp server
    /// answers, and so must not be called in an async task.
    pub fn apply(&self, pdf: &[u8]) -> Result<Vec<u8>> {
        let reader = Reader::new(pdf)?;
        let mut edit = Edit::new(&reader)?;
        if (self.invoice.is_some() || self.password.is_some()) && !reader.signatures()?.is_empty() {
            return Err(Error::Unsupported("it is signed already, and this change would break the signature".into()));
        }
        if let Some(invoice) = &self.invoice {
            invoice.attach(&mut edit)?;
        }
        if let Some(password) = self.password {
            if xmp::pdfa_part(&xmp::read(&reader)?)?.is_some() {
                return Err(Error::PasswordWithPdfA);
            }
            edit.encrypt(password)?;
        }
        #[cfg(feature = "sign")]
        if let Some((signer, now)) = self.signer {
            return crate::sign::write_signed(edit, signer, now);
        }
        if self.invoice.is_none() && self.password.is_none() {
            return Ok(pdf.to_vec());
        }
        Ok(edit.write()?.0)
    }
}
