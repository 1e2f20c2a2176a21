//! A private key in this process.

use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, RsaKeyPair};

use super::certificate::{Certificate, KeyKind};
use super::der::{INTEGER, Items, OCTET_STRING, SEQUENCE};
use super::{KeyError, oid};

/// A key as its file has it.
pub(super) enum EncodedKey {
    /// PKCS#1.
    Rsa(Vec<u8>),
    /// SEC 1.
    Curve(Vec<u8>),
    Other,
}

pub(super) enum Key {
    Rsa(RsaKeyPair),
    Curve(EcdsaKeyPair),
}

impl EncodedKey {
    pub(super) fn from_pkcs8(encoded: &[u8]) -> Option<Self> {
        let mut fields = Items(encoded).enter(SEQUENCE)?;
        fields.item(INTEGER)?;
        let (algorithm, key) = (fields.algorithm()?, fields.content(OCTET_STRING)?.to_vec());
        Some(match algorithm {
            oid::RSA_ENCRYPTION => Self::Rsa(key),
            oid::EC_PUBLIC_KEY => Self::Curve(key),
            _ => Self::Other,
        })
    }

    /// Succeeds only with the key's own certificate.
    pub(super) fn paired_with(&self, certificate: &Certificate) -> Result<Key, KeyError> {
        match self {
            Self::Rsa(encoded) => match RsaKeyPair::from_der(encoded) {
                Ok(key) if key.public().as_ref() == certificate.public_key() => Ok(Key::Rsa(key)),
                Ok(_) => Err(KeyError::Mismatch),
                Err(_) => Err(KeyError::Algorithm),
            },
            Self::Curve(encoded) => {
                // Java and Windows leave the public half out of the file, so it is taken from the certificate.
                let mut fields = Items(encoded).enter(SEQUENCE).unwrap_or_default();
                let secret = fields.item(INTEGER).and(fields.content(OCTET_STRING)).unwrap_or_default();
                let algorithm = match (secret.len(), certificate.key_kind()) {
                    (32, Some(KeyKind::P256)) => &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
                    (48, Some(KeyKind::P384)) => &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
                    (32 | 48, Some(_)) => return Err(KeyError::Mismatch),
                    _ => return Err(KeyError::Algorithm),
                };
                let public = certificate.public_key();
                let key =
                    EcdsaKeyPair::from_private_key_and_public_key(algorithm, secret, public, &SystemRandom::new());
                key.map(Key::Curve).map_err(|_| KeyError::Mismatch)
            }
            Self::Other => Err(KeyError::Algorithm),
        }
    }
}

impl Key {
    pub(super) fn sign(&self, message: &[u8]) -> std::io::Result<Vec<u8>> {
        let random = SystemRandom::new();
        let signature = match self {
            Self::Rsa(key) => {
                let mut signature = vec![0; key.public().modulus_len()];
                key.sign(&signature::RSA_PKCS1_SHA256, &random, message, &mut signature).map(|()| signature)
            }
            Self::Curve(key) => key.sign(&random, message).map(|signature| signature.as_ref().to_vec()),
        };
        signature.map_err(|_| std::io::Error::other("the system gave no random numbers to sign with"))
    }
}
