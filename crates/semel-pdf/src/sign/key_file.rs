//! Keys and certificates out of PKCS#12, PEM and DER files, which are told apart by what they hold.

use p12_keystore::Pkcs12Archive;
use p12_keystore::error::Error as Pkcs12Error;
use pkcs5::EncryptionScheme;

use super::KeyError;
use super::certificate::Certificate;
use super::der::{Items, OCTET_STRING, SEQUENCE};
use super::key::EncodedKey;

const MAX_FILE_BYTES: usize = 1 << 20;

#[derive(Default)]
pub(super) struct KeyFile {
    pub(super) keys: Vec<EncodedKey>,
    /// At least one.
    pub(super) certificates: Vec<Certificate>,
}

impl KeyFile {
    pub(super) fn read(bytes: &[u8], password: &str) -> Result<Self, KeyError> {
        let mut file = Self::default();
        if bytes.len() > MAX_FILE_BYTES {
            return Err(unreadable("it is larger than 1 MiB"));
        } else if let Some(certificate) = Certificate::parse(bytes) {
            file.certificates.push(certificate);
        } else if memchr::memmem::find(bytes, b"-----BEGIN ").is_some() {
            file.read_pem(bytes, password)?;
        } else {
            file.read_pkcs12(bytes, password)?;
        }
        if file.certificates.is_empty() { Err(KeyError::NoCertificate) } else { Ok(file) }
    }

    fn read_pkcs12(&mut self, bytes: &[u8], password: &str) -> Result<(), KeyError> {
        let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| match error {
            Pkcs12Error::MacError(_) | Pkcs12Error::UnpadError => locked(password),
            error => unreadable(format!("it is neither PEM nor a usual PKCS#12 ({error})")),
        })?;
        archive.keys.iter().try_for_each(|bag| self.add_pkcs8(bag.key.as_der()))?;
        archive.certs.iter().try_for_each(|bag| self.add_certificate(bag.cert.as_der()))
    }

    fn read_pem(&mut self, bytes: &[u8], password: &str) -> Result<(), KeyError> {
        // The parser's own message may quote a line of the key.
        for block in pem::parse_many(bytes).map_err(|_| unreadable("a PEM block in it is damaged"))? {
            match block.tag() {
                _ if block.headers().get("DEK-Info").is_some() => return Err(obsolete_encryption()),
                "CERTIFICATE" => self.add_certificate(block.contents())?,
                "PRIVATE KEY" => self.add_pkcs8(block.contents())?,
                "ENCRYPTED PRIVATE KEY" => self.keys.push(decrypt(block.contents(), password)?),
                "RSA PRIVATE KEY" => self.keys.push(EncodedKey::Rsa(block.into_contents())),
                "EC PRIVATE KEY" => self.keys.push(EncodedKey::Curve(block.into_contents())),
                _ => {}
            }
        }
        Ok(())
    }

    fn add_pkcs8(&mut self, encoded: &[u8]) -> Result<(), KeyError> {
        self.keys.push(EncodedKey::from_pkcs8(encoded).ok_or_else(|| unreadable("its key is damaged"))?);
        Ok(())
    }

    fn add_certificate(&mut self, encoded: &[u8]) -> Result<(), KeyError> {
        self.certificates
            .push(Certificate::parse(encoded).ok_or_else(|| unreadable("a certificate in it is damaged"))?);
        Ok(())
    }
}

fn decrypt(encoded: &[u8], password: &str) -> Result<EncodedKey, KeyError> {
    let mut fields = Items(encoded).enter(SEQUENCE).unwrap_or_default();
    let (scheme, data) =
        fields.item(SEQUENCE).zip(fields.content(OCTET_STRING)).ok_or_else(|| unreadable("its key is damaged"))?;
    let scheme = EncryptionScheme::try_from(scheme.whole).ok().filter(|scheme| scheme.pbes2().is_some());
    let plain = scheme.ok_or_else(obsolete_encryption)?.decrypt(password, data).ok();
    plain.and_then(|plain| EncodedKey::from_pkcs8(&plain)).ok_or_else(|| locked(password))
}

fn locked(password: &str) -> KeyError {
    if password.is_empty() { KeyError::PasswordNeeded } else { KeyError::WrongPassword }
}

fn obsolete_encryption() -> KeyError {
    unreadable("its key is encrypted in an obsolete way; `openssl pkey -aes256` converts it")
}

fn unreadable(why: impl Into<String>) -> KeyError {
    KeyError::Unreadable(why.into())
}
