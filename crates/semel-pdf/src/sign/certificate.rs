//! What is asked of a certificate. Whether to trust it is for the reader of a document to decide.

use std::time::SystemTime;

use ring::signature::{self, UnparsedPublicKey, VerificationAlgorithm};
use sha2::{Digest, Sha256, Sha384, Sha512};
use x509_cert::der::Decode;
use x509_cert::ext::pkix::{ExtendedKeyUsage, KeyUsage, SubjectKeyIdentifier};
use x509_cert::spki::ObjectIdentifier as Oid;

use super::der::{self, FIELD_0, INTEGER, Item, Items, SEQUENCE};
use super::{KeyError, oid};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum KeyKind {
    Rsa,
    P256,
    P384,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hash {
    Sha256,
    Sha384,
    Sha512,
}

impl Hash {
    pub(super) fn named(name: Oid) -> Option<Self> {
        [Self::Sha256, Self::Sha384, Self::Sha512].into_iter().find(|hash| hash.oid() == name)
    }

    fn oid(self) -> Oid {
        match self {
            Self::Sha256 => oid::SHA_256,
            Self::Sha384 => oid::SHA_384,
            Self::Sha512 => oid::SHA_512,
        }
    }

    pub(super) fn identifier(self) -> Vec<u8> {
        der::sequence(&[&der::oid(self.oid())])
    }

    pub(super) fn of(self, parts: &[&[u8]]) -> Vec<u8> {
        fn digest<D: Digest>(parts: &[&[u8]]) -> Vec<u8> {
            parts.iter().fold(D::new(), D::chain_update).finalize().to_vec()
        }
        match self {
            Self::Sha256 => digest::<Sha256>(parts),
            Self::Sha384 => digest::<Sha384>(parts),
            Self::Sha512 => digest::<Sha512>(parts),
        }
    }
}

impl KeyKind {
    /// The digest that such a key signs with.
    pub(super) fn hash(self) -> Hash {
        if self == Self::P384 { Hash::Sha384 } else { Hash::Sha256 }
    }

    pub(super) fn signature_identifier(self) -> Vec<u8> {
        match self {
            Self::Rsa => der::sequence(&[&der::oid(oid::SHA_256_WITH_RSA), &der::encode(der::NULL, &[])]),
            Self::P256 => der::sequence(&[&der::oid(oid::ECDSA_WITH_SHA_256)]),
            Self::P384 => der::sequence(&[&der::oid(oid::ECDSA_WITH_SHA_384)]),
        }
    }
}

#[derive(Clone)]
pub(super) struct Certificate {
    pub(super) der: Vec<u8>,
    /// How a signature names its certificate.
    pub(super) issuer_and_serial: Vec<u8>,
    parsed: x509_cert::TbsCertificate,
}

impl Certificate {
    pub(super) fn parse(encoded: &[u8]) -> Option<Self> {
        let mut fields = Items(encoded).enter(SEQUENCE)?.enter(SEQUENCE)?;
        let (_version, serial, _algorithm) = (fields.item(FIELD_0), fields.item(INTEGER)?, fields.next());
        Some(Self {
            der: encoded.to_vec(),
            issuer_and_serial: der::sequence(&[fields.item(SEQUENCE)?.whole, serial.whole]),
            parsed: x509_cert::Certificate::from_der(encoded).ok()?.tbs_certificate().clone(),
        })
    }

    /// `name` is a `SignerIdentifier`.
    pub(super) fn is_named_by(&self, name: Item) -> bool {
        if name.tag == SEQUENCE {
            return name.whole == self.issuer_and_serial;
        }
        matches!(self.parsed.get_extension(), Ok(Some((_, SubjectKeyIdentifier(id)))) if id.as_bytes() == name.content)
    }

    pub(super) fn subject(&self) -> String {
        self.parsed.subject().to_string()
    }

    pub(super) fn fingerprint(&self) -> [u8; 32] {
        Sha256::digest(&self.der).into()
    }

    pub(super) fn expires(&self) -> SystemTime {
        self.parsed.validity().not_after.to_system_time()
    }

    pub(super) fn has_issued(&self, other: &Self) -> bool {
        self.parsed.subject() == other.parsed.issuer() && self.parsed.subject() != other.parsed.subject()
    }

    pub(super) fn public_key(&self) -> &[u8] {
        self.parsed.subject_public_key_info().subject_public_key.raw_bytes()
    }

    /// None for another kind of key, or for RSA with under 2,048 bits.
    pub(super) fn key_kind(&self) -> Option<KeyKind> {
        let algorithm = &self.parsed.subject_public_key_info().algorithm;
        match (algorithm.oid, algorithm.parameters.as_ref().and_then(|curve| curve.decode_as::<Oid>().ok())) {
            (oid::RSA_ENCRYPTION, _) => {
                let modulus = Items(self.public_key()).enter(SEQUENCE)?.content(INTEGER)?;
                (modulus.len() > 2048 / 8).then_some(KeyKind::Rsa)
            }
            (oid::EC_PUBLIC_KEY, Some(oid::SECP_256_R1)) => Some(KeyKind::P256),
            (oid::EC_PUBLIC_KEY, Some(oid::SECP_384_R1)) => Some(KeyKind::P384),
            _ => None,
        }
    }

    pub(super) fn may_sign(&self, now: SystemTime) -> Result<(), KeyError> {
        let starts = self.parsed.validity().not_before.to_system_time();
        if now < starts {
            return Err(KeyError::NotYetValid { subject: self.subject(), starts });
        }
        if now > self.expires() {
            return Err(KeyError::Expired { subject: self.subject(), ended: self.expires() });
        }
        match self.parsed.get_extension::<KeyUsage>() {
            Ok(Some((_, usage))) if !usage.digital_signature() && !usage.non_repudiation() => {
                Err(KeyError::NotForSigning { subject: self.subject() })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn may_stamp(&self) -> bool {
        let extension = self.parsed.get_extension();
        matches!(extension, Ok(Some((_, ExtendedKeyUsage(uses)))) if uses.contains(&oid::TIME_STAMPING))
    }

    /// None if the algorithm is not one that can be checked here.
    pub(super) fn has_signed(&self, hash: Hash, message: &[u8], signature: &[u8]) -> Option<bool> {
        let algorithm: &dyn VerificationAlgorithm = match (self.key_kind()?, hash) {
            (KeyKind::Rsa, Hash::Sha256) => &signature::RSA_PKCS1_2048_8192_SHA256,
            (KeyKind::Rsa, Hash::Sha384) => &signature::RSA_PKCS1_2048_8192_SHA384,
            (KeyKind::Rsa, Hash::Sha512) => &signature::RSA_PKCS1_2048_8192_SHA512,
            (KeyKind::P256, Hash::Sha256) => &signature::ECDSA_P256_SHA256_ASN1,
            (KeyKind::P256, Hash::Sha384) => &signature::ECDSA_P256_SHA384_ASN1,
            (KeyKind::P384, Hash::Sha256) => &signature::ECDSA_P384_SHA256_ASN1,
            (KeyKind::P384, Hash::Sha384) => &signature::ECDSA_P384_SHA384_ASN1,
            (_, Hash::Sha512) => return None,
        };
        Some(UnparsedPublicKey::new(algorithm, self.public_key()).verify(message, signature).is_ok())
    }
}
