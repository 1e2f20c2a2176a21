use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::SystemTime;

use super::certificate::{Certificate, KeyKind};
use super::key::Key;
use super::key_file::KeyFile;
use super::{KeyError, TimestampAuthority, cms, der};
use crate::error::{Error, Result};

type Cause = Box<dyn std::error::Error + Send + Sync>;
type Outside = Box<dyn Fn(&[u8]) -> Result<Vec<u8>, Cause> + Send + Sync>;

/// For the attributes and the signature itself, with a key of up to 8,192 bits.
const SIGNATURE_BYTES: usize = 1400;
/// Enough for the usual time stamp with its certificates.
const TOKEN_BYTES: usize = 7 << 10;

/// A key with its certificates. Loading one is slow, so keep it for all documents.
pub struct Signer {
    method: Method,
    kind: KeyKind,
    /// The signer's own, and then each one's issuer.
    chain: Vec<Certificate>,
    timestamps: Option<TimestampAuthority>,
    /// How much space a signature is given. A longer one raises it.
    room: AtomicUsize,
}

enum Method {
    Own(Box<Key>),
    Outside(Outside),
}

impl Signer {
    /// Reads a PKCS#12 file, or a PEM file with the key and its certificates in any order, of up to 1 MiB.
    ///
    /// The key is RSA of 2,048 to 4,096 bits, or ECDSA on P-256 or P-384. Its certificate must be valid `now`.
    pub fn from_bytes(file: &[u8], password: &str, now: SystemTime) -> Result<Self, KeyError> {
        let KeyFile { keys, certificates } = KeyFile::read(file, password)?;
        let [key] = &keys[..] else { return Err(KeyError::KeyCount(keys.len())) };
        let pairs = certificates.iter().map(|certificate| Ok((key.paired_with(certificate)?, certificate)));
        // A renewed certificate may lie beside the old one for the same key.
        let best = pairs.min_by_key(|pair| match pair {
            Ok((_, certificate)) => u8::from(certificate.may_sign(now).is_err()),
            Err(KeyError::Algorithm) => 2,
            Err(_) => 3,
        });
        let (key, own) = best.ok_or(KeyError::NoCertificate)??;
        Self::new(Method::Own(Box::new(key)), own, &certificates, now)
    }

    /// Signs with a key that is kept elsewhere, such as in an HSM. `certificates` is PEM, or one certificate in DER.
    ///
    /// `sign` gets a message of a few hundred bytes, hashes it as [`digest_name`](Self::digest_name) says, and answers
    /// as `openssl dgst -sign` does: with RSA PKCS#1 v1.5, or with ECDSA in DER. The two bare numbers of PKCS#11 are
    /// taken too. Every answer is checked against the certificate.
    pub fn external(
        certificates: &[u8],
        sign: impl Fn(&[u8]) -> Result<Vec<u8>, Cause> + Send + Sync + 'static,
        now: SystemTime,
    ) -> Result<Self, KeyError> {
        let certificates = KeyFile::read(certificates, "")?.certificates;
        let own = certificates.iter().find(|one| !certificates.iter().any(|other| one.has_issued(other)));
        Self::new(Method::Outside(Box::new(sign)), own.ok_or(KeyError::NoCertificate)?, &certificates, now)
    }

    fn new(method: Method, own: &Certificate, all: &[Certificate], now: SystemTime) -> Result<Self, KeyError> {
        let kind = own.key_kind().ok_or(KeyError::Algorithm)?;
        own.may_sign(now)?;
        let mut chain = vec![own.clone()];
        while let Some(issuer) = all.iter().find(|candidate| {
            chain.iter().any(|known| candidate.has_issued(known))
                && chain.iter().all(|known| known.der != candidate.der)
        }) {
            chain.push(issuer.clone());
        }
        let certificates: usize = chain.iter().map(|certificate| certificate.der.len()).sum();
        let room = certificates + own.issuer_and_serial.len() + SIGNATURE_BYTES;
        Ok(Self { method, kind, chain, timestamps: None, room: room.into() })
    }

    /// Has every signature stamped, which makes it PAdES B-T. Without its stamp no document is signed.
    #[must_use]
    pub fn with_timestamps(mut self, authority: TimestampAuthority) -> Self {
        if self.timestamps.replace(authority).is_none() {
            *self.room.get_mut() += TOKEN_BYTES;
        }
        self
    }

    /// Signs something that is no document, to learn whether the outside signer and the time-stamp server work.
    pub fn try_out(&self) -> Result<()> {
        self.seal(&[b"This signature only tests the key."]).map(drop)
    }

    /// Whose certificate it is, such as `CN=Billing,O=Example`.
    pub fn subject(&self) -> String {
        self.certificate().subject()
    }

    /// The SHA-256 of the certificate.
    pub fn fingerprint(&self) -> [u8; 32] {
        self.certificate().fingerprint()
    }

    /// The last moment at which it can sign.
    pub fn expires(&self) -> SystemTime {
        self.certificate().expires()
    }

    /// `sha384` for a key on P-384, and otherwise `sha256`.
    pub fn digest_name(&self) -> &'static str {
        if self.kind == KeyKind::P384 { "sha384" } else { "sha256" }
    }

    pub(super) fn certificate(&self) -> &Certificate {
        &self.chain[0]
    }

    pub(super) fn room(&self) -> usize {
        self.room.load(Ordering::Relaxed)
    }

    /// A detached CMS signature of the parts taken together.
    pub(super) fn seal(&self, parts: &[&[u8]]) -> Result<Vec<u8>> {
        let attributes = cms::signed_attributes(&self.kind.hash().of(parts), self.certificate());
        let signature = self.sign(&attributes)?;
        let token = self.timestamps.as_ref().map(|authority| authority.stamp(&signature)).transpose()?;
        let sealed = cms::encode(self.kind, &self.chain, &attributes, &signature, token.as_deref());
        // Stamps from one server differ a little in length.
        self.room.fetch_max(sealed.len() + 64, Ordering::Relaxed);
        Ok(sealed)
    }

    fn sign(&self, message: &[u8]) -> Result<Vec<u8>> {
        let answer = match &self.method {
            Method::Own(key) => return Ok(key.sign(message)?),
            Method::Outside(sign) => sign(message).map_err(Error::SignerFailed)?,
        };
        let (r, s) = answer.split_at(answer.len() / 2);
        let from_bare_numbers = der::sequence(&[&der::integer(r), &der::integer(s)]);
        let fits =
            |signature: &Vec<u8>| self.certificate().has_signed(self.kind.hash(), message, signature) == Some(true);
        [answer, from_bare_numbers].into_iter().find(fits).ok_or(Error::SignerAnswer {
            expected: match self.kind {
                KeyKind::Rsa => "an RSA PKCS#1 v1.5 signature with SHA-256",
                KeyKind::P256 => "an ECDSA signature with SHA-256",
                KeyKind::P384 => "an ECDSA signature with SHA-384",
            },
        })
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Signer").field("subject", &self.subject()).finish_non_exhaustive()
    }
}
